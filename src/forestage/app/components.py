"""An app's components: Jsonnet files, and the parameters that they read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from forestage.app.editing import edit, write_atomically
from forestage.app.environments import find_environment
from forestage.app.folder import App, check_name
from forestage.errors import ForestageError, unknown_name
from forestage.templates.app import imported_prototype
from forestage.templates.clouds import cloud_name
from forestage.templates.library import Library, read_text
from forestage.templates.paramfile import Unquoted, read_value
from forestage.templates.prototypes import Prototype, find_prototype
from forestage.templates.values import coerce

_ORIGIN = re.compile(r"^// @prototype +(\S+)", re.MULTILINE)
_SET_BY_APPLY = {"run", "attempt", "owner", "detached"}


@dataclass(frozen=True)
class Component:
    name: str
    path: Path
    prototype: Prototype | None
    """What declares its parameters. A component written by hand has none, and takes any."""

    @property
    def is_job(self) -> bool:
        return self.declares("detached") and self.declares("results")

    @property
    def is_edited(self) -> bool:
        return not self.prototype or _code(read_text(self.path)) != _code(_text(self.prototype, self.name))

    def declares(self, name: str) -> bool:
        """Whether it has this parameter in forestage's sense. One for ksonnet may mean something else."""
        if not self.prototype or name not in self.prototype.params:
            return False
        return self.prototype.built_in or bool(self.prototype.params[name].group)

    def typed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if self.is_job and (taken := sorted(_SET_BY_APPLY & params.keys())):
                raise ForestageError(f"`apply` sets {taken[0]} itself, anew for each run.")
            return self.prototype.coerce(params) if self.prototype else dict(coerce("object", params))
        except ForestageError as error:
            raise ForestageError(f"component {self.name}: {error}") from None


def find_components(app: App, names: Sequence[str] = ()) -> list[Component]:
    """Those named, or all."""
    prototype = cache(lambda name: find_prototype(name, [app.root]))
    components = []
    for name in dict.fromkeys(names) or app.component_files:
        if name not in app.component_files:
            raise ForestageError(unknown_name("component", name, app.component_files))
        path = app.component_files[name]
        text = read_text(path)
        origin = match[1] if (match := _ORIGIN.search(text)) else imported_prototype(text)
        try:
            components.append(Component(name, path, prototype(origin) if origin else None))
        except ForestageError as error:
            raise ForestageError(f"{path}: {error}") from None
    return components


def generate(app: App, prototype_name: str, name: str, given: Mapping[str, Any]) -> Path:
    check_name("a component", name)
    prototype = find_prototype(prototype_name, [app.root])
    component = Component(name, app.root / "components" / f"{name}.jsonnet", prototype)
    if component.path.exists():
        raise ForestageError(f"{component.path} exists already. Change it with `forestage param set {name}`.")
    app.params()
    # A runtime's own default is the name that jobs look for.
    named = "name" in prototype.params and (prototype.params["name"].required or not prototype.built_in)
    params = _checked(app, component, {"name": name, **given} if named else given)
    prototype.check_complete(params)
    write_atomically(component.path, _text(prototype, name))
    for key, value in params.items():
        edit(app.params_file(), [name, key], value)
    return component.path


def set_param(app: App, name: str, key: str, text: str, environment: str = "") -> None:
    (component,) = find_components(app, [name])
    value: Any = text
    if not component.prototype:
        value = read_value(text, key) if text.startswith(("[", "{")) else Unquoted.of(text)
    # An empty value is stored, as that is how an environment takes back an app-wide one.
    edit(_file(app, environment), [name, key], _checked(app, component, {key: value}).get(key, ""))


def unset_param(app: App, name: str, key: str, environment: str = "") -> None:
    find_components(app, [name])
    path, stored = _file(app, environment), app.params(environment).get(name, {})
    if key not in stored:
        raise ForestageError(f"{path} sets no {key} for {name}. It sets: {', '.join(stored) or 'nothing'}.")
    edit(path, [name, key], None)


def _file(app: App, environment: str) -> Path:
    if environment:
        find_environment(app, environment)
    app.params(environment)
    return app.params_file(environment)


def _checked(app: App, component: Component, given: Mapping[str, Any]) -> dict[str, Any]:
    params = component.typed(given)
    if component.declares("cloud") and params.get("cloud", "auto").lower() != "auto":
        params["cloud"] = cloud_name(params["cloud"], Library([app.root]))
    return params


def _text(prototype: Prototype, name: str) -> str:
    text = prototype.component(name)
    if not prototype.built_in and re.search(r"^function\(", prototype.text, re.MULTILINE):
        # Like a built-in one, it can be imported, and may import its own header.
        preamble = text.partition("\n\n")[0]
        text = f'{preamble}\n\n(import "{_import_path(prototype)}")(params)\n'
    return f"// @prototype {prototype.name}\n{text}"


def _code(text: str) -> list[str]:
    """Without what a comment or jsonnetfmt would change in a generated file."""
    plain = re.sub(r"^\s*(//|#).*", "", text, flags=re.MULTILINE).replace("'", '"')
    return re.sub(r'\["(\w+)"\]', r".\1", plain).split()


def _import_path(prototype: Prototype) -> str:
    _, vendored, inside = prototype.path.rpartition("/vendor/")
    return inside if vendored else f"prototypes/{Path(prototype.path).name}"
