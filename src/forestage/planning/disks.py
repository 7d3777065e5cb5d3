"""Which network disk a tier means on a machine, and how fast it is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forestage.errors import ForestageError
from forestage.planning.catalog import Machine, catalog, one_of

GIB = 1024**3
MIB = 1024**2
DEFAULT_TIER = "medium"
_BALANCED = "hyperdisk-balanced"


@dataclass(frozen=True)
class Disk:
    type: str
    size_gib: int
    provisioned_iops: int | None
    provisioned_throughput: int | None  # MiB/s, as are the speeds
    read_speed: int
    write_speed: int
    note: str  # why this is not what the tier means elsewhere

    @property
    def storage_class(self) -> str:
        return self.stock_class or self.own_class

    @property
    def own_class(self) -> str:
        """Named for its settings, as those of a StorageClass cannot be edited."""
        settings = [str(value) for value in (self.provisioned_iops, self.provisioned_throughput) if value]
        return "-".join(["forestage", self.type, *settings])

    @property
    def stock_class(self) -> str:
        return str(_rules(self.type).get("stock_class", ""))

    def as_volume(self) -> dict[str, str]:
        """As a job's `data_volume` parameter."""
        return {"storage_class": self.storage_class, "size": f"{self.size_gib}Gi"}


def find_tier(text: str) -> str:
    return one_of("disk tier", text.strip() or DEFAULT_TIER, catalog()["tiers"])


def boot_disk(machine: Machine, tier: str, size_gib: int, disk_type: str = "") -> Disk:
    if not disk_type.strip():
        return _provision(machine, tier, size_gib, *_for_tier(machine, tier, "boot disk"))
    bootable = [name for name in machine.disk_types if _rules(name).get("boots")]
    return _provision(machine, tier, size_gib, _explicit(machine, disk_type, bootable, "boot disk"))


def data_disk(machine: Machine, tier: str, needed_bytes: int, disk_type: str = "") -> Disk:
    """A disk that holds `needed_bytes` once it is formatted."""
    extreme = [name for name in ("hyperdisk-extreme", "pd-extreme") if name in machine.disk_types]
    if disk_type.strip():
        chosen, note = _explicit(machine, disk_type, list(machine.disk_types), "data disk"), ""
    elif extreme and catalog()["tiers"][tier].get("extreme"):
        chosen, note = extreme[0], ""
    else:
        chosen, note = _for_tier(machine, tier, "data disk")
    size_gib = math.ceil(needed_bytes / GIB / (1 - catalog()["node"]["formatting"]))
    least, most = _rules(chosen)["size"]
    if size_gib > most:
        raise ForestageError(
            f"The data cannot fit on one node: it needs {size_gib:,} GiB, and a {chosen} disk holds at most "
            f"{most:,} GiB. Shard it over {math.ceil(size_gib / most)} times as many nodes or more."
        )
    return _provision(machine, tier, max(size_gib, least, catalog()["defaults"]["least_gib"]), chosen, note)


def boot_disk_usable_bytes(size_gib: int) -> int:
    """What GKE leaves to pods."""
    node = catalog()["node"]
    reserved = min(rule["share"] * size_gib + rule["gib"] for rule in node["boot_reserved"])
    return int((size_gib * (1 - node["eviction"]) - reserved) * GIB)


def _rules(disk_type: str) -> dict[str, Any]:
    rules: dict[str, Any] = catalog()["disks"][disk_type]
    return rules


def _for_tier(machine: Machine, tier: str, use: str) -> tuple[str, str]:
    if _BALANCED in machine.disk_types:
        return _BALANCED, ""
    settings = catalog()["tiers"][tier]
    usual = settings["persistent"]
    if usual not in machine.disk_types:
        return "pd-balanced", f"Tier {tier} moves up to pd-balanced: {machine.name} does not take {usual}."
    if settings.get("extreme"):
        why = "boots from nothing faster" if use == "boot disk" else "takes no Extreme disk"
        return usual, f"Tier {tier} gets a {usual} {use}, as high does: {machine.name} {why}."
    return usual, ""


def _explicit(machine: Machine, text: str, fitting: list[str], use: str) -> str:
    try:
        disk_type = one_of("disk type", text, catalog()["disks"])
    except ForestageError as error:
        problem = str(error).partition(" Known: ")[0]
    else:
        if disk_type in fitting:
            return disk_type
        problem = f"{machine.name} does not take {disk_type}."
        if disk_type in machine.disk_types:
            problem = f"{disk_type} cannot be a boot disk; it is for data only (--data-disk-type)."
    raise ForestageError(f"{problem} The {use} of {machine.name} can be: {', '.join(fitting)}.")


def _within(wanted: float, limits: Mapping[str, float], size_gib: int) -> int:
    least = math.ceil(max(limits["least"], limits["least_per_gib"] * size_gib))
    most = min(limits["most"], limits.get("most_per_gib", math.inf) * size_gib)
    return int(min(max(wanted, least), most))


def _provision(machine: Machine, tier: str, size_gib: int, disk_type: str, note: str = "") -> Disk:
    rules, wanted = _rules(disk_type), catalog()["tiers"][tier]
    smallest, largest = rules["size"]
    if not smallest <= size_gib <= largest:
        raise ForestageError(f"A {disk_type} disk has {smallest} to {largest:,} GiB, not {size_gib:,}.")
    # Speed is billed whether or not the machine can use it, so none is bought past a known limit.
    speed = machine.speed_limits.get(disk_type, math.inf)
    iops = throughput = None
    if "speed" in rules:
        speed = min(speed, rules["speed"]["base"] + rules["speed"]["per_gib"] * size_gib)
    if "iops" in rules:
        iops = _within(wanted["iops"], rules["iops"], size_gib)
        speed = min(speed, iops * rules["iops"]["throughput_each"])
    if "throughput" in rules:
        throughput = _within(min(wanted["throughput"], speed), rules["throughput"], size_gib)
        speed = min(speed, throughput)
    read, write = (int(min(speed, rules.get("most", {}).get(way, speed))) for way in ("read", "write"))
    return Disk(disk_type, size_gib, iops, throughput, read, write, note)
