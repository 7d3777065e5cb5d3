"""One attempt on a cluster: what its objects say, and how it ends."""

import threading
import time
from dataclasses import replace

from forestage.errors import ForestageError
from forestage.jobs.backend import JobState, Pod
from forestage.jobs.kube.api import Api, Object, describe, if_allowed, reference
from forestage.jobs.kube.events import Warnings
from forestage.jobs.kube.lease import Lease
from forestage.jobs.kube.logs import JobLogs
from forestage.jobs.kube.pods import ended_before_deletion, node_is_silent, read_pod
from forestage.jobs.kube.status import condition, deletion_time, explanation, seconds
from forestage.jobs.kube.watch import Watch
from forestage.jobs.kube.workloads import expected_pods
from forestage.progress import log
from forestage.templates.kinds import kind_of
from forestage.units import format_duration

_LOG_SECONDS = 3
_BATCH_SECONDS_PER_POD = 0.0001
# A zonal control plane is away for several minutes during an upgrade.
_LONGEST_OUTAGE = 30 * 60
# A node that is busy, or whose kubelet restarts, goes on training without its heartbeat.
_LONGEST_SILENCE = 2 * 60


def pod_selector(job_name: str) -> dict[str, str]:
    return {"labelSelector": f"forestage/job={job_name}"}


def delete_pods(api: Api, job_name: str, namespace: str) -> None:
    """The garbage collector would get to them, but only at 20 a second. Their grace period stands."""
    path = api.path(reference("v1", "Pod", namespace=namespace), named=False)
    if_allowed(lambda: api.call("DELETE", path, pod_selector(job_name)))


