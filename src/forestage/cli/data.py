"""Moving data: snapshot, prefetch, pack, stage-out and cache."""

import dataclasses
import json
import os
import shutil
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from forestage import user_cache_dir
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.units import format_duration, format_size, parse_duration, parse_size

if TYPE_CHECKING:
    from forestage.storage.manifest import Manifest
    from forestage.storage.uri import Uri

_Command = TypeVar("_Command", bound=Callable[..., object])

_cache_dir = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="FORESTAGE_CACHE_DIR",
    show_envvar=True,
    default=lambda: user_cache_dir() / "datasets",
    help="The cache's folder, best on a local SSD. By default ~/.cache/forestage/datasets.",
)
_manifest = click.option(
    "--manifest",
    metavar="FILE",
    help="The version of SOURCE that `snapshot` pinned: a file or a gs:// address.",
)


def _globs(command: _Command) -> _Command:
    include = click.option(
        "--include", multiple=True, metavar="GLOB", help="Only these, such as '*.jpg' or train/."
    )
    exclude = click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Not these. Both may be repeated."
    )
    return include(exclude(command))


def _parse_shard(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter(f"{text!r} is no shard. Shards count from 0: four of them are 0/4 to 3/4.")
    return int(index), int(count)


def _amount(files: int, size: int) -> str:
    return f"{files:,} {'file' if files == 1 else 'files'} ({format_size(size)})"


def _dataset(source: str, manifest: str | None) -> "Uri | Manifest":
    from forestage.storage.manifest import is_manifest, load_manifest
    from forestage.storage.uri import Uri

    uri = Uri.parse(source)
    if not manifest:
        return load_manifest(uri) if is_manifest(uri) else uri
    pinned = load_manifest(Uri.parse(manifest) if "://" in manifest else Path(manifest))
    if pinned.source != uri:
        raise ForestageError(f"{manifest} pins {pinned.source}, not {uri}.")
    return pinned


def _clean_up_when_terminated() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@click.command("snapshot")
@click.argument("source")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="A file, or a gs:// address ending in .manifest."
)
@_globs
def snapshot_command(source: str, output: str, include: tuple[str, ...], exclude: tuple[str, ...]) -> None:
    """Pin a dataset: record the exact version of each object under SOURCE.

    Prints the manifest's digest.
    """
    from forestage.storage.client import Client
    from forestage.storage.manifest import snapshot
    from forestage.storage.uri import Uri

    target = Uri.parse(output) if "://" in output else None
    manifest = snapshot(Uri.parse(source), include, exclude)
    if target:
        Client().write(target, manifest.to_bytes())
    else:
        Path(output).write_bytes(manifest.to_bytes())
    log.info(f"Pinned {_amount(manifest.file_count, manifest.total_bytes)} in {output}.")
    click.echo(manifest.digest)


@click.command("prefetch")
@click.argument("source")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@_cache_dir
@_manifest
@_globs
@click.option("--shard", metavar="I/N", callback=_parse_shard, help="Only part I of N, counted from 0.")
@click.option("--packs", metavar="PACKS", help="Read small files from the packs that `pack` stored there.")
@click.option(
    "--max-cache-size", metavar="SIZE", help="Drop unused datasets to stay under this, such as 500GiB."
)
def prefetch_command(
    source: str,
    command: tuple[str, ...],
    cache_dir: Path,
    manifest: str | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    shard: tuple[int, int] | None,
    packs: str | None,
    max_cache_size: str | None,
) -> None:
    """Fetch a dataset into the cache, and print its folder.

    With a COMMAND, run that instead, with the folder in $FORESTAGE_DATA and safe from eviction.
    """
    from forestage.cache.prefetch import prefetch
    from forestage.storage.engine import collect_garbage_rarely
    from forestage.storage.uri import Uri

    if command and not shutil.which(command[0]):
        raise ForestageError(f"{command[0]!r} is not a command. The cache's folder goes after --cache-dir.")
    collect_garbage_rarely()
    cached = prefetch(
        _dataset(source, manifest),
        cache_dir,
        include=include,
        exclude=exclude,
        shard=shard,
        packs=Uri.parse(packs) if packs else None,
        max_size=parse_size(max_cache_size) if max_cache_size else None,
    )
    stats = cached.stats
    log.info(
        f"Ready in {format_duration(stats.seconds)}: {_amount(stats.files, stats.bytes)}, "
        f"of which {_amount(stats.fetched_files, stats.fetched_bytes)} fetched."
    )
    if command:
        os.set_inheritable(cached.lock.descriptor, True)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvpe(command[0], command, os.environ | {"FORESTAGE_DATA": str(cached.path)})
    with cached:
        click.echo(cached.path)


