"""Readings over time, in the same small space whether a job takes a minute or a month."""

from collections.abc import Mapping

MAX_POINTS = 120
COUNTERS = ("cpu_seconds", "disk_bytes", "network_bytes", "gpu_percent_seconds", "gpu_seconds")
"""Running totals, so that dropping a point loses detail and never any use."""
PEAK = "memory_bytes"


class Series:
    """Points are `[seconds since the start, *COUNTERS, highest memory since the point before]`."""

    def __init__(self, step: float = 0.25) -> None:
        self.step = step
        self.points: list[list[float | None]] = []
        self._last_settled = float("-inf")
        self._open = False

    def add(self, seconds: float, readings: Mapping[str, float | None], *, keep: bool = False) -> None:
        """A reading that comes within `step` of the last point gives way to the next one, unless kept."""
        point = [round(seconds, 2), *(readings.get(name) for name in (*COUNTERS, PEAK))]
        if self._open:
            point = _merge(self.points.pop(), point)
        self.points.append(point)
        self._open = not keep and seconds - self._last_settled < self.step
        if self._open:
            return
        self._last_settled = seconds
        if len(self.points) > MAX_POINTS:
            first, *rest = self.points
            self.points = [first, *map(_merge, rest[::2], rest[1::2])]
            self.step = max(2 * self.step, 2 * seconds / MAX_POINTS)


def _merge(earlier: list[float | None], later: list[float | None]) -> list[float | None]:
    peaks = [peak for peak in (earlier[-1], later[-1]) if peak is not None]
    return [*later[:-1], max(peaks, default=None)]
