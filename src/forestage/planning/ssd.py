"""How many local SSDs a dataset needs, in a count that the machine allows."""

import math
from dataclasses import dataclass

from forestage.planning.catalog import Machine, catalog, step_at
from forestage.planning.disks import GIB
from forestage.units import format_size

EPHEMERAL, RAW_BLOCK = "ephemeral", "raw-block"


@dataclass(frozen=True)
class LocalSsd:
    mode: str
    count: int
    size_gib: int
    usable_bytes: int
    read_speed: int  # MiB/s
    write_speed: int


def local_ssd(machine: Machine, count: int, mode: str) -> LocalSsd:
    node = catalog()["node"]
    size_gib = count * machine.ssd_gib
    usable_gib = size_gib * (1 - node["formatting"])
    if mode == EPHEMERAL:
        usable_gib -= size_gib * node["eviction"] + step_at(node["ssd_reserved_gib"], count)
    read, write = [count * each for each in machine.ssd_speed_each] or step_at(node["ssd_speeds"], count)
    return LocalSsd(mode, count, size_gib, round(usable_gib * GIB), read, write)


def fewest_ssds(machine: Machine, needed_bytes: int, mode: str) -> LocalSsd | None:
    choices = (local_ssd(machine, count, mode) for count in machine.ssd_counts)
    return next((ssd for ssd in choices if ssd.usable_bytes >= needed_bytes), None)


@dataclass(frozen=True)
class Overflow:
    """Why the data cannot fit on a machine's SSDs."""

    reason: str
    shards: int | None  # parts of this data that would fit; None where the outputs alone are too large


def overflow(machine: Machine, data_bytes: int, output_bytes: int, mode: str) -> Overflow:
    largest = local_ssd(machine, machine.ssd_counts[-1], mode)
    room = largest.usable_bytes - output_bytes
    return Overflow(
        f"{format_size(data_bytes)} of data and {format_size(output_bytes)} of output cannot fit on local "
        f"SSD: {machine.name} takes at most {largest.count} x {machine.ssd_gib} GiB, of which "
        f"{format_size(largest.usable_bytes)} is usable.",
        math.ceil(data_bytes / room) if room > 0 else None,
    )
