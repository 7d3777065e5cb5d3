"""What forestage's components add to plain ones: a late-bound image, run identity and safe settings."""

import os
from collections.abc import Callable
from typing import Any

from kfp import dsl, kubernetes
from kfp.dsl import pipeline_context, python_component

from forestage.components.early import check_constants, read_templates
from forestage.errors import ForestageError
from forestage.steps.runtime import ARGO_NODE_NAME
from forestage.templates.prototypes import find_prototype

_IDENTITY = {
    "run_id": dsl.PIPELINE_JOB_ID_PLACEHOLDER,
    "task_name": dsl.PIPELINE_TASK_NAME_PLACEHOLDER,
    "task_id": dsl.PIPELINE_TASK_ID_PLACEHOLDER,
}
_DESCRIPTIONS = {
    "run_id": "kfp.dsl.PIPELINE_JOB_ID_PLACEHOLDER. It keeps runs apart, and this step out of KFP's cache.",
    "task_name": "kfp.dsl.PIPELINE_TASK_NAME_PLACEHOLDER.",
    "task_id": "kfp.dsl.PIPELINE_TASK_ID_PLACEHOLDER. With it, a retried step finds the job that it started.",
    "dataset": "The `dataset` output of prefetch, or a gs:// folder, which is pinned when this step starts.",
    "max_restarts": "How often to resume from the last sync after a preemption, an eviction or a lost node.",
    "start_timeout": "How long pods may wait for a node or an image. Queueing and prefetching do not count.",
    "options": "Any other job parameter, as YAML or JSON: {spot: true, shm: 8Gi, deadline: 12h}.",
    "templates": "Your own prototypes/, clouds/ and lib/ files, as text by path. In Python, their folder.",
    "prototype": "The name of one of your own prototypes, to run in place of the built-in one.",
}

_image = ""


def use_image(reference: str) -> None:
    """Names the image, built from forestage's Dockerfile, that runs the steps and the agents."""
    global _image
    _image = reference


def _named_image() -> str:
    image = (_image or os.environ.get("FORESTAGE_IMAGE", "")).strip()
    if not image:
        raise ForestageError(
            "forestage's image is not named. Build and push it from the Dockerfile, then pass --image, set "
            "FORESTAGE_IMAGE or call forestage.components.use_image(). For kfp.local any name will do."
        )
    if len(image.split()) > 1:
        raise ForestageError(f"{image!r} is not an image reference: it holds a space.")
    return image


def describe(name: str, prototype: str) -> str | None:
    """An input's description: a job parameter's comes from its prototype."""
    param = find_prototype(prototype).params.get(name) if prototype else None
    return _DESCRIPTIONS.get(name) or (param.description if param else None)


class Component(python_component.PythonComponent):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], prototype: str, checked: bool) -> None:
        plain = dsl.component(function, base_image="unnamed", install_kfp_package=False)
        super().__init__(plain.component_spec, function)
        self.__doc__ = function.__doc__
        self.prototype = prototype
        self._checked = checked
        self._command = plain.component_spec.implementation.container.command
        for name, spec in self.component_spec.inputs.items():
            spec.description = spec.description or describe(name, prototype)

    def _bind_image(self) -> None:
        container = self.component_spec.implementation.container
        container.image = _named_image()
        # Not in `env`: kfp cannot use a component file that sets one.
        container.command = ["env", f"FORESTAGE_IMAGE={container.image}", *self._command]

    @property
    def pipeline_spec(self) -> Any:
        self._bind_image()
        return super().pipeline_spec

    def __call__(self, *args: Any, **inputs: Any) -> Any:
        self._bind_image()
        if isinstance(inputs.get("templates"), str | os.PathLike):
            inputs["templates"] = read_templates(inputs["templates"])
        check_constants(self.prototype if self._checked else "", inputs)
        identity = {name: value for name, value in _IDENTITY.items() if name in self.component_spec.inputs}
        task = super().__call__(*args, **(identity | inputs))
        if pipeline_context.Pipeline.get_default_pipeline():
            # KFP's cache cannot see a bucket change.
            task.set_caching_options(False)
            # For a lost step pod. `policy` would say so, but released KFP servers refuse that field.
            task.set_retry(2, backoff_duration="1s")
            if "max_restarts" in self.component_spec.inputs:
                annotation = "metadata.annotations['workflows.argoproj.io/node-name']"
                kubernetes.use_field_path_as_env(task, ARGO_NODE_NAME, annotation)
        return task


def component(prototype: str = "", *, checked: bool = False) -> Callable[[Callable[..., Any]], Component]:
    """`prototype` describes the job parameters among the inputs. `checked` renders it at compile time."""
    return lambda function: Component(function, prototype, checked)
