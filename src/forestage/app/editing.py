"""Changes one entry of a YAML file, and no other byte of it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from forestage.errors import ForestageError
from forestage.templates.library import read_text
from forestage.templates.paramfile import read_params

_Entry = tuple[yaml.Node, yaml.Node]


def write_atomically(path: Path, text: str) -> None:
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def edit(path: Path, keys: Sequence[str], value: Any) -> None:
    """Sets the entry that `keys` lead to. None removes it."""
    text, stored = (read_text(path), path.read_bytes()) if path.exists() else ("", b"")
    read_params(text, path)
    try:
        changed = _changed(text, keys, value)
        found: Any = read_params(changed, path)
        for key in keys:
            found = (found or {}).get(key)
        if value is None and found is not None:
            raise ForestageError("it is inherited")
    except (ForestageError, yaml.YAMLError):
        raise ForestageError(
            f"cannot change {'.'.join(keys)} in {path} without disturbing the rest, as happens with YAML "
            "anchors and aliases, or tabs. Edit the file."
        ) from None
    mark = "\ufeff" if stored.startswith("\ufeff".encode()) else ""
    write_atomically(path, mark + (changed.replace("\n", "\r\n") if b"\r\n" in stored else changed))


def _changed(text: str, keys: Sequence[str], value: Any) -> str:
    text += "\n" if text and not text.endswith("\n") else ""
    node, holder = yaml.compose(text, yaml.SafeLoader), None
    for depth, key in enumerate(keys):
        entries = node.value if isinstance(node, yaml.MappingNode) else []
        entry = next((each for each in entries if each[0].value == key), None)
        if entry is None:
            return text if value is None else _added(text, node, holder, keys[depth:], value)
        if depth == len(keys) - 1:
            break
        if _is_alias(entry):
            raise ForestageError("the entry belongs to another")
        node, holder = entry[1], entry
    assert entry and isinstance(node, yaml.MappingNode)
    start, end = entry[0].start_mark.index, _end(text, entry)
    if value is not None:
        remarks = re.findall(r"[ \t]+#.*", text[start:end]) if _is_block(entry[1]) else []
        colon = text.index(":", entry[0].end_mark.index) + 1
        return f"{text[:colon]} {_spelled(value, node.flow_style)}{''.join(remarks)}{text[end:]}"
    if node.flow_style:
        before, after = text[:start], re.sub(r"\A\s*,", "", text[end:])
        return (re.sub(r",\s*\Z", "", before) if after == text[end:] else before) + after
    return text[: text.rfind("\n", 0, start) + 1] + text[text.index("\n", end) + 1 :]


def _added(text: str, node: Any, holder: _Entry | None, keys: Sequence[str], value: Any) -> str:
    if isinstance(node, yaml.MappingNode) and node.flow_style:
        for key in reversed(keys):
            value = {key: value}
        at = text.index("{", node.start_mark.index) + 1
        return text[:at] + _spelled(value, True)[1:-1] + (", " if node.value else "") + text[at:]
    if isinstance(node, yaml.MappingNode):
        at, indent = text.index("\n", _end(text, node.value[-1])) + 1, node.value[0][0].start_mark.column
    elif holder:
        colon = text.index(":", holder[0].end_mark.index) + 1
        text = text[:colon] + text[max(colon, _end(text, holder)) :]  # An explicit null goes.
        at, indent = text.index("\n", colon) + 1, holder[0].start_mark.column + 2
    else:
        at, indent = len(text), 0
    lines = [f"{' ' * (indent + 2 * depth)}{_spelled(key)}:" for depth, key in enumerate(keys)]
    return text[:at] + "\n".join(lines) + f" {_spelled(value)}\n" + text[at:]


def _is_alias(entry: _Entry) -> bool:
    return bool(entry[1].start_mark.index < entry[0].start_mark.index)


def _is_block(node: yaml.Node) -> bool:
    return isinstance(node, yaml.CollectionNode) and not node.flow_style


def _end(text: str, entry: _Entry) -> int:
    """Where the entry's value ends. The parser counts the comments after a block as part of it."""
    before, node = entry
    if _is_alias(entry):
        alias = re.compile(r"\*[-\w]+").search(text, before.start_mark.index)
        assert alias
        return alias.end()
    if isinstance(node, yaml.MappingNode) and _is_block(node):
        return _end(text, node.value[-1])
    if _is_block(node):
        return _end(text, (node, node.value[-1]))
    return len(text[: node.end_mark.index].rstrip(" \n"))


def _spelled(value: Any, in_flow: bool | None = False) -> str:
    """On one line, so that a comment after the old value stays beside the new one."""
    as_json = json.dumps(value, ensure_ascii=False)
    style = '"' if in_flow or re.search(r"\\n|[\x85\u2028\u2029]", as_json) else None
    if style and as_json.isprintable():
        return as_json
    spelled: str = yaml.safe_dump(
        json.loads(as_json),
        default_flow_style=True,
        default_style=style,
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
    )
    return spelled.removesuffix("\n...\n").rstrip("\n")
