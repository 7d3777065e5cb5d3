"""The programs of a test pod: `python actors.py agent|trainer|pause ...`. Trainers print what they used."""

import json
import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

MIB = 2**20


def work(cpu_seconds, mebibytes=0):
    with open(f"written-{os.getpid()}", "wb") as file:
        file.write(b"x" * mebibytes * MIB)
    while time.process_time() < cpu_seconds:
        sum(range(10_000))


def forked(*amounts, orphan=False):
    if pid := os.fork():
        return pid
    if not orphan or not os.fork():
        work(*amounts)
    os._exit(0)


def send(address, mebibytes):
    with socket.create_connection((address, 5000)) as connection:
        connection.sendall(bytes(mebibytes * MIB))
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def trainer(peer=""):
    """2.4 s of CPU and 40 MiB written, mostly by others than itself, and it exits in mid-stride."""
    if peer:
        send(peer, 30)
    ended, alive = os.pipe()
    os.waitpid(forked(0.6, 8, orphan=True), 0)
    os.waitpid(forked(0.4, 8), 0)
    for _ in range(16):
        os.waitpid(forked(0.025, 1), 0)
    os.close(alive)
    os.read(ended, 1)
    work(1.0, 8)
    os._exit(0)


def launcher():
    """As a local mpiexec does, runs another replica's trainer beside this replica's."""
    command, uid = [sys.executable, __file__, "trainer"], os.environ["FORESTAGE_POD_UID"]
    with subprocess.Popen(command, env={**os.environ, "FORESTAGE_POD_UID": f"{uid}0"}):
        subprocess.run(command, check=True)
    time.sleep(0.3)


def agent(options):
    """Does some work of its own during training, and stops when its input ends."""
    from forestage.storage.uri import Uri
    from forestage.usage.sampler import Sampler

    options = json.loads(options)
    peer = options.pop("peer", "")
    sampler = Sampler(Uri("b", "run"), attempt=1, replica="worker-0", pod_name="job-worker-0", **options)
    sampler.start()
    sampler.mark("prefetch_started")
    if peer:
        send(peer, 20)
    sampler.prefetched(SimpleNamespace(files=4, bytes=400, fetched_files=1, fetched_bytes=100, requests=1))
    sampler.mark("prefetch_ended")
    print("ready", flush=True)
    os.waitpid(forked(0.5, 16), 0)
    if peer:
        send(peer, 10)
        sampler.uploaded(1, 10 * MIB)
    sys.stdin.read()
    sampler.mark("flush_started")
    sampler.mark("flush_ended")
    sampler.stop()


def pause():
    print("ready", flush=True)
    while True:
        try:
            os.wait()
        except ChildProcessError:
            time.sleep(0.02)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
