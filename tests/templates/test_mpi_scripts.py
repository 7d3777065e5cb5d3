"""Runs the rendered launcher and worker scripts with real mpirun and sshd, on loopback addresses."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.templates.jobs import AWKWARD, as_kubelet, env_of, job, trainer

HOSTS = ["127.0.0.2", "127.0.0.3"]
SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
# FORESTAGE_TEST_MPI adds installations, as in `Intel=/opt/impi/bin/mpirun OpenMPI=/opt/ompi5/bin/mpirun`.
INSTALLATIONS = [
    f"MPICH={Path(sys.executable).parent / 'mpirun'}",
    "OpenMPI=/usr/bin/mpirun.openmpi",
    *os.environ.get("FORESTAGE_TEST_MPI", "").split(),
]
RANK = """
import json, os, sys
with open(f"{os.environ['REPORTS']}/{os.getpid()}", "w") as report:
    json.dump({"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}, report)
sys.exit(int(os.environ.get("STATUS", 0)))
"""
ENV = {"FLAG": "on", "TRICKY": "a 'b' \"c\" $(HOME) $$ ;,\nd", "EMPTY": "", "port": "80", "work": "x"}
SECRET = "hunter2 $x"


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Pods:
    """Starts containers as processes, with their fixed paths moved under a folder."""

    def __init__(self, folder, installation):
        self.folder = folder
        self.implementation, mpirun = installation.split("=")
        if not os.path.exists(mpirun):
            pytest.skip(f"needs {mpirun}")
        self.started = []
        for name in ("reports", "ssh", "mpi", "workdir", "tmp"):
            (folder / name).mkdir()
        write_program(folder / "bin/mpirun", f'exec {mpirun} "$@"')
        self.path = f"{folder}/bin:{os.path.dirname(mpirun)}:/usr/bin:/bin"
        (folder / "mpi/hostfile").write_text("".join(f"{host} slots=2\n" for host in HOSTS))

    def with_ssh(self):
        if not SSHD:
            pytest.skip("needs sshd")
        write_program(self.folder / "bin/sshd", f'exec {SSHD} -o "ListenAddress=$ADDRESS" "$@"')
        key = self.folder / "ssh/id_rsa"
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ecdsa", "-b", "521", "-m", "PEM", "-N", "", "-f", key], check=True
        )
        key.chmod(0o644)
        shutil.copy(f"{key}.pub", self.folder / "ssh/authorized_keys")

    def job(self, prototype, **params):
        with socket.create_server((HOSTS[0], 0)) as unused:
            port = unused.getsockname()[1]
        defaults = {
            "command": [sys.executable, "-c", RANK, *AWKWARD],
            "workers": 2,
            "ranks_per_worker": 2,
            "mpi_implementation": self.implementation,
            "ssh_port": port,
            "env": ENV,
            "secrets": {"TOKEN": "hub/token"},
        }
        return job(prototype, **defaults | params)

    def start(self, container, host="127.0.0.1", **env):
        words = [as_kubelet(word) for word in container["command"] + container.get("args", [])]
        moves = {"/forestage/ssh": "ssh", "/etc/mpi": "mpi", "/dev/termination-log": "message"}
        for fixed, name in moves.items():
            words[2] = words[2].replace(fixed, f"{self.folder}/{name}")
        for index, address in enumerate(HOSTS):
            words[2] = words[2].replace(f"mnist-node-0-{index}.mnist", address)
        image = {
            "PATH": self.path,
            "HOME": str(self.folder),
            "TMPDIR": f"{self.folder}/tmp",
            "IMAGE_SETTING": "kept",
        }
        node = {
            "ADDRESS": host,
            "FORESTAGE_POD_IP": "127.0.0.1",
            "REPORTS": f"{self.folder}/reports",
            "TOKEN": SECRET,
        }
        process = subprocess.Popen(
            words,
            env=image | node | env_of(container) | env,
            cwd=self.folder / "workdir",
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def ranks(self):
        return [json.loads(path.read_text()) for path in (self.folder / "reports").iterdir()]

    def check_ranks(self):
        ranks = self.ranks()
        assert sorted(rank["env"]["ADDRESS"] for rank in ranks) == sorted(HOSTS * 2)
        for rank in ranks:
            assert rank["args"] == AWKWARD
            assert rank["cwd"] == str(self.folder / "workdir")
            assert self.path in rank["env"]["PATH"]
            wanted = ENV | {"TOKEN": SECRET, "IMAGE_SETTING": "kept"}
            assert {name: rank["env"].get(name) for name in wanted} == wanted


@pytest.fixture
def pods(request, tmp_path_factory):
    made = Pods(tmp_path_factory.mktemp("mpi"), getattr(request, "param", INSTALLATIONS[0]))
    yield made
    for process in made.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


every_mpi = pytest.mark.parametrize("pods", INSTALLATIONS, indirect=True, ids=lambda text: text.split("=")[0])


@every_mpi
def test_ranks_get_the_command_as_typed_and_their_workers_environment(pods):
    pods.with_ssh()
    manifest = pods.job("mpijob")
    launcher = pods.start(trainer(manifest, "Launcher"))
    workers = [pods.start(trainer(manifest), host) for host in HOSTS]
    assert launcher.wait(100) == 0
    pods.check_ranks()
    assert {rank["env"]["FORESTAGE_DATA"] for rank in pods.ranks()} == {"/forestage/data"}
    sessions = list((pods.folder / "tmp").glob("*/session"))
    assert len(sessions) == 2
    assert not any("hunter2" in session.read_text() for session in sessions)
    for worker in workers:
        worker.terminate()
        assert worker.wait(30) == 143


@every_mpi
@pytest.mark.slow
def test_v1_launches_through_the_operators_exec_script(pods):
    # kubectl's answers while a worker is not yet placed, and while it prefetches.
    not_ready = "".join(
        f"mkdir {pods.folder}/$1-{number} 2>/dev/null && echo '{answer}' >&2 && exit 1\n"
        for number, answer in enumerate(
            [
                "Error from server (BadRequest): pod mnist-worker-0 does not have a host assigned",
                'error: unable to upgrade connection: container not found ("trainer")',
            ]
        )
    )
    write_program(
        pods.folder / "mpi/kubexec.sh", not_ready + 'export ADDRESS=$1; shift; exec /bin/sh -c "$*"'
    )
    assert pods.start(trainer(pods.job("mpijob", mpi_version="v1"), "Launcher")).wait(100) == 0
    pods.check_ranks()


@every_mpi
@pytest.mark.slow
def test_every_pod_of_a_trainjob_ends_when_mpirun_does(pods):
    pods.with_ssh()
    node = trainer(pods.job("trainjob", framework="mpi"))
    started = [pods.start(node, host, JOB_COMPLETION_INDEX=str(index)) for index, host in enumerate(HOSTS)]
    assert [process.wait(100) for process in started] == [0, 0]
    pods.check_ranks()


@pytest.mark.slow
def test_a_failing_rank_fails_the_first_pod_of_a_trainjob(pods):
    pods.with_ssh()
    node = trainer(pods.job("trainjob", framework="mpi", workers=1, ranks_per_worker=1, env={"STATUS": 7}))
    assert pods.start(node, HOSTS[0], JOB_COMPLETION_INDEX="0").wait(100) == 7


@pytest.mark.parametrize(
    ("params", "programs", "said"),
    [
        ({}, [], "the image has no mpirun on its PATH"),
        ({"mpi_implementation": "OpenMPI"}, ["mpirun"], "Set mpi_implementation=MPICH"),
        ({}, ["mpirun"], "the image has no ssh"),
    ],
)
def test_an_unfit_image_fails_before_the_prefetch_and_says_why(pods, params, programs, said):
    manifest = pods.job("mpijob", **params)
    check = manifest["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["initContainers"][0]
    image = pods.folder / "image"
    image.mkdir()
    (image / "mktemp").symlink_to(shutil.which("mktemp"))
    for program in programs:
        (image / program).symlink_to(pods.folder / "bin" / program)
    (pods.folder / "message").touch()
    assert pods.start(check, PATH=str(image)).wait(30) == 1
    assert said in (pods.folder / "message").read_text()
