"""A small client for the ready pipelines."""

import itertools
import logging
import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from forestage.client.arguments import pipeline_arguments, with_code_shipped
from forestage.client.run import Run
from forestage.client.server import PipelineVersion, Server, ServerRun, calling
from forestage.errors import ForestageError
from forestage.pipelines import DEFAULT_PARALLELISM
from forestage.pipelines.local import LocalRun
from forestage.progress import log, log_to_stderr


class Client:
    def __init__(
        self,
        kfp_client: Any = None,
        *,
        forestage_image: str = "",
        namespace: str = "",
        experiment: str = "forestage",
        local: bool = False,
        templates: str | os.PathLike[str] | None = None,
    ) -> None:
        """
        Args:
            kfp_client: A kfp.Client that is logged in. By default `kfp.Client()`, as in a Kubeflow notebook.
            forestage_image: The image built from forestage's Dockerfile. By default $FORESTAGE_IMAGE.
            namespace: The Kubeflow profile. By default the kfp.Client's.
            experiment: Where runs are filed. It is created if need be.
            local: Run on this machine instead. No server is contacted.
            templates: A folder with your own prototypes/, clouds/ and lib/.
        """
        self._kfp_client = kfp_client
        self._image = forestage_image
        self._namespace = namespace
        self._experiment = experiment
        self._local = local
        self._templates = templates
        self._local_runs: list[Run] = []
        # kfp gives the root logger a handler that shows only warnings, so having one proves nothing.
        if log.level == logging.NOTSET and not log.isEnabledFor(logging.INFO):
            log_to_stderr()

    def upload(self, pipeline: Any, *, parallelism: int = DEFAULT_PARALLELISM) -> PipelineVersion:
        """Uploads a ready pipeline by name, or one of your own. An unchanged one gets no new version."""
        from forestage.pipelines.ready import to_yaml

        built = self._build(pipeline, parallelism) if isinstance(pipeline, str) else pipeline
        return self._server().upload(built.name, to_yaml(built), built.description or "")

    def run(
        self,
        pipeline: str,
        *,
        data: str | Run | None = None,
        results: str,
        command: str | Sequence[str],
        image: str | None = None,
        workers: int | None = None,
        gpus: int | None = None,
        code: str | os.PathLike[str] | None = None,
        inputs: Mapping[str, str | Run] | None = None,
        same_data_as: str | Run | None = None,
        parallelism: int = DEFAULT_PARALLELISM,
        **parameters: Any,
    ) -> Run:
        """Starts `mpi`, `tfjob`, `pytorch` or `sweep`, and returns at once.

        Args:
            data: The gs:// folder to train on, a pinned manifest, or an earlier run for its results.
            results: The gs:// folder under which the job gets one of its own.
            command: The trainer's command line.
            image: The trainer's image.
            workers: How many pods train.
            gpus: GPUs for each.
            code: A local folder to ship. It is the trainer's working directory.
            inputs: Further datasets by name, each pinned, each in $FORESTAGE_INPUT_<NAME>.
            same_data_as: An earlier job, whose pinned `data` and `inputs` this run reads.
            parallelism: How many of a sweep's trials run at once.
            parameters: Any other input of the pipeline, or job parameter.
        """
        named = {"data": data, "results": results, "command": command, "image": image, "workers": workers}
        named |= {"gpus": gpus, "code": code, "inputs": inputs, "same_data_as": same_data_as}  # type: ignore[dict-item]
        if self._local:
            return self._run_locally(pipeline, parallelism, named | parameters)

        from forestage.pipelines.ready import check_arguments

        arguments = pipeline_arguments(named | parameters)
        built = self._build(pipeline, parallelism)
        check_arguments(pipeline, built, arguments | {"code": ""}, self._templates)
        version = self.upload(built)
        return self._run_version(version.pipeline_id, version.version_id, pipeline, arguments)

    def get(self, run_id: str) -> Run:
        for run in self._local_runs:
            if run.id == run_id:
                return run
        return self._server_run(self._server().get(run_id))

    def runs(self, limit: int = 20) -> list[Run]:
        """The experiment's runs, the newest first. Locally, those that this client started."""
        if self._local:
            return self._local_runs[::-1][:limit]
        return [
            self._server_run(run) for run in itertools.islice(self._server().runs(self._experiment), limit)
        ]

    def _build(self, pipeline: str, parallelism: int) -> Any:
        from forestage.components import use_image
        from forestage.pipelines.ready import build

        if self._image:
            use_image(self._image)
        return build(pipeline, templates=self._templates, parallelism=parallelism)

    def _server(self) -> Server:
        if self._local:
            raise ForestageError("This client is local, so it has no Kubeflow Pipelines server to ask.")
        if self._kfp_client is None:
            import kfp

            with calling("connect"):
                self._kfp_client = kfp.Client()
        return Server(self._kfp_client, self._namespace)

    def _run_locally(self, pipeline: str, parallelism: int, given: Mapping[str, Any]) -> Run:
        arguments = with_code_shipped(pipeline_arguments(given))
        started = LocalRun(pipeline, arguments, templates=self._templates, parallelism=parallelism)
        again = partial(self._run_locally, pipeline, parallelism)
        self._local_runs.append(
            Run(started.run_id, _run_name(pipeline, arguments), "", arguments, started, again)
        )
        return self._local_runs[-1]

    def _run_version(self, pipeline_id: str, version_id: str, label: str, given: Mapping[str, Any]) -> Run:
        arguments = with_code_shipped(pipeline_arguments(given))
        name = _run_name(label, arguments)
        run = self._server_run(
            self._server().start(pipeline_id, version_id, self._experiment, name, arguments)
        )
        log.info(f"Started {run.name}: {run.link}")
        return run

    def _server_run(self, run: Any) -> Run:
        server, version = self._server(), run.pipeline_version_reference
        arguments = (run.runtime_config.parameters if run.runtime_config else None) or {}

        def again(changed: Mapping[str, Any]) -> Run:
            if version is None:
                raise ForestageError(f"{run.display_name} was not started from an uploaded pipeline version.")
            return self._run_version(version.pipeline_id, version.pipeline_version_id, "repeat", changed)

        link = server.link(f"runs/details/{run.run_id}")
        return Run(run.run_id, run.display_name, link, arguments, ServerRun(server, run.run_id), again)


def _run_name(label: str, arguments: Mapping[str, Any]) -> str:
    return f"{arguments.get('name') or label} {time.strftime('%Y-%m-%d %H:%M:%S')}"
