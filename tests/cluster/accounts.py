"""Namespaces whose service accounts have the rights of those that Kubeflow runs pipeline steps as.

`pipeline-runner` follows Kubeflow Pipelines 2.17, and `default-editor` a Kubeflow 26.03 profile with every
training operator's aggregated roles. Rights over APIs that these tests do not install are left out.
"""

import contextlib
import secrets

from tests.cluster.api import Namespace, wait_for

_ALL = ["*"]
_READ = ["get", "list", "watch"]
_WRITE = ["create", "delete", "deletecollection", "patch", "update"]

RIGHTS = {
    "pipeline-runner": [
        ("", "secrets", ["get"]),
        ("", "configmaps", _READ),
        ("", "persistentvolumes persistentvolumeclaims pods pods/exec pods/log services", _ALL),
        ("apps", "deployments replicasets", _ALL),
        ("batch", "jobs", _ALL),
        ("kubeflow.org", "*", _ALL),
    ],
    "default-editor": [
        ("", "pods pods/attach pods/exec pods/portforward pods/proxy", _READ + _WRITE),
        ("", "configmaps secrets serviceaccounts services services/proxy endpoints", _READ + _WRITE),
        ("", "persistentvolumeclaims replicationcontrollers replicationcontrollers/scale", _READ + _WRITE),
        ("", "bindings events limitranges namespaces resourcequotas pods/log pods/status", _READ),
        ("", "namespaces/status persistentvolumeclaims/status resourcequotas/status services/status", _READ),
        ("apps", "daemonsets deployments replicasets statefulsets", _READ + _WRITE),
        ("apps", "controllerrevisions", _READ),
        ("autoscaling", "horizontalpodautoscalers", _READ + _WRITE),
        ("batch", "cronjobs jobs", _READ + _WRITE),
        ("batch", "cronjobs/status jobs/status", _READ),
        ("networking.k8s.io", "ingresses networkpolicies", _READ + _WRITE),
        ("policy", "poddisruptionbudgets", _READ + _WRITE),
        ("kubeflow.org", "mpijobs tfjobs pytorchjobs", [*_READ, "create", "delete", "patch", "update"]),
        ("kubeflow.org", "mpijobs/status tfjobs/status pytorchjobs/status", ["get"]),
        ("trainer.kubeflow.org", "trainjobs", [*_READ, "create", "delete", "patch"]),
        ("trainer.kubeflow.org", "trainingruntimes", _READ),
    ],
}
_RBAC = "rbac.authorization.k8s.io"


def _add_accounts(namespace):
    for name, rights in RIGHTS.items():
        metadata = {"name": name}
        rules = [
            {"apiGroups": [group], "resources": resources.split(), "verbs": verbs}
            for group, resources, verbs in rights
        ]
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace.name}],
        }
        namespace.create("serviceaccounts", {"metadata": metadata})
        namespace.create(f"{_RBAC}/v1/roles", {"metadata": metadata, "rules": rules})
        namespace.create(f"{_RBAC}/v1/rolebindings", {"metadata": metadata, **binding})


@contextlib.contextmanager
def profile(cluster, level="baseline"):
    """A new namespace that enforces this PodSecurity level."""
    namespace = Namespace(cluster, f"forestage-test-{secrets.token_hex(3)}")
    metadata = {"name": namespace.name, "labels": {"pod-security.kubernetes.io/enforce": level}}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": metadata})
    try:
        _add_accounts(namespace)
        wait_for("the default account", lambda: namespace.get("serviceaccounts", "default"))
        yield namespace
    finally:
        cluster.call("DELETE", f"/api/v1/namespaces/{namespace.name}")
        _end_pods(namespace)


def _end_pods(namespace):
    """Agents would spend their long grace period on a bucket that has gone."""
    namespace.delete("pods", gracePeriodSeconds=1)
    for pod in namespace.list("pods", "forestage/role"):
        command = [
            "exec",
            pod["metadata"]["name"],
            "--container",
            "forestage-agent",
            "--",
            "sh",
            "-c",
            "kill -KILL -1",
        ]
        with contextlib.suppress(AssertionError):
            namespace.kubectl(*command)
