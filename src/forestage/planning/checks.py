"""The plan's checks, run on a job's parameters before anything is created."""

from collections.abc import Mapping
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.planning.catalog import Machine, catalog, find_machine, machines
from forestage.planning.disks import boot_disk_usable_bytes, data_disk, find_tier
from forestage.planning.request import DEFAULT_OUTPUT_SIZE, byte_count, whole_number
from forestage.planning.ssd import EPHEMERAL, RAW_BLOCK, fewest_ssds, overflow
from forestage.progress import log
from forestage.units import format_size


def check_job(params: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses a job that its machine_type cannot run. Returns parameters to lay over the job's own.

    `data_size` is what one pod holds, so a sharded job gives the size of its largest shard.
    """

    def text(name: str, default: str = "") -> str:
        return str(params.get(name) or default).strip()

    machine_type, disk_tier = text("machine_type"), text("disk_tier")
    cloud = text("cloud", "gke").lower()
    if cloud == "auto" and machine_type:
        return {}  # checked again once the cluster has been asked
    on_gke = cloud.startswith("gke")
    if disk_tier and not (machine_type and on_gke):
        raise ForestageError(
            "disk_tier needs cloud gke and a machine_type, as the disk that a tier means depends on the "
            'machine. Otherwise set data_volume: {"storage_class": "NAME", "size": "500Gi"}.'
        )
    if not (machine_type and on_gke):
        return {}

    gpus = whole_number("gpus", text("gpus", "0"), least=0)
    if "mig-" in text("gpu_resource"):
        gpus = min(gpus, 1)  # they are slices of a GPU
    if machine_type.lower().replace("_", "-") not in machines():
        raise ForestageError(
            f"{unknown_name('machine type', machine_type, machines())} To run on it unchecked, drop "
            "machine_type and put node.kubernetes.io/instance-type in node_selector."
        )
    # A job without GPUs may run on any node of the machine type, whatever GPU that has.
    machine = find_machine(machine_type, text("accelerator") if gpus else "", gpus)
    further: dict[str, Any] = {"machine_type": machine.name}
    if gpus:
        further["accelerator"] = machine.gpu_type
    tier = find_tier(disk_tier) if disk_tier else ""
    if params.get("data_volume"):
        return further

    data, output = byte_count(text("data_size", "0")), byte_count(text("output_size", DEFAULT_OUTPUT_SIZE))
    cache = text("cache", "emptydir").lower()
    if cache != "emptydir":
        if tier:
            raise ForestageError(
                f"disk_tier gives each pod a disk of its own, and cache {cache} shares the node's. Drop one."
            )
        _require_room(machine, data, output, RAW_BLOCK)
    elif not tier:
        _require_room(machine, data, output, EPHEMERAL)
    elif machine.ssds_bundled and fewest_ssds(machine, data + output, EPHEMERAL):
        log.info(f"{machine.name} comes with local SSD that holds the data, so disk_tier adds no disk.")
    else:
        further["data_volume"] = _data_volume(machine, tier, data + output)
    return further


def _require_room(machine: Machine, data: int, output: int, mode: str) -> None:
    if not machine.ssd_counts:
        # The pool may have a boot disk of any size, so this is no ground to refuse.
        boot_gib = catalog()["defaults"]["boot_gib"]
        if data + output > (room := boot_disk_usable_bytes(boot_gib)):
            log.warning(
                f"{machine.name} has no local SSD, and the job needs {format_size(data + output)}, where a "
                f"{boot_gib} GiB boot disk leaves {format_size(room)}. Unless the pool has a larger one, "
                "set disk_tier for a data disk."
            )
    elif not fewest_ssds(machine, data + output, mode):
        too_much = overflow(machine, data, output, mode)
        shard = f"split the data into {too_much.shards} or more parts with shard=true and more workers, or "
        raise ForestageError(
            f"{too_much.reason} Ways out: {shard if too_much.shards else ''}set disk_tier, with cache "
            "emptydir, for a data disk."
        )


def _data_volume(machine: Machine, tier: str, needed_bytes: int) -> dict[str, str]:
    disk = data_disk(machine, tier, needed_bytes)
    log.info(f"Each pod gets a {disk.size_gib:,} GiB {disk.type} disk. {disk.note}".strip())
    if not disk.stock_class:
        log.info(
            f"It needs the StorageClass {disk.storage_class}, which an administrator applies once: forestage "
            f"plan --machine-type {machine.name} --disk-tier {tier} --dataset-size {needed_bytes} "
            "--output-size 0 --print storage-class | kubectl apply -f -"
        )
    return disk.as_volume()
