"""One try of one container task, as a pod."""

import json
import secrets
import uuid
from pathlib import Path

from tests.cluster.api import wait_for
from tests.cluster.runner import launcher

_LONGEST_STEP = 540


class Step:
    """`state` is Running, Succeeded, Failed (it exited with an error) or Error (its pod vanished)."""

    def __init__(self, run, task, component, container, platform, inputs, tried):
        self.task = task
        self.state = "Running"
        self.log = ""
        self.outputs = {}
        self.pod = f"step-{task[:40]}-{secrets.token_hex(3)}"
        self._run = run
        self._wanted = component.get("outputDefinitions", {})
        command = [*container.get("command", []), *container.get("args", [])]
        executor_input = json.dumps({"inputs": inputs, "outputs": self._provision()})
        main = {
            "name": "main",
            "image": container["image"],
            "command": ["python3", "-c", Path(launcher.__file__).read_text(), run.root, executor_input],
            "args": command,
            "env": [*self._environment(platform), *container.get("env", [])],
        }
        spec = {
            "serviceAccountName": run.account,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [main],
        }
        annotations = {"workflows.argoproj.io/node-name": f"run-{run.id[:5]}.root.{task}.executor({tried})"}
        metadata = {"name": self.pod, "labels": {"pipeline/runid": run.id}, "annotations": annotations}
        run.namespace.create("pods", {"metadata": metadata, "spec": spec})

    def _provision(self):
        folder = f"{self._run.root}/{self.task}/{uuid.uuid4()}"
        return {
            "outputFile": f"{launcher.local_path(folder)}/output_metadata.json",
            "parameters": {
                name: {"outputFile": f"/tmp/kfp/outputs/{name}"}
                for name in self._wanted.get("parameters", {})
            },
            "artifacts": {
                name: {"artifacts": [{"name": name, "uri": f"{folder}/{name}", "type": spec["artifactType"]}]}
                for name, spec in self._wanted.get("artifacts", {}).items()
            },
        }

    def _environment(self, platform):
        unknown = platform.keys() - {"fieldPathAsEnv", "secretAsEnv", "podMetadata"}
        assert not unknown, f"the test runner does not know the platform settings {unknown}"
        fields = {"KFP_POD_NAME": "metadata.name", "KFP_POD_UID": "metadata.uid"}
        fields |= {field["name"]: field["fieldPath"] for field in platform.get("fieldPathAsEnv", [])}
        for name, path in fields.items():
            yield {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for secret in platform.get("secretAsEnv", []):
            for entry in secret["keyToEnv"]:
                key = {"name": secret["secretName"], "key": entry["secretKey"]}
                yield {"name": entry["envVar"], "valueFrom": {"secretKeyRef": key}}
        for name, value in self._run.env.items():
            yield {"name": name, "value": value}

    def wait(self):
        state = wait_for(f"step {self.task} to end", self._ending, _LONGEST_STEP)
        self.read_log()
        if state == "Succeeded":
            self.outputs = self._collect(json.loads(self.log.rpartition(launcher.OUTPUT_MARK)[2]))
        self.state = state

    def _ending(self):
        pod = self._run.namespace.get("pods", self.pod)
        if pod is None:
            return "Error"
        if pod["metadata"].get("deletionTimestamp"):
            return None
        # The pod's phase follows a second or so later.
        for status in pod["status"].get("containerStatuses", []):
            if ending := status["state"].get("terminated"):
                return "Failed" if ending["exitCode"] else "Succeeded"
        return None

    def _collect(self, made):
        for name, text in made["texts"].items():
            is_text = self._wanted["parameters"][name]["parameterType"] == "STRING"
            made["values"][name] = text if is_text else json.loads(text)
        return made["values"] | {name: [artifact] for name, artifact in made["artifacts"].items()}

    def read_log(self):
        self.log = self._run.namespace.log(self.pod, "main") or self.log
        return self.log

    def signal(self, *names):
        """Sends each signal to the component's processes, a second apart."""
        script = "; sleep 1; ".join(f"kill -{name} -1" for name in names)
        self.read_log()
        # In the background, as the container may end before the script does.
        self._run.namespace.kubectl(
            "exec", self.pod, "--", "sh", "-c", f"(sleep 0.2; {script}) >/dev/null 2>&1 &"
        )

    def lose(self):
        """As when the step's node goes away."""
        self.read_log()
        self._run.namespace.delete("pods", self.pod)
