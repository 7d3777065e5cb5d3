"""Pinning what a job reads, so that every node and every attempt sees one version of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from forestage.errors import ForestageError
from forestage.jobs.backend import Params
from forestage.jobs.record import JobRecord
from forestage.progress import log
from forestage.results.run import Run
from forestage.storage.manifest import Manifest, is_manifest, load_manifest, snapshot, store_manifest
from forestage.storage.uri import Uri
from forestage.units import format_size


def pin(
    source: str, results: Uri, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> tuple[Uri, Manifest]:
    """The stored manifest of a folder, an object, an earlier job's results, or a manifest as it is."""
    uri = Uri.parse(source)
    if is_manifest(uri):
        if include or exclude:
            raise ForestageError(f"{uri} is already pinned, so `include` and `exclude` cannot change it.")
        return uri, load_manifest(uri)
    earlier = Run(uri)
    if JobRecord.load(earlier) and not earlier.result():
        raise ForestageError(
            f"{uri} holds a job that has not published its results, so it cannot be an input."
        )
    manifest = snapshot(uri, include, exclude)
    log.info(f"Pinned {uri}: {manifest.file_count:,} file(s), {format_size(manifest.total_bytes)}.")
    return store_manifest(manifest, results), manifest


def pin_inputs(params: Params, results: Uri) -> dict[str, str]:
    named = params.get("inputs", {})
    if taken := sorted({"data", "code"} & named.keys()):
        raise ForestageError(f"`inputs` cannot have one named {taken[0]}: that is a parameter of its own.")
    sources = {"data": params.get("data", ""), "code": params.get("code", ""), **named}
    return {
        name: source if is_manifest(Uri.parse(source)) else str(pin(source, results)[0])
        for name, source in sources.items()
        if source
    }


def pinned_params(datasets: Mapping[str, str], params: Params) -> dict[str, Any]:
    """The job parameters that name these manifests, and the disk space that one replica needs for them."""
    pinned: dict[str, Any] = {name: datasets[name] for name in ("data", "code") if name in datasets}
    if named := {name: uri for name, uri in datasets.items() if name not in pinned}:
        pinned["inputs"] = named
    if datasets and not params.get("data_size"):
        shards = int(params.get("workers", 1)) if params.get("shard") else 1
        size = sum(
            load_manifest(Uri.parse(uri)).disk_bytes(shards if name == "data" else 1)
            for name, uri in datasets.items()
        )
        pinned["data_size"] = f"{size // 2**20 + 1}Mi"
    return pinned
