"""Fetches files out of packs. Each is checked against the manifest, and fetched directly if it fails."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path

from forestage.cache.pack_index import NOWHERE, OFFSET_BITS, Pack, PackIndex, packs_folder
from forestage.cache.seals import seal_of
from forestage.progress import log
from forestage.storage import api
from forestage.storage.checksums import crc32c
from forestage.storage.download import read_range, write_file
from forestage.storage.errors import ObjectChanged
from forestage.storage.layout import path_of
from forestage.storage.manifest import Manifest
from forestage.storage.messages import Operation
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Job, Pool
from forestage.storage.table import Row, Table
from forestage.storage.uri import Uri

_SPAN_BYTES = 8 << 20
_SPAN_FILES = 1000
_SPAN_WEIGHT = 32
# Reading over a gap of this size takes about as long as a new request.
_LONGEST_GAP = 1 << 20

FetchDirectly = Callable[[Pool, Uri, Iterable[Row]], Iterator[Job]]


def unpack(
    pool: Pool,
    manifest: Manifest,
    missing: bytearray,
    packs: Uri,
    folder: Path,
    fetch_directly: FetchDirectly,
) -> None:
    """Submits jobs for the missing files that the packs hold, and clears their flags."""
    home = packs_folder(packs, manifest.source)
    data = pool.engine.run(api.read_if_there(home / "index"))
    if data is None:
        log.warning(f"{packs} has no packs of {manifest.source}. Make them with `forestage pack`.")
        return
    index = PackIndex.from_bytes(data, home / "index")
    members = [(Table(), array("q")) for _ in index.packs]
    for at, (row, place) in compress(
        enumerate(zip(manifest.files, index.locate(manifest), strict=True)), missing
    ):
        if place != NOWHERE:
            files, offsets = members[place >> OFFSET_BITS]
            files.append(row)
            offsets.append(place & ((1 << OFFSET_BITS) - 1))
            missing[at] = 0

    def on_unpacked(failed: list[Row]) -> None:
        # They are counted as done with their span already.
        retries = fetch_directly(pool, manifest.base, failed)
        pool.submit(job._replace(size=0, files=0) for job in retries)

    def jobs(pack: Pack, files: Table, offsets: "array[int]") -> Iterator[Job]:
        info = ObjectInfo(home.prefix + pack.name, pack.size, pack.generation, 0)
        for span in _spans(sorted(zip(offsets, files, strict=True))):
            size = sum(row[1] for _, row in span)
            yield Job(
                _unpack_span,
                (home.bucket, info, span, f"{folder}/"),
                size,
                len(span),
                on_unpacked,
                _SPAN_WEIGHT,
            )

    for pack, (files, offsets) in zip(index.packs, members, strict=True):
        pool.submit(jobs(pack, files, offsets))


def _spans(members: list[tuple[int, Row]]) -> Iterator[list[tuple[int, Row]]]:
    span: list[tuple[int, Row]] = []
    end = 0
    for offset, row in members:
        if span and (
            offset - end > _LONGEST_GAP or offset - span[0][0] >= _SPAN_BYTES or len(span) == _SPAN_FILES
        ):
            yield span
            span = []
        span.append((offset, row))
        end = offset + row[1]
    if span:
        yield span


def _unpack_span(
    bucket: str, pack: ObjectInfo, span: list[tuple[int, Row]], folder: str
) -> Operation[list[Row]]:
    """Writes each file as soon as its bytes are in, and returns those that the pack did not supply."""
    failed: list[Row] = []
    pending = span[::-1]
    held = bytearray()
    start = held_from = span[0][0]

    def take(piece: bytes) -> None:
        nonlocal held_from
        held.extend(piece)
        while pending and pending[-1][0] + pending[-1][1][1] <= held_from + len(held):
            offset, row = pending.pop()
            name, size, generation, crc, _ = row
            end = offset - held_from + size
            data = bytes(held[end - size : end])
            del held[:end]
            held_from += end
            if crc32c(data) == crc:
                write_file(folder + path_of(name), data, seal_of(generation, crc))
            else:
                failed.append(row)

    # A newer packing may have replaced the pack.
    with suppress(ObjectChanged):
        yield from read_range(bucket, pack, start, span[-1][0] + span[-1][1][1], take)
    return failed + [row for _, row in pending]
