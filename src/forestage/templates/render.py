"""From a prototype and its parameters to manifests that have been checked. No cluster is asked."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage.uri import Uri
from forestage.templates.clouds import cloud_name
from forestage.templates.evaluator import Evaluator
from forestage.templates.library import NO_SOURCES, Library
from forestage.templates.prototypes import Prototype, find_prototype
from forestage.templates.validate import validate
from forestage.templates.values import Code

Manifests = list[dict[str, Any]]


def render(
    prototype: str,
    params: Mapping[str, Any],
    *,
    folders: Sequence[Path] = (),
    sources: Mapping[str, str] = NO_SOURCES,
    env: Mapping[str, str] | None = None,
) -> Manifests:
    """The objects to create, in order; a job is the last. `env` is what a ksonnet prototype reads as such."""
    library = Library(folders, sources)
    found = find_prototype(prototype, folders, sources)
    given = prepare(found, params, library)
    evaluator = Evaluator(library)
    environment = _environment(given) | dict(env or {})
    # All on the first line, so that errors have the file's own line numbers.
    program = (
        f"local env = {evaluator.expression(environment)}, params = {evaluator.expression(given)}; "
        f"{called(found.body, 'params')}"
    )
    variables = {
        "__ksonnet/environments": evaluator.expression(environment),
        "__ksonnet/params": evaluator.expression(
            {"components": dict.fromkeys([found.name, str(given.get("name"))], given)}
        ),
    }
    return manifests_in(evaluator.run(found.path, program, variables), found.name)


def preview(prototype: str, params: Mapping[str, Any], *, folders: Sequence[Path] = ()) -> str:
    """Jsonnet that gives what `render` would, under plain `jsonnet -J` too."""
    found = find_prototype(prototype, folders)
    given = prepare(found, params, Library(folders))
    fields = "".join(f"  {json.dumps(name)}: {_source(value)},\n" for name, value in given.items())
    return found.expand(params=f"{{\n{fields}}}", env=json.dumps(_environment(given)))


def prepare(prototype: Prototype, params: Mapping[str, Any], library: Library) -> dict[str, Any]:
    """The parameters as the Jsonnet gets them: typed, complete, and with the agent's image."""
    given = prototype.coerce(params)
    prototype.check_complete(given)
    if not prototype.built_in:
        given = prototype.defaults | given
    # A prototype for ksonnet may have a parameter of this name with a meaning of its own.
    if "cloud" in given and (prototype.built_in or prototype.params["cloud"].group):
        given["cloud"] = cloud_name(given["cloud"], library)
    _check_job_params({name: value for name, value in given.items() if prototype.params[name].group})
    if "agent_image" in prototype.params and not given.get("agent_image"):
        given["agent_image"] = os.environ.get("FORESTAGE_IMAGE") or _stand_in_image(given)
    return given


def called(jsonnet: str, params: str) -> str:
    """A prototype may be a function of its parameters, which lets plain Jsonnet import it."""
    return f"(function(made) if std.isFunction(made) then made({params}) else made)({jsonnet}\n)"


def manifests_in(output: Any, origin: str) -> Manifests:
    """The checked objects in what Jsonnet made: one object, a List, an array, or an object of such."""
    manifests = _flatten(output, origin)
    for manifest in manifests:
        validate(manifest)
    return manifests


def _check_job_params(given: Mapping[str, Any]) -> None:
    """Mistakes that would show only once the pods hold their GPUs."""
    addresses = {name: given.get(name) for name in ("data", "code", "packs", "results", "restore_from")}
    addresses |= {f"inputs.{name}": address for name, address in given.get("inputs", {}).items()}
    for name, address in addresses.items():
        try:
            if address:
                Uri.parse(address)
        except ForestageError as error:
            raise ForestageError(f"parameter {name}: {error}") from None
    if given.get("restore_from") and not given.get("results"):
        raise ForestageError("restore_from needs results: there is nowhere to sync the restored files to.")
    if operator := next((word for word in given.get("command", []) if word in ("&&", "||", "|", ">")), ""):
        log.warning(f"No shell reads the command, so {operator} is an argument. To use one: sh -c '...'")


def _source(value: Any) -> str:
    # The line break ends any comment on the last line.
    return f"({value}\n)" if isinstance(value, Code) else json.dumps(value, ensure_ascii=False)


def _environment(given: Mapping[str, Any]) -> dict[str, str]:
    namespace = given.get("namespace")
    # Prototypes for ksonnet write "null" for a string that is not set.
    return {"namespace": namespace if namespace and namespace != "null" else "default", "server": ""}


def _stand_in_image(given: Mapping[str, Any]) -> str:
    if not given.get("image"):
        raise ForestageError("agent_image is required: forestage's own image. Set it, or FORESTAGE_IMAGE.")
    log.warning(
        f"Neither agent_image nor FORESTAGE_IMAGE is set, so the agent runs from {given['image']}. "
        "That works only if forestage is installed in it."
    )
    return str(given["image"])


def _flatten(output: Any, origin: str) -> Manifests:
    if output is None:
        return []
    if isinstance(output, list):
        return [manifest for item in output for manifest in _flatten(item, origin)]
    if not isinstance(output, dict):
        raise ForestageError(f"{origin} gave {output!r} where an object with apiVersion and kind belongs.")
    if output.get("kind") == "List":
        return _flatten(output.get("items"), origin)
    if "kind" in output or "apiVersion" in output:
        return [output]
    return _flatten(list(output.values()), origin)
