import signal

import pytest

from tests.agent.pods import AgentPod, Job


@pytest.fixture
def new_job(gcs, tmp_path):
    jobs = []

    def make(workers=1, name="run", replicas=None):
        jobs.append(Job(gcs, tmp_path / "node", name, replicas or [f"worker-{n}" for n in range(workers)]))
        return jobs[-1]

    yield make
    for pod in (pod for job in jobs for pod in job.pods):
        if isinstance(pod, AgentPod):
            pod.stop(signal.SIGKILL)
        pod.folder.remove()


@pytest.fixture
def job(new_job):
    return new_job()
