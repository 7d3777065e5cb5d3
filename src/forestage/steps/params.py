"""From a training component's inputs to job parameters, at compile time and at run time alike."""

import os
from collections.abc import Mapping
from typing import Any

from forestage.errors import ForestageError
from forestage.templates.paramfile import read_params
from forestage.templates.prototypes import find_prototype

_BUILT_IN = ("mpijob", "tfjob", "pytorchjob", "trainjob")


def job_params(
    prototype: str, inputs: Mapping[str, Any], options: str, templates: Mapping[str, str]
) -> dict[str, Any]:
    """The inputs and `options`. An input left at its default yields to an option of the same name."""
    declared = find_prototype(prototype, sources=templates).params
    usual = {name: param.default for kind in _BUILT_IN for name, param in find_prototype(kind).params.items()}
    given = {name: value for name, value in inputs.items() if value not in ("", [], {}, None)}
    changed = {name for name, value in given.items() if value != usual.get(name)}
    # What the run form shows holds, also where a user's prototype has another default.
    params = {
        name: value
        for name, value in given.items()
        if (value != declared[name].default if name in declared else name in changed)
    }
    further = read_params(options, "options")
    if twice := sorted(changed & further.keys()):
        raise ForestageError(f"`{twice[0]}` is given both as an input and in `options`. Keep one.")
    return params | further


def step_settings() -> dict[str, str]:
    """What the agents take over from the step that starts them."""
    variables = {"agent_image": "FORESTAGE_IMAGE", "storage_endpoint": "STORAGE_EMULATOR_HOST"}
    return {param: os.environ[variable] for param, variable in variables.items() if os.environ.get(variable)}
