"""The cluster tests prove little unless their runner is as strict as the backend. These need no cluster."""

import threading

import pytest
from kfp import compiler, dsl

from tests.cluster.runner.run import PipelineRun


@dsl.component(base_image="python")
def echo(text: str = "default", settings: dict = {}) -> str:  # noqa: B006
    return text


@dsl.component(base_image="python")
def gather(texts: list):
    pass


@dsl.component(base_image="python")
def clean_up(status: dsl.PipelineTaskFinalStatus):
    pass


class EchoStep:
    """Ends in the state that its `text` names, or succeeds."""

    def __init__(self, run, task, component, container, platform, inputs, tried):
        self.task = task
        self.given = inputs["parameterValues"]
        self.outputs = {"Output": self.given.get("text")}

    def wait(self):
        text = self.given.get("text")
        self.state = text if text in ("Failed", "Error") else "Succeeded"


@pytest.fixture
def start(tmp_path):
    def start(function, step=EchoStep, **arguments):
        path = tmp_path / "pipeline.yaml"
        compiler.Compiler().compile(dsl.pipeline(function), str(path))
        return PipelineRun(path.read_text(), arguments, None, "", {}, start_step=step)

    return start


def test_placeholders_are_whole_values_and_numbers_are_doubles(start):
    def pipeline():
        echo(text=dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        echo(text=f"run-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}")
        echo(settings={"id": dsl.PIPELINE_JOB_ID_PLACEHOLDER, "generation": 2**53 + 1})

    run = start(pipeline)

    assert run.succeeded()
    given = {step.task: step.given for step in run.steps}
    assert given["echo"]["text"] == run.id
    assert given["echo-2"]["text"] == "run-{{$.pipeline_job_uuid}}"
    assert given["echo-3"] == {
        "text": "default",
        "settings": {"id": "{{$.pipeline_job_uuid}}", "generation": 2**53},
    }


def test_a_loop_runs_side_by_side_and_collects_in_order(start):
    pair = threading.Barrier(2, timeout=60)

    class PairedStep(EchoStep):
        def wait(self):
            if self.task == "echo":
                pair.wait()
            super().wait()

    def pipeline(texts: list):
        with dsl.ParallelFor(texts, parallelism=2) as text:
            each = echo(text=text)
        gather(texts=dsl.Collected(each.output))

    run = start(pipeline, PairedStep, texts=list("abcd"))

    assert run.succeeded()
    assert run.step("gather").given == {"texts": list("abcd")}


@pytest.mark.parametrize(("ending", "tries"), [("Failed", 1), ("Error", 3)])
def test_only_a_lost_pod_is_retried_and_the_exit_handler_follows(start, ending, tries):
    def pipeline(text: str):
        with dsl.ExitHandler(clean_up()):
            echo(text=echo(text=text).output)

    run = start(pipeline, text=ending)

    assert not run.succeeded()
    assert [step.task for step in run.steps] == ["echo"] * tries + ["clean-up"]
    assert run.steps[-1].given["status"]["state"] == "FAILED"
