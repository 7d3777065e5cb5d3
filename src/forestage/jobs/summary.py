"""What a rendered job asks for, read back from its manifest."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from forestage.jobs.backend import Params
from forestage.storage.uri import Uri
from forestage.templates.kinds import kind_of
from forestage.units import parse_quantity, parse_size
from forestage.usage.events import EventLog


def replicas_of(job: Mapping[str, Any]) -> list[str]:
    """Those that have an agent, the chief first."""
    return list(json.loads(job["metadata"]["annotations"]["forestage/replicas"]))


def pod_templates(job: Mapping[str, Any]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each role with its count and its pods' template."""
    for role, spec in kind_of(job).replica_specs(job).items():
        yield role.lower(), spec.get("replicas", 1), spec["template"]


def _requested(resources: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    amounts = {**resources.get("limits", {}), **resources.get("requests", {})}
    # Network adapters are resources with a vendor's prefix too, so only `gpus` tells which is the GPU.
    has_gpus = any("/" in name and str(count) == str(gpus) for name, count in amounts.items())
    return {
        "cpu": parse_quantity(str(amounts["cpu"])) if "cpu" in amounts else None,
        "memory": parse_size(str(amounts["memory"])) if "memory" in amounts else None,
        "gpus": gpus if has_gpus else 0,
    }


def event_log(run: Uri, job: Mapping[str, Any], params: Params) -> EventLog:
    requested = {
        role: _requested(template["spec"]["containers"][0].get("resources", {}), params.get("gpus", 0))
        for role, _, template in pod_templates(job)
    }
    return EventLog(run, name=params["name"], kind=job["kind"], requested=requested, settings=params)
