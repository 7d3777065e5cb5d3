"""Applying a training job. Each run has a folder of its own, and none is repeated or stopped unasked."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from forestage.app import detached
from forestage.app.live import Applied, marked, owner_of
from forestage.app.rendering import Params, Rendering
from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.jobs.backend import Manifests
from forestage.jobs.inputs import pin_inputs, pinned_params
from forestage.jobs.kube.api import Api
from forestage.jobs.local.backend import LocalBackend
from forestage.jobs.record import JobRecord
from forestage.jobs.summary import replicas_of
from forestage.jobs.supervisor import JobFailed, JobRequest, publish, run_job
from forestage.progress import log
from forestage.results.run import Run
from forestage.steps.params import step_settings
from forestage.storage.client import Client
from forestage.storage.errors import Conflict
from forestage.storage.uri import Uri
from forestage.templates.names import job_name

_LATEST = Format("latest-run", 1)


@dataclass(frozen=True)
class Options:
    wait: bool = False
    dry_run: bool = False
    replace: bool = False
    """Stop a run whose settings have changed."""
    again: bool = False
    """Start from nothing, whatever an earlier run with these settings came to."""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def settings_hash(rendering: Rendering, name: str, manifests: Manifests) -> str:
    """What tells a changed job from the same one. An upgrade of forestage should not train it again."""
    component = rendering.components[name]
    if not component.prototype or not component.prototype.built_in or component.is_edited:
        return _digest(manifests)
    defaults = component.prototype.defaults
    changed = {key: value for key, value in rendering.stated[name].items() if value != defaults.get(key)}
    return _digest([component.prototype.name, changed | {"agent_image": ""}])


class JobComponent:
    def __init__(
        self, rendering: Rendering, name: str, settings: str, applied: list[Applied], options: Options
    ) -> None:
        """Refuses what cannot be applied, and changes nothing. `applied` is its jobs on the cluster."""
        self.name = name
        self._rendering = rendering
        self._environment = rendering.environment
        self._owner = owner_of(rendering.app, rendering.environment)
        self._settings = settings
        self._applied = applied
        self._options = options
        self._params = rendering.params[name]
        prototype = rendering.components[name].prototype
        assert prototype
        self._prototype = prototype.name
        if not self._params.get("results"):
            raise ForestageError(
                f"{name} has no `results`, so all that it wrote would go with its pods. Set it: "
                f"forestage param set {name} results gs://BUCKET/FOLDER"
            )
        self._results = Uri.parse(self._params["results"])
        running = [job for job in applied if job.state == "running"]
        same = [job for job in running if job.run["settings"] == settings and not options.again]
        self._unchanged = same[-1] if same else None
        if running and not same and not options.replace:
            why = (
                ""
                if options.again
                else f", and has changed since (`forestage diff {self._environment.name}`)"
            )
            raise ForestageError(
                f"{name} is still running as {running[-1].name}{why}. Wait for it, or add --replace to stop "
                f"it. What it wrote then stays in {running[-1].run['folder']}"
            )
        if same and same[-1].is_followed and options.wait:
            raise ForestageError(
                f"another `apply --wait` follows {same[-1].name}. If that was killed, the job ends within "
                "five minutes, and applying it then continues from its last sync."
            )

    @cached_property
    def _api(self) -> Api:
        return self._environment.backend().api

    def apply(self) -> tuple[str, str]:
        """What became of it, and its run's folder."""
        if self._unchanged:
            if self._options.wait and not self._options.dry_run:
                return self._follow(self._unchanged)
            return "unchanged, still running", self._unchanged.run["folder"]
        name = job_name(self._params["name"], secrets.token_hex())
        params = step_settings() | self._params | {"name": name, "run": name}
        self._check(params)
        if self._options.dry_run:
            return "would be accepted", ""

        client = Client()
        client.check_writable(self._results)
        datasets = pin_inputs(params, self._results)
        for job in self._applied:
            if job.state == "running":
                log.info(f"Stopping {job.name}.")
                detached.stop(self._api, job)
            elif job.state == "failed":
                log.warning(f"The last run, {job.name}, failed: {detached.why_it_failed(job)}")
            detached.collect(job, detached.await_flush(self._api, job))

        pointer = (
            self._results
            / ".forestage/applied"
            / self._owner
            / _digest([self.name, self._settings, datasets])
        )
        seen = client.stat(pointer)
        if seen and not self._options.again:
            latest = _LATEST.load(client.read(pointer), pointer)
            earlier = Run(self._results / latest["name"])
            if _finished(earlier):
                return "already finished", str(earlier.uri)
            if restore_from := str(earlier.uri) if _has_files(earlier) else latest["restore_from"]:
                log.info(f"Continuing from {restore_from}. --again starts from nothing.")
                params["restore_from"] = restore_from
        record = _LATEST.dump({"name": name, "restore_from": params.get("restore_from", "")})
        try:
            client.write(pointer, record, if_generation=seen.generation if seen else 0)
        except Conflict:
            raise ForestageError(f"another `apply` has just started {self.name}.") from None
        for job in self._applied:
            detached.stop(self._api, job)
        params |= pinned_params(datasets, params)
        return self._run(params) if self._options.wait else self._start(params, datasets)

    def _check(self, params: Params) -> None:
        """Before anything is stopped for a job that the cluster would refuse."""
        params = params | {"detached": not self._options.wait}
        if self._environment.local:
            self._render(*LocalBackend().adapt(self._prototype, params))
        else:
            backend = self._environment.backend()
            backend.check(self._render(*backend.adapt(self._prototype, params)))

    def _render(self, prototype: str, params: Mapping[str, Any]) -> Manifests:
        *supporting, job = self._rendering.render_as(self.name, prototype, params)
        folder = f"{params['results'].rstrip('/')}/{params['run']}"
        if json.dumps(folder)[1:-1].replace("\\", "") not in json.dumps(job).replace("\\", "").replace(
            "$$", "$"
        ):
            raise ForestageError(
                f"{self._rendering.components[self.name].path} must pass `results` and `run` on as it gets "
                "them, and make the job its last object."
            )
        filled = {
            key: [self._params.get(key), params.get(key)]
            for key in {*self._params, *params}
            if self._params.get(key) != params.get(key)
        }
        run = {"folder": folder, "settings": self._settings, "prototype": prototype, "filled": filled}
        others = [marked(manifest, self._owner, self.name) for manifest in supporting]
        return [*others, marked(job, self._owner, self.name, run)]

    def _run(self, params: Params) -> tuple[str, str]:
        backend = LocalBackend() if self._environment.local else self._environment.backend()
        name = params["name"]
        log.info(f"The results of {self.name} go to {self._results / name}")
        folders = [self._rendering.app.root]
        folder = run_job(
            backend,
            JobRequest(self._prototype, params, name, folders=folders, name=name, render=self._render),
        )
        publish(folder)
        return "finished", str(folder)

    def _start(self, params: Params, datasets: dict[str, str]) -> tuple[str, str]:
        backend = self._environment.backend()
        prototype, adapted = backend.adapt(self._prototype, params | {"detached": True})
        *supporting, job = self._render(prototype, adapted)
        run = Run(self._results / params["name"])
        namespace, replicas = adapted["namespace"], replicas_of(job)
        JobRecord(params["name"], prototype, self._settings, datasets, namespace, 1, replicas=replicas).save(
            run
        )
        for manifest in supporting:
            backend.api.apply(manifest)
        detached.hand_over(backend.api, backend.api.apply(job))
        return "started", str(run.uri)

    def _follow(self, job: Applied) -> tuple[str, str]:
        job = detached.await_end(self._api, job)
        detached.collect(job, detached.await_flush(self._api, job))
        if not Run(Uri.parse(job.run["folder"])).is_complete():
            raise JobFailed(f"Job {job.name} failed: {detached.why_it_failed(job) or 'a pod was taken away'}")
        detached.stop(self._api, job)
        return "finished", job.run["folder"]


def _finished(run: Run) -> bool:
    record = JobRecord.load(run)
    if record and record.state == "flushed" and not run.is_complete():
        publish(run.uri)
    return run.is_complete()


def _has_files(run: Run) -> bool:
    latest = run.latest_attempt()
    return bool(latest and any(tree.files for tree in run.attempt(latest[0]).last_syncs().values()))
