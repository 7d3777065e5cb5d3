"""An app's parameters and manifests in one environment."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from forestage.app.components import Component, find_components
from forestage.app.environments import Environment
from forestage.app.folder import App
from forestage.errors import ForestageError
from forestage.planning.checks import check_job
from forestage.templates.app import render_components
from forestage.templates.library import Library
from forestage.templates.render import Manifests, prepare, render

if TYPE_CHECKING:
    from forestage.jobs.kube.api import Api

Params = dict[str, Any]

_NAMES_OF_A_CLOUD = ("cloud", "accelerator", "machine_type", "disk_tier")


class Rendering:
    """Some of an app's components, or all, in one environment."""

    def __init__(self, app: App, environment: Environment, names: Sequence[str] = ()) -> None:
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
    def _cluster(self) -> tuple["Api", str]:
        from forestage.jobs.kube.served import discover

        try:
            api = self.environment.backend().api
            return api, discover(api).version
        except ForestageError as error:
            raise ForestageError(
                f"cloud=auto has to ask the cluster: {error}\nTo do without one, name the cloud: "
                f"forestage env set {self.environment.name} --cloud CLOUD"
            ) from None

    def _from_cluster(self, name: str, params: Params) -> Params:
        if not self.components[name].declares("cloud") or params.get("cloud", "").lower() != "auto":
            return {}
        from forestage.jobs.kube.cloud import choose_cloud

        api, version = self._cluster
        return dict(choose_cloud(api, version, {"namespace": api.namespace} | params))
