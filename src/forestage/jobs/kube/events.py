"""Warnings about a job and what it made: the only trace of a pod that was never created."""

import threading
from collections.abc import Callable

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, Object, if_allowed, reference
from forestage.jobs.kube.status import explanation, seconds
from forestage.progress import log

_FIRST_PAUSE = 3.0
_LONGEST_PAUSE = 20.0
# The operators warn of every template that has a restart policy, and then go ahead.
_SELECTOR = "type=Warning,reason!=SetPodTemplateRestartPolicy,reason!=SettedPodTemplateRestartPolicy"


class Warnings:
    """Polls while the job is held up, and costs nothing while it trains."""

    def __init__(
        self, api: Api, job: Object, held_up: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        self.latest: dict[tuple[str, str], str] | None = None
        """By kind and name, the newest last. None before the first look."""
        self.readable = True
        self._api = api
        self._metadata = job["metadata"]
        self._held_up = held_up
        self._on_change = on_change
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"events {self._metadata['name']}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while self.readable and not self._stopped.wait(pause):
            if not self._held_up():
                pause = _FIRST_PAUSE
                continue
            pause = min(1.3 * pause, _LONGEST_PAUSE)
            try:
                self._look()
            except (ForestageError, OSError) as error:
                log.debug(f"reading events: {error}")

    def _look(self) -> None:
        collection = reference("v1", "Event", namespace=self._metadata["namespace"])
        events = if_allowed(lambda: self._api.items(collection, fieldSelector=_SELECTOR))
        since = seconds(self._metadata["creationTimestamp"]) or 0
        latest: dict[tuple[str, str], str] = {}
        for event in sorted(events or [], key=_last_seen):
            subject = event["involvedObject"]
            if _last_seen(event) >= since and f"{subject.get('name')}-".startswith(
                f"{self._metadata['name']}-"
            ):
                key = subject["kind"], subject["name"]
                latest.pop(key, None)
                latest[key] = explanation(event)
        self.latest, self.readable = latest, events is not None
        self._on_change()


def _last_seen(event: Object) -> float:
    repeated = (event.get("series") or {}).get("lastObservedTime")
    return seconds(repeated or event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]) or 0
