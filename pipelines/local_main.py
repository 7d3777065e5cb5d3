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


def main() -> None:
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    # kfp would replace "python3" wherever it stands in a step's inputs, the user's command included.
    subprocess_task_handler.replace_python_executable = lambda command, _: command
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
