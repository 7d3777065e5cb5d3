import json
import signal

import pytest
import yaml
from click.testing import CliRunner

from forestage.cli.main import main
from forestage.progress import log
from tests.cluster.fixtures import *  # noqa: F403


@pytest.fixture
def forestage(tmp_path, monkeypatch):
    """Runs a command in a folder of its own, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FORESTAGE_IMAGE", "registry.example/forestage:1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    for setting in ("handlers", "propagate"):
        monkeypatch.setattr(log, setting, getattr(log, setting))
    level, on_sigterm = log.level, signal.getsignal(signal.SIGTERM)

    def run(line, *more, status=0):
        result = CliRunner().invoke(main, [*line.split(), *more], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output if status == 1 else result.stdout

    yield run
    log.setLevel(level)
    signal.signal(signal.SIGTERM, on_sigterm)


@pytest.fixture
def app(forestage, tmp_path):
    """An app with the local environment `default`, `gke` with no cluster, and the job `train`."""
    forestage("init demo --dir .")
    forestage("env add gke --cloud gke --namespace team")
    forestage("generate pytorchjob train --image=trainer:1 --data=gs://b/data --results gs://b/out")
    return tmp_path


@pytest.fixture
def shown(forestage):
    return lambda line: list(yaml.safe_load_all(forestage(f"show {line}")))


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """Writes one with these contexts, each leading to a server. The first is current."""

    def write(**servers):
        settings = {
            "current-context": next(iter(servers)),
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": "u", "namespace": "own"}}
                for name in servers
            ],
            "clusters": [{"name": name, "cluster": {"server": server}} for name, server in servers.items()],
            "users": [{"name": "u", "user": {"token": "hush"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(settings))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    return write
