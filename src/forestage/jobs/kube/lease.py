"""The owner of a job: a podless batch Job that expires, and takes the job along, unless it is renewed."""

import json
import math
import threading
from typing import Self

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, ApiError, Object, reference
from forestage.jobs.kube.status import condition, seconds
from forestage.progress import log
from forestage.templates.render import render

# Of the five minutes in which GPUs must be free, the rest is for trainers that ignore SIGTERM.
LEASE_SECONDS = 240
_RENEWALS_PER_LEASE = 16
# After an outage, the renewal has to arrive before the Job controller is back at work.
_SECONDS_BETWEEN_TRIES = 0.5
_SECONDS_TO_COMPLETE = 10
_HASH = "forestage/inputs-hash"


def lease_reference(job_name: str, namespace: str) -> Object:
    return reference("batch/v1", "Job", f"{job_name}-lease", namespace)


class Lease:
    def __init__(self, api: Api, stored: Object, duration: int) -> None:
        self._api = api
        self._stored: Object = {**stored, "apiVersion": "batch/v1", "kind": "Job"}
        self._released = threading.Event()
        self.duration = duration
        self.owner = {"name": stored["metadata"]["name"], "uid": stored["metadata"]["uid"]}
        self._renewed = api.now()
        self._ran_out = self._warned = False

    @classmethod
    def create(cls, api: Api, job_name: str, namespace: str, inputs_hash: str, duration: int) -> Self:
        params = {**lease_reference(job_name, namespace)["metadata"], "seconds": duration}
        params["annotations"] = {_HASH: inputs_hash}
        manifest = render("lease", params)[-1]
        try:
            if api.create(manifest, dry_run=True)["spec"].get("suspend"):
                # Kueue suspends it, which stops a deadline. A Job with nothing to do completes all the same,
                # and its TTL runs. That is not the usual form, as some clusters sweep up finished Jobs.
                finished = {"spec": {"completions": 0, "ttlSecondsAfterFinished": duration}}
                manifest = render("lease", {**params, "mixin": json.dumps(finished)})[-1]
            return cls(api, api.create(manifest), duration)
        except ApiError as error:
            if error.status != 409:
                raise
        if lease := cls.find(api, job_name, namespace, inputs_hash, duration):
            return lease
        # An expired lease lingers until its last pod is gone.
        raise ForestageError(f"an earlier job named {job_name} is still shutting down. Try again shortly.")

    @classmethod
    def find(cls, api: Api, job_name: str, namespace: str, inputs_hash: str, duration: int) -> Self | None:
        """The job's lease, renewed, unless it has expired."""
        stored = api.get(lease_reference(job_name, namespace))
        if stored is None or _has_expired(stored):
            return None
        if stored["metadata"].get("annotations", {}).get(_HASH) != inputs_hash:
            raise ForestageError(
                f"a job named {job_name} already runs in namespace {namespace} with other inputs. Choose "
                f"another name, or end it: kubectl delete job -n {namespace} {stored['metadata']['name']}"
            )
        lease = cls(api, stored, duration)
        return lease if lease.renew() else None

    def owns(self, item: Object) -> bool:
        return any(each["uid"] == self.owner["uid"] for each in item["metadata"].get("ownerReferences", []))

    @property
    def seconds_unrenewed(self) -> float:
        return self._api.now() - self._renewed

    @property
    def ran_out(self) -> bool:
        """Whether this process was cut off or asleep for longer than the lease lasts."""
        return self._ran_out or self.seconds_unrenewed >= self.duration - 1

    def keep(self) -> None:
        threading.Thread(target=self._keep, name=f"lease {self.owner['name']}", daemon=True).start()

    def abandon(self) -> None:
        """Lets it run out, unless another holder renews it."""
        self._released.set()

    def release(self) -> None:
        self.abandon()
        self._api.delete(self._stored)

    def renew(self) -> bool:
        """False once it is too late."""
        stored = self._api.get(self._stored)
        if stored is None or stored["metadata"]["uid"] != self.owner["uid"] or _has_expired(stored):
            return False
        field, started = _countdown(stored)
        if started is None and stored["spec"].get("suspend"):
            self._warn_of_suspension(stored)
        now = self._api.now()
        allowed = math.ceil(max(0, now - (started or now))) + self.duration
        if _has_expired(self._api.patch(self._stored, {"spec": {field: allowed}})):
            return False
        self._renewed = self._api.now()
        return True

    def _warn_of_suspension(self, stored: Object) -> None:
        age = self._api.now() - (seconds(stored["metadata"]["creationTimestamp"]) or 0)
        if not self._warned and age > _SECONDS_TO_COMPLETE:
            self._warned = True
            log.warning(
                f"A queue has suspended {self.owner['name']}, so the job will outlive this step if it is "
                "killed. See 'With Kueue' in docs/kubernetes.md."
            )

    def _keep(self) -> None:
        failing, pause = False, max(_SECONDS_BETWEEN_TRIES, self.duration / _RENEWALS_PER_LEASE)
        while not self._released.wait(_SECONDS_BETWEEN_TRIES if failing else pause):
            self._ran_out = self.ran_out
            try:
                if not self.renew():
                    return
                failing = self._ran_out = False
            except Exception as error:  # Whatever ends this thread ends a healthy job.
                if not failing and not self._released.is_set():
                    log.warning(f"Cannot renew {self.owner['name']}, and will keep trying: {error}")
                failing = True


def _countdown(lease: Object) -> tuple[str, float | None]:
    """The field that says how long it lasts, and from when that counts on the cluster's clock."""
    if lease["spec"].get("completions") == 0:
        return "ttlSecondsAfterFinished", seconds(condition(lease, "Complete").get("lastTransitionTime"))
    return "activeDeadlineSeconds", seconds(lease.get("status", {}).get("startTime"))


def _has_expired(lease: Object) -> bool:
    failed = condition(lease, "Failed") or condition(lease, "FailureTarget")
    return bool(failed or lease["metadata"].get("deletionTimestamp"))
