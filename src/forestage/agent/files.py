"""What a file itself tells about whether its writer has finished."""

import contextlib
import ctypes
import fcntl
import fnmatch
import math
import os
import re
import signal
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import google_crc32c

LOG_NAMES = (
    *("*.log", "*.log.*", "*.out", "*.err", "*.jsonl", "*.ndjson", "*.csv", "*.tsv", "*.wandb"),
    *("*tfevents*", "log", "*log.txt", "log*.txt", "stdout*", "stderr*"),
)
_LOG_NAME = re.compile("|".join(map(fnmatch.translate, LOG_NAMES)), re.IGNORECASE)
_NPY_HEADER = re.compile(rb"\x93NUMPY.{4,6}\{'descr': '.[biufc](\d+)', [^(]*\(([\d, ]*)\), \} *\n", re.DOTALL)
_BLOCK = 1 << 20
_SAMPLE_BYTES = 4096


def is_log(path: str) -> bool:
    """Whether any beginning of the file is worth having, so that it may be stored while it grows."""
    return _LOG_NAME.match(path.rpartition("/")[2]) is not None


def is_whole(path: str) -> bool | None:
    """None unless its format tells: a zip archive, as `torch.save` and Keras write, or `np.save`'s array."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start, status = file.read(512), os.fstat(file.fileno())
        if start.startswith(b"PK\x03\x04"):
            return zipfile.is_zipfile(file)
        if header := _NPY_HEADER.match(start):
            size = header.end() + int(header[1]) * math.prod(map(int, re.findall(rb"\d+", header[2])))
            if status.st_size < size:
                return False
            # More arrays may follow the first, and a memory map has its full size before its content.
            if status.st_size == size <= status.st_blocks * 512:
                return True
    return None


def checksum(path: str, size: int, copy: BinaryIO | None = None) -> int | None:
    """The crc32c of the file's first `size` bytes, or None if it has fewer."""
    crc32c = 0
    try:
        with open(path, "rb") as file:
            while size and (block := file.read(min(size, _BLOCK))):
                crc32c = google_crc32c.extend(crc32c, block)
                size -= len(block)
                if copy:
                    copy.write(block)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return None if size else crc32c


def sample(path: str | Path, size: int) -> int:
    """A hash, unrelated to crc32c, of up to 16 blocks that include the file's first and last."""
    last = max(size - _SAMPLE_BYTES, 0)
    hashed = 0
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        for start in sorted({last * step // 15 for step in range(16)}):
            hashed = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, start), hashed)
    return hashed


class WriterProbe:
    """Asks the kernel whether any process has a file open for writing: it then refuses a read lease.

    Unlike /proc, that works across containers and users without SYS_PTRACE, and sees mapped files too.
    """

    def __init__(self, scratch: Path) -> None:
        closed = scratch / "probe"
        closed.touch()
        # NFS refuses every lease.
        self._works = sys.platform == "linux" and not _lease_refused(str(closed))

    def is_open(self, path: str) -> bool:
        return self._works and _lease_refused(path)


def _lease_refused(path: str) -> bool:
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            # A writer that arrives during the lease sends a signal. SIGIO would kill us; SIGURG is ignored.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            with _as_user(os.fstat(descriptor).st_uid):
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _as_user(uid: int) -> Iterator[None]:
    """Only a file's owner gets a lease, as containers lack CAP_LEASE. This changes no other thread."""
    if uid == os.geteuid():
        yield
        return
    libc = ctypes.pythonapi
    libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(os.geteuid())
