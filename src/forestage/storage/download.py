"""Objects to files: small ones in one piece, large ones in parallel ranges, and every byte checked."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from forestage.errors import ForestageError
from forestage.storage.api import AS_STORED, changed_error, inflate, media_path, refuse_if_inflated
from forestage.storage.checksums import combine_crc32c, crc32c, extend_crc32c
from forestage.storage.messages import Operation, Request, Response
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Job, Pool
from forestage.storage.retry import CHECKSUM_TRIES, Retry, mismatch_error
from forestage.storage.uri import Uri

HELD_IN_MEMORY = 1 << 20
RANGE_BYTES = 16 << 20
# Small enough that the pieces are still in the CPU's cache when they are written.
_WRITE_BYTES = 128 * 1024
_MOST_PIECES = 512
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Download(NamedTuple):
    """One generation of an object, and the new file that it goes to."""

    bucket: str
    name: str
    size: int
    generation: int
    crc32c: int
    gzipped: int
    path: str
    # If set, the file becomes read-only and gets this modification time, once it is verified.
    seal_ns: int = 0


def download_jobs(
    pool: Pool, download: Download, then: Callable[[None], object] | None = None
) -> Iterator[Job]:
    """`then` is called once the file is whole. Until then it may hold anything."""
    if download.size <= HELD_IN_MEMORY and not download.gzipped:
        yield Job(_download_small, tuple(download), download.size, 1, then)
    elif download.gzipped:
        yield Job(_download_gzipped, (download,), download.size, 1, then, weight=16)
    else:
        yield from _RangedDownload(pool, download, then).jobs()


def read_pinned(bucket: str, name: str, generation: int, crc: int) -> Operation[bytes]:
    request = Request(media_path(bucket, name, generation))
    retry = None
    while True:
        response: Response = yield request
        if response.status == 200 and crc32c(response.body) == crc:
            return response.body
        uri = Uri(bucket, name)
        if response.status == 404:
            raise changed_error(uri, generation)
        retry = retry or Retry("read", uri)
        yield retry.after_mismatch() if response.status == 200 else retry.after(response)


def read_range(
    bucket: str, info: ObjectInfo, start: int, end: int, take: Callable[[bytes], object]
) -> Operation[None]:
    """Hands bytes `start` to `end` to `take`, each once. After a break it goes on from where it stopped."""
    uri = Uri(bucket, info.name)
    retry = Retry("read", uri)
    position = asked_from = start

    def sink(piece: bytes, headers: dict[str, str]) -> None:
        nonlocal position
        if position == asked_from:
            refuse_if_inflated(uri, headers)
            if not headers.get("content-range", "bytes 0-").startswith(f"bytes {position}-"):
                raise ForestageError(
                    f"cannot read {uri}: the server did not send the range that was asked for."
                )
        position += len(piece)
        take(piece)

    request = Request(media_path(bucket, info.name, info.generation), sink=sink)
    while position < end:
        asked_from = position
        whole = position == 0 and end == info.size
        request.headers = AS_STORED * info.gzipped + (
            () if whole else (f"Range: bytes={position}-{end - 1}",)
        )
        response: Response = yield request
        if response.status == 404:
            raise changed_error(uri, info.generation)
        if position > asked_from:
            retry.progressed()
        if position < end:
            yield retry.after_mismatch() if response.status in (200, 206) else retry.after(response)


def write_file(path: str, data: bytes | memoryview, seal_ns: int) -> None:
    descriptor = _create(path)
    try:
        if (written := os.write(descriptor, data)) < len(data):
            _write_at(descriptor, data[written:], written)
        _seal(descriptor, seal_ns)
    finally:
        os.close(descriptor)


def _create(path: str) -> int:
    try:
        return os.open(path, _CREATE, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, _CREATE, 0o666)


def _write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _seal(file: int | str, seal_ns: int) -> None:
    if seal_ns:
        os.chmod(file, 0o444)
        os.utime(file, ns=(seal_ns, seal_ns))


def _download_small(
    bucket: str, name: str, size: int, generation: int, crc: int, _gzipped: int, path: str, seal_ns: int
) -> Operation[None]:
    write_file(path, (yield from read_pinned(bucket, name, generation, crc)) if size else b"", seal_ns)


def _download_range(download: Download, start: int, end: int) -> Operation[int]:
    """Writes a range into the file, and returns the range's checksum."""
    descriptor = os.open(download.path, os.O_WRONLY)
    pieces: list[bytes] = []
    offset, held, crc = start, 0, 0

    def flush() -> None:
        nonlocal offset, held
        if (written := os.pwritev(descriptor, pieces, offset)) < held:
            _write_at(descriptor, b"".join(pieces)[written:], offset + written)
        pieces.clear()
        offset, held = offset + held, 0

    def take(piece: bytes) -> None:
        nonlocal held, crc
        crc = extend_crc32c(crc, piece)
        pieces.append(piece)
        held += len(piece)
        if held >= _WRITE_BYTES or len(pieces) == _MOST_PIECES:
            flush()

    try:
        yield from read_range(download.bucket, ObjectInfo(*download[1:6]), start, end, take)
        flush()
    finally:
        os.close(descriptor)
    if offset != end:
        raise ForestageError(f"cannot read {Uri(download.bucket, download.name)}: the server ignores ranges.")
    return crc


