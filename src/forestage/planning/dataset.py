"""How much there is to fetch, and how much of it lands on each node."""

import math
from collections import Counter
from dataclasses import dataclass

from forestage.planning.catalog import catalog
from forestage.planning.disks import MIB
from forestage.planning.request import Request, byte_count

_BLOCK = 4096
# The download engine's, which is slow to import.
_RANGE_BYTES = 16 * MIB
# ext4 makes one inode for this much space, so many tiny files run out of inodes first.
_BYTES_PER_INODE = 16384


@dataclass(frozen=True)
class Dataset:
    bytes: int
    files: int
    files_assumed: bool
    reads: int  # requests for one copy: a large object is read in ranges
    shards: int
    copies: int  # how many times the whole of it is read from the bucket
    node_disk_bytes: int


def _reads(size: float) -> int:
    return max(1, math.ceil(size / _RANGE_BYTES))


def measure(request: Request) -> Dataset | None:
    shards, copies = (request.nodes, 1) if request.shard else (1, request.nodes)
    if request.source:
        from forestage.storage.manifest import is_manifest, load_manifest, snapshot
        from forestage.storage.uri import Uri

        uri = Uri.parse(request.source)
        manifest = load_manifest(uri) if is_manifest(uri) else snapshot(uri)
        on_disk = max(manifest.disk_bytes(shards), manifest.file_count * _BYTES_PER_INODE // shards)
        reads = sum(_reads(size) * count for size, count in Counter(manifest.files.sizes).items())
        return Dataset(manifest.total_bytes, manifest.file_count, False, reads, shards, copies, on_disk)
    if not request.dataset_size:
        return None
    size = byte_count(request.dataset_size)
    files = request.files or math.ceil(size / MIB / catalog()["assumptions"]["file_mib"])
    # On average a file wastes half of its last block.
    on_disk = max(size + request.files * _BLOCK // 2, request.files * _BYTES_PER_INODE)
    reads = files * _reads(size / files) if files else 0
    return Dataset(size, files, not request.files, reads, shards, copies, math.ceil(on_disk / shards))
