"""The report's figures in words and tables, shared by the HTML, Markdown and terminal forms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from forestage.units import format_duration, format_size
from forestage.usage.accounting import known_max, ratio
from forestage.usage.timeline import PHASES

Summary = Mapping[str, Any]

PHASE_NAMES = dict(
    zip(PHASES, ("Queued", "Scheduling", "Image pull", "Prefetch", "Training", "Stage-out"), strict=True)
)
UNREMARKABLE = ("finished", "running")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    left_out: int = 0


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str = ""


def show(value: float | None, spell: Callable[[float], str]) -> str:
    return "unknown" if value is None else spell(value)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 or not value else "<0.01"


def _dollars(value: float) -> str:
    return "<$0.01" if 0 < value < 0.005 else f"${value:,.2f}"


def _count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def phase_names(summary: Summary) -> dict[str, str]:
    return {**PHASE_NAMES, "image_pull": "Start-up"} if summary["local"] else PHASE_NAMES


def pods_of(summary: Summary) -> Iterator[tuple[int, dict[str, Any]]]:
    return ((attempt["attempt"], pod) for attempt in summary["attempts"] for pod in attempt["replicas"])


def headline(summary: Summary) -> str:
    def stamp(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"

    replicas = {pod["replica"] for _, pod in pods_of(summary) if pod["role"] != "launcher"}
    parts = [
        f"{summary['kind'] or 'Job'}{', run locally' if summary['local'] else ''}",
        _count(len(replicas), "replica"),
        _count(len(summary["attempts"]), "attempt"),
        f"started {stamp(summary['started'])}",
    ]
    if summary["state"] in ("running", "unknown"):
        parts.append(f"last heard from {stamp(summary['ended'])}")
    return " · ".join(parts)


def setbacks(summary: Summary) -> Iterator[str]:
    """One sentence for each attempt that ended badly."""
    for attempt in summary["attempts"]:
        if attempt["reason"] in ("succeeded", "running", "unknown"):
            continue
        causes = [pod for pod in attempt["replicas"] if pod["reason"] not in (*UNREMARKABLE, "unknown")]
        causes.sort(key=lambda pod: (pod["reason_inferred"], pod["reason"] in ("killed", "failed")))
        culprit = f"{causes[0]['replica']}: {ending(causes[0])}" if causes else ""
        cause = attempt["message"] or culprit
        yield f"Attempt {attempt['attempt']} {attempt['reason']}{f' ({cause})' if cause else ''}."


def ending(pod: Mapping[str, Any]) -> str:
    reason = {"oom": "out of memory"}.get(pod["reason"], pod["reason"])
    return f"~{reason}" if pod["reason_inferred"] else str(reason)


def figures(summary: Summary) -> Iterator[Figure]:
    totals, data, cost = summary["totals"], summary["data"], summary["cost"]
    held = sum(pod["held_seconds"] for _, pod in pods_of(summary) if pod["role"] != "launcher")
    training = ratio(totals["replica_seconds"]["training"], held)
    yield Figure(
        "Wall time",
        format_duration(totals["wall_seconds"]),
        "" if training is None else f"{percent(training)} spent training",
    )
    waiting = "" if data["wait_share"] is None else f"{percent(data['wait_share'])} of the time held"
    if totals["gpu_hours"]:
        busy = totals["gpu_utilisation"]
        detail = "utilisation unknown" if busy is None else f"{percent(busy)} busy while training"
        yield Figure("GPU-hours held", _number(totals["gpu_hours"]), detail)
        hours = show(totals["gpu_hours_waiting_for_data"], lambda hours: f"{_number(hours)} GPU-h")
        yield Figure("Waiting for data", hours, waiting)
    else:
        overhead = show(totals["overhead"]["cpu_seconds"], format_duration)
        detail = "" if totals["cpu_seconds"] is None else f"of which overhead {overhead}"
        yield Figure("CPU time", show(totals["cpu_seconds"], format_duration), detail)
        longest = known_max(pod["data_wait_seconds"] for _, pod in pods_of(summary))
        yield Figure("Waiting for data", show(longest, format_duration), waiting)
    if data["bytes"]:
        detail = f"{format_size(data['bytes_saved'])} of {format_size(data['bytes'])}"
        yield Figure("Cache hit rate", percent(data["cache_hit_rate"]), detail)
    if cost["gpus"]:
        wasted = show(cost["gpus_waiting_for_data"], _dollars)
        yield Figure("GPU cost", _dollars(cost["gpus"]), f"{wasted} of it waiting for data")


def data_sentences(summary: Summary) -> Iterator[str]:
    data, cost = summary["data"], summary["cost"]
    if data["files"]:
        speed = ratio(data["fetched_bytes"], data["seconds"])
        pace = f", at {format_size(speed)}/s per pod" if speed else ""
        yield (
            f"The pods needed {_count(data['files'], 'file')} ({format_size(data['bytes'])}) in all, and "
            f"downloaded {format_size(data['fetched_bytes'])} in {_count(data['requests'], 'request')}{pace}."
        )
    if data["bytes_saved"] or data["requests_saved"]:
        yield (
            f"Caches and packs saved {format_size(data['bytes_saved'])} and "
            f"{_count(data['requests_saved'], 'request')}: {_dollars(cost['saved'])} for {cost['basis']}."
        )
    if data["uploaded_files"]:
        files = _count(data["uploaded_files"], "file")
        yield f"Syncs and stage-out sent {files} ({format_size(data['uploaded_bytes'])})."


def usage_table(summary: Summary) -> Table:
    totals = summary["totals"]
    rows = [
        [label, *(show(part[name], spell) for part in (totals["trainer"], totals["overhead"], totals))]
        for label, name, spell in (
            ("CPU time", "cpu_seconds", format_duration),
            ("Peak memory of a pod", "memory_peak_bytes", format_size),
            ("Disk read", "disk_read_bytes", format_size),
            ("Disk written", "disk_written_bytes", format_size),
            ("Network received", "network_received_bytes", format_size),
            ("Network sent", "network_sent_bytes", format_size),
        )
    ]
    return Table(["All pods", "Trainer", "Overhead", "Total"], rows)


def request_table(summary: Summary) -> Table:
    rows = []
    for role in dict.fromkeys(pod["role"] for _, pod in pods_of(summary) if pod["role"] != "launcher"):
        pods = [pod for _, pod in pods_of(summary) if pod["role"] == role]
        requested = summary["requested"].get(role)
        measures: list[tuple[str, str, float | None, Callable[[float], str]]] = [
            ("cpu", "CPU cores, mean", known_max(pod["cores"] for pod in pods), _number),
            (
                "memory",
                "memory, peak",
                known_max(pod["trainer"]["memory_peak_bytes"] for pod in pods),
                format_size,
            ),
        ]
        for name, label, used, spell in measures:
            amount = (requested or {}).get(name)
            share = f" ({percent(used / amount)})" if amount and used is not None else ""
            asked = "none" if requested is not None and not amount else show(amount, spell)
            rows.append([f"{role} {label}", asked, show(used, spell) + share])
        busy = known_max(pod["gpu_utilisation"] for pod in pods)
        if (gpus := (requested or {}).get("gpus")) or busy is not None:
            rows.append(
                [f"{role} GPUs", show(gpus, _number), show(busy, lambda share: f"{percent(share)} busy")]
            )
    if (peak := summary["totals"]["gpu_memory_peak_bytes"]) is not None:
        rows.append(["memory of one GPU, peak", "", format_size(peak)])
    return Table(["Busiest pod", "Requested", "Used"], rows)


def replica_table(summary: Summary, limit: int, *, with_usage: bool = False) -> Table:
    """Past `limit` rows, those that ended badly are kept, and then those that took longest to start."""
    pods = list(pods_of(summary))

    def interest(index: int) -> tuple[bool, float]:
        pod = pods[index][1]
        delay = sum(seconds or 0 for phase, seconds in pod["seconds"].items() if phase != "training")
        return pod["reason"] in (*UNREMARKABLE, "killed"), -delay

    rows = []
    for index in sorted(sorted(range(len(pods)), key=interest)[:limit]):
        number, pod = pods[index]
        inferred = {span["phase"] for span in pod["spans"] if span["inferred"]}
        row = [pod["replica"], str(number)]
        for phase, seconds in pod["seconds"].items():
            row.append("-" if seconds is None else "~" * (phase in inferred) + format_duration(seconds))
        if with_usage:
            row += [show(pod["cores"], _number), show(pod["trainer"]["memory_peak_bytes"], format_size)]
        rows.append([*row, ending(pod)])
    usage = ["Cores", "Memory"] if with_usage else []
    header = ["Replica", "Attempt", *phase_names(summary).values(), *usage, "Ended"]
    return Table(header, rows, len(pods) - len(rows))


def notes(summary: Summary) -> Iterator[str]:
    totals, pods = summary["totals"], [pod for _, pod in pods_of(summary)]
    if any(pod["reason_inferred"] or any(span["inferred"] for span in pod["spans"]) for pod in pods):
        yield "~ marks what is inferred, because an event was not recorded or disagrees with the others."
    if totals["unmeasured_pods"]:
        yield f"The totals leave out {_count(totals['unmeasured_pods'], 'pod')} that could not be measured."
    if any(pod["role"] == "launcher" for pod in pods):
        yield "The MPI launcher has no agent, so its own use is not measured."
    if summary["local"]:
        yield "Local replicas share this machine's network, so their traffic is unknown."
    elif totals["gpu_hours"] and totals["gpu_utilisation"] is None:
        yield "GPU utilisation needs dcgm_url, a DCGM exporter that labels GPUs with their pods."
    if summary["kind"] is None:
        yield "No step watched this job, so its requests, its queueing and why its pods ended are unknown."
    for problem in summary["unreadable"]:
        yield f"Left out: {problem}"
