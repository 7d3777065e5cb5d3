"""The disks of one node, and which of them holds the data."""

import math
from dataclasses import dataclass

from forestage.errors import ForestageError
from forestage.planning.catalog import Machine, catalog, one_of
from forestage.planning.dataset import Dataset
from forestage.planning.disks import GIB, Disk, boot_disk, data_disk, find_tier
from forestage.planning.request import DEFAULT_OUTPUT_SIZE, Request, byte_count
from forestage.planning.ssd import EPHEMERAL, RAW_BLOCK, LocalSsd, fewest_ssds, local_ssd, overflow


@dataclass(frozen=True)
class Layout:
    tier: str
    needed_bytes: int
    boot_disk: Disk
    data_disk: Disk  # what the tier would give, also when the data is on SSD
    local_ssd: LocalSsd | None  # bundled SSDs are there even when the data is not on them
    data_on_ssd: bool
    notes: list[str]

    @property
    def data_store(self) -> Disk | LocalSsd:
        return self.local_ssd if self.local_ssd and self.data_on_ssd else self.data_disk


def lay_out(request: Request, machine: Machine, dataset: Dataset | None) -> Layout:
    tier = find_tier(request.disk_tier)
    asked = one_of("SSD mode", request.ssd or EPHEMERAL, (EPHEMERAL, RAW_BLOCK, "none"))
    mode = RAW_BLOCK if asked == RAW_BLOCK else EPHEMERAL
    if asked == RAW_BLOCK and not machine.ssd_counts:
        raise ForestageError(
            f"The catalogue has no local SSD for {machine.name}, so it has no raw block mode."
        )
    data = dataset.node_disk_bytes if dataset else 0
    output = byte_count(request.output_size or DEFAULT_OUTPUT_SIZE)
    boot = boot_disk(machine, tier, _boot_gib(request.boot_disk_size), request.disk_type)
    disk = data_disk(machine, tier, data + output, request.data_disk_type)

    wants_ssd = bool(machine.ssd_counts) and asked != "none" and not request.data_disk_type
    ssd = fewest_ssds(machine, data + output, mode) if wants_ssd else None
    notes = [boot.note, "" if ssd else disk.note]
    if wants_ssd and not ssd:
        too_much = overflow(machine, data, output, mode)
        notes.append(f"{too_much.reason} This plan uses a data disk.")
        if dataset and too_much.shards:
            nodes = too_much.shards * dataset.shards
            notes.append(f"The other way out is sharding: with --shard, the SSDs of {nodes} nodes hold it.")
    if ssd and mode == RAW_BLOCK:
        notes.append("Raw block SSDs need `forestage render node-ssd` applied, and jobs with cache local-pv.")
    attached = ssd or (local_ssd(machine, machine.ssd_counts[0], mode) if machine.ssds_bundled else None)
    notes = [note for note in dict.fromkeys(notes) if note]
    return Layout(tier, data + output, boot, disk, attached, ssd is not None, notes)


def _boot_gib(size: str) -> int:
    if not size:
        return int(catalog()["defaults"]["boot_gib"])
    # A bare number is GiB here, as it is for gcloud's --disk-size.
    return int(size) if size.strip().isdecimal() else math.ceil(byte_count(size) / GIB)
