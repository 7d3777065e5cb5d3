from dataclasses import replace
from types import SimpleNamespace

import pytest

from forestage.jobs.backend import Exit, JobState, Pod
from forestage.jobs.kube import warm

NEW = Pod("warm-1", "warm-1-x", "u1", created=0)
FETCHING = Pod("warm-0", "warm-0-x", "u0", created=0, node="n1", trainer_started=1)
FILLED = replace(FETCHING, trainer_exit=Exit(0, 2), gone=True)


@pytest.mark.parametrize(
    ("others", "told"),
    [
        ([replace(NEW, waiting="Unschedulable: 0/1 nodes")], "0/1 nodes"),
        ([replace(NEW, node="n2", trainer_exit=Exit(1, 2, message="disk full"), gone=True)], "disk full"),
        ([replace(NEW, node="n2")], "1 of 2"),
        ([], "1 of 2"),
    ],
)
def test_a_long_fetch_is_awaited_and_a_hopeless_node_is_not(monkeypatch, said, others, told):
    clock = SimpleNamespace(now=0)

    def observe(timeout):
        clock.now += timeout
        assert clock.now <= 3600
        return JobState("active", pods=(FETCHING if clock.now < 3600 else FILLED, *others))

    monkeypatch.setattr(warm, "time", SimpleNamespace(monotonic=lambda: clock.now))
    assert warm.await_warming(SimpleNamespace(observe=observe), 2) == ["n1"]
    assert told in said[0]
