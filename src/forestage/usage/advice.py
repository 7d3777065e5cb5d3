"""The settings that would help most. Each rule says how much of the pods' time is at stake."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from forestage.units import format_duration, format_size
from forestage.usage.accounting import known_max, ratio
from forestage.usage.wording import percent

# A delay is worth a change only when it is long, and a real part of the run or of the GPU bill.
_WORTH_SECONDS = 20
_WORTH_SHARE = 0.05
_WORTH_GPU_HOURS = 8
_SMALL_FILE_BYTES = 256 << 10
_GIB = 1 << 30


@dataclass(frozen=True)
class Advice:
    setting: str
    """What to set, or empty where the change is not one of forestage's."""
    title: str
    why: str
    share: float
    """Of the time that pods were held, how much this is about. It ranks the advice."""


def advise(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    pods = [
        pod for attempt in summary["attempts"] for pod in attempt["replicas"] if pod["role"] != "launcher"
    ]
    if not pods:
        return []
    found = [*_on_delays(summary, pods), *_on_resources(summary, pods)]
    return [asdict(advice) for advice in sorted(found, key=lambda advice: -advice.share)[:2]]


def _on_delays(summary: Mapping[str, Any], pods: list[dict[str, Any]]) -> Iterator[Advice]:
    held = sum(pod["held_seconds"] for pod in pods)
    gpu_hours = summary["totals"]["gpu_hours"] or 0

    def delay(seconds: float | None) -> tuple[str, float] | None:
        if not seconds or seconds / len(pods) < _WORTH_SECONDS:
            return None
        if seconds / held < _WORTH_SHARE and seconds / held * gpu_hours < _WORTH_GPU_HOURS:
            return None
        return (
            f"{format_duration(seconds / len(pods))} per pod, {percent(seconds / held)} of the time held",
            seconds / held,
        )

    phases = summary["totals"]["replica_seconds"]
    if wait := delay(summary["data"]["wait_seconds"]):
        yield from _on_data(summary, *wait)
    if pull := delay(None if summary["local"] else phases["image_pull"]):
        why = f"Pulling images took {pull[0]}. Slim the image, or turn on the cluster's image streaming."
        yield Advice("", "Start from a smaller image", why, pull[1])
    if flush := delay(phases["stage_out"]):
        why = (
            f"Stage-out took {flush[0]}. What is synced during training is not sent again, so write "
            "outputs as they are ready, and less of them at the very end."
        )
        yield Advice("sync_interval", "Leave less to upload at the end", why, flush[1])
    restarts = summary["attempts"][1:]
    again = sum(
        pod["held_seconds"] - (pod["seconds"]["training"] or 0)
        for each in restarts
        for pod in each["replicas"]
    )
    if _is_set(summary["settings"].get("spot")) and (lost := delay(again)):
        why = f"{len(restarts)} restart(s) on spot nodes cost {lost[0]}, and unsaved work too."
        yield Advice("spot=false", "Use nodes that are not taken away", why, lost[1])


def _on_data(summary: Mapping[str, Any], waited: str, share: float) -> Iterator[Advice]:
    data, settings = summary["data"], summary["settings"]
    why = f"Waiting for data took {waited}."
    if settings.get("cache") not in ("hostpath", "local-pv") and not summary["local"]:
        yield Advice(
            "cache=local-pv",
            "Keep the dataset on the nodes",
            f"{why} A shared cache is filled before any GPU is claimed, and serves later runs too.",
            share,
        )
    mean_size = ratio(data["fetched_bytes"], data["fetched_files"])
    if mean_size and mean_size < _SMALL_FILE_BYTES and not settings.get("packs"):
        yield Advice(
            "packs=gs://…",
            "Pack the small files",
            f"Files average {format_size(mean_size)}, so requests set the pace of the prefetch. "
            "The pack command stores them as a few large objects.",
            share,
        )
    workers = sum(
        pod["role"] not in ("launcher", "ps", "evaluator") for pod in summary["attempts"][-1]["replicas"]
    )
    if workers > 1 and data["fetched_bytes"] and not _is_set(settings.get("shard")):
        yield Advice(
            "shard=true",
            "Give each worker only its part of the data",
            f"All {workers} workers wait for the whole dataset. This suits a trainer that reads "
            "every file it finds, and does not split them itself.",
            share * (1 - 1 / workers),
        )


def _on_resources(summary: Mapping[str, Any], pods: list[dict[str, Any]]) -> Iterator[Advice]:
    for role in dict.fromkeys(pod["role"] for pod in pods):
        own = [pod for pod in pods if pod["role"] == role]
        requested = summary["requested"].get(role, {})
        memory, cpu = requested.get("memory"), requested.get("cpu")
        peak = known_max(pod["trainer"]["memory_peak_bytes"] for pod in own)
        cores = known_max(pod["cores"] for pod in own)
        if killed := next((pod for pod in own if pod["reason"] == "oom"), None):
            reached = known_max((memory, peak))
            setting = f"memory={_gibibytes(2 * reached)}" if reached else "memory"
            asked = f", having asked for {format_size(memory)}" if memory else ""
            yield Advice(
                setting, "Ask for more memory", f"{killed['replica']} ran out of memory{asked}.", 1.0
            )
            return
        # The first minutes of a run say little about what it needs.
        if max(pod["seconds"]["training"] or 0 for pod in own) < 120:
            continue
        busy = summary["totals"]["gpu_utilisation"]
        if busy is not None and busy < 0.6 and requested.get("gpus") and role in ("worker", "node"):
            why = f"The GPUs were {busy:.0%} busy while the trainer ran"
            if cpu and cores and cores > 0.85 * cpu:
                why += f", and it used {cores:.1f} of its {cpu:g} cores."
                yield Advice(f"cpu={2 * cpu:g}", "Give the data loader more CPU", why, (1 - busy) * 0.9)
            else:
                why += ". Try more loader workers or a larger batch, or else fewer GPUs."
                yield Advice("", "Keep the GPUs busier", why, (1 - busy) * 0.9)
        if summary["state"] == "succeeded" and cpu and cpu >= 4 and cores is not None and cores < cpu / 4:
            why = f"The busiest {role} averaged {cores:.1f} of {cpu:g} cores. Smaller pods are placed sooner."
            yield Advice(f"cpu={int(2 * cores) + 1}", "Ask for less CPU", why, _WORTH_SHARE / 2)


def _gibibytes(size: float) -> str:
    return f"{-(-int(size) // _GIB)}Gi"


def _is_set(flag: object) -> bool:
    return str(flag).lower() == "true"