@click.command("pack")
@click.argument("source")
@click.argument("packs")
@_manifest
@_globs
def pack_command(
    source: str, packs: str, manifest: str | None, include: tuple[str, ...], exclude: tuple[str, ...]
) -> None:
    """Store a dataset's small files as a few large objects.

    This copies them to PACKS, a gs:// folder, from which `prefetch --packs PACKS` fetches them with far fewer
    requests. Run it again after the dataset changes: only the changes are read.
    """
    from forestage.cache.packs import pack
    from forestage.storage.manifest import snapshot
    from forestage.storage.selection import Selection
    from forestage.storage.uri import Uri

    _clean_up_when_terminated()
    place, dataset = Uri.parse(packs), _dataset(source, manifest)
    if isinstance(dataset, Uri):
        stats = pack(snapshot(dataset, include, exclude), place)
    else:
        stats = pack(dataset.select(Selection(include, exclude)), place)
    log.info(
        f"Packed in {format_duration(stats.seconds)}: {_amount(stats.files, stats.bytes)}, "
        f"of which {_amount(stats.uploaded_files, stats.uploaded_bytes)} new."
    )
    click.echo(place)


@click.command("stage-out")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("destination")
@click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Leave these out, such as '*.tmp'. May be repeated."
)
def stage_out_command(folder: Path, destination: str, exclude: tuple[str, ...]) -> None:
    """Upload a folder. Only what changed is sent, and nothing is deleted."""
    from forestage.storage.engine import collect_garbage_rarely
    from forestage.storage.selection import Selection
    from forestage.storage.stage import stage_out
    from forestage.storage.uri import Uri

    _clean_up_when_terminated()
    collect_garbage_rarely()
    target = Uri.parse(destination)
    stats = stage_out(folder, target, Selection(exclude=exclude).excludes if exclude else None)
    log.info(
        f"Staged out in {format_duration(stats.seconds)}: {_amount(stats.files, stats.bytes)}, "
        f"of which {_amount(stats.uploaded_files, stats.uploaded_bytes)} uploaded."
    )
    click.echo(target)


@click.group("cache")
def cache_command() -> None:
    """List, verify and prune the datasets in a cache."""


@cache_command.command("list")
@_cache_dir
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def _list(cache_dir: Path, as_json: bool) -> None:
    """Show the cached datasets, the most recently used first."""
    from forestage.cache.upkeep import list_datasets

    datasets = list_datasets(cache_dir)
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(dataset) for dataset in datasets], indent=2))
        return
    row = "{:<12}  {:>11}  {:>10}  {:<16}  {}".format
    click.echo(row("DIGEST", "FILES", "SIZE", "LAST USED", "SOURCE"))
    for dataset in datasets:
        used = (
            "in use" if dataset.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(dataset.last_used))
        )
        click.echo(
            row(dataset.digest[:12], f"{dataset.files:,}", format_size(dataset.bytes), used, dataset.source)
        )


@cache_command.command("verify")
@_cache_dir
def _verify(cache_dir: Path) -> None:
    """Check every cached byte, and remove what is damaged."""
    from forestage.cache.upkeep import verify_datasets

    findings = verify_datasets(cache_dir)
    for path, problems in findings.items():
        for problem in problems or ["ok"]:
            click.echo(f"{path}: {problem}")
    if any(findings.values()):
        raise ForestageError(
            "the cache was damaged. The next prefetch of each dataset fetches what it lacks."
        )


@cache_command.command("prune")
@_cache_dir
@click.option("--max-cache-size", metavar="SIZE", help="Only the least recently used, down to this size.")
@click.option("--unused-for", metavar="DURATION", help="Only those not used for this long, such as 7d.")
def _prune(cache_dir: Path, max_cache_size: str | None, unused_for: str | None) -> None:
    """Drop the datasets that are not in use."""
    from forestage.cache.upkeep import prune

    freed = prune(
        cache_dir,
        max_size=parse_size(max_cache_size) if max_cache_size else None,
        unused_for=parse_duration(unused_for) if unused_for else None,
    )
    click.echo(f"Freed {format_size(freed)}.")
