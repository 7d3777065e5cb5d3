"""A pod's folder on its node, and the trainer that has it mounted."""

import contextlib
import fcntl
import os
import shutil
import signal
import time
from pathlib import Path

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.units import format_duration, format_size

TRAINERS_OUTPUT = "/forestage/output"
"""Where a trainer's container has the output folder."""
KEEP_UNSTAGED_SECONDS = 7 * 86400
_KEEP_EMPTY_SECONDS = 3600


class PodFolder:
    def __init__(self, node: Path, uid: str) -> None:
        self.uid = uid
        self.path = node / "pods" / uid
        self.output = self.path / "output"
        self.inputs = self.path / "inputs"
        self.code = self.path / "code"
        self.ready = self.path / "ready"
        self.stopping = self.path / "stopping"
        """Touched by the agent's preStop hook, as soon as the pod is told to end."""
        self.private = self.path / "agent"
        self.ledger = self.private / "ledger.json"
        self._lock = self.private / "lock"

    def occupy(self) -> None:
        """Makes the folder, and marks it as in use for as long as this process lives."""
        self.private.mkdir(parents=True, exist_ok=True)
        try:
            fcntl.flock(os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ForestageError(f"another agent is at work in {self.path}.") from None
        self.show_life()
        if not self.ready.exists():
            # The hook also runs when kubelet restarts an agent whose startup probe ran out.
            self.stopping.unlink(missing_ok=True)

    def show_life(self) -> None:
        self._lock.touch()

    def clear(self) -> None:
        """Drops what an agent left that died before it let the trainer start."""
        for folder in (self.inputs, self.code):
            shutil.rmtree(folder, ignore_errors=True)
        self.inputs.mkdir()
        self.clear_output()

    def clear_output(self) -> None:
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir()
        self.output.chmod(0o777)

    def has_output(self) -> bool:
        return self.ready.exists() and any(files for _, _, files in os.walk(self.output))

    def remove(self) -> None:
        self.ready.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def trainer_processes(self) -> list[int]:
        """The processes whose container has this pod's output folder mounted. None on the local backend."""
        return processes_with_mount(f"/pods/{self.uid}/output {TRAINERS_OUTPUT} ")

    def kill_trainer(self, why: str = "The trainer has ignored SIGTERM") -> None:
        if processes := self.trainer_processes():
            log.warning(f"{why}; killing it, so that it holds no GPU.")
        for process in processes:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(process, signal.SIGKILL)

    def _collect_if_dead(self) -> None:
        with contextlib.ExitStack() as stack:
            last_sign = self.path
            with contextlib.suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(self._lock.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
                last_sign = self._lock
            silence = time.time() - last_sign.stat().st_mtime
            if silence < _KEEP_EMPTY_SECONDS:
                return
            if silence < KEEP_UNSTAGED_SECONDS and self.has_output():
                left = format_duration(KEEP_UNSTAGED_SECONDS - silence)
                log.warning(
                    f"{self.output} has results that were never staged. They are kept for {left} more."
                )
                return
            log.info(f"Removing {self.path}, which a dead pod left.")
            self.remove()


def processes_with_mount(text: str) -> list[int]:
    found = []
    for mounts in Path("/proc").glob("[0-9]*/mountinfo"):
        with contextlib.suppress(OSError):
            if text.encode() in mounts.read_bytes():
                found.append(int(mounts.parent.name))
    return found


def collect_dead_pods(node: Path) -> None:
    for folder in (node / "pods").iterdir():
        # A living agent holds its lock, and another collector may be removing the same folder.
        with contextlib.suppress(OSError):
            PodFolder(node, folder.name)._collect_if_dead()


def describe_disk(folder: Path) -> str:
    """Such as `nvme0n1 (nvme_card), 350.2 GiB free of 368.0 GiB`."""
    usage, device = shutil.disk_usage(folder), folder.stat().st_dev
    block = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    name = block.name if block.exists() else "a file system without a disk of its own"
    disk = block.parent if (block / "partition").exists() else block
    with contextlib.suppress(OSError):
        name += f" ({(disk / 'device/model').read_text().strip()})"
    return f"{name}, {format_size(usage.free)} free of {format_size(usage.total)}"
