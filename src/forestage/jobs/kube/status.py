"""Reading the parts of a status that all objects share."""

from datetime import datetime

from forestage.jobs.kube.api import Object


def seconds(timestamp: str | None) -> float | None:
    """None also for the epoch itself, which runtimes report for a container that never started."""
    return (datetime.fromisoformat(timestamp).timestamp() or None) if timestamp else None


def condition(item: Object, kind: str, status: str = "True") -> Object:
    """The condition of this type if it has this status, else an empty dict. Their order means nothing."""
    conditions: list[Object] = item.get("status", {}).get("conditions") or []
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), {})


def explanation(state: Object) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message", "").strip())))


def deletion_time(item: Object) -> float | None:
    """When deletion was asked for. `deletionTimestamp` is when the grace period ends."""
    metadata = item["metadata"]
    deadline = seconds(metadata.get("deletionTimestamp"))
    return deadline and deadline - metadata.get("deletionGracePeriodSeconds", 0)
