import json
import subprocess

import kfp
import pytest

from forestage.client import Client
from forestage.components import use_image
from forestage.errors import ForestageError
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
    with pytest.raises(ForestageError, match="published no results"):
        others[0].results  # noqa: B018


@pytest.mark.parametrize(
    ("mistake", "message"),
    [({"wrokers": 2}, "workers"), ({"workers": 2.5}, "whole number"), ({"image": None}, "needs `image`")],
)
def test_a_mistake_never_reaches_the_server(server, mistake, message):
    with pytest.raises(ForestageError, match=message):
        connect(server).run("mpi", **(JOB | mistake))
    assert server.pipelines == server.runs == []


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
