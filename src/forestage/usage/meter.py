"""What one pod has used so far, split between its trainer and everything else."""

import contextlib
import os
import select
import time

from forestage.usage.cgroup import Cgroup
from forestage.usage.processes import Census, Ledger
from forestage.usage.procfs import read_network_bytes

Totals = dict[str, float]
"""A quantity that could not be measured is absent."""


class NetworkSplit:
    """A pod has one set of network counters. The trainer's share is what moved while it ran, less uploads."""

    def __init__(self) -> None:
        self._first = self._latest = self._opened = self._closed = read_network_bytes()
        self._uploaded = self._uploaded_at_open = self._uploaded_at_close = 0

    def open(self, uploaded: int) -> None:
        self._latest = self._opened = self._closed = read_network_bytes()
        self._uploaded = self._uploaded_at_open = self._uploaded_at_close = uploaded

    def update(self, uploaded: int, *, training: bool) -> None:
        self._latest, self._uploaded = read_network_bytes(), uploaded
        if training:
            self._closed, self._uploaded_at_close = self._latest, uploaded

    def totals(self) -> tuple[Totals, Totals]:
        received = self._closed[0] - self._opened[0]
        # An upload under way as the trainer ended is only announced later, which the second term allows for.
        left = min(self._closed[1] - self._uploaded_at_close, self._latest[1] - self._uploaded)
        sent = max(0, left - (self._opened[1] - self._uploaded_at_open))
        return (
            {"network_received_bytes": received, "network_sent_bytes": sent},
            {
                "network_received_bytes": self._latest[0] - self._first[0] - received,
                "network_sent_bytes": self._latest[1] - self._first[1] - sent,
            },
        )


class PodMeter:
    def __init__(self, pod_uid: str, *, local: bool) -> None:
        self._local = local
        self._census = Census(pod_uid, local=local)
        self._trainer_ledger = Ledger(self._census.reaper)
        self._overhead_ledger = Ledger()
        self._cgroup: Cgroup | None = None
        self._exits = select.poll()
        self._pidfds: dict[int, int] = {}
        self.network = None if local else NetworkSplit()
        self.trainer: Totals = {}
        self.overhead: Totals = {}
        self.running = False
        self.memory_bytes: int | None = None

    @property
    def method(self) -> str:
        return f"cgroup v{self._cgroup.version}" if self._cgroup else "processes"

    def wait(self, seconds: float) -> None:
        """Sleeps, but wakes as the trainer exits: its counters last only a moment longer."""
        if self._exits.poll(seconds * 1000):
            self._read_cgroup()
            self._trainer_ledger.update(self._census.trainer)
            _raise_to(self.trainer, self._trainer_ledger.cpu_seconds, self._trainer_ledger.disk)

    def read_trainer(self) -> None:
        self._census.update(time.monotonic())
        pids, ledger = self._census.trainer, self._trainer_ledger
        if not pids and not self.running:
            return
        ledger.update(pids)
        alive = {pid for pid in pids if pid in ledger.processes and not ledger.processes[pid].zombie}
        self.running = bool(alive)
        if self._cgroup is None and not self._local:
            self._cgroup = next(filter(None, map(Cgroup.of_process, sorted(alive))), None)
        self._watch({pid for pid in alive if ledger.processes[pid].parent not in pids})
        _raise_to(self.trainer, ledger.cpu_seconds, ledger.disk)
        self._read_cgroup()

    def read_rest(self, uploaded: int, *, training: bool) -> None:
        """What need not be read often: memory, overhead and the network."""
        self.memory_bytes = None
        if self.running:
            measured = self._cgroup.memory_bytes() if self._cgroup else None
            self.memory_bytes = self._trainer_ledger.resident_bytes if measured is None else measured
            _keep_highest(self.trainer, memory_peak_bytes=self.memory_bytes)
        ledger = self._overhead_ledger
        ledger.update(self._census.overhead(time.monotonic()))
        _raise_to(self.overhead, ledger.cpu_seconds, ledger.disk)
        _keep_highest(self.overhead, memory_peak_bytes=ledger.resident_bytes)
        if self.network:
            self.network.update(uploaded, training=training)
            trainer, overhead = self.network.totals()
            self.overhead.update(overhead)
            if self.trainer:
                self.trainer.update(trainer)

    def close(self) -> None:
        self._watch(set())
        if self._cgroup:
            self._cgroup.close()

    def _read_cgroup(self) -> None:
        if self._cgroup:
            _raise_to(self.trainer, self._cgroup.cpu_seconds(), self._cgroup.disk_bytes())

    def _watch(self, pids: set[int]) -> None:
        for pid in self._pidfds.keys() - pids:
            self._exits.unregister(self._pidfds[pid])
            os.close(self._pidfds.pop(pid))
        for pid in pids - self._pidfds.keys():
            with contextlib.suppress(OSError, AttributeError):  # Gone already, or Linux before 5.3.
                self._pidfds[pid] = os.pidfd_open(pid)
                self._exits.register(self._pidfds[pid], select.POLLIN)


def _raise_to(totals: Totals, cpu_seconds: float | None, disk: tuple[int, int] | None) -> None:
    """Processes and cgroups can each miss some use, and neither invents any, so the higher count stands."""
    if cpu_seconds is not None:
        _keep_highest(totals, cpu_seconds=round(cpu_seconds, 3))
    if disk is not None:
        _keep_highest(totals, disk_read_bytes=disk[0], disk_written_bytes=disk[1])


def _keep_highest(totals: Totals, **readings: float) -> None:
    for name, value in readings.items():
        totals[name] = max(value, totals.get(name, 0))
