"""The parameters that the cluster decides."""

from typing import Any

from forestage.errors import ForestageError
from forestage.jobs.backend import Params
from forestage.jobs.kube.access import service_account_of, whoami
from forestage.jobs.kube.api import Api, if_allowed, reference
from forestage.jobs.kube.cloud import choose_cloud
from forestage.jobs.kube.served import TRAINING_KINDS, Served, discover, not_installed, trainer_version
from forestage.progress import log
from forestage.templates.kinds import KINDS, Kind
from forestage.templates.prototypes import find_prototype

CACHE_CLAIM = "forestage-cache"
TRAINJOB_FRAMEWORKS = {"mpijob": "mpi", "pytorchjob": "torch"}


def adapt_params(api: Api, prototype: str, params: Params) -> tuple[str, Params]:
    cloud = str(params.get("cloud", "")).strip().lower()
    if cloud == "acs-engine":
        raise ForestageError(
            "acs-engine's Kubernetes is too old to run the agent, so that cloud is for `forestage render` "
            "only. On Azure, use cloud=aks."
        )
    served = discover(api)
    served.check_version()
    namespace = params.get("namespace") or api.namespace
    adapted = {**params, "namespace": namespace}
    if not params.get("service_account") and (account := service_account_of(whoami(api), namespace)):
        adapted["service_account"] = account
    if cloud == "auto":
        adapted |= choose_cloud(api, served.version, adapted)
    if params.get("cache") == "auto":
        adapted["cache"] = best_cache(api, namespace)
    return _fit_kind(api, served, prototype, adapted)


def best_cache(api: Api, namespace: str) -> str:
    claim = if_allowed(lambda: api.get(reference("v1", "PersistentVolumeClaim", CACHE_CLAIM, namespace)))
    return "local-pv" if claim else "emptydir"


def only_declared(prototype: str, params: Params) -> dict[str, Any]:
    declared = find_prototype(prototype).params
    return {name: value for name, value in params.items() if name in declared}


def _fit_kind(api: Api, served: Served, prototype: str, params: dict[str, Any]) -> tuple[str, Params]:
    wanted = KINDS.get(prototype)
    if wanted is None or wanted not in TRAINING_KINDS:
        # Only rendering will tell which kind a user's own prototype makes.
        return prototype, params
    kind = served.kind(prototype)
    if kind is None and prototype in TRAINJOB_FRAMEWORKS and (kind := served.kind("trainjob")):
        log.info(f"This cluster serves no {wanted.kind}, so the job runs as a TrainJob.")
        prototype, params = "trainjob", _as_trainjob(prototype, params)
    if kind is None:
        raise not_installed(wanted)
    if prototype == "mpijob":
        params["mpi_version"] = kind.api_version.rpartition("/")[2]
    if prototype == "trainjob":
        params["trainer_version"] = trainer_version(api, kind)
        params["runtime_scope"] = params.get("runtime_scope") or runtime_scope(api, kind, params)
    return prototype, params


def runtime_scope(api: Api, kind: Kind, params: Params) -> str:
    """`cluster` where that is the only place in which the administrator has put the runtime."""
    name = params.get("runtime") or f"forestage-{params.get('framework') or 'torch'}"

    def exists(runtime_kind: str) -> bool:
        runtime = reference(kind.api_version, runtime_kind, name, params["namespace"])
        return bool(if_allowed(lambda: api.get(runtime)))

    return "cluster" if not exists("TrainingRuntime") and exists("ClusterTrainingRuntime") else "namespace"


def _as_trainjob(prototype: str, params: Params) -> dict[str, Any]:
    kept = only_declared("trainjob", params)
    declared = find_prototype(prototype).params
    dropped = params.keys() - kept.keys() - {"mpi_version"}
    if lost := sorted(
        name for name in dropped if name not in declared or params[name] != declared[name].default
    ):
        log.warning(f"A TrainJob has no use for {', '.join(lost)}.")
    return {**kept, "framework": TRAINJOB_FRAMEWORKS[prototype]}
