"""Finding and ending the processes of a local job.

Launchers such as mpiexec give their children sessions of their own, and a child may outlive its parent. So a
job's processes are recognised by a mark in their environment, which all of them inherit.
"""

import contextlib
import subprocess
import sys
import time

import psutil

MARK = "FORESTAGE_LOCAL_PROCESS"
TRAINER_GRACE_SECONDS = 5


def _marked(prefix: str) -> list[psutil.Process]:
    everything = list(psutil.process_iter(["environ", "ppid"]))
    found = {process.pid: process for process in everything if _mark_of(process).startswith(prefix)}
    # A child that cleared its environment still has its parent.
    while more := {p.pid: p for p in everything if p.info["ppid"] in found and p.pid not in found}:
        found |= more
    return list(found.values())


def _mark_of(process: psutil.Process) -> str:
    return str((process.info["environ"] or {}).get(MARK, ""))


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end_marked(prefix: str, grace: float) -> None:
    """SIGTERM, and SIGKILL for what is left after `grace` seconds."""
    processes = _marked(prefix)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while time.monotonic() < deadline and any(map(_running, processes)):
        time.sleep(0.02)
    for process in filter(_running, processes + _marked(prefix)):
        with contextlib.suppress(psutil.Error):
            process.kill()


def start_watchdog(job_mark: str, agent_grace: float) -> subprocess.Popen[bytes]:
    """A process that ends the job when its standard input closes, as it does if this process is killed."""
    return subprocess.Popen(
        [sys.executable, "-m", __name__, job_mark, str(agent_grace)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


if __name__ == "__main__":
    if not sys.stdin.read():
        end_marked(f"{sys.argv[1]}/trainer/", TRAINER_GRACE_SECONDS)
        end_marked(f"{sys.argv[1]}/agent/", float(sys.argv[2]))
