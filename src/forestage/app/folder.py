"""An app's folder, and the files in it."""

import contextlib
import fcntl
import json
import os
import re
import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from forestage.app.editing import edit, write_atomically
from forestage.errors import ForestageError, unknown_name
from forestage.formats import Format
from forestage.templates.paramfile import read_params_file

_APP = Format("app", 1)
_PARAMS_HEADER = "# Each component's parameters. environments/<name>/params.yaml overrides them.\n"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9_]{0,61}[a-z0-9])?")


def check_name(what: str, name: str, *, nested: bool = False) -> None:
    if not all(map(_NAME.fullmatch, name.split("/") if nested else [name])):
        raise ForestageError(
            f"{name!r} cannot name {what}. Use up to 63 lower-case letters, digits, - and _, such as my-name."
        )


def sections(value: Any, where: object) -> dict[str, dict[str, Any]]:
    """Checks that `value` has two levels: names, each with its settings."""
    if not isinstance(value, dict):
        raise ForestageError(f"{where} must hold names, each with its settings indented under it.")
    for name, settings in value.items():
        if not isinstance(settings, dict | None):
            raise ForestageError(f"{where}: {name} must be a name with its settings indented under it.")
    return {name: settings or {} for name, settings in value.items()}


class App:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.file = root / "app.yaml"

    @classmethod
    def find(cls) -> Self:
        """The app that the working directory is in."""
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / "app.yaml").is_file():
                return cls(folder)
        raise ForestageError("there is no app.yaml here or above. `forestage init NAME` makes an app.")

    @classmethod
    def create(cls, root: Path, name: str) -> Self:
        app = cls(root.absolute())
        for path in (app.file, app.params_file()):
            if path.exists():
                raise ForestageError(f"{path} exists already. Choose another folder.")
        write_atomically(app.params_file(), _PARAMS_HEADER)
        write_atomically(app.file, f"format: forestage.{_APP.name}\nversion: {_APP.version}\n")
        edit(app.file, ["name"], name)
        edit(app.file, ["id"], f"app-{secrets.token_hex(4)}")
        return app

    def settings(self) -> dict[str, Any]:
        given = read_params_file(self.file)
        version = str(given.get("version")).strip()
        fields = _APP.load(
            json.dumps(given | {"version": int(version) if version.isdecimal() else version}), self.file
        )
        for key in fields.keys() - (known := {"name", "id", "environments"}):
            raise ForestageError(f"{self.file}: {unknown_name('key', key, known)}")
        if not fields.get("id"):
            raise ForestageError(
                f"{self.file} lacks `id`, by which a cluster's objects are known as this app's."
            )
        return fields

    @cached_property
    def component_files(self) -> dict[str, Path]:
        paths = sorted((self.root / "components").glob("[!.]*.jsonnet"))
        return {path.stem: path for path in paths}

    def params_file(self, environment: str = "") -> Path:
        return self.root / (f"environments/{environment}" if environment else "components") / "params.yaml"

    def params(self, environment: str = "") -> dict[str, dict[str, Any]]:
        """By component: the app-wide values, or what one environment overrides."""
        path = self.params_file(environment)
        for stray in (path.with_suffix(ending) for ending in (".yml", ".json", ".libsonnet")):
            if stray.exists():
                raise ForestageError(f"{stray} is not read. Move its values to {path.name}.")
        params = sections(read_params_file(path), path) if path.exists() else {}
        for name in params:
            if params[name] and name not in self.component_files:
                raise ForestageError(f"{path}: {unknown_name('component', name, self.component_files)}")
        return params

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Commands that change the app take turns, so that none undoes another."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
