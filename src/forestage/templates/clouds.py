"""The clouds, as their Jsonnet files describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.templates.evaluator import Evaluator
from forestage.templates.library import BUILT_IN, NO_SOURCES, Library


@dataclass(frozen=True)
class Cloud:
    description: str
    signature: Mapping[str, Any]
    """`provider_id` and `node_name` are how those start; a node has at least one of `labels`."""
    credentials: str
    """How pods there get access to GCS."""
    gpu_resource: str
    ssd_label: str
    """`key=value`, or a key with any value; empty where the cloud has none. Likewise `raw_ssd_label`."""
    raw_ssd_label: str
    caches: list[str]

    def recognises(self, node: Mapping[str, Any]) -> int:
        """How many parts of the signature the node matches, or 0 if it contradicts one. The most wins."""
        metadata, parts = node["metadata"], []
        if start := self.signature.get("provider_id"):
            parts.append(node.get("spec", {}).get("providerID", "").startswith(start))
        if start := self.signature.get("node_name"):
            parts.append(metadata["name"].startswith(start))
        if labels := self.signature.get("labels"):
            present = metadata.get("labels") or {}
            parts.append(any({key, f"{key}={value}"} & set(labels) for key, value in present.items()))
        return len(parts) if all(parts) else 0


def list_clouds(folders: Sequence[Path] = (), sources: Mapping[str, str] = NO_SOURCES) -> dict[str, Cloud]:
    described = Evaluator(Library(folders, sources)).run(
        str(BUILT_IN / "lib" / "<clouds>"),
        "{[name]: (import 'placement.libsonnet').cloud(name)"
        " for name in std.objectFields(import 'clouds.libsonnet')}",
    )
    return {
        name: Cloud(**{field.name: cloud[field.name] for field in fields(Cloud)})
        for name, cloud in described.items()
    }


def cloud_name(text: str, library: Library) -> str:
    name = text.strip().lower()
    if name == "auto":
        raise ForestageError(
            f"cloud=auto needs a cluster to look at. Name the cloud: {', '.join(sorted(library.clouds))}."
        )
    if name not in library.clouds:
        raise ForestageError(unknown_name("cloud", text, library.clouds))
    return name
