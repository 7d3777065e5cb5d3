"""`apply` and `delete`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from forestage.app import detached
from forestage.app.components import Component
from forestage.app.environments import Environment
from forestage.app.folder import App
from forestage.app.live import OWNER, Applied, find_applied, marked, owner_of
from forestage.app.rendering import Rendering
from forestage.app.runs import JobComponent, Options, settings_hash
from forestage.errors import ForestageError, unknown_name
from forestage.jobs.kube.api import Api, ApiError, Object, describe
from forestage.progress import log
from forestage.templates.kinds import find_kind

Outcome = tuple[str, str, str]
"""A component, what became of it, and the object or the results folder concerned."""

# What other objects need comes first, and is deleted last.
_FIRST = ("Namespace", "CustomResourceDefinition", "ServiceAccount", "StorageClass", "PersistentVolume")


def apply(rendering: Rendering, options: Options) -> Iterator[Outcome]:
    """Every component is rendered before the first is applied. Jobs come last, one after another."""
    environment = rendering.environment
    api = None if environment.local else environment.backend().api
    jobs = [name for name, component in rendering.components.items() if component.is_job]
    # Which image runs the agent does not change what a job computes.
    rendered = rendering.render(
        {
            name: params | ({"agent_image": "agent"} if name in jobs else {})
            for name, params in rendering.params.items()
            if api or name in jobs or not rendering.components[name].declares("agent_image")
        }
    )
    owner = owner_of(rendering.app, environment)
    applied = find_applied(api, owner, (each for made in rendered.values() for each in made)) if api else []
    options = replace(options, wait=options.wait or environment.local)
    runs = [
        JobComponent(
            rendering, name, settings_hash(rendering, name, rendered[name]), _jobs_of(name, applied), options
        )
        for name in jobs
    ]
    objects = [(name, each) for name, made in rendered.items() if name not in jobs for each in made]
    for name, manifest in objects:
        _refuse_stray_job(rendering.components[name], manifest)
    for name, manifest in sorted(objects, key=lambda pair: _rank(pair[1])):
        outcome = (
            _apply_object(api, manifest, owner, name, options.dry_run)
            if api
            else "skipped, as it needs a cluster"
        )
        yield name, outcome, describe(manifest)
    wanted = {describe(manifest) for _, manifest in objects}
    for each in applied:
        if each.component in rendered.keys() - jobs and describe(each.live) not in wanted:
            log.warning(
                f"{describe(each.live)} is no longer part of {each.component}. It stays until `delete`."
            )
    for run in runs:
        yield run.name, *run.apply()


def delete(app: App, environment: Environment, names: Sequence[str], dry_run: bool) -> Iterator[Outcome]:
    """Removes what `apply` made, also of components that have been changed or removed since."""
    if environment.local:
        log.info("A local job ends with its `apply`, so there is nothing to delete.")
        return
    api = environment.backend().api
    try:
        shown = Rendering(app, environment, [name for name in names if name in app.component_files]).show()
    except ForestageError as error:
        # A mistake in a file must not keep a job on its GPUs.
        log.warning(f"Looking only for the usual kinds, in namespace {api.namespace}: {error}")
        shown = {}
    found = find_applied(api, owner_of(app, environment), (each for made in shown.values() for each in made))
    known = {*app.component_files, *(each.component for each in found)}
    for name in set(names) - known:
        raise ForestageError(unknown_name("component", name, known))
    found = [each for each in found if not names or each.component in names]
    if not found:
        log.info("Nothing that `apply` made is there.")
    if dry_run:
        yield from ((each.component, "would be deleted", describe(each.live)) for each in found)
        return
    jobs = [each for each in found if each.run]
    for job in jobs:
        if job.state == "running":
            detached.stop(api, job)
    for job in jobs:
        pods = detached.await_flush(api, job)
        try:
            detached.collect(job, pods)
        except ForestageError as error:
            hint = f" Then run: forestage publish {job.run['folder']}" if job.state == "succeeded" else ""
            log.warning(f"Cannot finish with {job.run['folder']}: {error}{hint}")
        detached.stop(api, job)
        yield job.component, "deleted", describe(job.live)
    for each in sorted(found, key=lambda each: -_rank(each.live)):
        if not each.run:
            api.delete(each.live)
            yield each.component, "deleted", describe(each.live)


def _refuse_stray_job(component: Component, manifest: Object) -> None:
    """Applied as a plain object, it would reuse one results folder and might never free its GPUs."""
    kind = find_kind(manifest)
    if kind and kind.operator and "forestage/replicas" in (manifest["metadata"].get("annotations") or {}):
        raise ForestageError(
            f"{component.path} makes a training job, but does not take a job's parameters. Start it with "
            f"`// @prototype {kind.kind.lower()}`, and pass its params on to that prototype."
        )


def _jobs_of(component: str, applied: list[Applied]) -> list[Applied]:
    return [each for each in applied if each.run and each.component == component]


def _rank(manifest: Object) -> int:
    return _FIRST.index(manifest["kind"]) if manifest["kind"] in _FIRST else len(_FIRST)


def _apply_object(api: Api, manifest: Object, owner: str, component: str, dry_run: bool) -> str:
    before = api.get(manifest)
    if before:
        # An object that someone else made stays theirs, so that `delete` leaves it.
        owner = before["metadata"].get("labels", {}).get(OWNER, "")
    try:
        after = api.apply(marked(manifest, owner, component), dry_run=dry_run)
    except ApiError as error:
        raise ForestageError(f"the cluster refuses {describe(manifest)} of {component}: {error}") from None
    if before and _content(before) == _content(after):
        return "unchanged"
    return ("would be " if dry_run else "") + ("updated" if before else "created")


def _content(live: Object) -> Object:
    marks = {key: live["metadata"].get(key) for key in ("labels", "annotations")}
    return live | {"metadata": marks, "status": None}
