"""One workload: set up each tool's trial, time it, and check what it delivered."""

import math
import mmap
import os
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import processes
from benchmarks.buckets import MODEL_TIME, Model, Storage
from benchmarks.tools import FORESTAGE, TOOLS, Tool
from benchmarks.workloads import Workload
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.units import format_size

_LONGEST = 900
_BEHIND_BEST_PEER = 1.25
_MOST_SECONDS_BEHIND = 2
_ALWAYS_ALLOWED = 6
# These two spend milliseconds of Python on each object, and would take many minutes over this many.
_HOPELESS, _HOPELESS_COUNT = ("gcloud", "transfer-manager"), 10_000


@dataclass
class Result:
    tool: str
    state: str
    """done (and checked), stopped (at the time limit), failed or wrong."""
    seconds: float
    cpu_seconds: float
    peak_memory: int
    detail: str = ""
    counters: dict[str, float] = field(default_factory=dict)
    """The model's: requests, http2, throttled, connections, bytes, server_cpu_seconds."""

    def summary(self) -> str:
        text = f"{self.state:7} {self.seconds:6.2f} s"
        if self.state != "stopped":
            text += f", CPU {self.cpu_seconds:.2f} s"
        if counted := self.counters:
            text += (
                f"; server CPU {counted['server_cpu_seconds']:.2f} s, {counted['requests']:,} requests "
                f"({counted['http2']:,} HTTP/2, {counted['throttled']:,} refused), "
                f"{counted['connections'] - 1:,} connections, {format_size(counted['bytes'])}"
            )
        if self.peak_memory:
            text += f"; memory {format_size(self.peak_memory)}"
        return f"{text} {self.detail}"


@dataclass
class Race:
    workload: Workload
    storage: Storage
    scratch: Path
    time_limit: float | None = None

    def run(self, tools: tuple[str, ...], repeats: int) -> list[Result]:
        """Each tool's median trial. Tools take turns, and one that did not finish is not tried again."""
        if self.workload.action == "upload":
            self.workload.dataset.write(self.scratch / "source")
        else:
            self.storage.place(self.workload.dataset)
        trials: dict[str, list[Result]] = {}
        for name in tools:
            if obstacle := TOOLS[name].obstacle(self.workload, self.storage):
                log.info(f"  {name:17} left out: {obstacle}")
            else:
                trials[name] = []
        for _ in range(repeats):
            for name, earlier in trials.items():
                if all(trial.state == "done" for trial in earlier):
                    earlier.append(self._trial(name, self._limit(name, trials)))
                    log.info(f"  {name:17} {earlier[-1].summary()}")
        remove(self.scratch / "source")
        self.storage.clear(self.storage.data)
        self.storage.clear(self.storage.packs)
        return [_representative(results) for results in trials.values()]

    def _limit(self, name: str, trials: dict[str, list[Result]]) -> float:
        if self.time_limit or not TOOLS[name].is_peer or trials[name]:
            return self.time_limit or _LONGEST
        if name in _HOPELESS and self.workload.dataset.count > _HOPELESS_COUNT:
            return _ALWAYS_ALLOWED
        peers = [result for other, results in trials.items() if TOOLS[other].is_peer for result in results]
        best = min((result.seconds for result in peers if result.state == "done"), default=math.inf)
        return min(_LONGEST, max(_ALWAYS_ALLOWED, min(best * _BEHIND_BEST_PEER, best + _MOST_SECONDS_BEHIND)))

    def _trial(self, name: str, limit: float) -> Result:
        tool, workload, storage = TOOLS[name], self.workload, self.storage
        uploads = workload.action == "upload"
        remote = storage.uploads if uploads else storage.data / workload.dataset.folder
        work = self.scratch / "work"
        folders = [work / str(client) for client in range(workload.clients)]
        for folder in folders:
            folder.mkdir(parents=True)
        sources = [self.scratch / "source"] if uploads else folders
        commands = [tool.command(workload, storage, remote, local) for local in sources]
        env = tool.environment(workload, storage, self.scratch)
        self._prepare(tool, commands[0], env, folders[0])
        os.sync()
        _touch_memory(0 if uploads else 2 * workload.clients * workload.dataset.count * workload.dataset.size)

        self._cap_reads(workload.reads_per_second)
        before = storage.counters()
        outcome = processes.run(commands, env, limit, workload.watch_memory)
        counters = {key: value - before[key] for key, value in storage.counters().items()}
        self._cap_reads(0)

        state, detail = ("stopped", "") if outcome.stopped else ("failed", outcome.error)
        if not outcome.stopped and not outcome.error:
            expected = replace(workload.dataset, changed=workload.action == "changed")
            if uploads:
                detail = expected.fault_in_listing(storage.listing(remote))
            else:
                copies = folders if tool.is_peer else map(Path, outcome.outputs)
                detail = next(filter(None, map(expected.fault_in_folder, copies)), "")
            state = "wrong" if detail else "done"
        remove(work)
        storage.clear(storage.uploads)
        return Result(
            name, state, outcome.seconds, outcome.cpu_seconds, outcome.peak_memory, detail, counters
        )

    def _prepare(self, tool: Tool, command: list[str], env: dict[str, str], folder: Path) -> None:
        """The untimed steps before a trial. For a warm cache it adds the pinned manifest to `command`."""
        dataset, action = self.workload.dataset, self.workload.action
        remote = str(self.storage.data / dataset.folder)
        if tool.packs:
            _untimed([*FORESTAGE, "pack", remote, str(self.storage.packs)], env)
        if action == "changed":
            self.storage.place(dataset, only_changing=True)
        if action == "warm" and not tool.is_peer:
            manifest = str(folder.with_name("pinned.manifest"))
            _untimed([*FORESTAGE, "snapshot", remote, "-o", manifest], env)
            command += ["--manifest", manifest]
        if action in ("warm", "changed"):
            if tool.is_peer and isinstance(self.storage, Model):
                # What its first copy would leave, without the wait.
                dataset.write(folder, mtime=MODEL_TIME)
            else:
                _untimed(command, env)
        if action == "changed":
            self.storage.place(replace(dataset, changed=True), only_changing=True)

    def _cap_reads(self, per_second: int) -> None:
        if isinstance(self.storage, Model):
            self.storage.cap_reads(per_second)


def remove(folder: Path) -> None:
    """Also where it holds a cache, whose folders are read-only."""
    if folder.exists():
        subprocess.run(["find", folder, "-type", "d", "-exec", "chmod", "u+w", "{}", "+"], check=True)
        subprocess.run(["rm", "-rf", folder], check=True)


def _touch_memory(size: int) -> None:
    """A virtual machine hands idle memory back to its host, and the next tool would pay to get it again."""
    with mmap.mmap(-1, min(max(size, 1), 3 * 2**30), mmap.MAP_SHARED | mmap.MAP_POPULATE):
        pass


def _representative(trials: list[Result]) -> Result:
    if trials[-1].state != "done":
        return trials[-1]
    return sorted(trials, key=lambda trial: trial.seconds)[len(trials) // 2]


def _untimed(command: list[str], env: dict[str, str]) -> None:
    if error := processes.run([command], env, math.inf).error:
        raise ForestageError(f"`{' '.join(command)}` failed while setting up, with {error}")
