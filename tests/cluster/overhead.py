"""Measures what forestage adds to a TFJob that does nothing, and what an idle agent uses.

Usage: python -m tests.cluster.overhead [ROUNDS]
"""

import os
import statistics
import sys
import time
import uuid

from forestage.emulator import Emulator
from forestage.jobs.kube.backend import KubernetesBackend
from forestage.jobs.supervisor import JobRequest, run_job
from tests.cluster import settings
from tests.cluster.accounts import profile
from tests.cluster.api import Cluster, wait_for
from tests.cluster.kubeflow import DATA, RESULTS, fill_bucket, publish_and_read

_IDLE_SECONDS = 60
# The trainer can read the agent's figures, as the two share a process namespace.
_WATCH_THE_AGENT = f"""
agent=/proc/$(ps -o pid,args | awk '/forestage [a]gent/ {{print $1; exit}}')
ticks() {{ awk '{{print $14 + $15 + $16 + $17}}' $agent/stat; }}
sleep 30; before=$(ticks); sleep {_IDLE_SECONDS}
echo $(($(ticks) - before)) $(awk '/VmRSS/ {{print $2}}' $agent/status) >$FORESTAGE_OUTPUT/figures
"""


def run_bare(namespace, bucket, command):
    container = {"name": "tensorflow", "image": settings.SHELL_IMAGE, "command": command}
    spec = {"tfReplicaSpecs": {"Worker": {"replicas": 1, "template": {"spec": {"containers": [container]}}}}}
    job = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"generateName": "bare-"},
        "spec": spec,
    }
    namespace.create("tfjobs", job)
    wait_for("the job", lambda: namespace.has_condition("tfjobs", "Succeeded"), pause=0.05)


def run_with_forestage(namespace, bucket, command):
    params = {
        "image": settings.SHELL_IMAGE,
        "command": command,
        "data": DATA,
        "results": RESULTS,
        "cloud": "onprem",
    }
    params |= {"agent_image": settings.FORESTAGE_IMAGE, "storage_endpoint": bucket.url}
    return run_job(KubernetesBackend(namespace.name), JobRequest("tfjob", params, str(uuid.uuid4())))


def time_one(run, namespace, bucket):
    """Seconds until the trainer runs, and from then to success. It tells the time by calling the bucket."""
    calls = []
    bucket.faults.hook = lambda call: calls.append(time.monotonic()) if call.name == "now" else None
    began = time.monotonic()
    run(namespace, bucket, ["wget", "-qO/dev/null", f"{bucket.url}/storage/v1/b/b/o/now"])
    ended = time.monotonic()
    namespace.delete("tfjobs")
    wait_for("its pod to go", lambda: not namespace.list("pods"))
    [trained] = calls
    return trained - began, ended - trained


def main(rounds="9"):
    with Emulator(host=settings.HOST) as bucket, profile(Cluster()) as namespace:
        os.environ["STORAGE_EMULATOR_HOST"] = bucket.url
        bucket.create_bucket("b")
        bucket.put("b", "now", b"")
        fill_bucket()
        runs = {"bare operator": run_bare, "forestage": run_with_forestage}
        times = [
            {name: time_one(run, namespace, bucket) for name, run in runs.items()} for _ in range(int(rounds))
        ]
        print(f"median of {rounds}     to trainer start   trainer end to green")
        for name in runs:
            start, end = map(statistics.median, zip(*(each[name] for each in times), strict=True))
            print(f"{name:<15}{start:>16.2f} s{end:>21.2f} s")

        bucket.faults.hook = None
        job = run_with_forestage(namespace, bucket, ["sh", "-ec", _WATCH_THE_AGENT])
        hundredths, kibibytes = map(int, publish_and_read(str(job))["figures"].split())
        megabytes, percent = kibibytes * 1024 / 1e6, hundredths / _IDLE_SECONDS
        print(f"idle agent: {megabytes:.0f} MB resident, {percent:.2f}% of a core")


if __name__ == "__main__":
    main(*sys.argv[1:])
