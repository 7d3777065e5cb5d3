"""Finds the mistakes in a manifest that the API server lets through, or reports only once pods are due."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.templates.kinds import Kind, find_kind
from forestage.templates.names import DNS_LABEL, LONGEST_JOB_NAME

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_SUBDOMAIN = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_QUANTITY = re.compile(r"\+?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d+)?", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_IMAGE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][-a-z0-9._/]*(:\w[-\w.]{0,127})?(@\w+:[0-9a-f]{32,})?", re.ASCII
)
_TOLERATION_FIELDS = ("key", "operator", "value", "effect", "tolerationSeconds")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_PATCHABLE = {
    "affinity", "containers", "imagePullSecrets", "initContainers", "nodeSelector", "schedulingGates",
    "serviceAccountName", "tolerations", "volumes",
}  # fmt: skip


def validate(manifest: Mapping[str, Any]) -> None:
    try:
        problems = list(dict.fromkeys(_object_problems(manifest)))
    except (KeyError, IndexError) as error:
        problems = [
            f"it lacks the field {error}." if isinstance(error, KeyError) else "it has an empty list."
        ]
    except (AttributeError, TypeError) as error:
        problems = [f"a field has the wrong type ({error})."]
    if problems:
        metadata = manifest.get("metadata")
        name = metadata.get("name", "") if isinstance(metadata, dict) else ""
        raise ForestageError(f"{manifest.get('kind', 'object')} {name}: " + "\n  ".join(problems))


def _object_problems(manifest: Mapping[str, Any]) -> Iterator[str]:
    metadata = manifest["metadata"]
    for field in ("apiVersion", "kind"):
        if not manifest.get(field):
            yield f"it lacks the field {field!r}."
    if not metadata.get("name") and not metadata.get("generateName"):
        yield "it has no name."
    if metadata.get("namespace") and not _NAMESPACE.fullmatch(metadata["namespace"]):
        yield f"namespace {metadata['namespace']!r} must be lower-case letters, digits and hyphens."
    yield from _metadata_problems(metadata)
    if kind := find_kind(manifest):
        yield from _job_problems(manifest, kind)
    elif isinstance(manifest.get("spec"), dict):
        pod = manifest if manifest["kind"] == "Pod" else manifest["spec"].get("template")
        if isinstance(pod, dict) and "containers" in pod.get("spec", {}):
            yield from _pod_problems(pod, ours=False)


def _job_problems(manifest: Mapping[str, Any], kind: Kind) -> Iterator[str]:
    name = manifest["metadata"].get("name", "generated")
    ours = "forestage/job" in (manifest["metadata"].get("labels") or {})
    if kind.kind == "Job":
        if len(name) > 63 or not _SUBDOMAIN.fullmatch(name):
            yield "the name must be at most 63 lower-case letters, digits and hyphens."
    elif not DNS_LABEL.fullmatch(name) or (ours and len(name) > LONGEST_JOB_NAME):
        yield f"the name must be a letter and up to {LONGEST_JOB_NAME - 1} more of a-z, 0-9 and -."
    specs = kind.replica_specs(manifest)
    if listed := (manifest["metadata"].get("annotations") or {}).get("forestage/replicas"):
        count = sum(spec.get("replicas", 1) for key, spec in specs.items() if key != "Launcher")
        if count != listed.count(",") + 1 and set(specs) <= set(kind.replica_keys or specs):
            yield f"it has {count} replicas, but results are collected from {listed}. Set `workers` instead."
    for key, spec in specs.items():
        if kind.replica_keys and key not in kind.replica_keys:
            nearest = {known.lower(): known for known in kind.replica_keys}.get(key.lower())
            yield (
                f"replica key {key!r} must be {nearest!r}."
                if nearest
                else unknown_name("replica key", key, kind.replica_keys)
            )
            continue
        pod = spec["template"]
        names = [container["name"] for container in pod["spec"]["containers"]]
        if kind.container and kind.container not in names:
            yield f"{key} needs a container named {kind.container!r}, and has {', '.join(names) or 'none'}."
        elif ours and kind.container and names[0] != kind.container:
            yield f"the first container of {key} must be the trainer, {kind.container!r}."
        if kind.kind == "TrainJob":
            yield from _trainjob_problems(manifest["spec"], pod["spec"])
        # A TrainJob's runtime may hold the volumes and images that its own pod lacks.
        if ours or kind.kind != "TrainJob":
            yield from _pod_problems(pod, ours=ours, whole=kind.kind != "TrainJob")


def _trainjob_problems(spec: Mapping[str, Any], pod: Mapping[str, Any]) -> Iterator[str]:
    newer = {"securityContext", "terminationGracePeriodSeconds"} if "runtimePatches" in spec else set()
    for field in sorted(set(pod) - _PATCHABLE - newer):
        yield f"a TrainJob cannot set a pod's {field}. Set it with the pod_mixin of trainjob-runtime."
    for variable in pod["containers"][0].get("env", []):
        if re.fullmatch(r"PET_(NNODES|NPROC_PER_NODE|NODE_RANK|MASTER_ADDR|MASTER_PORT)", variable["name"]):
            yield f"Trainer sets {variable['name']} itself. Use workers and processes_per_worker."


def _metadata_problems(metadata: Mapping[str, Any]) -> Iterator[str]:
    yield from _label_problems("label", metadata.get("labels") or {})
    for key, value in (metadata.get("annotations") or {}).items():
        if not _is_key(key) or not isinstance(value, str):
            yield f"annotation {key!r} needs a key such as example.com/name, and text as its value."


def _is_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(name and _LABEL_VALUE.fullmatch(name) and (not slash or _SUBDOMAIN.fullmatch(prefix)))


def _label_problems(what: str, labels: Mapping[str, Any]) -> Iterator[str]:
    for key, value in labels.items():
        if not _is_key(key) or not isinstance(value, str) or not _LABEL_VALUE.fullmatch(value):
            yield (
                f"{what} {key}={value!r} is not valid: each side is text of at most 63 letters, digits, "
                "'-', '_' and '.', with a letter or digit at both ends."
            )


def _pod_problems(pod: Mapping[str, Any], *, ours: bool, whole: bool = True) -> Iterator[str]:
    spec = pod["spec"]
    yield from _metadata_problems(pod.get("metadata") or {})
    yield from _label_problems("node selector", spec.get("nodeSelector") or {})
    for toleration in spec.get("tolerations") or []:
        yield from _toleration_problems(toleration)
    containers = [*spec["containers"], *(spec.get("initContainers") or [])]
    volumes = spec.get("volumes") or []
    yield from _repeated("container", [container["name"] for container in containers])
    yield from _repeated("volume", [volume["name"] for volume in volumes])
    references = [spec.get("serviceAccountName"), spec.get("priorityClassName")]
    references += [secret["name"] for secret in spec.get("imagePullSecrets") or []]
    for name in filter(None, references):
        if not _SUBDOMAIN.fullmatch(name):
            yield f"{name!r} cannot be the name of a service account, PriorityClass or Secret."
    for volume in volumes:
        if len(sources := sorted(set(volume) - {"name"})) > 1:
            yield f"volume {volume['name']} is both {' and '.join(sources)}. Set one to null."
        if not volume.get("hostPath", {}).get("path", "/").startswith("/"):
            yield f"volume {volume['name']} needs an absolute path, not {volume['hostPath']['path']!r}."
    # A StatefulSet's claims are volumes too, so only a job's mounts can be judged from its pod alone.
    judged = ours or spec.get("restartPolicy") != "Always"
    for container in containers:
        if whole and not container.get("image"):
            names = ", ".join(each["name"] for each in containers)
            yield f"container {container['name']} has no image. The pod's containers are {names}."
        yield from _container_problems(container, ours)
        for mount in container.get("volumeMounts") or []:
            if judged and mount["name"] not in (known := [volume["name"] for volume in volumes]):
                yield f"{container['name']} mounts an {unknown_name('volume', mount['name'], known)}"


def _container_problems(container: Mapping[str, Any], ours: bool) -> Iterator[str]:
    if ours and container.get("image") and not _IMAGE.fullmatch(container["image"]):
        yield f"{container['image']!r} is not an image reference, such as registry/project/trainer:1.0."
    variables = container.get("env") or []
    for variable in variables:
        if not isinstance(variable.get("value", ""), str):
            yield f"the value of variable {variable['name']} must be text. Put it in quotes."
        # The names reach a shell, where mpirun is told to forward them.
        if ours and not _VARIABLE.fullmatch(variable["name"]):
            yield f"{variable['name']!r} cannot name a variable: use letters, digits and underscores."
    if ours:
        yield from _repeated("variable", [variable["name"] for variable in variables])
    yield from _repeated("mount path", [mount["mountPath"] for mount in container.get("volumeMounts") or []])
    for amounts in (container.get("resources") or {}).values():
        for resource, amount in amounts.items() if isinstance(amounts, dict) else ():
            if not _is_key(resource):
                yield f"{resource!r} is not a resource name, such as nvidia.com/gpu."
            if not _QUANTITY.fullmatch(str(amount)):
                yield f"{resource}: {amount!r} is not a Kubernetes quantity. Write it like 2, 500m or 16Gi."


def _toleration_problems(toleration: Any) -> Iterator[str]:
    if not isinstance(toleration, dict):
        yield f"toleration {toleration!r} must be an object, such as {{key: pool, operator: Exists}}."
        return
    for field, value in toleration.items():
        if field not in _TOLERATION_FIELDS:
            yield unknown_name("toleration field", field, _TOLERATION_FIELDS)
        elif field != "tolerationSeconds" and not isinstance(value, str):
            yield f"a toleration's {field} must be text. Put it in quotes."
    if toleration.get("effect") and toleration["effect"] not in _EFFECTS:
        yield unknown_name("toleration effect", toleration["effect"], _EFFECTS)
    if toleration.get("operator", "Equal") not in ("Equal", "Exists", "Gt", "Lt"):
        yield unknown_name("toleration operator", toleration["operator"], ("Equal", "Exists"))
    if toleration.get("operator") == "Exists" and toleration.get("value"):
        yield "a toleration with operator Exists takes no value."


def _repeated(what: str, names: list[str]) -> Iterator[str]:
    for name, count in Counter(names).items():
        if count > 1:
            yield f"{what} {name} is given {count} times. Note that forestage sets some of its own."
