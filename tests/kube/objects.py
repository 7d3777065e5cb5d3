"""Pods and jobs as the API server spells them."""

import time
from datetime import UTC, datetime

START = 1_900_000_000


def at(second):
    return datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def until(check):
    deadline = time.monotonic() + 30
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def condition(kind, status="True", second=20, **fields):
    return {"type": kind, "status": status, "lastTransitionTime": at(second), **fields}


def running():
    return {"running": {"startedAt": at(5)}}


def exited(code, second=30, **fields):
    return {"terminated": {"exitCode": code, "startedAt": at(5), "finishedAt": at(second), **fields}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def pod(trainer=None, agent=None, *, index=0, phase="Running", conditions=(), deleted=None, **status):
    name = f"job-worker-{index}"
    labels = {"forestage/role": "worker", "training.kubeflow.org/replica-index": str(index)}
    metadata = {"name": name, "uid": f"uid-{name}", "creationTimestamp": at(1), "labels": labels}
    if deleted is not None:
        metadata |= {"deletionTimestamp": at(deleted + 3600), "deletionGracePeriodSeconds": 3600}
    sidecar = {"name": "forestage-agent", "restartPolicy": "Always"}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "n1", "containers": [{"name": "tensorflow"}], "initContainers": [sidecar]},
        "status": {
            "phase": phase,
            "conditions": list(conditions),
            "containerStatuses": [
                {"name": "tensorflow", "image": "me/train:1", "state": trainer or running()}
            ],
            "initContainerStatuses": [
                {"name": "forestage-agent", "image": "fs:1", "state": agent or running()}
            ],
            **status,
        },
    }


def tfjob(*conditions, workers=1):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": "job", "namespace": "team", "uid": "uid-job", "creationTimestamp": at(0)},
        "spec": {"tfReplicaSpecs": {"Worker": {"replicas": workers, "template": {}}}},
        "status": {"conditions": list(conditions)} if conditions else {},
    }
