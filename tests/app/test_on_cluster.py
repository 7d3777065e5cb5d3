"""The workflow against a real API server and its operators."""

import json

import pytest

from tests.app.test_local_apply import outcome
from tests.cluster import settings
from tests.cluster.api import wait_for

pytestmark = pytest.mark.cluster

SAVE = 'cd "$FORESTAGE_OUTPUT"; cp "$FORESTAGE_DATA/a.txt" new; mv new model'


@pytest.fixture
def live_app(forestage, namespace, monkeypatch):
    monkeypatch.setenv("FORESTAGE_IMAGE", settings.FORESTAGE_IMAGE)
    forestage(f"init demo --dir . --namespace {namespace.name}")


@pytest.fixture
def job(live_app, forestage, bucket, require):
    require("kubeflow.org/v1", "tfjobs")
    bucket.put("b", "data/a.txt", b"first")
    return lambda script: forestage(
        f"generate tfjob train --image={settings.SHELL_IMAGE} --data=gs://b/data --results=gs://b/out "
        "--output_size=10Mi --cpu=0.01 --command",
        json.dumps(["sh", "-c", script]),
    )


def test_wait_publishes_and_cleans_up(forestage, job, namespace, bucket):
    job(SAVE)
    what, folder = outcome(forestage("apply default --wait"))
    assert (what, bucket.get("b", f"{folder}/model")) == ("finished", b"first")
    assert bucket.get("b", f"{folder}/.forestage/result.json")
    assert namespace.list("tfjobs") == []
    assert outcome(forestage("apply default")) == ("already finished", folder)


def test_a_detached_job_is_pinned_and_stages_its_results(forestage, job, namespace, bucket):
    job(SAVE)
    what, folder = outcome(forestage("apply default"))
    assert what == "started"
    bucket.put("b", "data/late.txt", b"not pinned")
    assert ".manifest" in json.dumps(namespace.list("tfjobs")[0]["spec"])
    wait_for("the results", lambda: f"{folder}/model" in bucket.names("b"))
    wait_for("the job's end", lambda: namespace.has_condition("tfjobs", "Succeeded"))
    bucket.delete("b", "data/late.txt")
    assert outcome(forestage("apply default")) == ("already finished", folder)
    assert bucket.get("b", f"{folder}/.forestage/result.json")


def test_a_running_job_is_stopped_only_on_request_and_keeps_its_files(forestage, job, namespace, bucket):
    job(f"trap exit TERM; {SAVE}; echo saved; sleep 600 & wait")
    _, first = outcome(forestage("apply default"))
    assert outcome(forestage("apply default")) == ("unchanged, still running", first)
    assert forestage("diff default") == ""
    forestage("param set train memory 64Mi")
    changes = [line for line in forestage("diff default", status=10).splitlines()[2:] if line[0] in "+-"]
    assert {line[1:].strip() for line in changes} == {"limits:", "memory: 64Mi"}
    assert "--replace" in forestage("apply default", status=1)

    def has_saved(folder):
        return "saved" in namespace.log(f"{folder.removeprefix('out/')}-worker-0", "tensorflow")

    wait_for("the first run", lambda: has_saved(first))
    _, second = outcome(forestage("apply default --replace"))
    wait_for("the second run", lambda: has_saved(second))
    assert "train: deleted" in forestage("delete default")
    assert namespace.list("tfjobs") == []
    assert first != second
    for folder in (first, second):
        assert bucket.get("b", f"{folder}/model") == b"first"
        assert f"{folder}/.forestage/result.json" not in bucket.names("b")


def test_other_objects(live_app, forestage, namespace, tmp_path):
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}, "data": {"a": "1"}}
    namespace.create("configmaps", theirs)
    container = {
        "name": "c",
        "image": "none",
        "args": [],
        "resources": {"limits": {"memory": "1024Mi", "cpu": 1}},
    }
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    objects = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "board"}, "spec": spec},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"k": "hush"}},
        theirs | {"data": {"a": "2"}},
    ]
    (tmp_path / "components/own.jsonnet").write_text(json.dumps(objects))
    forestage("generate role access")
    assert "would be created" in forestage("apply default --dry-run")
    assert "-  a: '1'\n+  a: '2'" in forestage("diff default", status=10)
    assert "own: created: Deployment board" in forestage("apply default")
    assert {line.split(": ")[1] for line in forestage("apply default").splitlines()} == {"unchanged"}
    assert forestage("diff default") == ""
    namespace.patch("apps/v1/deployments", "board", {"spec": {"replicas": 1, "paused": True}})
    changes = [line for line in forestage("diff default", status=10).splitlines()[2:] if line[0] in "+-"]
    assert changes == ["-  replicas: 1", "+  replicas: 0"]

    (tmp_path / "components/own.jsonnet").write_text("{ broken")
    deleted = {line.split(": ")[2] for line in forestage("delete default").splitlines()}
    assert deleted == {"Deployment board", "Secret key", "Role forestage", "RoleBinding forestage"}
    assert namespace.get("secrets", "key") is None
    assert namespace.get("configmaps", "theirs")


def test_another_cluster_is_refused(live_app, forestage, namespace, tmp_path):
    forestage("generate role access")
    settings_file = tmp_path / "app.yaml"
    settings_file.write_text(settings_file.read_text().replace("server: https://", "server: https://other."))
    assert "meant for https://other." in forestage("apply default", status=1)
    assert namespace.get("rbac.authorization.k8s.io/v1/roles", "forestage") is None
