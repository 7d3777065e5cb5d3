"""Pins a job's inputs and brings them onto the node."""

import hashlib
import os
import shutil
from pathlib import Path

from forestage.agent.config import Config
from forestage.cache.prefetch import CachedDataset, prefetch
from forestage.formats import Format
from forestage.progress import log
from forestage.results.records import create_once
from forestage.results.run import Run
from forestage.storage.manifest import is_manifest, snapshot, store_manifest
from forestage.storage.uri import Uri
from forestage.units import format_duration, format_size

PIN = Format("pin", 1)


def fetch_inputs(config: Config, run: Run | None) -> dict[str, CachedDataset]:
    """Each stays safe from eviction for as long as the process lives."""
    datasets = {}
    for name, source in config.inputs.items():
        sharded = name == "data" and config.replica in config.shards
        datasets[name] = prefetch(
            pin(source, run),
            config.node / "cache",
            shard=(config.shards.index(config.replica), len(config.shards)) if sharded else None,
            packs=config.packs if name == "data" else None,
            max_size=config.max_cache_size,
        )
        stats = datasets[name].stats
        log.info(
            f"Input `{name}`: {stats.files:,} file(s), {format_size(stats.bytes)}, "
            f"of which {format_size(stats.fetched_bytes)} fetched in {format_duration(stats.seconds)}."
        )
    return datasets


def pin(source: Uri, run: Run | None) -> Uri:
    """The manifest that every replica and attempt of the run uses for `source`: the first one recorded."""
    if run is None or is_manifest(source):
        return source
    record = run.records / f"pins/{hashlib.sha256(str(source).encode()).hexdigest()[:32]}.json"

    def make() -> bytes:
        return PIN.dump({"source": str(source), "manifest": str(store_manifest(snapshot(source), run.uri))})

    return Uri.parse(PIN.load(create_once(run.client, record, make), record)["manifest"])


def link_inputs(datasets: dict[str, CachedDataset], folder: Path) -> None:
    # Relative, as kubelet resolves the links outside the agent's container.
    for name, dataset in datasets.items():
        (folder / name).symlink_to(os.path.relpath(dataset.path, folder))


def copy_code(config: Config, code: Uri, folder: Path) -> None:
    """A copy in which a trainer of any user may write, and run scripts: objects have no mode to go by."""
    cached = prefetch(code, config.node / "cache", max_size=config.max_cache_size)
    for source, _, files in os.walk(cached.path):
        target = folder / os.path.relpath(source, cached.path)
        target.mkdir(exist_ok=True)
        target.chmod(0o777)
        for name in files:
            Path(shutil.copyfile(os.path.join(source, name), target / name)).chmod(0o777)
    cached.release()