class KubernetesJob:
    """Watch threads keep the state current, so that `observe` itself asks the server nothing."""

    def __init__(self, api: Api, job: Object, lease: Lease) -> None:
        self._api = api
        self._job = job
        self._kind = kind_of(job)
        self._lease = lease
        self._name, self._namespace = job["metadata"]["name"], job["metadata"]["namespace"]
        self.expected_pods = expected_pods(job)
        self._pods: dict[str, Pod] = {}
        self._objects: dict[str, Object] = {}
        self._silent_since: dict[str, float] = {}
        self._job_exists = True
        self._deleting = self._deleted = self._caught_up = False
        self._returned: JobState | None = None
        self._changed = threading.Condition()
        self._logs = JobLogs(api, self._namespace)
        self._warnings = Warnings(api, job, self._held_up, self._notify)
        self._job_watch = Watch(api, job, {"fieldSelector": f"metadata.name={self._name}"}, self._job_changed)
        pods = reference("v1", "Pod", namespace=self._namespace)
        self._pod_watch = Watch(api, pods, pod_selector(self._name), self._pod_changed)
        self._job_watch.start(known=job)
        self._pod_watch.start()
        self._warnings.start()

    def observe(self, timeout: float) -> JobState:
        # Each state costs the caller time for every pod, so a large job's changes come in batches.
        time.sleep(min(timeout, len(self._pods) * _BATCH_SECONDS_PER_POD))
        with self._changed:
            self._changed.wait_for(lambda: self._state() != self._returned, timeout)
            state = self._state()
        if state.phase in ("succeeded", "failed") and not self._caught_up:
            # The two watches race, and the reason for the job's end is in its pods.
            self._caught_up = True
            self._pod_watch.catch_up()
            with self._changed:
                state = self._state()
        if state.phase in ("queued", "active") and not self._deleting:
            self._give_up_after_outage()
        if not self._deleting and (failure := self._job_watch.failure or self._pod_watch.failure):
            raise ForestageError(f"cannot follow {describe(self._job)}, as this is not understood: {failure}")
        self._returned = state
        return state

    def last_lines(self, pod: Pod, *, agent: bool = False) -> list[str]:
        return self._logs.last_lines(pod, self._objects[pod.uid], agent=agent)

    def delete(self) -> None:
        if self._deleted:
            return
        self._deleting = True
        self._lease.abandon()
        # Logs go with their pod.
        self._logs.drain(_LOG_SECONDS)
        try:
            self._api.delete(self._job)
            self._lease.release()
            if not all(pod.gone for pod in list(self._pods.values())):
                delete_pods(self._api, self._name, self._namespace)
            self._deleted = True
        except ForestageError as error:
            left = format_duration(self._lease.duration)
            log.warning(
                f"Cannot delete {describe(self._job)}, which will end by itself within {left}: {error}"
            )
        self._job_watch.stop()
        self._warnings.stop()
        self._notify()

    def detach(self) -> None:
        """Lets go as a killed step would: the job runs on until its lease expires."""
        self._lease.abandon()
        for follower in (self._job_watch, self._pod_watch, self._warnings):
            follower.stop()
        self._logs.drain(0)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()
            if self._deleted and all(pod.gone for pod in self._pods.values()):
                self._pod_watch.stop()

    def _job_changed(self, job: Object, present: bool) -> None:
        if job["metadata"]["uid"] == self._job["metadata"]["uid"]:
            with self._changed:
                self._job = {**self._job, **job}
                self._job_exists = present and not job["metadata"].get("deletionTimestamp")
            self._notify()

    def _pod_changed(self, item: Object, present: bool) -> None:
        metadata = item["metadata"]
        if metadata["creationTimestamp"] < self._job["metadata"]["creationTimestamp"]:
            return  # Of an earlier job with this name.
        before = self._pods.get(metadata["uid"])
        settled = before is not None and (before.gone or before.disruption)
        tidying = self._deleting
        if not settled and (not present or "deletionTimestamp" in metadata):
            if not self._tidying(item) and not any(pod.disruption for pod in self._pods.values()):
                # If the job has just ended or been deleted, that news may still be on its way.
                self._job_watch.catch_up()
            tidying = self._tidying(item)
        pod = read_pod(item, before, present=present, tidying=tidying)
        if pod.disruption == "killed" and self._suspended():
            pod = replace(
                pod, disruption="preempted", message="the job was suspended, as a queue does to preempt"
            )
        with self._changed:
            self._pods[pod.uid], self._objects[pod.uid] = pod, item
            if node_is_silent(item):
                self._silent_since.setdefault(pod.uid, time.monotonic())
            else:
                self._silent_since.pop(pod.uid, None)
        self._logs.update(pod, item)
        if pod != before:
            self._notify()

    def _tidying(self, pod: Object) -> bool:
        """Whether a deletion of this pod follows from the job's end, rather than causing it."""
        if self._deleting:
            return True
        if condition(self._job, self._kind.success):
            # A trainer that exits 0 on SIGTERM looks successful, half trained.
            return ended_before_deletion(pod)
        if not self._job_exists:
            return True
        # The Training Operator counts a pod as failed once its deletion begins, so that verdict is no cause.
        ending = self._ending()
        blames_a_pod = "replica(s) failed" in ending.get("message", "")
        failures = [] if blames_a_pod else [seconds(ending.get("lastTransitionTime"))]
        # A batch Job, as under a TrainJob, deletes the other pods first and reports the failure afterwards.
        for other in self._pods.values():
            if other.gone and not other.disruption and (other.broken or _crashed(other)):
                failures.append(other.trainer_exit.time if other.trainer_exit else other.created)
        return any(failed and failed <= (deletion_time(pod) or 0) for failed in failures)

    def _ending(self) -> Object:
        return condition(self._job, self._kind.failure) or condition(self._job, self._kind.success)

    def _suspended(self) -> bool:
        spec = self._job["spec"]
        asked = spec.get("runPolicy", spec).get("suspend")
        return bool(asked or condition(self._job, "Suspended"))

    def _state(self) -> JobState:
        pods = tuple(self._unless_lost(self._with_warning(pod)) for pod in self._pods.values())
        ending = self._ending()
        if ending and ending["type"] == self._kind.success:
            return JobState("succeeded", "", pods)
        if not self._job_exists and not self._deleting and self._lease.ran_out:
            message = "its lease ran out while the step could not reach the cluster"
            return JobState(
                "lost", message, tuple(replace(pod, disruption="lost", message=message) for pod in pods)
            )
        if ending:
            return JobState("failed", explanation(ending), pods)
        if self._deleted or not self._job_exists:
            return JobState("deleted", "", pods)
        if self._suspended():
            return JobState("queued", "", pods)
        return JobState("active", self._why_pods_are_missing(), pods)

    def _held_up(self) -> bool:
        with self._changed:
            missing = len(self._pods) < self.expected_pods and not self._suspended()
            return not self._ending() and (missing or any(map(_is_being_set_up, self._pods.values())))

    def _with_warning(self, pod: Pod) -> Pod:
        """A volume that cannot be mounted shows in events alone."""
        warning = (self._warnings.latest or {}).get(("Pod", pod.name), "")
        if warning and _is_being_set_up(pod) and not warning.startswith("FailedScheduling"):
            return replace(pod, waiting=warning)
        return pod

    def _unless_lost(self, pod: Pod) -> Pod:
        """A silent node is taken for dead after a while, or at once when the job is over anyway."""
        since = self._silent_since.get(pod.uid)
        if since is None:
            return pod
        failed = condition(self._job, self._kind.failure) or any(map(_crashed, self._pods.values()))
        if not (self._deleting or failed or time.monotonic() - since >= _LONGEST_SILENCE):
            return pod
        if pod.disruption or _crashed(pod):
            return replace(pod, gone=True)
        return replace(pod, gone=True, disruption="lost", message=f"node {pod.node} stopped reporting")

    def _why_pods_are_missing(self) -> str:
        if self._warnings.latest is None or len(self._pods) >= self.expected_pods:
            return ""
        for (kind, name), warning in reversed(self._warnings.latest.items()):
            if kind != "Pod":
                return f"{kind} {name}: {warning}"
        if self._pods:
            return ""
        question = "" if self._job.get("status") else " and no status. Is its operator running?"
        command = f"kubectl describe -n {self._namespace} {self._job['kind'].lower()} {self._name}"
        hint = "" if self._warnings.readable else f" This account may not read events; try `{command}`."
        return f"{describe(self._job)} has no pods{question or '.'}{hint}"

    def _give_up_after_outage(self) -> None:
        if self._lease.seconds_unrenewed > max(_LONGEST_OUTAGE, self._lease.duration):
            raise ForestageError(
                f"lost touch with {describe(self._job)}: its lease could not be renewed "
                f"for {format_duration(self._lease.seconds_unrenewed)}, so the cluster ends it."
            )


def _is_being_set_up(pod: Pod) -> bool:
    started = pod.agent_started or pod.trainer_started
    return bool(pod.node) and not (started or pod.waiting or pod.gone)


def _crashed(pod: Pod) -> bool:
    return pod.trainer_exit is not None and pod.trainer_exit.code != 0
