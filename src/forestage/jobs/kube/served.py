"""What a cluster offers, learnt from the discovery documents that every account may read."""

import re
from dataclasses import dataclass
from functools import partial

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, together
from forestage.templates.kinds import KINDS, Kind

_OLDEST_KUBERNETES = (1, 29)
TRAINING_KINDS = [kind for kind in KINDS.values() if kind.operator]


@dataclass(frozen=True)
class Served:
    version: str
    """Such as `v1.33.2-gke.1111000`."""
    kinds: list[Kind]

    def kind(self, prototype: str) -> Kind | None:
        return next((each for each in self.kinds if each.kind.lower() == prototype), None)

    def check_version(self) -> None:
        if tuple(map(int, re.findall(r"\d+", self.version)[:2])) < _OLDEST_KUBERNETES:
            raise ForestageError(
                f"this cluster runs Kubernetes {self.version}, and the agent is a native sidecar, which "
                "needs 1.29 or later. Upgrade the cluster."
            )


def discover(api: Api) -> Served:
    versions = {kind.api_version for kind in TRAINING_KINDS} | {"v1", "batch/v1"}
    # Alone at first, so that a cluster that is out of reach is tried once.
    version = api.call("GET", "/version")["gitVersion"]
    together(partial(api.resources, each) for each in versions)
    return Served(version, [kind for kind in TRAINING_KINDS if kind.kind in api.resources(kind.api_version)])


def not_installed(kind: Kind) -> ForestageError:
    return ForestageError(
        f"this cluster does not serve {kind.kind} ({kind.api_version}). Install {kind.operator}."
    )


def trainer_version(api: Api, kind: Kind) -> str:
    """The `trainer_version` to render for. Releases share one API version, but not its fields."""
    schemas = api.call("GET", f"/openapi/v3/apis/{kind.api_version}")["components"]["schemas"]
    trainjob = next(schema for name, schema in schemas.items() if name.endswith(".TrainJob"))
    fields = trainjob["properties"]["spec"]["properties"]
    if "runtimePatches" in fields:
        return "2.3"
    if "podTemplateOverrides" in fields:
        return "2.1"
    raise ForestageError("this cluster's Kubeflow Trainer is older than 2.1. Upgrade it.")
