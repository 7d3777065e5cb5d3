"""The runtime that gives a TrainJob its agent. An administrator applies it, so it can be missing or stale."""

import os

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, ApiError, Object, describe, reference
from forestage.progress import log

_VERSION = "forestage/runtime-version"


def checked_runtime(api: Api, job: Object) -> Object | None:
    """None where this account may not read it. Trainer's webhook then still refuses one that is missing."""
    try:
        runtime = read_runtime(api, job)
    except ApiError as error:
        if error.status != 403:
            raise
        log.warning(f"This account may not read {describe(_runtime_of(job))}, so its version goes unchecked.")
        return None
    if problem := runtime_problem(job, runtime):
        raise ForestageError(f"{problem}. {how_to_install(job)}")
    return runtime


def read_runtime(api: Api, job: Object) -> Object | None:
    return api.get(_runtime_of(job))


def runtime_problem(job: Object, runtime: Object | None) -> str:
    name = describe(_runtime_of(job))
    if runtime is None:
        return f"{name}, which gives a TrainJob its agent, is missing"
    wanted, found = (each["metadata"].get("annotations", {}).get(_VERSION) for each in (job, runtime))
    return (
        f"{name} has version {found or 'none'}, and {wanted} is needed" if wanted and found != wanted else ""
    )


def how_to_install(job: Object) -> str:
    runtime = _runtime_of(job)
    shared = runtime["kind"].startswith("Cluster")
    where = "runtime_scope=cluster" if shared else f"namespace={runtime['metadata']['namespace']}"
    name = runtime["metadata"]["name"]
    stock = name in ("forestage-torch", "forestage-mpi")
    which = f"framework={name.removeprefix('forestage-')}" if stock else f"name={name} -p framework=FRAMEWORK"
    image = os.environ.get("FORESTAGE_IMAGE") or '"$FORESTAGE_IMAGE"'
    return (
        f"An administrator runs: forestage render trainjob-runtime -p {which} -p {where} "
        f"-p agent_image={image} | kubectl apply --server-side -f -"
    )


def _runtime_of(job: Object) -> Object:
    named = job["spec"]["runtimeRef"]
    kind = named.get("kind", "ClusterTrainingRuntime")
    return reference(job["apiVersion"], kind, named["name"], job["metadata"].get("namespace", ""))
