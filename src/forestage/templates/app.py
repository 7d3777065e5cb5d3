"""Evaluates the files of a ksonnet-style app, many components at a time."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.templates.evaluator import PATIENCE, Endless, Evaluator
from forestage.templates.library import Library, read_text
from forestage.templates.prototypes import find_prototype
from forestage.templates.render import Manifests, called, manifests_in, prepare

_IMPORTED_PROTOTYPE = re.compile(r"""\(import ["']prototypes/([-\w.]+)\.jsonnet["']\)\(params\)""")
# Fewer would not repay loading the library again.
_COMPONENTS_PER_THREAD = 20
# The evaluator would parse the parameters of all components anew at each std.extVar.
_READ_ONCE = """
local __std = std, __params = std.extVar('__ksonnet/params'), __env = std.extVar('__ksonnet/environments');
local std = __std {
  extVar(name)::
    if name == '__ksonnet/params' then __params
    else if name == '__ksonnet/environments' then __env
    else __std.extVar(name),
};
"""


def evaluate_file(
    path: Path, *, folders: Sequence[Path] = (), variables: Mapping[str, Any] | None = None
) -> Any:
    """The value of any Jsonnet file. `variables` are its std.extVar values."""
    evaluator = Evaluator(Library(folders))
    expressions = {name: evaluator.expression(value) for name, value in (variables or {}).items()}
    return evaluator.run(os.path.abspath(path), read_text(path), expressions)


def imported_prototype(text: str) -> str | None:
    """The prototype that a component calls with its parameters, as `Prototype.component` writes it."""
    match = _IMPORTED_PROTOTYPE.search(text)
    return match[1] if match else None


def render_components(
    files: Mapping[str, Path],
    params: Mapping[str, Mapping[str, Any]],
    env: Mapping[str, Any],
    *,
    folders: Sequence[Path] = (),
) -> dict[str, Manifests]:
    """Each component's checked manifests. `files` and `params` are by component.

    The parameters of a component that calls a prototype are typed and checked as `render` does it. Any other
    component gets them as they are.
    """
    library = Library(folders)
    texts = {name: read_text(path) for name, path in files.items()}
    prototype = cache(lambda name: find_prototype(name, folders))
    given = {name: params.get(name, {}) for name in files} | dict(params)
    for name, text in texts.items():
        if imported := imported_prototype(text):
            try:
                given[name] = prepare(prototype(imported), given[name], library)
            except ForestageError as error:
                raise ForestageError(f"component {name}: {error}") from None

    evaluator = Evaluator(library)
    variables = {
        "__ksonnet/environments": evaluator.expression(env),
        "__ksonnet/params": evaluator.expression({"components": given, "global": {}}),
    }

    def program(name: str) -> str:
        return called(texts[name], f'std.extVar("__ksonnet/params").components[{json.dumps(name)}]')

    def evaluate(names: list[str]) -> list[Any]:
        # The evaluator spends 16 ms on each file, however small, so the components go in as one.
        together = os.path.join(os.path.abspath(files[names[0]].parent), "<components>")
        try:
            text = f"{_READ_ONCE}[{','.join(map(program, names))}]"
            return list(evaluator.run(together, text, variables, seconds=PATIENCE + len(names) // 5))
        except Endless:
            raise
        except ForestageError:
            if len(names) > 1:
                return evaluate(names[: len(names) // 2]) + evaluate(names[len(names) // 2 :])
        # Alone and under its own name, the faulty one gives an error with the right file and line.
        return [evaluator.run(os.path.abspath(files[names[0]]), program(names[0]), variables)]

    batches = _batches(files)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outputs = {
            name: output
            for names, results in zip(batches, pool.map(evaluate, batches), strict=True)
            for name, output in zip(names, results, strict=True)
        }
    return {name: manifests_in(outputs[name], f"component {name}") for name in files}


def _batches(files: Mapping[str, Path]) -> list[list[str]]:
    """Components that can be evaluated as one file: those of one folder, as imports are relative to it."""
    by_folder: dict[Path, list[str]] = {}
    for name, path in files.items():
        by_folder.setdefault(path.parent, []).append(name)
    size = max(_COMPONENTS_PER_THREAD, -(-len(files) // (os.cpu_count() or 1)))
    return [
        names[start : start + size] for names in by_folder.values() for start in range(0, len(names), size)
    ]
