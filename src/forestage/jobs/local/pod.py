"""One pod as processes: the agent, and then the trainer once the agent's startup probe would pass."""

import io
import os
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from forestage.jobs.backend import Exit, Pod
from forestage.jobs.local.container import Program, base_environment, resolve
from forestage.jobs.local.processes import MARK, TRAINER_GRACE_SECONDS, end_marked
from forestage.progress import log

_LONGEST_LINE = 1 << 16
_SECONDS_BETWEEN_REDRAWS = 5


def shown_lines(output: IO[bytes]) -> Iterator[str]:
    """A progress bar redraws itself after a carriage return: it is shown now and then, and as it ends."""
    unshown, due = "", time.monotonic() + _SECONDS_BETWEEN_REDRAWS
    with io.TextIOWrapper(output, errors="replace", newline="") as text:
        while piece := text.readline(_LONGEST_LINE):
            unshown = piece.rstrip() or unshown
            if piece.endswith("\r"):
                if time.monotonic() < due:
                    continue
                due = time.monotonic() + _SECONDS_BETWEEN_REDRAWS
            if unshown:
                yield unshown
            unshown = ""
    if unshown:
        yield unshown


class _Process:
    """A container's main process, with its output in the step's log."""

    def __init__(self, argv: list[str], program: Program, mark: str, replica: str) -> None:
        self.lines: deque[str] = deque(maxlen=100)
        self.mark = mark
        self.popen = subprocess.Popen(
            argv,
            env={**base_environment(), **program.env, MARK: mark},
            cwd=program.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C must reach the step alone, which ends trainers before their agents.
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._relay, args=(replica,), daemon=True)
        self._reader.start()

    def _relay(self, replica: str) -> None:
        assert self.popen.stdout
        for line in shown_lines(self.popen.stdout):
            self.lines.append(line)
            log.info(f"[{replica}] {line}")

    def wait(self) -> Exit:
        code = self.popen.wait()
        ended = time.time()
        end_marked(self.mark, 0)
        self._reader.join(2)
        return Exit(code if code >= 0 else 128 - code, ended)


class LocalPod:
    def __init__(
        self,
        job: str,
        replica: str,
        template: Mapping[str, Any],
        node: Path,
        mark: str,
        changed: Callable[[], None],
    ) -> None:
        self.view = Pod(
            replica, f"{job}-{replica}", str(uuid.uuid4()), time.time(), f"local-{replica}", time.time()
        )
        self.folder = node / "pods" / self.view.uid
        self._mark = mark
        self._changed = changed
        self._agent: _Process | None = None
        self._trainer: _Process | None = None
        self._stopping = threading.Event()
        self._gone = threading.Event()
        self._go_ahead: Callable[[], bool] = lambda: True

        spec = template["spec"]
        role, _, index = replica.rpartition("-")
        labels = {**template["metadata"]["labels"], "training.kubeflow.org/replica-index": index}
        fields = {
            "metadata.uid": self.view.uid,
            "metadata.name": self.view.name,
            "spec.nodeName": self.view.node,
        }
        fields |= {f"metadata.labels['{name}']": value for name, value in labels.items()}
        self.role, self.index = role, int(index)
        self.grace = float(spec.get("terminationGracePeriodSeconds", 30))
        self.program = resolve(spec["containers"][0], fields, node)
        self.serves_only = False
        """True for an MPI worker: here mpiexec starts its ranks without sshd."""
        sidecars = [c for c in spec.get("initContainers", []) if c["name"] == "forestage-agent"]
        self._agent_program = resolve(sidecars[0], fields, node) if sidecars else None

    def start(self, go_ahead: Callable[[], bool] | None = None) -> None:
        self._go_ahead = go_ahead or self._go_ahead
        threading.Thread(target=self._live, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._gone.wait()

    def last_lines(self, *, agent: bool) -> list[str]:
        process = self._agent if agent else self._trainer
        return list(process.lines) if process else []

    def _update(self, **changes: Any) -> None:
        self.view = replace(self.view, **changes)
        self._changed()

    def _live(self) -> None:
        try:
            if self._start_agent() and self._wait_until(self._go_ahead):
                self._run_trainer()
        except (OSError, ValueError) as error:
            self._update(broken=f"a process cannot be started: {error}")
        finally:
            self._stop_agent()
            self._update(gone=True)
            self._gone.set()

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """False if the pod is stopped first. Meanwhile a crashed agent is restarted, as kubelet would."""
        while not condition():
            if self._stopping.wait(0.02):
                return False
            if self.view.trainer_started and self._agent and self._agent.popen.poll() is not None:
                self._update(agent_exit=self._agent.wait())
                self._stopping.wait(1)
                self._start_agent_process()
        return True

    def _start_agent(self) -> bool:
        if self._agent_program is None:
            return True
        agent = self._start_agent_process()
        self._update(agent_started=time.time())
        ready = self.folder / "ready"
        return self._wait_until(lambda: ready.exists() or agent.popen.poll() is not None) and ready.exists()

    def _start_agent_process(self) -> _Process:
        program = self._agent_program
        assert program
        program.env["FORESTAGE_LOCAL"] = "1"
        # What cannot be saved stays on this machine's disk, so there is no pod to hold on to for long.
        program.env.setdefault("FORESTAGE_FLUSH_PATIENCE", os.environ.get("FORESTAGE_FLUSH_PATIENCE", "1m"))
        argv = [sys.executable, "-P", "-m", *program.command, *program.args]
        self._agent = _Process(argv, program, f"{self._mark}/agent/{self.view.uid}", self.view.replica)
        return self._agent

    def _run_trainer(self) -> None:
        if self.serves_only:
            self._update(trainer_started=time.time())
            self._wait_until(lambda: False)
            return
        argv = [*self.program.command, *self.program.args]
        try:
            trainer = _Process(argv, self.program, f"{self._mark}/trainer/{self.view.uid}", self.view.replica)
        except OSError as error:
            self._update(broken=f"{argv[0]!r} cannot be started: {error.strerror}")
            return
        self._trainer = trainer
        self._update(trainer_started=time.time())
        if not self._wait_until(lambda: trainer.popen.poll() is not None):
            end_marked(trainer.mark, TRAINER_GRACE_SECONDS)
        self._update(trainer_exit=trainer.wait())

    def _stop_agent(self) -> None:
        if (agent := self._agent) is None:
            return
        failed_by_itself = agent.popen.poll() is not None
        agent.popen.terminate()
        try:
            agent.popen.wait(self.grace)
        except subprocess.TimeoutExpired:
            agent.popen.kill()
        ending = agent.wait()
        if failed_by_itself:
            _, said_why, cause = "\n".join(["", *agent.lines]).rpartition("\nError: ")
            ending = replace(ending, message=cause if said_why else "")
        self._update(agent_exit=ending)
