"""A container's spec as a process on this machine: kubelet's rules for variables, and folders for mounts."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


@dataclass
class Program:
    command: list[str]
    args: list[str]
    env: dict[str, str]
    """What the manifest sets, on top of this process's environment."""
    folder: str | None


def _expand(text: str, env: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)


def _looked_up(variable: Mapping[str, Any], fields: Mapping[str, str]) -> str:
    name, source = variable["name"], variable["valueFrom"]
    if "fieldRef" in source:
        return fields.get(source["fieldRef"]["fieldPath"], "")
    if name not in os.environ:
        raise ForestageError(f"${name} comes from a Secret, and a local run has none. Export {name} first.")
    return os.environ[name]


def resolve(container: Mapping[str, Any], fields: Mapping[str, str], volume: Path) -> Program:
    """`fields` answers the downward API, and `volume` stands for the pod's `forestage` volume."""
    env: dict[str, str] = {}
    for variable in container.get("env", []):
        looked_up = "valueFrom" in variable
        env[variable["name"]] = (
            _looked_up(variable, fields) if looked_up else _expand(variable.get("value", ""), env)
        )
    mounts = {
        mount["mountPath"]: str(volume / _expand(mount.get("subPathExpr", ""), env))
        for mount in container.get("volumeMounts", [])
        if mount["name"] == "forestage"
    }

    def here(value: str) -> str:
        for inside, outside in mounts.items():
            if value == inside or value.startswith(f"{inside}/"):
                return outside + value.removeprefix(inside)
        return value

    env = {name: here(value) for name, value in env.items()}
    folder = container.get("workingDir", "")
    return Program(
        [_expand(word, env) for word in container.get("command", [])],
        [_expand(word, env) for word in container.get("args", [])],
        env,
        # A folder of the image does not exist here.
        here(folder) if here(folder) != folder else None,
    )


def base_environment() -> dict[str, str]:
    """This environment stands in for the image, so its `python` and its matching `mpiexec` come first."""
    env = {name: value for name, value in os.environ.items() if name != "_KFP_RUNTIME"}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    env.setdefault("PYTHONUNBUFFERED", "1")
    return env