def _download_gzipped(download: Download) -> Operation[None]:
    """The stored bytes are verified in a file of their own, and only then decoded."""
    uri = Uri(download.bucket, download.name)
    stored_path = os.path.join(os.path.dirname(download.path), f".forestage-{os.urandom(8).hex()}")
    retry = Retry("read", uri)
    with open(_create(download.path), "wb") as decoded, open(stored_path, "xb+") as stored:
        try:
            while (
                yield from _download_range(download._replace(path=stored_path), 0, download.size)
            ) != download.crc32c:
                yield retry.after_mismatch()
        finally:
            os.unlink(stored_path)
        inflate(uri, partial(stored.read, _WRITE_BYTES), decoded.write)
    _seal(download.path, download.seal_ns)


class _RangedDownload:
    """GCS has a checksum only for the whole, so a mismatch does not say which range is wrong.

    Then each range is fetched again until it has come with the same checksum twice. That ends even for a
    file of so many ranges that some are bad on every pass.
    """

    def __init__(self, pool: Pool, download: Download, then: Callable[[None], object] | None) -> None:
        self._pool, self._download, self._then = pool, download, then
        self._starts = range(0, download.size, RANGE_BYTES)
        self._seen: dict[int, list[int]] = {start: [] for start in self._starts}
        self._outstanding = len(self._starts)
        self._passes = 1

    def jobs(self) -> Iterator[Job]:
        os.close(_create(self._download.path))
        for start in self._starts:
            yield self._job(start, self._length(start), files=int(start == self._starts[-1]))

    def _length(self, start: int) -> int:
        return min(RANGE_BYTES, self._download.size - start)

    def _job(self, start: int, size: int = 0, files: int = 0) -> Job:
        arguments = (self._download, start, start + self._length(start))
        return Job(_download_range, arguments, size, files, partial(self._arrived, start), 0 if size else 16)

    def _arrived(self, start: int, crc: int) -> None:
        self._seen[start].append(crc)
        self._outstanding -= 1
        if self._outstanding:
            return
        download = self._download
        if combine_crc32c((crcs[-1], self._length(at)) for at, crcs in self._seen.items()) == download.crc32c:
            _seal(download.path, download.seal_ns)
            if self._then:
                self._then(None)
            return
        if self._passes == CHECKSUM_TRIES:
            raise mismatch_error("read", Uri(download.bucket, download.name))
        doubtful = [at for at, crcs in self._seen.items() if crcs[-1] not in crcs[:-1]] or list(self._starts)
        self._passes += 1
        self._outstanding = len(doubtful)
        self._pool.submit(map(self._job, doubtful), first=True)
