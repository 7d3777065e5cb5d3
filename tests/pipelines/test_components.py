import inspect
import subprocess

import pytest
import yaml
from kfp import dsl
from kfp.components import load_component_from_file, load_component_from_text

from forestage import components
from forestage.components import mpi_job, prefetch, stage_out
from forestage.components.base import Component
from forestage.errors import ForestageError
from forestage.jobs.attempt import Limits
from forestage.jobs.supervisor import JobRequest
from forestage.pipelines import NAMES
from forestage.pipelines.ready import build, to_yaml
from forestage.steps import prefetch as prefetch_step
from forestage.steps.train import job_request
from forestage.templates.prototypes import find_prototype
from forestage.units import parse_duration

ALL = {name: found for name, found in vars(components).items() if isinstance(found, Component)}
JOB = {"results": "gs://b/out", "image": "trainer:1", "command": ["train"]}


def tasks_of(spec):
    dags = [spec["root"], *spec["components"].values()]
    tasks = [task for component in dags for task in component.get("dag", {}).get("tasks", {}).values()]
    return [task for task in tasks if "executorLabel" in spec["components"][task["componentRef"]["name"]]]


@pytest.mark.parametrize("name", [name for name, component in ALL.items() if component.prototype])
def test_signatures_agree_with_the_prototypes(name):
    declared = find_prototype(ALL[name].prototype).params
    inputs = inspect.signature(ALL[name].python_func).parameters
    defaults = {key: p.default for key, p in inputs.items() if p.default is not p.empty and key != "name"}
    shared = defaults.keys() & declared.keys()
    assert {"workers", "gpus", "cloud", "cache"} <= shared
    assert {key: defaults[key] for key in shared} == {key: declared[key].default for key in shared}
    if "max_restarts" in defaults:
        assert defaults["max_restarts"] == JobRequest.max_restarts
        assert parse_duration(defaults["start_timeout"]) == Limits.start


@pytest.mark.parametrize("name", NAMES)
def test_ready_pipelines_compile_documented_uncached_and_repeatably(name):
    text = to_yaml(build(name))
    assert text == to_yaml(build(name))
    spec = next(yaml.load_all(text, yaml.CSafeLoader))
    assert all(p["description"] for p in spec["root"]["inputDefinitions"]["parameters"].values())
    assert {e["container"]["image"] for e in spec["deploymentSpec"]["executors"].values()} == {
        "registry.example/forestage:1"
    }
    for task in tasks_of(spec):
        assert not task["cachingOptions"].get("enableCache")
        assert "policy" not in task.get("retryPolicy", {}), "released KFP servers refuse it"
    assert "system.Model" in text
    assert "pip install" not in text
    assert load_component_from_text(text).name == f"forestage-{name}"


def test_exported_components_load_and_compose(tmp_path):
    subprocess.run(["forestage", "export", tmp_path, "--image", "other:2"], check=True, capture_output=True)
    loaded = {path.stem: load_component_from_file(str(path)) for path in tmp_path.glob("*.yaml")}
    assert loaded.keys() == ALL.keys()
    for path in tmp_path.glob("*.yaml"):
        inputs = yaml.load(path.read_text(), yaml.CSafeLoader)["root"]["inputDefinitions"]["parameters"]
        assert [key for key, spec in inputs.items() if not spec.get("description") and key != "status"] == []

    @dsl.pipeline
    def mine():
        run_id = dsl.PIPELINE_JOB_ID_PLACEHOLDER
        data = loaded["prefetch"](source="gs://b/data", results="gs://b/out", run_id=run_id)
        job = loaded["tf_job"](dataset=data.outputs["dataset"], run_id=run_id, **JOB)
        loaded["stage_out"](job=job.outputs["job"])

    executors = next(yaml.safe_load_all(to_yaml(mine)))["deploymentSpec"]["executors"]
    assert executors["exec-tf-job"]["container"]["command"][:2] == ["env", "FORESTAGE_IMAGE=other:2"]


def test_no_image_is_invented(monkeypatch):
    monkeypatch.delenv("FORESTAGE_IMAGE")
    with pytest.raises(ForestageError, match="FORESTAGE_IMAGE"):
        build("mpi")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"cloud": "gek"}, "gke"),
        ({"workers": -1}, "workers"),
        ({"options": "sopt: true"}, "spot"),
        ({"options": "gpus: 2", "gpus": 1}, "both"),
        ({"options": "detached: true"}, "set by the training step"),
        ({"results": "s3://b/out"}, "gs://"),
        ({"start_timeout": "soon"}, "duration"),
        ({"gpus": 8, "options": "machine_type: g2-standard-4"}, "g2-standard-4"),
    ],
)
def test_mistakes_surface_at_compile_time(mistake, message):
    with pytest.raises(ForestageError, match=message):

        @dsl.pipeline
        def mine(source: str):
            data = prefetch(source=source, results="gs://b/out")
            stage_out(job=mpi_job(dataset=data.outputs["dataset"], **(JOB | mistake)).outputs["job"])


@pytest.mark.parametrize("given", [{"cache": "hostpath"}, {"options": "cache: hostpath"}, {}])
def test_prefetch_warms_the_nodes_of_a_shared_cache(gcs, monkeypatch, given):
    gcs.put("b", "data/x", b"x")
    monkeypatch.setenv("KFP_POD_NAME", "step")
    monkeypatch.setattr("forestage.steps.runtime.log_to_stderr", lambda: None)
    monkeypatch.setattr(prefetch_step, "_warm", lambda params, _: [params["cache"]])
    inputs = inspect.signature(prefetch.python_func).bind("gs://b/data", "gs://b/out", "run", **given)
    inputs.apply_defaults()
    assert prefetch_step.prefetch(dict(inputs.arguments))[2] == ["hostpath"] * len(given)


@pytest.mark.parametrize(("options", "workers"), [("", 1), ("workers: 3", 3)])
def test_untouched_inputs_do_not_clash_with_a_users_prototype(options, workers):
    header = "// @apiVersion 0.1\n// @name team\n// @description Ours.\n// @paramsFrom pytorchjob\n"
    templates = {"prototypes/team.jsonnet": f"{header}// @optionalParam workers number 2 Pods.\n{{}}"}
    inputs = {**JOB, "run_id": "r", "workers": 1, "mpi_implementation": "OpenMPI", "options": options}
    params = job_request("mpijob", {**inputs, "prototype": "team", "templates": templates}).params
    assert int(params["workers"]) == workers
    assert "mpi_implementation" not in params


def test_a_placeholder_that_the_server_left_is_refused():
    with pytest.raises(ForestageError, match="whole value"):
        job_request("mpijob", {**JOB, "run_id": "r", "command": [f"--id={dsl.PIPELINE_JOB_ID_PLACEHOLDER}"]})
