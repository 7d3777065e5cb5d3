"""`python -m benchmarks`"""

import contextlib
import os
import platform
import resource
import signal
import sys
import tempfile
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import buckets, install, report
from benchmarks.race import Race, remove
from benchmarks.tools import TOOLS, local_settings
from benchmarks.workloads import WORKLOADS, Workload
from forestage.errors import ForestageError
from forestage.progress import log, log_to_stderr
from forestage.storage.uri import Uri


@click.command()
@click.option(
    "--workload", "-w", "workloads", multiple=True, type=click.Choice(list(WORKLOADS)), help="Default: all."
)
@click.option(
    "--tool",
    "-t",
    "tools",
    multiple=True,
    type=click.Choice(list(TOOLS)),
    help="Default: the workload's own.",
)
@click.option(
    "--repeats", default=1, type=click.IntRange(1), help="Trials of each tool. The median is reported."
)
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, min_open=True), help="Multiplies each dataset."
)
@click.option(
    "--dir",
    "folder",
    default="/dev/shm",
    show_default=True,
    type=click.Path(exists=True, file_okay=False, writable=True),
    help="Where files go: tmpfs, or a folder on a disk.",
)
@click.option(
    "--bucket", metavar="gs://BUCKET/FOLDER", help="Use a real bucket, at your cost, not the model."
)
@click.option(
    "--time-limit", type=click.FloatRange(0, min_open=True), help="Seconds for each trial of any tool."
)
@click.option("--write-docs", is_flag=True, help="Put the results into docs/benchmarks.md.")
@click.option("--serve", is_flag=True, help="Only serve the workloads' data, and print how to reach it.")
def main(
    workloads: tuple[str, ...],
    tools: tuple[str, ...],
    repeats: int,
    scale: float,
    folder: str,
    bucket: str | None,
    time_limit: float | None,
    write_docs: bool,
    serve: bool,
) -> None:
    """Race forestage against other tools, and print the results as Markdown."""
    if write_docs and (scale != 1 or bucket or tools):
        raise click.UsageError(
            "the docs show full runs on the model: leave out --scale, --bucket and --tool."
        )
    if serve and (bucket or not workloads):
        raise click.UsageError("--serve takes one or more --workload, and no --bucket.")
    log_to_stderr()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Some peers open thousands of connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # A real bucket has a request cap of its own, and a million writes there cost real money.
    usual = [name for name in WORKLOADS if not (bucket and name in ("capped", "million"))]
    chosen = [WORKLOADS[name] for name in workloads or usual]
    chosen = [replace(each, dataset=each.dataset.scaled(scale), tools=tools or each.tools) for each in chosen]

    measured = {}
    with contextlib.ExitStack() as stack:
        scratch = Path(tempfile.mkdtemp(prefix="forestage-bench-", dir=folder)).resolve()
        stack.callback(remove, scratch)
        storage: buckets.Storage
        if bucket:
            storage = stack.enter_context(buckets.real_bucket(Uri.parse(bucket), scratch))
        else:
            storage = stack.enter_context(buckets.model(scratch))
        if serve:
            _serve(chosen, storage, scratch)
        setting = _setting(chosen, folder, bucket, repeats, scale)
        for workload in chosen:
            log.info(f"{workload.name}: {workload.title}")
            results = Race(workload, storage, scratch, time_limit).run(workload.tools, repeats)
            total_bytes = workload.dataset.total_bytes * workload.clients
            measured[workload.name] = report.Measured(setting, total_bytes, results)
            if write_docs:
                report.write_docs(
                    measured, install.ROOT / "benchmarks/results.json", install.ROOT / "docs/benchmarks.md"
                )
    click.echo(report.tables(measured))
    if any(result.state != "done" for each in measured.values() for result in each.ours()):
        raise ForestageError("forestage did not deliver in every trial. The lines above say why.")


def _serve(workloads: list[Workload], storage: buckets.Storage, scratch: Path) -> None:
    for workload in workloads:
        storage.place(workload.dataset)
        click.echo(f"# {workload.name}: {storage.data / workload.dataset.folder}")
    click.echo(f"# Upload to {storage.uploads} (not readable afterwards) or {storage.packs} (readable).")
    for name, value in local_settings(storage, scratch).items():
        click.echo(f"export {name}={value}")
    signal.pause()


def _setting(workloads: list[Workload], folder: str, bucket: str | None, repeats: int, scale: float) -> str:
    """Installs the peers, so that a missing one shows before the first race."""
    programs = {TOOLS[name].program for workload in workloads for name in workload.tools}
    versions = []
    for name in sorted(programs - {"forestage", "transfer-manager"}):
        install.program(name)
        versions.append(f"{name} {install.version(name)}")
    if "transfer-manager" in programs:
        versions.append(f"google-cloud-storage {version('google-cloud-storage')}")
    details = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next(
        (line.partition(": ")[2] for line in details if line.startswith("model name")), platform.machine()
    )
    return ", ".join(
        [
            f"{date.today()} against {'a real bucket' if bucket else 'the model'}",
            f"{len(os.sched_getaffinity(0))} cores of {cpu}",
            f"files in `{folder}`",
            f"median of {repeats} trials" if repeats > 1 else "one trial each",
            *([f"datasets scaled by {scale:g}"] if scale != 1 else []),
            f"Python {platform.python_version()}",
            *versions,
        ]
    )


if __name__ == "__main__":
    try:
        main()
    except ForestageError as error:
        sys.exit(f"Error: {error}")
