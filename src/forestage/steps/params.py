"""From a training component's inputs to job parameters, at compile time and at run time alike."""

import os
from collections.abc import Mapping
from typing import Any

from forestage.errors import ForestageError
from forestage.templates.paramfile import read_params
from forestage.templates.prototypes import find_prototype


def job_params(
    prototype: str, inputs: Mapping[str, Any], options: str, templates: Mapping[str, str]
) -> dict[str, Any]:
    """The inputs that were changed from their defaults, and the parameters in `options`."""
    declared = find_prototype(prototype, sources=templates).params
    params = {
        name: value
        for name, value in inputs.items()
        if value not in ("", [], {}, None) and not (name in declared and value == declared[name].default)
    }
    further = read_params(options, "options")
    if twice := sorted(params.keys() & further.keys()):
        raise ForestageError(f"`{twice[0]}` is given both as an input and in `options`. Keep one.")
    return params | further


def step_settings() -> dict[str, str]:
    """What the agents take over from the step that starts them."""
    variables = {"agent_image": "FORESTAGE_IMAGE", "storage_endpoint": "STORAGE_EMULATOR_HOST"}
    return {param: os.environ[variable] for param, variable in variables.items() if os.environ.get(variable)}
