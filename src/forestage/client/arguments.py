"""From a call's keywords to a ready pipeline's inputs."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from forestage.client.code import ship_code
from forestage.client.run import Run, pinned_inputs
from forestage.errors import ForestageError
from forestage.storage.uri import Uri
from forestage.templates.paramfile import Unquoted, read_params

# KFP servers may refuse a run whose parameters are larger.
_MAX_BYTES = 10_000
_PIPELINE_INPUTS = """
    data results image command workers gpus accelerator cloud cache cpu memory name code inputs
    include exclude max_restarts start_timeout prototype trials metric goal kind
    """.split()  # noqa: SIM905
_COUNTS = ("workers", "gpus", "max_restarts")


def _count(name: str, value: object) -> int:
    text = str(value).strip().removesuffix(".0")
    if not text.isdecimal():
        raise ForestageError(f"`{name}` must be a whole number, 0 or more, not {value!r}.")
    return int(text)


def _spell(value: object) -> str:
    """YAML in which what the user left unquoted stays so: only a parameter's type says what `30` means."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_spell(str(key))}: {_spell(inner)}" for key, inner in value.items()) + "}"
    if hasattr(value, "tolist"):
        # NumPy's arrays and numbers, as in np.logspace(-4, -2, 3).
        return _spell(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, Unquoted) and not isinstance(value.meaning, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def _words(command: str | Iterable[object]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
    except ValueError as error:
        raise ForestageError(f"`command` cannot be split into words: {error}. Or give a list.") from None


def _source(value: str | Run) -> str:
    return value.results if isinstance(value, Run) else value


def pipeline_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords that are no input of the pipeline are job parameters, and go into `options`."""
    given = {name: value for name, value in given.items() if value is not None}
    if earlier := given.pop("same_data_as", None):
        if given.get("data") or given.get("inputs"):
            raise ForestageError("`same_data_as` stands in for `data` and `inputs`. Give one or the other.")
        given |= pinned_inputs(Uri.parse(_source(earlier)))
    options = given.pop("options", {})
    options = read_params(options, "options") if isinstance(options, str) else dict(options)
    arguments = {name: given.pop(name) for name in _PIPELINE_INPUTS if name in given}
    if options := options | given:
        arguments["options"] = _spell(options)

    for name, value in arguments.items():
        if name in _COUNTS:
            arguments[name] = _count(name, value)
        elif name == "command":
            arguments[name] = _words(value)
        elif name in ("include", "exclude"):
            arguments[name] = [value] if isinstance(value, str) else list(value)
        elif name == "inputs":
            named = read_params(value, "inputs") if isinstance(value, str) else value
            arguments[name] = {key: _source(source) for key, source in named.items()}
        elif name == "trials" and not isinstance(value, str):
            arguments[name] = _spell(value)
        else:
            arguments[name] = str(_source(value))
    if (size := len(json.dumps(arguments).encode())) > _MAX_BYTES:
        raise ForestageError(
            f"The run's inputs take {size:,} bytes, and KFP takes {_MAX_BYTES:,}. Put long settings into "
            "a file and ship it with `code`."
        )
    return arguments


def with_code_shipped(arguments: Mapping[str, Any]) -> dict[str, Any]:
    code = arguments.get("code", "")
    if not code or code.startswith("gs://") or not arguments.get("results"):
        return dict(arguments)
    return {**arguments, "code": str(ship_code(os.path.expanduser(code), Uri.parse(arguments["results"])))}
