"""Runs that have to come out the same under every operator that can do them."""

import json

from forestage.templates.render import render
from tests.cluster import settings
from tests.cluster.kubeflow import CODE, DATASET_DIGEST, published

ARGUMENTS = ["two words", 'it\'s "quoted"', "$(HOME)", "$HOME", "%s", "a;b", "", "*", ":", "--lr=0.1", "00"]
ENV = {"TEST_SWITCH": "on", "TEST_NUMBER": "1e3", "TEST_TEXT": "a b;$(HOME) 'c'"}
SECRET = "open sesame $1"


def on_distinct_nodes(replica_specs):
    """A mixin for a job with one field `Worker` under `replica_specs`."""
    rule = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"forestage/role": "worker"}},
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    return {"spec": {replica_specs: {"Worker": {"template": {"spec": {"affinity": affinity}}}}}}


def add_runtime(kubeflow, framework):
    """What an administrator applies once for TrainJobs."""
    params = {
        "namespace": kubeflow.namespace.name,
        "agent_image": settings.FORESTAGE_IMAGE,
        "cloud": "onprem",
    }
    kubeflow.namespace.apply(render("trainjob-runtime", params | {"framework": framework}))


def mpi_inputs(kubeflow):
    kubeflow.namespace.create("secrets", {"metadata": {"name": "tokens"}, "stringData": {"hub": SECRET}})
    return {
        "image": settings.OPENMPI_IMAGE,
        "command": ["python", "ranks.py", *ARGUMENTS],
        "workers": 2,
        "code": CODE,
        "env": ENV,
        "secrets": {"TEST_SECRET": "tokens/hub"},
    }


def check_mpi_results(files):
    model = json.loads(files["model.json"])
    assert sorted(files) == ["model.json", "rank-0.json", "rank-1.json", "rank-2.json", "rank-3.json"]
    assert model["total"] == 1 + 2 + 3 + 4
    first, second, third, fourth = (rank.pop("host") for rank in model["ranks"])
    assert first == second != third == fourth
    seen = {
        "uid": 1000,
        "dataset": DATASET_DIGEST,
        "arguments": ARGUMENTS,
        "env": ENV | {"TEST_SECRET": SECRET},
    }
    assert model["ranks"] == [seen] * 4


TORCH_INPUTS = {
    "image": settings.OPENMPI_IMAGE,
    "command": ["python", "rendezvous.py"],
    "workers": 2,
    "code": CODE,
}


def check_torch_results(files):
    everyone = {"0": DATASET_DIGEST, "1": DATASET_DIGEST}
    assert {path: json.loads(text) for path, text in files.items()} == {
        "model.json": everyone,
        "rank-1.json": everyone,
    }


def pipeline_results(run):
    assert run.succeeded()
    return published(run.step("stage-out").outputs["uri"])
