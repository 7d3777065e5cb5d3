"""The tables and the chart, and their place in docs/benchmarks.md."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.race import Result
from benchmarks.tools import TOOLS
from benchmarks.workloads import WORKLOADS
from forestage.formats import Format
from forestage.units import format_size

_FORMAT = Format("benchmark", 1)
_GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_CHART = "benchmarks.svg"


@dataclass
class Measured:
    """One workload's results."""

    setting: str
    """The date, machine, versions and options."""
    total_bytes: int
    results: list[Result]

    def best_peer(self) -> Result | None:
        done = [result for result in self.results if result.state == "done" and TOOLS[result.tool].is_peer]
        return min(done, key=lambda result: result.seconds, default=None)

    def ours(self) -> list[Result]:
        return sorted((r for r in self.results if not TOOLS[r.tool].is_peer), key=lambda result: result.tool)

    def time_of(self, result: Result) -> str:
        if result.state == "stopped":
            moved = f" ({result.counters['bytes'] / self.total_bytes:.0%})" if result.counters else ""
            return f"> {result.seconds:.1f} s{moved}"
        return f"{result.seconds:.2f} s" if result.state == "done" else result.state


def tables(measured: dict[str, Measured]) -> str:
    peers = [name for name, tool in TOOLS.items() if tool.is_peer]
    times = [["workload", "forestage", "against the best peer", *(TOOLS[name].title for name in peers)]]
    costs = [
        ["workload", "tool", "CPU", "server's share of all CPU", "requests", "429s", "data", "peak memory"]
    ]
    settings: dict[str, list[str]] = {}
    for name, each in measured.items():
        title, best = WORKLOADS[name].title, each.best_peer()
        settings.setdefault(each.setting, []).append(f"`{name}`")
        cells = {result.tool: each.time_of(result) for result in each.results}
        if best:
            cells[best.tool] = f"*{cells[best.tool]}*"
        for ours in each.ours():
            ratio = f"**{best.seconds / ours.seconds:.1f}×**" if best and ours.state == "done" else ""
            row = [f"{title}, from packs" if TOOLS[ours.tool].packs else title, cells[ours.tool], ratio]
            times.append([*row, *(cells.get(peer, "") for peer in peers)])
        if not each.ours():
            times.append([title, "", "", *(cells.get(peer, "") for peer in peers)])
        for index, result in enumerate([*each.ours(), *filter(None, [best])]):
            costs.append(["" if index else title, TOOLS[result.tool].title, *_costs(result)])
    notes = [
        f"Measured on {setting}" + (f": {', '.join(names)}." if len(settings) > 1 else ".")
        for setting, names in settings.items()
    ]
    return "\n\n".join([_table(times), _table(costs), *notes]) + "\n"


def _costs(result: Result) -> list[str]:
    counted = ["", "", "", ""]
    if counters := result.counters:
        share = counters["server_cpu_seconds"] / max(
            0.01, counters["server_cpu_seconds"] + result.cpu_seconds
        )
        counted = [
            f"{share:.0%}",
            f"{counters['requests']:,}",
            f"{counters['throttled']:,}",
            format_size(counters["bytes"]),
        ]
    return [
        f"{result.cpu_seconds:.1f} s",
        *counted,
        format_size(result.peak_memory) if result.peak_memory else "",
    ]


def _table(rows: list[list[str]]) -> str:
    rule = ["---"] * len(rows[0])
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def chart(measured: dict[str, Measured]) -> str:
    """forestage and the best peer on each workload, with the slowest bar of each at full length."""
    shapes, y = (
        ['<text x="16" y="26" font-weight="bold">Time against the best peer (shorter is better)</text>'],
        46,
    )
    for name, each in measured.items():
        if not (best := each.best_peer()):
            continue
        bars = [result for result in [*each.ours(), best] if result.state == "done"]
        shapes.append(f'<text x="300" y="{y + 12}" text-anchor="end">{escape(WORKLOADS[name].title)}</text>')
        for result in bars:
            tool = TOOLS[result.tool]
            width = 340 * result.seconds / max(bar.seconds for bar in bars)
            colour = "#9aa4af" if tool.is_peer else "#0b3d91" if tool.packs else "#1f6feb"
            shapes.append(f'<rect x="312" y="{y}" width="{width:.1f}" height="14" fill="{colour}"/>')
            shapes.append(
                f'<text x="{318 + width:.1f}" y="{y + 12}">{each.time_of(result)} {tool.title}</text>'
            )
            y += 17
        y += 12
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {y}" '
        'font-family="sans-serif" font-size="12">\n'
        + "\n".join(['<rect width="100%" height="100%" fill="#fff"/>', *shapes])
        + "\n</svg>\n"
    )


def write_docs(fresh: dict[str, Measured], record: Path, page: Path) -> None:
    """Workloads that were not run again keep their figures from `record`."""
    stored = _FORMAT.load(record.read_bytes(), record)["workloads"] if record.exists() else {}
    stored |= {name: asdict(each) for name, each in fresh.items()}
    record.write_text(json.dumps(json.loads(_FORMAT.dump({"workloads": stored})), indent=1) + "\n")
    measured = {
        name: Measured(**stored[name] | {"results": [Result(**row) for row in stored[name]["results"]]})
        for name in WORKLOADS
        if name in stored
    }
    page.with_name(_CHART).write_text(chart(measured))
    section = f"![Time of forestage and of the best peer on each workload]({_CHART})\n\n{tables(measured)}"
    page.write_text(_GENERATED.sub(lambda _: section, page.read_text()))
