"""Finding mistakes at compile time, in the inputs that are known by then."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.planning.checks import check_job
from forestage.steps.runtime import wants_best_cache
from forestage.steps.train import job_request
from forestage.storage.uri import Uri
from forestage.templates.prototypes import find_prototype
from forestage.templates.render import render

_MAX_TEMPLATE_BYTES = 200_000
# They stand in for values that come at run time, and that no other parameter depends on.
_STAND_INS = {
    "dataset": "gs://bucket/data",
    "results": "gs://bucket/results",
    "image": "image",
    "command": ["true"],
}


def read_templates(folder: str | os.PathLike[str]) -> dict[str, str]:
    """A folder's templates travel inside the compiled pipeline."""
    root = Path(folder)
    paths = sorted(
        path
        for part in ("prototypes", "clouds", "lib")
        for path in (root / part).rglob("*")
        if path.suffix in (".jsonnet", ".libsonnet", ".json")
    )
    if not paths:
        raise ForestageError(f"{root} holds no Jsonnet files in prototypes/, clouds/ or lib/.")
    if (size := sum(path.stat().st_size for path in paths)) > _MAX_TEMPLATE_BYTES:
        raise ForestageError(
            f"{root} holds {size:,} bytes of templates; a pipeline can carry {_MAX_TEMPLATE_BYTES:,}."
        )
    return {path.relative_to(root).as_posix(): path.read_text("utf-8-sig") for path in paths}


def _is_constant(value: object) -> bool:
    return isinstance(value, str | int | float | list | dict) and "{{" not in str(value)


def check_constants(kind: str, inputs: Mapping[str, Any]) -> None:
    known = {name: value for name, value in inputs.items() if _is_constant(value)}
    for name in ("source", "dataset", "results"):
        if known.get(name):
            Uri.parse(known[name])
    if not kind or {"templates", "prototype"} & (inputs.keys() - known.keys()):
        return
    request = job_request(kind, {**_STAND_INS, **known, "run_id": "run"})
    params = {"name": "job", "agent_image": "image", **request.params}
    if wants_best_cache(params):
        params["cache"] = "emptydir"
    find_prototype(request.prototype, sources=request.sources).coerce(params)
    late = inputs.keys() - known.keys() - _STAND_INS.keys() - {"inputs", "code", "preferred_nodes"}
    if not late and str(params.get("cloud")).lower() != "auto":
        render(request.prototype, params | check_job(params), sources=request.sources)
