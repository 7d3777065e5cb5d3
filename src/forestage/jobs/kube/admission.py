"""Dry runs of a job's pods. A cluster accepts a job whose pods it will refuse, and then nothing happens."""

import re

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, ApiError, Object, if_allowed, reference
from forestage.jobs.kube.workloads import PodTemplates, containers_of
from forestage.progress import log
from forestage.units import parse_quantity

_QUOTA = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)")
_POD_COUNTS = ("pods", "count/pods")
_FIXES = {
    "hostPath": "Use cache=emptydir or cache=local-pv, which need no hostPath.",
    'PodSecurity "restricted': (
        "The agent runs as root to read the trainer's files, so the namespace must allow baseline."
    ),
    "must specify": "Set `cpu` and `memory`, or give the namespace a LimitRange with defaults.",
    "PriorityClass": "Correct `priority_class`.",
    "serviceaccount": "Create it, or correct `service_account`.",
}


def refusal_of(api: Api, namespace: str, template: Object) -> str:
    """Why this pod would be refused. Empty if it would not, or if this account may not create pods."""
    metadata = {**template.get("metadata", {}), "generateName": "forestage-check-", "namespace": namespace}
    try:
        api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}, dry_run=True
        )
    except ApiError as error:
        if error.status not in (400, 403, 413, 422):
            raise
        told = str(error)
        if 'cannot create resource "pods"' in told or "does not support dry run" in told:
            return ""
        return re.sub(r'^pods? "[^"]*" is \w+: ', "", told, flags=re.IGNORECASE)
    return ""


def check_pod(api: Api, namespace: str, template: Object) -> None:
    refusal = refusal_of(api, namespace, template)
    if refusal and not _QUOTA.search(refusal):
        fix = next((fix for sign, fix in _FIXES.items() if sign in refusal), "")
        raise ForestageError(f"namespace {namespace} would refuse this job's pods: {refusal}. {fix}".strip())


def check_quota(api: Api, namespace: str, templates: PodTemplates) -> None:
    """Tries one pod as large as the whole job, since stock accounts may not read quotas."""
    asks = [
        {key: container[key] for key in ("image", "resources", "securityContext") if key in container}
        for template, count in templates
        for container in containers_of(template) * count
        if container in template["spec"]["containers"] or container.get("restartPolicy")
    ]
    first = templates[0][0]
    spec = {
        key: first["spec"][key] for key in ("priorityClassName", "securityContext") if key in first["spec"]
    }
    spec["containers"] = [{**ask, "name": f"c{number}"} for number, ask in enumerate(asks)]
    exceeded = _QUOTA.search(
        refusal_of(api, namespace, {"metadata": first.get("metadata", {}), "spec": spec})
    )
    if not exceeded:
        return
    quota, requested, limited = exceeded[1], _amounts(exceeded[2]), _amounts(exceeded[3])
    for resource, amount in requested.items():
        if parse_quantity(amount) > parse_quantity(limited[resource]):
            raise ForestageError(
                f"the job needs {amount} of {resource}, and quota {quota} of namespace {namespace} allows "
                f"{limited[resource]}. Ask for less, or have the quota raised."
            )
    log.warning(
        f"Other pods are using up quota {quota} ({', '.join(requested)}). The job will wait for them."
    )


def check_pod_count(api: Api, namespace: str, templates: PodTemplates) -> None:
    """No dry run can stand for several pods, so this needs the right to read quotas."""
    needed = sum(count for _, count in templates)
    for quota in if_allowed(lambda: api.items(reference("v1", "ResourceQuota", namespace=namespace))) or []:
        spec = quota["spec"]
        limits = [parse_quantity(spec["hard"][key]) for key in _POD_COUNTS if key in spec.get("hard", {})]
        if limits and needed > min(limits) and not (spec.get("scopes") or spec.get("scopeSelector")):
            raise ForestageError(
                f"the job needs {needed} pods, and quota {quota['metadata']['name']} of namespace "
                f"{namespace} allows {min(limits):.0f}. Ask for fewer, or have the quota raised."
            )


def _amounts(listing: str) -> dict[str, str]:
    return dict(each.split("=") for each in listing.split(","))
