"""A job's state through disconnects, and whichever of its two watches is ahead."""

from types import SimpleNamespace

import pytest

from forestage.errors import ForestageError
from forestage.jobs.kube import events
from forestage.jobs.kube.job import KubernetesJob
from forestage.jobs.kube.lease import Lease
from tests.kube.fake_api import BREAK, Collection, discovery, refusal
from tests.kube.objects import at, condition, exited, pod, tfjob, until, waiting

GONE = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
EVENTS = "/api/v1/namespaces/team/events"


@pytest.fixture
def world(server, api, monkeypatch):
    monkeypatch.setattr(events, "_FIRST_PAUSE", 0.02)
    server.routes["/apis/kubeflow.org/v1"] = discovery(TFJob="tfjobs")
    server.routes[EVENTS] = {"items": []}
    jobs = Collection(server, "/apis/kubeflow.org/v1/namespaces/team/tfjobs")
    pods = Collection(server, "/api/v1/namespaces/team/pods")
    jobs.put(tfjob())
    lease = Lease(api, {"metadata": {"name": "job-lease", "uid": "uid-lease"}}, 240)
    job = KubernetesJob(api, tfjob(), lease)

    def state(wanted):
        return until(lambda: wanted(now := job.observe(0.05)) and now)

    yield SimpleNamespace(job=job, jobs=jobs, pods=pods, lease=lease, state=state)
    job.detach()


@pytest.fixture
def training(world):
    world.pods.put(pod())
    world.state(lambda state: state.pods)
    return world


def test_a_watch_resumes_where_it_broke(training, server):
    training.pods.send(b'{"type": "MODIF')
    training.pods.send(BREAK)
    training.pods.put(pod(exited(3)))
    assert training.state(lambda state: state.pods[0].trainer_exit).pods[0].trainer_exit.code == 3
    asked = [
        query.get("resourceVersion") for _, route, query, _ in server.requests if route.endswith("/pods")
    ]
    assert asked == [None, "1", "2"]


def test_a_pod_that_vanished_behind_a_410_is_remembered_as_disrupted(training):
    training.pods.deaf = True
    training.pods.put(pod(), "DELETED")
    training.pods.send(GONE)
    (lost,) = training.state(lambda state: state.pods[0].gone).pods
    assert (lost.replica, lost.disruption) == ("worker-0", "killed")


@pytest.mark.parametrize(
    ("job", "event", "phase"),
    [
        (tfjob(), "DELETED", "deleted"),
        (tfjob(condition("Failed")), "MODIFIED", "failed"),
    ],
)
def test_pods_that_go_with_their_job_are_not_disrupted_though_their_news_comes_first(
    training, job, event, phase
):
    training.jobs.deaf = True
    training.jobs.put(job, event)
    training.pods.put(pod(deleted=20), "DELETED")
    state = training.state(lambda state: state.pods[0].gone)
    assert (state.phase, state.pods[0].disruption) == (phase, "")


def test_a_failed_job_comes_with_its_cause_though_the_pods_news_is_late(training):
    training.pods.deaf = True
    training.pods.put(pod(exited(143, 19), phase="Failed", deleted=18))
    training.jobs.put(tfjob(condition("Failed", reason="TFJobFailed", message="1 Worker failed")))
    state = training.state(lambda state: state.phase == "failed")
    assert (state.message, state.pods[0].disruption) == ("TFJobFailed: 1 Worker failed", "killed")


def test_a_deletion_that_fails_the_job_in_the_same_second_is_a_disruption(training):
    message = "TFJob j has failed because 1 Worker replica(s) failed."
    training.jobs.put(tfjob(condition("Failed", second=20, message=message)))
    training.pods.put(pod(deleted=20))
    assert training.state(lambda state: state.pods[0].disruption).pods[0].disruption == "killed"


def test_peers_deleted_after_a_pods_own_failure_are_not_disrupted(training):
    training.pods.put(pod(exited(1, 20), index=1, phase="Failed"))
    training.pods.put(pod(deleted=20), "DELETED")
    state = training.state(lambda state: state.pods[0].gone)
    assert [each.disruption for each in state.pods] == ["", ""]


def test_a_pod_that_vanished_unseen_is_taken_for_the_cause_of_the_failure(training):
    training.pods.deaf = True
    training.pods.put(pod(), "DELETED")
    training.jobs.put(tfjob(condition("Failed")))
    assert training.state(lambda state: state.phase == "failed").pods[0].disruption == "killed"


