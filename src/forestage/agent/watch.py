"""What only events tell about the output folder: that it changed, and how and when a file was finished."""

import os
import select
import sys
import threading
import time
from pathlib import Path

from inotify_simple import Event, INotify, flags

from forestage.progress import log
from forestage.results.trees import parents

_EVENTS = flags.CREATE | flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
_REMEMBER_SECONDS = 60


class Watch:
    """Without inotify it knows nothing, and the agent goes by scans and file times alone."""

    def __init__(self, output: Path) -> None:
        self.stirred = True
        """Set by every event, for the reader to clear."""
        self._output = output
        self._folders: dict[int, str] = {}
        self._closed: dict[str, float] = {}
        self._renamed: dict[str, float] = {}
        self._lock = threading.Lock()
        self._inotify = None
        try:
            if sys.platform == "linux":
                self._inotify = INotify()
        except OSError as error:
            log.info(f"The output folder is scanned but not watched: {error}")
        if self._inotify:
            self._add("")
            threading.Thread(target=self._listen, name="watch", daemon=True).start()

    def catch_up(self) -> None:
        with self._lock:
            for event in self._inotify.read(timeout=0) if self._inotify else ():
                self._note(event)

    def closed_at(self, path: str) -> float:
        """When a writer last let go of the file, by closing it or by dying. 0 if that was long ago."""
        return self._closed.get(path, 0)

    def renamed_at(self, path: str) -> float:
        """When the file, or a folder around it, was renamed into place. 0 if it was written since."""
        if not self._renamed:
            return 0
        renamed = max(self._renamed.get(name, 0) for name in (path, *parents(path)))
        return renamed if renamed >= self.closed_at(path) else 0

    def forget_old(self) -> None:
        limit = time.time() - _REMEMBER_SECONDS
        with self._lock:
            self._closed = {path: when for path, when in self._closed.items() if when > limit}
            self._renamed = {path: when for path, when in self._renamed.items() if when > limit}

    def _listen(self) -> None:
        assert self._inotify
        waiting = select.poll()
        waiting.register(self._inotify, select.POLLIN)
        while self._folders and waiting.poll():
            self.catch_up()
            time.sleep(0.02)
        with self._lock:
            self._inotify.close()
            self._inotify = None

    def _note(self, event: Event) -> None:
        self.stirred = True
        if event.mask & flags.IGNORED:
            self._folders.pop(event.wd, None)
        if event.wd not in self._folders:
            return
        path = self._folders[event.wd] + event.name
        if event.mask & flags.CLOSE_WRITE:
            self._closed[path] = time.time()
        elif event.mask & flags.MOVED_TO:
            self._renamed[path] = time.time()
        else:
            self._renamed.pop(path, None)
        if event.mask & flags.ISDIR and event.mask & (flags.CREATE | flags.MOVED_TO):
            self._add(path)

    def _add(self, top: str) -> None:
        assert self._inotify
        for folder, _, _ in os.walk(self._output / top):
            try:
                descriptor = self._inotify.add_watch(folder, _EVENTS | flags.ONLYDIR | flags.DONT_FOLLOW)
            except OSError:
                continue
            self._folders[descriptor] = f"{folder}/"[len(str(self._output)) + 1 :]
