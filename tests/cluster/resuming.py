"""A job that loses a pod midway, and has to carry on from its checkpoints."""

import json

from tests.cluster.api import wait_for
from tests.cluster.kubeflow import forestage, shell

# It keeps its last three checkpoints, and overwrites `last.ckpt` in place, a restored one too.
CHECKPOINTING_TRAINER = """
umask 077
me=${PET_NODE_RANK:-$(hostname | sed 's/.*-//')}
if [ -n "$MASTER_ADDR" ]; then  # A PyTorchJob's pods meet first, as they do in init_process_group.
  if [ $me = 0 ]; then nc -l -p $MASTER_PORT; else until nc $MASTER_ADDR $MASTER_PORT; do sleep 1; done; fi
fi
mkdir -p $me; cd $me
begin=$(cat last.ckpt 2>/dev/null || echo 0)
echo "attempt $FORESTAGE_ATTEMPT began at $begin with" $(ls) >>../history-$me
for step in $(seq $((begin + 1)) $((begin + 5))); do
  echo "weights $step" >new; mv new $step.ckpt; rm -f ./$((step - 3)).ckpt
  echo $step >last.ckpt
done
[ $FORESTAGE_ATTEMPT = 2 ] || sleep 3600
"""


def _await_sync(bucket, paths):
    def synced():
        indexes = [name for name in bucket.names("b", "results/") if "/syncs/" in name]
        try:
            text = b"".join(bucket.get("b", name) for name in indexes).decode()
        except KeyError:
            return False  # It has just been superseded.
        return all(f'"{path}"' in text for path in paths)

    wait_for("a sync of the checkpoints", synced)


def check_resumes(kubeflow, bucket, component, replica, reason, **inputs):
    """`reason` is how the replica's pod goes: "killed" or "preempted"."""
    run = kubeflow.train(component, **shell(CHECKPOINTING_TRAINER) | inputs, workers=2, sync_interval="1s")
    _await_sync(bucket, [f"{worker}/{name}.ckpt" for worker in (0, 1) for name in (5, "last")])

    {"killed": kubeflow.delete_pod, "preempted": kubeflow.preempt_pod}[reason](replica)

    history = b"attempt 1 began at 0 with\nattempt 2 began at 5 with 3.ckpt 4.ckpt 5.ckpt last.ckpt\n"
    expected = {}
    for me in (0, 1):
        expected |= {f"{me}/{step}.ckpt": f"weights {step}\n".encode() for step in (8, 9, 10)}
        expected |= {f"{me}/last.ckpt": b"10\n", f"history-{me}": history}
    assert kubeflow.results(run) == expected
    attempts = json.loads(forestage("report", run.outputs()["Output"], "--json"))["attempts"]
    first, second = (
        {each["replica"]: each["reason"] for each in attempt["replicas"]} for attempt in attempts
    )
    assert first[replica] == reason
    assert replica in second
