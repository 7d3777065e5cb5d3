import json

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from forestage import fetch
from forestage.cli.main import main
from forestage.errors import ForestageError
from forestage.planning.catalog import find_machine, machines
from forestage.planning.costs import monthly_costs
from forestage.planning.disks import GIB, Disk
from forestage.planning.plan import make_plan
from forestage.planning.prices import list_prices, load_prices
from forestage.planning.ssd import local_ssd
from forestage.storage.download import RANGE_BYTES


def plan(machine_type="", **options):
    return make_plan(machine_type=machine_type, **options).to_json()


def cost_lines(result):
    return {line["item"]: line["run"] for line in result["cost"]["lines"]}


def cli(line):
    return CliRunner().invoke(main, ["plan", *line.split()])


@pytest.mark.parametrize(
    ("gpu_type", "gpus", "machine", "given_gpus"),
    [
        ("L4", 0, "g2-standard-4", 1),
        ("nvidia-l4", 2, "g2-standard-24", 2),
        ("l4", 3, "g2-standard-48", 4),
        ("A100", 16, "a2-megagpu-16g", 16),
        ("A100 80GB", 2, "a2-ultragpu-2g", 2),
        ("h100", 8, "a3-highgpu-8g", 8),
        ("h100-mega", 1, "a3-megagpu-8g", 8),
        ("rtx-pro-6000", 1, "g4-standard-48", 1),
        ("tesla-t4", 2, "n1-standard-16", 2),
        ("v100", 8, "n1-standard-64", 8),
    ],
)
def test_gpus_choose_the_smallest_machine(gpu_type, gpus, machine, given_gpus):
    found = find_machine("", gpu_type, gpus)
    assert (found.name, found.gpus) == (machine, given_gpus)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"machine_type": ""}, "Give a machine type"),
        ({"machine_type": "g2-standard-9"}, "unknown machine type 'g2-standard-9'"),
        ({"machine_type": "g2-standard-32", "gpus": 2}, "has 1 x nvidia-l4.*Use g2-standard-24"),
        ({"gpu_type": "h100"}, "Use a3-highgpu-1g"),
        ({"machine_type": "", "gpu_type": "h100", "gpus": 16}, "at most 8"),
        ({"machine_type": "e2-medium", "gpus": 1}, "has no GPUs"),
        ({"machine_type": "n1-standard-8", "gpus": 1}, "name the GPU type"),
        ({"machine_type": "n1-standard-16", "gpu_type": "v100"}, "at most 12 vCPUs"),
        ({"machine_type": "n4-standard-8", "ssd": "raw-block"}, "no local SSD"),
        ({"disk_tier": "hihg"}, "Did you mean 'high'"),
        ({"nodes": 0}, "nodes must be"),
        ({"nodes": 2.5}, "whole number"),
        ({"hours": float("nan")}, "hours must be"),
        ({"node_price": -1}, "node_price must be"),
        ({"dataset_size": "lots"}, "not a size"),
        ({"dataset_size": "9" * 400}, "over the limit"),
        ({"output_size": "9" * 400}, "over the limit"),
        ({"boot_disk_size": "9" * 400 + "GB"}, "over the limit"),
        ({"dataset_size": "100TiB"}, "cannot fit on one node.*Shard"),
        ({"dataset_size": "1GB", "source": "gs://b/x"}, "not both"),
        ({"boot_disk_size": "5"}, "10 to 65,536 GiB"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(ForestageError, match=message):
        plan(**{"machine_type": "g2-standard-8", **options})


def test_usable_space_agrees_with_the_figures_that_autopilot_publishes():
    machine = find_machine("a2-highgpu-1g")
    assert [local_ssd(machine, n, "ephemeral").usable_bytes / GIB for n in (1, 2, 4, 8)] == [
        280,
        585,
        1220,
        2540,
    ]


@pytest.mark.parametrize(
    ("machine", "options", "count"),
    [
        ("n1-standard-8", {"dataset_size": "270GiB"}, 1),
        ("n1-standard-8", {"dataset_size": "300GiB"}, 2),
        ("n1-standard-8", {"dataset_size": "300GiB", "ssd": "raw-block"}, 1),
        ("n1-standard-8", {"dataset_size": "700GiB"}, 3),
        ("n1-standard-8", {"dataset_size": "1GiB", "files": 100_000_000}, 5),
        ("n2-standard-8", {"dataset_size": "700GiB"}, 4),
        ("n2-standard-64", {"dataset_size": "1GiB"}, 8),
        ("a3-highgpu-8g", {"dataset_size": "1GiB"}, 16),
    ],
)
def test_ssd_count(machine, options, count):
    assert plan(machine, **options)["local_ssd"]["count"] == count


def test_t4_rules_out_the_largest_ssd_count():
    assert plan("n1-standard-8", dataset_size="6TiB")["local_ssd"]["count"] == 24
    assert plan("n1-standard-8", dataset_size="6TiB", gpu_type="t4")["data_on"] == "data_disk"


@given(st.sampled_from([name for name, m in machines().items() if m.ssd_counts]), st.integers(1, 20000))
def test_data_fits_where_it_is_put_and_the_sharding_advice_works(machine, gib):
    result = plan(machine, dataset_size=f"{gib}GiB")
    if result["data_on"] == "local_ssd":
        assert result["local_ssd"]["count"] in result["machine"]["local_ssd_counts"]
        assert result["local_ssd"]["usable_bytes"] >= result["needed_bytes"]
        return
    assert result["data_disk"]["size_gib"] * GIB > result["needed_bytes"]
    assert "cannot fit" in result["notes"][-2]
    nodes = int(result["notes"][-1].split(" nodes")[0].split()[-1])
    places = [
        plan(machine, dataset_size=f"{gib}GiB", shard=True, nodes=n)["data_on"] for n in (nodes - 1, nodes)
    ]
    assert places == ["data_disk", "local_ssd"]


@pytest.mark.parametrize(
    ("disk_type", "iops", "throughput", "dollars"),
    [
        ("hyperdisk-ml", None, 24000, 2960),
        ("hyperdisk-ml", None, 400, 128),
        ("hyperdisk-balanced", 9000, 1640, 170),
        ("hyperdisk-balanced", 3000, 140, 80),
        ("hyperdisk-extreme", 100_000, None, 3325),
        ("pd-extreme", 20_000, None, 1425),
        ("pd-ssd", None, None, 170),
    ],
)
def test_a_month_of_1000_gib(disk_type, iops, throughput, dollars):
    disk = Disk(disk_type, 1000, iops, throughput, 0, 0, "")
    assert sum(price for *_, price in monthly_costs(disk, load_prices())) == pytest.approx(dollars)


def test_every_node_pays_for_its_copy_unless_sharded():
    options = {"nodes": 4, "hours": 73, "dataset_size": "100GiB", "files": 1_000_000}
    options |= {"bucket_location": "multi-region", "bucket_class": "nearline"}
    whole = plan("g2-standard-8", **options)
    assert cost_lines(whole) == pytest.approx(
        {
            "boot disk capacity": 4,
            "local SSD": 12,
            "GCS listing": 0.01,
            "GCS reads": 1.6,
            "GCS egress": 8,
            "GCS retrieval": 4,
        }
    )
    assert (whole["cost"]["run"], whole["cost"]["per_hour"]) == pytest.approx((29.61, 16 / 73))
    assert whole["cost"]["covers"] == "storage only"
    assert cost_lines(plan("g2-standard-8", shard=True, **options))["GCS egress"] == pytest.approx(2)


def test_a_node_price_is_counted_and_bundled_ssds_not_twice():
    result = plan("a3-highgpu-8g", nodes=2, hours=3, node_price=80)
    assert (cost_lines(result)["nodes"], cost_lines(result)["local SSD"]) == (480, 0)
    assert result["cost"]["covers"] == "nodes and storage"
    assert cost_lines(plan("g2-standard-8", hours=730, node_price=1))["local SSD"] == pytest.approx(30)


@pytest.mark.parametrize(
    ("machine", "options", "bound", "seconds"),
    [
        ("g2-standard-8", {"files": 100}, "disk", 102400 / 350),
        ("a3-highgpu-8g", {"files": 100, "download_speed": 2048}, "network", 50),
        ("a3-highgpu-8g", {"files": 1_000_000}, "files", 500),
        ("a3-highgpu-8g", {"files": 1_000_000, "nodes": 10}, "bucket request rate", 2000),
    ],
)
def test_prefetch_takes_as_long_as_its_slowest_bound(machine, options, bound, seconds):
    estimate = plan(machine, dataset_size="100GiB", **options)["prefetch"]
    assert (estimate["bound_by"], estimate["seconds"]) == (bound, pytest.approx(seconds))


def test_reads_are_counted_as_the_prefetch_makes_them(gcs, tmp_path):
    for name, size in {"large": RANGE_BYTES + 1, "small": 1, "other": 1}.items():
        gcs.put("b", f"train/{name}", bytes(size))
    fetch("gs://b/train", tmp_path)
    reads = [call for call in gcs.calls("read") if call.name.startswith("train/")]
    assert plan("g2-standard-8", source="gs://b/train")["dataset"]["reads"] == len(reads) == 4
    assert plan("g2-standard-8", dataset_size=str(15 * RANGE_BYTES), files=10)["dataset"]["reads"] == 20


def test_a_source_is_listed_but_only_after_the_other_checks(gcs):
    for name in ("train/a", "train/b/c", "train2/x"):
        gcs.put("b", name, bytes(5000))
    with pytest.raises(ForestageError, match="bucket location"):
        plan("g2-standard-8", source="gs://b/train", bucket_location="moon")
    assert not gcs.requests
    dataset = plan("g2-standard-8", source="gs://b/train")["dataset"]
    assert (dataset["bytes"], dataset["files"], dataset["files_assumed"]) == (10000, 2, False)


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_own_prices_lie_over_the_list(tmp_path, saved):
    (path := tmp_path / "ours.toml").write_bytes(saved("as_of = 2027-01-01\n[disks.local-ssd]\ngib = 0.04\n"))
    result = plan("g2-standard-8", hours=730, prices=path)
    assert cost_lines(result) == pytest.approx({"boot disk capacity": 10, "local SSD": 15})
    assert result["cost"]["prices"].startswith(f"{path} (2027-01-01), and for the rest list prices of 2026")


def test_the_printed_price_list_is_a_price_file(tmp_path):
    (path := tmp_path / "ours.toml").write_text(cli("--show-prices").stdout)
    assert path.read_text() == list_prices()
    assert load_prices(path)["disks"] == load_prices()["disks"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("disks.pd-sdd.gib = 1", "Did you mean 'disks.pd-ssd'"),
        ("disks.pd-ssd = 1", "Set disks.pd-ssd.gib"),
        ('disks.pd-ssd.gib = "0,17"', "must be a number"),
        ("disks.pd-ssd.gib = 0,17", "line 1"),
        ("disks.pd-ssd.gib = nan", "must be a number"),
        ("disks.pd-ssd.gib = -1", "must be a number"),
        ("hours_per_month = 0", "cannot be 0"),
        ("version = 2", "this release reads 1"),
        ("a = " + "[" * 5000, "Cannot read"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_prices_are_refused(tmp_path, text, message):
    (path := tmp_path / "ours.toml").write_text(text)
    with pytest.raises(ForestageError, match=message):
        load_prices(path)


def test_cli_prints_json_markdown_and_one_snippet():
    line = "--machine-type N4-standard-8 --disk-tier High --dataset-size 500GB"
    assert json.loads(cli(f"{line} --json").stdout)["boot_disk"]["type"] == "hyperdisk-balanced"
    assert "## Cost of 1 h: storage only" in cli(line).stdout
    storage_class = yaml.safe_load(cli(f"{line} --print storage-class").stdout)
    assert storage_class["metadata"]["name"] == "forestage-hyperdisk-balanced-10000-800"
    assert storage_class["parameters"] == {
        "type": "hyperdisk-balanced",
        "provisioned-iops-on-create": "10000",
        "provisioned-throughput-on-create": "800Mi",
    }
    refused = cli("--machine-type x9")
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "unknown machine type" in refused.stderr


def test_raw_block_switches_off_the_toolkit_preset():
    result = plan("a3-highgpu-8g", ssd="raw-block")
    [module] = yaml.safe_load(result["snippets"]["cluster_toolkit"])
    assert module["settings"]["local_ssd_count_ephemeral_storage"] == 0
    assert module["settings"]["local_ssd_count_nvme_block"] == 16
    assert result["job_params"]["cache"] == "local-pv"
