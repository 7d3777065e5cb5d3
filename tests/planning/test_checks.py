import logging
import shlex

import pytest
import yaml
from click.testing import CliRunner

from forestage.cli.main import main
from forestage.errors import ForestageError
from forestage.planning.checks import check_job
from forestage.planning.request import DEFAULT_OUTPUT_SIZE
from forestage.progress import log
from forestage.templates.prototypes import find_prototype
from forestage.templates.render import render


@pytest.fixture
def messages(caplog, monkeypatch):
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return caplog


def test_jobs_without_a_google_machine_type_pass_untouched():
    assert check_job({"gpus": 99, "data_size": "9PB"}) == {}
    assert check_job({"cloud": "EKS", "machine_type": "p5.48xlarge", "gpus": 8}) == {}


def test_an_unknown_cloud_waits_and_gpu_slices_are_not_counted_as_gpus():
    assert check_job({"cloud": "auto", "machine_type": "g2-standard-8", "disk_tier": "high"}) == {}
    sliced = {"machine_type": "a2-highgpu-1g", "gpus": 2, "gpu_resource": "mig-1g.5gb"}
    assert check_job(sliced)["accelerator"] == "nvidia-tesla-a100"


def test_the_default_output_size_is_the_jobs_own():
    assert find_prototype("tfjob").params["output_size"].default == DEFAULT_OUTPUT_SIZE


def test_names_become_those_on_the_node_labels():
    further = check_job({"cloud": "GKE", "machine_type": " G2-standard-24", "gpus": 2.0, "accelerator": "L4"})
    assert further == {"machine_type": "g2-standard-24", "accelerator": "nvidia-l4"}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gpus": "2"}, "Use g2-standard-24"),
        ({"gpus": 1, "accelerator": "nvidia-tesla-a100"}, "Use a2-highgpu-1g"),
        ({"data_size": "600Gi"}, "cannot fit.*3 or more parts.*disk_tier"),
        ({"data_size": "1Gi", "output_size": "300Gi"}, "Ways out: set disk_tier"),
        ({"data_size": "600Gi", "cache": "local-pv"}, "cannot fit"),
        ({"disk_tier": "high", "cache": "hostpath"}, "Drop one"),
        ({"disk_tier": "fast"}, "unknown disk tier"),
        ({"disk_tier": "high", "machine_type": ""}, "needs cloud gke and a machine_type"),
        ({"disk_tier": "high", "cloud": "eks"}, "needs cloud gke"),
        ({"machine_type": "g2-standard-9"}, "unknown machine type"),
    ],
)
def test_refusals(params, message):
    with pytest.raises(ForestageError, match=message):
        check_job({"machine_type": "g2-standard-8", **params})


def test_a_tier_adds_no_disk_where_bundled_ssds_hold_the_data():
    params = {"machine_type": "a3-highgpu-1g", "disk_tier": "high"}
    assert "data_volume" not in check_job({**params, "data_size": "500Gi"})
    assert check_job({**params, "data_size": "975Gi"})["data_volume"]["size"] == "1000Gi"


def test_a_data_volume_of_the_users_own_is_kept():
    params = {"machine_type": "g2-standard-8", "data_size": "5Ti", "data_volume": {"size": "6Ti"}}
    assert check_job(params) == {"machine_type": "g2-standard-8"}


def test_data_too_large_for_a_usual_boot_disk_is_warned_of(messages):
    check_job({"machine_type": "e2-standard-8", "data_size": "30Gi"})
    assert not messages.text
    check_job({"machine_type": "e2-standard-8", "data_size": "300Gi"})
    assert "set disk_tier" in messages.text


def test_the_logged_command_prints_the_class_that_the_job_claims(messages):
    further = check_job({"machine_type": "c4-standard-96", "disk_tier": "best", "data_size": "40Ti"})
    command = shlex.split(messages.messages[-1].partition(": forestage ")[2].partition("|")[0])
    printed = yaml.safe_load(CliRunner().invoke(main, command).stdout)
    assert printed["metadata"]["name"] == further["data_volume"]["storage_class"]


def test_the_rendered_job_has_the_volume_and_the_selector():
    params = {"name": "a", "image": "i", "agent_image": "j", "command": ["true"], "cloud": "gke", "gpus": 1}
    params |= {"machine_type": "g2-standard-8", "disk_tier": "high", "data_size": "485Gi"}
    job = render("tfjob", params | check_job(params))[-1]
    pod = job["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]
    [volume] = [volume for volume in pod["volumes"] if volume["name"] == "forestage"]
    claim = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["storageClassName"], claim["resources"]["requests"]["storage"]) == ("premium-rwo", "500Gi")
    assert pod["nodeSelector"]["node.kubernetes.io/instance-type"] == "g2-standard-8"
    assert pod["nodeSelector"]["cloud.google.com/gke-accelerator"] == "nvidia-l4"
