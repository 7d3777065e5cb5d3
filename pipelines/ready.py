"""The ready pipelines. They are built on request, as each names the image of its steps."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kfp import compiler, dsl
from kfp.dsl.pipeline_channel import PipelineChannel

from forestage import components
from forestage.components.base import Component
from forestage.components.early import check_constants, read_templates
from forestage.errors import ForestageError, unknown_name
from forestage.pipelines import DEFAULT_PARALLELISM, NAMES
from forestage.steps.sweep import check_goal, expand_trials

Folder = str | os.PathLike[str]

_TRAINERS = {"mpi": components.mpi_job, "tfjob": components.tf_job, "pytorch": components.pytorch_job}
_FOR_PREFETCH = (
    "results",
    "include",
    "exclude",
    "inputs",
    "cache",
    "workers",
    "gpus",
    "accelerator",
    "cloud",
)
_NOT_FOR_THE_JOB = ("data", "include", "exclude", "trials", "metric", "goal")


def _prefetch(given: Mapping[str, Any], templates: Mapping[str, str]) -> tuple[Any, dict[str, Any]]:
    """The prefetch task, and the inputs of the job that follows it."""
    pinned = components.prefetch(
        source=given["data"],
        options=given["options"],
        templates=dict(templates),
        **{name: given[name] for name in _FOR_PREFETCH},
    )
    return pinned, {name: value for name, value in given.items() if name not in _NOT_FOR_THE_JOB} | {
        "dataset": pinned.outputs["dataset"],
        "inputs": pinned.outputs["inputs"],
        "preferred_nodes": pinned.outputs["nodes"],
        "templates": dict(templates),
    }


def _training(trainer: Component, templates: Mapping[str, str]) -> Callable[..., None]:
    def pipeline(
        data: str,
        results: str,
        image: str,
        command: list[str],
        workers: int = 1,
        gpus: int = 0,
        accelerator: str = "",
        cloud: str = "gke",
        cache: str = "emptydir",
        cpu: str = "",
        memory: str = "",
        name: str = "",
        code: str = "",
        inputs: dict[str, str] = {},
        include: list[str] = [],
        exclude: list[str] = [],
        max_restarts: int = 3,
        start_timeout: str = "30m",
        prototype: str = "",
        options: str = "",
    ) -> None:
        given = {name: value for name, value in locals().items() if isinstance(value, PipelineChannel)}
        with dsl.ExitHandler(components.report(results=results), name="Train"):
            _, job_inputs = _prefetch(given, templates)
            components.stage_out(job=trainer(**job_inputs).outputs["job"])

    return pipeline


def _sweep(parallelism: int, templates: Mapping[str, str]) -> Callable[..., None]:
    def pipeline(
        data: str,
        results: str,
        image: str,
        command: list[str],
        trials: str,
        metric: str,
        goal: str = "max",
        kind: str = "pytorchjob",
        workers: int = 1,
        gpus: int = 0,
        accelerator: str = "",
        cloud: str = "gke",
        cache: str = "auto",
        cpu: str = "",
        memory: str = "",
        name: str = "",
        code: str = "",
        inputs: dict[str, str] = {},
        include: list[str] = [],
        exclude: list[str] = [],
        max_restarts: int = 3,
        start_timeout: str = "30m",
        options: str = "",
    ) -> None:
        given = {name: value for name, value in locals().items() if isinstance(value, PipelineChannel)}
        with dsl.ExitHandler(components.report(results=results), name="Sweep"):
            listed = components.list_trials(trials=trials, goal=goal)
            pinned, job_inputs = _prefetch(given, templates)
            pinned.after(listed)
            with dsl.ParallelFor(listed.output, name="Trials", parallelism=parallelism) as trial:
                trained = components.run_trial(trial=trial, **job_inputs)
            components.pick_best(results=results, metric=metric, goal=goal).after(trained)

    return pipeline


def build(name: str, *, templates: Folder | None = None, parallelism: int = DEFAULT_PARALLELISM) -> Any:
    """A ready pipeline, as kfp's compiler and client take it."""
    if name not in NAMES:
        raise ForestageError(unknown_name("pipeline", name, NAMES))
    if parallelism < 1:
        raise ForestageError(f"`parallelism` must be 1 or more, not {parallelism}.")
    sources = read_templates(templates) if templates else {}
    if name == "sweep":
        function = _sweep(parallelism, sources)
        steps = [components.list_trials, components.pick_best, components.run_trial]
        summary = (
            "Trains once for each set of hyperparameters on one pinned dataset, and picks the best model."
        )
    else:
        function, steps = _training(_TRAINERS[name], sources), [_TRAINERS[name]]
        summary = f"Prefetches a dataset from GCS and stages the results back. {steps[0].description}"
    described = {
        input_name: spec.description
        for step in (components.prefetch, *reversed(steps))
        for input_name, spec in step.component_spec.inputs.items()
    }
    described |= {"data": described["source"], "goal": "Whether the metric's `max` or `min` is best."}
    described["results"] = components.prefetch.component_spec.inputs["results"].description
    pipeline = dsl.pipeline(function, name=f"forestage-{name}", description=summary)
    for input_name, parameter in pipeline.pipeline_spec.root.input_definitions.parameters.items():
        parameter.description = described[input_name]
    return pipeline


def to_yaml(pipeline_or_component: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "compiled.yaml")
        compiler.Compiler().compile(pipeline_or_component, str(path))
        return path.read_text("utf-8")


def check_arguments(
    name: str, pipeline: Any, arguments: Mapping[str, Any], templates: Folder | None = None
) -> None:
    """Refuses a run's arguments before it is submitted, as far as that is possible without a cluster."""
    declared = pipeline.component_spec.inputs
    for argument in arguments:
        if argument not in declared:
            raise ForestageError(
                f"{unknown_name('pipeline input', argument, declared)} Others go in `options`."
            )
    if missing := [input_name for input_name in pipeline.required_inputs if not arguments.get(input_name)]:
        raise ForestageError(
            f"The {name} pipeline needs {', '.join(f'`{input_name}`' for input_name in missing)}."
        )
    job_inputs = {key: value for key, value in arguments.items() if key not in _NOT_FOR_THE_JOB}
    if name == "sweep":
        expand_trials(arguments["trials"])
        check_goal(arguments.get("goal", declared["goal"].default))
        kind = job_inputs.pop("kind", declared["kind"].default)
    else:
        kind = _TRAINERS[name].prototype
    sources = read_templates(templates) if templates else {}
    check_constants(kind, {**job_inputs, "dataset": arguments["data"], "templates": sources})
