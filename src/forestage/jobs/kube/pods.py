"""What a pod's status means for the job."""

import time
from dataclasses import replace
from typing import Literal

from forestage.jobs.backend import Exit, Pod
from forestage.jobs.kube.api import Object
from forestage.jobs.kube.status import condition, deletion_time, explanation, seconds
from forestage.templates.kinds import replica_of

AGENT = "forestage-agent"

Disruption = Literal["", "preempted", "evicted", "killed", "lost"]

_BY_DISRUPTION_REASON: dict[str, Disruption] = {
    "PreemptionByScheduler": "preempted",
    "EvictionByEvictionAPI": "evicted",
    "DeletionByTaintManager": "lost",
    "DeletionByPodGC": "lost",
}
_SHUTDOWN_REASONS = ("Terminated", "Shutdown", "NodeShutdown")
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
_HOPELESS_WAITS = {
    "InvalidImageName": "Correct the image's name.",
    "ErrImageNeverPull": "Load the image onto the node, or let it be pulled.",
}


def container_status(pod: Object, *, agent: bool = False) -> Object:
    name = AGENT if agent else pod["spec"]["containers"][0]["name"]
    statuses = pod.get("status", {}).get("initContainerStatuses" if agent else "containerStatuses", [])
    return next((each for each in statuses if each["name"] == name), {})


def read_pod(pod: Object, before: Pod | None, *, present: bool = True, tidying: bool = False) -> Pod:
    """The pod now, with what was learnt `before`. While `tidying`, to be deleted is no disruption."""
    metadata, status = pod["metadata"], pod.get("status", {})
    trainer, agent = container_status(pod), container_status(pod, agent=True)
    created = seconds(metadata["creationTimestamp"]) or 0.0
    known = before or Pod(replica_of(pod), metadata["name"], metadata["uid"], created)
    ended = status.get("phase") in ("Succeeded", "Failed")
    waiting, hopeless = _obstacle(pod)
    now = replace(
        known,
        node=pod["spec"].get("nodeName", ""),
        scheduled=known.scheduled or seconds(condition(pod, "PodScheduled").get("lastTransitionTime")),
        agent_started=known.agent_started or _started(agent),
        trainer_started=known.trainer_started or _started(trainer),
        trainer_exit=known.trainer_exit or _exit(trainer),
        agent_exit=_exit(agent) or known.agent_exit,
        waiting="" if ended or not present else waiting,
        broken=known.broken or hopeless,
        gone=known.gone or ended or not present,
    )
    if known.disruption or known.broken or known.gone:
        return now
    disruption, message = _disruption(pod, now, present=present, tidying=tidying)
    if disruption and not _failed_first(pod, known, now):
        # A dead node never reports the end of its containers, so nobody should wait for that.
        return replace(now, disruption=disruption, message=message, gone=now.gone or _given_up(pod))
    message = explanation(status)
    if status.get("phase") == "Failed" and not tidying:
        now = replace(now, broken=now.broken or _own_failure(pod))
    return replace(now, message=message, gone=now.gone or _given_up(pod))


def _disruption(pod: Object, now: Pod, *, present: bool, tidying: bool) -> tuple[Disruption, str]:
    status = pod.get("status", {})
    reason, told = status.get("reason", ""), explanation(status)
    deleted = not present or deletion_time(pod) is not None
    # The condition alone is only an intention, which is withdrawn if the deletion does not follow.
    if (target := condition(pod, "DisruptionTarget")) and (deleted or now.gone):
        by_kubelet: Disruption = "evicted" if reason == "Evicted" else "preempted"
        return _BY_DISRUPTION_REASON.get(target.get("reason", ""), by_kubelet), explanation(target) or told
    if reason in _SHUTDOWN_REASONS:
        return "preempted", told
    if reason.startswith("OutOf") or status.get("message", "").startswith("Pod was rejected"):
        return "evicted", told
    if reason == "NodeLost":
        return "lost", f"node {now.node} stopped reporting"
    if reason:
        return "", ""
    if deleted:
        return ("", "") if tidying else ("killed", "someone else deleted the pod")
    if now.trainer_exit and now.trainer_exit.reason in ("ContainerStatusUnknown", "Unknown"):
        return "lost", f"node {now.node} lost the pod's containers, as in a reboot"
    return "", ""


