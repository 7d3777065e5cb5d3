import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.jobs.backend import Exit, JobState, Pod
from forestage.jobs.verdict import judge, why_not_starting


def pod(replica, code=None, at=10, reason="", **fields):
    fields = {"agent_started": 1, "trainer_started": 2, **fields}
    ending = None if code is None else Exit(code, at, reason)
    return Pod(replica, f"job-{replica}", replica, 0, trainer_exit=ending, **fields)


def outcome(phase, *pods):
    verdict = judge(JobState(phase, pods=pods))
    return verdict and verdict.outcome


@pytest.mark.parametrize(
    ("phase", "pods", "expected"),
    [
        ("succeeded", [pod("chief-0", 0), pod("worker-0")], None),
        ("succeeded", [pod("chief-0", 0), pod("worker-0", 0), pod("ps-0")], "trained"),
        ("succeeded", [pod("chief-0", 0), pod("worker-0", 1)], "failed"),
        ("succeeded", [pod("launcher-0", 0), pod("worker-0"), pod("worker-1", 143)], "trained"),
        ("succeeded", [pod("chief-0", 0, disruption="preempted")], "disrupted"),
        ("failed", [pod("worker-0", 1), pod("worker-1", 137, disruption="preempted")], "disrupted"),
        ("active", [pod("worker-0", 137, reason="OOMKilled"), pod("worker-1", disruption="lost")], "failed"),
        ("active", [pod("worker-0", trainer_started=None, agent_exit=Exit(1, 3))], "failed"),
        ("active", [pod("worker-0", agent_exit=Exit(137, 3))], None),
        ("active", [pod("worker-0", broken="it exceeded its storage limit")], "failed"),
        ("deleted", [pod("worker-0", disruption="killed")], "failed"),
        ("queued", [], None),
        ("lost", [], "disrupted"),
    ],
)
def test_what_a_state_means(phase, pods, expected):
    assert outcome(phase, *pods) == expected


@given(st.permutations([pod("worker-0", 1, at=12), pod("worker-1", 7, at=11), pod("worker-2")]))
def test_the_first_trainer_to_crash_is_blamed(pods):
    assert (
        "worker-1 (pod job-worker-1) exited with code 7" in judge(JobState("failed", pods=tuple(pods))).cause
    )


def test_a_long_prefetch_has_no_start_deadline_but_a_missing_image_has():
    fetching = pod("worker-0", trainer_started=None)
    launcher = pod("launcher-0", agent_started=None, trainer_started=None)
    unpulled = pod("worker-1", agent_started=None, trainer_started=None, waiting="ErrImagePull")
    assert why_not_starting(JobState("active", pods=(fetching, launcher)), ["worker-0"]) == ""
    assert "ErrImagePull" in why_not_starting(JobState("active", pods=(fetching, unpulled)), ["worker-0"])
    assert "no pod for worker-0" in why_not_starting(JobState("active"), ["worker-0"])
    assert why_not_starting(JobState("queued"), ["worker-0"]) == ""
