"""Reads a file that somebody may be writing, and notices if they do."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from forestage.storage.messages import Operation

_BLOCK = 256 * 1024
_BLOCKS_PER_TURN = 32
# File times advance in ticks of up to 10 ms. A write in the same tick as the one before leaves no trace.
_SETTLE_SECONDS = 0.02


class FileChanged(Exception):
    pass


class FileVersion(NamedTuple):
    """A file as it was at one moment. Every read checks that it still is."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    def check(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        now = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        if now != self[1:] or not stat.S_ISREG(status.st_mode):
            raise FileChanged

    def seconds_to_settle(self) -> float:
        age = time.time() - self.ctime_ns / 1e9
        return _SETTLE_SECONDS if abs(age) < _SETTLE_SECONDS else 0.0

    def read(self) -> bytes:
        with self.opened() as descriptor:
            data = os.read(descriptor, self.size)
            self.check(descriptor)
        if len(data) != self.size:
            raise FileChanged
        return data

    @contextmanager
    def opened(self) -> Iterator[int]:
        try:
            # Without O_NONBLOCK, a FIFO put in the file's place would block the open for ever.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO):
                raise FileChanged from None
            raise
        try:
            yield descriptor
        except OSError:
            self.check(descriptor)
            raise
        finally:
            os.close(descriptor)

    def digest(
        self, descriptor: int, start: int, end: int, update: Callable[[bytes], object]
    ) -> Operation[None]:
        """Hands a range to `update`, and lets other operations have a turn now and then."""
        for number, offset in enumerate(range(start, end, _BLOCK), 1):
            update(os.pread(descriptor, min(_BLOCK, end - offset), offset))
            if number % _BLOCKS_PER_TURN == 0:
                yield 0.0
        self.check(descriptor)
