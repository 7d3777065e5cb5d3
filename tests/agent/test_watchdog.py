"""A detached agent, with a folder in place of the volume that kubelet would watch."""

import signal

import pytest

from forestage.results.starts import Starts
from tests.agent.pods import wait_until


@pytest.fixture
def start(tmp_path):
    def detached(job, replica, patience="1h", tries=0, **settings):
        fuse = tmp_path / replica
        fuse.mkdir()
        (fuse / "tries").write_bytes(b"." * tries)
        env = {"FORESTAGE_FUSE": str(fuse), "FORESTAGE_START_PATIENCE": patience}
        pod = job.agent(replica, detached=True, env=env, **settings)
        pod.is_evicted = lambda: sum(file.stat().st_size for file in fuse.iterdir()) > 64 * 1024
        return pod

    return detached


def test_a_failed_prefetch_ends_its_pod_and_those_that_wait_for_it(new_job, start):
    job = new_job(2)
    broken = start(job, "worker-0", "2s", inputs={"data": "gs://b/nothing"})
    waiting = start(job, "worker-1", "10s")
    wait_until(lambda: broken.is_evicted() and waiting.is_evicted())
    assert "gs://b/nothing" in waiting.said()
    assert "gs://b/nothing" in Starts(job.run, 1).why_it_failed()
    assert not broken.folder.ready.exists()
    assert broken.stop(signal.SIGTERM) == 0


@pytest.mark.parametrize(
    ("workers", "tries", "said"),
    [(1, 0, "Check its image"), (2, 0, "has not started"), (1, 4, "killed 4 times")],
)
def test_a_pod_that_gets_nowhere_ends(new_job, start, workers, tries, said):
    pod = start(new_job(workers), "worker-0", "0.5s", tries)
    wait_until(pod.is_evicted)
    assert said in pod.said()


def test_another_pods_prefetch_may_take_any_time(new_job, start):
    job = new_job(2)
    starts = Starts(job.run, 1)
    starts.tell("worker-1", "failed", "in an earlier job")
    pod, seen = start(job, "worker-0", "1s"), set()

    def outlasted_the_patience():
        starts.tell("worker-1", "fetching")
        seen.add(starts.generations().get(("worker-0", "ready")))
        return len(seen) > 15 or pod.is_evicted()

    wait_until(outlasted_the_patience)
    assert not pod.is_evicted(), pod.said()


def test_a_pod_that_has_given_up_no_longer_counts_as_running(job):
    starts = Starts(job.run, 1)
    starts.tell("worker-0", "running")
    starts.tell("worker-0", "failed", "worker-1 has not started")
    assert list(starts.generations()) == [("worker-0", "failed")]
