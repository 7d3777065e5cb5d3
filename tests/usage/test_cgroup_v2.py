"""The sampler in a real pod's position on cgroup v2, which the test cluster (cgroup v1) cannot show."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent
MIB = 2**20
UNIFIED = [part.mountpoint for part in psutil.disk_partitions(all=True) if part.fstype == "cgroup2"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not UNIFIED or not shutil.which("ip"), reason="needs root, ip and cgroup2"
    ),
]


@pytest.mark.parametrize("uid", [0, 1234])
def test_a_trainer_in_another_container_is_measured_within_a_tenth(uid, tmp_path):
    cgroup = Path(UNIFIED[0], f"forestage-test-{os.getpid()}")
    cgroup.mkdir()
    try:
        command = ["unshare", "--net", "--mount", sys.executable, __file__, cgroup, str(uid)]
        report = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    finally:
        if cgroup.exists():
            cgroup.rmdir()
    (pod,) = report["attempts"][0]["replicas"]
    print(pod["trainer"], pod["overhead"])
    assert pod["method"] == "cgroup v2"
    assert pod["trainer"]["cpu_seconds"] == pytest.approx(2.4, rel=0.1)
    assert pod["trainer"]["disk_written_bytes"] == pytest.approx(40 * MIB, rel=0.1)
    assert pod["trainer"]["network_sent_bytes"] == pytest.approx(30 * MIB, rel=0.1)
    assert pod["overhead"]["network_sent_bytes"] == pytest.approx(30 * MIB, rel=0.1)
    assert pod["overhead"]["cpu_seconds"] > 0.5


def _swallow(server):
    while True:
        with server.accept()[0] as connection:
            while connection.recv(MIB):
                pass


def _be_the_node(cgroup, uid):
    """Runs in a network namespace of its own, where it serves the pod a bucket and a peer."""
    from forestage.emulator import Emulator
    from forestage.storage.uri import Uri
    from forestage.usage.report import build_report

    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The bucket's address must outlast the pod's link.
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    command = ["bash", HERE / "pod.sh", cgroup, uid, sys.executable, HERE / "actors.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as pod:
        assert pod.stdout.readline() == "ready\n"
        threading.Thread(
            target=_swallow, args=[socket.create_server(("192.0.2.1", 5000))], daemon=True
        ).start()
        with Emulator(host="192.0.2.1") as bucket:
            bucket.create_bucket("b")
            os.environ["STORAGE_EMULATOR_HOST"] = bucket.url
            print(bucket.url, file=pod.stdin, flush=True)
            assert pod.wait() == 0
            print(json.dumps(build_report(Uri("b", "run")).to_json()))


if __name__ == "__main__":
    _be_the_node(*sys.argv[1:])
