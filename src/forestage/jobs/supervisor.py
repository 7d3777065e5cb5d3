"""Runs a job to its end: a new attempt after each disruption, and success only with every receipt."""

import contextlib
import hashlib
import json
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.jobs.attempt import PAST_DEADLINE, Attempt, Limits
from forestage.jobs.backend import Backend, Job, Manifests, Params
from forestage.jobs.inputs import pin_inputs, pinned_params
from forestage.jobs.record import JobRecord, add_to_pipeline_run
from forestage.jobs.summary import event_log, replicas_of
from forestage.jobs.verdict import Verdict, disruption_in
from forestage.planning.checks import check_job
from forestage.progress import log
from forestage.results.checkpoints import check_restorable
from forestage.results.run import Result, Run
from forestage.storage.errors import AccessDenied, Unavailable
from forestage.storage.uri import Uri
from forestage.templates.names import job_name
from forestage.templates.prototypes import find_prototype
from forestage.templates.render import render
from forestage.units import parse_duration
from forestage.usage.events import EventLog

_LAST_LINES = 30
_LONGEST_LAST_LINE = 500


class JobFailed(ForestageError):
    """The job ran and did not succeed. What it wrote is in the bucket, and is not marked complete."""


@dataclass(frozen=True)
class JobRequest:
    prototype: str
    params: Params
    run_id: str
    """The pipeline run."""
    task: str = ""
    """What tells this step from others in the run with the same inputs. It is the same on a retry."""
    max_restarts: int = 3
    limits: Limits = field(default_factory=Limits)
    folders: Sequence[Path] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    """The user's own templates, as `render` takes them."""
    trial: dict[str, Any] | None = None
    retry_failed: bool = True
    """Whether a job that has already failed gets a new attempt, or only its failure told again."""
    name: str = ""
    """The name of the job and its folder, where the caller has chosen one that no other job has."""
    render: Callable[[str, Params], Manifests] | None = None
    """Makes the manifests from a prototype's name and its parameters, in place of the prototype itself."""


def run_job(backend: Backend, request: JobRequest) -> Uri:
    """The job's folder, in which every replica has left a receipt. `publish` completes it."""
    return _Supervisor(backend, request).run()


def publish(job: Uri) -> Result:
    """Makes a trained job's files its result."""
    run = Run(job)
    record = JobRecord.load(run)
    if record is None or record.state != "flushed":
        raise ForestageError(
            f"{job} holds no job that has trained to the end, so there is nothing to publish."
        )
    result = run.publish(record.attempt, record.replicas)
    events = EventLog(job, name=record.name, kind="", requested={}, settings={})
    events.add(record.attempt, "staged", time.time())
    events.save()
    return result


