"""Makes room for a dataset by dropping those that were used least recently, and never one that is in use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from forestage.cache.store import Cache, Entry
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage.manifest import BLOCK_BYTES, Manifest, bytes_on_disk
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
    if max_size is not None and manifest.total_bytes > max_size:
        raise _no_room(
            manifest,
            f"it holds {format_size(manifest.total_bytes)}",
            f"the cache's limit is {format_size(max_size)}",
        )
    missing_bytes = sum(compress(manifest.files.sizes, missing))
    needed = Space(bytes_on_disk(compress(manifest.files.sizes, missing)), sum(missing))

    def excess_size() -> int:
        if max_size is None or recorded_bytes(cache, staging) + manifest.total_bytes <= max_size:
            return 0
        others = sum(entry.record().bytes for entry in cache.stagings() if entry != staging)
        shared = sum(_share_of(entry) for entry in (*cache.datasets(), staging))
        return round(shared) + others + missing_bytes - max_size

    def refuse_unless_enough(freeable: Space, excess: int) -> None:
        free = free_space(cache)
        disk = f"the disk of {cache.root} has"
        if needed.bytes > free.bytes + freeable.bytes:
            raise _no_room(
                manifest,
                f"it needs {format_size(needed.bytes)}",
                f"{disk} {format_size(free.bytes + freeable.bytes)} to give",
            )
        if needed.inodes > free.inodes + freeable.inodes:
            raise _no_room(
                manifest,
                f"it needs {needed.inodes:,} inodes",
                f"{disk} {free.inodes + freeable.inodes:,} to give",
            )
        if max_size is not None and excess > freeable.bytes:
            left = format_size(max(missing_bytes - excess + freeable.bytes, 0))
            raise _no_room(
                manifest,
                f"it needs {format_size(missing_bytes)}",
                f"datasets in use leave {left} of the cache's limit of {format_size(max_size)}",
            )

    with cache.accounting():
        cache.empty_trash()
        excess = excess_size()
        if excess > 0 or not free_space(cache).holds(needed):
            candidates = unused_entries(cache, but=staging)
            refuse_unless_enough(_space_of(candidates), excess)
            for entry in candidates:
                if remove_if_unused(cache, entry):
                    excess = excess_size()
                if excess <= 0 and free_space(cache).holds(needed):
                    break
            refuse_unless_enough(Space(0, 0), excess)
        staging.write_record(manifest.source, manifest.file_count, manifest.total_bytes)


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
    if entry.folder.parent.name == "staging":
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
    paths = set()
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


def _space_of(entries: list[Entry]) -> Space:
    """What removing all of them would free: the files to which no other link is left."""
    links_seen: dict[int, int] = {}
    size = inodes = 0
    for entry in entries:
        for status in _statuses(entry.data):
            seen = links_seen.pop(status.st_ino, 0) + 1
            if seen < status.st_nlink:
                links_seen[status.st_ino] = seen
            else:
                size += -(-status.st_size // BLOCK_BYTES) * BLOCK_BYTES
                inodes += 1
    return Space(size, inodes)


def _no_room(manifest: Manifest, need: str, offer: str) -> NoRoom:
    return NoRoom(
        f"{manifest.source} does not fit: {need}, and {offer}. Give the cache more room, "
        "narrow the dataset with --include, or split it between nodes with --shard."
    )
