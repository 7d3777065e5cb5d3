"""Brings a dataset into the cache. The caller holds the source's filling lock."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path

from forestage.cache import seals
from forestage.cache.room import Space, free_space, make_room, recorded_bytes
from forestage.cache.store import Cache, Entry, Lock, make_public_folder
from forestage.cache.unpack import unpack
from forestage.progress import Progress, log
from forestage.storage.download import Download, download_jobs
from forestage.storage.layout import path_of
from forestage.storage.manifest import Manifest, bytes_on_disk
from forestage.storage.pinning import pin
from forestage.storage.pool import Job, Pool
from forestage.storage.selection import Selection
from forestage.storage.stats import FetchStats
from forestage.storage.table import Row, Table
from forestage.storage.uri import Uri

_VERSIONS_SEARCHED = 4
# The most that is fetched in vain, if a later page of the listing has the dataset refused.
_BYTES_AHEAD_OF_LISTING = 256 << 20


class Filler:
    def __init__(
        self,
        cache: Cache,
        source: Uri,
        lock: Lock,
        stats: FetchStats,
        packs: Uri | None,
        max_size: int | None,
    ) -> None:
        self._cache, self._source, self._lock, self._stats = cache, source, lock, stats
        self._packs, self._max_size = packs, max_size
        self._staging = cache.staging(source)

    def is_cold(self) -> bool:
        """Whether everything will have to come from the objects themselves."""
        return not (self._packs or self._staging.folder.exists() or self._other_versions())

    def fetch_while_listing(self, selection: Selection) -> tuple[Manifest, bool]:
        """Pins a cold source. Also tells whether all is fetched, as it is unless room must be made."""
        cache, max_size = self._cache, self._max_size
        free = free_space(cache)
        allowed = free.bytes if max_size is None else max_size - recorded_bytes(cache)
        claimed = Space(0, 0)
        fits, listed_bytes = True, 0
        held_back: list[Table] = []

        def submit(files: Table) -> None:
            # An empty object may yet turn out to stand for a folder.
            self._submit(pool, progress, self._source, (row for row in files if row[1] and fits), files.sizes)

        def on_files(files: Table) -> None:
            nonlocal claimed, fits, listed_bytes
            listed_bytes += sum(files.sizes)
            claimed = Space(claimed.bytes + bytes_on_disk(files.sizes), claimed.inodes + len(files))
            fits = fits and free.holds(claimed) and listed_bytes <= allowed
            if fits:
                (submit if listed_bytes <= _BYTES_AHEAD_OF_LISTING else held_back.append)(files)

        self._open_staging()
        self._staging.write_record(self._source, 0, 0)
        with self._transfer() as (pool, progress):
            manifest = pin(pool, self._source, selection, on_files)
            with cache.accounting():
                if max_size is not None:
                    fits = fits and recorded_bytes(cache, self._staging) + manifest.total_bytes <= max_size
                fits = fits and manifest.base == self._source
                self._staging.write_record(self._source, manifest.file_count, manifest.total_bytes * fits)
            while fits and held_back:
                submit(held_back.pop(0))
            if fits and 0 in manifest.files.sizes:
                empty = Table.of(row for row in manifest.files if not row[1])
                pool.submit(self._jobs(pool, manifest.base, empty))
                progress.expect(len(empty), 0)
            pool.run()
        return manifest, fits

    def fetch(self, manifest: Manifest) -> None:
        """Completes the staging folder from an earlier try, other versions, packs and the source."""
        manifest.check_names()
        staging = self._staging
        missing = bytearray(b"\1" * manifest.file_count)
        if staging.data.is_dir():
            missing = seals.find_unsealed(staging.data, manifest)
            if not staging.is_from_this_boot():
                seals.find_corrupt(staging.data, manifest, (not flag for flag in missing), missing)
            seals.sweep(staging.data, manifest, missing)
        self._open_staging()
        staging.write_record(self._source, 0, 0)
        for version in self._other_versions()[:_VERSIONS_SEARCHED]:
            if any(missing):
                with suppress(FileNotFoundError):
                    self._link_from(version, manifest, missing)
        self._download(manifest, missing)

    def publish(self, manifest: Manifest) -> Lock:
        """Returns the lock of its first user, taken before anybody could evict it."""
        staging, dataset = self._staging, self._cache.dataset(manifest.digest)
        seals.seal_folders(staging.data, manifest)
        staging.describe(manifest)
        self._cache.discard(dataset)
        in_use = staging.lock(shared=True)
        assert in_use
        staging.folder.rename(dataset.folder)
        return in_use

    def repair(self, dataset: Entry, manifest: Manifest) -> None:
        """In place, as running trainers may have the folder mounted. Each file appears whole."""
        manifest.check_names()
        damaged = seals.find_unsealed(dataset.data, manifest)
        unsealed = bytes(damaged)
        suspects = unsealed if dataset.is_from_this_boot() else b"\1" * len(damaged)
        seals.find_corrupt(dataset.data, manifest, suspects, damaged)
        seals.sweep(dataset.data, manifest, damaged)
        if any(damaged):
            log.warning(
                f"{sum(damaged):,} of the cached files of {manifest.source}: damaged or gone. Fetching again."
            )
            self.abandon()
            self._open_staging()
            self._download(manifest, bytearray(damaged), repairing=True)
            for path in map(path_of, compress(manifest.files.each_name(), damaged)):
                (dataset.data / path).parent.mkdir(parents=True, exist_ok=True)
                (self._staging.data / path).replace(dataset.data / path)
            self.abandon()
        for name, _, generation, crc, _ in compress(manifest.files, unsealed):
            os.chmod(dataset.data / path_of(name), 0o444)
            os.utime(dataset.data / path_of(name), ns=(seals.seal_of(generation, crc),) * 2)
        seals.seal_folders(dataset.data, manifest)
        dataset.describe(manifest)

    def abandon(self) -> None:
        self._cache.discard(self._staging)

    def abandon_if_empty(self) -> None:
        with suppress(OSError):
            self._staging.data.rmdir()
            self.abandon()

    def _open_staging(self) -> None:
        make_public_folder(self._staging.folder)
        make_public_folder(self._staging.data)

    def _other_versions(self) -> list[Entry]:
        return [
            entry for entry in reversed(self._cache.datasets()) if entry.record().source == str(self._source)
        ]

    def _link_from(self, version: Entry, manifest: Manifest, missing: bytearray) -> None:
        unusable = seals.find_unsealed(version.data, manifest)
        if not version.is_from_this_boot():
            suspects = (wanted and not flag for wanted, flag in zip(missing, unusable, strict=True))
            seals.find_corrupt(version.data, manifest, suspects, unusable)
        with seals.opened_folder(version.data) as old, seals.opened_folder(self._staging.data) as new:
            for at, name in enumerate(manifest.files.each_name()):
                if missing[at] and not unusable[at]:
                    missing[at] = not _link(path_of(name), old, new, self._staging.data)

    def _download(self, manifest: Manifest, missing: bytearray, *, repairing: bool = False) -> None:
        # A repair restores a size that the limit has already allowed.
        make_room(self._cache, self._staging, manifest, missing, None if repairing else self._max_size)
        if not any(missing):
            return
        with self._transfer() as (pool, progress):
            pool.expect(sum(missing), sum(compress(manifest.files.sizes, missing)))
            progress.expect(sum(missing), sum(compress(manifest.files.sizes, missing)))
            if self._packs:
                unpack(pool, manifest, missing, self._packs, self._staging.data, self._jobs)
            pool.submit(self._jobs(pool, manifest.base, compress(manifest.files, missing)))
            pool.run()

    def _submit(
        self, pool: Pool, progress: Progress, base: Uri, rows: Iterable[Row], sizes: Iterable[int]
    ) -> None:
        counted = list(filter(None, sizes))
        pool.expect(len(counted), sum(counted))
        progress.expect(len(counted), sum(counted))
        pool.submit(self._jobs(pool, base, rows))

    def _jobs(self, pool: Pool, base: Uri, rows: Iterable[Row]) -> Iterator[Job]:
        bucket, prefix, folder = base.bucket, base.prefix, f"{self._staging.data}/"
        for name, size, generation, crc, gzipped in rows:
            path, seal = folder + path_of(name), seals.seal_of(generation, crc)
            yield from download_jobs(
                pool, Download(bucket, prefix + name, size, generation, crc, gzipped, path, seal)
            )

    @contextmanager
    def _transfer(self) -> Iterator[tuple[Pool, Progress]]:
        with (
            Progress(f"Fetching {self._source}") as progress,
            Pool(progress.advance, [self._lock.descriptor]) as pool,
        ):
            try:
                yield pool, progress
            finally:
                self._stats.requests += pool.requests
                self._stats.fetched_files += progress.files
                self._stats.fetched_bytes += pool.bytes_done


def _link(path: str, old: int, new: int, new_folder: Path) -> bool:
    try:
        try:
            os.link(path, path, src_dir_fd=old, dst_dir_fd=new)
        except FileNotFoundError:
            (new_folder / path).parent.mkdir(parents=True, exist_ok=True)
            os.link(path, path, src_dir_fd=old, dst_dir_fd=new)
    except OSError:
        # The version was evicted meanwhile, or this file system has no hard links.
        return False
    return True
