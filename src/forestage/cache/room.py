"""Makes room for a dataset by dropping those that were used least recently, and never one that is in use."""

import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from forestage.cache.store import Cache, Entry
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage.manifest import Manifest, bytes_on_disk
from forestage.units import format_size

_UNLIMITED = 1 << 62


class NoRoom(ForestageError):
    pass


class Space(NamedTuple):
    bytes: int
    inodes: int

    def holds(self, other: "Space") -> bool:
        return other.bytes <= self.bytes and other.inodes <= self.inodes


def free_space(cache: Cache) -> Space:
    status = os.statvfs(cache.root)
    return Space(status.f_bavail * status.f_frsize, status.f_favail if status.f_files else _UNLIMITED)


def recorded_bytes(cache: Cache, but: Entry | None = None) -> int:
    """An upper bound on the cache's size, as a file that versions share counts for each."""
    return sum(entry.record().bytes for entry in (*cache.datasets(), *cache.stagings()) if entry != but)


def make_room(
    cache: Cache, staging: Entry, manifest: Manifest, missing: bytearray, max_size: int | None
) -> None:
    """Claims room for the files that are flagged, or refuses before anything is dropped or fetched."""
    claim = _Claim(cache, staging, manifest, missing, _UNLIMITED if max_size is None else max_size)
    with cache.accounting():
        cache.empty_trash()
        if claim.shortfall():
            candidates = unused_entries(cache, but=staging)
            problem = claim.shortfall(_freed_sizes(candidates))
            for entry in () if problem else candidates:
                remove_if_unused(cache, entry)
                if not (problem := claim.shortfall()):
                    break
            if problem:
                raise NoRoom(
                    f"{manifest.source} does not fit: {problem}. Give the cache more room, "
                    "narrow the dataset with --include, or split it between nodes with --shard."
                )
        staging.write_record(manifest.source, manifest.file_count, manifest.total_bytes)


class _Claim:
    def __init__(
        self, cache: Cache, staging: Entry, manifest: Manifest, missing: bytearray, limit: int
    ) -> None:
        self._cache, self._staging, self._total, self._limit = cache, staging, manifest.total_bytes, limit
        self._bytes = sum(compress(manifest.files.sizes, missing))
        self._space = Space(bytes_on_disk(compress(manifest.files.sizes, missing)), sum(missing))

    def shortfall(self, freed: Sequence[int] = ()) -> str:
        """Why it would not fit if files of the sizes in `freed` were gone, or nothing if it would."""
        limit = f"the cache's limit of {format_size(self._limit)}"
        if self._total > self._limit:
            return f"it holds {format_size(self._total)}, which is over {limit}"
        free, disk = free_space(self._cache), f"the disk of {self._cache.root}"
        if self._space.bytes > (room := free.bytes + bytes_on_disk(freed)):
            return f"it needs {format_size(self._space.bytes)}, and {disk} has {format_size(room)} to give"
        if self._space.inodes > (room := free.inodes + len(freed)):
            return f"it needs {self._space.inodes:,} inodes, and {disk} has {room:,} to give"
        if self._bytes > (room := self._room_under_limit() + sum(freed)):
            left = format_size(max(room, 0))
            return f"it needs {format_size(self._bytes)}, and datasets in use leave {left} of {limit}"
        return ""

    def _room_under_limit(self) -> int:
        cache, staging = self._cache, self._staging
        if recorded_bytes(cache, staging) + self._total <= self._limit:
            return _UNLIMITED
        # Only now is it worth looking at every file. Downloads under way count with all that they claimed.
        claimed = sum(entry.record().bytes for entry in cache.stagings() if entry != staging)
        return self._limit - claimed - round(sum(_share_of(entry) for entry in (*cache.datasets(), staging)))


def size_of(cache: Cache) -> int:
    return round(sum(_share_of(entry) for entry in (*cache.datasets(), *cache.stagings())))


def unused_entries(cache: Cache, but: Entry | None = None) -> list[Entry]:
    """In the order of eviction: abandoned downloads, then datasets by their last use."""
    opened = _open_paths(cache)
    unused = []
    for entry in (*cache.stagings(), *cache.datasets()):
        if entry != but and not any(path.startswith(f"{entry.folder.resolve()}/") for path in opened):
            with _claimed(cache, entry) as is_ours:
                unused += [entry] * is_ours
    return unused


def remove_if_unused(cache: Cache, entry: Entry) -> bool:
    with _claimed(cache, entry) as is_ours:
        if is_ours:
            record = entry.record()
            cache.discard(entry)
            log.info(f"Dropped {record.source or entry.folder} ({format_size(record.bytes)}) from the cache.")
        return is_ours


@contextmanager
def _claimed(cache: Cache, entry: Entry) -> Iterator[bool]:
    if _is_staging(entry):
        with cache.filling_lock(entry) as filling:
            yield filling.take(wait=False)
    elif lock := entry.lock(shared=False):
        with lock:
            yield True
    else:
        yield not entry.data.is_dir()


def _open_paths(cache: Cache) -> set[str]:
    """Catches readers that hold no lock, such as a trainer started after `forestage prefetch` has ended."""
    import psutil

    inside = f"{cache.root.resolve()}/"
    paths: set[str] = set()
    for process in psutil.process_iter(["open_files", "cwd"]):
        paths.update(file.path for file in process.info["open_files"] or ())
        paths.add(f"{process.info['cwd']}/")
    return {path for path in paths if path.startswith(inside)}


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for path, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield os.lstat(f"{path}/{name}")


def _share_of(entry: Entry) -> float:
    return sum(status.st_size / status.st_nlink for status in _statuses(entry.data))


def _freed_sizes(entries: list[Entry]) -> Sequence[int]:
    """The files that removing all these entries would free: those to which no other link is left."""
    links_seen: dict[int, int] = {}
    sizes = array("q")
    for entry in entries:
        before = len(sizes)
        for status in _statuses(entry.data):
            seen = links_seen.pop(status.st_ino, 0) + 1
            if seen < status.st_nlink:
                links_seen[status.st_ino] = seen
            else:
                sizes.append(status.st_size)
        # An abandoned download gives up its whole claim, also the part that it never fetched.
        if _is_staging(entry) and (unfetched := entry.record().bytes - sum(sizes[before:])) > 0:
            sizes.append(unfetched)
    return sizes


def _is_staging(entry: Entry) -> bool:
    return entry.folder.parent.name == "staging"
