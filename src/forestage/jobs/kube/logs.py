"""Containers' logs, passed on as they are written."""

import threading
import time
from collections import Counter, deque
from datetime import UTC, datetime

from forestage.errors import ForestageError
from forestage.jobs.backend import Pod
from forestage.jobs.kube.api import Api, ApiError, Object, reference
from forestage.jobs.kube.pods import AGENT, container_status
from forestage.jobs.kube.streams import LineReader
from forestage.progress import log

FOLLOWED_PER_ROLE = 8
_LAST_LINES = 30
_LONGEST_LINE = 1 << 16
# Following can stall when kubelet rotates the file; a fresh request gets it going.
_IDLE_SECONDS = 60
_TRIES_AFTER_THE_END = 3
_PAUSE_WHEN_REFUSED = 30


class ContainerLog:
    """Follows one container from a thread. No line is repeated, however often the connection drops."""

    def __init__(self, api: Api, path: str, container: str, prefix: str) -> None:
        self.recent: deque[str] = deque(maxlen=_LAST_LINES)
        self._reader = LineReader(api, path, longest_line=_LONGEST_LINE)
        self._container = container
        self._prefix = prefix
        # A request can start at a whole second only, so that second's lines have to be recognised.
        self._second = 0
        self._shown: Counter[bytes] = Counter()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"log {prefix}", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Reads what has been written so far, and stops."""
        if not self._ended.is_set():
            self._ended.set()
            self._reader.interrupt()

    def wait(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _run(self) -> None:
        pause, tries = 0.1, _TRIES_AFTER_THE_END
        while tries:
            last = self._ended.is_set()
            try:
                self._read(follow=not last)
                if last:
                    return
            except (ForestageError, OSError) as error:
                status = error.status if isinstance(error, ApiError) else None
                if status == 404 or (status == 403 and last):
                    return
                if status == 403:
                    # A server that is starting refuses everyone for a moment.
                    pause = _PAUSE_WHEN_REFUSED
                log.debug(f"reading the log of {self._prefix}: {error}")
            tries -= last
            self._ended.wait(pause)
            pause = min(2 * pause, 2)

    def _read(self, *, follow: bool) -> None:
        query = {"container": self._container, "timestamps": "true", "follow": str(follow).lower()}
        if self._second:
            query["sinceTime"] = f"{datetime.fromtimestamp(self._second, UTC):%Y-%m-%dT%H:%M:%SZ}"
        repeats = self._shown.copy()
        lines = self._reader.open(query, idle=_IDLE_SECONDS)
        if follow and self._ended.is_set():
            # `finish` came while the request was on its way.
            self._reader.interrupt()
        for line in lines:
            stamp, _, text = line.partition(b" ")
            try:
                # It is in the node's time zone.
                second = int(datetime.fromisoformat(stamp.decode()).timestamp())
            except ValueError:
                # kubelet's own complaint, such as a log that has been removed.
                continue
            if repeats[stamp]:
                repeats[stamp] -= 1
                continue
            if second > self._second:
                self._second = second
                self._shown.clear()
            self._shown[stamp] += 1
            self.recent.append(_as_shown(text))
            log.info(f"[{self._prefix}] {self.recent[-1]}")


class JobLogs:
    """Follows the first few replicas of each role: hundreds of streams would say the same thing."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._logs: dict[tuple[str, bool], ContainerLog] = {}
        self._closed = False
        self._said_so = False

    def update(self, pod: Pod, status: Object) -> None:
        index = pod.replica.rpartition("-")[2]
        if index.isdecimal() and int(index) >= FOLLOWED_PER_ROLE:
            if not self._said_so:
                self._said_so = True
                log.info(f"Showing the logs of the first {FOLLOWED_PER_ROLE} replicas of each role.")
            return
        for agent, started, ended in (
            (True, pod.agent_started, pod.gone),
            (False, pod.trainer_started, pod.gone or pod.trainer_exit),
        ):
            key = pod.uid, agent
            if started and key not in self._logs and not self._closed:
                name = container_status(status, agent=agent)["name"]
                prefix = f"{pod.replica} agent" if agent else pod.replica
                self._logs[key] = ContainerLog(self._api, self._path(pod), name, prefix)
            if ended and key in self._logs:
                self._logs[key].finish()

    def drain(self, timeout: float) -> None:
        """Shows what has been written up to now, and follows no further."""
        self._closed = True
        chosen = list(self._logs.values())
        for each in chosen:
            each.finish()
        deadline = time.monotonic() + timeout
        for each in chosen:
            each.wait(max(0, deadline - time.monotonic()))

    def last_lines(self, pod: Pod, status: Object, *, agent: bool) -> list[str]:
        container = container_status(status, agent=agent)
        query: dict[str, str | int] = {
            "container": AGENT if agent else status["spec"]["containers"][0]["name"],
            "tailLines": _LAST_LINES,
        }
        if container.get("restartCount") and "running" in container.get("state", {}):
            query["previous"] = "true"
        try:
            reader = LineReader(self._api, self._path(pod), longest_line=_LONGEST_LINE)
            lines = [_as_shown(line) for line in reader.open(query, idle=5)]
        except ForestageError:
            lines = []
        if lines and not lines[0].startswith("unable to retrieve container logs"):
            return lines
        followed = self._logs.get((pod.uid, agent))
        return list(followed.recent.copy()) if followed else []

    def _path(self, pod: Pod) -> str:
        return f"{self._api.path(reference('v1', 'Pod', pod.name, self._namespace))}/log"


def _as_shown(line: bytes) -> str:
    """What a terminal would be left showing: of a progress bar, only its last state."""
    return line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
