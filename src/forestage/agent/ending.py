"""How an agent learns that its trainer's time is over."""

import signal
import sys
import threading
import time
from collections.abc import Callable

from forestage.agent.config import Config
from forestage.agent.pod import PodFolder

_TRAINER_GRACE_SECONDS = 30


def in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


class Ending:
    def __init__(self, config: Config, folder: PodFolder) -> None:
        self.begun = threading.Event()
        self.begun_at = 0.0
        self.flush_due = threading.Event()
        self.terminated = threading.Event()
        self.terminated_at = 0.0
        self._folder = folder
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if not config.local:
            in_background(self._watch_for_deletion)

    def request_flush(self) -> None:
        self._begin()
        self.flush_due.set()

    def _begin(self) -> None:
        self.begun_at = self.begun_at or time.time()
        self.begun.set()

    def _on_signal(self, *_: object) -> None:
        if not self._folder.ready.exists():
            sys.exit(0)
        # The interrupted thread may hold an event's lock.
        in_background(self._terminate)

    def _terminate(self) -> None:
        self.terminated_at = self.terminated_at or time.time()
        self.terminated.set()
        self.request_flush()

    def _watch_for_deletion(self) -> None:
        """kubelet signals a sidecar only after the trainer has exited, which one may refuse to do for the
        whole of a grace period that is meant for the flush."""
        while not self._folder.stopping.exists():
            time.sleep(0.5)
        self.terminated_at = self.terminated_at or time.time()
        self._begin()
        if not self.terminated.wait(_TRAINER_GRACE_SECONDS):
            self._folder.kill_trainer()
