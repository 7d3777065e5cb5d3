"""The prefetch step: all that can be done for the data before a GPU is claimed."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from forestage.cache.packs import pack
from forestage.jobs.inputs import pin, pin_inputs, pinned_params
from forestage.planning.checks import check_job
from forestage.progress import log
from forestage.steps.params import job_params, step_settings
from forestage.steps.runtime import (
    backend_for,
    on_cluster,
    refuse_placeholders,
    running_step,
    wants_best_cache,
)
from forestage.storage.client import Client
from forestage.storage.uri import Uri
from forestage.templates.names import job_name
from forestage.templates.render import render


def prefetch(inputs: dict[str, Any]) -> tuple[str, dict[str, str], list[str]]:
    with running_step():
        refuse_placeholders(inputs)
        source, include, exclude = inputs.pop("source"), inputs.pop("include"), inputs.pop("exclude")
        identity = inputs.pop("run_id"), inputs.pop("task_name"), inputs.pop("task_id")
        templates, options = inputs.pop("templates") or {}, inputs.pop("options")
        # The component's defaults are a training job's, not the warm job's.
        params = step_settings() | job_params("mpijob", inputs, options, templates)
        results = Uri.parse(params.get("results", ""))
        Client().check_writable(results)

        dataset, manifest = pin(source, results, include or (), exclude or ())
        named = pin_inputs({"inputs": params.get("inputs", {})}, results)
        if params.get("packs"):
            pack(manifest, Uri.parse(params["packs"]))
        nodes: list[str] = []
        if on_cluster() and wants_best_cache(params):
            params["cache"] = backend_for(params.get("namespace", "")).best_cache()
            if params["cache"] == "emptydir":
                log.info(
                    "This namespace has no shared cache, so each pod fetches its own copy. See `local-pv`."
                )
        if on_cluster() and str(params.get("cache", "emptydir")).lower() != "emptydir":
            params |= pinned_params({"data": str(dataset), **named}, params)
            nodes = _warm(
                {**params, **check_job(params), "name": job_name("warm", *identity, str(dataset))}, templates
            )
        return str(dataset), named, nodes


def _warm(params: dict[str, Any], templates: Mapping[str, str]) -> list[str]:
    from forestage.jobs.kube.backend import KubernetesBackend

    return KubernetesBackend(params.get("namespace", "")).warm(params, partial(render, sources=templates))
