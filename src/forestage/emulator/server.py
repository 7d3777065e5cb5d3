"""The running server, and direct access to its buckets for the program that started it."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
import threading
from itertools import takewhile
from typing import Any, Self

from forestage.emulator.api import Api
from forestage.emulator.connection import Connection
from forestage.emulator.faults import Faults
from forestage.emulator.messages import Call
from forestage.emulator.store import WRITABLE_FIELDS, Bucket, Store

_BACKLOG = 4096


class Emulator:
    """Serves from a thread while its `with` block lasts.

    `tls` is the paths of a certificate and of its key.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        tls: tuple[str | os.PathLike[str], str | os.PathLike[str]] | None = None,
        log_requests: bool = True,
    ) -> None:
        self.host = host
        self.port = port
        self.requests: list[Call] = []
        self.connections = 0
        self._log_requests = log_requests
        self._tls = None
        if tls:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(*tls)
        self._scheme = "https" if tls else "http"
        self._store = Store()
        self._api = Api(self._store, Faults())

    @property
    def url(self) -> str:
        return f"{self._scheme}://{self.host}:{self.port}"

    @property
    def faults(self) -> Faults:
        return self._api.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        # Open connections hold the object, so it is changed in place.
        for name in Faults.__slots__:
            setattr(self._api.faults, name, getattr(faults, name))

    def create_bucket(
        self, name: str, *, versioning: bool = False, requester_pays: bool = False, retention: bool = False
    ) -> None:
        with self._store.lock:
            bucket = self._store.buckets.setdefault(name, Bucket(name))
            bucket.versioning, bucket.requester_pays, bucket.retention = versioning, requester_pays, retention

    def put(self, bucket: str, name: str, data: bytes, *, composite: bool = False, **metadata: Any) -> int:
        """Stores an object and returns its generation. Fields are named like `content_encoding`."""
        fields = {
            re.sub("_(.)", lambda match: match[1].upper(), key): value for key, value in metadata.items()
        }
        if unknown := fields.keys() - WRITABLE_FIELDS:
            raise TypeError(f"objects have no field {min(unknown)}; they have {', '.join(WRITABLE_FIELDS)}")
        with self._store.lock:
            return self._store.put(bucket, name, bytes(data), fields, int(composite)).generation

    def get(self, bucket: str, name: str) -> bytes:
        """The stored bytes. KeyError if there is no such object."""
        return self._store.buckets[bucket].live[name].data

    def stat(self, bucket: str, name: str) -> dict[str, Any]:
        """The object's metadata, as the JSON API gives it."""
        return dict(self._store.buckets[bucket].live[name].resource)

    def names(self, bucket: str, prefix: str = "") -> list[str]:
        with self._store.lock:
            names = self._store.buckets[bucket].names_from(prefix)
            return list(takewhile(lambda name: name.startswith(prefix), names))

    def delete(self, bucket: str, name: str) -> None:
        with self._store.lock:
            self._store.bucket(bucket).remove(name)

    def calls(self, *kinds: str) -> list[Call]:
        """The logged requests of these kinds."""
        return [call for call in list(self.requests) if call.kind in kinds]

    def forget_uploads(self) -> None:
        """Ends every resumable upload, as GCS does after a week."""
        with self._store.lock:
            self._api.writes.sessions.clear()

    def __enter__(self) -> Self:
        listener = socket.create_server((self.host, self.port), backlog=_BACKLOG)
        # Accepted connections inherit this.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(listener,), name="gcs-emulator", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(
            self._accept, sock=listener, ssl=self._tls, backlog=_BACKLOG, limit=1 << 20
        )
        await self._stopping.wait()
        server.close()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        # Python 3.11 logs a traceback for a connection that ends as cancelled.
        with contextlib.suppress(asyncio.CancelledError):
            await Connection(self._api, self._record, reader, writer).serve()

    def _record(self, call: Call) -> None:
        if self._log_requests:
            self.requests.append(call)
