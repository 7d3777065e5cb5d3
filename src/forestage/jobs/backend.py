"""What the supervisor needs from the place where a job runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

Params = Mapping[str, Any]
Manifests = list[dict[str, Any]]


@dataclass(frozen=True)
class Exit:
    code: int
    time: float
    reason: str = ""
    """Kubernetes' word for it, such as `OOMKilled`."""
    message: str = ""


@dataclass(frozen=True)
class Pod:
    """One pod as last seen. Times are seconds since the epoch, or None for what has not happened."""

    replica: str
    """`worker-0`, `chief-0`, `launcher-0`: the same in every attempt."""
    name: str
    uid: str
    created: float
    node: str = ""
    scheduled: float | None = None
    agent_started: float | None = None
    trainer_started: float | None = None
    trainer_exit: Exit | None = None
    agent_exit: Exit | None = None
    """The agent's latest exit, also where it has been restarted since."""
    waiting: str = ""
    """Why the trainer has not started, where that is worth telling."""
    broken: str = ""
    """Why it cannot work however often it is tried, such as an exceeded storage limit."""
    disruption: Literal["", "preempted", "evicted", "killed", "lost"] = ""
    """How the cluster took it away. Another attempt may well succeed."""
    message: str = ""
    gone: bool = False
    """Nothing runs in it any more, its agent included."""


@dataclass(frozen=True)
class JobState:
    phase: Literal["queued", "active", "succeeded", "failed", "deleted", "lost"]
    """`lost` is a job that ended through no fault of its own, so that another attempt is due."""
    message: str = ""
    """The operator's reason for a failure, or why pods are missing."""
    pods: tuple[Pod, ...] = ()
    """Every pod seen so far, including those that have vanished."""


class Job(Protocol):
    """One attempt. It ends by itself soon after the process that holds this object dies."""

    def observe(self, timeout: float) -> JobState:
        """The current state, as soon as it changes or after `timeout` seconds."""

    def last_lines(self, pod: Pod, *, agent: bool = False) -> list[str]:
        """The end of the trainer's log, or of the agent's."""

    def delete(self) -> None:
        """Ends the job. Agents get their grace period in which to flush. Safe to repeat."""


class Backend(Protocol):
    def adapt(self, prototype: str, params: Params) -> tuple[str, Params]:
        """Fills in what this place decides, and refuses what it cannot run. Creates nothing."""

    def best_cache(self) -> str:
        """A shared cache mode if one is ready for use here, else `emptydir`."""

    def start(self, name: str, render: Callable[[Params], Manifests], *, inputs_hash: str) -> Job:
        """Creates the job that `render` gives for some further parameters, and streams its logs."""

    def attach(self, name: str, manifests: Manifests, *, inputs_hash: str) -> Job | None:
        """The job that an earlier try of this step started, if it still exists."""

    def discard(self, name: str) -> None:
        """Ends the job of that name, if there is one."""
