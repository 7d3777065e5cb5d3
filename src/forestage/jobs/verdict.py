"""What a job's state means. Operators call a job successful too early and miss several failures."""

from dataclasses import dataclass
from typing import Literal

from forestage.jobs.backend import JobState, Pod


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["trained", "failed", "disrupted"]
    cause: str = ""
    pod: Pod | None = None
    """The pod whose log explains it."""
    agent_at_fault: bool = False


def role_of(replica: str) -> str:
    return replica.rpartition("-")[0]


def _label(pod: Pod) -> str:
    return f"{pod.replica} (pod {pod.name})"


def disruption_in(pods: tuple[Pod, ...]) -> Verdict | None:
    for pod in pods:
        if pod.disruption:
            detail = f": {pod.message}" if pod.message else ""
            return Verdict("disrupted", f"{_label(pod)} was {pod.disruption}{detail}", pod)
    return None


def _lasting_fault(pod: Pod) -> Verdict | None:
    if pod.broken:
        return Verdict("failed", f"{_label(pod)} cannot run: {pod.broken}", pod)
    if pod.trainer_exit and pod.trainer_exit.reason == "OOMKilled":
        return Verdict("failed", f"{_label(pod)} ran out of memory (OOMKilled). Raise `memory`.", pod)
    # Once the trainer runs, a crashed agent is restarted and carries on.
    if pod.agent_exit and pod.agent_exit.code and pod.trainer_started is None and not pod.disruption:
        cause = pod.agent_exit.message.strip() or f"its agent exited with {pod.agent_exit.code}"
        return Verdict("failed", f"{_label(pod)} could not get ready: {cause}", pod, agent_at_fault=True)
    return None


def _first_crash(pods: tuple[Pod, ...]) -> Verdict | None:
    """When one replica dies the others follow, so the earliest exit is the cause."""
    crashes = [(pod.trainer_exit, pod) for pod in pods if pod.trainer_exit and pod.trainer_exit.code]
    if not crashes:
        return None
    ending, pod = min(crashes, key=lambda crash: crash[0].time)
    return Verdict("failed", f"the trainer on {_label(pod)} exited with code {ending.code}", pod)


def _serves(pod: Pod, state: JobState) -> bool:
    """Whether its container only serves the others, and never ends by itself: sshd, a parameter server."""
    role = role_of(pod.replica)
    launched = any(role_of(other.replica) == "launcher" for other in state.pods)
    return role == "ps" or (launched and role != "launcher")


def stragglers(state: JobState) -> list[Pod]:
    """The trainers that are still at work although the operator has seen the chief finish."""
    return [pod for pod in state.pods if not pod.trainer_exit and not _serves(pod, state)]


def may_never_end(pod: Pod, state: JobState) -> bool:
    """Evaluators wait for more checkpoints, and workers beside parameter servers for more calls."""
    return role_of(pod.replica) == "evaluator" or any(role_of(other.replica) == "ps" for other in state.pods)


def left_behind(state: JobState) -> Verdict | None:
    """A PyTorchJob's workers start only while their master's name resolves, which ends with the master."""
    ended = any(role_of(pod.replica) == "master" and pod.trainer_exit for pod in state.pods)
    for pod in state.pods:
        if ended and pod.trainer_started is None:
            cause = (
                f"the master finished before {_label(pod)} could start. In a PyTorchJob the master has to "
                "wait for its workers, as torchrun and init_process_group do."
            )
            return Verdict("failed", cause)
    return None


def judge(state: JobState) -> Verdict | None:
    """None while the job has to go on."""
    if state.phase == "deleted":
        return Verdict("failed", "the job was deleted by someone else")
    if state.phase == "lost":
        return Verdict("disrupted", state.message)
    for pod in state.pods:
        if fault := _lasting_fault(pod):
            return fault
    # A preempted trainer may exit 0 from its SIGTERM handler, and the operator then says that it succeeded.
    mattering = tuple(pod for pod in state.pods if state.phase != "succeeded" or not _serves(pod, state))
    if verdict := disruption_in(mattering) or _first_crash(mattering):
        return verdict
    if state.phase == "failed":
        return Verdict("failed", state.message or "the operator marked the job as failed")
    if state.phase == "succeeded" and not stragglers(state):
        return Verdict("trained")
    return None


def why_not_starting(state: JobState, replicas: list[str]) -> str:
    """Empty while the job trains, prefetches or waits in a queue: none of those has a start deadline."""
    if state.phase != "active":
        return ""
    if missing := set(replicas) - {pod.replica for pod in state.pods}:
        return state.message or f"the operator has made no pod for {', '.join(sorted(missing)[:3])}"
    pending = [pod for pod in state.pods if pod.trainer_started is None]
    prefetching = any(pod.agent_started is not None and not pod.waiting for pod in pending)
    for pod in pending:
        if pod.waiting:
            return f"{_label(pod)}: {pod.waiting}"
        if pod.agent_started is None and not prefetching:
            return f"{_label(pod)} has not started"
    return state.message
