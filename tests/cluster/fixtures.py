"""Fixtures for tests marked `cluster`, for any conftest.py to import."""

import contextlib

import pytest

from tests.cluster import settings

__all__ = ["bucket", "cluster", "namespace", "new_namespace", "require"]


@pytest.fixture(scope="session")
def cluster():
    from tests.cluster.api import Cluster

    return Cluster()


@pytest.fixture
def require(cluster):
    """require("kubeflow.org/v1", "tfjobs") skips the test on a cluster without that API."""

    def check(api_version, plural, served=True):
        if cluster.serves(api_version, plural) != served:
            give_up = pytest.fail if settings.NO_SKIPS else pytest.skip
            give_up(f"needs a cluster {'with' if served else 'without'} {plural} of {api_version}")

    return check


@pytest.fixture
def new_namespace(cluster):
    """Makes namespaces at a PodSecurity level, with the accounts `pipeline-runner` and `default-editor`."""
    from tests.cluster.accounts import profile

    with contextlib.ExitStack() as cleanup:

        def make(level="baseline"):
            made = cleanup.enter_context(profile(cluster, level))
            cleanup.callback(lambda: print(made.describe()))
            return made

        yield make


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def bucket(monkeypatch):
    """Like `gcs`, at an address that pods can reach."""
    from forestage.emulator import Emulator

    assert settings.HOST, "set FORESTAGE_TEST_HOST to this machine's address as pods see it (docs/testing.md)"
    with Emulator(host=settings.HOST) as emulator:
        emulator.create_bucket("b")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        yield emulator
