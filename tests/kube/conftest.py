import json
import logging
import threading

import pytest

from forestage.jobs.kube.api import Api
from forestage.progress import log
from tests.cluster.fixtures import *  # noqa: F403
from tests.kube.fake_api import FakeApi


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A scripted API server, which KUBECONFIG names as context `here`, with namespace `team`."""
    with FakeApi() as fake:
        threading.Thread(target=fake.serve_forever, args=[0.01], daemon=True).start()
        kubeconfig = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
            "clusters": [{"name": "c", "cluster": {"server": fake.url}}],
            "users": [{"name": "u", "user": {"token": "hush"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        yield fake
        fake.closing.set()
        fake.shutdown()


@pytest.fixture
def api(server):
    return Api()


@pytest.fixture
def said(monkeypatch):
    """The lines that forestage has logged."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    level = log.level
    log.setLevel(logging.INFO)
    yield lines
    log.setLevel(level)
