"""A dataset, pinned: the name, size, generation and crc32c of each of its objects."""

import hashlib
import heapq
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.storage.client import Client
from forestage.storage.layout import UnsafeNames, find_clashes, looks_odd, why_unsafe
from forestage.storage.pool import Pool
from forestage.storage.selection import Selection
from forestage.storage.table import Table
from forestage.storage.uri import OWN_FOLDER, Uri

FORMAT = Format("manifest", 1)
BLOCK_BYTES = 4096

_ENDING = ".manifest"
# Only the stored size of a gzip-encoded object is known. Text usually shrinks to about a quarter.
_ASSUMED_INFLATION = 4
_LONGEST_HEADER = 1 << 16
_LARGEST_BODY = 16 << 30


@dataclass(frozen=True)
class Manifest:
    source: Uri
    # What the names are relative to: the source, or its parent if the source is a single object.
    base: Uri
    # Sorted by name.
    files: Table
    # Folders that markers ask for.
    folders: tuple[str, ...] = ()

    @property
    def file_count(self) -> int:
        return len(self.files)

    @cached_property
    def total_bytes(self) -> int:
        return sum(self.files.sizes)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps([str(self.source), str(self.base), self.file_count]).encode())
        for block in self._body():
            digest.update(block)
        return digest.hexdigest()[:32]

    def disk_bytes(self, shards: int = 1) -> int:
        """The room that the files take on a disk, or at most those of any one shard."""
        sizes = self.files.sizes
        inflation = sum(compress(sizes, self.files.gzipped)) * (_ASSUMED_INFLATION - 1)
        if shards == 1:
            return bytes_on_disk(sizes) + inflation
        largest_shard = self.total_bytes // shards + max(sizes)
        padding = bytes_on_disk(sizes) - self.total_bytes
        return min(largest_shard + (padding + inflation) // shards + BLOCK_BYTES, self.disk_bytes())

    def select(self, selection: Selection) -> "Manifest":
        if not (selection.include or selection.exclude):
            return self
        files = Table.of(row for row in self.files if selection(row[0]))
        if not files:
            raise ForestageError(f"--include and --exclude leave no file of {self.source}.")
        folders = tuple(folder for folder in self.folders if selection(f"{folder}/"))
        selection.warn_of_unused()
        return Manifest(self.source, self.base, files, folders)

    def shard(self, index: int, count: int) -> "Manifest":
        """One of `count` disjoint parts of near-equal bytes. Files of one size are dealt out in turn."""
        if not 0 <= index < count:
            raise ForestageError(f"there is no shard {index}/{count}: shards count from 0 to N-1.")
        if count > self.file_count:
            raise ForestageError(f"{self.source} has {self.file_count} files, too few for {count} shards.")
        sizes = self.files.sizes
        loads = [(0, 0, shard) for shard in range(count)]
        mine = bytearray(len(sizes))
        for at in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
            size, files, lightest = loads[0]
            heapq.heapreplace(loads, (size + sizes[at], files + 1, lightest))
            mine[at] = lightest == index
        return Manifest(self.source, self.base, self.files.where(mine), self.folders)

    def check_names(self) -> None:
        """A snapshot has been through this, but a manifest from a file could have been made by anyone."""
        problems = {
            name: why for name in filter(looks_odd, self.files.each_name()) if (why := why_unsafe(name))
        }
        for folder in self.folders:
            if why := why_unsafe(folder) or ("it is an absolute path" if folder.startswith("/") else ""):
                problems[folder] = why
        if not problems:
            problems, markers = find_clashes(self.files, self.folders)
            problems |= dict.fromkeys(markers, "it is a folder too")
        if problems:
            raise UnsafeNames(self.base, problems)

    def to_bytes(self) -> bytes:
        header = {
            "source": str(self.source),
            "base": self.base.name,
            "digest": self.digest,
            "files": self.file_count,
            "bytes": self.total_bytes,
        }
        packer = zlib.compressobj(1)
        return b"".join([FORMAT.dump(header), b"\n", *map(packer.compress, self._body()), packer.flush()])

    @classmethod
    def from_bytes(cls, data: bytes, where: object) -> Self:
        line = data[:_LONGEST_HEADER].partition(b"\n")[0]
        header: dict[str, Any] = FORMAT.load(line, where)
        try:
            body = zlib.decompressobj().decompress(memoryview(data)[len(line) + 1 :], _LARGEST_BODY)
            folders_end = body.index(b"\n")
            files = Table.from_bytes(memoryview(body)[folders_end + 1 :], header["files"])
            source = Uri.parse(header["source"])
            manifest = cls(
                source, Uri(source.bucket, header["base"]), files, tuple(json.loads(body[:folders_end]))
            )
            if manifest.digest != header["digest"]:
                raise ValueError("its content does not match its digest")
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error, ForestageError) as error:
            raise ForestageError(
                f"the manifest {where} is damaged ({error}). It is a binary file: copy it as it is, "
                "or take a new snapshot."
            ) from None
        return manifest

    def _body(self) -> Iterable[bytes | memoryview]:
        return (json.dumps(self.folders).encode() + b"\n", *self.files.byte_blocks())


def bytes_on_disk(sizes: Iterable[int]) -> int:
    return sum(-(-size // BLOCK_BYTES) for size in sizes) * BLOCK_BYTES


def snapshot(source: Uri, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> Manifest:
    from forestage.storage.pinning import pin  # It imports this module.

    with Pool() as pool:
        return pin(pool, source, Selection(include, exclude))


def is_manifest(uri: Uri) -> bool:
    return uri.name.endswith(_ENDING)


def store_manifest(manifest: Manifest, folder: Uri) -> Uri:
    uri = folder / OWN_FOLDER / "manifests" / f"{manifest.digest}{_ENDING}"
    client = Client()
    if not client.stat(uri):
        client.write(uri, manifest.to_bytes())
    return uri


def load_manifest(where: Uri | Path) -> Manifest:
    if isinstance(where, Path):
        return Manifest.from_bytes(where.read_bytes(), where)
    return Manifest.from_bytes(Client().read(where), where)
