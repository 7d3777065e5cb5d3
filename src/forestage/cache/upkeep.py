"""What `forestage cache` does."""

import time
from dataclasses import dataclass
from pathlib import Path

from forestage.cache import seals
from forestage.cache.room import remove_if_unused, size_of, unused_entries
from forestage.cache.store import Cache, Entry
from forestage.errors import ForestageError
from forestage.storage.layout import path_of
from forestage.storage.manifest import load_manifest


@dataclass(frozen=True)
class Listed:
    digest: str
    source: str
    files: int
    bytes: int
    last_used: float
    in_use: bool
    path: str


def list_datasets(cache_dir: Path) -> list[Listed]:
    """The most recently used first."""
    cache = _existing(cache_dir)
    unused = unused_entries(cache)
    listed = []
    for entry in reversed(cache.datasets()):
        record = entry.record()
        described = (record.source, record.files, record.bytes, entry.last_used(), entry not in unused)
        listed.append(Listed(entry.folder.name, *described, str(entry.data)))
    return listed


def verify_datasets(cache_dir: Path) -> dict[str, list[str]]:
    """Reads every byte. Returns what is wrong by dataset, and removes it, so that a prefetch mends it."""
    cache = _existing(cache_dir)
    findings = {}
    for entry in cache.datasets():
        if in_use := entry.lock(shared=True):
            with in_use:
                findings[str(entry.data)] = _verify(cache, entry)
    return findings


def _verify(cache: Cache, entry: Entry) -> list[str]:
    try:
        manifest = load_manifest(entry.manifest_path)
    except (OSError, ForestageError):
        entry.distrust()
        return ["its manifest is damaged or gone"]
    with cache.filling_lock(cache.staging(manifest.source)) as lock:
        lock.take()
        # The checksum of a gzip-encoded object does not apply to the decoded file, whose seal has to do.
        damaged = seals.find_unsealed(entry.data, manifest)
        seals.find_corrupt(entry.data, manifest, (not gzipped for gzipped in manifest.files.gzipped), damaged)
        paths = [
            path_of(name) for name, flag in zip(manifest.files.each_name(), damaged, strict=True) if flag
        ]
        strays = list(seals.find_strays(entry.data, manifest, bytearray(len(damaged))))
        if paths or strays:
            seals.sweep(entry.data, manifest, damaged)
            for version in cache.datasets() if paths else ():
                # Other versions may have a link to the same damaged file.
                if version.record().source == str(manifest.source):
                    version.distrust()
    return [f"{path} is damaged or gone" for path in paths] + [
        f"{Path(path).relative_to(entry.data)} does not belong to it" for path in strays
    ]


def prune(cache_dir: Path, *, max_size: int | None = None, unused_for: float | None = None) -> int:
    """Drops what is not in use, as far as the limits ask or else all of it. Returns the bytes freed."""
    cache = _existing(cache_dir)
    with cache.accounting():
        cache.empty_trash()
        size = before = size_of(cache)
        for entry in unused_entries(cache):
            too_big = max_size is not None and size > max_size
            too_old = unused_for is not None and time.time() - entry.last_used() > unused_for
            if (too_big or too_old or (max_size is None and unused_for is None)) and remove_if_unused(
                cache, entry
            ):
                size = size_of(cache) if too_big else size
        return before - size_of(cache)


def _existing(cache_dir: Path) -> Cache:
    cache = Cache(cache_dir)
    if not (cache.root / "locks").is_dir():
        raise ForestageError(f"{cache.root} is not a forestage cache. Name one with --cache-dir.")
    return cache
