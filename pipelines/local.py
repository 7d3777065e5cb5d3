"""Runs a ready pipeline on this machine, showing its steps' lines and none of kfp's."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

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
        env = base_environment() | {MARK_LINES: "1"}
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
            try:
                self._ended.wait()
            except KeyboardInterrupt:
                log.info("That goes on in the background.")
                raise

    def _relay(self) -> None:
        """Steps write to this pipe too, so it ends only once all of them have."""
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
        self._ended.set()
