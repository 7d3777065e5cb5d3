"""What differs between the kinds of job. The data is in lib/kinds.json, which the Jsonnet reads too."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forestage.errors import ForestageError
from forestage.templates.library import BUILT_IN

_INDEX_KEYS = ("training.kubeflow.org/replica-index", "batch.kubernetes.io/job-completion-index")


@dataclass(frozen=True)
class Kind:
    api_version: str
    kind: str
    plural: str
    success: str
    """The type of the condition that says so, as is `failure`."""
    failure: str
    operator: str
    """What to install where the cluster does not serve this kind."""
    replicas_field: str
    replica_keys: list[str]
    container: str
    """The name that the operator requires of the trainer's container, if any."""

    def replica_specs(self, manifest: Mapping[str, Any]) -> dict[str, Any]:
        """Each role's `replicas` and pod `template`, by the operator's key, such as `Worker`.

        A TrainJob's one template, `Node`, lacks what its runtime adds: the agent's image, for one.
        """
        spec = manifest["spec"]
        if self.replicas_field:
            return dict(spec[self.replicas_field])
        if self.kind == "Job":
            return {"Job": {"replicas": spec.get("parallelism", 1), "template": spec["template"]}}
        trainer = spec.get("trainer", {})
        pod = _trainjob_pod(spec)
        patched, *others = pod.get("spec", {}).get("containers") or [{"name": self.container}]
        container = patched | {
            key: trainer[key] for key in ("image", "command", "args", "env") if key in trainer
        }
        container["resources"] = trainer.get("resourcesPerNode", {})
        template = {
            "metadata": pod.get("metadata", {}),
            "spec": pod.get("spec", {}) | {"containers": [container, *others]},
        }
        return {"Node": {"replicas": trainer.get("numNodes", 1), "template": template}}


KINDS = {
    name: Kind(**fields)
    for name, fields in json.loads((BUILT_IN / "lib" / "kinds.json").read_bytes()).items()
}


def find_kind(manifest: Mapping[str, Any]) -> Kind | None:
    wanted = manifest.get("apiVersion"), manifest.get("kind")
    return next((kind for kind in KINDS.values() if (kind.api_version, kind.kind) == wanted), None)


def kind_of(manifest: Mapping[str, Any]) -> Kind:
    if kind := find_kind(manifest):
        return kind
    known = ", ".join(f"{kind.kind} {kind.api_version}" for kind in KINDS.values())
    raise ForestageError(
        f"{manifest.get('kind')} {manifest.get('apiVersion')} is not a job that forestage can follow. "
        f"The last object of a prototype must be one of: {known}."
    )


def replica_of(pod: Mapping[str, Any]) -> str:
    """`worker-0`, `launcher-0`: the pod's part in its job, which is the same in every attempt."""
    marks = (pod["metadata"].get("annotations") or {}) | (pod["metadata"].get("labels") or {})
    index = next((marks[key] for key in _INDEX_KEYS if key in marks), "0")
    return f"{marks.get('forestage/role', 'pod')}-{index}"


def _trainjob_pod(spec: Mapping[str, Any]) -> Any:
    for override in spec.get("podTemplateOverrides", []):
        return override
    for patch in spec.get("runtimePatches", []):
        for job in (
            patch.get("trainingRuntimeSpec", {}).get("template", {}).get("spec", {}).get("replicatedJobs", [])
        ):
            return job.get("template", {}).get("spec", {}).get("template", {})
    return {}
