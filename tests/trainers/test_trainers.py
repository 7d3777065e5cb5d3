"""Each example trainer, as two real processes with an output folder each, as on two nodes."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from forestage.pipelines.trainers import digits
from forestage.storage.uri import Uri

SCRIPTS = Path(digits.__file__).parent


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    digits.write_digits(folder)
    return folder


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def mpi_processes():
    return [(["mpiexec", "-n", "2", sys.executable, SCRIPTS / "mpi_sgd.py"], {})]


def tensorflow_processes():
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)]
    return [([sys.executable, SCRIPTS / "tf_mirrored.py"], {"TF_CONFIG": config}) for config in configs]


def torch_processes():
    group = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_ports(1)[0]),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return [([sys.executable, SCRIPTS / "torch_ddp.py"], {**group, "RANK": rank}) for rank in "01"]


def train(processes, data, output, *arguments):
    running = []
    for index, (command, env) in enumerate(processes):
        (output / str(index)).mkdir(exist_ok=True)
        env = {**os.environ, **env, "FORESTAGE_DATA": str(data), "FORESTAGE_OUTPUT": str(output / str(index))}
        running.append(subprocess.Popen([*command, *arguments], env=env, stdout=subprocess.PIPE, text=True))
    try:
        log = "".join(process.communicate(timeout=150)[0] for process in running)
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * len(running)
    return log


def needs(package):
    return [pytest.mark.slow, pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")]


@pytest.mark.parametrize(
    "processes",
    [
        mpi_processes,
        pytest.param(tensorflow_processes, marks=needs("tensorflow")),
        pytest.param(torch_processes, marks=needs("torch")),
    ],
)
def test_learns_on_two_shares_and_resumes(processes, data, tmp_path):
    log = train(processes(), data, tmp_path, "--epochs", "5")
    assert "0 of 2 has 719 samples" in log and "1 of 2 has 718 samples" in log
    reported = json.loads((tmp_path / "0/metrics.json").read_text())["accuracy"]
    assert digits.accuracy((tmp_path / "0/model.npz").read_bytes()) == reported > 0.9

    # With no learning rate, only the checkpoint can account for the accuracy.
    (tmp_path / "0/model.npz").unlink()
    assert "resuming after epoch 5" in train(processes(), data, tmp_path, "--epochs", "6", "--lr", "0")
    assert digits.accuracy((tmp_path / "0/model.npz").read_bytes()) == reported


def test_the_bucket_holds_scikit_learns_digits(gcs):
    from sklearn.datasets import load_digits

    digits.upload_digits(Uri("b", "digits"))
    names = sorted(gcs.names("b"), key=lambda name: name[-8:])
    expected = load_digits()
    assert np.array_equal([list(map(int, gcs.get("b", name).split()[4:])) for name in names], expected.data)
    assert [int(name.split("/")[2]) for name in names] == list(expected.target)
    assert len(gcs.names("b", "digits/test/")) == 360
