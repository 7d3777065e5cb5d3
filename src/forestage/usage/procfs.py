"""Reading /proc cheaply, and for other users' processes without SYS_PTRACE.

psutil is no help here: it has no way to open a file as root and read it as the process's owner.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")


def read_file(path: str, reader: Callable[[int, int], bytes] = os.read) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: reader(descriptor, 32768), b""))
    finally:
        os.close(descriptor)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@contextlib.contextmanager
def as_owner_of(pid: int) -> Iterator[None]:
    """The kernel shows a process's I/O and root folder to its own user only, not even to a container's root.

    setfsuid changes this thread alone, and does nothing where it is not allowed.
    """
    status = read_file(f"/proc/{pid}/status")
    uid, gid = (int(status.partition(label)[2].split(None, 1)[0]) for label in (b"\nUid:", b"\nGid:"))
    _libc().setfsgid(gid)
    _libc().setfsuid(uid)
    try:
        yield
    finally:
        _libc().setfsuid(os.geteuid())
        _libc().setfsgid(os.getegid())


@dataclass(slots=True)
class Process:
    """The counters include those of the children that the process has waited for."""

    pid: int
    parent: int
    started: int
    zombie: bool
    cpu_seconds: float
    resident_bytes: int
    disk: tuple[int, int] | None = None
    """Bytes read from and written to storage, or None where the kernel will not tell."""


def read_process(pid: int) -> Process | None:
    """None once the process has been waited for. Its disk counters are left to `read_disk_bytes`."""
    try:
        fields = read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split(None, 22)
    except OSError:
        return None
    if not fields or fields[0] == b"X":
        return None
    return Process(
        pid=pid,
        parent=int(fields[1]),
        started=int(fields[19]),
        zombie=fields[0] == b"Z",
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        resident_bytes=int(fields[21]) * _PAGE_SIZE,
    )


def read_disk_bytes(pid: int) -> tuple[int, int] | None:
    def read(descriptor: int, size: int) -> bytes:
        try:
            return os.read(descriptor, size)
        except PermissionError:
            with as_owner_of(pid):
                return os.read(descriptor, size)

    try:
        words = read_file(f"/proc/{pid}/io", read).split()
        return int(words[9]), int(words[11])
    except (OSError, IndexError):
        return None


def list_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def read_network_bytes() -> tuple[int, int]:
    """Received and sent by this network namespace, which on a cluster is the pod."""
    received = sent = 0
    for line in read_file("/proc/net/dev").splitlines()[2:]:
        interface, _, counters = line.rpartition(b":")
        if interface.strip() != b"lo":
            fields = counters.split()
            received += int(fields[0])
            sent += int(fields[8])
    return received, sent
