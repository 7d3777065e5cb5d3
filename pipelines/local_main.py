"""The process that compiles a ready pipeline and executes it through kfp.local. `local` starts it."""

import json
import os
import signal
import sys
import threading
import warnings
from typing import Any

import yaml
from kfp import components, dsl, local
from kfp.local import subprocess_task_handler
from kfp.local.orchestrator import task_spec_utils

from forestage.components import use_image
from forestage.pipelines.ready import build, check_arguments, to_yaml
from forestage.steps.runtime import running_step


def _end_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.killpg(0, signal.SIGTERM)


def _adapt(node: Any, run_id: str) -> None:
    """Names the run, and drops the retries, which are there for lost pods."""
    if isinstance(node, dict):
        node.pop("retryPolicy", None)
        if node.get("constant") == dsl.PIPELINE_JOB_ID_PLACEHOLDER:
            node["constant"] = run_id
        for child in node.values():
            _adapt(child, run_id)


def _mend_kfp() -> None:
    """Two places where kfp.local 2.18 changes a step's inputs, which the real backend leaves alone."""
    # It replaces "python3" wherever that stands, the user's command included.
    subprocess_task_handler.replace_python_executable = lambda command, _: command
    make_iteration = task_spec_utils.create_parameter_loop_iteration_task_spec

    # Inside a loop, it replaces every earlier step's output with the loop's item.
    def keeping_outputs(loop: Any, item: Any, name: str) -> Any:
        iteration = make_iteration(loop, item, name)
        for key, parameter in loop.inputs.parameters.items():
            if parameter.HasField("task_output_parameter"):
                iteration.inputs.parameters[key].CopyFrom(parameter)
        return iteration

    task_spec_utils.create_parameter_loop_iteration_task_spec = keeping_outputs


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    _mend_kfp()
    with running_step():
        use_image("unused-locally")
        pipeline = build(order["pipeline"], templates=order["templates"], parallelism=order["parallelism"])
        arguments = {"image": "unused-locally", **order["arguments"]}
        check_arguments(order["pipeline"], pipeline, arguments, order["templates"])
        spec = next(yaml.load_all(to_yaml(pipeline), yaml.CSafeLoader))
        _adapt(spec, order["run_id"])
        compiled = components.load_component_from_text(json.dumps(spec))
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=os.environ["TMPDIR"])
        compiled(**arguments)


if __name__ == "__main__":
    main()
