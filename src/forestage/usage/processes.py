"""Which processes are the trainer's, and what a changing set of processes has used in all."""

import os
import re
from collections.abc import Iterable

from forestage.usage.procfs import Process, list_pids, read_disk_bytes, read_file, read_process

_TRAINER_MOUNT = re.compile(rb" /forestage/(?:output|data|code|inputs/\S+) ")
_POD_UID = re.compile(rb"(?:^|\0)FORESTAGE_POD_UID=([^\0]*)")
_PAUSE_PID = 1
# A new process may not be what it will be: it has yet to exec, or to enter its container.
_SETTLING_SECONDS = 0.5


class Census:
    """Sorts the visible processes into the trainer's and the rest of the pod's.

    In a pod the trainer's container is known by its mounts, which any user may read, while sshd
    overwrites its environment. Locally it is known by the environment, or by descent.
    """

    def __init__(self, pod_uid: str, *, local: bool) -> None:
        self._pod_uid = pod_uid.encode()
        self._local = local
        self.trainer: set[int] = set()
        self._agent = {os.getpid()}
        self._launchers: set[int] = set()
        self._looks: dict[int, tuple[float, float]] = {}  # pid: first seen, next look
        self._next_look = 0.0
        self._listed: set[int] = set()
        shares_pids = not local and _PAUSE_PID not in (os.getpid(), os.getppid())
        self.reaper = _PAUSE_PID if shares_pids else None
        """The pod's pause process, which inherits the counters of the trainer's orphans."""

    def overhead(self, now: float) -> set[int]:
        """The agent with its workers, and in a pod any other sidecar."""
        if self._local:
            return self._agent
        settled = {pid for pid, (seen, _) in self._looks.items() if now - seen > _SETTLING_SECONDS}
        return self._agent | settled - self.trainer - {self.reaper}

    def update(self, now: float) -> None:
        pids = list_pids()
        if pids == self._listed and now < self._next_look:
            return
        self._listed = pids
        self.trainer &= pids
        self._agent &= pids
        self._launchers &= pids
        looks = {}
        for pid in sorted(pids - self._agent - self._launchers):
            seen, due = self._looks.get(pid, (now, now))
            if now >= due:
                self._sort(pid)
                due = now + 2 * (now - seen)
            looks[pid] = (seen, due)
        self._looks = looks
        self._next_look = min((due for _, due in looks.values()), default=float("inf"))

    def _sort(self, pid: int) -> None:
        process = read_process(pid)
        if process is None:
            return
        if process.parent in self._agent:
            self._agent.add(pid)
            return
        try:
            verdict = self._is_marked_as_trainer(pid)
        except OSError:
            verdict = None
        if verdict or (verdict is None and process.parent in self.trainer):
            self.trainer.add(pid)
        elif verdict is False:
            self.trainer.discard(pid)
            # A local mpiexec waits for every replica's ranks, so its counters are no one replica's.
            while process and process.parent in self.trainer:
                self.trainer.remove(process.parent)
                self._launchers.add(process.parent)
                process = read_process(process.parent)

    def _is_marked_as_trainer(self, pid: int) -> bool | None:
        """False for another replica's process, and None where nothing says."""
        if self._local:
            named = _POD_UID.search(read_file(f"/proc/{pid}/environ"))
            return named[1] == self._pod_uid if named else None
        return True if _TRAINER_MOUNT.search(read_file(f"/proc/{pid}/mountinfo")) else None


class Ledger:
    """Running totals over processes that come and go.

    The kernel adds a child's counters to the parent that waits for it. That is how children too
    short-lived to be seen are counted, and why what was seen of a child must then be taken off again.
    """

    def __init__(self, reaper: int | None = None) -> None:
        self._reaper = reaper
        self.processes: dict[int, Process] = {}
        self._disk_of: dict[int, tuple[int, int]] = {}
        self.cpu_seconds = 0.0
        self.disk: tuple[int, int] | None = None

    @property
    def resident_bytes(self) -> int:
        return sum(process.resident_bytes for process in self.processes.values())

    def update(self, pids: Iterable[int]) -> None:
        wanted = {*pids, self._reaper} if self._reaper else set(pids)
        age = {pid: process.started for pid, process in self.processes.items()}
        # Parents are read first, so a child that can still be read is not yet in its parent's counters.
        queue = sorted(wanted, key=lambda pid: (age.get(pid, float("inf")), pid))
        current: dict[int, Process] = {}
        for pid in queue:
            if process := _read(pid):
                current[pid] = process
            elif (heir := self._heir(pid, current)) and (process := _read(heir)):
                current[heir] = process  # It may have waited for this child just after it was read.
        self.account(current)

    def account(self, current: dict[int, Process]) -> None:
        disk_of = {pid: process.disk or self._disk_of.get(pid, (0, 0)) for pid, process in current.items()}
        cpu_before, read_before, written_before = 0.0, 0, 0
        for pid, before in self.processes.items():
            read, written = self._disk_of[pid]
            if pid not in current:
                heir = self._heir(pid, current)
                if heir is None:
                    continue
                if (
                    current[heir].disk is None
                ):  # Such as sshd, whose counters may yet reach a readable parent.
                    disk_of[heir] = (disk_of[heir][0] + read, disk_of[heir][1] + written)
            cpu_before += before.cpu_seconds
            read_before += read
            written_before += written
        self.cpu_seconds += max(0.0, sum(process.cpu_seconds for process in current.values()) - cpu_before)
        if any(process.disk for process in current.values()):
            read, written = self.disk or (0, 0)
            self.disk = (
                read + max(0, sum(disk[0] for disk in disk_of.values()) - read_before),
                written + max(0, sum(disk[1] for disk in disk_of.values()) - written_before),
            )
        self.processes, self._disk_of = current, disk_of

    def _heir(self, pid: int, current: dict[int, Process]) -> int | None:
        """The living process into whose counters those of a vanished one have gone."""
        process = self.processes.get(pid)
        if process is None or process.parent == 0:  # 0: a container's first process, the runtime's child
            return None
        for _ in self.processes:
            if process.parent in current:
                return process.parent
            if process.parent not in self.processes:
                break
            process = self.processes[process.parent]
        return self._reaper if self._reaper in current else None


def _read(pid: int) -> Process | None:
    disk = read_disk_bytes(pid)
    if process := read_process(pid):
        process.disk = disk
    return process
