"""Every job kind trains across pods under its real operator, and its model reaches the bucket."""

import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from forestage.components import train_job
from forestage.storage.uri import Uri
from forestage.templates.render import render
from forestage.usage.report import build_report
from tests.cluster import scenarios, settings
from tests.cluster.api import wait_for
from tests.cluster.kubeflow import CODE, DATASET_DIGEST, fill_bucket
from tests.cluster.runner.run import ARTIFACT_BUCKET

pytestmark = pytest.mark.cluster

# The operator's init container gives up on the master after 200 s. In CI that is cut to 8 s.
SLOW_MASTER_SECONDS = 15


@pytest.fixture
def fake_gcs_server(monkeypatch, tmp_path):
    """A bucket server that others wrote, so that forestage is not only tried against its own idea of GCS."""
    program = shutil.which("fake-gcs-server") or Path(__file__).parents[2] / ".tools/bin/fake-gcs-server"
    with socket.create_server((settings.HOST, 0)) as free:
        address = free.getsockname()
    url = "http://{}:{}".format(*address)
    for name in ("b", ARTIFACT_BUCKET):
        (tmp_path / "buckets" / name).mkdir(parents=True)
    command = [
        program,
        "-scheme",
        "http",
        "-host",
        address[0],
        "-port",
        str(address[1]),
        "-external-url",
        url,
    ]
    command += ["-backend", "memory", "-data", tmp_path / "buckets", "-log-level", "error"]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with subprocess.Popen(command) as server:
        try:
            wait_for("fake-gcs-server", listening)
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
            fill_bucket()
            yield
        finally:
            server.kill()


def test_mpi_pipeline_spans_two_nodes(require, fake_gcs_server, new_kubeflow):
    require("kubeflow.org/v2beta1", "mpijobs")
    kubeflow = new_kubeflow()
    kubeflow.account = "pipeline-runner"
    mixin = json.dumps(scenarios.on_distinct_nodes("mpiReplicaSpecs"))
    inputs = scenarios.mpi_inputs(kubeflow)

    run = kubeflow.run_ready("mpi", **inputs, ranks_per_worker=2, name="My_Experiment.v2", mixin=mixin)

    scenarios.check_mpi_results(scenarios.pipeline_results(run))
    [attempt] = build_report(Uri.parse(run.step("stage-out").outputs["uri"])).to_json()["attempts"]
    assert len({each["node"] for each in attempt["replicas"] if each["replica"].startswith("worker")}) == 2
    assert "[launcher-0] rank 3 has trained" in run.step("mpi-job").log
    assert not any(scenarios.SECRET in step.log for step in run.steps)
    assert run.step("report").state == "Succeeded"
    kubeflow.await_nothing_left("mpijobs")


def test_tfjob_pipeline_ends_although_its_parameter_server_never_exits(require, kubeflow):
    require("kubeflow.org/v1", "tfjobs")

    run = kubeflow.run_ready(
        "tfjob",
        image=settings.OPENMPI_IMAGE,
        command=["python", "parameter_server.py"],
        code=CODE,
        chief=True,
        workers=1,
        parameter_servers=1,
        evaluator=True,
        name="x" * 80,
    )

    everyone = {"chief-0": DATASET_DIGEST, "worker-0": DATASET_DIGEST}
    assert {path: json.loads(text) for path, text in scenarios.pipeline_results(run).items()} == {
        "model.json": everyone,
        "worker-0.json": everyone,
        "ps-0.json": "serving",
        "evaluator-0.json": DATASET_DIGEST,
    }
    kubeflow.await_nothing_left("tfjobs")


def test_pytorch_pipeline_waits_for_a_master_that_is_slow_to_get_ready(require, kubeflow, filled_bucket):
    require("kubeflow.org/v1", "pytorchjobs")
    delays = [SLOW_MASTER_SECONDS]

    def hold_the_master_back(call):
        if call.writes and "/status/master-0" in call.name and delays:
            time.sleep(delays.pop())

    filled_bucket.faults.hook = hold_the_master_back

    run = kubeflow.run_ready("pytorch", **scenarios.TORCH_INPUTS)

    scenarios.check_torch_results(scenarios.pipeline_results(run))
    assert not delays
    kubeflow.await_nothing_left("pytorchjobs")


def test_torch_trainjob_needs_the_rendered_role_under_pipeline_runner(require, kubeflow):
    require("trainer.kubeflow.org/v1alpha1", "trainjobs")
    kubeflow.account = "pipeline-runner"
    scenarios.add_runtime(kubeflow, "torch")

    assert "trainjobs" in kubeflow.failure(kubeflow.train(train_job, **scenarios.TORCH_INPUTS))
    assert not kubeflow.pods()

    kubeflow.namespace.apply(
        render("role", {"namespace": kubeflow.namespace.name, "service_account": kubeflow.account})
    )
    scenarios.check_torch_results(kubeflow.results(kubeflow.train(train_job, **scenarios.TORCH_INPUTS)))
    kubeflow.await_nothing_left("trainjobs")


def test_mpi_trainjob(require, kubeflow):
    require("trainer.kubeflow.org/v1alpha1", "trainjobs")
    scenarios.add_runtime(kubeflow, "mpi")
    inputs = scenarios.mpi_inputs(kubeflow)

    run = kubeflow.train(train_job, **inputs, framework="mpi", ranks_per_worker=2)

    scenarios.check_mpi_results(kubeflow.results(run))
    kubeflow.await_nothing_left("trainjobs")
