"""Where an app runs: this machine, or one namespace of one cluster."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from forestage.app.editing import edit
from forestage.app.folder import App, check_name, sections
from forestage.errors import ForestageError, unknown_name
from forestage.progress import log
from forestage.templates.clouds import cloud_name
from forestage.templates.library import Library
from forestage.templates.values import coerce

if TYPE_CHECKING:
    from forestage.jobs.kube.backend import KubernetesBackend

_FIELDS = {"local": "boolean"} | dict.fromkeys(["cloud", "namespace", "context", "server"], "string")
_STAYS = "What was applied under the old settings stays on its cluster, out of the reach of `delete`."


@dataclass(frozen=True)
class Environment:
    name: str
    local: bool = False
    cloud: str = ""
    namespace: str = ""
    context: str = ""
    server: str = ""
    """Where the context led when it was recorded. A context's name alone can come to mean another cluster."""

    def backend(self) -> "KubernetesBackend":
        """The only way to the cluster, and so the one place that keeps commands away from all others."""
        from forestage.jobs.kube.backend import KubernetesBackend

        if self.local:
            raise ForestageError(f"environment {self.name} is local, so it has no cluster.")
        if not self.server:
            raise ForestageError(
                f"environment {self.name} has no cluster yet. Give it one: "
                f"forestage env set {self.name} --context CONTEXT"
            )
        try:
            return KubernetesBackend(self.namespace, self.context, server=self.server)
        except ForestageError as error:
            raise ForestageError(f"environment {self.name}: {error}") from None


def list_environments(app: App) -> dict[str, Environment]:
    listed = sections(app.settings().get("environments") or {}, f"{app.file}: environments")
    try:
        return {name: _checked(app, name, fields) for name, fields in listed.items()}
    except ForestageError as error:
        raise ForestageError(f"{app.file}: {error}") from None


def find_environment(app: App, name: str) -> Environment:
    environments = list_environments(app)
    if name not in environments:
        raise ForestageError(unknown_name("environment", name, environments))
    return environments[name]


def new_environment(app: App, name: str, given: Mapping[str, Any], *, or_local: bool = False) -> Environment:
    """On the current context's cluster, unless `given` says otherwise. With no kubeconfig, on none."""
    given = {key: value for key, value in given.items() if value}
    if not given.get("local"):
        if given.get("context") or (not given.get("server") and _has_kubeconfig()):
            given = _bound(given)
        given = {"local": True} if or_local and not given else {"cloud": "auto"} | given
    return _checked(app, name, given)


def add_environment(app: App, environment: Environment) -> None:
    _refuse_taken(app, environment.name)
    _store(app, environment, Environment(environment.name))


def change_environment(app: App, name: str, given: Mapping[str, Any], new_name: str = "") -> Environment:
    before = find_environment(app, name)
    given = {key: value for key, value in given.items() if value}
    kept = {} if given.get("local") else {key: getattr(before, key) for key in _FIELDS}
    if given.keys() & {"context", "server"} and not given.get("local"):
        kept |= {"local": False, "cloud": before.cloud or "auto", "context": "", "server": ""}
    fields = kept | given
    after = _checked(app, new_name or name, _bound(fields) if given.get("context") else fields)
    if after.name == name:
        _store(app, after, before)
    else:
        add_environment(app, after)
        if (overrides := app.params_file(name)).exists():
            os.renames(overrides, app.params_file(after.name))
        edit(app.file, ["environments", name], None)
    if before.server and (before.name, before.server, before.namespace) != (
        after.name,
        after.server,
        after.namespace,
    ):
        log.warning(_STAYS)
    return after


def remove_environment(app: App, name: str) -> None:
    if find_environment(app, name).server:
        log.warning(_STAYS)
    edit(app.file, ["environments", name], None)
    app.params_file(name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # It may hold nested environments, or the user's own files.
        os.removedirs(app.params_file(name).parent)


def _refuse_taken(app: App, name: str) -> None:
    if name in list_environments(app):
        raise ForestageError(f"environment {name} exists already. `forestage env set {name}` changes it.")


def _store(app: App, environment: Environment, before: Environment) -> None:
    for key in _FIELDS:
        if (value := getattr(environment, key)) != getattr(before, key):
            edit(app.file, ["environments", environment.name, key], value or None)


def _has_kubeconfig() -> bool:
    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return any(map(os.path.isfile, paths.split(os.pathsep)))


def _bound(given: Mapping[str, Any]) -> dict[str, Any]:
    from forestage.jobs.kube.api import Api

    try:
        api = Api(given.get("namespace", ""), given.get("context", ""), server=given.get("server", ""))
    except ForestageError as error:
        if given.get("context"):
            raise
        log.warning(f"No cluster is recorded: {error}")
        return dict(given)
    return {**given, "namespace": api.namespace, "context": api.connection.context, "server": api.server}


def _checked(app: App, name: str, given: Mapping[str, Any]) -> Environment:
    check_name("an environment", name, nested=True)
    try:
        for key in given.keys() - _FIELDS.keys():
            raise ForestageError(unknown_name("key", key, _FIELDS))
        fields = {key: coerce(_FIELDS[key], value) for key, value in given.items() if value}
        if fields.get("local") and (others := sorted(fields.keys() - {"local"})):
            raise ForestageError(f"it is local, so it has no {others[0]}.")
        if cloud := fields.get("cloud", "").strip().lower():
            fields["cloud"] = cloud if cloud == "auto" else cloud_name(cloud, _library(app))
        if not re.fullmatch(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?", fields.get("namespace", "")):
            raise ForestageError(f"{fields['namespace']!r} cannot name a namespace. Use a-z, 0-9 and -.")
        if not re.fullmatch(r"(https?://[^\s@]+)?", fields.get("server", "")):
            raise ForestageError(
                "its server must be an address such as https://10.0.0.1, without a password."
            )
    except ForestageError as error:
        raise ForestageError(f"environment {name}: {error}") from None
    return Environment(name, **fields)


def _library(app: App) -> Library:
    return Library([app.root] if app.root.is_dir() else [])
