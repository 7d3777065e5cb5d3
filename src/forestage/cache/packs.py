"""Stores a dataset's small files as a few large objects, so that a node needs few requests to fetch them."""

import os
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import compress

from forestage.cache.pack_index import NOWHERE, OFFSET_BITS, Pack, PackIndex, packs_folder
from forestage.errors import ForestageError
from forestage.progress import Progress
from forestage.storage import api
from forestage.storage.bulk import delete_objects
from forestage.storage.client import Client
from forestage.storage.download import HELD_IN_MEMORY, read_pinned
from forestage.storage.errors import Conflict
from forestage.storage.manifest import Manifest
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Job, Pool
from forestage.storage.stats import UploadStats
from forestage.storage.table import Table
from forestage.storage.uri import Uri

PACK_BYTES = 32 << 20
# A pack of which less than this is still wanted is made anew.
_LEAST_LIVE_SHARE = 0.5
# Packs that no index names are those of a run that was killed, or of one that is still going.
_ORPHAN_SECONDS = 24 * 3600


def pack(manifest: Manifest, packs: Uri) -> UploadStats:
    """Afterwards the packs hold this version of the source. Only files that they lack are read."""
    started = time.monotonic()
    folder = packs_folder(packs, manifest.source)
    client = Client()
    packable = bytearray(
        0 < size <= HELD_IN_MEMORY and not gzipped for _, size, _, _, gzipped in manifest.files
    )
    stats = UploadStats(sum(packable), sum(compress(manifest.files.sizes, packable)))
    # Losing the race for the index means that somebody has just packed this source, which serves as well.
    with suppress(Conflict):
        _Packer(client, manifest, folder, packable, stats).run()
    stats.seconds = time.monotonic() - started
    return stats


class _Packer:
    def __init__(
        self, client: Client, manifest: Manifest, folder: Uri, packable: bytearray, stats: UploadStats
    ) -> None:
        self._client, self._manifest, self._folder = client, manifest, folder
        self._packable, self._stats = packable, stats
        self._index_uri = folder / "index"
        self._stored = {info.name.removeprefix(folder.prefix): info for info in client.list(folder)}
        self._old = PackIndex([], Table(), [])
        if "index" in self._stored:
            self._old = PackIndex.from_bytes(client.read(self._index_uri), self._index_uri)
        self._packs: list[Pack] = []
        self._places = self._keep_good_packs()
        self._new_names: list[str] = []
        self._buffer = bytearray()

    def run(self) -> None:
        wanted = bytearray(
            on and place == NOWHERE for on, place in zip(self._packable, self._places, strict=True)
        )
        if any(wanted) or self._packs != self._old.packs or self._stats.files != len(self._old.files):
            self._client.check_writable(self._folder)
            try:
                self._write_packs(wanted)
                places = array("q", compress(self._places, self._packable))
                index = PackIndex(self._packs, self._manifest.files.where(self._packable), places)
                generation = self._stored["index"].generation if "index" in self._stored else 0
                self._client.write(
                    self._index_uri, index.to_bytes(self._manifest.source), if_generation=generation
                )
            except BaseException:
                with suppress(ForestageError):
                    delete_objects([self._folder / name for name in self._new_names], retry_seconds=5)
                raise
        delete_objects(self._folder / name for name in self._garbage())

    def _keep_good_packs(self) -> "array[int]":
        places = array("q", self._old.locate(self._manifest))
        live: Counter[int] = Counter()
        for place, size in zip(places, self._manifest.files.sizes, strict=True):
            live[place >> OFFSET_BITS] += size
        shifts = {}
        for number, old in enumerate(self._old.packs):
            stored = self._stored.get(old.name)
            if (
                stored
                and stored.generation == old.generation
                and live[number] >= old.size * _LEAST_LIVE_SHARE
            ):
                shifts[number] = (number - len(self._packs)) << OFFSET_BITS
                self._packs.append(old)
        return array(
            "q", (at - shifts[at >> OFFSET_BITS] if at >> OFFSET_BITS in shifts else NOWHERE for at in places)
        )

    def _write_packs(self, wanted: bytearray) -> None:
        stats, manifest = self._stats, self._manifest
        stats.uploaded_files, stats.uploaded_bytes = sum(wanted), sum(compress(manifest.files.sizes, wanted))
        with Progress(f"Packing {manifest.source}") as progress, Pool() as pool:
            progress.expect(stats.uploaded_files, stats.uploaded_bytes)
            pool.expect(stats.uploaded_files, stats.uploaded_bytes)
            pool.submit(self._reading_jobs(pool, progress, wanted))
            pool.run()
            self._close_pack(pool)
            pool.run()
            stats.requests = pool.requests

    def _reading_jobs(self, pool: Pool, progress: Progress, wanted: bytearray) -> Iterator[Job]:
        def add(at: int, data: bytes) -> None:
            self._places[at] = len(self._packs) << OFFSET_BITS | len(self._buffer)
            self._buffer += data
            progress.advance(1, len(data))
            if len(self._buffer) >= PACK_BYTES:
                self._close_pack(pool)

        base = self._manifest.base
        for at, (name, size, generation, crc, _) in compress(enumerate(self._manifest.files), wanted):
            yield Job(
                read_pinned, (base.bucket, base.prefix + name, generation, crc), size, 1, partial(add, at)
            )

    def _close_pack(self, pool: Pool) -> None:
        def stored(info: ObjectInfo) -> None:
            self._packs[number] = Pack(name, info.size, info.generation)

        if self._buffer:
            number, name = len(self._packs), f"{int(time.time())}-{os.urandom(8).hex()}.pack"
            self._packs.append(Pack(name, 0, 0))
            self._new_names.append(name)
            # Its weight holds reading back, so packs do not pile up in memory when uploads are slow.
            job = Job(api.write, (self._folder / name, bytes(self._buffer)), then=stored, weight=192)
            pool.submit([job], first=True)
            self._buffer.clear()

    def _garbage(self) -> Iterator[str]:
        kept, superseded = {pack.name for pack in self._packs}, {pack.name for pack in self._old.packs}
        for name in self._stored:
            made = name.partition("-")[0]
            is_orphan = made.isdecimal() and int(made) < time.time() - _ORPHAN_SECONDS
            if name not in kept and (name in superseded or is_orphan):
                yield name
