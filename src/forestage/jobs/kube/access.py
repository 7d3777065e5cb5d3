"""Who we are, and what we may do. Every account may ask both."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from forestage.jobs.kube.api import Api, together

_SERVICE_ACCOUNT = "system:serviceaccount:"


@dataclass(frozen=True)
class Right:
    verb: str
    resource: str
    group: str = ""

    @property
    def target(self) -> str:
        return f"{self.resource}.{self.group}" if self.group else self.resource


def rights(verbs: str, resource: str, group: str = "") -> list[Right]:
    return [Right(verb, resource, group) for verb in verbs.split()]


FOR_ANY_JOB = [*rights("create get patch delete", "jobs", "batch"), *rights("list watch", "pods")]
FOR_LOGS = rights("get", "pods/log")


def to_run(api_version: str, plural: str) -> list[Right]:
    return rights("create get list watch delete", plural, api_version.rpartition("/")[0])


def whoami(api: Api) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
    return str(answer["status"]["userInfo"]["username"])


def service_account_of(user: str, namespace: str) -> str:
    """Empty unless the user is a service account of this namespace."""
    prefix = f"{_SERVICE_ACCOUNT}{namespace}:"
    return user.removeprefix(prefix) if user.startswith(prefix) else ""


def lacking(api: Api, namespace: str, wanted: Iterable[Right], *, service_account: str = "") -> list[Right]:
    """Those we do not have. Only a namespace's administrator may ask about another `service_account`."""
    asked = list(dict.fromkeys(wanted))
    answers = together(partial(_allowed, api, namespace, right, service_account) for right in asked)
    return [right for right, allowed in zip(asked, answers, strict=True) if not allowed]


def spell(missing: Iterable[Right]) -> str:
    verbs: dict[str, list[str]] = {}
    for right in missing:
        verbs.setdefault(right.target, []).append(right.verb)
    return "; ".join(f"{', '.join(each)} {target}" for target, each in verbs.items())


def _allowed(api: Api, namespace: str, right: Right, service_account: str) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {"namespace": namespace, "verb": right.verb, "group": right.group, "resource": resource}
    spec: dict[str, object] = {"resourceAttributes": {**attributes, "subresource": subresource}}
    kind, path = "SelfSubjectAccessReview", "selfsubjectaccessreviews"
    if service_account:
        kind, path = "LocalSubjectAccessReview", f"namespaces/{namespace}/localsubjectaccessreviews"
        spec["user"] = f"{_SERVICE_ACCOUNT}{namespace}:{service_account}"
        spec["groups"] = [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{namespace}",
        ]
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec}
    return bool(api.call("POST", f"/apis/authorization.k8s.io/v1/{path}", body=review)["status"]["allowed"])
