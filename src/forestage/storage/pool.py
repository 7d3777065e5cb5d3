"""Spreads jobs over this process and, when the work pays for them, a worker per further core."""

import itertools
import os
import resource
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from forestage.errors import ForestageError
from forestage.storage.channel import Channel
from forestage.storage.cores import available_cores
from forestage.storage.endpoint import Endpoint
from forestage.storage.engine import Engine
from forestage.storage.messages import Operation

# At about 100 MB/s a stream, 16 streams in each of eight processes are what 100 Gbit/s takes.
MOST_PROCESSES = 8
# A slot is one small request in flight. At 25 ms each, 256 of them leave a core idle now and then.
_SLOTS_PER_PROCESS = 384
_SLOTS_IN_ALL = 1024
_BYTES_PER_SLOT = 128 * 1024
_STREAMS_PER_PROCESS = 16
_SPARE_DESCRIPTORS = 128
# As much work as is worth starting a process for.
_FILES_PER_PROCESS = 900
_BYTES_PER_PROCESS = 96 << 20
_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from forestage.storage.worker import main; main()"

OnProgress = Callable[[int, int], object]


class Job(NamedTuple):
    """`function(*arguments)` runs in any process. `then(result)` runs in this one, and may submit more."""

    function: Callable[..., Operation[Any]]
    arguments: tuple[Any, ...]
    size: int = 0
    files: int = 1
    then: Callable[[Any], object] | None = None
    # Its share of a process's slots, if that does not follow from its size.
    weight: int = 0


class _Lane:
    """One process's share of the jobs."""

    def __init__(self) -> None:
        self.load = self.bytes_under_way = self.requests = 0
        self.unsent: list[tuple[Any, ...]] = []


class _WorkerLane(_Lane):
    def __init__(self, keep_open: Sequence[int]) -> None:
        super().__init__()
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        # A fresh interpreter is safe where a fork is not: in a caller with threads, or in a notebook.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", _WORKER, *_import_path()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=keep_open,
                process_group=0,
            )


def _import_path() -> list[str]:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    return [*filter(None, sys.path), os.path.dirname(package)]


def _processes_wanted() -> int:
    text = os.environ.get("FORESTAGE_PROCESSES", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise ForestageError(
            f"FORESTAGE_PROCESSES is {text!r}. Set it to 1 to {MOST_PROCESSES}, or unset it."
        )
    return int(text or available_cores())


class Pool:
    """Workers hold the descriptors in `keep_open` too, so a lock lasts while any of them may write."""

    def __init__(
        self,
        on_progress: OnProgress | None = None,
        keep_open: Sequence[int] = (),
        retry_seconds: float | None = None,
    ) -> None:
        self.engine = Engine(Endpoint.from_environment(retry_seconds))
        self.on_progress = on_progress
        self.keep_open = keep_open
        self._most_processes = min(_processes_wanted(), MOST_PROCESSES)
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        by_descriptors = (descriptors - _SPARE_DESCRIPTORS) // 2 if descriptors > 0 else _SLOTS_PER_PROCESS
        self._slots = max(min(_SLOTS_PER_PROCESS, _SLOTS_IN_ALL // self._most_processes, by_descriptors), 8)
        self._slots_per_stream = max(self._slots // _STREAMS_PER_PROCESS, 1)
        self._own = _Lane()
        self._workers: list[_WorkerLane] = []
        self._sources: deque[Iterator[Job]] = deque()
        self._running: dict[int, tuple[Job, int]] = {}
        self._numbers = itertools.count()
        self._processes_paid_for = 1.0
        self._files_done = self.bytes_done = self._files_told = self._bytes_told = 0

    @property
    def requests(self) -> int:
        return self.engine.requests + sum(worker.requests for worker in self._workers)

    def expect(self, files: int, size: int) -> None:
        """Announces work, which may start workers."""
        self._processes_paid_for += files / _FILES_PER_PROCESS + size / _BYTES_PER_PROCESS
        while len(self._workers) + 2 <= min(self._processes_paid_for, self._most_processes):
            worker = _WorkerLane(self.keep_open)
            self._workers.append(worker)
            worker.channel.send("start", self.engine.endpoint, self._slots)

    def submit(self, jobs: Iterable[Job], *, first: bool = False) -> None:
        """`jobs` is read only as fast as the jobs can start."""
        (self._sources.appendleft if first else self._sources.append)(iter(jobs))

    def run(self, until: Callable[[], bool] | None = None) -> None:
        """Returns when all jobs are done, or else when `until` says so. The first failure is raised."""
        while True:
            if until and until():
                return
            self._dispatch()
            self._tell_progress()
            if not (until or self._running or self._sources):
                return
            for worker in self._workers:
                descriptor = worker.channel.connection.fileno()
                self.engine.watch(descriptor, partial(self._hear, worker), writing=worker.channel.has_unsent)
            self.engine.step()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.wait()
            worker.channel.connection.close()
        self.engine.close()

    def _dispatch(self) -> None:
        own, workers, slots, sources = self._own, self._workers, self._slots, self._sources
        while sources:
            lane: _Lane = min(workers, key=_load_of) if workers else own
            # Workers are kept a little ahead, as they hear of new jobs only between this process's steps.
            if own.load < slots and own.load <= lane.load:
                lane = own
            elif lane is own or lane.load >= slots + slots // 2:
                break
            source = sources[0]
            job = next(source, None)
            if job is None:
                sources.remove(source)
                continue
            weight = job.weight or min(1 + job.size // _BYTES_PER_SLOT, self._slots_per_stream)
            number = next(self._numbers)
            self._running[number] = (job, weight)
            lane.load += weight
            if lane is own:
                self.engine.start(job.function(*job.arguments), self._finish_own, number)
            else:
                lane.unsent.append((number, weight, job.function, job.arguments))
        for worker in workers:
            if worker.unsent:
                worker.channel.send("jobs", worker.unsent)
                worker.unsent = []

    def _finish_own(self, number: int, result: object) -> None:
        self._finish(self._own, number, result)

    def _finish(self, lane: _Lane, number: int, result: object) -> None:
        job, weight = self._running.pop(number)
        lane.load -= weight
        self._files_done += job.files
        self.bytes_done += job.size
        if job.then:
            job.then(result)

    def _hear(self, worker: _WorkerLane) -> None:
        try:
            messages = worker.channel.exchange()
        except EOFError:
            raise ForestageError(
                f"a transfer process ended with status {worker.process.wait()}. If it was killed for its "
                "memory, raise the limit or set FORESTAGE_PROCESSES to fewer."
            ) from None
        for kind, *content in messages:
            if kind == "failed":
                raise content[0]
            if kind == "token":
                worker.channel.send("token", self.engine.credentials.token(content[0]))
                continue
            results, worker.bytes_under_way, worker.requests = content
            for number, result in results:
                self._finish(worker, number, result)

    def _tell_progress(self) -> None:
        under_way = self.engine.bytes_under_way + sum(worker.bytes_under_way for worker in self._workers)
        files = self._files_done - self._files_told
        size = max(self.bytes_done + (under_way if self._running else 0) - self._bytes_told, 0)
        if self.on_progress and (files or size):
            self._files_told += files
            self._bytes_told += size
            self.on_progress(files, size)


def _load_of(lane: _Lane) -> int:
    return lane.load
