"""Jobs on a cluster, under its operators."""

import contextlib
import os
from collections.abc import Callable

from forestage.errors import ForestageError
from forestage.jobs.backend import Manifests, Params
from forestage.jobs.kube.adapt import adapt_params, best_cache, only_declared
from forestage.jobs.kube.api import Api, ApiError, Object, describe
from forestage.jobs.kube.job import KubernetesJob, delete_pods
from forestage.jobs.kube.lease import LEASE_SECONDS, Lease, lease_reference
from forestage.jobs.kube.preflight import check_job, check_rights
from forestage.jobs.kube.warm import await_warming
from forestage.units import parse_duration

_SHORTEST_LEASE = 5


class KubernetesBackend:
    """In a pod, it uses that pod's cluster, namespace and service account unless told otherwise."""

    def __init__(
        self, namespace: str = "", context: str = "", *, lease_seconds: float | None = None, server: str = ""
    ) -> None:
        self.api = Api(namespace, context, server=server)
        if lease_seconds is None:
            lease_seconds = parse_duration(os.environ.get("FORESTAGE_LEASE_SECONDS") or str(LEASE_SECONDS))
        self._lease_seconds = max(_SHORTEST_LEASE, round(lease_seconds))

    def adapt(self, prototype: str, params: Params) -> tuple[str, Params]:
        prototype, params = adapt_params(self.api, prototype, params)
        # `start` and `discard` are given only a name.
        self.api.namespace = params["namespace"]
        return prototype, params

    def best_cache(self) -> str:
        """`local-pv` where the namespace has been given one, else `emptydir`."""
        return best_cache(self.api, self.api.namespace)

    def check(self, manifests: Manifests) -> None:
        """Refuses a rendered job that this cluster would not run. Creates nothing."""
        check_job(self.api, manifests)

    def start(self, name: str, render: Callable[[Params], Manifests], *, inputs_hash: str) -> KubernetesJob:
        try:
            lease = Lease.create(self.api, name, self.api.namespace, inputs_hash, self._lease_seconds)
        except ApiError as error:
            if error.status == 403:
                check_rights(self.api, self.api.namespace)
            raise
        lease.keep()
        try:
            *supporting, job = manifests = render({"owner": lease.owner})
            if not lease.owns(job):
                raise ForestageError(
                    f"{describe(job)} would outlive a step that is killed: its template has to put the "
                    f"`owner` parameter into metadata.ownerReferences, in namespace {self.api.namespace}."
                )
            self.check(manifests)
            for manifest in supporting:
                self._create(manifest)
            stored = self._create(job)
            if not lease.owns(stored):
                raise ForestageError(
                    f"{describe(job)} exists already, and is not this step's. Choose another name."
                )
            return KubernetesJob(self.api, stored, lease)
        except BaseException:
            with contextlib.suppress(ForestageError):
                lease.release()
            raise

    def attach(self, name: str, manifests: Manifests, *, inputs_hash: str) -> KubernetesJob | None:
        lease = Lease.find(self.api, name, self.api.namespace, inputs_hash, self._lease_seconds)
        stored = lease and self.api.get(manifests[-1])
        if not lease or not stored or not lease.owns(stored) or stored["metadata"].get("deletionTimestamp"):
            return None
        job = KubernetesJob(self.api, stored, lease)
        lease.keep()
        return job

    def discard(self, name: str) -> None:
        if self.api.delete(lease_reference(name, self.api.namespace)):
            delete_pods(self.api, name, self.api.namespace)

    def warm(self, params: Params, render_prototype: Callable[[str, Params], Manifests]) -> list[str]:
        """Fills the shared cache of up to `workers` nodes, and returns their names."""
        _, adapted = self.adapt("warm", only_declared("warm", params))
        name = adapted["name"]
        job = self.start(
            name, lambda further: render_prototype("warm", {**adapted, **further}), inputs_hash=name
        )
        try:
            return await_warming(job, job.expected_pods)
        finally:
            job.delete()

    def _create(self, manifest: Object) -> Object:
        try:
            return self.api.create(manifest)
        except ApiError as error:
            if error.status in (403, 409) and (existing := self.api.get(manifest)):
                return existing
            raise
