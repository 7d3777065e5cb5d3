"""Where usage records live, and a writer that never fails or holds up the job that they describe."""

import threading

from forestage.formats import Format
from forestage.progress import log
from forestage.storage.client import Client
from forestage.storage.uri import Uri

EVENTS = Format("usage-events", 1)
SAMPLES = Format("usage-samples", 1)
USAGE_FOLDER = ".forestage/usage"

_PATIENCE_SECONDS = 5.0


class RecordWriter:
    """Keeps one object up to date from a thread. Of the versions that queue up, only the newest is sent."""

    def __init__(self, run: Uri, name: str) -> None:
        self._uri = run / f"{USAGE_FOLDER}/{name}"
        self._client: Client | None = None
        self._lock = threading.Lock()
        self._pending: bytes | None = None
        self._thread: threading.Thread | None = None
        self._stuck: threading.Thread | None = None
        self.failing = False

    def submit(self, data: bytes) -> None:
        with self._lock:
            self._pending = data
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, name="usage-writer", daemon=True)
                self._thread.start()

    def wait(self) -> None:
        """Gives the write a few seconds. An outage costs the caller those once, not at every save."""
        thread = self._thread
        if thread is not None and thread is not self._stuck:
            thread.join(_PATIENCE_SECONDS)
            self._stuck = thread

    def _drain(self) -> None:
        while True:
            with self._lock:
                data, self._pending = self._pending, None
                if data is None:
                    self._thread = None
                    return
            try:
                self._client = self._client or Client()
                self._client.write(self._uri, data, content_type="application/json")
                self.failing = False
            except Exception as error:
                if not self.failing:
                    log.warning(f"The run report will have gaps, as usage could not be saved: {error}")
                self.failing = True
