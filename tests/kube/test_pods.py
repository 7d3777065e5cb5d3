import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.jobs.kube.pods import node_is_silent, read_pod
from tests.kube.objects import START, condition, exited, pod, waiting


def target(reason, second=20):
    return [condition("DisruptionTarget", reason=reason, second=second)]


SILENT = [condition("Ready", "False"), condition("ContainersReady")]
STORAGE = 'Usage of EmptyDir volume "forestage" exceeds the limit "1Gi".'
PRESSURE = "Pod was rejected: The node had condition: [DiskPressure]."
KUBELET = target("TerminationByKubelet", second=31)
CASES = {
    "running": (pod(), ""),
    "own error": (pod(exited(1), phase="Failed"), ""),
    "out of memory": (pod(exited(137, reason="OOMKilled"), phase="Failed"), ""),
    "own storage limit": (pod(exited(137), phase="Failed", reason="Evicted", message=STORAGE), ""),
    "node pressure": (pod(exited(137), phase="Failed", reason="Evicted", conditions=KUBELET), "evicted"),
    "spot shutdown": (pod(exited(143), phase="Failed", reason="Terminated", conditions=KUBELET), "preempted"),
    "spot shutdown, no reason": (pod(exited(143), phase="Failed", conditions=KUBELET), "preempted"),
    "spot shutdown, clean exit": (pod(exited(0), phase="Succeeded", conditions=KUBELET), "preempted"),
    "scheduler": (pod(conditions=target("PreemptionByScheduler"), deleted=20), "preempted"),
    "drain": (pod(conditions=target("EvictionByEvictionAPI"), deleted=20), "evicted"),
    "taint": (pod(conditions=target("DeletionByTaintManager"), deleted=20), "lost"),
    "node deleted": (pod(phase="Failed", conditions=target("DeletionByPodGC")), "lost"),
    "node rebooted": (pod(exited(255, reason="Unknown"), phase="Failed"), "lost"),
    "kubelet has no room": (pod(phase="Failed", reason="OutOfnvidia.com/gpu"), "evicted"),
    "kubelet under pressure": (pod(phase="Failed", reason="Evicted", message=PRESSURE), "evicted"),
    "deleted by hand": (pod(deleted=20), "killed"),
    "died of its deletion": (pod(exited(143, 21), phase="Failed", deleted=20), "killed"),
    "saved and left on SIGTERM": (pod(exited(0, 21), phase="Succeeded", deleted=20), "killed"),
    "failed, then deleted": (pod(exited(1, 10), phase="Failed", deleted=20), ""),
    "preemption that never came": (pod(conditions=target("PreemptionByScheduler")), ""),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_the_cluster_does_is_a_disruption(case):
    item, disruption = CASES[case]
    assert read_pod(item, None).disruption == disruption


def test_a_storage_limit_is_not_worth_another_attempt():
    broken = read_pod(CASES["own storage limit"][0], None).broken
    assert STORAGE in broken and "output_size" in broken


def test_a_readiness_gate_is_no_silent_node():
    assert node_is_silent(pod(conditions=SILENT))
    assert not node_is_silent(pod(conditions=[{**SILENT[0], "reason": "ReadinessGatesNotReady"}, SILENT[1]]))


def test_nobody_waits_for_a_node_that_kubernetes_has_given_up():
    assert read_pod(CASES["taint"][0], None).gone
    assert not read_pod(pod(deleted=20), None).gone


def test_tidying_excuses_a_deletion_but_not_a_preemption():
    assert not read_pod(pod(deleted=20), None, tidying=True).disruption
    assert read_pod(CASES["spot shutdown"][0], None, tidying=True).disruption == "preempted"


def test_a_finished_pod_may_be_collected():
    done = pod(exited(0), exited(0), phase="Succeeded")
    assert not read_pod(done, read_pod(done, None), present=False).disruption


@pytest.mark.parametrize(
    ("state", "told", "hopeless"),
    [
        (waiting("PodInitializing"), "", False),
        (waiting("ErrImagePull", "not found"), "cannot pull image me/train:1: not found", False),
        (waiting("ImagePullBackOff", "Back-off: ErrImagePull: not found"), "me/train:1: not found", False),
        (waiting("InvalidImageName", "must be lowercase"), "must be lowercase", True),
        (waiting("CreateContainerConfigError", 'secret "s" not found'), 'secret "s" not found', False),
        (waiting("CreateContainerConfigError", "has runAsNonRoot and image will run as root"), "root", True),
    ],
)
def test_waiting_tells_why(state, told, hopeless):
    read = read_pod(pod(state, phase="Pending"), None)
    assert told in read.waiting and bool(read.waiting) == bool(told)
    assert bool(read.broken) == hopeless


def test_unschedulable_gives_the_schedulers_reason():
    unplaced = condition(
        "PodScheduled", "False", reason="Unschedulable", message="2 Insufficient nvidia.com/gpu"
    )
    read = read_pod(pod(phase="Pending", conditions=[unplaced]), None)
    assert read.waiting == "Unschedulable: 2 Insufficient nvidia.com/gpu" and read.scheduled is None


def test_a_restarted_agent_keeps_its_last_exit():
    item = pod(waiting("PodInitializing"), phase="Pending")
    item["status"]["initContainerStatuses"][0]["lastState"] = exited(1, message="no such bucket\n")
    read = read_pod(item, None)
    assert (read.agent_exit.code, read.agent_exit.message, read.agent_started) == (
        1,
        "no such bucket",
        START + 5,
    )


def test_a_command_that_the_image_lacks_is_named():
    told = 'runc create failed: exec: "pyton": executable file not found in $PATH: unknown'
    broken = read_pod(pod(exited(128, reason="StartError", message=told), phase="Failed"), None).broken
    assert broken.startswith('"pyton": executable file not found in $PATH. Check that image me/train:1')


def test_a_failed_init_container_is_broken():
    item = pod(waiting("PodInitializing"), phase="Failed")
    item["status"]["initContainerStatuses"].append({"name": "check", "state": exited(1, message="no sshd")})
    assert "no sshd" in read_pod(item, None).broken


@given(st.lists(st.sampled_from(sorted(CASES)), min_size=2, max_size=6))
def test_what_is_known_is_never_forgotten(cases):
    before = None
    for case in cases:
        now = read_pod(CASES[case][0], before)
        for fact in ("disruption", "broken", "gone", "trainer_exit", "trainer_started"):
            if before and getattr(before, fact):
                assert getattr(now, fact) == getattr(before, fact)
        before = now
