"""A job that cannot work fails its step, with the cause, and leaves nothing behind."""

import json
import threading

import pytest

from forestage.components import mpi_job, pytorch_job, tf_job
from forestage.jobs.inputs import pin
from forestage.storage.uri import Uri
from tests.cluster import settings
from tests.cluster.api import PATIENCE
from tests.cluster.kubeflow import DATA, RESULTS, shell

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("tfjobs")]

# The operator leaves a job alone that names another controller, and none runs here.
IGNORED = json.dumps({"spec": {"runPolicy": {"managedBy": "kueue.x-k8s.io/multikueue"}}})


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"image": "localhost/no-such-image:1"}, "cannot pull image localhost/no-such-image:1"),
        ({"cpu": "900"}, "Insufficient cpu"),
        ({"mixin": IGNORED}, "operator"),
    ],
    ids=["image", "no node fits", "no status"],
)
def test_the_reason_for_waiting_is_shown_and_the_wait_ends(kubeflow, inputs, reason):
    run = kubeflow.train(tf_job, **shell("true") | inputs, start_timeout="25s")

    error = kubeflow.failure(run)

    assert "start_timeout" in error and reason in error
    assert reason in run.steps[0].log.removesuffix(error)
    kubeflow.await_nothing_left("tfjobs")


def test_pods_that_podsecurity_would_refuse_are_refused_up_front(kubeflow):
    error = kubeflow.failure(kubeflow.train(tf_job, **shell("true"), cache="hostpath"))

    assert "PodSecurity" in error and "local-pv" in error
    kubeflow.await_nothing_left("tfjobs")


def test_an_oom_kill_is_named_and_not_retried(kubeflow):
    run = kubeflow.train(tf_job, **shell("exec dd if=/dev/zero of=/dev/null bs=512M"), memory="64Mi")

    error = kubeflow.failure(run)

    assert "worker-0" in error and "out of memory" in error
    assert "Starting again" not in run.steps[0].log
    kubeflow.await_nothing_left("tfjobs")


def test_an_exceeded_storage_limit_is_named_and_not_retried(kubeflow):
    trainer = {"name": "tensorflow", "resources": {"limits": {"ephemeral-storage": "20Mi"}}}
    limited = {"output_size": "1Mi", "pod_mixin": json.dumps({"spec": {"containers": [trainer]}})}
    run = kubeflow.train(tf_job, **shell("head -c 40000000 /dev/zero >/tmp/scratch; await never"), **limited)

    error = kubeflow.failure(run)

    assert "worker-0" in error and "ephemeral" in error
    assert "Starting again" not in run.steps[0].log
    kubeflow.await_nothing_left("tfjobs")


def test_a_job_ends_at_its_deadline(kubeflow):
    run = kubeflow.train(tf_job, **shell("await never"), deadline="10s")

    assert "deadline" in kubeflow.failure(run).lower()
    kubeflow.await_nothing_left("tfjobs")


def test_a_pytorch_worker_does_not_wait_for_a_master_that_has_finished(require, kubeflow, filled_bucket):
    require("kubeflow.org/v1", "pytorchjobs")
    master_is_done = threading.Event()

    def hold_the_worker_back(call):
        if call.writes and "/status/worker-0" in call.name:
            master_is_done.wait(PATIENCE)

    filled_bucket.faults.hook = hold_the_worker_back
    run = kubeflow.train(pytorch_job, **shell("true"), workers=2)
    kubeflow.await_condition("pytorchjobs", "Succeeded")
    master_is_done.set()

    assert "the master finished before worker-0" in kubeflow.failure(run)
    kubeflow.await_nothing_left("pytorchjobs")


def test_a_prefetch_that_fails_for_good_does_not_leave_mpi_waiting(require, kubeflow, filled_bucket):
    require("kubeflow.org/v2beta1", "mpijobs")
    dataset, _ = pin(DATA, Uri.parse(RESULTS))
    filled_bucket.put("b", "data/labels.csv", b"dog,cat\n")

    run = kubeflow.train(mpi_job, **shell("true") | {"image": settings.OPENMPI_IMAGE}, dataset=str(dataset))

    error = kubeflow.failure(run)
    assert "worker-0" in error and "labels.csv" in error
    kubeflow.await_nothing_left("mpijobs")


def test_an_mpi_job_in_an_image_without_mpi_says_so(require, kubeflow):
    require("kubeflow.org/v2beta1", "mpijobs")

    error = kubeflow.failure(kubeflow.train(mpi_job, **shell("true")))

    assert "mpirun" in error or "sshd" in error
    kubeflow.await_nothing_left("mpijobs")
