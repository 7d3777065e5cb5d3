"""All that can be known to be wrong with a rendered job before any of it exists."""

from collections.abc import Callable, Iterable
from functools import partial

from forestage.errors import ForestageError
from forestage.jobs.backend import Manifests
from forestage.jobs.kube.access import FOR_ANY_JOB, Right, lacking, service_account_of, spell, to_run, whoami
from forestage.jobs.kube.admission import check_pod, check_pod_count, check_quota
from forestage.jobs.kube.api import Api, ApiError, Object, describe, together
from forestage.jobs.kube.references import check_references
from forestage.jobs.kube.runtimes import checked_runtime
from forestage.jobs.kube.served import not_installed
from forestage.jobs.kube.workloads import pod_templates
from forestage.templates.kinds import kind_of


def check_job(api: Api, manifests: Manifests) -> None:
    job = manifests[-1]
    namespace = job["metadata"].get("namespace") or api.namespace
    kind = kind_of(job)
    if kind.kind not in api.resources(kind.api_version):
        raise not_installed(kind)
    check_rights(api, namespace, to_run(kind.api_version, kind.plural))
    runtime = checked_runtime(api, job) if kind.kind == "TrainJob" else None
    templates = pod_templates(job, runtime)
    checks: list[Callable[[], None]] = [partial(check_references, api, namespace, templates, manifests)]
    checks += [partial(_dry_run, api, manifest) for manifest in manifests]
    whole = runtime or kind.kind != "TrainJob"
    # A pod is refused until its service account exists.
    if whole and not any(manifest["kind"] == "ServiceAccount" for manifest in manifests):
        checks += [partial(check_pod, api, namespace, template) for template, _ in templates]
    # A batch Job's pods need not all run at once.
    if whole and kind.kind != "Job":
        checks += [partial(check, api, namespace, templates) for check in (check_quota, check_pod_count)]
    together(checks)


def check_rights(api: Api, namespace: str, further: Iterable[Right] = ()) -> None:
    if missing := lacking(api, namespace, [*FOR_ANY_JOB, *further]):
        user = whoami(api)
        raise ForestageError(
            f"{user} may not do this in namespace {namespace}: {spell(missing)}. "
            f"{how_to_grant(namespace, service_account_of(user, namespace))}"
        )


def how_to_grant(namespace: str, service_account: str) -> str:
    return (
        f"An administrator allows it with: forestage render role -p namespace={namespace} "
        f"-p service_account={service_account or 'NAME'} | kubectl apply -f -"
    )


def _dry_run(api: Api, manifest: Object) -> None:
    try:
        api.create(manifest, dry_run=True)
    except ApiError as error:
        # An account may use a claim or ConfigMap that exists, without the right to create one.
        if error.status != 409 and not (error.status == 403 and api.get(manifest)):
            raise ForestageError(f"the cluster refuses {describe(manifest)}: {error}") from None
