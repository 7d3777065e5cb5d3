"""The stage-out step: publishes a job's results, and fills the pipeline's Model artifact."""

import json
import posixpath
import re
import sys
from pathlib import Path
from typing import Any, Protocol

from forestage.errors import ForestageError
from forestage.jobs.supervisor import publish
from forestage.progress import log
from forestage.results.placing import list_run
from forestage.results.run import Result, Run
from forestage.steps.runtime import running_step
from forestage.storage.bulk import download_files
from forestage.storage.client import Client
from forestage.storage.uri import Uri
from forestage.units import format_size, parse_size

METRICS_FILE = "metrics.json"
_MAX_METRICS_BYTES = 2**20


class Artifact(Protocol):
    metadata: dict[str, Any]

    @property
    def path(self) -> str: ...


def stage_out(job: str, model: Artifact, max_artifact_size: str) -> tuple[str]:
    with running_step():
        limit = parse_size(max_artifact_size)
        uri = Uri.parse(job)
        result = publish(uri)
        log.info(f"Published {len(result.files):,} file(s), {format_size(result.total_bytes)}, in {uri}")
        fill_model(model, uri, result, limit)
        return (str(uri),)


def read_metrics(job: Uri) -> dict[str, float]:
    """The finite numbers at the top of the trainer's metrics.json."""
    client = Client()
    info = client.stat(job / METRICS_FILE)
    if info is None or info.size > _MAX_METRICS_BYTES:
        return {}
    try:
        written = dict(json.loads(client.read(job / METRICS_FILE)))
    except (ValueError, TypeError, RecursionError) as error:
        log.warning(f"{job / METRICS_FILE} is not a JSON object: {error}")
        return {}
    if texts := [name for name, value in written.items() if re.fullmatch(r"'[-+]?\d*\.\d+'", repr(value))]:
        log.warning(f"{METRICS_FILE} has {texts[0]!r} as text, so it is no metric. Write it without quotes.")
    return {
        name: value
        for name, value in written.items()
        if type(value) in (int, float) and abs(value) <= sys.float_info.max
    }


def fill_model(model: Artifact, job: Uri, result: Result, limit: int) -> None:
    """KFP refuses an artifact whose URI is outside its pipeline root, so the artifact gets a copy."""
    copied = result.total_bytes <= limit
    model.metadata.update(
        {**dict(list(read_metrics(job).items())[:100]), "uri": str(job), "has_files": copied},
        files=len(result.files),
        bytes=result.total_bytes,
    )
    folder = Path(model.path)
    folder.mkdir(parents=True, exist_ok=True)
    if not copied:
        log.info(
            "That is over `max_artifact_size`: the Model artifact only names it, in its metadata's `uri`."
        )
        (folder / "URI").write_text(f"{job}\n")
        return
    download_results(job, folder)


def download_results(job: Uri, folder: Path) -> None:
    """Writable copies of exactly the files that the job published, under the names they have there."""
    run = Run(job)
    result = run.result()
    assert result
    stored = list_run(run.client, job)
    files = {file.name: file for file in result.files.values()}
    for name, file in files.items():
        if name not in stored or not file.same_content(stored[name]):
            raise ForestageError(f"{job / name} has been changed or deleted since the job published it.")
    for parent in {*result.tree.folders, *map(posixpath.dirname, files)}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    download_files([(job / name, stored[name], folder / name) for name in files])
