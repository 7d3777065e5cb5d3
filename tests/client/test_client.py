import json
import logging
import subprocess

import kfp
import numpy as np
import pytest

from forestage.client import Client
from forestage.client.arguments import pipeline_arguments
from forestage.components import use_image
from forestage.errors import ForestageError
from forestage.jobs.record import JobRecord, add_to_pipeline_run
from forestage.progress import log
from forestage.results.run import Run
from forestage.steps.sweep import expand_trials
from forestage.storage.uri import Uri
from tests.client.kfp_server import KfpServer

JOB = {"data": "gs://b/data", "results": "gs://b/out", "image": "trainer:1", "command": "python 'a b.py'"}


@pytest.fixture
def server(gcs):
    with KfpServer() as running:
        yield running
        running.shutdown()
    use_image("")


def connect(server, token=None, **settings):
    kfp_client = kfp.Client(host=server.url, existing_token=token or server.token)
    return Client(kfp_client, **{"forestage_image": "forestage:1", "namespace": "team", **settings})


def test_only_a_changed_pipeline_gets_a_new_version(server):
    first, same = connect(server).upload("mpi"), connect(server).upload("mpi")
    changed = connect(server, forestage_image="forestage:2").upload("mpi")
    elsewhere = connect(server, namespace="other").upload("mpi")
    assert [version.is_new for version in (first, same, changed, elsewhere)] == [True, False, True, True]
    assert first.version_id == same.version_id != changed.version_id
    assert first.pipeline_id == changed.pipeline_id != elsewhere.pipeline_id


def test_a_run_is_started_followed_listed_and_cancelled(server):
    client = connect(server, experiment="mine")
    assert client.runs() == []
    run = client.run("mpi", **JOB, workers="2", spot=True, env={"A": "1.10"})
    assert run.link == f"{server.url}/#/runs/details/{run.id}"
    assert [(e.display_name, e.namespace) for e in server.experiments] == [("mine", "team")]
    sent = server.runs[0].runtime_config["parameters"]
    assert (sent["workers"], sent["command"]) == (2, ["python", "a b.py"])
    assert json.loads(sent["options"]) == {"spot": True, "env": {"A": "1.10"}}

    server.next_answers = ["RUNNING", 503, "SUCCEEDED"]
    assert run.wait().state == "SUCCEEDED"

    others = [client.run("mpi", **JOB) for _ in range(2)]
    assert [listed.id for listed in client.runs()] == [others[1].id, others[0].id, run.id]
    with pytest.raises(TimeoutError):
        others[0].wait(timeout=0)
    client.get(others[0].id).cancel()
    with pytest.raises(ForestageError, match=r"(?s)ended as CANCELED.*Logs: http"):
        others[0].wait()
    others[0].cancel()
    server.next_answers = ["FAILED"]
    assert [listed.state for listed in client.runs()] == ["FAILED", "CANCELED", "SUCCEEDED"]
    with pytest.raises(ForestageError, match="published no results"):
        others[0].results  # noqa: B018


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"wrokers": 2}, "workers"),
        ({"workers": 2.5}, "whole number"),
        ({"image": None}, "needs `image`"),
        ({"command": "a 'b"}, "closing quotation"),
    ],
)
def test_a_mistake_never_reaches_the_server(server, mistake, message):
    with pytest.raises(ForestageError, match=message):
        connect(server).run("mpi", **(JOB | mistake))
    assert server.pipelines == server.runs == []


def test_a_repeat_pins_code_that_was_given_as_a_bucket_folder(server):
    run = connect(server).run("mpi", **JOB, code="gs://b/code")
    job = Run(Uri("b", "out/job"))
    pinned = {name: f"gs://b/out/.forestage/manifests/{name}.manifest" for name in ("data", "code")}
    JobRecord("job", "mpijob", "", pinned).save(job)
    add_to_pipeline_run(job.client, Uri("b", "out"), run.id, "job")
    assert pinned.items() <= run.repeat().arguments.items()


def test_a_failed_run_of_another_pipeline_is_told_as_such(server):
    run = connect(server).run("mpi", **JOB)
    server.runs[0].runtime_config, server.runs[0].state = None, "FAILED"
    with pytest.raises(ForestageError, match="ended as FAILED"):
        connect(server).get(run.id).wait()


def test_the_link_is_shown_although_kfp_has_set_up_logging(server, monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)
    log.setLevel(logging.NOTSET)
    assert connect(server).run("mpi", **JOB).link in capsys.readouterr().err


def test_a_grid_may_come_from_numpy_or_range():
    grid = {"lr": np.array([1e-5, 0.5]), "seed": range(1), "depth": np.int64(3), "net": "1.10"}
    assert expand_trials(pipeline_arguments({"trials": grid})["trials"]) == [
        {"lr": lr, "seed": "0", "depth": "3", "net": "1.10"} for lr in ("1e-05", "0.5")
    ]


def test_a_wrong_login_is_named_and_its_token_is_not(server):
    with pytest.raises(ForestageError, match=r"401.*login") as error:
        connect(server, token="expired-token").upload("mpi")
    assert "expired-token" not in str(error.value)


def test_the_shell_commands_do_the_same(server, monkeypatch):
    monkeypatch.setenv("KF_PIPELINES_TOKEN", server.token)
    where = ["--host", server.url, "-n", "team", "--image", "forestage:1"]
    job = [
        "--data",
        "gs://b/data",
        "--results",
        "gs://b/out",
        "--train-image",
        "t:1",
        "-p",
        "shm=8Gi",
        "--no-wait",
    ]
    for line in (["upload", "tfjob", *where], ["run", "tfjob", *where, *job, "--", "train", "--lr=0.1"]):
        done = subprocess.run(["forestage", *line], capture_output=True, text=True)
        assert done.stdout.startswith(f"{server.url}/#/"), done.stderr
    assert len(server.versions) == 1
    assert server.runs[0].runtime_config["parameters"]["command"] == ["train", "--lr=0.1"]


def test_code_inputs_and_a_repeat_on_the_pinned_data(gcs, tmp_path):
    gcs.put("b", "data/x", b"data ")
    gcs.put("b", "weights/w", b"weights")
    code = tmp_path / "code"
    code.mkdir()
    (code / "train.sh").write_text(
        '#!/bin/sh\ncat "$FORESTAGE_DATA"/* "$FORESTAGE_INPUT_START"/* > "$FORESTAGE_OUTPUT/w"\n'
    )
    (code / "train.sh").chmod(0o755)
    client = Client(local=True)
    job = {"data": "gs://b/data", "results": "gs://b/out", "command": ["./train.sh"], "code": code}
    first = client.run("pytorch", **job, inputs={"start": "gs://b/weights"}).wait()
    assert (first.fetch(tmp_path / "first") / "w").read_text() == "data weights"
    with pytest.raises(ForestageError, match="not empty"):
        first.fetch(tmp_path / "first")

    gcs.put("b", "data/added", b"later ")
    (code / "train.sh").write_text("exit 1")
    second = first.repeat(inputs={"start": first}).wait()
    assert (second.fetch(tmp_path / "second") / "w").read_text() == "data data weights"
    assert client.runs() == [second, first]
    assert second.report().to_json()["attempts"]
