"""How long a prefetch takes: the slowest of the things that bound it."""

from dataclasses import dataclass

from forestage.planning.catalog import catalog
from forestage.planning.dataset import Dataset
from forestage.planning.disks import MIB


@dataclass(frozen=True)
class Bound:
    name: str
    seconds: float
    assumption: str


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bound_by: str
    bounds: list[Bound]


def estimate_prefetch(dataset: Dataset, write_speed: int, download_speed: float) -> Estimate:
    assumed = catalog()["assumptions"]
    download_speed = download_speed or assumed["download_speed"]
    file_rate, read_rate = assumed["files_per_second"], catalog()["bucket"]["reads_per_second"]
    node_mib, requests = dataset.bytes / dataset.shards / MIB, dataset.copies * dataset.reads
    bounds = [
        Bound("disk", node_mib / write_speed, f"writes {write_speed:,} MiB/s"),
        Bound("network", node_mib / download_speed, f"{download_speed:,g} MiB/s to each node (assumed)"),
        Bound("files", dataset.files / dataset.shards / file_rate, f"{file_rate:,}/s on each node (assumed)"),
        Bound(
            "bucket request rate",
            requests / read_rate,
            f"{requests:,} reads by all nodes, at a bucket's starting {read_rate:,}/s",
        ),
    ]
    slowest = max(bounds, key=lambda bound: bound.seconds)
    return Estimate(slowest.seconds, slowest.name, bounds)
