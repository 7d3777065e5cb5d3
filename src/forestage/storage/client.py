"""Single calls to GCS. For many objects at once, see `bulk`."""

import os
from collections.abc import Iterator

from forestage.storage import api
from forestage.storage.credentials import default_credentials
from forestage.storage.endpoint import Endpoint
from forestage.storage.engine import Engine
from forestage.storage.messages import Operation, T
from forestage.storage.objects import ObjectInfo
from forestage.storage.uri import OWN_FOLDER, Uri


class Client:
    """Safe to share between threads. Calls are retried, and their bytes checked by crc32c."""

    def __init__(self, *, retry_seconds: float | None = None) -> None:
        self._endpoint = Endpoint.from_environment(retry_seconds)
        self._credentials = default_credentials()
        self._idle_engines: list[Engine] = []

    def read(self, uri: Uri) -> bytes:
        return self._run(api.read(uri))

    def write(
        self, uri: Uri, data: bytes, *, if_generation: int | None = None, content_type: str = api.BINARY
    ) -> ObjectInfo:
        """With `if_generation`, raises Conflict unless that is the present one. 0 stands for no object."""
        return self._run(api.write(uri, data, if_generation, content_type))

    def stat(self, uri: Uri) -> ObjectInfo | None:
        return self._run(api.stat(uri))

    def list(self, folder: Uri) -> Iterator[ObjectInfo]:
        """Every object under a folder, at any depth, in name order."""
        token = ""
        while True:
            objects, token = self._run(api.list_page(folder, pageToken=token))
            yield from objects
            if not token:
                return

    def delete(self, uri: Uri) -> None:
        self._run(api.delete(uri))

    def check_writable(self, folder: Uri) -> None:
        """Writes an object and deletes it, since overwriting takes both permissions."""
        probe = folder / OWN_FOLDER / f"probe-{os.urandom(8).hex()}"
        self.write(probe, b"")
        self.delete(probe)

    def _run(self, operation: Operation[T]) -> T:
        try:
            engine = self._idle_engines.pop()
        except IndexError:
            engine = Engine(self._endpoint, self._credentials)
        try:
            return engine.run(operation)
        finally:
            if engine.is_idle:
                self._idle_engines.append(engine)
            else:
                engine.close()
