"""A user's view of one namespace and one bucket: start pipelines, look at pods, read results."""

import functools
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

import yaml
from kfp import compiler, dsl

from forestage.components import use_image
from forestage.jobs.record import jobs_of_pipeline_run
from forestage.jobs.supervisor import publish
from forestage.storage.client import Client
from forestage.storage.uri import Uri
from forestage.templates.kinds import replica_of
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.cluster.runner.run import PipelineRun

DATA, RESULTS, CODE = "gs://b/data", "gs://b/results", "gs://b/code"
DATASET = {
    "labels.csv": b"cat,dog\n",
    "images/a b#1.bin": bytes(range(256)) * 400,
    "images/\u732b.bin": b"cat",
}
DATASET_DIGEST = hashlib.sha256(
    b"".join(name.encode() + DATASET[name] for name in sorted(DATASET))
).hexdigest()
_USUAL = {"results": RESULTS, "cloud": "onprem"}


def fill_bucket():
    """The dataset, and the scripts in trainers/ as the jobs' `code`."""
    client = Client()
    for name, content in DATASET.items():
        client.write(Uri.parse(DATA) / name, content)
    for path in Path(__file__).with_name("trainers").glob("*.py"):
        client.write(Uri.parse(CODE) / path.name, path.read_bytes())


def forestage(*arguments):
    done = subprocess.run(["forestage", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _written_by(write):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pipeline.yaml")
        write(str(path))
        return path.read_text()


@functools.cache
def _ready_pipeline(name):
    return _written_by(
        lambda path: forestage("compile", name, "--image", settings.FORESTAGE_IMAGE, "-o", path)
    )


def _with_options(params, declared):
    options = {name: value for name, value in params.items() if name not in declared}
    return {name: params[name] for name in params.keys() - options} | {"options": json.dumps(options)}


def published(job):
    """The files of a job's results, by path."""
    client, uri = Client(), Uri.parse(job)
    assert client.stat(uri / ".forestage/result.json"), f"{job} is not marked complete"
    paths = [info.name.removeprefix(f"{uri.name}/") for info in client.list(uri)]
    return {
        path: client.read(Uri(uri.bucket, f"{uri.name}/{path}"))
        for path in paths
        if ".forestage/" not in path
    }


def publish_and_read(job):
    publish(Uri.parse(job))
    return published(job)


def job_of(run):
    """The folder of a run's one job, whether or not the run is green."""
    [job] = jobs_of_pipeline_run(Uri.parse(RESULTS), run.id)
    return job


def shell(script):
    """The inputs that run this script in the image with no Python. In it, `await NAME` waits for a signal."""
    waiting = 'await() { until wget -qO /dev/null "$TEST_SIGNALS$1" 2>/dev/null; do sleep 0.3; done; }'
    return {
        "image": settings.SHELL_IMAGE,
        "command": ["sh", "-ec", f"{waiting}\ncd $FORESTAGE_OUTPUT\n{script}"],
    }


class Kubeflow:
    def __init__(self, namespace, bucket_url):
        self.namespace = namespace
        self.account = "default-editor"
        self.step_env = {"STORAGE_EMULATOR_HOST": bucket_url}
        self.runs = []
        self._signals = f"{bucket_url}/storage/v1/b/b/o/signal-"
        use_image(settings.FORESTAGE_IMAGE)

    def _start(self, package, arguments, **options):
        self.runs.append(
            PipelineRun(package, arguments, self.namespace, self.account, self.step_env, **options)
        )
        return self.runs[-1]

    def run_ready(self, pipeline, **params):
        """A pipeline that `forestage compile` writes. What it has no input for goes in `options`."""
        package = _ready_pipeline(pipeline)
        declared = next(yaml.load_all(package, yaml.CSafeLoader))["root"]["inputDefinitions"]["parameters"]
        return self._start(package, _with_options({"data": DATA, **_USUAL, **params}, declared))

    def run_own(self, function, **options):
        pipeline = dsl.pipeline(function)
        return self._start(
            _written_by(lambda path: compiler.Compiler().compile(pipeline, path)), {}, **options
        )

    def training_task(self, component, **params):
        usual = {"dataset": DATA, **_USUAL, "env": {"TEST_SIGNALS": self._signals}}
        return component(**_with_options(usual | params, component.component_spec.inputs))

    def train(self, component, *, retry_failures=False, **inputs):
        """The training step alone."""

        def training() -> str:
            return self.training_task(component, **inputs).outputs["job"]

        return self.run_own(training, retry_failures=retry_failures)

    def results(self, run):
        """Waits for a green run of `train`, and gives its published files."""
        return publish_and_read(run.outputs()["Output"])

    def failure(self, run):
        """Waits for a red run, and gives the error that its step ended with."""
        assert not run.succeeded(), "the run is green"
        log = [step for step in run.steps if step.state == "Failed"][-1].log
        assert "Traceback" not in log and "\nError: " in log, log
        return log[log.index("\nError: ") :]

    def signal(self, name):
        Client().write(Uri("b", f"signal-{name}"), b"")

    def pods(self):
        """Those of training and warming jobs."""
        return self.namespace.list("pods", "!pipeline/runid")

    def _pod_of(self, replica):
        [name] = [pod["metadata"]["name"] for pod in self.pods() if replica_of(pod) == replica]
        return name

    def delete_pod(self, replica):
        self.namespace.delete("pods", self._pod_of(replica))

    def preempt_pod(self, replica):
        """Writes what kubelet does as a spot node shuts down."""
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        message = "Pod was terminated in response to imminent node shutdown."
        status = {"phase": "Failed", "reason": "Terminated", "message": message, "conditions": [condition]}
        # The annotation has kubelet look at the pod at once. Otherwise it may put its own `Running` back.
        patch = json.dumps({"metadata": {"annotations": {"preempted": "true"}}, "status": status})
        self.namespace.kubectl(
            "patch", "pod", self._pod_of(replica), "--subresource=status", "--patch", patch
        )

    def await_condition(self, kind, condition):
        wait_for(f"the condition {condition}", lambda: self.namespace.has_condition(kind, condition))

    def await_line(self, run, text, number=0):
        """Waits until the log of the run's first step, or of that retry of it, shows the text."""
        step = run.step("", number)

        def shown():
            ended = step.state != "Running"
            assert text in step.read_log() or not ended, f"the step ended without showing {text!r}"
            return text in step.log

        wait_for(f"the line {text!r}", shown)
        return step

    def await_nothing_left(self, kind):
        wait_for("the job to go", lambda: not (self.namespace.list(kind) or self.namespace.list("jobs")))
        wait_for("its pods to go", lambda: not self.pods())

    def describe(self):
        """Every step's log, without kfp's copy of its inputs."""
        steps = [step for run in self.runs for step in run.steps]
        logs = "\n".join(f"--- step {step.task}: {step.state}\n{step.read_log()}" for step in steps)
        return re.sub(r"(?ms)^\[KFP Executor[^\n]*\n(\{$.*?^\}\n)?", "", logs)
