"""Slows an engine down to the request rate that a bucket grants, and speeds it up again."""

import math

_ROUND_SECONDS = 0.25
_ROUND_ANSWERS = 20
# A few 429s are noise, which each request's own backoff absorbs.
_THROTTLED_SHARE = 0.2
_SLOWEST_RATE = 40.0
_GROWTH = 1.4
_CAUTIOUS_GROWTH = 1.05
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
        if self._throttled > self._answers * _THROTTLED_SHARE:
            # At most halved: in a burst, whoever came second is refused far more than its fair share.
            granted = max(self._answers - self._throttled, self._answers / 2) / seconds
            self.rate = max(granted, _SLOWEST_RATE)
        else:
            self.rate *= _CAUTIOUS_GROWTH if self._throttled else _GROWTH
        self._answers = self._throttled = 0