class _Supervisor:
    def __init__(self, backend: Backend, request: JobRequest) -> None:
        self._backend = backend
        self._request = request
        asked = find_prototype(request.prototype, request.folders, request.sources).coerce(
            {"name": request.prototype, **request.params}
        )
        if not asked.get("results"):
            raise ForestageError("`results` is required: the gs:// folder under which this job gets its own.")
        # Which nodes were warmed, and which image runs the agent, do not change what the job computes.
        identity = {
            key: value for key, value in asked.items() if key not in ("preferred_nodes", "agent_image")
        }
        spelled = json.dumps([request.prototype, identity, request.sources], sort_keys=True)
        self._hash = hashlib.sha256(spelled.encode()).hexdigest()[:32]
        self._name = request.name or job_name(asked["name"], request.run_id, request.task, self._hash)
        self._results = Uri.parse(asked["results"])
        self._run = Run(self._results / self._name)
        self._time_allowed = parse_duration(asked.get("deadline") or "0s") or math.inf
        self._prototype, self._params = backend.adapt(request.prototype, {**asked, "name": self._name})

    def run(self) -> Uri:
        run = self._run
        record = JobRecord.load(run) or self._first_record()
        if record.inputs_hash != self._hash:
            raise ForestageError(
                f"{run.uri} belongs to a job with other inputs. Give this one another `name`."
            )
        # Agents go on trying after the step has given up on their flush.
        if record.state == "failed" and run.is_flushed(record.attempt, record.replicas):
            self._set_state(record, "flushed")
        if record.state == "failed" and not self._request.retry_failed:
            raise JobFailed(
                f"Job {record.attempt_name} failed: {record.cause}\nThe step's first try has its log."
            )
        if record.state == "flushed":
            log.info(f"Job {self._name} has already trained, and its files are in the bucket.")
            self._backend.discard(record.attempt_name)
            return run.uri
        self._params = {**self._params, **pinned_params(record.datasets, self._params), "run": self._name}
        self._params = {**self._params, **check_job(self._params)}
        manifests = self._render(record, {})
        self._events = event_log(run.uri, manifests[-1], self._params)
        add_to_pipeline_run(run.client, self._results, self._request.run_id, self._name)

        job = None
        if record.attempt and record.state != "failed":
            job = self._backend.attach(record.attempt_name, manifests, inputs_hash=self._hash)
        if job:
            log.info(f"Attached to job {record.attempt_name}, which an earlier try of this step started.")
        elif record.state != "trained":
            # A person's retry gets the whole `deadline` and `max_restarts` again. An automatic one does not.
            if self._request.retry_failed or not record.attempt:
                record.began, record.restarts = time.time(), 0
            job = self._start_attempt(record, replicas_of(manifests[-1]))
        try:
            self._follow_to_the_end(record, job)
        except KeyboardInterrupt:
            if record.state == "running":
                log.warning(self._failure(record, "it was interrupted"))
            raise
        return run.uri

    def _follow_to_the_end(self, record: JobRecord, job: Job | None) -> None:
        while (verdict := self._follow(record, job)).outcome == "disrupted":
            if record.restarts >= self._request.max_restarts:
                raise self._failure(
                    record, f"{verdict.cause}, after {record.restarts} restart(s) (`max_restarts`)"
                )
            record.restarts += 1
            log.warning(f"{verdict.cause}. Starting again from the last sync.")
            job = self._start_attempt(record, record.replicas)
        if verdict.outcome == "failed":
            raise self._failure(record, verdict.cause)

    def _first_record(self) -> JobRecord:
        self._run.client.check_writable(self._results)
        if earlier := self._params.get("restore_from"):
            check_restorable(Run(Uri.parse(earlier)))
        datasets = pin_inputs(self._params, self._results)
        namespace = self._params.get("namespace", "")
        return JobRecord(
            self._name, self._prototype, self._hash, datasets, namespace, trial=self._request.trial
        )

    def _render(self, record: JobRecord, further: Params) -> Manifests:
        params = {**self._params, "name": record.attempt_name, "attempt": max(1, record.attempt), **further}
        if self._request.render:
            return self._request.render(self._prototype, params)
        return render(self._prototype, params, folders=self._request.folders, sources=self._request.sources)

    def _start_attempt(self, record: JobRecord, replicas: list[str]) -> Job:
        if record.attempt:
            self._backend.discard(record.attempt_name)
            if time.time() > record.began + self._time_allowed:
                raise self._failure(record, PAST_DEADLINE)
        record.attempt += 1
        record.replicas, record.state, record.cause = replicas, "running", ""
        record.save(self._run)
        self._events.add(record.attempt, "submitted", time.time())
        log.info(f"Starting {self._prototype} {record.attempt_name} on {len(replicas)} replica(s).")
        try:
            return self._backend.start(
                record.attempt_name, partial(self._render, record), inputs_hash=self._hash
            )
        except ForestageError as error:
            # Not recorded as failed: nothing has run, so an automatic retry is free and may get through.
            record.cause = str(error)
            record.save(self._run)
            self._events.add(record.attempt, "ended", time.time(), reason="failed", message=record.cause)
            self._events.save()
            raise

    def _follow(self, record: JobRecord, job: Job | None) -> Verdict:
        attempt = Attempt(job, record.attempt, record.replicas, self._run, self._events, self._request.limits)
        verdict = Verdict("failed", "the step was stopped")
        try:
            deadline = record.began + self._time_allowed
            verdict = Verdict("trained") if record.state == "trained" else attempt.train(deadline)
            if verdict.outcome == "trained":
                verdict = self._collect(record, attempt) or verdict
            if verdict.outcome == "failed" and job and verdict.pod:
                verdict = _with_log(verdict, job.last_lines(verdict.pod, agent=verdict.agent_at_fault))
        finally:
            if job:
                job.delete()
            reason = "succeeded" if record.state == "flushed" else verdict.outcome
            self._events.add(
                record.attempt, "ended", time.time(), reason=reason, message=verdict.cause.partition("\n")[0]
            )
            self._events.save()
            if isinstance(sys.exception(), KeyboardInterrupt):
                with contextlib.suppress(ForestageError):
                    attempt.await_last_syncs()
        if verdict.outcome == "trained" or record.state == "trained":
            return verdict
        with contextlib.suppress(ForestageError):
            attempt.await_last_syncs()
        self._events.save()
        # Trainers often die of a vanished peer before the cluster has noticed why it vanished.
        crashed = verdict.pod and verdict.pod.trainer_exit and verdict.pod.trainer_exit.reason != "OOMKilled"
        return (disruption_in(attempt.state.pods) if crashed else None) or verdict

    def _collect(self, record: JobRecord, attempt: Attempt) -> Verdict | None:
        """Sits out an outage of the bucket, as a retried step would not know that the job has trained."""
        give_up = math.inf
        while True:
            try:
                self._set_state(record, "trained")
                if (verdict := attempt.flush()) is None:
                    self._set_state(record, "flushed")
                return verdict
            except (Unavailable, AccessDenied) as error:
                give_up = min(give_up, time.monotonic() + self._request.limits.flush)
                if isinstance(error, AccessDenied) or time.monotonic() > give_up:
                    raise ForestageError(
                        f"Job {record.attempt_name} has trained, but its results are not known to be in the "
                        f"bucket: {error}\nIf its agents still get them there, `forestage publish "
                        f"{self._run.uri}` completes the run."
                    ) from None
                log.warning(f"The job has trained. Waiting for the bucket: {error}")

    def _set_state(self, record: JobRecord, state: Any) -> None:
        if record.state != state:
            replace(record, state=state).save(self._run)
            record.state = state

    def _failure(self, record: JobRecord, cause: str) -> JobFailed:
        staged = None
        # The bucket may be what failed, and the first cause is the one to tell.
        with contextlib.suppress(ForestageError):
            record.state, record.cause = "failed", cause.partition("\n")[0]
            record.save(self._run)
            staged = self._run.stage_incomplete(record.attempt, record.replicas)
        files = f"\nWhat it wrote is in {staged}" if staged else ""
        return JobFailed(f"Job {record.attempt_name} failed: {cause}{files}")


def _with_log(verdict: Verdict, lines: list[str]) -> Verdict:
    if verdict.agent_at_fault:
        lines = [line for line in lines if line.removeprefix("Error: ") not in verdict.cause]
    tail = "".join(
        f"\n  {line[:_LONGEST_LAST_LINE]}{'...' * (len(line) > _LONGEST_LAST_LINE)}"
        for line in lines[-_LAST_LINES:]
    )
    return Verdict(verdict.outcome, verdict.cause + (f"\nIts last lines:{tail}" if tail else ""), verdict.pod)
