"""`forestage agent`, which runs in each training pod, and `forestage publish`."""

import contextlib
import os
import sys

import click

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.units import format_size

_TERMINATION_LOG = "/dev/termination-log"


@click.command("agent", hidden=True)
@click.option("--warm", is_flag=True, help="Only fill the node's cache with the job's inputs.")
def agent_command(warm: bool) -> None:
    """Prepare a training pod, and sync its results. The templates start this."""
    if not warm and not os.environ.get("FORESTAGE_LOCAL"):
        _use_the_system_allocator()
    from forestage.agent.config import Config
    from forestage.agent.sidecar import run_agent, warm_cache

    try:
        (warm_cache if warm else run_agent)(Config.from_environment(os.environ, warm=warm))
    except (ForestageError, OSError) as error:
        with contextlib.suppress(OSError), open(_TERMINATION_LOG, "r+b") as file:
            file.write(str(error).encode(errors="replace")[:4096])
        raise


def _use_the_system_allocator() -> None:
    """Python's own allocator cannot give back what a sync of 100,000 files took: 115 MB would stay in use."""
    if not os.environ.pop("PYTHONMALLOC", ""):
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONMALLOC": "malloc"}
        )


@click.command("publish")
@click.argument("run")
def publish_command(run: str) -> None:
    """Mark the results of a finished job as complete, and delete its syncs.

    A pipeline does this itself. Use it after a job that you started with `forestage apply` or kubectl has
    succeeded. RUN is the job's folder, such as gs://my-bucket/results/my-job.
    """
    from forestage.jobs.record import JobRecord
    from forestage.results.run import Run
    from forestage.storage.uri import Uri

    job = Run(Uri.parse(run))
    latest = job.latest_attempt()
    if latest is None:
        raise ForestageError(f"no job has run in {job.uri}. Give the job's own folder: <results>/<name>.")
    record = JobRecord.load(job)
    if record and record.state == "failed" and not job.is_flushed(*latest):
        raise ForestageError(
            f"the job in {job.uri} failed: {record.cause}. What it wrote is under incomplete/ there, "
            "and restore_from continues from its last sync."
        )
    result = job.publish(*latest)
    log.info(f"Published {len(result.files):,} file(s), {format_size(result.total_bytes)}.")
    click.echo(job.uri)
