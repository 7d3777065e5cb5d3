"""Filling nodes' shared caches before any GPU is claimed. It only saves time, so it never fails a run."""

import time

from forestage.jobs.backend import Job, JobState, Pod
from forestage.progress import log

# Long enough for the scheduler and the job controller, far too short for a new node: that is on purpose.
_SECONDS_TO_BE_PLACED = 10
_SECONDS_TO_START = 300


def await_warming(job: Job, wanted: int) -> list[str]:
    """The nodes whose cache is full. Waits for pods that fetch, and only briefly for those that cannot."""
    began = time.monotonic()
    while True:
        state = job.observe(1)
        if state.phase in ("succeeded", "failed", "deleted", "lost"):
            break
        waited = time.monotonic() - began
        unmade = len(state.pods) < wanted and waited < _SECONDS_TO_BE_PLACED
        if not unmade and not any(_worth_waiting_for(pod, waited) for pod in state.pods):
            break
    nodes = sorted({pod.node for pod in state.pods if _filled(pod)})
    if len(nodes) < wanted:
        log.warning(
            f"Warmed {len(nodes)} of {wanted} node(s); the others fetch the data when training starts. "
            f"{_obstacle(state)}".strip()
        )
    return nodes


def _filled(pod: Pod) -> bool:
    return pod.trainer_exit is not None and pod.trainer_exit.code == 0 and not pod.disruption


def _worth_waiting_for(pod: Pod, waited: float) -> bool:
    if pod.gone or pod.broken or pod.trainer_exit:
        return False
    if pod.trainer_started:
        return True
    return waited < (_SECONDS_TO_BE_PLACED if pod.waiting or not pod.node else _SECONDS_TO_START)


def _obstacle(state: JobState) -> str:
    for pod in state.pods:
        ending = pod.trainer_exit.message if pod.trainer_exit else ""
        if not _filled(pod) and (cause := pod.broken or pod.waiting or pod.message or ending):
            return f"Pod {pod.name}: {cause}"
    return state.message
