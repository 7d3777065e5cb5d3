"""What is raced, and by which tools unless others are asked for."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.datasets import KIB, MIB, Dataset, hashed, in_folders, numbered

# The likely winner comes first, as the best time so far sets the others' time limit.
_PYTHON_PEERS = ("gcloud", "transfer-manager")
_RCLONE_FIRST = ("forestage", "rclone", "s5cmd-h2", "rclone-h2", "s5cmd", *_PYTHON_PEERS)
_S5CMD_FIRST = ("forestage", "s5cmd-h2", "s5cmd", "rclone", "rclone-h2", *_PYTHON_PEERS)
# Where the number of requests in flight, and not s5cmd's listing, may set its pace.
_WIDE_TOO = (*_S5CMD_FIRST, "s5cmd-wide")
_SYNCING = ("forestage", "s5cmd-h2", "rclone", "gcloud")


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    dataset: Dataset
    tools: tuple[str, ...]
    action: Literal["download", "upload", "warm", "changed"] = "download"
    clients: int = 1
    reads_per_second: int = 0
    watch_memory: bool = False


_SMALL = Dataset(30_000, 16 * KIB, in_folders)
_TINY = Dataset(100_000, 500, hashed)
_LARGE = Dataset(24, 96 * MIB, numbered)
_HUGE = Dataset(1, 1000 * MIB, numbered)

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("small", "30,000 × 16 KiB in 200 folders", _SMALL, ("forestage-packs", *_RCLONE_FIRST)),
        Workload("medium", "12,000 × 110 KiB", Dataset(12_000, 110 * KIB, in_folders), _WIDE_TOO),
        Workload("tiny", "100,000 × 500 B, random names", _TINY, _RCLONE_FIRST, watch_memory=True),
        Workload("large", "24 × 96 MiB", _LARGE, _S5CMD_FIRST),
        Workload("huge", "1 × 1,000 MiB", _HUGE, _S5CMD_FIRST, watch_memory=True),
        Workload("upload-small", "upload 30,000 × 16 KiB", _SMALL, _WIDE_TOO, "upload"),
        Workload("upload-large", "upload 24 × 96 MiB", _LARGE, _RCLONE_FIRST, "upload"),
        Workload("upload-huge", "upload 1 × 1,000 MiB", _HUGE, _S5CMD_FIRST, "upload"),
        Workload(
            "capped",
            "4 clients, 2,500 × 16 KiB each, 1,000 reads/s",
            Dataset(2_500, 16 * KIB, in_folders),
            ("forestage-packs", "forestage", "s5cmd-h2", "rclone"),
            clients=4,
            reads_per_second=1000,
        ),
        Workload("warm", "100,000 files already there", _TINY, _SYNCING, "warm"),
        Workload("changed", "1% of 30,000 files changed", _SMALL, _SYNCING, "changed"),
        Workload(
            "million", "1,000,000 × 500 B", Dataset(1_000_000, 500, hashed), ("forestage",), watch_memory=True
        ),
    ]
}
