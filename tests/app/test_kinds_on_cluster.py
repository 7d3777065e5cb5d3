"""`apply` under each operator, and the ways in which a job that nothing follows must still free its GPUs."""

import json
import signal
import subprocess
import sys

import pytest

from forestage.emulator.faults import Faults
from tests.app.test_local_apply import outcome
from tests.app.test_on_cluster import SAVE, live_app  # noqa: F401
from tests.cluster import settings
from tests.cluster.api import wait_for

pytestmark = pytest.mark.cluster

APIS = {
    "mpijob": ("kubeflow.org/v2beta1", "mpijobs"),
    "tfjob": ("kubeflow.org/v1", "tfjobs"),
    "pytorchjob": ("kubeflow.org/v1", "pytorchjobs"),
    "trainjob": ("trainer.kubeflow.org/v1alpha1", "trainjobs"),
}
IMPATIENT = {
    "spec": {
        "initContainers": [
            {"name": "forestage-agent", "env": [{"name": "FORESTAGE_START_PATIENCE", "value": "20s"}]}
        ]
    }
}


@pytest.fixture
def generate(live_app, forestage, bucket, require):  # noqa: F811
    bucket.put("b", "data/a.txt", b"first")

    def make(prototype, script="sleep 600", **params):
        require(*APIS[prototype])
        if prototype == "trainjob":
            forestage("generate trainjob-runtime runtime")
        params = {
            "image": settings.OPENMPI_IMAGE if prototype == "mpijob" else settings.SHELL_IMAGE,
            "data": "gs://b/data",
            "results": "gs://b/out",
            "output_size": "10Mi",
            "command": json.dumps(["sh", "-c", script]),
        } | params
        forestage(f"generate {prototype} train", *(f"--{key}={value}" for key, value in params.items()))

    return make


def await_free_gpus(namespace):
    def holders():
        placed = [pod for pod in namespace.list("pods") if pod["spec"].get("nodeName")]
        return [pod for pod in placed if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    wait_for("every pod to let go of its node", lambda: not holders())


@pytest.mark.parametrize("prototype", APIS)
def test_a_failed_prefetch_ends_the_whole_job(prototype, generate, forestage, namespace, bucket):
    bucket.put("b", "data/b.txt", b"second")
    generate(prototype, workers=2, shard=True)
    bucket.faults = Faults(
        hook=lambda call: 403 if (call.kind, call.name) == ("read", "data/b.txt") else None
    )
    _, folder = outcome(forestage("apply default"))
    await_free_gpus(namespace)
    wait_for("the job to fail", lambda: namespace.has_condition(APIS[prototype][1], "Failed"))
    causes = [name for name in bucket.names("b", folder) if name.endswith(".failed")]
    assert causes
    assert all(b"b.txt" in bucket.get("b", name) for name in causes)


def test_a_pod_with_no_node_ends_the_others(generate, forestage, namespace, cluster):
    apart = {
        "labelSelector": {"matchLabels": {"forestage/role": "worker"}},
        "topologyKey": "kubernetes.io/os",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    generate("mpijob", workers=2, pod_mixin=json.dumps({"spec": IMPATIENT["spec"] | {"affinity": affinity}}))
    forestage("apply default")
    assert "has not started after 20" in forestage("apply default --wait", status=1)
    await_free_gpus(namespace)


def test_a_trainer_that_cannot_be_pulled_ends_its_pod(generate, forestage, namespace):
    never = {"containers": [{"name": "tensorflow", "imagePullPolicy": "Never"}]}
    generate("tfjob", image="localhost/none:1", pod_mixin=json.dumps({"spec": IMPATIENT["spec"] | never}))
    forestage("apply default")
    assert "Check its image" in forestage("apply default --wait", status=1)
    await_free_gpus(namespace)


def test_a_healthy_job_outlives_the_patience(generate, forestage, bucket):
    generate("tfjob", f"sleep 40; {SAVE}", workers=2, pod_mixin=json.dumps(IMPATIENT))
    forestage("apply default")
    what, folder = outcome(forestage("apply default --wait"))
    assert what == "finished"
    assert not [name for name in bucket.names("b", folder) if name.endswith(".failed")]


def test_an_agent_that_cannot_be_pulled_is_seen_by_apply(generate, forestage, namespace):
    never = {"spec": {"initContainers": [{"name": "forestage-agent", "imagePullPolicy": "Never"}]}}
    generate("tfjob", agent_image="localhost/none:1", pod_mixin=json.dumps(never))
    assert "localhost/none:1" in forestage("apply default", status=1)
    assert namespace.list("tfjobs") == []


def test_an_mpi_worker_that_fails_before_the_launcher_is_a_failure(generate, forestage):
    generate("mpijob", image=settings.SHELL_IMAGE)
    forestage("apply default")
    assert "no mpirun" in forestage("apply default --wait", status=1)


@pytest.mark.parametrize("prototype", ["trainjob", "mpijob"])
def test_a_trainjob_runs_by_name_or_as_a_fallback(prototype, generate, forestage, bucket, monkeypatch):
    from forestage.jobs.kube.served import Served

    served = Served.kind
    monkeypatch.setattr(Served, "kind", lambda self, name: served(self, name) if name == "trainjob" else None)
    if prototype == "mpijob":
        monkeypatch.setitem(APIS, "mpijob", APIS["trainjob"])
        forestage("generate trainjob-runtime runtime --framework=mpi")
    generate(prototype, SAVE)
    what, folder = outcome(forestage("apply default"))
    assert what == "started"
    assert forestage("diff default") == ""
    assert outcome(forestage("apply default --wait"))[1] == folder
    assert bucket.get("b", f"{folder}/model") == b"first"
    assert bucket.get("b", f"{folder}/.forestage/result.json")
    assert outcome(forestage("apply default --wait --again"))[0] == "finished"


def test_ctrl_c_stops_a_followed_job_and_keeps_its_files(generate, namespace, bucket):
    generate("tfjob", f"trap exit TERM; {SAVE}; echo saved; sleep 600 & wait")
    command = [sys.executable, "-m", "forestage", "apply", "default", "--wait"]
    heed_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        assert any(line.rstrip().endswith("saved") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stdout.read()
    assert process.returncode
    assert namespace.list("tfjobs") == []
    await_free_gpus(namespace)
    (model,) = [name for name in bucket.names("b", "out/") if name.endswith("/model")]
    assert bucket.get("b", model) == b"first"


def test_render_asks_the_cluster_for_its_cloud(forestage):
    line = "render tfjob -p name=a -p image=a:1 -p gpus=1 --cloud"
    assert "nvidia.com/gpu: 1" in forestage(f"{line} auto")
