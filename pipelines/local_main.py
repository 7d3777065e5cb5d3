"""The process that compiles a ready pipeline and executes it through kfp.local. `local` starts it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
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

# A job leaves its folder behind only if that holds files which are not in the bucket.
_TIDY_UP = 'cat; set -- "$0"/forestage-job-*; test -e "$1" || rm -rf "$0"'


def _make_room_for_steps() -> str:
    """A folder that goes once this process and all steps have ended, however they end."""
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="forestage-")
    all_ended, in_use = os.pipe()
    subprocess.Popen(["sh", "-c", _TIDY_UP, scratch], stdin=all_ended, start_new_session=True)

    # With this process's output, so that a step that is stopped is still heard after this process has gone.
    def run_step(full_command: list[str], env_vars: dict[str, str] | None = None) -> int:
        env = {**os.environ, **(env_vars or {}), "TMPDIR": scratch}
        return subprocess.call(full_command, stdin=subprocess.DEVNULL, env=env, pass_fds=[in_use])

    subprocess_task_handler.run_local_subprocess = run_step
    return scratch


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
        # Unwinding would wait for kfp's threads, which start a sweep's further trials.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        scratch = _make_room_for_steps()
        use_image("unused-locally")
        pipeline = build(order["pipeline"], templates=order["templates"], parallelism=order["parallelism"])
        arguments = {"image": "unused-locally", **order["arguments"]}
        check_arguments(order["pipeline"], pipeline, arguments, order["templates"])
        spec = next(yaml.load_all(to_yaml(pipeline), yaml.CSafeLoader))
        _adapt(spec, order["run_id"])
        compiled = components.load_component_from_text(json.dumps(spec))
        local.init(local.SubprocessRunner(use_venv=False), pipeline_root=scratch)
        try:
            compiled(**arguments)
        except RuntimeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
