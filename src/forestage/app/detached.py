"""The end of a job that no supervisor follows."""

import time

from forestage.app.live import Applied, pods_of, read_marks, with_pods
from forestage.errors import ForestageError
from forestage.jobs.attempt import Limits
from forestage.jobs.kube.api import Api, Object, describe
from forestage.jobs.kube.job import delete_pods
from forestage.jobs.kube.lease import lease_reference
from forestage.jobs.kube.pods import read_pod
from forestage.jobs.kube.status import condition, explanation
from forestage.progress import log
from forestage.results.run import Run
from forestage.results.starts import Starts
from forestage.storage.uri import Uri
from forestage.templates.kinds import kind_of

_SECONDS_BETWEEN_LINES = 30
_SECONDS_FOR_AGENTS = 60


def hand_over(api: Api, job: Object) -> None:
    """Stays until the agents run, as they end a job that cannot start. A new node is not waited for."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    began = time.monotonic()
    while (waited := time.monotonic() - began) < _SECONDS_FOR_AGENTS:
        pods = [read_pod(pod, None) for pod in pods_of(api, job)]
        for pod in pods:
            if pod.broken or pod.waiting.startswith("cannot pull image"):
                api.delete(job)
                delete_pods(api, name, namespace)
                raise ForestageError(
                    f"{pod.name} cannot start, so the job is deleted: {pod.broken or pod.waiting}"
                )
        if any(pod.agent_started for pod in pods):
            return
        if all(pod.waiting for pod in pods) and waited > 5:
            break
        time.sleep(0.3)
    log.warning(
        f"No pod of {name} has started yet. If its agent_image cannot be pulled, it will keep its GPUs until "
        f"`delete` or its deadline. Check with: kubectl -n {namespace} get pods -l forestage/job={name}"
    )


def await_end(api: Api, job: Applied) -> Applied:
    log.info(f"Waiting for {describe(job.live)}. Its logs: kubectl logs -f -l forestage/job={job.name}")
    while job.state == "running":
        time.sleep(2)
        live = api.get(job.live)
        if not live or not (fresh := read_marks(live)):
            raise ForestageError(f"{describe(job.live)} was deleted. What it wrote is in {job.run['folder']}")
        job = with_pods(api, fresh)
    return job


def why_it_failed(job: Applied) -> str:
    never_started = Starts(Run(Uri.parse(job.run["folder"])), 1).why_it_failed()
    return never_started or job.dead_pod or explanation(condition(job.live, kind_of(job.live).failure))


def stop(api: Api, job: Applied) -> None:
    """Its agents keep their grace period."""
    namespace = job.live["metadata"]["namespace"]
    api.delete(job.live)
    if job.is_followed:
        api.delete(lease_reference(job.name, namespace))
    delete_pods(api, job.name, namespace)


def collect(job: Applied, pods: list[Object]) -> None:
    """Once a job has ended or been stopped: publishes a success, and makes any other's files readable."""
    run = Run(Uri.parse(job.run["folder"]))
    if run.is_complete():
        return
    latest = run.latest_attempt()
    # A trainer that exits 0 on SIGTERM makes its operator call a preempted job a success.
    if job.state == "succeeded" and latest and not any(condition(pod, "DisruptionTarget") for pod in pods):
        run.publish(*latest)
        log.info(f"Published the results of {job.name} in {run.uri}")
    elif latest and not job.is_followed:
        staged = run.uri if run.stage_when_flushed(*latest) else run.stage_incomplete(*latest)
        if staged:
            log.info(f"{job.name} did not finish. What it wrote is in {staged}")


def await_flush(api: Api, job: Applied) -> list[Object]:
    """The job's remaining pods, once nothing runs in them."""
    if job.dead_pod:
        stop(api, job)  # Its operator would go on making the other workers.
    began = told = time.monotonic()
    while True:
        pods = pods_of(api, job.live)
        busy = [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
        if not busy:
            return pods
        now = time.monotonic()
        if now - began > Limits().flush:
            raise ForestageError(
                f"pod {busy[0]['metadata']['name']} is still saving its files to {job.run['folder']}, "
                "and goes on by itself. Its container forestage-agent logs how far it is."
            )
        if now >= told:
            told = now + _SECONDS_BETWEEN_LINES
            log.info(f"Waiting for {len(busy)} pod(s) of {job.name} to save their files.")
        time.sleep(0.5)
