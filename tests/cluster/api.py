"""The cluster as an administrator sees it. Objects are plain dicts, spelt as in YAML."""

import json
import subprocess
import time

import yaml
from kubernetes import client, config

_API_VERSIONS = {
    "jobs": "batch/v1",
    "mpijobs": "kubeflow.org/v2beta1",
    "tfjobs": "kubeflow.org/v1",
    "pytorchjobs": "kubeflow.org/v1",
    "trainjobs": "trainer.kubeflow.org/v1alpha1",
}
PATIENCE = 240
"""Seconds that a test waits for what takes a few on an idle machine."""


def wait_for(what, check, timeout=PATIENCE, pause=0.3):
    """The first true value that `check` returns."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
    return value


class Cluster:
    def __init__(self):
        self._client = config.new_client_from_config()

    def call(self, method, path, body=None, **query):
        """The reply's text, or None where there is no such object."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            reply = self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _return_http_data_only=True,
                _request_timeout=60,
            )
        except client.ApiException as error:
            if error.status == 404 and method != "POST":
                return None
            raise
        return reply.data.decode(errors="replace")

    def get(self, path, **query):
        return json.loads(self.call("GET", path, **query) or "null")

    def kubectl(self, *arguments, stdin=""):
        done = subprocess.run(["kubectl", *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, f"kubectl {' '.join(arguments)}: {done.stderr}"
        return done.stdout

    def serves(self, api_version, plural):
        served = self.get(f"/apis/{api_version}") or {"resources": []}
        return any(resource["name"] == plural for resource in served["resources"])

    def has_gpus(self):
        nodes = self.get("/api/v1/nodes")["items"]
        return any(node["status"]["allocatable"].get("nvidia.com/gpu", "0") != "0" for node in nodes)

    def nodes(self):
        """The names of those that take ordinary pods."""
        nodes = self.get("/api/v1/nodes")["items"]
        return [node["metadata"]["name"] for node in nodes if not node["spec"].get("taints")]


class Namespace:
    """A `kind` is a plural, such as "pods", or one with its version, such as "kubeflow.org/v1/mpijobs"."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def _path(self, kind, *rest):
        version, _, plural = kind.rpartition("/")
        version = version or _API_VERSIONS.get(plural)
        return "/".join(
            [f"/apis/{version}" if version else "/api/v1", "namespaces", self.name, plural, *rest]
        )

    def get(self, kind, name):
        return self.cluster.get(self._path(kind, name))

    def list(self, kind, selector=""):
        return self.cluster.get(self._path(kind), labelSelector=selector)["items"]

    def create(self, kind, body):
        return json.loads(self.cluster.call("POST", self._path(kind), body))

    def patch(self, kind, name, body):
        self.cluster.call("PATCH", self._path(kind, name), body)

    def delete(self, kind, name="", **options):
        """Without a name, all of that kind."""
        path = self._path(kind, name).rstrip("/")
        self.cluster.call("DELETE", path, propagationPolicy="Background", **options)

    def has_condition(self, kind, condition):
        """Whether it is true of any object of this kind."""
        conditions = [each for job in self.list(kind) for each in job.get("status", {}).get("conditions", [])]
        return any((each["type"], each["status"]) == (condition, "True") for each in conditions)

    def log(self, pod, container):
        try:
            return self.cluster.call("GET", self._path("pods", pod, "log"), container=container) or ""
        except client.ApiException:
            return ""  # It has not started, or has just gone.

    def kubectl(self, *arguments, stdin=""):
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, objects):
        self.kubectl("apply", "--server-side", "--filename", "-", stdin=yaml.safe_dump_all(objects))

    def kubeconfig(self, account, folder):
        """The path of a new kubeconfig that acts as this service account, in this namespace."""
        settings = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "--output", "json"))
        settings["users"][0]["user"] = {"token": self.kubectl("create", "token", account).strip()}
        settings["contexts"][0]["context"]["namespace"] = self.name
        path = folder / f"{self.name}-{account}.json"
        path.write_text(json.dumps(settings))
        return path

    def describe(self):
        """What a person would look at after a failure."""
        lines = [
            f"event {event['involvedObject']['name']}: {event['reason']}: {event.get('message')}"
            for event in self.list("events")
            if event.get("type") == "Warning"
        ]
        for pod in self.list("pods", "!pipeline/runid"):
            name, status = pod["metadata"]["name"], pod["status"]
            lines.append(f"pod {name}: {status['phase']} {status.get('reason', '')}")
            for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
                lines.append(f"  {container['name']}: {container['state']}")
                lines += [f"    {line}" for line in self.log(name, container["name"]).splitlines()[-20:]]
        return "\n".join(lines)
