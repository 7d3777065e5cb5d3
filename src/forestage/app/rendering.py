"""An app's parameters and manifests in one environment."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from forestage.app.components import Component, find_components
from forestage.app.environments import Environment
from forestage.app.folder import App
from forestage.errors import ForestageError
from forestage.planning.checks import check_job
from forestage.progress import log
from forestage.templates.app import render_components
from forestage.templates.library import Library
from forestage.templates.render import Manifests, prepare, render

if TYPE_CHECKING:
    from forestage.jobs.kube.api import Api

Params = dict[str, Any]

_NAMES_OF_A_CLOUD = ("cloud", "accelerator", "machine_type", "disk_tier")
_ASKED_OF_A_CLUSTER = ("namespace", "gpus", "gpu_resource", "accelerator", "node_selector")


class Rendering:
    """Some of an app's components, or all, in one environment."""

    def __init__(
        self, app: App, environment: Environment, names: Sequence[str] = (), *, preview: bool = False
    ) -> None:
        """A `preview` is only looked at, so it may do without the cluster."""
        self._preview = preview
        self._chosen: dict[str, Params] = {}
        self.app = app
        self.environment = environment
        self.components = {component.name: component for component in find_components(app, names)}
        self._library = Library([app.root])

    @cached_property
    def stated(self) -> dict[str, Params]:
        """By component, the parameters as the files give them. Later wins, in the order below."""
        shared = self.app.params()
        overrides = self.app.params(self.environment.name) if self.environment.name else {}
        stated = {}
        for name, component in self.components.items():
            params = {}
            if component.declares("namespace") and component.prototype:
                params["namespace"] = component.prototype.defaults["namespace"] or self.environment.namespace
            params |= shared.get(name, {})
            if component.declares("cloud") and self.environment.local:
                params = {key: value for key, value in params.items() if key not in _NAMES_OF_A_CLOUD}
            elif component.declares("cloud") and self.environment.cloud:
                params["cloud"] = self.environment.cloud
            stated[name] = component.typed(params | overrides.get(name, {}))
        return stated

    @cached_property
    def params(self) -> dict[str, Params]:
        """The same, with what `cloud=auto` stands for."""
        return {name: params | self._from_cluster(name, params) for name, params in self.stated.items()}

    def show(self) -> dict[str, Manifests]:
        return self.render({name: self.detached(name) for name in self.components})

    def detached(self, name: str) -> Params:
        return self.params[name] | ({"detached": True} if self.components[name].is_job else {})

    def render(self, params: Mapping[str, Mapping[str, Any]]) -> dict[str, Manifests]:
        """The manifests of the components in `params`."""
        if not params:
            return {}
        prepared = {name: self._prepared(self.components[name], given) for name, given in params.items()}
        env = {
            "name": self.environment.name,
            "cloud": self.environment.cloud,
            "namespace": self.environment.namespace or "default",
            "server": self.environment.server,
        }
        files = {name: self.components[name].path for name in params}
        return render_components(files, prepared, env, folders=[self.app.root])

    def render_as(self, name: str, prototype: str, params: Mapping[str, Any]) -> Manifests:
        """A job, where the backend may have chosen another prototype than the component's."""
        component = self.components[name]
        if component.prototype and component.prototype.name == prototype:
            return self.render({name: params})[name]
        if component.is_edited:
            raise ForestageError(
                f"in environment {self.environment.name}, {name} would run as a {prototype}, without your "
                f"edits to {component.path}. Generate a {prototype} component for it."
            )
        return render(prototype, {**params, **check_job(params)}, folders=[self.app.root])

    def _prepared(self, component: Component, params: Mapping[str, Any]) -> Params:
        if not component.prototype:
            return dict(params)
        try:
            further = check_job(params) if component.is_job else {}
            return prepare(component.prototype, {**params, **further}, self._library)
        except ForestageError as error:
            raise ForestageError(f"component {component.name}: {error}") from None

    @cached_property
    def _cluster(self) -> tuple["Api", str] | ForestageError:
        from forestage.jobs.kube.served import discover

        try:
            api = self.environment.backend().api
            return api, discover(api).version
        except ForestageError as error:
            return error

    def _from_cluster(self, name: str, params: Params) -> Params:
        if not self.components[name].declares("cloud") or params.get("cloud", "").lower() != "auto":
            return {}
        if isinstance(self._cluster, ForestageError):
            return self._without_cluster(name, params)
        from forestage.jobs.kube.cloud import choose_cloud

        api, version = self._cluster
        asked = {key: params[key] for key in _ASKED_OF_A_CLUSTER if params.get(key)}
        if (question := repr(asked)) not in self._chosen:
            self._chosen[question] = choose_cloud(
                api, version, {"namespace": api.namespace} | asked, [self.app.root]
            )
        return self._chosen[question]

    def _without_cluster(self, name: str, params: Params) -> Params:
        remedy = f"forestage env set {self.environment.name} --cloud CLOUD"
        needs = [key for key in (*_NAMES_OF_A_CLOUD, "spot") if key != "cloud" and params.get(key)]
        if needs or not self._preview:
            why = f"what {name}'s {needs[0]} means" if needs else "which cloud it is"
            raise ForestageError(
                f"cloud=auto has to ask the cluster {why}: {self._cluster}\nOr name the cloud: {remedy}"
            )
        log.warning(
            f"Environment {self.environment.name} has cloud=auto and no cluster in reach, so this is for "
            f"plain Kubernetes (onprem). `apply` may place pods otherwise. To see that now: {remedy}"
        )
        return {"cloud": "onprem"}
