"""The local backend: each replica gets folders of its own, as it would on a node of its own."""

import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from forestage import user_cache_dir
from forestage.cache.seals import make_writable
from forestage.errors import ForestageError
from forestage.jobs.backend import JobState, Manifests, Params, Pod
from forestage.jobs.local.operators import CONNECT
from forestage.jobs.local.pod import LocalPod
from forestage.jobs.local.processes import start_watchdog
from forestage.jobs.summary import pod_templates, replicas_of
from forestage.progress import log
from forestage.templates.prototypes import find_prototype

_FOR_CLUSTERS_ONLY = ("gcs_secret", "machine_type", "disk_tier")


class LocalBackend:
    def adapt(self, prototype: str, params: Params) -> tuple[str, Params]:
        if prototype == "trainjob":
            # A TrainJob's pods are in its runtime. The older kinds give a trainer the same environment.
            prototype = "mpijob" if params.get("framework") == "mpi" else "pytorchjob"
            declared = find_prototype(prototype).params
            params = {name: value for name, value in params.items() if name in declared}
        adapted = {name: value for name, value in params.items() if name not in _FOR_CLUSTERS_ONLY}
        adapted["image"] = params.get("image") or "unused-locally"
        adapted["agent_image"] = params.get("agent_image") or "unused-locally"
        if params.get("cloud") == "auto":
            adapted["cloud"] = "onprem"
        return prototype, adapted

    def best_cache(self) -> str:
        return "hostpath"

    def start(self, name: str, render: Callable[[Params], Manifests], *, inputs_hash: str) -> "LocalJob":
        return LocalJob(render({})[-1])

    def attach(self, name: str, manifests: Manifests, *, inputs_hash: str) -> None:
        """A local job ends with the step that started it, so there is never one to attach to."""

    def discard(self, name: str) -> None:
        """Nor is there one to discard."""


def _has_shared_cache(template: Mapping[str, Any]) -> bool:
    volumes = [volume for volume in template["spec"].get("volumes", []) if volume["name"] == "forestage"]
    return any("hostPath" in volume or "persistentVolumeClaim" in volume for volume in volumes)


class LocalJob:
    def __init__(self, job: Mapping[str, Any]) -> None:
        if job["kind"] not in CONNECT:
            raise ForestageError(f"A {job['kind']} cannot run locally. These can: {', '.join(CONNECT)}.")
        self._changed = threading.Event()
        self._scratch = Path(tempfile.mkdtemp(prefix="forestage-job-"))
        mark = uuid.uuid4().hex
        try:
            self._pods = self._make_pods(job, mark)
            CONNECT[job["kind"]](job, self._pods, self._scratch)
        except BaseException:
            shutil.rmtree(self._scratch)
            raise
        by_replica = {pod.view.replica: pod for pod in self._pods}
        self._chief = by_replica.get("launcher-0") or by_replica[replicas_of(job)[0]]
        self._watchdog = start_watchdog(mark, max(pod.grace for pod in self._pods))
        for pod in self._pods:
            pod.start(self._workers_are_ready if pod.role == "launcher" else None)

    def _make_pods(self, job: Mapping[str, Any], mark: str) -> list[LocalPod]:
        pods = []
        for role, count, template in pod_templates(job):
            nodes = user_cache_dir() / "nodes" if _has_shared_cache(template) else self._scratch
            for replica in (f"{role}-{index}" for index in range(count)):
                (nodes / replica).mkdir(parents=True, exist_ok=True)
                pods.append(
                    LocalPod(
                        job["metadata"]["name"], replica, template, nodes / replica, mark, self._changed.set
                    )
                )
        return pods

    def _workers_are_ready(self) -> bool:
        return all(pod.view.trainer_started for pod in self._pods if pod.role == "worker")

    def observe(self, timeout: float) -> JobState:
        self._changed.wait(timeout)
        self._changed.clear()
        pods = tuple(pod.view for pod in self._pods)
        ending = pods[self._pods.index(self._chief)].trainer_exit
        phase: Literal["active", "succeeded", "failed"] = (
            "active" if ending is None else "failed" if ending.code else "succeeded"
        )
        return JobState(phase, pods=pods)

    def last_lines(self, pod: Pod, *, agent: bool = False) -> list[str]:
        return next(local for local in self._pods if local.view.uid == pod.uid).last_lines(agent=agent)

    def delete(self) -> None:
        try:
            self._end()
        except KeyboardInterrupt:
            # It asks for what is under way already.
            self._end()
            raise

    def _end(self) -> None:
        # MPI ranks belong to the launcher, and must end before their workers' agents flush.
        launchers = [pod for pod in self._pods if pod.role == "launcher"]
        for group in (launchers, self._pods):
            for pod in group:
                pod.stop()
            for pod in group:
                pod.join()
        if self._watchdog.returncode is None:
            self._watchdog.communicate(b"ended")
        unsaved = [
            pod.folder / "output"
            for pod in self._pods
            if pod.view.trainer_started and pod.view.agent_exit and pod.view.agent_exit.code
        ]
        if unsaved:
            log.warning(f"These did not reach the bucket, and are kept: {', '.join(map(str, unsaved))}")
        elif self._scratch.exists():
            # Not the scratch folder itself, which stays private.
            for node in self._scratch.iterdir():
                make_writable(node)
            shutil.rmtree(self._scratch)
