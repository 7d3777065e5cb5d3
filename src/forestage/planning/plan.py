"""The disks, local SSDs, cost and prefetch time of a run, before anything is created."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from forestage.formats import Format
from forestage.planning.catalog import Machine, catalog, find_machine
from forestage.planning.costs import Cost, bucket_class, price_run
from forestage.planning.dataset import Dataset, measure
from forestage.planning.disks import GIB
from forestage.planning.estimate import Estimate, estimate_prefetch
from forestage.planning.layout import Layout, lay_out
from forestage.planning.prices import Prices, load_prices
from forestage.planning.request import Request
from forestage.planning.snippets import snippets
from forestage.planning.ssd import RAW_BLOCK
from forestage.planning.summary import to_markdown

FORMAT = Format("plan", 1)


@dataclass(frozen=True)
class Plan:
    request: Request
    machine: Machine
    dataset: Dataset | None
    layout: Layout
    cost: Cost
    prefetch: Estimate | None
    unknowns: list[str]

    @property
    def snippets(self) -> dict[str, str]:
        return snippets(self.machine, self.layout, self.request.nodes)

    @property
    def job_params(self) -> dict[str, Any]:
        """What a job needs in order to use these disks."""
        params: dict[str, Any] = {"machine_type": self.machine.name}
        ssd, disk = self.layout.local_ssd, self.layout.data_disk
        if self.machine.gpus:
            params["accelerator"] = self.machine.gpu_type
        if not self.layout.data_on_ssd:
            params["data_volume"] = disk.as_volume()
        elif ssd and ssd.mode == RAW_BLOCK:
            params["cache"] = "local-pv"
        return params | ({"shard": True} if self.request.shard else {})

    def to_json(self) -> dict[str, Any]:
        machine, layout = self.machine, self.layout
        return {
            "format": f"forestage.{FORMAT.name}",
            "version": FORMAT.version,
            "machine": {
                "type": machine.name,
                "vcpus": machine.vcpus,
                "gpu_type": machine.gpu_type or None,
                "gpus": machine.gpus,
                "disk_types": list(machine.disk_types),
                "local_ssd_counts": list(machine.ssd_counts),
            },
            "nodes": self.request.nodes,
            "hours": self.request.hours,
            "disk_tier": layout.tier,
            "dataset": self.dataset and asdict(self.dataset),
            "needed_bytes": layout.needed_bytes,
            "data_on": "local_ssd" if layout.data_on_ssd else "data_disk",
            "boot_disk": asdict(layout.boot_disk),
            "data_disk": asdict(layout.data_disk) | {"storage_class": layout.data_disk.storage_class},
            "local_ssd": layout.local_ssd and asdict(layout.local_ssd),
            "cost": asdict(self.cost),
            "prefetch": self.prefetch and asdict(self.prefetch),
            "notes": layout.notes,
            "unknowns": self.unknowns,
            "job_params": self.job_params,
            "snippets": self.snippets,
        }

    def to_markdown(self) -> str:
        return to_markdown(self.to_json())

    def _repr_markdown_(self) -> str:
        return self.to_markdown()


def make_plan(**options: Any) -> Plan:
    """Plans a run. The options are the fields of `Request`, as in `make_plan(gpu_type="h100", gpus=8)`."""
    request = Request(**options)
    machine = find_machine(request.machine_type, request.gpu_type, request.gpus)
    prices = load_prices(request.prices)
    # A listing can take minutes, so every mistake that needs no dataset is found before it.
    price_run(request, machine, lay_out(request, machine, None), None, prices)
    dataset = measure(request)
    layout = lay_out(request, machine, dataset)
    write_speed = layout.data_store.write_speed
    return Plan(
        request=request,
        machine=machine,
        dataset=dataset,
        layout=layout,
        cost=price_run(request, machine, layout, dataset, prices),
        prefetch=estimate_prefetch(dataset, write_speed, request.download_speed) if dataset else None,
        unknowns=[
            *_unknown_costs(request, machine, dataset, prices),
            *_unknown_speeds(machine, layout),
            f"The catalogue is of {catalog()['as_of']}. Quota, stock in your zone, and the reservations and "
            "networks that the largest GPU machines need are not checked.",
        ],
    )


def _unknown_costs(
    request: Request, machine: Machine, dataset: Dataset | None, prices: Prices
) -> Iterator[str]:
    if not request.node_price:
        yield "The price of the nodes and their GPUs, usually most of the bill (--node-price)."
    elif machine.ssds_bundled:
        yield "Whether your node price includes the bundled SSDs: it is assumed to."
    if not dataset:
        yield "The dataset, so there is no GCS cost or prefetch time (--dataset-size or --source)."
        return
    if dataset.files_assumed:
        yield f"The number of files: {dataset.files:,} are assumed, and requests follow from that (--files)."
    if not request.bucket_location:
        egress = dataset.copies * dataset.bytes / GIB * prices["bucket"]["multi-region"]["egress"]
        yield (
            "Where the bucket is: the cluster's region is assumed. From the US multi-region, egress would "
            f"add ${egress:,.2f} to each run (--bucket-location)."
        )
    if bucket_class(request, prices) != "standard":
        yield "The higher price of operations on this storage class: they are counted as on Standard."
    yield "The cost of keeping the dataset and of storing the results, and any Spot or committed discount."


def _unknown_speeds(machine: Machine, layout: Layout) -> Iterator[str]:
    if machine.unknown:
        yield machine.unknown
    if layout.data_on_ssd and machine.vcpus < machine.ssd_full_speed_vcpus:
        yield f"How far the SSDs fall short of these speeds, which need {machine.ssd_full_speed_vcpus} vCPUs."
    disks = [layout.boot_disk] if layout.data_on_ssd else [layout.boot_disk, layout.data_disk]
    if unlimited := sorted({disk.type for disk in disks} - set(machine.speed_limits)):
        yield f"The machine's own limit on {' and '.join(unlimited)}, which may be below the speed shown."
