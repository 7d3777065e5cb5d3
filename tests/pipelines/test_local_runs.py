"""Whole pipelines through the CLI and kfp.local."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from importlib import resources

import psutil
import pytest

from forestage.errors import ForestageError
from forestage.pipelines.demo import run_demo
from forestage.pipelines.trainers import digits
from forestage.storage.uri import Uri

TRAINERS = resources.files("forestage.pipelines.trainers")


@pytest.fixture
def processes(monkeypatch):
    """Lists what the test has started and is still running."""
    token = uuid.uuid4().hex
    monkeypatch.setenv("TEST_TOKEN", token)

    def running():
        found = psutil.process_iter(["environ", "cmdline", "status"])
        mine = [p.info for p in found if (p.info["environ"] or {}).get("TEST_TOKEN") == token]
        return [info["cmdline"] for info in mine if info["status"] != psutil.STATUS_ZOMBIE]

    return running


def run_line(*command, pipeline="mpi", data="gs://b/data", results="gs://b/out", more=("--workers", "2")):
    return [
        "forestage",
        "run",
        pipeline,
        "--local",
        "--data",
        data,
        "--results",
        results,
        *more,
        "--",
        *command,
    ]


def forestage(line, **options):
    return subprocess.run(line, capture_output=True, text=True, **options)


def completed(gcs):
    return [name for name in gcs.names("b") if name.endswith("/result.json")]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_demo_trains_a_real_model(processes):
    done = forestage(["forestage", "demo"])
    assert done.returncode == 0, done.stderr
    with open(done.stdout.split()[-1], "rb") as copy:
        accuracy = digits.accuracy(copy.read())
    assert accuracy > 0.9
    assert f"Held-out accuracy: {accuracy:.1%}" in done.stdout
    assert not re.search(r"KFP Executor|Traceback|executor_input", done.stderr)
    assert processes() == []


def test_a_demo_that_lacks_its_framework_says_so_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ForestageError, match="pip install tensorflow"):
        run_demo("tfjob", 2, None, None)


@pytest.mark.slow
def test_two_tensorflow_workers_train_a_real_model(gcs):
    digits.upload_digits(Uri("b", "data"))
    done = forestage(run_line(sys.executable, str(TRAINERS / "tf_mirrored.py"), pipeline="tfjob"))
    assert done.returncode == 0, done.stderr
    job = Uri.parse(done.stdout.splitlines()[-1])
    assert digits.accuracy(gcs.get("b", f"{job.name}/model.npz")) > 0.9
    report = json.loads(forestage(["forestage", "report", str(job), "--json"]).stdout)
    assert report["totals"]["cpu_seconds"] > 1
    assert len(report["attempts"]) == 1


def test_a_failing_trainer_fails_the_run_with_its_last_lines(gcs, processes):
    gcs.put("b", "data/x", b"x")
    script = "echo half > $FORESTAGE_OUTPUT/log; setsid sleep 300 >/dev/null 2>&1 & echo loss is nan; exit 1"
    done = forestage(run_line("sh", "-c", script, pipeline="pytorch"))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(
        r"(?s)Error: Job .* exited with code 1.*loss is nan.*What it wrote is in gs://", done.stderr
    )
    assert "Traceback" not in done.stderr
    assert completed(gcs) == []
    assert processes() == []


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"data": "gs://nope/data"}, "nope"),
        ({"data": "gs://b/empty"}, "gs://b/empty"),
        ({"results": "gs://no-b/r"}, "no-b"),
    ],
)
def test_a_missing_bucket_or_dataset_is_named(gcs, processes, mistake, named):
    gcs.put("b", "data/x", b"x")
    done = forestage(run_line("true", **mistake))
    assert done.returncode == 1
    assert done.stderr.count("Error:") == 1
    assert named in done.stderr.splitlines()[-1]
    assert completed(gcs) == []
    assert processes() == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_saves_its_files_and_leaves_nothing(gcs, processes, tmp_path, monkeypatch, ending):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    gcs.put("b", "data/x", b"x")
    script = f"cd $FORESTAGE_OUTPUT; echo precious > t; mv t ckpt; touch {tmp_path}/rank$PMI_RANK; sleep 300"
    with subprocess.Popen(run_line("sh", "-c", script), stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: len(list(tmp_path.glob("rank*"))) == 2 or run.poll() is not None)
        os.kill(run.pid, ending)
        said = run.stderr.read()
    if ending == signal.SIGINT:
        assert (run.returncode, processes()) == (130, [])
        assert "What it wrote is in gs://b/out/" in said
    wait_until(lambda: processes() == [])
    assert [gcs.get("b", name) for name in gcs.names("b") if "/incomplete/" in name] == [b"precious\n"]
    assert list(scratch.iterdir()) == []
    assert completed(gcs) == []


def test_a_sweep_outlives_a_failed_trial_and_shares_one_copy(gcs):
    gcs.put("b", "data/x", b"x")
    script = '[ "$0" != --x=bad ] && echo "{\\"loss\\": ${0#--x=}}" > $FORESTAGE_OUTPUT/metrics.json'
    more = ["--trials", "x: [0.50, bad, 1e-3]", "--metric", "loss", "--goal", "min"]
    done = forestage(run_line("sh", "-c", script, pipeline="sweep", more=more))
    assert done.returncode == 0, done.stderr
    best = Uri.parse(done.stdout.splitlines()[-1])
    assert gcs.get("b", f"{best.name}/metrics.json") == b'{"loss": 1e-3}\n'
    assert re.search(r"\n3 +1e-3 .*\n1 +0.50 .*\n2 +bad .* failed: .* code 1", done.stderr)
    assert len([call for call in gcs.calls("read") if call.name == "data/x"]) == 1


def test_a_users_own_pipeline_reads_the_model_and_the_dataset(gcs, tmp_path):
    gcs.put("b", "data/x", b"the data")
    (tmp_path / "mine.py").write_text(
        """
from kfp import dsl, local
from forestage.components import prefetch, pytorch_job, stage_out, plan

@dsl.component(install_kfp_package=False, base_image="python")
def evaluate(dataset: str, model: dsl.Input[dsl.Model]) -> str:
    from pathlib import Path
    from forestage import fetch
    data, weights = (fetch(dataset) / "x").read_text(), Path(model.path, "m").read_text()
    return f"{data}, {weights}, {model.metadata['files']:.0f}"

@dsl.pipeline
def mine() -> str:
    plan(machine_type="g2-standard-8", source="gs://b/data")
    data = prefetch(source="gs://b/data", results="gs://b/out").outputs["dataset"]
    command = ["sh", "-c", "printf $WORD > $FORESTAGE_OUTPUT/m"]
    job = pytorch_job(dataset=data, results="gs://b/out", image="x", command=command, env={"WORD": "00"})
    return evaluate(dataset=data, model=stage_out(job=job.outputs["job"]).outputs["model"]).output

local.init(local.SubprocessRunner(use_venv=False))
print(mine().output)
"""
    )
    done = forestage([sys.executable, "mine.py"], cwd=tmp_path)
    assert done.stdout.splitlines()[-1].strip() == "the data, 00, 1", done.stdout + done.stderr
