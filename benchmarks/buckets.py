"""Where the data lives: the local model of GCS, or a folder in a real bucket."""

import base64
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import psutil
import requests

from benchmarks import install
from benchmarks.datasets import Dataset, pool
from forestage.emulator.certificate import make_certificate
from forestage.progress import log
from forestage.storage.uri import Uri

# When the model's objects were written. A changed one is an hour newer.
MODEL_TIME = 1_700_000_000


class Storage(Protocol):
    endpoint: str
    """Empty for GCS itself."""
    certificate: str
    data: Uri
    uploads: Uri
    packs: Uri

    def place(self, dataset: Dataset, *, only_changing: bool = False) -> None: ...
    def listing(self, folder: Uri) -> dict[str, tuple[int, int]]: ...
    def clear(self, folder: Uri) -> None: ...
    def counters(self) -> dict[str, float]: ...


class Model:
    data, uploads, packs = Uri("data", "bench"), Uri("uploads", "bench"), Uri("kept", "bench")

    def __init__(self, endpoint: str, certificate: Path, pid: int) -> None:
        self.endpoint = endpoint
        self.certificate = str(certificate)
        self._process = psutil.Process(pid)

    def place(self, dataset: Dataset, *, only_changing: bool = False) -> None:
        folder = self.data / dataset.folder
        items = dataset.items(only_changing=only_changing)
        lines = "".join(f"{folder.name}/{item.name} {item.offset} {item.size}\n" for item in items)
        self._control("add", lines, bucket=folder.bucket, time=MODEL_TIME + 3600 * dataset.changed)

    def listing(self, folder: Uri) -> dict[str, tuple[int, int]]:
        rows = map(str.split, self._control("list", bucket=folder.bucket).text.splitlines())
        return {name.removeprefix(f"{folder.name}/"): (int(size), int(crc)) for name, size, crc in rows}

    def clear(self, folder: Uri) -> None:
        self._control("clear", bucket=folder.bucket)

    def cap_reads(self, per_second: int) -> None:
        self._control("cap", reads=per_second)

    def counters(self) -> dict[str, float]:
        times = self._process.cpu_times()
        return {**self._control("counters").json(), "server_cpu_seconds": times.user + times.system}

    def _control(self, command: str, body: str = "", **query: str | int) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            return session.post(
                f"{self.endpoint}/control/{command}", body, params=query, verify=self.certificate
            )


@contextmanager
def model(scratch: Path) -> Iterator[Model]:
    certificate, key, pool_file = (scratch / name for name in ("certificate.pem", "key.pem", "pool"))
    make_certificate(certificate, key)
    pool_file.write_bytes(pool())
    command = [install.model_server(), f"-certificate={certificate}", f"-key={key}", f"-pool={pool_file}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        yield Model(server.stdout.readline().strip(), certificate, server.pid)


class RealBucket:
    """Filled and checked with Google's client, so that forestage is not its own judge."""

    certificate = ""

    def __init__(self, root: Uri, scratch: Path) -> None:
        from google.cloud import storage

        self.endpoint = os.environ.get("STORAGE_EMULATOR_HOST", "")
        self.data, self.uploads, self.packs = root / "data", root / "uploads", root / "packs"
        self._scratch = scratch / "to-place"
        self._bucket = storage.Client(project="unused").bucket(root.bucket)

    def place(self, dataset: Dataset, *, only_changing: bool = False) -> None:
        from google.cloud.storage.transfer_manager import THREAD, upload_many_from_filenames

        dataset.write(self._scratch, only_changing=only_changing)
        upload_many_from_filenames(
            self._bucket,
            [item.name for item in dataset.items(only_changing=only_changing)],
            str(self._scratch),
            f"{(self.data / dataset.folder).name}/",
            raise_exception=True,
            worker_type=THREAD,
            max_workers=64,
        )
        shutil.rmtree(self._scratch)

    def listing(self, folder: Uri) -> dict[str, tuple[int, int]]:
        prefix = f"{folder.name}/"
        return {
            blob.name.removeprefix(prefix): (blob.size, int.from_bytes(base64.b64decode(blob.crc32c)))
            for blob in self._bucket.list_blobs(prefix=prefix)
        }

    def clear(self, folder: Uri) -> None:
        from forestage.storage.bulk import delete_objects

        delete_objects([folder / name for name in self.listing(folder)])

    def counters(self) -> dict[str, float]:
        return {}


@contextmanager
def real_bucket(folder: Uri, scratch: Path) -> Iterator[RealBucket]:
    """Works in a new folder inside `folder`, and deletes that and nothing else."""
    from forestage.storage.client import Client

    root = folder / f"forestage-bench-{secrets.token_hex(6)}"
    Client().check_writable(root)
    log.info(f"working in {root}")
    bucket = RealBucket(root, scratch)
    try:
        yield bucket
    finally:
        bucket.clear(root)
