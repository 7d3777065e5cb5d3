"""The report's figures, as the plain data that `forestage report --json` prints."""

from collections.abc import Sequence
from typing import Any

from forestage.usage.accounting import (
    ReplicaUsage,
    combine,
    gpu_utilisation,
    known_max,
    known_sum,
    prefetch_totals,
    ratio,
)
from forestage.usage.loading import Records
from forestage.usage.timeline import PHASES, Attempt


def summarise(
    records: Records, attempts: Sequence[Attempt], replicas: Sequence[ReplicaUsage]
) -> dict[str, Any]:
    times = [time for attempt in attempts for time in attempt.times.values()]
    times += [time for replica in replicas for span in replica.life.spans for time in (span.start, span.end)]
    started, ended = min(times, default=records.saved), max(times, default=records.saved)
    described = [
        _attempt(attempt, [replica for replica in replicas if replica.life.attempt == attempt.number])
        for attempt in attempts
    ]
    with_agent = [replica for replica in replicas if replica.life.role != "launcher"]
    return {
        "run": str(records.run),
        "name": records.name or records.run.name.rpartition("/")[2],
        "kind": records.kind or None,
        "state": described[-1]["reason"] if described else "unknown",
        "local": any(samples.local for samples in records.samples),
        "started": started,
        "ended": ended,
        "settings": records.settings,
        "requested": records.requested,
        "totals": {"wall_seconds": ended - started, **_totals(with_agent, replicas)},
        "data": _data(with_agent),
        "attempts": described,
        "unreadable": records.unreadable,
    }


def _totals(with_agent: Sequence[ReplicaUsage], replicas: Sequence[ReplicaUsage]) -> dict[str, Any]:
    gpu_records = [samples.gpu for replica in replicas for samples in replica.samples]
    return {
        **combine([replica.pod for replica in with_agent]),
        "trainer": combine([replica.trainer for replica in with_agent]),
        "overhead": combine([replica.overhead for replica in with_agent]),
        "unmeasured_pods": sum(
            replica.pod["cpu_seconds"] is None for replica in with_agent if replica.life.held_seconds()
        ),
        "replica_seconds": {
            phase: known_sum(replica.life.seconds(phase) for replica in with_agent) for phase in PHASES
        },
        "gpu_hours": known_sum(replica.gpu_hours(replica.life.held_seconds()) for replica in replicas),
        "gpu_hours_waiting_for_data": known_sum(
            replica.gpu_hours(replica.data_wait_seconds) for replica in replicas
        ),
        "gpu_utilisation": gpu_utilisation(replicas),
        "gpu_memory_peak_bytes": known_max(gpu.get("memory_peak_bytes") for gpu in gpu_records),
    }


def _data(replicas: Sequence[ReplicaUsage]) -> dict[str, Any]:
    prefetch = prefetch_totals(replicas)
    saved = _spared(prefetch["bytes"], prefetch["fetched_bytes"])
    wait = known_sum(replica.data_wait_seconds for replica in replicas)
    uploads = [samples.uploads for replica in replicas for samples in replica.samples]
    return {
        **prefetch,
        "bytes_saved": saved,
        "requests_saved": _spared(prefetch["files"], prefetch["requests"]),
        "cache_hit_rate": ratio(saved, prefetch["bytes"]),
        "wait_seconds": wait,
        "wait_share": ratio(wait, sum(replica.life.held_seconds() for replica in replicas)),
        "uploaded_files": known_sum(upload.get("files") for upload in uploads),
        "uploaded_bytes": known_sum(upload.get("bytes") for upload in uploads),
    }


def _spared(needed: float | None, spent: float | None) -> float | None:
    return None if needed is None or spent is None else max(0, needed - spent)


def _attempt(attempt: Attempt, replicas: Sequence[ReplicaUsage]) -> dict[str, Any]:
    reasons = {replica.life.reason for replica in replicas} or {"running"}
    return {
        "attempt": attempt.number,
        "reason": attempt.reason or ("running" if "running" in reasons else "unknown"),
        "message": attempt.message,
        "replicas": [_replica(replica) for replica in replicas],
    }


def _replica(replica: ReplicaUsage) -> dict[str, Any]:
    life, latest = replica.life, replica.samples[-1] if replica.samples else None
    return {
        "replica": life.replica,
        "role": life.role,
        "pod": latest.pod if latest else life.pod,
        "node": life.node,
        "reason": life.reason,
        "reason_inferred": life.reason_inferred,
        "seconds": {phase: life.seconds(phase) for phase in PHASES},
        "spans": [dict(vars(span)) for span in life.spans],
        "held_seconds": life.held_seconds(),
        "data_wait_seconds": replica.data_wait_seconds,
        "method": latest.method if latest and latest.trainer else None,
        "trainer": replica.trainer,
        "overhead": replica.overhead,
        "cores": replica.cores,
        "gpu_utilisation": gpu_utilisation([replica]),
    }
