"""A folder's files and what their destination holds of them, in about 200 bytes a file."""

import marshal
from array import array
from bisect import bisect_left
from collections.abc import Iterable

from forestage.storage.objects import ObjectInfo
from forestage.storage.reading import FileVersion
from forestage.storage.tree import LocalFile


class Inventory:
    """Files are numbered in the order of their paths. Python objects would take five times the memory."""

    def __init__(self, root: str, files: Iterable[LocalFile]) -> None:
        self._root = f"{root}/"
        self._files = sorted(map(self._pack, files))
        self._present: list[bytes | None] = [None] * len(self._files)
        self.sizes = array("Q", (int.from_bytes(packed[-8:]) for packed in self._files))

    def _pack(self, file: LocalFile) -> bytes:
        path, real_path, size, mtime_ns, ctime_ns, inode, _ = file
        linked = "" if real_path == self._root + path else real_path
        details = marshal.dumps((linked, mtime_ns, ctime_ns, inode))
        return b"".join((path.encode(), b"\0", details, size.to_bytes(8)))

    def __len__(self) -> int:
        return len(self._files)

    def file(self, number: int) -> tuple[str, FileVersion]:
        name, _, details = self._files[number].partition(b"\0")
        linked, mtime_ns, ctime_ns, inode = marshal.loads(details)
        path = name.decode()
        return path, FileVersion(linked or self._root + path, self.sizes[number], mtime_ns, ctime_ns, inode)

    def find(self, path: str) -> int | None:
        start = f"{path}\0".encode()
        number = bisect_left(self._files, start)
        return number if number < len(self._files) and self._files[number].startswith(start) else None

    def note(self, path: str, info: ObjectInfo) -> None:
        """Keeps an object of the destination, if it may have the content of the file at its path."""
        number = self.find(path)
        if number is not None and info.size == self.sizes[number] and not info.gzipped:
            self._present[number] = marshal.dumps((info.generation, info.crc32c, info.md5))

    def present(self, number: int, name: str) -> ObjectInfo | None:
        if not (packed := self._present[number]):
            return None
        generation, crc, md5 = marshal.loads(packed)
        return ObjectInfo(name, self.sizes[number], generation, crc, md5=md5)