@pytest.mark.parametrize("job_event", ["MODIFIED", "DELETED"])
@pytest.mark.parametrize(
    ("deleted", "ended", "disruption"),
    [(18, 19, "killed"), (20, 20, "killed"), (25, 26, "killed"), (25, 19, "")],
    ids=["before the success", "in its second", "a worker that was still writing", "after its end"],
)
def test_exit_0_is_no_success_for_a_trainer_that_was_deleted(training, job_event, deleted, ended, disruption):
    training.jobs.put(tfjob(condition("Succeeded", second=20), condition("Running", "False")), job_event)
    training.state(lambda state: state.phase == "succeeded")
    training.pods.put(pod(exited(0, ended), phase="Succeeded", deleted=deleted))
    assert training.state(lambda state: state.pods[0].gone).pods[0].disruption == disruption


def silent_pod():
    return pod(conditions=[condition("Ready", "False"), condition("ContainersReady")])


def test_a_node_that_misses_a_few_heartbeats_ends_nothing(training):
    training.pods.put(silent_pod())
    training.pods.put(pod(index=1))
    first, _ = training.state(lambda state: len(state.pods) == 2).pods
    assert (first.disruption, first.gone) == ("", False)


@pytest.mark.parametrize("sign", ["time", "a peer's crash"])
def test_a_silent_node_is_lost(training, monkeypatch, sign):
    training.pods.put(silent_pod())
    if sign == "time":
        monkeypatch.setattr("forestage.jobs.kube.job._LONGEST_SILENCE", 0)
    else:
        training.pods.put(pod(exited(1), index=1))
    lost = training.state(lambda state: state.pods[0].disruption).pods[0]
    assert (lost.disruption, lost.gone, lost.message) == ("lost", True, "node n1 stopped reporting")


def test_a_node_that_comes_back_is_not_blamed_for_a_later_crash(training):
    training.pods.put(silent_pod())
    training.pods.put(pod(exited(1)))
    assert training.state(lambda state: state.pods[0].trainer_exit).pods[0].disruption == ""


@pytest.mark.parametrize(
    "damage",
    [{"spec": {}}, {"status": {"conditions": [condition("PodScheduled") | {"lastTransitionTime": "?"}]}}],
)
def test_a_change_that_cannot_be_read_fails_the_step_and_does_not_blind_it(training, damage):
    training.pods.put(pod() | damage)
    with pytest.raises(ForestageError, match="cannot follow"):
        training.state(lambda state: False)


def test_suspension_queues_and_preempts(training):
    training.jobs.put(tfjob(condition("Suspended")))
    training.pods.put(pod(deleted=20))
    state = training.state(lambda state: state.pods[0].disruption)
    assert (state.phase, state.pods[0].disruption) == ("queued", "preempted")


def test_a_lease_that_ran_out_in_an_outage_is_a_disruption(training):
    training.lease.duration = 0
    training.jobs.put(tfjob(), "DELETED")
    assert training.state(lambda state: state.phase == "lost").pods[0].disruption == "lost"


def test_pods_of_an_earlier_job_of_the_same_name_do_not_count(training):
    old = pod(exited(1), index=5)
    old["metadata"]["creationTimestamp"] = at(-60)
    training.pods.put(old)
    training.pods.put(pod(exited(0)))
    assert len(training.state(lambda state: state.pods[0].trainer_exit).pods) == 1


def warning(kind, name, reason, message):
    subject = {"kind": kind, "name": name}
    return {"involvedObject": subject, "reason": reason, "message": message, "lastTimestamp": at(2)}


def test_events_explain_missing_pods_and_stuck_mounts(world, server):
    ours = warning("TFJob", "job", "FailedCreatePod", "exceeded quota")
    mount = warning("Pod", "job-worker-0", "FailedMount", "no such path")
    server.routes[EVENTS] = {"items": [ours, mount, warning("TFJob", "job2", "Other", "not ours")]}
    world.state(lambda state: state.message == "TFJob job: FailedCreatePod: exceeded quota")
    world.pods.put(pod(waiting("PodInitializing"), waiting("PodInitializing"), phase="Pending"))
    state = world.state(lambda state: state.pods)
    assert (state.message, state.pods[0].waiting) == ("", "FailedMount: no such path")


def test_without_events_the_user_is_told_where_to_look(world, server):
    server.routes[EVENTS] = refusal(403)
    message = world.state(lambda state: "kubectl describe -n team tfjob job" in state.message).message
    assert "Is its operator running?" in message
