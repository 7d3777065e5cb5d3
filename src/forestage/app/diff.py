"""Differences between any two of: an environment's files, and its cluster."""

import base64
import difflib
import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from forestage.app.rendering import Rendering
from forestage.errors import ForestageError
from forestage.templates.output import to_yaml
from forestage.units import parse_quantity

if TYPE_CHECKING:
    from forestage.app.live import Applied

Objects = dict[str, dict[str, Any]]
"""By a title that is the same on both sides."""

_SALT = secrets.token_bytes(16)
_QUANTITIES = ("limits", "requests", "capacity", "hard", "emptyDir")


@dataclass(frozen=True)
class Side:
    rendering: Rendering
    remote: bool

    def __str__(self) -> str:
        return f"{'remote' if self.remote else 'local'}:{self.rendering.environment.name}"


def diff(first: Side, second: Side, names: Sequence[str]) -> list[str]:
    """The lines of a unified diff."""
    live = [_applied(side.rendering, names) if side.remote else [] for side in (first, second)]
    local = [
        {} if side.remote else _local(side.rendering, other)
        for side, other in zip((first, second), reversed(live), strict=True)
    ]
    before, after = (
        _remote(found, other) or own for found, own, other in zip(live, local, reversed(local), strict=True)
    )
    lines: list[str] = []
    for title in sorted({*before, *after}):
        if before.get(title) != after.get(title):
            old, new = (
                to_yaml([side[title]]).splitlines() if title in side else [] for side in (before, after)
            )
            lines += difflib.unified_diff(old, new, f"{first} {title}", f"{second} {title}", lineterm="")
    return lines


def _title(component: str, manifest: dict[str, Any], is_job: bool) -> str:
    """A job's name differs from run to run."""
    return component if is_job else f"{component} {manifest['kind']}/{manifest['metadata'].get('name')}"


def _applied(rendering: Rendering, names: Sequence[str]) -> list["Applied"]:
    from forestage.app.live import Applied, find_applied, owner_of, read_marks, shape_of

    api = rendering.environment.backend().api
    shown = rendering.show()
    manifests = [manifest for made in shown.values() for manifest in made]
    found = find_applied(api, owner_of(rendering.app, rendering.environment), manifests)
    found = [each for each in found if not names or each.component in names]
    titles = {_title(each.component, each.live, False) for each in found}
    # Objects that someone else made, and that `apply` would update.
    for name, made in shown.items():
        for manifest in [] if rendering.components[name].is_job else made:
            served = manifest["kind"] in api.resources(manifest["apiVersion"])
            if served and _title(name, manifest, False) not in titles and (live := api.get(manifest)):
                marks = read_marks(live)
                found.append(Applied(live, name, marks.shape if marks else shape_of(manifest), {}))
    return found


def _local(rendering: Rendering, applied: list["Applied"]) -> Objects:
    """A job gets what `apply` filled in for the one that it is compared with, such as its name and pins."""
    shown = rendering.show()
    for name, run in {each.component: each.run for each in applied if each.run}.items():
        if name in shown and rendering.components[name].is_job:
            params = dict(rendering.params[name])
            for key, (asked, used) in run["filled"].items():
                if params.get(key) == asked or key == "run":
                    params[key] = used
            given = {key: value for key, value in params.items() if value is not None}
            shown[name] = rendering.render_as(name, run["prototype"], given)
    return {
        _title(name, manifest, rendering.components[name].is_job and manifest is made[-1]): _masked(manifest)
        for name, made in shown.items()
        for manifest in made
    }


def _remote(applied: list["Applied"], local: Objects) -> Objects:
    objects = {}
    for each in applied:
        title = _title(each.component, each.live, bool(each.run))
        shape = each.shape
        if each.live["kind"] == "Secret":
            shape = shape | {"data": 0}
        objects[title] = _as_written(_masked(each.live), shape, local.get(title))
    return objects


def _as_written(live: Any, shape: Any, local: Any, field: str = "") -> Any:
    """The fields that were applied, spelled as in `local` where the server has only respelled them."""
    if isinstance(live, dict) and isinstance(shape, dict):
        local = local if isinstance(local, dict) else {}
        kept = {key: _as_written(live[key], shape[key], local.get(key), key) for key in shape if key in live}
        if field in _QUANTITIES:
            kept |= {key: local[key] for key in kept if key in local and _same_amount(kept[key], local[key])}
        # The server drops most empty values.
        return kept | {key: local[key] for key in shape if key not in live and not local.get(key, True)}
    if isinstance(live, list) and isinstance(shape, list):
        local = local if isinstance(local, list) else []
        return [
            _as_written(item, shape[at], local[at] if at < len(local) else None) if at < len(shape) else item
            for at, item in enumerate(live)
        ]
    return live


def _same_amount(one: Any, other: Any) -> bool:
    try:
        return parse_quantity(str(one)) == parse_quantity(str(other))
    except (ValueError, IndexError, ForestageError):
        return False


def _masked(manifest: dict[str, Any]) -> dict[str, Any]:
    """A diff shows that a Secret's value has changed, but not from or to what."""
    if manifest["kind"] != "Secret":
        return manifest
    plain = manifest.get("stringData") or {}
    data = (manifest.get("data") or {}) | {
        key: base64.b64encode(str(plain[key]).encode()).decode() for key in plain
    }
    hidden = {
        key: f"hidden-{hashlib.sha256(_SALT + str(data[key]).encode()).hexdigest()[:8]}" for key in data
    }
    return {key: value for key, value in manifest.items() if key != "stringData"} | {"data": hidden}
