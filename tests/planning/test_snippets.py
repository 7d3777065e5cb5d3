"""What a plan prints to paste, read by the real tools, offline."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from forestage.planning.catalog import machines
from forestage.planning.plan import make_plan

pytestmark = pytest.mark.slow

GCLOUD = Path(__file__).parents[2] / ".tools" / "gcloud"
QUIET = {
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
    "CLOUDSDK_CORE_DISABLE_FILE_LOGGING": "true",
    "CLOUDSDK_SURVEY_DISABLE_PROMPTS": "true",
}


@pytest.fixture(scope="module")
def plans():
    with_gpus = [machine.name for machine in machines().values() if machine.gpus]
    asked = [{"machine_type": name} for name in [*with_gpus, "n2-standard-8", "c3-standard-8-lssd"]]
    asked += [{"gpu_type": "t4", "gpus": 2}]
    asked += [
        options | {"ssd": "raw-block"} for options in asked if options != {"machine_type": "g4-standard-6"}
    ]
    asked += [{"machine_type": "n4-standard-8", "disk_tier": "best"}, {"machine_type": "e2-medium"}]
    return [make_plan(nodes=3, dataset_size="200GB", boot_disk_size="150", **options) for options in asked]


def parse_with_gcloud(commands, home):
    sdk = (GCLOUD / "bin" / "gcloud").resolve().parents[1]
    result = subprocess.run(
        [GCLOUD / "bin" / "python", Path(__file__).with_name("gcloud_parser.py"), sdk / "lib"],
        input=json.dumps([shlex.split(command.replace("\\\n", ""))[1:] for command in commands]),
        env={"HOME": str(home), "CLOUDSDK_CONFIG": str(home), **QUIET},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.skipif(not GCLOUD.exists(), reason="needs gcloud in .tools/gcloud: see docs/planning.md")
def test_gcloud_reads_each_command_as_the_plan_means_it(plans, tmp_path):
    commands = [plan.snippets["gcloud"] for plan in plans]
    wrong = [commands[0].replace("--disk-type", "--disk-kind"), commands[0].replace(" count=", " disks=")]
    *parsed, wrong_flag, wrong_key = parse_with_gcloud(commands + wrong, tmp_path)
    assert (wrong_flag, wrong_key) == (None, None)
    for plan, flags in zip(plans, parsed, strict=True):
        assert flags, plan.snippets["gcloud"]
        machine, boot, ssd = plan.machine, plan.layout.boot_disk, plan.layout.local_ssd
        assert (flags["--machine-type"], flags["--num-nodes"]) == (machine.name, 3)
        assert (flags["--disk-type"], flags["--disk-size"]) == (boot.type, 150 * 1024**3)
        assert flags.get("--boot-disk-provisioned-iops") == boot.provisioned_iops
        assert flags.get("--boot-disk-provisioned-throughput") == boot.provisioned_throughput
        assert flags.get("--accelerator", {}).get("type", "") == machine.gpu_type
        ssd_flags = {flag: value for flag, value in flags.items() if "ssd" in flag}
        if ssd is None:
            assert not ssd_flags
            continue
        flag = "--local-nvme-ssd-block" if ssd.mode == "raw-block" else "--ephemeral-storage-local-ssd"
        counts_itself = machine.name.startswith(("a3", "a4", "c3"))
        assert list(ssd_flags) == [flag]
        assert (ssd_flags[flag] or None) == (None if counts_itself else {"count": ssd.count})


@pytest.mark.skipif(not shutil.which("terraform"), reason="needs terraform")
def test_terraform_finds_each_block_well_formed(plans, tmp_path):
    (tmp_path / "pools.tf").write_text("\n".join(plan.snippets["terraform"] for plan in plans))
    command = [shutil.which("terraform"), "fmt", "-check", "-diff", tmp_path]
    result = subprocess.run(command, env={"CHECKPOINT_DISABLE": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
