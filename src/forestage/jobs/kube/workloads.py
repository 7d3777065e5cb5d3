"""The pods that an operator will make from a job."""

from typing import Any

from forestage.jobs.kube.api import Object
from forestage.templates.kinds import kind_of

PodTemplates = list[tuple[Object, int]]
"""Each template with the number of pods made from it."""


def expected_pods(job: Object) -> int:
    """Leaves out an MPI launcher, which rightly waits for the workers."""
    specs = kind_of(job).replica_specs(job)
    return sum(spec.get("replicas", 1) for role, spec in specs.items() if role != "Launcher")


def pod_templates(job: Object, runtime: Object | None = None) -> PodTemplates:
    """A TrainJob's template is whole only with its runtime."""
    jobs = runtime["spec"]["template"]["spec"]["replicatedJobs"] if runtime else []
    base: Object = next((each["template"]["spec"]["template"] for each in jobs if each["name"] == "node"), {})
    specs = kind_of(job).replica_specs(job).values()
    return [(_merge(base, spec["template"]), spec.get("replicas", 1)) for spec in specs]


def containers_of(template: Object) -> list[Object]:
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]


def _merge(base: Any, patch: Any) -> Any:
    """As Kubernetes merges pods: lists of named things item by item, while other lists are replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return {**base, **{key: _merge(base.get(key), value) for key, value in patch.items()}}
    if isinstance(base, list) and isinstance(patch, list) and all(map(_identity, base + patch)):
        merged = {_identity(each): each for each in base}
        for each in patch:
            merged[_identity(each)] = _merge(merged.get(_identity(each)), each)
        return list(merged.values())
    return patch


def _identity(item: Any) -> str | None:
    return item.get("mountPath") or item.get("name") if isinstance(item, dict) else None
