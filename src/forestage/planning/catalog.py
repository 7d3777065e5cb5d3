"""The machines of catalog.toml, found by name or by their GPUs."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from forestage.errors import ForestageError, unknown_name

_N1_VCPUS_PER_GPU = 8


@cache
def catalog() -> dict[str, Any]:
    return tomllib.loads(files("forestage.planning").joinpath("catalog.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Machine:
    name: str
    vcpus: int
    disk_types: tuple[str, ...]
    gpu_type: str
    gpus: float  # the smallest G4s hold part of one
    attaches_gpus: bool
    ssd_counts: tuple[int, ...]
    ssds_bundled: bool
    ssd_gib: int
    ssd_speed_each: tuple[int, ...]
    ssd_full_speed_vcpus: int
    gcloud_needs_count: bool
    speed_limits: Mapping[str, int]  # by disk type, where the machine's own limit is known
    unknown: str


def step_at(steps: Mapping[str, Any], position: int, default: Any = None) -> Any:
    """The entry that holds at `position`, in a table whose keys say where each entry starts."""
    reached = [start for start in steps if int(start) <= position]
    return steps[max(reached, key=int)] if reached else default


def one_of(what: str, text: str, known: Collection[str]) -> str:
    name = text.strip().lower().replace("_", "-")
    if name not in known:
        raise ForestageError(unknown_name(what, text.strip(), known))
    return name


def _members(family: Mapping[str, Any]) -> Iterator[Machine]:
    shaped = {f"{prefix}-{n}": n for prefix, sizes in family.get("shapes", {}).items() for n in sizes}
    for name, vcpus in (shaped | family.get("named", {})).items():
        limits = dict.fromkeys(("pd-standard", "pd-balanced", "pd-ssd"), family.get("pd_limit", {}))
        limits["hyperdisk-ml"] = family.get("ml_limit", {})
        bundled = family.get("ssds_bundled", False)
        yield Machine(
            name=name,
            vcpus=vcpus,
            disk_types=tuple(disk for disk, fewest in family["disks"].items() if vcpus >= fewest),
            gpu_type=family.get("gpu_type", ""),
            gpus=step_at(family.get("gpus", {}), vcpus, 0),
            attaches_gpus=family.get("attaches_gpus", False),
            ssd_counts=tuple(step_at(family.get("ssds", {}), vcpus, ())),
            ssds_bundled=bundled,
            ssd_gib=family.get("ssd_gib", catalog()["node"]["ssd_gib"]),
            ssd_speed_each=tuple(family.get("ssd_speed_each", ())),
            ssd_full_speed_vcpus=family.get("ssd_full_speed_vcpus", 0),
            gcloud_needs_count=family.get("gcloud_needs_count", not bundled),
            speed_limits={disk: step_at(steps, vcpus) for disk, steps in limits.items() if steps},
            unknown=family.get("unknown", ""),
        )


@cache
def machines() -> dict[str, Machine]:
    return {machine.name: machine for family in catalog()["families"] for machine in _members(family)}


def find_gpu_type(text: str) -> str:
    """GKE's name for a GPU that is spelled `nvidia-tesla-t4`, `T4`, `h100` or `A100 80GB`."""
    names = [*catalog()["attached_gpus"], *(m.gpu_type for m in machines().values() if m.gpu_type)]
    spellings = {_without_brand(name): name for name in names}
    for short, name in list(spellings.items()):
        model, _, memory = short.rpartition("-")
        if memory.endswith("gb"):
            spellings.setdefault(model, name)
    return spellings[one_of("GPU type", _without_brand("-".join(text.lower().split())), spellings)]


def _without_brand(name: str) -> str:
    return name.removeprefix("nvidia-").removeprefix("tesla-")


def find_machine(machine_type: str = "", gpu_type: str = "", gpus: int = 0) -> Machine:
    """The machine named, if it can give those GPUs; without a name, the smallest that can."""
    gpu_type = find_gpu_type(gpu_type) if gpu_type.strip() else ""
    if not machine_type.strip():
        if not gpu_type:
            raise ForestageError(
                "Give a machine type (--machine-type g2-standard-8), or a GPU type and the count on each "
                "node (--gpu-type l4 --gpus 2)."
            )
        return _smallest_with(gpu_type, gpus or 1)
    machine = machines()[one_of("machine type", machine_type, machines())]
    if not gpu_type and not gpus:
        return machine
    if machine.attaches_gpus and not gpu_type:
        raise ForestageError(
            f"{machine.name} has no GPUs of its own, so name the GPU type that is attached to it: "
            f"{', '.join(catalog()['attached_gpus'])}."
        )
    if machine.attaches_gpus and gpu_type in catalog()["attached_gpus"]:
        return _attach(machine, gpu_type, gpus or 1)
    wanted = gpu_type or machine.gpu_type
    if not wanted:
        raise ForestageError(f"{machine.name} has no GPUs. Ask for none, or use a GPU machine type.")
    if wanted != machine.gpu_type or gpus > max(machine.gpus, 1):
        has = f"{machine.gpus:g} x {machine.gpu_type}" if machine.gpus else "no GPUs of its own"
        fitting = _smallest_with(wanted, gpus or 1).name
        raise ForestageError(f"{machine.name} has {has}, not {gpus or 1} x {wanted}. Use {fitting}.")
    return machine


def _smallest_with(gpu_type: str, gpus: int) -> Machine:
    if gpu_type in catalog()["attached_gpus"]:
        host = machines()[f"n1-standard-{_N1_VCPUS_PER_GPU * _attached_count(gpu_type, gpus)}"]
        return _attach(host, gpu_type, gpus)
    family = {machine.name: machine for machine in machines().values() if machine.gpu_type == gpu_type}
    count = _next_count(gpu_type, gpus, [machine.gpus for machine in family.values()])
    return next(machine for machine in family.values() if machine.gpus == count)


def _attached_count(gpu_type: str, gpus: int) -> int:
    return int(_next_count(gpu_type, gpus, [int(n) for n in catalog()["attached_gpus"][gpu_type]["vcpus"]]))


def _next_count(gpu_type: str, gpus: int, counts: Collection[float]) -> float:
    if gpus > max(counts):
        raise ForestageError(
            f"A node holds at most {max(counts):g} x {gpu_type}, not {gpus}. GPUs are counted for each "
            "node: spread them over more nodes."
        )
    return min(count for count in counts if count >= gpus)


def _attach(machine: Machine, gpu_type: str, gpus: int) -> Machine:
    rules = catalog()["attached_gpus"][gpu_type]
    count = _attached_count(gpu_type, gpus)
    if machine.vcpus > (most := rules["vcpus"][str(count)]):
        raise ForestageError(
            f"{count} x {gpu_type} goes with at most {most} vCPUs, and {machine.name} has {machine.vcpus}. "
            "Use a smaller N1 machine, or more GPUs."
        )
    ssd_counts = tuple(n for n in machine.ssd_counts if n <= rules.get("most_ssds", n))
    return replace(machine, gpu_type=gpu_type, gpus=count, ssd_counts=ssd_counts)
