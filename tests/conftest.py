import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Google's client asks a metadata address for credentials when it finds none. These settings are inherited
# by every process that a test starts, and make it stop at a key file that does not exist.
os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = "/nonexistent/forestage-tests.json"
os.environ["NO_GCE_CHECK"] = "true"
for name in ("STORAGE_EMULATOR_HOST", "FORESTAGE_IMAGE", "KF_PIPELINES_ENDPOINT", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_cluster_unless_asked(request, monkeypatch):
    if not request.node.get_closest_marker("cluster"):
        monkeypatch.setenv("KUBECONFIG", "/nonexistent/kubeconfig")


@pytest.fixture
def gcs(monkeypatch):
    """A running emulator with an empty bucket `b`, which STORAGE_EMULATOR_HOST names."""
    from forestage.emulator import Emulator

    with Emulator() as emulator:
        emulator.create_bucket("b")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator.url)
        yield emulator
