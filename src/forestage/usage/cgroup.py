"""The counters of another container's cgroup, v1 or v2, read through that container's own mount of it."""

import os
import re
from typing import Self

from forestage.usage.procfs import as_owner_of, read_file

_FILES = {
    2: {"cpu": "cpu.stat", "memory": "memory.stat", "disk": "io.stat"},
    1: {
        "cpu": "cpuacct/cpuacct.usage",
        "memory": "memory/memory.stat",
        "disk": "blkio/blkio.throttle.io_service_bytes",
    },
}


class Cgroup:
    """The files stay open, so they can be read after the last process has gone, until the cgroup is removed.

    A reading is None where the controller is missing or the cgroup has been removed.
    """

    def __init__(self, version: int, descriptors: dict[str, int]) -> None:
        self.version = version
        self._descriptors = descriptors

    @classmethod
    def of_process(cls, pid: int) -> Self | None:
        try:
            with as_owner_of(pid):
                return cls.at(f"/proc/{pid}/root/sys/fs/cgroup", pid)
        except OSError:
            return None

    @classmethod
    def at(cls, mount: str, pid: int) -> Self | None:
        version = 2 if os.path.exists(f"{mount}/cgroup.controllers") else 1
        descriptors = {}
        for name, file in _FILES[version].items():
            path = f"{mount}/{file}"
            try:
                # A privileged container has the whole node's tree mounted, whose top is not its cgroup.
                if b"%d" % pid in read_file(f"{os.path.dirname(path)}/cgroup.procs").split():
                    descriptors[name] = os.open(path, os.O_RDONLY)
            except OSError:
                continue
        return cls(version, descriptors) if descriptors else None

    def _numbers(self, name: str, pattern: bytes) -> list[int]:
        try:
            text = os.pread(self._descriptors[name], 16384, 0)
        except (KeyError, OSError):
            return []
        return [int(number) for number in re.findall(pattern, text, re.MULTILINE)]

    def cpu_seconds(self) -> float | None:
        pattern, per_second = (rb"^usage_usec (\d+)", 1e6) if self.version == 2 else (rb"^(\d+)", 1e9)
        numbers = self._numbers("cpu", pattern)
        return numbers[0] / per_second if numbers else None

    def memory_bytes(self) -> int | None:
        """What cannot be reclaimed. Page cache is left out: reading a dataset fills any limit with it."""
        pattern = rb"^(?:anon|shmem) (\d+)" if self.version == 2 else rb"^total_(?:rss|shmem) (\d+)"
        numbers = self._numbers("memory", pattern)
        return sum(numbers) if numbers else None

    def disk_bytes(self) -> tuple[int, int] | None:
        """Of the busiest device. A sum would count a RAID array and its members both."""
        read = self._numbers("disk", rb"(?:rbytes=| Read )(\d+)")
        written = self._numbers("disk", rb"(?:wbytes=| Write )(\d+)")
        return (max(read), max(written)) if read and written else None

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])
