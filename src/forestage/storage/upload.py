"""Files to objects. A large file goes up as parts in parallel, which GCS then joins."""

import hashlib
import os
from binascii import b2a_base64
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from forestage.storage import api
from forestage.storage.checksums import combine_crc32c, extend_crc32c
from forestage.storage.errors import AccessDenied, Corrupted
from forestage.storage.messages import Operation, Stream
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Job, Pool
from forestage.storage.reading import FileChanged, FileVersion
from forestage.storage.uri import OWN_FOLDER, Uri

HELD_IN_MEMORY = 1 << 20
SMALLEST_PART = 16 << 20
_LARGEST_PART = 256 << 20
_STREAMS_WANTED = 32


class Upload(NamedTuple):
    file: FileVersion
    target: Uri
    content_type: str = api.BINARY
    # What the target holds now, if that may be the same content. Then it is kept.
    present: ObjectInfo | None = None


def parts_folder(home: Uri, target: Uri) -> Uri:
    return home / OWN_FOLDER / "parts" / hashlib.sha256(target.name.encode()).hexdigest()[:16]


class Uploader:
    """Makes the jobs of one batch of uploads. Parts go under `home`, or else beside their target."""

    def __init__(self, pool: Pool, home: Uri | None = None) -> None:
        self.pool = pool
        # Parts that may exist. Whoever gives up on the batch deletes them.
        self.loose_parts: set[Uri] = set()
        self._home = home
        self.part_bytes = SMALLEST_PART
        self._may_delete: dict[str, bool] = {}

    def expect(self, files: int, size: int) -> None:
        """Announces the batch. Its files are split only as far as it takes to keep enough streams busy."""
        self.pool.expect(files, size)
        self.part_bytes = min(max(-(-size // _STREAMS_WANTED), SMALLEST_PART), _LARGEST_PART)

    def jobs(self, upload: Upload, then: Callable[[ObjectInfo | None], object]) -> Iterator[Job]:
        """`then` gets the object, or None if the file changed or vanished: nothing is stored in that case."""
        size = upload.file.size
        if upload.present:
            compared = partial(self._compared, upload, then)
            yield Job(_has_content, (upload.file, upload.present), 0, 0, compared, weight=32)
        elif size <= HELD_IN_MEMORY:
            arguments = (tuple(upload.file), upload.target.bucket, upload.target.name, upload.content_type)
            yield Job(_upload_small, arguments, size, 1, then)
        elif size <= 2 * self.part_bytes:
            yield _whole_job(upload, then)
        else:
            yield from self._large_jobs(upload, then)

    def _compared(self, upload: Upload, then: Callable[[ObjectInfo | None], object], same: bool) -> None:
        if same:
            then(upload.present)
        else:
            self.pool.submit(self.jobs(upload._replace(present=None), then), first=True)

    def _large_jobs(self, upload: Upload, then: Callable[[ObjectInfo | None], object]) -> Iterator[Job]:
        folder = parts_folder(self._home or upload.target.parent, upload.target) / os.urandom(8).hex()
        if folder.bucket not in self._may_delete:
            self._may_delete[folder.bucket] = self.pool.engine.run(self._is_deletable(folder / "probe"))
        if self._may_delete[folder.bucket]:
            yield from _CompositeUpload(self, upload, folder, then).jobs()
        else:
            yield _whole_job(upload, then)

    def _is_deletable(self, probe: Uri) -> Operation[bool]:
        """Whether parts could be removed. The permission shows without an object, but retention does not."""
        try:
            yield from api.delete(probe)
            self.loose_parts.add(probe)
            yield from api.write(probe, b"")
            yield from api.delete(probe)
            deletable = True
        except AccessDenied:
            deletable = False
        self.loose_parts.discard(probe)
        return deletable


def _whole_job(upload: Upload, then: Callable[[ObjectInfo | None], object]) -> Job:
    size = upload.file.size
    return Job(_upload_range, (upload.file, 0, size, upload.target, upload.content_type), size, 1, then)


def _upload_small(
    version: tuple[str, int, int, int, int], bucket: str, name: str, content_type: str
) -> Operation[ObjectInfo | None]:
    file = FileVersion(*version)
    if seconds := file.seconds_to_settle():
        yield seconds
    try:
        data = file.read()
    except FileChanged:
        return None
    return (yield from api.write(Uri(bucket, name), data, None, content_type))


def _checksum(file: FileVersion, descriptor: int, start: int, end: int) -> Operation[int]:
    crc = 0

    def update(block: bytes) -> None:
        nonlocal crc
        crc = extend_crc32c(crc, block)

    yield from file.digest(descriptor, start, end, update)
    return crc


def _upload_range(
    file: FileVersion, start: int, end: int, target: Uri, content_type: str
) -> Operation[ObjectInfo | None]:
    """The range is read twice: for the checksum that goes ahead of it, and as it is sent."""
    yield file.seconds_to_settle()
    try:
        with file.opened() as descriptor:
            file.check(descriptor)
            crc = yield from _checksum(file, descriptor, start, end)
            body = partial(_stream, file, descriptor, start, end)
            try:
                return (yield from api.insert(target, crc, body, None, content_type))
            except Corrupted:
                # Writes through a memory map need not change the file's times.
                if (yield from _checksum(file, descriptor, start, end)) != crc:
                    return None
                raise
    except FileChanged:
        return None


def _stream(file: FileVersion, descriptor: int, start: int, end: int, head: bytes, tail: bytes) -> Stream:
    position = start

    def read(most: int) -> bytes:
        nonlocal head, tail, position
        if head:
            piece, head = head[:most], head[most:]
        elif position < end:
            piece = os.pread(descriptor, min(most, end - position), position)
            position += len(piece)
            if not piece:
                raise FileChanged
        else:
            # GCS stores nothing of a request that does not get to its end.
            file.check(descriptor)
            piece, tail = tail[:most], tail[most:]
        return piece

    return Stream(len(head) + end - start + len(tail), read)


def _has_content(file: FileVersion, info: ObjectInfo) -> Operation[bool]:
    """MD5 decides where GCS has it: files that end in their own crc32c all share one."""
    try:
        with file.opened() as descriptor:
            if not info.md5:
                return (yield from _checksum(file, descriptor, 0, file.size)) == info.crc32c
            md5 = hashlib.md5(usedforsecurity=False)
            yield from file.digest(descriptor, 0, file.size, md5.update)
            return b2a_base64(md5.digest(), newline=False).decode() == info.md5
    except FileChanged:
        return False


class _CompositeUpload:
    def __init__(
        self, uploader: Uploader, upload: Upload, folder: Uri, then: Callable[[ObjectInfo | None], object]
    ) -> None:
        self._uploader, self._upload, self._folder, self._then = uploader, upload, folder, then
        self._temporary: list[Uri] = []
        self._level: list[ObjectInfo | None] = []
        self._outstanding = 0

    def jobs(self) -> Iterator[Job]:
        file, part_bytes = self._upload.file, self._uploader.part_bytes
        starts = range(0, file.size, part_bytes)
        self._begin_level(len(starts))
        for index, start in enumerate(starts):
            end = min(start + part_bytes, file.size)
            arguments = (file, start, end, self._new_part(), api.BINARY)
            yield Job(_upload_range, arguments, end - start, 0, partial(self._stored, index))

    def _begin_level(self, count: int) -> None:
        self._level, self._outstanding = [None] * count, count

    def _new_part(self) -> Uri:
        self._temporary.append(self._folder / str(len(self._temporary)))
        self._uploader.loose_parts.add(self._temporary[-1])
        return self._temporary[-1]

    def _stored(self, index: int, info: ObjectInfo | None) -> None:
        self._level[index] = info
        self._outstanding -= 1
        if self._outstanding:
            return
        parts = [part for part in self._level if part]
        if len(parts) < len(self._level):
            self._finish(None)
            return
        if len(parts) <= api.MOST_COMPOSED:
            jobs = [self._joining(self._upload.target, parts, self._finish)]
        else:
            groups = [parts[at : at + api.MOST_COMPOSED] for at in range(0, len(parts), api.MOST_COMPOSED)]
            self._begin_level(len(groups))
            jobs = [
                self._joining(self._new_part(), group, partial(self._stored, at))
                for at, group in enumerate(groups)
            ]
        self._uploader.pool.submit(jobs, first=True)

    def _joining(self, target: Uri, parts: list[ObjectInfo], then: Callable[[ObjectInfo], object]) -> Job:
        crc = combine_crc32c((part.crc32c, part.size) for part in parts)
        files = int(target == self._upload.target)
        return Job(api.compose, (target, parts, crc, self._upload.content_type), 0, files, then)

    def _finish(self, info: ObjectInfo | None) -> None:
        # Composing removes the parts already, except on servers that do not know `deleteSourceObjects`.
        self._uploader.pool.submit(map(self._deleting, self._temporary), first=True)
        self._then(info)

    def _deleting(self, part: Uri) -> Job:
        return Job(api.delete, (part,), 0, 0, lambda _: self._uploader.loose_parts.discard(part))
