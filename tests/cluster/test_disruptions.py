"""A job that loses a worker starts again from its last sync."""

import json

import pytest

from forestage.components import mpi_job, tf_job
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.cluster.kubeflow import Kubeflow, forestage, shell

pytestmark = pytest.mark.cluster

# It keeps its last three checkpoints, and overwrites `last.ckpt` in place, a restored one too.
CHECKPOINTING_TRAINER = """
umask 077
me=$(hostname | sed 's/.*-//')
mkdir -p $me; cd $me
begin=$(cat last.ckpt 2>/dev/null || echo 0)
echo "attempt $FORESTAGE_ATTEMPT began at $begin with" $(ls) >>../history-$me
for step in $(seq $((begin + 1)) $((begin + 5))); do
  echo "weights $step" >new; mv new $step.ckpt; rm -f ./$((step - 3)).ckpt
  echo $step >last.ckpt
done
[ $FORESTAGE_ATTEMPT = 2 ] || sleep 3600
"""


def await_sync(bucket, paths):
    def synced():
        indexes = [name for name in bucket.names("b", "results/") if "/syncs/" in name]
        try:
            text = b"".join(bucket.get("b", name) for name in indexes).decode()
        except KeyError:
            return False  # It has just been superseded.
        return all(f'"{path}"' in text for path in paths)

    wait_for("a sync of the checkpoints", synced)


@pytest.mark.parametrize(
    ("component", "api_version", "kind", "image", "disrupt", "reason"),
    [
        (mpi_job, "kubeflow.org/v2beta1", "mpijobs", settings.OPENMPI_IMAGE, Kubeflow.delete_pod, "killed"),
        (tf_job, "kubeflow.org/v1", "tfjobs", settings.SHELL_IMAGE, Kubeflow.preempt_pod, "preempted"),
    ],
    ids=["deleted", "preempted"],
)
def test_a_job_resumes_from_its_checkpoint(
    require, kubeflow, filled_bucket, component, api_version, kind, image, disrupt, reason
):
    require(api_version, kind)
    inputs = shell(CHECKPOINTING_TRAINER) | {"image": image, "workers": 2, "sync_interval": "1s"}
    run = kubeflow.train(component, **inputs)
    await_sync(filled_bucket, [f"{worker}/{name}.ckpt" for worker in (0, 1) for name in (5, "last")])

    disrupt(kubeflow, "worker-1")

    history = b"attempt 1 began at 0 with\nattempt 2 began at 5 with 3.ckpt 4.ckpt 5.ckpt last.ckpt\n"
    expected = {}
    for me in (0, 1):
        expected |= {f"{me}/{step}.ckpt": f"weights {step}\n".encode() for step in (8, 9, 10)}
        expected |= {f"{me}/last.ckpt": b"10\n", f"history-{me}": history}
    assert kubeflow.results(run) == expected
    first, second = json.loads(forestage("report", run.outputs()["Output"], "--json"))["attempts"]
    assert {each["replica"]: each["reason"] for each in first["replicas"]}["worker-1"] == reason
    assert {"worker-0", "worker-1"} <= {each["replica"] for each in second["replicas"]}
    kubeflow.await_nothing_left(kind)
