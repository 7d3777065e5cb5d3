"""The step's record of what happened to a job and its pods."""

import time as clock
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from forestage.storage.uri import Uri
from forestage.usage.records import EVENTS, RecordWriter

# The settings that the report shows or reasons about. The others (env, command, mixin) may hold secrets.
_REPORTED_SETTINGS = (
    *("image", "workers", "gpus", "accelerator", "machine_type", "disk_tier", "cloud", "spot"),
    *("cache", "shard", "packs", "sync_interval"),
)


class Event(NamedTuple):
    attempt: int
    kind: str
    time: float
    replica: str = ""
    """Empty for an event of the whole job."""
    pod: str = ""
    reason: str = ""
    node: str = ""
    message: str = ""
    """Why an attempt ended, in words."""


class EventLog:
    """Each instance writes an object of its own, so a retried step adds to what earlier tries saw."""

    def __init__(
        self,
        run: Uri,
        *,
        name: str,
        kind: str,
        requested: Mapping[str, Mapping[str, float | None]],
        settings: Mapping[str, Any],
    ) -> None:
        self._job = {
            "name": name,
            "kind": kind,
            "requested": {role: dict(resources) for role, resources in requested.items()},
            "settings": {key: settings[key] for key in _REPORTED_SETTINGS if key in settings},
        }
        self._events: dict[Event, Event] = {}
        self._unsaved = True
        self._writer = RecordWriter(run, f"events-{uuid.uuid4().hex[:12]}.json")

    def add(
        self,
        attempt: int,
        kind: str,
        time: float,
        *,
        replica: str = "",
        pod: str = "",
        reason: str = "",
        node: str = "",
        message: str = "",
    ) -> None:
        """Notes an event. Of repeats, the first time stands."""
        event = Event(attempt, kind, round(time, 3), replica, pod, reason, node, message[:1000])
        if self._events.setdefault(event._replace(time=0), event) is event:
            self._unsaved = True

    def save(self) -> None:
        """Free when nothing is new. It never raises, and waits a few seconds at most."""
        if self._unsaved or self._writer.failing:
            self._unsaved = False
            record = {**self._job, "saved": clock.time(), "events": list(self._events.values())}
            self._writer.submit(EVENTS.dump(record))
            self._writer.wait()
