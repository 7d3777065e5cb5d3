"""The supervisor's notes in the bucket, from which a retried step picks up where the last one stopped."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from forestage.formats import Format
from forestage.results.run import Run
from forestage.storage.client import Client
from forestage.storage.errors import NotFound
from forestage.storage.uri import Uri
from forestage.templates.names import job_name

_JOB = Format("job", 1)
_MEMBER = Format("run-member", 1)
_SWEEP = Format("sweep", 1)


@dataclass
class JobRecord:
    name: str
    prototype: str
    inputs_hash: str
    datasets: dict[str, str]
    """Each input's manifest URI, by name."""
    namespace: str = ""
    attempt: int = 0
    restarts: int = 0
    began: float = 0
    """When its `deadline` began to run, in seconds since the epoch."""
    replicas: list[str] = field(default_factory=list)
    state: Literal["running", "trained", "flushed", "failed"] = "running"
    cause: str = ""
    trial: dict[str, Any] | None = None
    """The hyperparameters, where the job is one trial of a sweep."""

    @property
    def attempt_name(self) -> str:
        """Attempts have names of their own, as the last one's pods may take long to go."""
        return self.name if self.attempt <= 1 else f"{self.name}-{self.attempt}"

    def save(self, run: Run) -> None:
        run.client.write(run.records / "job.json", _JOB.dump(asdict(self)), content_type="application/json")

    @classmethod
    def load(cls, run: Run) -> Self | None:
        where = run.records / "job.json"
        try:
            return cls(**_JOB.load(run.client.read(where), where))
        except NotFound:
            return None


def _members(results: Uri, run_id: str) -> Uri:
    return results / ".forestage/runs" / job_name("run", run_id)


def add_to_pipeline_run(client: Client, results: Uri, run_id: str, name: str) -> None:
    """Lets the exit handler and the client find a pipeline run's jobs."""
    client.write(_members(results, run_id) / name, _MEMBER.dump({"run_id": run_id, "job": name}))


def jobs_of_pipeline_run(results: Uri, run_id: str) -> list[Uri]:
    members = Client().list(_members(results, run_id))
    return [results / member.name.rpartition("/")[2] for member in members]


def _sweep_record(results: Uri, run_id: str) -> Uri:
    return results / ".forestage/sweeps" / f"{job_name('run', run_id)}.json"


def save_best_trial(results: Uri, run_id: str, job: Uri, table: str) -> None:
    Client().write(_sweep_record(results, run_id), _SWEEP.dump({"best": str(job), "table": table}))


def results_of_pipeline_run(results: Uri, run_id: str) -> Uri | None:
    """A ready pipeline's one job, or a sweep's best trial."""
    where = _sweep_record(results, run_id)
    try:
        return Uri.parse(_SWEEP.load(Client().read(where), where)["best"])
    except NotFound:
        jobs = jobs_of_pipeline_run(results, run_id)
        return jobs[0] if len(jobs) == 1 else None
