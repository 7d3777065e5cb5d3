"""Parameters as people write them, in YAML or JSON."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import yaml

from forestage.errors import ForestageError

_MAX_BYTES = 4 << 20
_MAX_VALUES = 200_000
_MAX_DEPTH = 64
_YAML = "tag:yaml.org,2002:"


class Unquoted(str):
    """A scalar as it was typed. Only the parameter's type can say whether `1.10` or `on` is text."""

    meaning: Any

    @classmethod
    def of(cls, text: str) -> Self:
        scalar = cls(text)
        try:
            scalar.meaning = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            scalar.meaning = {"true": True, "false": False}.get(text.lower(), text)
        return scalar


def read_params(text: str | bytes, where: object = "the parameters") -> dict[str, Any]:
    """Names and values, for `Prototype.coerce` to give their types. `where` names the text in errors."""
    params = read_value(text, where)
    if params is None:
        return {}
    if not isinstance(params, dict):
        raise ForestageError(f"{where} must hold names and values, such as `workers: 2`, one to a line.")
    return params


def read_params_file(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return read_params(file.read(_MAX_BYTES + 1), path)


def read_value(text: str | bytes, where: object) -> Any:
    if len(text) > _MAX_BYTES:
        raise ForestageError(f"{where} is larger than {_MAX_BYTES >> 20} MiB, too large for parameters.")
    try:
        try:
            # YAML is not quite a superset: it refuses tabs, and splits the \u pairs that JSON has for emoji.
            return json.loads(
                text.removeprefix("\ufeff") if isinstance(text, str) else text,
                object_pairs_hook=lambda pairs: _unique(pairs, where),
                parse_int=Unquoted.of,
                parse_float=Unquoted.of,
                parse_constant=str,
            )
        except ValueError:
            documents = [_Reader(where).read(node) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except RecursionError:
        raise ForestageError(f"{where} is nested too deeply.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ForestageError(
            f"{where}{line}: not valid YAML or JSON: {error.problem}. Look there and just above for a "
            "missing quote, a tab or a non-breaking space."
        ) from None
    except yaml.YAMLError:
        raise ForestageError(
            f"{where} is not UTF-8 text, or has a control character. Save it as UTF-8."
        ) from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise ForestageError(f"{where} holds {len(documents)} YAML documents. Remove the `---` between them.")
    return documents[0] if documents else None


def _unique(pairs: Iterable[tuple[str, Any]], where: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ForestageError(f"{where}: duplicate key {key!r}. Remove one of the two.")
        found[key] = value
    return found


class _Reader:
    def __init__(self, where: object) -> None:
        self._where = where
        self._values = 0

    def read(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values += 1
        where = f"{self._where}, line {node.start_mark.line + 1}"
        if self._values > _MAX_VALUES or depth > _MAX_DEPTH:
            raise ForestageError(
                f"{where}: more than {_MAX_VALUES:,} values, or {_MAX_DEPTH} levels of them."
            )
        if not node.tag.startswith(_YAML) or node.tag.startswith(f"{_YAML}python"):
            raise ForestageError(f"{where}: YAML reads {node.tag} as a tag. Put the value in quotes.")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1, where)
        if node.tag == f"{_YAML}null":
            return None
        return node.value if node.tag == f"{_YAML}str" else Unquoted.of(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int, where: str) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        pairs = []
        for key, inner in node.value:
            value = self.read(inner, depth)
            parents = value if isinstance(value, list) else [value]
            if key.tag == f"{_YAML}merge" and all(isinstance(parent, dict) for parent in parents):
                for parent in parents:
                    inherited = parent | inherited
            elif isinstance(key, yaml.ScalarNode):
                pairs.append((key.value, value))
            else:
                raise ForestageError(f"{where}: a key must be text. Quote a value that starts with a brace.")
        return inherited | _unique(pairs, where)
