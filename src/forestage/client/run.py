"""One run of a ready pipeline, on a cluster or on this machine."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from forestage.errors import ForestageError
from forestage.jobs.record import JobRecord, jobs_of_pipeline_run, results_of_pipeline_run
from forestage.results.run import Run as JobFolder
from forestage.steps.stage_out import download_results, read_metrics
from forestage.storage.uri import Uri

if TYPE_CHECKING:
    from forestage.usage.report import Report


class Execution(Protocol):
    run_id: str

    @property
    def state(self) -> str: ...

    def wait(self, timeout: float | None = None) -> None: ...

    def cancel(self) -> None: ...


def pinned_inputs(job: Uri, *, with_code: bool = False) -> dict[str, Any]:
    """The pipeline inputs that give exactly the data that this job read."""
    record = JobRecord.load(JobFolder(job))
    if record is None or "data" not in record.datasets:
        raise ForestageError(f"{job} is not the folder of a job that read a dataset.")
    named = {name: uri for name, uri in record.datasets.items() if name not in ("data", "code")}
    pinned = {"data": record.datasets["data"], "inputs": named, "include": [], "exclude": []}
    return pinned | ({"code": record.datasets.get("code")} if with_code else {})


@dataclass(frozen=True)
class Run:
    id: str
    name: str
    link: str
    """Its page in the Kubeflow UI. Empty for a local run."""
    arguments: Mapping[str, Any] = field(repr=False)
    _execution: Execution = field(repr=False)
    _start_again: Callable[[Mapping[str, Any]], "Run"] = field(repr=False)

    @property
    def state(self) -> str:
        """PENDING, RUNNING, SUCCEEDED, FAILED, CANCELING or CANCELED."""
        return self._execution.state

    def wait(self, timeout: float | None = None) -> Self:
        """Follows the run to its end. If it does not succeed, a ForestageError says why."""
        try:
            self._execution.wait(timeout)
        except ForestageError as error:
            if not self.link:
                raise
            raise ForestageError("\n".join([str(error), *self._causes(), f"Logs: {self.link}"])) from None
        return self

    def cancel(self) -> None:
        self._execution.cancel()

    @property
    def jobs(self) -> list[str]:
        """The folder of each job that the run has started."""
        return [str(job) for job in jobs_of_pipeline_run(self._results_root, self.id)]

    @property
    def results(self) -> str:
        """The folder of the published results; for a sweep, the best trial's."""
        job = results_of_pipeline_run(self._results_root, self.id)
        if job is None or JobFolder(job).result() is None:
            raise ForestageError(f"The run {self.name} has published no results. It is {self.state}.")
        return str(job)

    def metrics(self) -> dict[str, float]:
        """The numbers in the trainer's metrics.json."""
        return read_metrics(Uri.parse(self.results))

    def fetch(self, folder: str | os.PathLike[str]) -> Path:
        """Downloads the results into a new or empty folder."""
        target = Path(folder).expanduser()
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise ForestageError(f"{target} is not empty. Name a new folder, so that nothing is overwritten.")
        download_results(Uri.parse(self.results), target)
        return target

    def report(self) -> "Report":
        """What the run used and where its time went. A notebook shows it inline."""
        from forestage.usage.report import build_report

        return build_report(results_of_pipeline_run(self._results_root, self.id) or self._first_job())

    def repeat(self, **changes: Any) -> "Run":
        """A new run on the same pinned data and code, with these inputs changed."""
        pinned = pinned_inputs(self._first_job(), with_code=True)
        return self._start_again({**self.arguments, **pinned, **changes})

    @property
    def _results_root(self) -> Uri:
        if "results" not in self.arguments:
            raise ForestageError(f"The run {self.name} has no input named `results` to find its jobs by.")
        return Uri.parse(self.arguments["results"])

    def _first_job(self) -> Uri:
        if not (jobs := self.jobs):
            raise ForestageError(f"The run {self.name} has started no job. It is {self.state}.")
        return Uri.parse(jobs[0])

    def _causes(self) -> list[str]:
        try:
            records = [JobRecord.load(JobFolder(Uri.parse(job))) for job in self.jobs]
        except ForestageError:
            # Launching needs no access to the bucket, so there may be none.
            return []
        return [
            f"Job {record.attempt_name} failed: {record.cause}"
            for record in records
            if record and record.cause
        ]
