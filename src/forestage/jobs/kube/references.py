"""Whether what a pod names exists. Kubernetes finds out only once the pod holds its GPUs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from forestage.errors import ForestageError, unknown_name
from forestage.jobs.backend import Manifests
from forestage.jobs.kube.api import Api, Object, if_allowed, reference, together
from forestage.jobs.kube.workloads import PodTemplates, containers_of

_MADE_BY_OPERATORS = (("Secret", "-ssh"), ("Secret", "-mpi-ssh-auth"), ("ConfigMap", "-config"))
_FIXES = {
    "Secret": "Create it there: kubectl create secret -n {namespace} ...",
    "ConfigMap": "Create it there.",
    "ServiceAccount": "Create it, or correct `service_account`.",
    "PersistentVolumeClaim": (
        "Create it. For cache=local-pv, an administrator runs: "
        "forestage render local-pv -p namespace={namespace} | kubectl apply -f -"
    ),
}


def check_references(api: Api, namespace: str, templates: PodTemplates, manifests: Manifests) -> None:
    """Passes over what comes with the job, and what this account may not read."""
    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for template, _ in templates:
        for kind, name, key in _references(template):
            keys[kind, name].update([key] if key else [])
    for manifest in manifests:
        keys.pop((manifest["kind"], manifest["metadata"]["name"]), None)
    for kind, suffix in _MADE_BY_OPERATORS:
        keys.pop((kind, manifests[-1]["metadata"]["name"] + suffix), None)
    checks = (partial(_check, api, namespace, kind, name, wanted) for (kind, name), wanted in keys.items())
    together(partial(if_allowed, check) for check in checks)


def _check(api: Api, namespace: str, kind: str, name: str, keys: set[str]) -> None:
    found = api.get(reference("v1", kind, name, namespace))
    if found is None:
        fix = _FIXES[kind].format(namespace=namespace)
        raise ForestageError(f"the job needs {kind} {name}, which namespace {namespace} does not have. {fix}")
    held = {*found.get("data", {}), *found.get("binaryData", {})}
    if missing := keys - held:
        raise ForestageError(
            f"{kind} {name} in namespace {namespace}: {unknown_name('key', min(missing), held)}"
        )


def _references(template: Object) -> Iterator[tuple[str, str, str]]:
    spec = template["spec"]
    sources = [("Secret", each) for each in spec.get("imagePullSecrets", [])]
    sources.append(("ServiceAccount", {"name": spec.get("serviceAccountName")}))
    for volume in spec.get("volumes", []):
        sources += _pick(
            volume, secret="Secret", configMap="ConfigMap", persistentVolumeClaim="PersistentVolumeClaim"
        )
    for container in containers_of(template):
        for variable in container.get("env", []):
            sources += _pick(
                variable.get("valueFrom", {}), secretKeyRef="Secret", configMapKeyRef="ConfigMap"
            )
        for whole in container.get("envFrom", []):
            sources += _pick(whole, secretRef="Secret", configMapRef="ConfigMap")
    for kind, source in sources:
        name = source.get("name") or source.get("secretName") or source.get("claimName")
        if name and not source.get("optional"):
            for part in source.get("items") or [source]:
                yield kind, name, part.get("key", "")


def _pick(holder: Object, **kinds: str) -> list[tuple[str, Object]]:
    return [(kind, holder[field]) for field, kind in kinds.items() if field in holder]
