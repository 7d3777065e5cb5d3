"""Prototypes, and the parameters that their ksonnet headers declare."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.templates import values
from forestage.templates.library import BUILT_IN, NO_SOURCES, SOURCES, Library

_ABOUT = ("apiVersion", "name", "description", "shortDescription")
_FORMS = {"param": "<name> <type> <description>", "optionalParam": "<name> <type> <default> <description>"}
_DIRECTIVE = re.compile(r"^// *@(\S+) *(.*(?:\n// +[^@\s].*)*)", re.MULTILINE)
_OLD_IMPORT = re.compile(r"""\bimport[ \t]*(["'])(param|env)://([^"'\n]+)\1""")


@dataclass(frozen=True)
class Param:
    type: str
    default: Any
    description: str
    required: bool = False
    group: str = ""
    """The file of shared parameters that declares it, if any."""

    @property
    def default_text(self) -> str:
        """For people to read. Empty where the default is."""
        if self.default in ("", [], {}, None):
            return ""
        return self.default if isinstance(self.default, str) else json.dumps(self.default)


@dataclass(frozen=True)
class Prototype:
    name: str
    full_name: str
    summary: str
    description: str
    params: Mapping[str, Param]
    path: str
    text: str

    @property
    def built_in(self) -> bool:
        return Path(self.path).is_relative_to(BUILT_IN)

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: param.default for name, param in self.params.items() if not param.required}

    @property
    def body(self) -> str:
        """The Jsonnet, which finds `params` and `env` in scope. Its lines are where the file has them."""
        return _OLD_IMPORT.sub(
            lambda match: f"{'params' if match[2] == 'param' else 'env'}[{json.dumps(match[3])}]", self.text
        )

    def coerce(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The given parameters in their declared types, less those that are unset. No defaults are added."""
        coerced = {}
        for name, value in params.items():
            if name not in self.params:
                raise ForestageError(
                    f"{self.name}: {unknown_name('parameter', str(name), self.params)} "
                    f"`forestage prototype describe {self.name}` lists them."
                )
            param = self.params[name]
            # In a prototype for ksonnet, an empty string is a string like any other.
            if value is None or (value == "" and (param.type != "string" or param.group or self.built_in)):
                continue
            try:
                coerced[name] = values.coerce(param.type, value)
            except ForestageError as error:
                raise ForestageError(f"parameter {name}: {error}") from None
        return coerced

    def check_complete(self, params: Mapping[str, Any]) -> None:
        if missing := [name for name, param in self.params.items() if param.required and name not in params]:
            needs = " ".join(f"{name} is required: {self.params[name].description}" for name in missing)
            raise ForestageError(f"{self.name}: {needs}")

    def component(self, name: str) -> str:
        """The text of an app's component, which reads its parameters as ksonnet's components do."""
        return self.expand(
            params=f'std.extVar("__ksonnet/params").components[{json.dumps(name)}]',
            env='std.extVar("__ksonnet/environments")',
        )

    def expand(self, *, params: str, env: str) -> str:
        """A file that stands by itself, given the Jsonnet for `params` and `env`."""
        if self.built_in:
            return f'local params = {params};\n\n(import "prototypes/{self.name}.jsonnet")(params)\n'
        body = re.sub(r"\A(//\n|\s)+", "", _DIRECTIVE.sub("", self.body)).rstrip()
        return f"local env = {env};\nlocal params = {params};\n\n{body}\n"


def list_prototypes(folders: Sequence[Path] = (), sources: Mapping[str, str] = NO_SOURCES) -> list[Prototype]:
    library = Library(folders, sources)
    return [_load(name, path, library) for name, path in sorted(_files(library).items())]


def find_prototype(
    name: str, folders: Sequence[Path] = (), sources: Mapping[str, str] = NO_SOURCES
) -> Prototype:
    """By its file's name or, as in ksonnet, by an ending of its @name that no other has."""
    library = Library(folders, sources)
    files = _files(library)
    if name.lower() in files:
        return _load(name.lower(), files[name.lower()], library)
    matches = [found for found in list_prototypes(folders, sources) if found.full_name.endswith(name)]
    if len(matches) > 1:
        raise ForestageError(f"{name!r} could mean {' or '.join(found.full_name for found in matches)}.")
    if not matches:
        raise ForestageError(unknown_name("prototype", name, files))
    return matches[0]


def _files(library: Library) -> dict[str, str]:
    return library.files("prototypes", ".jsonnet")


def _load(name: str, path: str, library: Library) -> Prototype:
    text = library.read(path).replace("\r\n", "\n")
    about = {directive: rest for directive, rest, _ in _directives(text, path) if directive in _ABOUT}
    description = about.get("description", "")
    return Prototype(
        name=name,
        full_name=about.get("name", name),
        summary=about.get("shortDescription", description),
        description=description,
        params=_params(path, library),
        path=path,
        text=text,
    )


def _directives(text: str, path: str) -> Iterator[tuple[str, str, str]]:
    for match in _DIRECTIVE.finditer(text):
        where = f"{path.removeprefix(f'{SOURCES}/')}:{text.count(chr(10), 0, match.start()) + 1}"
        if match[1] not in (known := (*_ABOUT, *_FORMS, "paramsFrom")):
            raise ForestageError(f"{where}: {unknown_name('directive', match[1], known)}")
        yield match[1], re.sub(r"\s*\n// +", " ", match[2]).strip(), where


def _params(path: str, library: Library, including: tuple[str, ...] = ()) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for directive, rest, where in _directives(library.read(path), path):
        if directive == "paramsFrom":
            other = library.find(f"params/{rest}.params") or library.find(f"prototypes/{rest}.jsonnet")
            if other is None or other in (*including, path):
                raise ForestageError(f"{where}: there is no other prototype or params file named {rest!r}.")
            params |= _params(other, library, (*including, path))
        elif directive in _FORMS:
            count = _FORMS[directive].count(" ")
            words = rest.split(maxsplit=count)
            if len(words) <= count:
                raise ForestageError(f"{where}: expected @{directive} {_FORMS[directive]}.")
            name, type_name, *default, description = words
            if type_name not in values.TYPES and "|" not in type_name:
                raise ForestageError(f"{where}: {unknown_name('type', type_name, values.TYPES)}")
            value = _default(type_name, default[0], where) if default else None
            params[name] = Param(
                type_name, value, description, not default, Path(path).stem if including else ""
            )
    return params


def _default(type_name: str, text: str, where: str) -> Any:
    if text in ('""', "[]", "{}") and (type_name != "string" or text == '""'):
        return json.loads(text)
    if text == "null" and type_name in ("number", "object", "array"):
        return None
    try:
        return values.coerce(type_name, text)
    except ForestageError as error:
        raise ForestageError(f"{where}: the default is wrong: {error}") from None
