"""A dataset on this node's disk: complete, verified and read-only, or not there at all."""

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from forestage.cache import seals
from forestage.cache.fill import Filler
from forestage.cache.room import NoRoom
from forestage.cache.store import Cache, Entry, Lock
from forestage.progress import log
from forestage.storage.errors import ObjectChanged
from forestage.storage.layout import UnsafeNames
from forestage.storage.manifest import Manifest, is_manifest, load_manifest
from forestage.storage.pinning import pin
from forestage.storage.pool import Pool
from forestage.storage.selection import Selection
from forestage.storage.stats import FetchStats
from forestage.storage.uri import Uri

_LISTINGS = 3
_SLOW_SECONDS = 30
_SMALL_FILE_BYTES = 256 * 1024
# What writing runs into when two names of a listing that is still going on want the same path.
_CLASHES = (FileExistsError, NotADirectoryError, IsADirectoryError)


@dataclass
class CachedDataset:
    """Safe from eviction until it is released, or the process ends."""

    path: Path
    # Of the whole manifest, so it is the same for every shard.
    digest: str
    stats: FetchStats
    lock: Lock = field(repr=False)

    def release(self) -> None:
        Entry(self.path.parent).touch()
        self.lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def prefetch(
    dataset: Uri | Manifest,
    cache_dir: Path,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    shard: tuple[int, int] | None = None,
    packs: Uri | None = None,
    max_size: int | None = None,
) -> CachedDataset:
    """`dataset` is a manifest, the address of a stored one, or a source to pin now. Shards count from 0."""
    started = time.monotonic()
    if isinstance(dataset, Uri) and is_manifest(dataset):
        dataset = load_manifest(dataset)
    cache = Cache(Path(cache_dir))
    cache.create()
    run = _Prefetch(cache, Selection(include, exclude), None if shard == (0, 1) else shard, packs, max_size)
    cached = run.obtain(dataset)
    stats = cached.stats
    stats.seconds = time.monotonic() - started
    if (
        not packs
        and stats.seconds > _SLOW_SECONDS
        and stats.fetched_bytes < stats.fetched_files * _SMALL_FILE_BYTES
    ):
        log.info(
            f"That took {stats.requests:,} requests, and a bucket grants about 5,000 a second "
            "to all nodes together. Packs need under 1% of that: see `forestage pack --help`."
        )
    return cached


@dataclass
class _Prefetch:
    cache: Cache
    selection: Selection
    shard: tuple[int, int] | None
    packs: Uri | None
    max_size: int | None
    stats: FetchStats = field(default_factory=FetchStats)

    def obtain(self, dataset: Uri | Manifest) -> CachedDataset:
        if isinstance(dataset, Manifest):
            return self._obtain_pinned(dataset.select(self.selection))
        for _ in range(_LISTINGS - 1):
            try:
                return self._obtain_unpinned(dataset)
            except ObjectChanged:
                log.warning(f"{dataset} changed while it was fetched. Listing it again.")
        return self._obtain_unpinned(dataset)

    def _obtain_unpinned(self, source: Uri) -> CachedDataset:
        with self.cache.filling_lock(self.cache.staging(source)) as lock:
            filler = self._filler(source, lock)
            if not self.shard and lock.take(wait=False) and filler.is_cold():
                with _tidying(filler, source, self.cache):
                    try:
                        manifest, complete = filler.fetch_while_listing(self.selection)
                    except _CLASHES:
                        manifest, complete = self._pin(source), False
                    if not complete:
                        filler.fetch(manifest)
                    return self._cached(manifest, manifest, filler.publish(manifest))
        return self._obtain_pinned(self._pin(source))

    def _obtain_pinned(self, whole: Manifest) -> CachedDataset:
        manifest = whole.shard(*self.shard) if self.shard else whole
        dataset = self.cache.dataset(manifest.digest)
        if in_use := _lock_if_sound(dataset, manifest):
            return self._cached(whole, manifest, in_use)
        with self.cache.filling_lock(self.cache.staging(manifest.source)) as lock:
            if not lock.take(wait=False):
                log.info(f"Another process is fetching {manifest.source}. Waiting for it.")
                lock.take()
            filler = self._filler(manifest.source, lock)
            with _tidying(filler, manifest.source, self.cache):
                if in_use := dataset.lock(shared=True):
                    try:
                        if not _is_sound(dataset, manifest):
                            filler.repair(dataset, manifest)
                    except BaseException:
                        in_use.close()
                        raise
                else:
                    filler.fetch(manifest)
                    in_use = filler.publish(manifest)
        return self._cached(whole, manifest, in_use)

    def _pin(self, source: Uri) -> Manifest:
        with Pool() as pool:
            manifest = pin(pool, source, self.selection)
            self.stats.requests += pool.requests
        return manifest

    def _filler(self, source: Uri, lock: Lock) -> Filler:
        return Filler(self.cache, source, lock, self.stats, self.packs, self.max_size)

    def _cached(self, whole: Manifest, manifest: Manifest, in_use: Lock) -> CachedDataset:
        dataset = self.cache.dataset(manifest.digest)
        dataset.touch()
        self.stats.files, self.stats.bytes = manifest.file_count, manifest.total_bytes
        return CachedDataset(dataset.data, whole.digest, self.stats, in_use)


def _is_sound(dataset: Entry, manifest: Manifest) -> bool:
    return (
        dataset.is_from_this_boot()
        and seals.are_folders_sealed(dataset.data, manifest)
        and not any(seals.find_unsealed(dataset.data, manifest))
    )


def _lock_if_sound(dataset: Entry, manifest: Manifest) -> Lock | None:
    in_use = dataset.lock(shared=True)
    if in_use and not _is_sound(dataset, manifest):
        in_use.close()
        return None
    return in_use


@contextmanager
def _tidying(filler: Filler, source: Uri, cache: Cache) -> Iterator[None]:
    """What was verified stays for the next try, unless that try cannot succeed or the disk needs the room."""
    try:
        yield
    except (UnsafeNames, NoRoom):
        filler.abandon()
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        filler.abandon()
        raise NoRoom(
            f"the disk of {cache.root} filled up while {source} was fetched. The unfinished copy is removed, "
            "and the rest of the cache is sound. Free some room or use a larger disk."
        ) from None
    finally:
        filler.abandon_if_empty()
