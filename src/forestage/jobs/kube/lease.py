"""The owner of a job: a podless batch Job that expires, and takes the job along, unless it is renewed."""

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
        self._ran_out = self._suspended = False

    @classmethod
    def create(cls, api: Api, job_name: str, namespace: str, inputs_hash: str, duration: int) -> Self:
        params = {**lease_reference(job_name, namespace)["metadata"], "seconds": duration}
        manifest = render("lease", {**params, "annotations": {_HASH: inputs_hash}})[-1]
        try:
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
        if stored["spec"].get("suspend") and not self._suspended:
            self._suspended = True
            log.warning(
                f"A queue has suspended {self.owner['name']}, so the job will outlive this step if it is "
                "killed. Exempt Jobs that name no queue from Kueue."
            )
        # The deadline counts from the Job's start, on the cluster's clock.
        started = seconds(stored.get("status", {}).get("startTime")) or self._api.now()
        deadline = math.ceil(max(0, self._api.now() - started)) + self.duration
        self._api.patch(self._stored, {"spec": {"activeDeadlineSeconds": deadline}})
        self._renewed = self._api.now()
        return True

    def _keep(self) -> None:
        failing = False
        while not self._released.wait(max(0.5, self.duration / _RENEWALS_PER_LEASE)):
            self._ran_out = self.ran_out
            try:
                if not self.renew():
                    return
                failing = self._ran_out = False
            except (ForestageError, OSError) as error:
                if not failing and not self._released.is_set():
                    log.warning(f"Cannot renew {self.owner['name']}, and will keep trying: {error}")
                failing = True


def _has_expired(lease: Object) -> bool:
    failed = condition(lease, "Failed") or condition(lease, "FailureTarget")
    return bool(failed or lease["metadata"].get("deletionTimestamp"))
