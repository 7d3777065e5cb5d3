"""Ends a detached job that cannot start, as no step will, and its pods would keep their GPUs for ever.

kubelet restarts a failed sidecar and retries an image without end, and an agent has no rights in the cluster.
But kubelet evicts a pod that overfills a volume, so a detached pod has a tiny one for that: its fuse.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from forestage.agent.config import Config
from forestage.agent.ending import Ending, in_background
from forestage.agent.pod import TRAINERS_OUTPUT, PodFolder, processes_with_mount
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.results.run import Run
from forestage.results.starts import Starts
from forestage.units import format_duration, parse_duration

_OVERLOAD = 256 * 1024
_MOST_TRIES = 4


@contextlib.contextmanager
def watched(config: Config, folder: PodFolder, ending: Ending) -> Iterator[None]:
    if not (fuse := os.environ.get("FORESTAGE_FUSE")):
        yield
        return
    patience = parse_duration(os.environ.get("FORESTAGE_START_PATIENCE") or "30m")
    watchdog = Watchdog(config, folder, ending, Path(fuse), patience)
    if not folder.ready.exists() and watchdog.count_try() > _MOST_TRIES:
        watchdog.give_up(f"the agent of {config.replica} was killed {_MOST_TRIES} times while it fetched.")
    in_background(watchdog.watch)
    try:
        yield
    except Exception as error:
        if folder.ready.exists():
            raise
        watchdog.give_up(f"{config.replica}: {error}")
    # A short trainer may have come and gone between two looks.
    watchdog.tell_running()


class Watchdog:
    def __init__(
        self, config: Config, folder: PodFolder, ending: Ending, fuse: Path, patience: float
    ) -> None:
        self._config, self._folder, self._ending, self._fuse = config, folder, ending, fuse
        self._patience = patience
        self._pause = min(10, patience / 10)
        self._starts = Starts(Run(config.run), config.attempt) if config.run else None
        self._running = self._failed = False
        self._fetching: dict[tuple[str, str], int] = {}
        self._fetched_at = time.monotonic()
        # For each replica that has yet to start its trainer: its last sign of life, and when that was new.
        self._awaited: dict[str, tuple[object, float]] = {
            replica: (None, 0) for replica in config.replicas if self._starts and replica != config.replica
        }
        self._old_failures: dict[str, int | None] = {}

    def count_try(self) -> int:
        with (self._fuse / "tries").open("ab") as file:
            file.write(b".")
            return file.tell()

    def watch(self) -> None:
        """Until every trainer of the job has started."""
        while not self._failed and (self._awaited or not self._running):
            if self._ending.begun.is_set():
                self.tell_running()
                return
            try:
                cause = self._look()
            except ForestageError as error:
                log.warning(f"Cannot see whether the other pods have started: {error}")
                cause, self._awaited = "", dict.fromkeys(self._awaited, (None, 0))
            if cause:
                self.give_up(cause)
            self._ending.begun.wait(self._pause)

    def tell_running(self) -> None:
        if not self._running and not self._failed:
            self._running = self._tell("running")

    def give_up(self, cause: str) -> NoReturn:
        self._failed = True
        log.error(f"The job cannot start, so this pod ends and frees its GPUs: {cause}")
        if self._folder.has_output() and self._has_trainer():
            # An eviction would leave no time to flush.
            self._tell("failed", cause)
            self._folder.kill_trainer("The trainer cannot go on")
        else:
            (self._fuse / "blown").write_bytes(os.urandom(_OVERLOAD))
        while True:
            self._tell("failed", cause)
            time.sleep(self._pause / 2)

    def _tell(self, state: str, cause: str = "") -> bool:
        try:
            if self._starts:
                self._starts.tell(self._config.replica, state, cause)
        except ForestageError as error:
            log.debug(f"Cannot tell the other pods: {error}")
            return False
        return True

    def _has_trainer(self) -> bool:
        """In doubt it has. As process 1 the agent shares no process namespace, and cannot see."""
        if not self._folder.ready.exists():
            return False
        if self._config.local:
            # It sees the processes of every pod on the machine.
            return bool(self._folder.trainer_processes())
        return os.getpid() == 1 or bool(processes_with_mount(f" {TRAINERS_OUTPUT} "))

    def _look(self) -> str:
        """Why to give up, if at all."""
        if self._has_trainer():
            self.tell_running()
        elif not self._running:
            self._tell("ready" if self._folder.ready.exists() else "fetching")
        signs = self._starts.generations() if self._starts else {}
        now, waited = time.monotonic(), format_duration(self._patience)
        # One trainer may wait for another pod's prefetch, which may take any time.
        fetching = {key: generation for key, generation in signs.items() if key[1] == "fetching"}
        if fetching != self._fetching or not self._folder.ready.exists():
            self._fetching, self._fetched_at = fetching, now
        for replica, (last_sign, heard) in list(self._awaited.items()):
            assert self._starts
            # A failure counts once it is repeated, as an earlier job in this folder may have left it.
            failure = signs.get((replica, "failed"))
            if self._old_failures.setdefault(replica, failure) != failure:
                return self._starts.cause(replica)
            sign = signs.get((replica, "fetching")), signs.get((replica, "ready"))
            if (replica, "running") in signs:
                del self._awaited[replica]
            elif sign != last_sign:
                self._awaited[replica] = sign, now
            elif now - heard > self._patience:
                return f"{replica} has not started after {waited}. There may be no node for it."
        if now - self._fetched_at > self._patience and not self._running and not self._has_trainer():
            return (
                f"the trainer of {self._config.replica} has not started {waited} after its data came. "
                "Check its image and its Secrets."
            )
        return ""
