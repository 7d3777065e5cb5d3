"""What all steps share: logging, clean errors, the choice of backend, and reading their inputs."""

import contextlib
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from forestage.errors import ForestageError
from forestage.progress import log, log_to_stderr

if TYPE_CHECKING:
    from forestage.jobs.backend import Backend

MARK_LINES = "FORESTAGE_MARK_LINES"
"""Set by the local runner, which picks marked lines out of kfp's own output."""
LINE_MARK, ERROR_MARK = "\x02", "\x15"
ARGO_NODE_NAME = "FORESTAGE_ARGO_NODE_NAME"


class _MarkingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        mark = ERROR_MARK if record.levelno >= logging.CRITICAL else LINE_MARK
        return "\n".join(mark + line for line in record.getMessage().split("\n"))


def on_cluster() -> bool:
    """KFP's backend sets this in each step's pod. A notebook's pod, where kfp.local may run, lacks it."""
    return "KFP_POD_NAME" in os.environ


def is_automatic_retry() -> bool:
    """Argo numbers a step's tries, as in `executor(1)`. A person's retry of the run starts from 0 again."""
    return bool(re.search(r"\([1-9]\d*\)$", os.environ.get(ARGO_NODE_NAME, "")))


@contextlib.contextmanager
def running_step() -> Iterator[None]:
    log_to_stderr()
    marked = MARK_LINES in os.environ
    if marked:
        log.handlers[0].setFormatter(_MarkingFormatter())
    if not on_cluster():
        # On a cluster SIGTERM leaves the job to its lease, so that a retried step can attach to it.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (ForestageError, OSError) as error:
        log.critical(str(error) if marked else f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def backend_for(namespace: str) -> "Backend":
    if on_cluster():
        from forestage.jobs.kube.backend import KubernetesBackend

        return KubernetesBackend(namespace)
    from forestage.jobs.local.backend import LocalBackend

    return LocalBackend()


def wants_best_cache(params: Mapping[str, Any]) -> bool:
    return str(params.get("cache")).lower() == "auto"


def refuse_placeholders(inputs: Mapping[str, Any]) -> None:
    for name, value in inputs.items():
        if "{{$." in str(value):
            raise ForestageError(
                f"`{name}` still holds a KFP placeholder: {value}. KFP 2.5 or later fills one in only "
                "where it is an input's whole value, not inside a longer text, a list or a dict."
            )
