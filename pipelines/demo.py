"""The whole MPI pipeline on this machine, with a real dataset and a real model."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from forestage.emulator import Emulator
from forestage.errors import ForestageError
from forestage.jobs.record import results_of_pipeline_run
from forestage.pipelines.local import LocalRun
from forestage.pipelines.trainers import digits
from forestage.progress import log
from forestage.storage.client import Client
from forestage.storage.uri import Uri

_TRAINERS = {"mpi": "mpi_sgd.py", "tfjob": "tf_mirrored.py", "pytorch": "torch_ddp.py"}
_NEEDS = {"mpi": "mpi4py", "tfjob": "tensorflow", "pytorch": "torch"}
_BUCKET = "demo"


@dataclass(frozen=True)
class Outcome:
    model: Uri
    content: bytes
    accuracy: float
    """Of the model as read back from the bucket, on samples that it was not trained on."""


@contextlib.contextmanager
def _embedded_emulator() -> Iterator[None]:
    with Emulator() as emulator:
        emulator.create_bucket(_BUCKET)
        os.environ["STORAGE_EMULATOR_HOST"] = emulator.url
        log.info(f"Started a GCS emulator at {emulator.url}")
        try:
            yield
        finally:
            del os.environ["STORAGE_EMULATOR_HOST"]


def run_demo(pipeline: str, workers: int, data: str | None, results: str | None) -> Outcome:
    """In the user's own bucket if `data` and `results` are given, else in an emulator."""
    if importlib.util.find_spec(needed := _NEEDS[pipeline]) is None:
        raise ForestageError(f"The {pipeline} demo needs {needed}: {sys.executable} -m pip install {needed}")
    if data and results:
        return _run(pipeline, workers, Uri.parse(data), Uri.parse(results))
    if data or results:
        raise ForestageError(
            "Give both --data and --results to use your own bucket, or neither for the emulator."
        )
    with _embedded_emulator():
        return _run(pipeline, workers, Uri(_BUCKET, "digits"), Uri(_BUCKET, "results"))


def _run(pipeline: str, workers: int, data: Uri, results: Uri) -> Outcome:
    client = Client()
    # A folder that holds anything is used as it is, and never written to.
    if next(iter(client.list(data)), None) is None:
        log.info(f"Storing scikit-learn's handwritten digits in {data}, one object for each.")
        digits.upload_digits(data)
    trainer = Path(str(resources.files("forestage.pipelines.trainers") / _TRAINERS[pipeline]))
    arguments = {"data": str(data), "results": str(results), "workers": workers, "name": "digits"}
    run = LocalRun(pipeline, {**arguments, "command": [sys.executable, str(trainer)]})
    run.wait()
    job = results_of_pipeline_run(results, run.run_id)
    assert job
    content = client.read(job / "model.npz")
    return Outcome(job / "model.npz", content, digits.accuracy(content))
