"""A shared cache is filled once for each node and namespace."""

import json

import pytest

from forestage.components import prefetch, tf_job
from forestage.templates.render import render
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.cluster.kubeflow import DATA, DATASET, RESULTS, published, shell

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("tfjobs")]

ONE_COPY = sum(map(len, DATASET.values()))
COPY_LABELS = "cp $FORESTAGE_DATA/labels.csv ."


def run_script(namespace, script, volume, node=None):
    """What a script prints as root, with the volume at /volume."""
    container = {"name": "main", "image": settings.SHELL_IMAGE, "command": ["sh", "-ec", script]}
    container |= {
        "volumeMounts": [{"name": "volume", "mountPath": "/volume"}],
        "securityContext": {"runAsUser": 0},
    }
    spec = {"containers": [container], "volumes": [{"name": "volume", **volume}], "restartPolicy": "Never"}
    pod = namespace.create(
        "pods", {"metadata": {"generateName": "script-"}, "spec": spec | {"nodeName": node}}
    )
    name = pod["metadata"]["name"]
    wait_for("the script", lambda: namespace.get("pods", name)["status"]["phase"] in ("Succeeded", "Failed"))
    output = namespace.log(name, "main")
    assert namespace.get("pods", name)["status"]["phase"] == "Succeeded", output
    namespace.delete("pods", name)
    return output


class Disks:
    """A folder of this test's own on every node."""

    def __init__(self, administrator):
        self._administrator = administrator
        self._volumes = []
        self.nodes = administrator.cluster.nodes()
        # Every node counts as an SSD node, so that none has to be labelled.
        self.params = {
            "cache_path": f"{settings.NODE_FOLDER}/{administrator.name}",
            "ssd_label": "kubernetes.io/os=linux",
        }

    def _on_every_node(self, script):
        volume = {"hostPath": {"path": settings.NODE_FOLDER, "type": "DirectoryOrCreate"}}
        for node in self.nodes:
            run_script(self._administrator, script, volume, node)

    def add_local_volume(self, namespace):
        self._on_every_node(f"mkdir -p /volume/{self._administrator.name}/{namespace.name}")
        objects = render("local-pv", {"namespace": namespace.name, "cloud": "onprem", **self.params})
        self._volumes += [each["metadata"]["name"] for each in objects if each["kind"] == "PersistentVolume"]
        namespace.apply(objects)
        return self._volumes[-1]

    def remove(self):
        for name in self._volumes:
            self._administrator.cluster.call("DELETE", f"/api/v1/persistentvolumes/{name}")
        self._on_every_node(f"rm -rf /volume/{self._administrator.name}")


@pytest.fixture
def disks(new_namespace):
    made = Disks(new_namespace("privileged"))
    yield made
    made.remove()


def dataset_bytes_read(bucket):
    return sum(call.bytes for call in bucket.calls("read") if call.name.startswith("data/"))


def warm_and_train(kubeflow, disks, cache):
    """Warms every node, so that it does not matter which of them a later run lands on."""

    def pipeline() -> str:
        options = json.dumps(disks.params)
        warmed = prefetch(
            source=DATA,
            results=RESULTS,
            cloud="onprem",
            cache=cache,
            workers=len(disks.nodes),
            options=options,
        )
        inputs = {"dataset": warmed.outputs["dataset"], "preferred_nodes": warmed.outputs["nodes"]}
        return kubeflow.training_task(
            tf_job, **shell(COPY_LABELS), cache=cache, **inputs, **disks.params
        ).outputs["job"]

    run = kubeflow.run_own(pipeline)
    assert kubeflow.results(run) == {"labels.csv": DATASET["labels.csv"]}
    assert sorted(run.step("prefetch").outputs["nodes"]) == disks.nodes


def check_second_run_reads_nothing(kubeflow, bucket, disks, cache):
    warm_and_train(kubeflow, disks, cache)
    assert dataset_bytes_read(bucket) == len(disks.nodes) * ONE_COPY

    bucket.requests.clear()
    second = kubeflow.train(tf_job, **shell(COPY_LABELS), cache=cache, **disks.params)
    assert kubeflow.results(second) == {"labels.csv": DATASET["labels.csv"]}
    assert dataset_bytes_read(bucket) == 0


def test_hostpath(filled_bucket, new_kubeflow, disks):
    check_second_run_reads_nothing(new_kubeflow("privileged"), filled_bucket, disks, "hostpath")


def test_local_pv_under_baseline_keeps_namespaces_apart(kubeflow, filled_bucket, new_namespace, disks):
    volume = disks.add_local_volume(kubeflow.namespace)
    check_second_run_reads_nothing(kubeflow, filled_bucket, disks, "local-pv")

    neighbour = new_namespace()
    disks.add_local_volume(neighbour)
    search, claim = (
        "find /volume -name labels.csv",
        {"persistentVolumeClaim": {"claimName": "forestage-cache"}},
    )
    assert run_script(kubeflow.namespace, search, claim)
    assert not run_script(neighbour, search, claim)

    spec = neighbour.get("persistentvolumeclaims", "forestage-cache")["spec"] | {"volumeName": volume}
    neighbour.create("persistentvolumeclaims", {"metadata": {"name": "theirs"}, "spec": spec})
    wait_for(
        "the claim's refusal",
        lambda: "FailedBinding" in [each["reason"] for each in neighbour.list("events")],
    )
    assert neighbour.get("persistentvolumeclaims", "theirs")["status"]["phase"] == "Pending"


def test_six_trials_read_at_most_one_copy_for_each_node(kubeflow, filled_bucket, disks):
    disks.add_local_volume(kubeflow.namespace)
    trainer = shell(f'{COPY_LABELS}; [ $1 != --lr=bad ]; echo "{{\\"score\\": ${{1#*=}}}}" >metrics.json')
    trainer["command"].append("trainer")
    trials = "{lr: [0.1, 0.3, bad, 0.2, 0.2, 1e-3]}"

    run = kubeflow.run_ready("sweep", **trainer, trials=trials, metric="score", kind="tfjob", **disks.params)

    assert run.succeeded()
    assert ONE_COPY <= dataset_bytes_read(filled_bucket) <= len(disks.nodes) * ONE_COPY
    best = published(run.step("pick-best").outputs["uri"])
    assert best == {"labels.csv": DATASET["labels.csv"], "metrics.json": b'{"score": 0.3}\n'}
    assert len([name for name in filled_bucket.names("b") if name.endswith("result.json")]) == 5
    assert "exited with code 1" in run.step("pick-best").log
    kubeflow.await_nothing_left("tfjobs")
