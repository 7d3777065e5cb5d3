"""Parameters and look-ups that the template tests share."""

import json
import re

from forestage.templates.kinds import kind_of
from forestage.templates.render import render

JOB = {
    "name": "mnist",
    "image": "trainer:1",
    "agent_image": "forestage:1",
    "command": ["python", "train.py"],
    "data": "gs://b/train",
    "results": "gs://b/results",
}
EVERYTHING = {
    "workers": 2,
    "gpus": 2,
    "inputs": {"vocab": "gs://b/vocab"},
    "code": "gs://b/code.manifest",
    "shard": True,
    "data_size": "10GB",
    "cpu": 4,
    "memory": "16Gi",
    "shm": "1Gi",
    "env": {"FLAG": "on"},
    "secrets": {"TOKEN": "hub/token"},
    "pull_secrets": ["registry"],
    "service_account": "default-editor",
    "node_selector": {"pool": "a"},
    "tolerations": [{"key": "pool", "operator": "Exists"}],
    "preferred_nodes": ["node-1", "node-2"],
    "queue": "team",
    "gcs_secret": "gcs",
    "gcs_audience": "//iam.example/pool",
    "owner": {"name": "lease", "uid": "0000"},
    "labels": {"team": "vision"},
    "annotations": {"example.com/note": "a note"},
    "deadline": "1h30m",
}
VARIANTS = {
    "mpijob": ("mpijob", {}),
    "mpijob-v1": ("mpijob", {"mpi_version": "v1"}),
    "tfjob": ("tfjob", {"chief": True, "parameter_servers": 1, "evaluator": True}),
    "pytorchjob": ("pytorchjob", {}),
    "trainjob-2.1": ("trainjob", {"trainer_version": "2.1"}),
    "trainjob-2.3": ("trainjob", {"trainer_version": "2.3"}),
    "trainjob-2.1-mpi": ("trainjob", {"trainer_version": "2.1", "framework": "mpi"}),
    "trainjob-2.3-mpi": ("trainjob", {"trainer_version": "2.3", "framework": "mpi"}),
}
CLOUDS = ["gke", "gke-autopilot", "eks", "aks", "acs-engine", "onprem"]
AWKWARD = [
    "a b",
    "it's",
    '"q"',
    "$(HOME)",
    "$$",
    "$HOME",
    "%s",
    ";",
    ":",
    "",
    "-np",
    "--mca",
    "*",
    "a\nb\\",
    "é😀",
]


def on(cloud):
    """The parameters that choose a model of GPU, and spot nodes where there are any."""
    if cloud == "acs-engine":
        return {"cloud": cloud, "machine_type": "Standard_NC12"}
    return {"cloud": cloud} | (
        {"accelerator": "Tesla-T4"} if cloud == "onprem" else {"accelerator": "t4", "spot": True}
    )


def caches_of(cloud):
    return ["emptydir"] if cloud == "gke-autopilot" else ["emptydir", "hostpath", "local-pv"]


def job(prototype="tfjob", **params):
    return render(prototype, JOB | params)[-1]


def pod(manifest, key=None):
    specs = kind_of(manifest).replica_specs(manifest)
    return specs[key or next(key for key in ("Worker", "Master", "Node", "Job") if key in specs)]["template"]


def trainer(manifest, key=None):
    return pod(manifest, key)["spec"]["containers"][0]


def agent(manifest, key=None):
    return next(
        each for each in pod(manifest, key)["spec"]["initContainers"] if each["name"] == "forestage-agent"
    )


def as_kubelet(text):
    """What a container gets for this text, where every $(NAME) is defined."""
    return re.sub(r"\$\$|\$\(\w+\)", lambda match: "$" if match[0] == "$$" else "expanded", text)


def env_of(container):
    return {each["name"]: as_kubelet(each["value"]) for each in container["env"] if "value" in each}


def agent_settings(manifest, key=None):
    return json.loads(env_of(agent(manifest, key))["FORESTAGE_AGENT"])
