"""The training step, whatever the job's kind."""

import hashlib
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.jobs.attempt import Limits
from forestage.jobs.supervisor import JobFailed, JobRequest, run_job
from forestage.steps.params import job_params, step_settings
from forestage.steps.runtime import (
    backend_for,
    is_automatic_retry,
    on_cluster,
    refuse_placeholders,
    running_step,
    wants_best_cache,
)
from forestage.storage.uri import Uri
from forestage.units import parse_duration


def job_request(kind: str, inputs: dict[str, Any]) -> JobRequest:
    refuse_placeholders(inputs)
    inputs = dict(inputs)
    inputs["data"] = inputs.pop("dataset", "")
    run_id, task_name, task_id = (inputs.pop(name, "") for name in ("run_id", "task_name", "task_id"))
    if not run_id:
        raise ForestageError("`run_id` is empty. Pass kfp.dsl.PIPELINE_JOB_ID_PLACEHOLDER.")
    prototype = inputs.pop("prototype", "") or kind
    templates, options = inputs.pop("templates", {}), inputs.pop("options", "")
    max_restarts = inputs.pop("max_restarts", JobRequest.max_restarts)
    start_timeout = inputs.pop("start_timeout", str(Limits.start))
    if max_restarts < 0:
        raise ForestageError(f"`max_restarts` must be 0 or more, not {max_restarts}.")
    # Without a task id, the pod's name still keeps two iterations of a loop apart.
    task = f"{task_name}/{task_id or os.environ.get('KFP_POD_NAME', os.getpid())}"
    params = job_params(prototype, inputs, options, templates)
    if taken := sorted(params.keys() & {"run", "attempt", "owner", "detached"}):
        raise ForestageError(f"`{taken[0]}` is set by the training step itself. Leave it out of `options`.")
    return JobRequest(
        prototype,
        step_settings() | params,
        run_id,
        task,
        max_restarts=int(max_restarts),
        limits=Limits(start=parse_duration(start_timeout)),
        sources=templates,
        retry_failed=not is_automatic_retry(),
    )


def run_request(request: JobRequest) -> Uri:
    backend = backend_for(request.params.get("namespace", ""))
    if wants_best_cache(request.params):
        request = replace(request, params={**request.params, "cache": backend.best_cache()})
    return run_job(backend, request)


def train(kind: str, inputs: dict[str, Any]) -> tuple[str]:
    with running_step():
        request = job_request(kind, inputs)
        # kfp.local retries a failed step under a new task id, which would train a failing job again.
        same_step = json.dumps([request.run_id, inputs["task_name"], request.params], sort_keys=True)
        failure = Path(
            tempfile.gettempdir(), f"forestage-failed-{hashlib.sha256(same_step.encode()).hexdigest()}"
        )
        if not on_cluster() and failure.exists():
            raise JobFailed(failure.read_text())
        try:
            return (str(run_request(request)),)
        except JobFailed as error:
            if not on_cluster():
                failure.write_text(str(error).partition("\n")[0])
            raise
