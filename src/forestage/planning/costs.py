"""What a run costs, line by line."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from forestage.planning.catalog import Machine, catalog, one_of
from forestage.planning.dataset import Dataset
from forestage.planning.disks import GIB, Disk
from forestage.planning.layout import Layout
from forestage.planning.prices import Prices
from forestage.planning.request import Request


@dataclass(frozen=True)
class Line:
    item: str
    quantity: str
    per_hour: float | None  # None for what is paid once
    run: float


@dataclass(frozen=True)
class Cost:
    covers: str
    currency: str
    prices: str
    per_hour: float
    run: float
    lines: list[Line]


def bucket_location(request: Request, prices: Prices) -> str:
    return one_of("bucket location", request.bucket_location or "same-region", prices["bucket"])


def bucket_class(request: Request, prices: Prices) -> str:
    return one_of("bucket class", request.bucket_class or "standard", prices["retrieval"])


def monthly_costs(disk: Disk, prices: Prices) -> Iterator[tuple[str, str, float]]:
    """Each thing that one disk is billed for: its name, its amount, and its price for a month."""
    rates = prices["disks"][disk.type]
    yield "capacity", f"{disk.size_gib:,} GiB {disk.type}", disk.size_gib * rates["gib"]
    for name, unit, amount in (
        ("IOPS", "IOPS", disk.provisioned_iops),
        ("throughput", "MiB/s", disk.provisioned_throughput),
    ):
        if amount:
            free = rates.get(f"free_{name.lower()}", 0)
            quantity = f"{amount:,} {unit}" + (f", {free:,} free" if free else "")
            yield name, quantity, max(amount - free, 0) * rates[name.lower()]


def price_run(
    request: Request, machine: Machine, layout: Layout, dataset: Dataset | None, prices: Prices
) -> Cost:
    lines = [
        Line(
            item,
            f"{request.nodes:,} x {quantity}",
            request.nodes * rate,
            request.nodes * rate * request.hours,
        )
        for item, quantity, rate in _hourly(request, machine, layout, prices)
    ]
    location, storage_class = bucket_location(request, prices), bucket_class(request, prices)
    if dataset:
        lines += _once(dataset, location, storage_class, prices)
    return Cost(
        covers="nodes and storage" if request.node_price else "storage only",
        currency="USD",
        prices=prices["origin"],
        per_hour=sum(line.per_hour or 0 for line in lines),
        run=sum(line.run for line in lines),
        lines=lines,
    )


def _hourly(
    request: Request, machine: Machine, layout: Layout, prices: Prices
) -> Iterator[tuple[str, str, float]]:
    month = prices["hours_per_month"]
    if request.node_price:
        yield "nodes", machine.name, request.node_price
    disks = {"boot disk": layout.boot_disk} | ({} if layout.data_on_ssd else {"data disk": layout.data_disk})
    for use, disk in disks.items():
        for part, quantity, price in monthly_costs(disk, prices):
            yield f"{use} {part}", quantity, price / month
    if ssd := layout.local_ssd:
        if machine.ssds_bundled and request.node_price:
            yield "local SSD", f"{ssd.size_gib:,} GiB, in the node price", 0.0
        else:
            yield (
                "local SSD",
                f"{ssd.size_gib:,} GiB",
                ssd.size_gib * prices["disks"]["local-ssd"]["gib"] / month,
            )


def _once(dataset: Dataset, location: str, storage_class: str, prices: Prices) -> Iterator[Line]:
    rates = prices["bucket"][location]
    pages = math.ceil(dataset.files / catalog()["bucket"]["names_per_page"])
    reads, gib = dataset.copies * dataset.reads, dataset.copies * dataset.bytes / GIB
    yield Line("GCS listing", f"{pages:,} class A operations", None, pages / 1000 * rates["class_a"])
    yield Line("GCS reads", f"{reads:,} class B operations", None, reads / 1000 * rates["class_b"])
    yield Line("GCS egress", f"{gib:,.1f} GiB, {location}", None, gib * rates["egress"])
    if retrieval := prices["retrieval"][storage_class]:
        yield Line("GCS retrieval", f"{gib:,.1f} GiB, {storage_class}", None, gib * retrieval)
