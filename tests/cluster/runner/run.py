"""Runs a compiled pipeline's steps as pods, by the rules of the Kubeflow Pipelines 2.17 backend."""

import itertools
import json
import threading
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import yaml

from tests.cluster.api import wait_for
from tests.cluster.runner.inputs import as_doubles, as_sent, complete, resolve_artifacts, resolve_parameter
from tests.cluster.runner.step import Step

ARTIFACT_BUCKET = "mlpipeline"
_RETRIES_OF_A_LOST_POD = 2
_RETRY_FIELDS = {"maxRetryCount", "backoffDuration", "backoffFactor", "backoffMaxDuration"}


class _Failed(Exception):
    pass


@dataclass
class _Scope:
    """One execution of a DAG. `outputs` has an entry for each task that has succeeded."""

    id: int
    parameters: dict
    artifacts: dict
    outputs: dict = field(default_factory=dict)
    started: set = field(default_factory=set)


def _is_exit_hook(task):
    return task.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED"


def _in_background(function, *arguments):
    future = Future()

    def call():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def _results(futures):
    """Waits for all. A fault of the runner or of the pipeline's spec is raised ahead of a failed step."""
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, _Failed))
    return [future.result() for future in futures]


class PipelineRun:
    """Starts at once. `env` is added to every step, as a PodDefault would.

    Version 2.17 retries a step whose pod was lost. With `retry_failures`, one that exits with an error is
    retried too, as in the versions before it.
    """

    def __init__(self, package, arguments, namespace, account, env, *, retry_failures=False, start_step=Step):
        self._spec, *platforms = yaml.load_all(package, yaml.CSafeLoader)
        executors = platforms[0].get("platforms", {}).get("kubernetes", {}) if platforms else {}
        self._platform = executors.get("deploymentSpec", {}).get("executors", {})
        self.id = str(uuid.uuid4())
        self.root = f"minio://{ARTIFACT_BUCKET}/v2/artifacts/{self._spec['pipelineInfo']['name']}/{self.id}"
        self.namespace, self.account, self.env = namespace, account, env
        self.steps = []
        self.paused = threading.Lock()
        """No step starts while this is held."""
        self._start_step = start_step
        self._retry_failures = retry_failures
        self._execution_ids = itertools.count(1)
        self._terminated = False
        root = self._spec["root"]
        unknown = arguments.keys() - root.get("inputDefinitions", {}).get("parameters", {}).keys()
        assert not unknown, f"the pipeline has no inputs {unknown}"
        self._result = _in_background(self._dag, root, complete(as_doubles(arguments), root), {})

    def outputs(self):
        """Waits for a green run."""
        assert self.succeeded(), "the run failed"
        return self._result.result()

    def succeeded(self):
        """Waits for the run's end."""
        try:
            self._result.result()
        except _Failed:
            return False
        return True

    def step(self, task, number=0):
        """That start of the task whose name begins so, once it has been made."""

        def find():
            ended = self._result.done()
            found = [step for step in self.steps if step.task.startswith(task)][number:]
            assert found or not ended, f"the run ended without {task}: {self._result.exception()!r}"
            return found

        return wait_for(f"step {task}", find)[0]

    def terminate(self):
        """Starts nothing more: no retry and no exit handler. Running steps are left to the caller."""
        self._terminated = True

    def _dag(self, component, parameters, artifacts):
        scope = _Scope(next(self._execution_ids), parameters, artifacts)
        tasks = component["dag"]["tasks"]
        futures = {}

        def start(name):
            if name not in futures:
                upstream = tasks[name].get("dependentTasks", [])
                assert not any(_is_exit_hook(tasks[other]) for other in upstream), (
                    f"{name} follows an exit task"
                )
                futures[name] = _in_background(
                    self._after, list(map(start, upstream)), name, tasks[name], scope
                )
            return futures[name]

        _results([start(name) for name in tasks])
        declared = component["dag"].get("outputs", {})
        outputs = {}
        for name, spec in declared.get("parameters", {}).items():
            source = spec["valueFromParameter"]
            outputs[name] = scope.outputs[source["producerSubtask"]][source["outputParameterKey"]]
        for name, spec in declared.get("artifacts", {}).items():
            [source] = spec["artifactSelectors"]
            outputs[name] = scope.outputs[source["producerSubtask"]][source["outputArtifactKey"]]
        return outputs

    def _after(self, upstream, name, task, scope):
        assert "condition" not in task.get("triggerPolicy", {}), "the test runner does not know conditions"
        errors = [future.exception() for future in upstream]
        ready = scope.started.issuperset(task["dependentTasks"]) if _is_exit_hook(task) else not any(errors)
        if not ready:
            raise _Failed
        scope.started.add(name)
        scope.outputs[name] = self._task(name, task, scope)

    def _task(self, name, task, scope):
        component = self._spec["components"][task["componentRef"]["name"]]
        placeholders = {
            "{{$.pipeline_job_uuid}}": self.id,
            "{{$.pipeline_job_name}}": "Run of My Pipeline (1)",
            "{{$.pipeline_job_resource_name}}": f"run-{self.id[:5]}",
            "{{$.pipeline_task_name}}": name,
            "{{$.pipeline_task_uuid}}": str(scope.id),
        }
        given = task.get("inputs", {})
        values = {
            key: resolve_parameter(spec, scope, placeholders)
            for key, spec in given.get("parameters", {}).items()
        }
        artifacts = {key: resolve_artifacts(spec, scope) for key, spec in given.get("artifacts", {}).items()}
        if "parameterIterator" in task:
            return self._loop(task, component, values, artifacts)
        if "dag" in component:
            return self._dag(component, complete(values, component), artifacts)
        executor = self._spec["deploymentSpec"]["executors"][component["executorLabel"]]
        if "importer" in executor:
            return _import(executor["importer"], given, scope)
        return self._container(
            name, task, component, executor["container"], complete(values, component), artifacts
        )

    def _loop(self, task, component, values, artifacts):
        iterator = task["parameterIterator"]
        items = iterator["items"].get("raw") or values[iterator["items"]["inputParameter"]]
        items = as_doubles(json.loads(items)) if isinstance(items, str) else items
        limit = task.get("iteratorPolicy", {}).get("parallelismLimit") or len(items) or 1
        with ThreadPoolExecutor(limit) as pool:
            each = [values | {iterator["itemInput"]: item} for item in items]
            iterations = _results([pool.submit(self._dag, component, one, artifacts) for one in each])
        declared = component["dag"].get("outputs", {})
        collected = {name: [one[name] for one in iterations] for name in declared.get("parameters", {})}
        for name in declared.get("artifacts", {}):
            collected[name] = [artifact for one in iterations for artifact in one[name]]
        return collected

    def _container(self, name, task, component, container, values, artifacts):
        retry = task.get("retryPolicy", {})
        assert retry.keys() <= _RETRY_FIELDS, f"the backend refuses the retry settings {retry}"
        inputs = {
            "parameterValues": {key: as_sent(value) for key, value in values.items() if value is not None},
            "artifacts": {key: {"artifacts": found} for key, found in artifacts.items()},
        }
        platform = self._platform.get(component["executorLabel"], {})
        for tried in range(1 + retry.get("maxRetryCount", _RETRIES_OF_A_LOST_POD)):
            if self._terminated:
                break
            with self.paused:
                step = self._start_step(self, name, component, container, platform, inputs, tried)
            self.steps.append(step)
            step.wait()
            if step.state == "Succeeded":
                return step.outputs
            if step.state == "Failed" and not (retry and self._retry_failures):
                break
        raise _Failed


def _import(importer, given, scope):
    uri = importer["artifactUri"].get("constant")
    if uri is None:
        source = given["parameters"][importer["artifactUri"]["runtimeParameter"]]
        assert "componentInputParameter" in source, (
            "the backend imports only from an input of the enclosing DAG"
        )
        uri = scope.parameters[source["componentInputParameter"]]
    artifact = {"name": "artifact", "uri": uri, "type": importer["typeSchema"]}
    return {"artifact": [artifact | {"metadata": importer.get("metadata", {})}]}
