"""Usage over time, for any number of replicas: their mean, and the band from lowest to highest."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from forestage.units import format_size
from forestage.usage.accounting import known_max
from forestage.usage.loading import Samples

BINS = 100
_TIME, _CPU, _DISK, _NETWORK, _GPU_PERCENT_SECONDS, _GPU_SECONDS, _MEMORY = range(7)

Stretch = tuple[float, float, float]
"""From, to, and the value between them."""
Points = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Chart:
    """The paths are SVG, in a box 100 wide and 100 high."""

    title: str
    top: str
    line: str
    area: str
    band: str
    requested: float | None
    requested_label: str
    readings: list[str]
    """What hovering over each bin shows."""


def _rates(column: int) -> Callable[[Points], Iterator[Stretch]]:
    def stretches(points: Points) -> Iterator[Stretch]:
        for before, after in pairwise(points):
            if before[column] is not None and after[column] is not None and after[_TIME] > before[_TIME]:
                rate = (after[column] - before[column]) / (after[_TIME] - before[_TIME])
                yield before[_TIME], after[_TIME], max(0, rate)

    return stretches


def _memory(points: Points) -> Iterator[Stretch]:
    for before, after in pairwise(points):
        if before[_MEMORY] is not None and after[_MEMORY] is not None:
            yield before[_TIME], after[_TIME], after[_MEMORY]


def _gpu(points: Points) -> Iterator[Stretch]:
    """The exporter is read less often than points are taken, so a reading stands for all since the last."""
    since, percent_seconds, seconds = None, 0, 0
    for point in points:
        if (point[_GPU_SECONDS] or 0) > seconds:
            covered = point[_GPU_SECONDS] - seconds
            start = point[_TIME] - covered if since is None else since
            yield start, point[_TIME], (point[_GPU_PERCENT_SECONDS] - percent_seconds) / covered
            since, percent_seconds, seconds = point[_TIME], point[_GPU_PERCENT_SECONDS], point[_GPU_SECONDS]


def _cores(cores: float) -> str:
    return "1 core" if cores == 1 else f"{cores:.3g} cores"


def _per_second(size: float) -> str:
    return f"{format_size(size)}/s"


def build_charts(records: Sequence[Samples], summary: Mapping[str, Any]) -> list[Chart]:
    width = (summary["ended"] - summary["started"]) / BINS
    if width <= 0:
        return []
    requests = [each for role, each in summary["requested"].items() if role != "launcher"]
    cpu, memory = (known_max(each.get(name) for each in requests) for name in ("cpu", "memory"))
    kinds: list[
        tuple[str, Callable[[Points], Iterator[Stretch]], Callable[[float], str], float | None, int]
    ] = [
        ("GPU utilisation", _gpu, "{:.0f}%".format, None, 100),
        ("Trainer CPU", _rates(_CPU), _cores, cpu, 0),
        ("Trainer memory", _memory, format_size, memory, 0),
        ("Pod disk traffic", _rates(_DISK), _per_second, None, 0),
        ("Pod network traffic", _rates(_NETWORK), _per_second, None, 0),
    ]
    charts = []
    for title, stretches, label, requested, ceiling in kinds:
        bins: list[list[float]] = [[] for _ in range(BINS)]
        for samples in records:
            offset = samples.marks["agent_started"] - summary["started"]
            for index, value in _binned(stretches(samples.series), offset, width).items():
                bins[index].append(value)
        if any(bins):
            highest = max(value for values in bins for value in values)
            top = ceiling or _round_up(1.05 * max(highest, requested or 0))
            charts.append(_draw(title, bins, top, label, requested))
    return charts


def _binned(stretches: Iterator[Stretch], offset: float, width: float) -> dict[int, float]:
    sums: dict[int, float] = {}
    covered: dict[int, float] = {}
    for start, end, value in stretches:
        start, end = max(0, (start + offset) / width), min(BINS, (end + offset) / width)
        for index in range(int(start), math.ceil(end)):
            overlap = min(end, index + 1) - max(start, index)
            if overlap > 0:
                sums[index] = sums.get(index, 0) + value * overlap
                covered[index] = covered.get(index, 0) + overlap
    return {index: total / covered[index] for index, total in sums.items()}


def _round_up(value: float) -> float:
    """To a power of two, or one and a half times one, which reads well for cores and for bytes."""
    power = float(2 ** math.ceil(math.log2(max(value, 1))))
    return 0.75 * power if value <= 0.75 * power and power > 1 else power


def _draw(
    title: str, bins: list[list[float]], top: float, label: Callable[[float], str], requested: float | None
) -> Chart:
    def trace(indexes: Sequence[int], pick: Callable[[list[float]], float]) -> list[str]:
        places = [(index + 0.5, index) for index in indexes]
        places = [(indexes[0], indexes[0]), *places, (indexes[-1] + 1, indexes[-1])]
        return [f"{100 * x / BINS:g},{100 - 100 * pick(bins[index]) / top:.1f}" for x, index in places]

    line = area = band = ""
    for known, group in groupby(range(BINS), key=lambda index: bool(bins[index])):
        if known:  # A gap stays a gap: nothing was measured there.
            run = list(group)
            means = " ".join(trace(run, _mean))
            line += f"M{means}"
            area += f"M{100 * run[0] / BINS:g},100 {means} {100 * (run[-1] + 1) / BINS:g},100Z"
            band += f"M{' '.join(trace(run, max) + trace(run, min)[::-1])}Z"
    return Chart(
        title=title,
        top=label(top),
        line=line,
        area=area,
        band=band,
        requested=requested and round(100 - 100 * requested / top, 1),
        requested_label=label(requested) if requested else "",
        readings=[_reading(values, label) for values in bins],
    )


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _reading(values: list[float], label: Callable[[float], str]) -> str:
    if len(values) < 2:
        return label(values[0]) if values else ""
    return f"{label(_mean(values))} ({label(min(values))} to {label(max(values))})"
