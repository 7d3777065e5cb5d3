"""`cloud=auto`: which cloud this is, and what its nodes call their accelerators."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from forestage.errors import ForestageError
from forestage.jobs.backend import Params
from forestage.jobs.kube.api import Api, Object, if_allowed, reference
from forestage.progress import log
from forestage.templates.clouds import Cloud, list_clouds

_ACCELERATOR = re.compile(
    r"(nvidia|amd)\.com/(gpu|mig-).*|gpu\.intel\.com/(i915|xe)|habana\.ai/gaudi|google\.com/tpu"
    r"|aws\.amazon\.com/neuron"
)
# For accounts that may not read nodes: a part of the server's version, and how nodes' names start.
_SIGNS = {
    "gke-autopilot": ("-gke.", "gk3-"),
    "gke": ("-gke.", "gke-"),
    "eks": ("-eks-", ""),
    "aks": ("", "aks-"),
}


def choose_cloud(api: Api, version: str, params: Params, folders: Sequence[Path] = ()) -> dict[str, str]:
    nodes, clouds = read_nodes(api), list_clouds(folders)
    cloud, evidence = detect_cloud(api, params["namespace"], version, nodes, clouds)
    if not cloud:
        raise ForestageError(
            f"cloud=auto cannot tell which cloud this is: {evidence}. "
            f"Set `cloud` to one of {', '.join(sorted(clouds.keys() - {'acs-engine'}))}."
        )
    log.info(f"cloud=auto chose {cloud}, as {evidence}.")
    if not float(params.get("gpus") or 0) or params.get("gpu_resource") or params.get("accelerator"):
        return {"cloud": cloud}
    offered = list(accelerators_of(nodes or [], params.get("node_selector") or {}))
    if len(offered) > 1:
        raise ForestageError(
            f"this cluster's nodes offer {' and '.join(offered)}. Set `gpu_resource` to one."
        )
    if not offered:
        log.info(f"No accelerator is in sight, so the job asks for {clouds[cloud].gpu_resource}.")
        return {"cloud": cloud}
    log.info(f"cloud=auto chose {offered[0]}, the one accelerator that the nodes offer.")
    return {"cloud": cloud, "gpu_resource": offered[0]}


def read_nodes(api: Api) -> list[Object] | None:
    return if_allowed(lambda: api.items(reference("v1", "Node"), resourceVersion=0))


def detect_cloud(
    api: Api,
    namespace: str,
    version: str,
    nodes: list[Object] | None,
    clouds: Mapping[str, Cloud] | None = None,
) -> tuple[str, str]:
    """The cloud and the evidence for it; or no cloud, and why not."""
    if nodes:
        fits = {name: max(map(cloud.recognises, nodes)) for name, cloud in (clouds or list_clouds()).items()}
        best = sorted(name for name, fit in fits.items() if fit and fit == max(fits.values()))
        if len(best) > 1:
            return "", f"it has nodes of {' and '.join(best)}"
        if best:
            return best[0], "its nodes say so"
    pods = [] if nodes else if_allowed(lambda: api.items(reference("v1", "Pod", "", namespace), limit=20))
    names = [node["metadata"]["name"] for node in nodes or []]
    names += filter(None, (pod["spec"].get("nodeName") for pod in pods or []))
    for cloud, (in_version, start) in _SIGNS.items():
        named = next((name for name in names if start and name.startswith(start)), "")
        if in_version in version and (named or not start):
            return cloud, f"the server's version is {version}" + (named and f" and a node is named {named}")
    if "-gke." in version:
        return "", "this is GKE, but no node is in sight to tell Standard from Autopilot"
    if not names:
        return "", "no node is in sight, and none of the namespace's pods has one"
    return "onprem", f"neither the server's version nor node {names[0]} is that of a managed cloud"


def accelerators_of(nodes: list[Object], selector: Params) -> Counter[str]:
    """How many of each there are, on the nodes with these labels."""
    total: Counter[str] = Counter()
    for node in nodes:
        if selector.items() <= node["metadata"].get("labels", {}).items():
            offered = node.get("status", {}).get("allocatable", {})
            total.update(
                {name: int(count) for name, count in offered.items() if _ACCELERATOR.fullmatch(name)}
            )
    return +total
