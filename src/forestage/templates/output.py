"""Manifests as text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

# Text that Kubernetes' YAML reader takes for a boolean or a number, although PyYAML would leave it unquoted.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?(0[oOxXbB][0-9a-fA-F_]+|[0-9._]+([eE][-+]?[0-9_]+)?)")


class _Dumper(yaml.CSafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(manifests: Sequence[Mapping[str, Any]]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, allow_unicode=True, width=1 << 20)


def to_json(manifests: Sequence[Mapping[str, Any]]) -> str:
    """One object as it is, and several as a List, which is how kubectl takes them."""
    whole = manifests[0] if len(manifests) == 1 else {"apiVersion": "v1", "kind": "List", "items": manifests}
    return json.dumps(whole, indent=2, ensure_ascii=False) + "\n"
