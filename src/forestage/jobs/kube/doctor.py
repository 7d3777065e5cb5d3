"""What a cluster, a namespace and a bucket allow, each finding with its fix."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from forestage.errors import ForestageError
from forestage.jobs.backend import Manifests
from forestage.jobs.kube import access
from forestage.jobs.kube.adapt import CACHE_CLAIM, TRAINJOB_FRAMEWORKS, best_cache, runtime_scope
from forestage.jobs.kube.admission import refusal_of
from forestage.jobs.kube.api import Api, ApiError, Object, if_allowed, reference
from forestage.jobs.kube.cloud import accelerators_of, detect_cloud, read_nodes
from forestage.jobs.kube.preflight import how_to_grant
from forestage.jobs.kube.runtimes import how_to_install, read_runtime, runtime_problem
from forestage.jobs.kube.served import TRAINING_KINDS, discover, trainer_version
from forestage.storage.client import Client
from forestage.storage.uri import Uri
from forestage.templates.clouds import Cloud, list_clouds
from forestage.templates.render import render

Level = Literal["ok", "unknown", "warning", "blocking"]
_STOCK_ACCOUNTS = ("default-editor", "pipeline-runner")


@dataclass(frozen=True)
class Finding:
    level: Level
    """`blocking` stops every job, `warning` some. `unknown` is what we were not allowed to look at."""
    subject: str
    message: str
    fix: str = ""


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    role: Manifests = field(default_factory=list)
    """The Role and RoleBinding to apply, where rights are lacking."""

    @property
    def ok(self) -> bool:
        return all(finding.level != "blocking" for finding in self.findings)


def examine(namespace: str = "", context: str = "", service_account: str = "", bucket: str = "") -> Diagnosis:
    diagnosis = Diagnosis()

    def cluster() -> Iterator[Finding]:
        return _Cluster(Api(namespace, context), service_account, diagnosis).findings()

    diagnosis.findings += _until_error("cluster", cluster)
    diagnosis.findings += _until_error("bucket", lambda: _bucket(bucket))
    return diagnosis


def _until_error(subject: str, check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except ForestageError as error:
        # What the first look at a cluster asks, anyone who is logged in may ask.
        unknown = subject != "cluster" and isinstance(error, ApiError) and error.status == 403
        cause, _, fix = str(error).partition(". ")
        yield Finding("unknown" if unknown else "blocking", subject, cause, fix)


def _bucket(bucket: str) -> Iterator[Finding]:
    if not bucket:
        yield Finding("unknown", "bucket", "not checked", "Pass --bucket gs://BUCKET/FOLDER.")
        return
    folder, client = Uri.parse(bucket), Client()
    list(itertools.islice(client.list(folder), 1))
    client.check_writable(folder)
    yield Finding("ok", "bucket", f"{folder} can be listed and written, with this process's credentials")


class _Cluster:
    def __init__(self, api: Api, service_account: str, diagnosis: Diagnosis) -> None:
        self._api = api
        self._namespace = api.namespace
        self._diagnosis = diagnosis
        self._served = discover(api)
        self._served.check_version()
        self._user = access.whoami(api)
        self._own_account = access.service_account_of(self._user, api.namespace)
        self._account = service_account or self._own_account or self._stock_account()

    def findings(self) -> Iterator[Finding]:
        yield Finding(
            "ok", "cluster", f"Kubernetes {self._served.version} at {self._api.server}, as {self._user}"
        )
        if self._exists("Namespace", self._namespace) is False:
            fix = "Name your profile's namespace with --namespace."
            yield Finding("blocking", "namespace", f"{self._namespace} does not exist", fix)
            return
        checks = {
            "operators": self._operators,
            "permissions": self._permissions,
            "runtime": self._runtimes,
            "pod security": self._pod_security,
            "cache": self._cache,
            "nodes": self._nodes,
        }
        for subject, check in checks.items():
            yield from _until_error(subject, check)

    def _exists(self, kind: str, name: str) -> bool | None:
        return if_allowed(lambda: self._api.get(reference("v1", kind, name)) is not None)

    def _stock_account(self) -> str:
        return next((name for name in _STOCK_ACCOUNTS if self._exists("ServiceAccount", name)), "")

    def _operators(self) -> Iterator[Finding]:
        trainjob = self._served.kind("trainjob")
        for prototype in dict.fromkeys(kind.kind.lower() for kind in TRAINING_KINDS):
            known = next(kind for kind in TRAINING_KINDS if kind.kind.lower() == prototype)
            kind = self._served.kind(prototype)
            if kind and kind == trainjob:
                version = trainer_version(self._api, kind)
                yield Finding("ok", kind.kind, f"{kind.api_version}, rendered for Trainer {version}")
            elif kind:
                yield Finding("ok", kind.kind, kind.api_version)
            elif trainjob and prototype in TRAINJOB_FRAMEWORKS:
                yield Finding("ok", known.kind, "not served; such jobs run as TrainJobs")
            else:
                level: Level = "warning" if self._served.kinds else "blocking"
                yield Finding(level, known.kind, "not served", f"To run such jobs, install {known.operator}.")

    def _permissions(self) -> Iterator[Finding]:
        who = f"service account {self._account}" if self._account else self._user
        if self._account and self._exists("ServiceAccount", self._account) is False:
            message = f"namespace {self._namespace} has no {who}"
            yield Finding("blocking", "permissions", message, "Create it, or correct --service-account.")
            return
        kinds = {
            f"run {kind.kind}s": access.to_run(kind.api_version, kind.plural) for kind in self._served.kinds
        }
        needs = {"run any job": access.FOR_ANY_JOB, **kinds, "show logs": access.FOR_LOGS}
        needs["explain missing pods"] = access.rights("list", "events")
        other = "" if self._account == self._own_account else self._account
        wanted = [right for group in needs.values() for right in group]
        lacking = if_allowed(
            lambda: access.lacking(self._api, self._namespace, wanted, service_account=other)
        )
        if lacking is None:
            fix = "Run this as the namespace's administrator, or in a pod of that account."
            yield Finding("unknown", "permissions", f"{self._user} may not ask what {who} may do", fix)
            return
        if not lacking:
            yield Finding("ok", "permissions", f"{who} has every right it needs in {self._namespace}")
            return
        no_kind = all(set(group) & set(lacking) for group in kinds.values())
        fix = how_to_grant(self._namespace, self._account)
        for purpose, group in needs.items():
            if missing := [right for right in group if right in lacking]:
                blocking = group is access.FOR_ANY_JOB or (no_kind and purpose in kinds)
                message = f"{who} cannot {purpose}, as it may not {access.spell(missing)}"
                yield Finding("blocking" if blocking else "warning", "permissions", message, fix)
        if self._account:
            self._diagnosis.role = render(
                "role", {"namespace": self._namespace, "service_account": self._account}
            )

    def _runtimes(self) -> Iterator[Finding]:
        kind = self._served.kind("trainjob")
        if kind is None:
            return
        params = {"name": "doctor", "image": "any", "agent_image": "any", "command": ["true"]}
        params |= {"namespace": self._namespace, "trainer_version": trainer_version(self._api, kind)}
        problems = {}
        for framework in TRAINJOB_FRAMEWORKS.values():
            params["framework"] = framework
            job = render("trainjob", {**params, "runtime_scope": runtime_scope(self._api, kind, params)})[-1]
            problems[framework] = job, runtime_problem(job, read_runtime(self._api, job))
        nothing_runs = self._served.kinds == [kind] and all(problem for _, problem in problems.values())
        for job, problem in problems.values():
            if problem:
                yield Finding(
                    "blocking" if nothing_runs else "warning", "runtime", problem, how_to_install(job)
                )
            else:
                yield Finding("ok", "runtime", f"{job['spec']['runtimeRef']['name']} is up to date")

    def _pod_security(self) -> Iterator[Finding]:
        """By dry runs, which also meet cluster-wide defaults and policy engines that no label tells of."""
        if access.lacking(self._api, self._namespace, access.rights("create", "pods")):
            yield Finding("unknown", "pod security", f"{self._user} may not try out a pod")
            return
        amounts = {"cpu": "100m", "memory": "128Mi"}
        probe: Object = {"name": "probe", "image": "probe", "securityContext": {"runAsUser": 0}}
        spec = {"containers": [{**probe, "resources": {"limits": amounts}}], "shareProcessNamespace": True}
        on_host = {**spec, "volumes": [{"name": "cache", "hostPath": {"path": "/mnt"}}]}
        if refusal := refusal_of(self._api, self._namespace, {"spec": spec}):
            if "PodSecurity" not in refusal:
                yield Finding("warning", "pod security", f"a trial pod was refused: {refusal}")
                return
            label = "pod-security.kubernetes.io/enforce=baseline"
            fix = f"kubectl label --overwrite namespace {self._namespace} {label}"
            yield Finding("blocking", "pod security", "restricted, and the agent has to run as root", fix)
        elif refusal_of(self._api, self._namespace, {"spec": on_host}):
            yield Finding("ok", "pod security", "baseline: every cache mode but hostpath is allowed")
        else:
            yield Finding("ok", "pod security", "privileged: every cache mode is allowed")

    def _cache(self) -> Iterator[Finding]:
        if best_cache(self._api, self._namespace) == "local-pv":
            yield Finding(
                "ok", "cache", f"claim {CACHE_CLAIM} exists, so cache=local-pv keeps datasets across runs"
            )
        else:
            fix = (
                f"To keep them: forestage render local-pv -p namespace={self._namespace} | kubectl apply -f -"
            )
            yield Finding(
                "ok", "cache", f"no claim {CACHE_CLAIM} is visible, so each run fetches its datasets", fix
            )

    def _nodes(self) -> Iterator[Finding]:
        nodes = read_nodes(self._api)
        cloud, evidence = detect_cloud(self._api, self._namespace, self._served.version, nodes)
        if cloud:
            yield Finding("ok", "cloud", f"{cloud}, as {evidence}")
        else:
            yield Finding("unknown", "cloud", evidence, "Set the `cloud` parameter of your jobs.")
        if nodes is None:
            yield Finding(
                "unknown", "nodes", f"{self._user} may not list nodes, so GPUs and SSDs go unchecked"
            )
            return
        if devices := accelerators_of(nodes, {}):
            fix = "Choose one with `gpu_resource`." if len(devices) > 1 else ""
            yield Finding(
                "ok", "GPUs", ", ".join(f"{count} of {name}" for name, count in devices.items()), fix
            )
        else:
            fix = "Install the device plugin, unless the GPU pools are just scaled to zero."
            yield Finding("warning", "GPUs", f"none of the {len(nodes)} node(s) offers one", fix)
        if cloud:
            yield _ssds(nodes, list_clouds()[cloud])


def _ssds(nodes: list[Object], cloud: Cloud) -> Finding:
    counts = {}
    for label in dict.fromkeys(filter(None, (cloud.ssd_label, cloud.raw_ssd_label))):
        key, _, value = label.partition("=")
        values = [node["metadata"].get("labels", {}).get(key) for node in nodes]
        counts[label] = sum(each is not None and value in ("", each) for each in values)
    if not counts:
        return Finding("unknown", "SSDs", "this cloud does not label nodes that have one", "Set `ssd_label`.")
    if not any(counts.values()):
        message = f"no node has the label {' or '.join(counts)}, so data may land on boot disks"
        return Finding("warning", "SSDs", message, "Add or label such nodes; `forestage plan` sizes a pool.")
    told = ", ".join(f"{count} of {len(nodes)} node(s) have {label}" for label, count in counts.items())
    return Finding("ok", "SSDs", told)
