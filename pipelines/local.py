"""Runs a ready pipeline on this machine, showing its steps' lines and none of kfp's."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from forestage.errors import ForestageError
from forestage.jobs.local.container import base_environment
from forestage.pipelines import DEFAULT_PARALLELISM
from forestage.progress import log
from forestage.steps.runtime import ERROR_MARK, LINE_MARK, MARK_LINES


class LocalRun:
    def __init__(
        self,
        pipeline: str,
        arguments: Mapping[str, Any],
        *,
        templates: str | os.PathLike[str] | None = None,
        parallelism: int = DEFAULT_PARALLELISM,
    ) -> None:
        """Starts the run."""
        self.run_id = str(uuid.uuid4())
        self._errors: list[str] = []
        self._kfp_lines: deque[str] = deque(maxlen=40)
        self._cancelled = False
        self._ended = threading.Event()
        order = {"pipeline": pipeline, "arguments": dict(arguments), "run_id": self.run_id}
        order_line = json.dumps(
            order | {"templates": templates and os.fspath(templates), "parallelism": parallelism}
        )
        self._scratch = Path(tempfile.mkdtemp(prefix="forestage-"))
        env = base_environment() | {MARK_LINES: "1", "TMPDIR": str(self._scratch)}
        env.pop("KFP_POD_NAME", None)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "forestage.pipelines.local_main"],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        print(order_line, file=self._process.stdin, flush=True)
        threading.Thread(target=self._relay, daemon=True).start()

    @property
    def state(self) -> str:
        """In the words of KFP's API."""
        if not self._ended.is_set():
            return "RUNNING"
        return "CANCELED" if self._cancelled else "FAILED" if self._process.returncode else "SUCCEEDED"

    def wait(self, timeout: float | None = None) -> None:
        """Raises the cause if the run fails. Ctrl-C cancels it."""
        try:
            if not self._ended.wait(timeout):
                raise TimeoutError(f"The run is still going after {timeout} s.")
        except KeyboardInterrupt:
            self.cancel()
            raise
        if self._cancelled:
            raise ForestageError("The run was cancelled.")
        if self._process.returncode:
            raise ForestageError("\n".join(self._errors or ["The pipeline failed:", *self._kfp_lines]))

    def cancel(self) -> None:
        """Returns once the agents have saved what the trainers wrote, and no process is left."""
        if not self._ended.is_set():
            self._cancelled = True
            log.info("Stopping, and saving what the trainers have written.")
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)
            self._ended.wait()

    def _relay(self) -> None:
        assert self._process.stdout
        failed = False
        with self._process:
            for line in self._process.stdout:
                text = line.rstrip("\n")
                if LINE_MARK in text:
                    log.info(text.partition(LINE_MARK)[2])
                elif ERROR_MARK in text:
                    # Only the first step to fail tells the cause: the exit handler may meet it too.
                    if not failed:
                        self._errors.append(text.partition(ERROR_MARK)[2])
                elif text.strip():
                    failed = bool(self._errors)
                    self._kfp_lines.append(text)
            self._process.wait()
        while self._steps_remain():
            time.sleep(0.05)
        self._remove_scratch()
        self._ended.set()

    def _steps_remain(self) -> bool:
        for process in psutil.process_iter(["status"]):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if (
                    os.getpgid(process.pid) == self._process.pid
                    and process.info["status"] != psutil.STATUS_ZOMBIE
                ):
                    return True
        return False

    def _remove_scratch(self) -> None:
        # A job leaves its folder behind only if that holds files which are not in the bucket.
        if not any(self._scratch.glob("forestage-job-*")):
            shutil.rmtree(self._scratch, ignore_errors=True)
