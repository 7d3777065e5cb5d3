"""A collection's changes as they happen, across disconnects and expired versions."""

import contextlib
import json
import threading
from collections.abc import Callable

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, ApiError, Object
from forestage.jobs.kube.streams import LineReader
from forestage.progress import log

# The server ends each watch after this long, so a longer silence means a dead connection.
_SECONDS_PER_WATCH = 60
_LONGEST_PAUSE = 5.0


class Watch:
    """Calls `on_change(object, present)` once for each newer version, one call at a time."""

    def __init__(
        self,
        api: Api,
        collection: Object,
        selector: dict[str, str],
        on_change: Callable[[Object, bool], None],
    ) -> None:
        self.failure = ""
        """Why a change could not be taken in. The caller's picture is wrong from then on."""
        self._api = api
        self._path = api.path(collection, named=False)
        self._selector = selector
        self._on_change = on_change
        self._reader = LineReader(api, self._path)
        self._known: dict[str, Object] = {}
        self._version = 0
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def start(self, known: Object | None = None) -> None:
        """`known` is reported as gone if the first listing lacks it."""
        self._known = {known["metadata"]["uid"]: known} if known else {}
        self._list()
        threading.Thread(target=self._run, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._reader.interrupt()

    def catch_up(self) -> None:
        """Reports all changes up to now, if the server answers. Any thread may call it."""
        with contextlib.suppress(ForestageError):
            self._list()

    def _list(self) -> None:
        listing = self._api.call("GET", self._path, self._selector)
        with self._lock:
            if self._advance(listing):
                listed = {item["metadata"]["uid"]: item for item in listing["items"] or []}
                for uid, item in listed.items():
                    if self._known.get(uid) != item:
                        self._report(item, True)
                for uid, item in self._known.items():
                    if uid not in listed:
                        self._report(item, False)
                self._known = listed

    def _run(self) -> None:
        pause, expired = 0.0, False
        while not self._stopped.wait(pause):
            before = self._version
            try:
                if expired:
                    self._list()
                    expired = False
                self._follow()
            except Exception as error:  # Without this thread the job would hold its GPUs for ever.
                # Listing again cures 410 Gone, and also a server that lags behind our version.
                expired = expired or isinstance(error, ApiError)
                log.debug(f"watching {self._path}: {error}")
            pause = 0.05 if self._version != before else min(2 * pause + 0.05, _LONGEST_PAUSE)

    def _follow(self) -> None:
        query: dict[str, str | int] = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": _SECONDS_PER_WATCH,
        }
        for line in self._reader.open(query, idle=_SECONDS_PER_WATCH + 10):
            if self._stopped.is_set():
                return
            event = json.loads(line)
            item = event["object"]
            if event["type"] == "ERROR":
                raise ApiError(item["code"], item["message"])
            with self._lock:
                if self._advance(item) and event["type"] != "BOOKMARK":
                    present = event["type"] != "DELETED"
                    self._known[item["metadata"]["uid"]] = item
                    if not present:
                        del self._known[item["metadata"]["uid"]]
                    self._report(item, present)

    def _report(self, item: Object, present: bool) -> None:
        try:
            self._on_change(item, present)
        except Exception as error:
            self.failure = f"{item['metadata']['name']}: {error!r}"

    def _advance(self, versioned: Object) -> bool:
        """Whether this is news. A listing can overtake the watch, and the other way round."""
        version = int(versioned["metadata"]["resourceVersion"])
        news = version > self._version
        self._version = max(version, self._version)
        return news
