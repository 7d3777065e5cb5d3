"""The report as one HTML file. It has no script and loads nothing, so it works in any sandboxed frame."""

from collections.abc import Iterator, Sequence
from typing import Any

import jinja2

from forestage.units import format_duration
from forestage.usage import wording
from forestage.usage.charts import build_charts
from forestage.usage.loading import Samples
from forestage.usage.wording import Summary

_MAX_TABLE_ROWS = 1024
_MAX_BARS = 9000
_MAX_LABELLED_LANES = 24
_TICK_SECONDS = (
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    20,
    30,
    60,
    120,
    300,
    600,
    1200,
    1800,
    3600,
    7200,
    14400,
    21600,
    43200,
)


def to_html(summary: Summary, samples: Sequence[Samples]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("forestage.usage", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    wall = summary["totals"]["wall_seconds"] or 1.0
    lanes, lanes_left_out = _lanes(summary, wall)
    start_up = _start_up_seconds(summary)
    return environment.get_template("page.html.j2").render(
        summary=summary,
        headline=wording.headline(summary),
        setbacks=list(wording.setbacks(summary)),
        figures=list(wording.figures(summary)),
        data_sentences=list(wording.data_sentences(summary)),
        shares=list(_shares(summary)),
        lanes=lanes,
        lanes_left_out=lanes_left_out,
        label_every=-(-len(lanes) // 16) if len(lanes) > _MAX_LABELLED_LANES else 1,
        ticks=_ticks(wall, 8),
        chart_ticks=_ticks(wall, 4),
        zoom=start_up and 0 < start_up < wall / 5 and {"by": wall / start_up, "ticks": _ticks(start_up, 8)},
        charts=build_charts(samples, summary),
        usage=wording.usage_table(summary),
        requests=wording.request_table(summary),
        replicas=wording.replica_table(summary, _MAX_TABLE_ROWS, with_usage=True),
        notes=list(wording.notes(summary)),
    )


def _shares(summary: Summary) -> Iterator[dict[str, Any]]:
    phases = summary["totals"]["replica_seconds"]
    total = sum(seconds or 0 for seconds in phases.values())
    replicas = len({pod["replica"] for _, pod in wording.pods_of(summary) if pod["role"] != "launcher"})
    for phase, name in wording.phase_names(summary).items():
        seconds = phases[phase]
        yield {
            "phase": phase,
            "name": name,
            "share": round(100 * seconds / total, 2) if seconds else 0,
            "time": "-" if seconds is None else format_duration(seconds / replicas),
        }


def _lanes(summary: Summary, wall: float) -> tuple[dict[str, list[dict[str, Any]]], int]:
    """Each replica's bars, all its attempts in one lane, and how many lanes would make the page too large."""
    names = wording.phase_names(summary)
    lanes: dict[str, list[dict[str, Any]]] = {}

    def place(time: float) -> float:
        return float(round(100 * (time - summary["started"]) / wall, 4))

    for number, pod in wording.pods_of(summary):
        bars = lanes.setdefault(pod["replica"], [])
        where = f"{pod['replica']}, attempt {number}"
        for span in pod["spans"]:
            if (seconds := span["end"] - span["start"]) > 0:
                length = "~" * span["inferred"] + format_duration(seconds)
                bars.append(
                    {
                        "style": span["phase"] + " inferred" * span["inferred"],
                        "left": place(span["start"]),
                        "width": round(100 * seconds / wall, 4),
                        "title": f"{where}: {names[span['phase']]} {length}",
                        "text": length if seconds > wall / 12 else "",
                    }
                )
        if pod["spans"] and pod["reason"] not in (*wording.UNREMARKABLE, "unknown"):
            last = pod["spans"][-1]
            bars.append(
                {
                    "style": "stop minor" if pod["reason"] == "killed" or pod["reason_inferred"] else "stop",
                    "left": place(last["start" if last["phase"] == "stage_out" else "end"]),
                    "width": 0,
                    "title": f"{where}{' on ' * bool(pod['node'])}{pod['node']}: {wording.ending(pod)}",
                    "text": "",
                }
            )
    kept, room = {}, _MAX_BARS
    for replica, bars in lanes.items():
        if (room := room - len(bars)) >= 0:
            kept[replica] = bars
    return kept, len(lanes) - len(kept)


def _start_up_seconds(summary: Summary) -> float | None:
    """A little more than the first attempt took to begin training: a sliver of a long run."""
    pods = summary["attempts"][0]["replicas"] if summary["attempts"] else []
    starts = [span["start"] for pod in pods for span in pod["spans"] if span["phase"] == "training"]
    return 1.15 * float(max(starts) - summary["started"]) if starts else None


def _ticks(seconds: float, most: int) -> list[tuple[float, str]]:
    step = next(
        (step for step in _TICK_SECONDS if seconds / step <= most), 86400 * (seconds / 86400 // most + 1)
    )
    unit, name = next((unit, name) for unit, name in ((3600, "h"), (60, "min"), (0, "s")) if step >= unit)
    times = [index * step for index in range(int(0.96 * seconds / step) + 1)]
    return [
        (round(100 * time / seconds, 2), f"{time / (unit or 1):g} {name}" if time else "0") for time in times
    ]
