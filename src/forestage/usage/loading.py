"""Finding a run and reading its usage records."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage.client import Client
from forestage.storage.errors import NotFound
from forestage.storage.uri import Uri
from forestage.usage.events import Event
from forestage.usage.records import EVENTS, SAMPLES, USAGE_FOLDER
from forestage.usage.timeline import HEARTBEAT

_READERS = 16
_RUNS_SHOWN = 10


@dataclass(frozen=True)
class Samples:
    """What one agent process recorded."""

    attempt: int
    replica: str
    pod: str
    uid: str
    local: bool
    saved: float
    method: str
    marks: dict[str, float]
    trainer: dict[str, float]
    overhead: dict[str, float]
    gpu: dict[str, float]
    prefetch: dict[str, float]
    uploads: dict[str, float]
    series: list[list[Any]]


@dataclass
class Records:
    run: Uri
    name: str = ""
    kind: str = ""
    requested: dict[str, dict[str, float | None]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    """The step's and the agents'."""
    samples: list[Samples] = field(default_factory=list)
    saved: float = 0.0
    published: bool = False
    unreadable: list[str] = field(default_factory=list)

    def add(self, name: str, data: bytes) -> None:
        """One damaged record is named and left out, as the others still tell most of the story."""
        try:
            if name.startswith("events-"):
                self._add_events(EVENTS.load(data, name))
            elif name.startswith("samples-"):
                self._add_samples(SAMPLES.load(data, name))
        except ForestageError as error:
            self.unreadable.append(str(error))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            self.unreadable.append(f"{name} is damaged ({error!r}).")

    def _add_events(self, record: dict[str, Any]) -> None:
        events = [
            Event(int(attempt), str(kind), _number(time), *map(str, rest))
            for attempt, kind, time, *rest in record["events"]
        ]
        self.name, self.kind = str(record["name"] or self.name), str(record["kind"] or self.kind)
        self.requested.update(record["requested"])
        self.settings.update(record["settings"])
        self.saved = max(self.saved, _number(record["saved"]))
        self.events += events

    def _add_samples(self, record: dict[str, Any]) -> None:
        for part in ("marks", "trainer", "overhead", "gpu", "prefetch", "uploads"):
            record[part] = {name: _number(value) for name, value in record[part].items()}
        samples = Samples(**{name: record[name] for name in Samples.__dataclass_fields__})
        marks = {**samples.marks, HEARTBEAT: _number(samples.saved)}
        self.events += [
            Event(int(samples.attempt), kind, time, samples.replica, samples.pod)
            for kind, time in marks.items()
        ]
        self.saved = max(self.saved, samples.saved)
        self.samples.append(samples)


def _number(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a measurement")
    return value


def load_records(run: Uri) -> Records:
    client = Client()
    folder = run / USAGE_FOLDER
    names = [info.name.rpartition("/")[2] for info in client.list(folder)]
    if not names:
        raise NotFound(f"{run} has no usage records. Give the URI that `forestage run` printed last.")
    records = Records(run, published=client.stat(run / ".forestage/result.json") is not None)
    with ThreadPoolExecutor(_READERS) as pool:
        for name, data in zip(names, pool.map(lambda name: client.read(folder / name), names), strict=True):
            records.add(name, data)
    if records.unreadable and not records.saved:
        raise ForestageError(f"{folder}: {records.unreadable[0]}")
    for problem in records.unreadable:
        log.warning(f"Left out of the report: {problem}")
    return records


def find_run(results: Uri) -> Uri:
    """The run that `results` is, or holds the unfinished files of; else the only run below it."""
    client = Client()

    def is_run(folder: Uri) -> bool:
        return next(client.list(folder / USAGE_FOLDER), None) is not None

    if run := next(filter(is_run, (results, Uri.parse(str(results).removesuffix("/incomplete")))), None):
        return run
    # The index of pipeline runs spares a listing of all their files. It lacks detached jobs.
    index = sorted(client.list(results / ".forestage/runs"), key=lambda info: -info.generation)
    newest = dict.fromkeys(results / info.name.rpartition("/")[2] for info in index)
    runs = list(itertools.islice(filter(is_run, newest), _RUNS_SHOWN))
    if len(runs) < 2:
        marker = f"/{USAGE_FOLDER}/"
        folders = {info.name.partition(marker)[0] for info in client.list(results) if marker in info.name}
        runs = [Uri(results.bucket, folder) for folder in sorted(folders)]
    if not runs:
        raise NotFound(f"There is no run in {results}. Give the URI that `forestage run` printed last.")
    if len(runs) > 1:
        listing = "".join(f"\n  {run}" for run in runs[:_RUNS_SHOWN])
        raise ForestageError(f"{results} holds several runs. Give one, such as:{listing}")
    return runs[0]
