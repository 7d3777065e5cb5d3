"""A step that dies leaves nothing holding a GPU, and one that is retried takes up its job."""

import json
import time

import pytest

from forestage.components import tf_job
from forestage.results.run import Run
from tests.cluster.api import wait_for
from tests.cluster.kubeflow import job_of, shell

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("tfjobs")]

LEASE = 20
# With the default lease of four minutes, this much is left of the five in which GPUs must be free.
AFTER_THE_LEASE = 60
TRAINER = """
echo $FORESTAGE_ATTEMPT >new; mv new attempt-$FORESTAGE_ATTEMPT
echo training
[ $FORESTAGE_ATTEMPT != 1 ] || await go
"""
ONE_ATTEMPT = {"attempt-1": b"1\n"}
TWO_ATTEMPTS = ONE_ATTEMPT | {"attempt-2": b"2\n"}


def terminate(run, step, *signals):
    run.terminate()
    step.signal(*signals)
    assert not run.succeeded()
    return time.monotonic()


@pytest.mark.parametrize(
    ("signals", "script"),
    [(["TERM", "KILL"], TRAINER), (["KILL"], f"trap '' TERM{TRAINER}")],
    ids=["SIGTERM then SIGKILL", "SIGKILL, and a trainer that ignores SIGTERM"],
)
def test_a_killed_steps_job_ends_by_itself(cluster, kubeflow, signals, script):
    kubeflow.step_env["FORESTAGE_LEASE_SECONDS"] = str(LEASE)
    run = kubeflow.train(tf_job, **shell(script), gpus=int(cluster.has_gpus()))
    step = kubeflow.await_line(run, "[worker-0] training")

    killed = terminate(run, step, *signals)

    kubeflow.await_nothing_left("tfjobs")
    assert time.monotonic() - killed < LEASE + AFTER_THE_LEASE
    job = Run(job_of(run))
    assert job.client.read(job.stage_incomplete(1, ["worker-0"]) / "attempt-1") == b"1\n"


def queue_a_job(kubeflow):
    """Kueue suspends a job until it admits it."""
    kubeflow.step_env["FORESTAGE_LEASE_SECONDS"] = str(LEASE)
    run = kubeflow.train(tf_job, **shell(TRAINER), queue="gpus", mixin=json.dumps(suspension(True)))
    step = kubeflow.await_line(run, "Waiting in the queue")
    [job] = kubeflow.namespace.list("tfjobs")
    return run, step, lambda: kubeflow.namespace.patch("tfjobs", job["metadata"]["name"], suspension(False))


def suspension(suspend):
    return {"spec": {"runPolicy": {"suspend": suspend}}}


def test_a_queued_job_outlasts_the_lease_and_starts_once_admitted(kubeflow):
    run, _, admit = queue_a_job(kubeflow)
    kubeflow.signal("go")

    time.sleep(LEASE + 5)
    assert not kubeflow.pods()
    admit()

    assert kubeflow.results(run) == ONE_ATTEMPT


def test_a_killed_steps_queued_job_is_gone_before_it_can_be_admitted(kubeflow):
    run, step, _ = queue_a_job(kubeflow)

    killed = terminate(run, step, "KILL")

    kubeflow.await_nothing_left("tfjobs")
    assert time.monotonic() - killed < LEASE + AFTER_THE_LEASE
    assert not [
        event for event in kubeflow.namespace.list("events") if "worker" in event["involvedObject"]["name"]
    ]


def test_a_retried_step_attaches_to_its_running_job(kubeflow):
    run = kubeflow.train(tf_job, **shell(f"{TRAINER}echo $FORESTAGE_POD_UID >pod; echo finished"))
    step = kubeflow.await_line(run, "[worker-0] training")
    [pod] = kubeflow.pods()

    step.lose()
    retried = kubeflow.await_line(run, "Attached to job", 1)
    kubeflow.signal("go")

    assert kubeflow.results(run) == {"attempt-1": b"1\n", "pod": f"{pod['metadata']['uid']}\n".encode()}
    assert "[worker-0] finished" in retried.log
    kubeflow.await_nothing_left("tfjobs")


def succeed(kubeflow):
    kubeflow.signal("go")
    kubeflow.await_condition("tfjobs", "Succeeded")


def fail(kubeflow):
    kubeflow.preempt_pod("worker-0")
    kubeflow.await_condition("tfjobs", "Failed")


def vanish(kubeflow):
    kubeflow.namespace.delete("jobs")
    kubeflow.await_nothing_left("tfjobs")


@pytest.mark.parametrize(
    ("meanwhile", "files"),
    [(succeed, ONE_ATTEMPT), (fail, TWO_ATTEMPTS), (vanish, TWO_ATTEMPTS)],
    ids=["succeeded", "failed", "gone"],
)
def test_a_retried_step_carries_on_from_what_it_finds(kubeflow, meanwhile, files):
    run = kubeflow.train(tf_job, **shell(TRAINER))
    step = kubeflow.await_line(run, "[worker-0] training")

    with run.paused:
        step.lose()
        wait_for("the step to die", lambda: step.state == "Error")
        meanwhile(kubeflow)

    assert kubeflow.results(run) == files
    kubeflow.await_nothing_left("tfjobs")


def test_a_job_that_someone_else_deletes_fails_the_step(kubeflow):
    run = kubeflow.train(tf_job, **shell(TRAINER))
    kubeflow.await_line(run, "[worker-0] training")

    kubeflow.namespace.delete("tfjobs")

    assert "deleted by someone else" in kubeflow.failure(run)
    kubeflow.await_nothing_left("tfjobs")
