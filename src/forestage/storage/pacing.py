"""Slows an engine down to the request rate that a bucket grants, and speeds it up again."""

import math

_ROUND_SECONDS = 0.25
_ROUND_ANSWERS = 20
# A few 429s are noise, which each request's own backoff absorbs.
_THROTTLED_SHARE = 0.2
_SLOWEST_RATE = 40.0
_FIRST_CUT = 20
_LATER_CUT = 3
_GROWTH = 1.3
_GAIN = 6
_BURST_SECONDS = 0.02


class Pacer:
    def __init__(self) -> None:
        self.rate = math.inf
        self._next_start = 0.0
        self._round_started = 0.0
        self._answers = self._throttled = 0

    def wait(self, now: float) -> float:
        """Seconds until a request may start. At 0, it is counted as started."""
        if self._next_start > now:
            return self._next_start - now
        self._next_start = max(self._next_start, now - _BURST_SECONDS) + 1 / self.rate
        return 0.0

    def answered(self, throttled: bool, now: float) -> None:
        if not self._answers:
            self._round_started = now
        self._answers += 1
        self._throttled += throttled
        seconds = now - self._round_started
        if seconds < _ROUND_SECONDS or self._answers < _ROUND_ANSWERS:
            return
        share = self._throttled / self._answers
        if share > _THROTTLED_SHARE:
            # Whoever comes second in a burst is refused far more than its share, so one cut has a limit.
            least = 1 / (_FIRST_CUT if self.rate == math.inf else _LATER_CUT)
            self.rate = max(max(1 - share, least) * self._answers / seconds, _SLOWEST_RATE)
        else:
            self.rate *= 1 if self._throttled else _GROWTH
        # Cuts are in proportion and this gain is not, which favours the slowest clients of a bucket.
        self.rate += _GAIN
        self._answers = self._throttled = 0
