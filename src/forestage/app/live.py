"""What `apply` has made on an environment's cluster, found by the marks that it leaves on each object."""

import base64
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from forestage.app.environments import Environment
from forestage.app.folder import App
from forestage.formats import Format
from forestage.jobs.kube.api import Api, Object, if_allowed, reference, together
from forestage.jobs.kube.job import pod_selector
from forestage.jobs.kube.pods import container_status
from forestage.jobs.kube.status import condition, explanation
from forestage.progress import log
from forestage.templates.kinds import KINDS, kind_of, replica_of
from forestage.templates.names import job_name

OWNER = "forestage/environment"
_NOTE = "forestage/applied"
_APPLIED = Format("applied", 1)
# Searched besides the kinds that the components have now, for what a component had when it was applied.
_USUAL_KINDS = {
    "v1": "ConfigMap PersistentVolume PersistentVolumeClaim Secret Service ServiceAccount",
    "apps/v1": "DaemonSet Deployment StatefulSet",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "storage.k8s.io/v1": "StorageClass",
    "trainer.kubeflow.org/v1alpha1": "ClusterTrainingRuntime TrainingRuntime",
}


def owner_of(app: App, environment: Environment) -> str:
    return job_name(environment.name, app.settings()["id"], environment.server, environment.namespace)


def shape_of(value: Any) -> Any:
    """Which fields there are, without their values."""
    if isinstance(value, dict):
        return {key: shape_of(inner) for key, inner in value.items()}
    return [shape_of(item) for item in value] if isinstance(value, list) else 0


def marked(manifest: Object, owner: str, component: str, run: Mapping[str, Any] | None = None) -> Object:
    shape = base64.b64encode(zlib.compress(json.dumps(shape_of(manifest)).encode())).decode()
    note = _APPLIED.dump({"component": component, "shape": shape, "run": run}).decode()
    metadata = manifest["metadata"]
    marks = {
        "labels": (metadata.get("labels") or {}) | ({OWNER: owner} if owner else {}),
        "annotations": (metadata.get("annotations") or {}) | {_NOTE: note},
    }
    return manifest | {"metadata": metadata | marks}


@dataclass(frozen=True)
class Applied:
    live: Object
    component: str
    shape: Any
    run: dict[str, Any]
    """A training job's `folder`, `prototype`, hash of `settings`, and the parameters `filled` in."""
    dead_pod: str = ""
    """What became of a worker that failed without its operator minding."""

    @property
    def name(self) -> str:
        return str(self.live["metadata"]["name"])

    @property
    def state(self) -> str:
        """A job's: running, succeeded or failed. One that is followed runs until its follower deletes it."""
        if self.is_followed:
            return "running"
        kind = kind_of(self.live)
        if condition(self.live, kind.failure) or self.dead_pod:
            return "failed"
        return "succeeded" if condition(self.live, kind.success) else "running"

    @property
    def is_followed(self) -> bool:
        """Whether it hangs on the lease of an `apply --wait`."""
        return "owner" in self.run.get("filled", {})


def pods_of(api: Api, job: Object) -> list[Object]:
    metadata = job["metadata"]
    return api.items(
        reference("v1", "Pod", namespace=metadata["namespace"]), **pod_selector(metadata["name"])
    )


def with_pods(api: Api, job: Applied) -> Applied:
    """An MPIJob whose worker has failed waits for ever to start its launcher."""
    if job.live["kind"] != "MPIJob" or not job.run or job.is_followed or job.state == "succeeded":
        return job
    pods = [pod for pod in pods_of(api, job.live) if "deletionTimestamp" not in pod["metadata"]]
    if any(replica_of(pod).startswith("launcher") for pod in pods):
        return job
    for pod in pods:
        if pod["status"]["phase"] == "Failed":
            ended = container_status(pod).get("state", {}).get("terminated") or pod["status"]
            return replace(job, dead_pod=f"{pod['metadata']['name']}: {explanation(ended)}")
    return job


def read_marks(live: Object) -> Applied | None:
    metadata = live["metadata"]
    note = metadata.get("annotations", {}).get(_NOTE)
    # Controllers copy labels and annotations to the objects that they make.
    if not note or any(owner.get("controller") for owner in metadata.get("ownerReferences", [])):
        return None
    fields = _APPLIED.load(note, f"annotation {_NOTE} of {live['kind']} {metadata['name']}")
    shape = json.loads(zlib.decompress(base64.b64decode(fields["shape"])))
    return Applied(live, fields["component"], shape, fields["run"] or {})


def find_applied(api: Api, owner: str, manifests: Iterable[Object]) -> list[Applied]:
    """`manifests` name further kinds and namespaces to look in."""
    manifests = list(manifests)
    kinds = {(kind.api_version, kind.kind) for kind in KINDS.values()}
    kinds |= {(version, kind) for version, names in _USUAL_KINDS.items() for kind in names.split()}
    expected = {(manifest["apiVersion"], manifest["kind"]) for manifest in manifests}
    kinds |= expected
    namespaces = {api.namespace, *(each["metadata"].get("namespace") or api.namespace for each in manifests)}
    api.call("GET", "/version")  # Alone at first, so that a cluster that is out of reach is tried once.
    together(partial(api.resources, version) for version in {version for version, _ in kinds})

    def search(version: str, kind: str, namespace: str) -> list[Object]:
        collection = reference(version, kind, namespace=namespace)
        items = if_allowed(lambda: api.items(collection, labelSelector=f"{OWNER}={owner}"))
        if items is None and (version, kind) in expected:
            log.warning(f"This account may not list {kind} objects, so any that were applied are overlooked.")
        return [item | {"apiVersion": version, "kind": kind} for item in items or []]

    found = together(
        partial(search, version, kind, namespace)
        for version, kind in sorted(kinds)
        if kind in api.resources(version)
        for namespace in sorted(namespaces)
    )
    distinct = {item["metadata"]["uid"]: item for items in found for item in items}
    present = (item for item in distinct.values() if "deletionTimestamp" not in item["metadata"])
    applied = (with_pods(api, each) for each in map(read_marks, present) if each)
    return sorted(applied, key=lambda each: each.live["metadata"]["creationTimestamp"])