def _failed_first(pod: Object, known: Pod, now: Pod) -> bool:
    """Whether the trainer had failed by itself before the pod was taken away."""
    if not now.trainer_exit or now.trainer_exit.code == 0:
        return False
    target = condition(pod, "DisruptionTarget")
    if pod["status"].get("reason") or target.get("reason") == "TerminationByKubelet":
        # kubelet says why only after it has killed the containers.
        return False
    taken = seconds(target.get("lastTransitionTime")) or deletion_time(pod)
    return bool(known.trainer_exit) or (taken is not None and now.trainer_exit.time < taken)


def ended_before_deletion(pod: Object) -> bool:
    """Times are whole seconds, and a trainer that obeys SIGTERM ends within the same one."""
    end, deleted = _exit(container_status(pod)), deletion_time(pod)
    return end is not None and (deleted is None or end.time < deleted)


def _given_up(pod: Object) -> bool:
    return condition(pod, "DisruptionTarget").get("reason") == "DeletionByTaintManager"


def node_is_silent(pod: Object) -> bool:
    """When a node goes quiet its pods are marked unready from outside, over kubelet's last word."""
    unready = condition(pod, "Ready", "False")
    gated = unready.get("reason") == "ReadinessGatesNotReady"
    running = pod.get("status", {}).get("phase") == "Running"
    return running and bool(unready) and not gated and bool(condition(pod, "ContainersReady"))


def _own_failure(pod: Object) -> str:
    """Why a pod failed where its trainer's exit does not tell."""
    status = pod["status"]
    if status.get("reason") == "Evicted":
        return f"{explanation(status)} Raise output_size, or write less outside $FORESTAGE_OUTPUT."
    if status.get("reason"):
        return explanation(status)
    sidecars = {each["name"] for each in pod["spec"].get("initContainers", []) if each.get("restartPolicy")}
    for each in status.get("initContainerStatuses", []):
        if each["name"] not in sidecars and (end := _exit(each)) and end.code:
            return f"init container {each['name']} exited with code {end.code}. {end.message}".strip()
    return ""


def _obstacle(pod: Object) -> tuple[str, str]:
    """What holds the pod up, and the same again with its fix where it can never clear."""
    if unplaced := condition(pod, "PodScheduled", "False"):
        return explanation(unplaced), ""
    for each in _container_statuses(pod):
        if (end := _exit(each)) and end.reason == "StartError" and "exec: " in end.message:
            cause = end.message.rpartition("exec: ")[2].removesuffix(": unknown")
            return "", f"{cause}. Check that image {each['image']} has this command."
        state = each.get("state", {}).get("waiting", {})
        reason = state.get("reason", "")
        if not reason or reason in _ORDINARY_WAITS:
            continue
        told = explanation(state)
        if reason in _PULL_FAILURES:
            # kubelet alternates between two wordings of one problem.
            detail = state.get("message", "").rpartition("ErrImagePull: ")[2]
            return f"cannot pull image {each['image']}: {detail}", ""
        if reason in _HOPELESS_WAITS:
            return told, f"{told}. {_HOPELESS_WAITS[reason]}"
        if reason == "CreateContainerConfigError" and "runAsNonRoot" in told:
            return told, f"{told}. Use an image with a numeric non-root user, or set runAsUser."
        return told, ""
    return "", ""


def _container_statuses(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _started(container: Object) -> float | None:
    states = (*container.get("lastState", {}).values(), *container.get("state", {}).values())
    return next(filter(None, (seconds(state.get("startedAt")) for state in states)), None)


def _exit(container: Object) -> Exit | None:
    end = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated")
    if not end:
        return None
    when = seconds(end.get("finishedAt")) or time.time()
    return Exit(end["exitCode"], when, end.get("reason", ""), end.get("message", "").strip())
