"""Following one attempt: until its trainers end, and then until every replica's files are in the bucket."""

import math
import os
import time
from dataclasses import dataclass, field

from forestage.jobs.backend import Job, JobState, Pod
from forestage.jobs.verdict import (
    Verdict,
    disruption_in,
    judge,
    left_behind,
    may_never_end,
    stragglers,
    why_not_starting,
)
from forestage.progress import log
from forestage.results.run import Run
from forestage.units import format_duration, format_size, parse_duration
from forestage.usage.events import EventLog

PAST_DEADLINE = "it ran past its `deadline`"
_SECONDS_BETWEEN_SAVES = 30
_SECONDS_BETWEEN_LINES = 10


def _flush_patience() -> float:
    return parse_duration(os.environ.get("FORESTAGE_FLUSH_PATIENCE", "10m"))


@dataclass(frozen=True)
class Limits:
    """All in seconds."""

    start: float = 30 * 60
    """For pods to be placed and their images pulled. It allows for a GPU node pool's scale-up."""
    straggler: float = 30 * 60
    """For the other trainers to end after the chief. Past it the job fails, as their files may be partial."""
    idler: float = 30
    """The same for replicas that may never end. Past it their files are taken as they are."""
    flush: float = field(default_factory=_flush_patience)
    """For a flush that makes no progress."""
    last_sync: float = 75
    """The same after a failure or a disruption, when a replica's node may be dead."""


class Attempt:
    def __init__(
        self, job: Job | None, number: int, replicas: list[str], run: Run, events: EventLog, limits: Limits
    ) -> None:
        """`job` is None for one that is gone, whose receipts may still come."""
        self.state = JobState("deleted")
        self._job = job
        self._number = number
        self._replicas = replicas
        self._run = run
        self._events = events
        self._limits = limits
        self._seen: dict[str, Pod] = {}
        self._said = ""
        self._saved = time.monotonic()

    def train(self, deadline: float) -> Verdict:
        """`deadline` is in seconds since the epoch."""
        stuck_since = succeeded_since = math.inf
        while True:
            self._observe(1)
            if verdict := judge(self.state):
                return verdict
            now = time.time()
            if now > deadline:
                return Verdict("failed", PAST_DEADLINE)
            obstacle = why_not_starting(self.state, self._replicas)
            stuck_since = min(stuck_since, now) if obstacle else math.inf
            if now - stuck_since > self._limits.start:
                waited = format_duration(self._limits.start)
                return Verdict("failed", f"it did not start within {waited} (`start_timeout`): {obstacle}")
            if self.state.phase == "succeeded":
                succeeded_since = min(succeeded_since, now)
                if verdict := self._give_up_on_stragglers(now - succeeded_since):
                    return verdict

    def _give_up_on_stragglers(self, waited: float) -> Verdict | None:
        late = [pod for pod in stragglers(self.state) if not may_never_end(pod, self.state)]
        if not late:
            return Verdict("trained") if waited > self._limits.idler else None
        if waited > self._limits.idler and (verdict := left_behind(self.state)):
            return verdict
        if waited > self._limits.straggler:
            cause = (
                f"{late[0].replica} was still running {format_duration(waited)} after the chief had finished"
            )
            return Verdict("failed", cause, late[0])
        return None

    def flush(self) -> Verdict | None:
        """None once every replica has left its receipt."""
        self._run.request_flush(self._number)
        missing = self._await_receipts(self._replicas, self._limits.flush)
        if not missing:
            return None
        pods = tuple(pod for pod in self.state.pods if pod.replica in missing)
        if self._job is None:
            return Verdict("disrupted", f"the job is gone, and {', '.join(missing)} left no receipt")
        causes = "; ".join(f"{replica}: {error or 'no receipt'}" for replica, error in missing.items())
        return disruption_in(pods) or Verdict(
            "failed", f"its results did not reach the bucket ({causes})", next(iter(pods), None), True
        )

    def await_last_syncs(self) -> None:
        """After the job's deletion, each agent saves what its trainer had written."""
        started = {pod.replica for pod in self.state.pods if pod.trainer_started is not None}
        self._await_receipts([name for name in self._replicas if name in started], self._limits.last_sync)

    def _await_receipts(self, replicas: list[str], patience: float) -> dict[str, str]:
        """The replicas that left none, each with the error it reported."""
        began = moved = told = time.monotonic()
        progress = (0, 0)
        while replicas:
            # Looked at before the receipts, so that one written just before the pod ended is seen.
            alive = {pod.replica for pod in self.state.pods if not pod.gone and pod.disruption != "lost"}
            statuses = self._run.flush_status(self._number, replicas)
            missing = {replica: status.error for replica, status in statuses.items() if not status.done}
            now = time.monotonic()
            sent = sum(status.bytes_sent for status in statuses.values())
            if progress != (sent, len(missing)):
                progress, moved = (sent, len(missing)), now
            if not missing or now - moved > patience or (self._job and not alive & missing.keys()):
                return missing
            if now - told > _SECONDS_BETWEEN_LINES:
                told = now
                errors = "".join(f"; {error}" for error in set(missing.values()) if error)
                log.info(
                    f"Waiting for the files of {len(missing)} replica(s): {format_size(sent)} sent{errors}"
                )
            self._observe(min(2, 0.1 + (now - began) / 20))
        return {}

    def _observe(self, timeout: float) -> None:
        if self._job is None:
            time.sleep(timeout)
            return
        self.state = self._job.observe(timeout)
        news = self.state.message or ("Waiting in the queue." if self.state.phase == "queued" else "")
        if news and news != self._said and self.state.phase in ("queued", "active"):
            log.info(news)
        self._said = news
        for pod in self.state.pods:
            before = self._seen.get(pod.uid)
            if pod != before:
                self._seen[pod.uid] = pod
                self._record(pod)
                if pod.waiting and (before is None or before.waiting != pod.waiting):
                    log.info(f"[{pod.replica}] waiting: {pod.waiting}")
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self._saved = time.monotonic()
            self._events.save()

    def _record(self, pod: Pod) -> None:
        def add(kind: str, when: float | None, reason: str = "") -> None:
            if when is not None:
                self._events.add(
                    self._number, kind, when, replica=pod.replica, pod=pod.uid, node=pod.node, reason=reason
                )

        add("created", pod.created)
        add("scheduled", pod.scheduled)
        add("agent_started", pod.agent_started)
        add("trainer_started", pod.trainer_started)
        if reason := _why_it_ended(pod):
            add("ended", pod.trainer_exit.time if pod.trainer_exit else time.time(), reason)
        if pod.gone:
            add("gone", time.time())


def _why_it_ended(pod: Pod) -> str:
    ending = pod.trainer_exit
    if ending and ending.reason == "OOMKilled":
        return "oom"
    if pod.disruption or pod.broken:
        return pod.disruption or "failed"
    if ending is None:
        return ""
    return {0: "finished", 137: "killed", 143: "killed"}.get(ending.code, "failed")
