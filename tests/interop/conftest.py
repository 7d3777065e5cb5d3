import socket
import subprocess
from pathlib import Path

import pytest
import tenacity
from google.cloud import storage

FAKE_GCS_SERVER = Path(__file__).parents[2] / ".tools/bin/fake-gcs-server"


@pytest.fixture
def fake_gcs_server(monkeypatch):
    if not FAKE_GCS_SERVER.exists():
        pytest.skip("needs fake-gcs-server, which .ci/tools builds")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    url = f"http://{host}:{port}"
    options = f"-scheme http -host {host} -port {port} -backend memory -log-level error"
    addresses = f"-public-host {host}:{port} -external-url {url}"
    with subprocess.Popen([FAKE_GCS_SERVER, *options.split(), *addresses.split()]) as server:
        try:
            patient = tenacity.Retrying(wait=tenacity.wait_fixed(0.05), stop=tenacity.stop_after_delay(60))
            patient(socket.create_connection, (host, port)).close()
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
            storage.Client(project="p").create_bucket("interop")
            yield
        finally:
            server.kill()


@pytest.fixture(params=["fake_gcs_server", "gcs"])
def bucket(request):
    """Google's client on the empty bucket `interop`, on a server written by others and on our own."""
    if emulator := request.getfixturevalue(request.param):
        emulator.create_bucket("interop")
    return storage.Client(project="p").bucket("interop")
