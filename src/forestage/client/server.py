"""The calls to a Kubeflow Pipelines server, through the user's own kfp.Client."""

import contextlib
import hashlib
import io
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.progress import log


class ServerUnavailable(ForestageError):
    """It may answer a moment later."""


@dataclass(frozen=True)
class PipelineVersion:
    pipeline_id: str
    version_id: str
    is_new: bool
    link: str


@contextlib.contextmanager
def calling(action: str) -> Iterator[None]:
    from kfp_server_api import ApiException
    from urllib3.exceptions import HTTPError

    try:
        # kfp prints links, and stdout is for results.
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except ApiException as error:
        hint = " Check the login and the namespace." if error.status in (401, 403) else ""
        kind = ServerUnavailable if error.status in (429, 502, 503, 504) else ForestageError
        answer = f"{error.status} {error.reason}: {str(error.body or '')[:500]}"
        raise kind(f"Kubeflow Pipelines could not {action}: {answer}{hint}") from None
    except (HTTPError, TimeoutError) as error:
        raise ServerUnavailable(f"Kubeflow Pipelines could not be reached to {action}: {error}") from None


class Server:
    def __init__(self, kfp_client: Any, namespace: str) -> None:
        self._kfp = kfp_client
        self._namespace = namespace or kfp_client.get_user_namespace() or None

    def link(self, page: str) -> str:
        return f"{self._kfp._get_url_prefix().rstrip('/')}/#/{page}"

    def upload(self, name: str, compiled: str, description: str) -> PipelineVersion:
        # The server rewrites a spec, so the description carries the digest of what was sent.
        digest = hashlib.sha256(compiled.encode()).hexdigest()[:12]
        description = f"{description} (content {digest})".strip()
        with calling(f"upload the pipeline {name}"), tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pipeline.yaml")
            path.write_text(compiled, "utf-8")
            pipeline_id = self._kfp.get_pipeline_id(name, namespace=self._namespace)
            is_new = pipeline_id is None
            if is_new:
                created = self._kfp.upload_pipeline(str(path), name, description, namespace=self._namespace)
                pipeline_id = created.pipeline_id
            listed = self._kfp.list_pipeline_versions(pipeline_id, page_size=1, sort_by="created_at desc")
            version = next(iter(listed.pipeline_versions or []), None)
            if version is None or digest not in (version.description or ""):
                is_new = True
                version_name = f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{digest}"
                version = self._kfp.upload_pipeline_version(
                    str(path), version_name, pipeline_id=pipeline_id, description=description
                )
        version_id = version.pipeline_version_id
        link = self.link(f"pipelines/details/{pipeline_id}/version/{version_id}")
        return PipelineVersion(pipeline_id, version_id, is_new, link)

    def start(
        self, pipeline_id: str, version_id: str, experiment: str, name: str, arguments: Mapping[str, Any]
    ) -> Any:
        with calling("start the run"):
            found = self._kfp.create_experiment(experiment, namespace=self._namespace)
            return self._kfp.run_pipeline(
                experiment_id=found.experiment_id,
                job_name=name,
                pipeline_id=pipeline_id,
                version_id=version_id,
                params=dict(arguments),
            )

    def get(self, run_id: str) -> Any:
        with calling(f"read the run {run_id}"):
            return self._kfp.get_run(run_id)

    def terminate(self, run_id: str) -> None:
        with calling(f"terminate the run {run_id}"):
            self._kfp.terminate_run(run_id)

    def runs(self, experiment: str) -> Iterator[Any]:
        """The newest first."""
        with calling(f"find the experiment {experiment}"):
            try:
                found = self._kfp.get_experiment(experiment_name=experiment, namespace=self._namespace)
            except ValueError:
                return
        token = ""
        while True:
            with calling("list runs"):
                page = self._kfp.list_runs(
                    page_token=token,
                    page_size=100,
                    sort_by="created_at desc",
                    experiment_id=found.experiment_id,
                )
            yield from page.runs or []
            if not (token := page.next_page_token):
                return


class ServerRun:
    """A run on the server, with the methods of a local one."""

    _END_STATES = ("SUCCEEDED", "FAILED", "SKIPPED", "CANCELED")
    _OUTAGE_SECONDS = 300

    def __init__(self, server: Server, run_id: str) -> None:
        self.run_id = run_id
        self._server = server
        self._terminated = False

    @property
    def state(self) -> str:
        return self._state_of(self._server.get(self.run_id))

    def cancel(self) -> None:
        try:
            self._server.terminate(self.run_id)
            self._terminated = True
        except ForestageError:
            # The server refuses to terminate a run that has ended, or is being terminated.
            if self.state not in ("CANCELING", *self._END_STATES):
                raise

    def _state_of(self, run: Any) -> str:
        """KFP ends a terminated run as FAILED. Its history shows CANCELING only if that lasted a while."""
        last_two = [status.state for status in run.state_history or []][-2:]
        if run.state == "FAILED" and (self._terminated or "CANCELING" in last_two):
            return "CANCELED"
        return str(run.state or "PENDING")

    def wait(self, timeout: float | None = None) -> None:
        began = answered = time.monotonic()
        told: dict[str, str] = {}
        while True:
            try:
                run = self._server.get(self.run_id)
            except ServerUnavailable:
                if time.monotonic() - answered > self._OUTAGE_SECONDS:
                    raise
            else:
                answered = time.monotonic()
                state = self._state_of(run)
                _tell_changes(run, state, told)
                if state in self._END_STATES:
                    break
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"The run is still going after {timeout} s.")
            time.sleep(min(5, 0.2 + waited / 10))
        if state != "SUCCEEDED":
            detail = f": {run.error.message}" if run.error and run.error.message else "."
            raise ForestageError(f"The run ended as {state}{detail}")


def _tell_changes(run: Any, run_state: str, told: dict[str, str]) -> None:
    tasks = run.run_details.task_details if run.run_details else None
    # The server also lists Argo's own nodes.
    states = {
        task.display_name: task.state
        for task in tasks or []
        if not re.search(r"driver|^executor|^root$", task.display_name or "executor")
    }
    for name, state in {**states, "run": run_state}.items():
        if state and told.get(name) != state:
            told[name] = state
            log.info(f"{name}: {state.lower()}")
