import json
import os
from pathlib import Path

import pytest

from forestage.errors import ForestageError
from forestage.jobs.kube import connection
from forestage.jobs.kube.api import Api, NotServed, reference
from tests.kube.fake_api import BREAK, refusal

SECRET = "/api/v1/namespaces/team/secrets/s"


def test_a_busy_server_and_a_cut_reply_are_retried(server, api):
    answers = iter([refusal(503), [b'{"da', BREAK], {"data": {}}])
    server.routes[SECRET] = lambda _: next(answers)
    assert api.get(reference("v1", "Secret", "s")) == {"data": {}}


def test_a_name_stays_one_part_of_the_path(api):
    assert api.path(reference("v1", "Secret", "../pods?x")).endswith("/secrets/..%2Fpods%3Fx")
    assert api.path(reference("v1", "Node", "n1", "team")) == "/api/v1/nodes/n1"


def test_a_manifest_without_a_name_deletes_nothing(server, api):
    with pytest.raises(ForestageError, match=r"needs metadata\.name"):
        api.delete(reference("v1", "Pod"))
    assert all(method == "GET" for method, *_ in server.requests)


def test_an_unknown_kind_is_named(api):
    with pytest.raises(NotServed, match="TFJob"):
        api.get(reference("kubeflow.org/v1", "TFJob", "x"))


def test_a_context_that_leads_elsewhere_is_refused_unasked(server):
    with pytest.raises(ForestageError, match=r"meant for https://prod\.invalid"):
        Api(server="https://prod.invalid")
    assert Api(server=f"{server.url}/").namespace == "team"
    assert not server.requests


def test_an_unknown_context_is_named(server):
    with pytest.raises(ForestageError, match="context 'prod'"):
        Api(context="prod")


@pytest.mark.parametrize(
    "text", [None, b"", b"token: hush\n\t{", b"- hush", b"contexts: []", b"\xff\xfe\x00"]
)
def test_a_bad_kubeconfig_is_explained_and_not_quoted(tmp_path, monkeypatch, text):
    path = tmp_path / "config"
    if text is not None:
        path.write_bytes(text)
    monkeypatch.setenv("KUBECONFIG", str(path))
    with pytest.raises(ForestageError, match="kubeconfig") as raised:
        Api()
    assert "hush" not in str(raised.value)


def test_in_a_pod_a_rotated_token_is_picked_up(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_POD_CREDENTIALS", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.delenv("KUBECONFIG")
    (tmp_path / "namespace").write_text("team\n")
    (tmp_path / "token").write_text("one")
    found = connection.connect()
    (tmp_path / "token").write_text("two")
    assert (found.server, found.namespace, found.authorization()) == (
        "https://[::1]:443",
        "team",
        "Bearer two",
    )


def log_in(user):
    path = Path(os.environ["KUBECONFIG"])
    path.write_text(json.dumps({**json.loads(path.read_text()), "users": [{"name": "u", "user": user}]}))


def plugin(command, *args):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": args}}


@pytest.mark.parametrize("source", ["plugin", "file", "kubeconfig"])
def test_a_token_that_expires_unannounced_is_replaced(server, tmp_path, source):
    def issue(token):
        credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        (tmp_path / "plugin").write_text(json.dumps({**credential, "status": {"token": token}}))
        (tmp_path / "file").write_text(token)
        users = {"plugin": plugin("cat", "plugin"), "file": {"tokenFile": "file"}}
        log_in(users.get(source, {"token": token}))
        server.routes[SECRET] = lambda request: (
            {"data": token} if request.headers["Authorization"] == f"Bearer {token}" else refusal(401)
        )

    issue("one")
    api = Api()
    assert api.find(SECRET) == {"data": "one"}
    issue("two")
    assert api.find(SECRET) == {"data": "two"}


def test_logging_in_again_never_leads_to_another_cluster(server, api):
    path = Path(os.environ["KUBECONFIG"])
    path.write_text(path.read_text().replace(server.url, f"{server.url}/other").replace("hush", "other"))
    seen = []
    server.routes[SECRET] = lambda request: seen.append(request.headers["Authorization"]) or refusal(401)
    with pytest.raises(ForestageError, match="Log in"):
        api.find(SECRET)
    assert seen == ["Bearer hush"]


def test_a_credential_plugin_that_fails_is_named(server):
    log_in(plugin("no-such-auth-plugin"))
    with pytest.raises(ForestageError, match="no-such-auth-plugin"):
        Api()
