"""Every machine x tier, against Google's rules as written out here, apart from the catalogue."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.errors import ForestageError
from forestage.planning.catalog import find_machine, machines
from forestage.planning.disks import GIB, boot_disk, boot_disk_usable_bytes, data_disk
from forestage.planning.plan import make_plan

TIERS = ["low", "medium", "high", "ultra", "best"]
BOOTABLE = {"pd-standard", "pd-balanced", "pd-ssd", "hyperdisk-balanced"}
TYPES = [
    "pd-standard",
    "pd-balanced",
    "pd-ssd",
    "pd-extreme",
    "hyperdisk-balanced",
    "hyperdisk-extreme",
    "hyperdisk-ml",
    "hyperdisk-throughput",
]
# For each of TYPES, the fewest vCPUs that it needs; - is never.
SUPPORT = {
    "e2 n1 c2d": "0 0 0 -  - -   - -",
    "n2": "0 0 0 64 - 80  - 0",
    "n2d": "0 0 0 -  - -   - 0",
    "c3": "- 0 0 -  0 88  0 0",
    "c3d": "- 0 0 -  0 60  0 0",
    "c4 g4": "- - - -  0 96  0 0",
    "c4a c4d": "- - - -  0 64  0 0",
    "n4 n4d": "- - - -  0 -   0 0",
    "g2": "- 0 0 -  - -   0 0",
    "a2": "0 0 0 -  - -   0 -",
    "a3": "- 0 0 -  0 104 0 0",
    "a3-ultragpu a4 a4x": "- - - -  0 0   0 -",
}


def supported(machine):
    series = "a3-ultragpu" if machine.name.startswith("a3-ultra") else machine.name.split("-")[0]
    [row] = [row for names, row in SUPPORT.items() if series in names.split()]
    fewest = zip(TYPES, row.split(), strict=True)
    return {name for name, vcpus in fewest if vcpus != "-" and machine.vcpus >= int(vcpus)}


def assert_legal(disk):
    x, iops, throughput = disk.size_gib, disk.provisioned_iops, disk.provisioned_throughput
    match disk.type:
        case "hyperdisk-balanced":
            assert 3000 <= iops <= min(500 * x, 160_000) and 140 <= throughput <= min(2400, iops / 4)
        case "hyperdisk-extreme":
            assert x >= 64 and 2 * x <= iops <= min(1200 * x, 350_000) and throughput is None
        case "pd-extreme":
            assert x >= 500 and 2500 <= iops <= 120_000 and throughput is None
        case "hyperdisk-ml":
            assert max(400, 0.12 * x) <= throughput <= 1600 * x and iops is None
        case "hyperdisk-throughput":
            assert 2048 <= x <= 32768 and iops is None
            assert max(20, 5 * x / 1024) <= throughput <= min(2400, 90 * x / 1024)
        case _:
            assert iops is None and throughput is None


def assert_tiers_hold(machine, gib):
    boots = [boot_disk(machine, tier, gib) for tier in TIERS]
    datas = [data_disk(machine, tier, gib * GIB) for tier in TIERS]
    assert {disk.type for disk in boots} <= BOOTABLE
    assert all(disk.size_gib > gib for disk in datas)
    for disks in (boots, datas):
        assert {disk.type for disk in disks} <= supported(machine)
        for disk in disks:
            assert_legal(disk)
        for lower, higher in pairwise(disks):
            assert higher.read_speed >= lower.read_speed, (machine.name, lower, higher)
            assert higher.write_speed >= lower.write_speed, (machine.name, lower, higher)
            assert (higher.provisioned_iops or 0) >= (lower.provisioned_iops or 0)


@pytest.mark.parametrize("gib", [10, 100, 2000, 64000])
def test_every_machine_and_tier_is_supported_bootable_and_never_slower(gib):
    assert len(machines()) > 300
    for machine in machines().values():
        assert set(machine.disk_types) == supported(machine), machine.name
        assert_tiers_hold(machine, gib)


@given(st.sampled_from(list(machines().values())), st.integers(10, 64000))
def test_tiers_hold_at_any_size(machine, gib):
    assert_tiers_hold(machine, gib)


@given(st.sampled_from(TYPES), st.sampled_from(TIERS), st.integers(1, 32000))
def test_an_explicit_data_disk_is_provisioned_within_its_limits(disk_type, tier, gib):
    machine = find_machine("n2-standard-80" if disk_type.startswith("pd") else "a3-highgpu-8g")
    assert_legal(data_disk(machine, tier, gib * GIB, disk_type))


def test_every_machine_makes_a_whole_plan():
    for name in machines():
        assert name in make_plan(machine_type=name, dataset_size="1TB", disk_tier="best").snippets["gcloud"]


@pytest.mark.parametrize(
    ("machine", "types"),
    [
        ("n1-standard-8", ["pd-standard", "pd-balanced", "pd-ssd", "pd-ssd", "pd-ssd"]),
        ("n2-standard-64", ["pd-standard", "pd-balanced", "pd-ssd", "pd-ssd", "pd-ssd"]),
        ("g2-standard-8", ["pd-balanced", "pd-balanced", "pd-ssd", "pd-ssd", "pd-ssd"]),
        ("a3-highgpu-8g", ["hyperdisk-balanced"] * 5),
        ("a3-megagpu-8g", ["hyperdisk-balanced"] * 5),
    ],
)
def test_boot_disk_of_each_tier(machine, types):
    assert [boot_disk(find_machine(machine), tier, 100).type for tier in TIERS] == types


@pytest.mark.parametrize(
    ("machine", "disk_type"),
    [
        ("n2-standard-64", "pd-extreme"),
        ("n2-standard-80", "hyperdisk-extreme"),
        ("a3-highgpu-2g", "hyperdisk-balanced"),
        ("a3-highgpu-4g", "hyperdisk-extreme"),
        ("a2-highgpu-1g", "pd-ssd"),
    ],
)
def test_data_disk_of_the_best_tier(machine, disk_type):
    assert data_disk(find_machine(machine), "best", GIB).type == disk_type


def test_a_tier_that_moves_says_why():
    notes = make_plan(machine_type="g2-standard-8", disk_tier="low").layout.notes
    assert notes == ["Tier low moves up to pd-balanced: g2-standard-8 does not take pd-standard."]


@pytest.mark.parametrize(
    ("machine", "disk_type", "message"),
    [
        ("g2-standard-8", "pd-standard", "does not take pd-standard.*can be: pd-balanced, pd-ssd.$"),
        ("a3-ultragpu-8g", "pd-ssd", "can be: hyperdisk-balanced.$"),
        ("a3-highgpu-8g", "hyperdisk-ml", "cannot be a boot disk.*--data-disk-type"),
        ("n2-standard-64", "pd-extreme", "cannot be a boot disk"),
        ("g2-standard-8", "pd-sdd", "Did you mean 'pd-ssd'.*can be: pd-balanced, pd-ssd.$"),
    ],
)
def test_a_boot_disk_that_does_not_fit_is_refused_with_those_that_do(machine, disk_type, message):
    with pytest.raises(ForestageError, match=message):
        make_plan(machine_type=machine, disk_type=disk_type)


def test_room_on_a_boot_disk():
    assert [round(boot_disk_usable_bytes(gib) / GIB) for gib in (20, 100, 1000)] == [8, 49, 800]
