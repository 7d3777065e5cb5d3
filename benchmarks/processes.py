"""Runs commands side by side, and measures them with all their children."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.25


@dataclass
class Outcome:
    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory: int = 0
    stopped: bool = False
    error: str = ""
    outputs: tuple[str, ...] = ()


def run(commands: list[list[str]], env: dict[str, str], limit: float, watch_memory: bool = False) -> Outcome:
    """The time is until the last command ends. All are killed after `limit` seconds."""
    outcome, ended = Outcome(), threading.Event()
    processes: list[subprocess.Popen[bytes]] = []

    def kill() -> None:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
            if watch_memory:
                outcome.peak_memory = max(outcome.peak_memory, sum(_memory(each.pid) for each in processes))
            if time.monotonic() - started > limit:
                outcome.stopped = True
                kill()

    with contextlib.ExitStack() as stack:
        errors, *outputs = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(len(commands) + 1))
        stack.callback(kill)
        stack.callback(ended.set)
        cpu_before, started = _children_cpu(), time.monotonic()
        for command, output in zip(commands, outputs, strict=True):
            streams = {"stdin": subprocess.DEVNULL, "stdout": output.fileno(), "stderr": errors.fileno()}
            processes.append(subprocess.Popen(command, env=env, process_group=0, **streams))  # type: ignore[call-overload]
        threading.Thread(target=watch, daemon=True).start()
        codes = [process.wait() for process in processes]
        outcome.seconds, outcome.cpu_seconds = time.monotonic() - started, _children_cpu() - cpu_before
        for file in (errors, *outputs):
            file.seek(0)
        outcome.outputs = tuple(output.read().decode(errors="replace").strip() for output in outputs)
        if any(codes) and not outcome.stopped:
            outcome.error = (
                f"exit {max(codes, key=abs)}: {errors.read()[-600:].decode(errors='replace').strip()}"
            )
    return outcome


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _memory(pid: int) -> int:
    """Proportional set size, which counts once the pages that forked processes share."""
    total = 0
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
