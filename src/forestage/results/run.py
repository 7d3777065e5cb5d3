"""One job's folder in the bucket: published files at its top, and everything else under `.forestage/`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.progress import log
from forestage.results.placing import list_run, place
from forestage.results.records import NOTE, Attempt, Claims, Standing, despite_pruning
from forestage.results.trees import StoredFile, Tree, in_order, merge
from forestage.storage import bulk
from forestage.storage.client import Client
from forestage.storage.errors import Conflict, NotFound
from forestage.storage.objects import ObjectInfo
from forestage.storage.uri import Uri

RESULT = Format("result", 1)
_SILENCE_SECONDS = 15
"""An agent that flushes writes a heartbeat far more often than this."""


@dataclass(frozen=True)
class FlushStatus:
    done: bool = False
    bytes_sent: int = 0
    error: str = ""


@dataclass(frozen=True)
class Result:
    attempt: int
    tree: Tree
    writers: dict[str, list[str]]
    """The paths that each replica wrote, the chief first."""

    @property
    def files(self) -> dict[str, StoredFile]:
        return self.tree.files

    @property
    def skipped(self) -> dict[str, str]:
        return self.tree.skipped

    @property
    def total_bytes(self) -> int:
        return sum(file.size for file in self.files.values())


class Run:
    def __init__(self, uri: Uri) -> None:
        self.uri = uri
        self.records = uri / ".forestage"
        self.client = Client()
        self.claims = Claims(self.client, uri)
        self._result_record = self.records / "result.json"

    def attempt(self, number: int) -> Attempt:
        return Attempt(self.client, self.uri, number)

    def latest_attempt(self, before: float = float("inf")) -> tuple[int, list[str]] | None:
        """The number and the replicas of the last attempt that got as far as restoring."""
        for number in self.claims.attempts():
            if number < before and (start := self.attempt(number).start()):
                return number, start.replicas
        return None

    def request_flush(self, attempt: int) -> None:
        """Tells the attempt's agents that the trainer has ended."""
        try:
            self.client.write(self.attempt(attempt).flush_request, NOTE.dump({}), if_generation=0)
        except Conflict:
            log.debug("The flush was requested already.")

    def flush_status(self, attempt: int, replicas: Sequence[str]) -> dict[str, FlushStatus]:
        records = self.attempt(attempt)
        standings = records.standings(replicas)
        failing = {
            replica: records.statuses / str(standing.latest)
            for replica, standing in standings.items()
            if standing.latest and standing.latest.state == "failing"
        }
        errors = {
            replica: NOTE.load(data, uri)["error"]
            for (replica, uri), data in zip(failing.items(), bulk.read_many([*failing.values()]), strict=True)
            if data
        }
        statuses = {}
        for replica, standing in standings.items():
            if latest := standing.latest:
                statuses[replica] = FlushStatus(
                    latest.state == "done", latest.bytes_sent, errors.get(replica, "")
                )
            elif standing.vacant:
                statuses[replica] = FlushStatus(error="its pod was replaced before it had flushed")
            else:
                statuses[replica] = FlushStatus()
        return statuses

    def is_flushed(self, attempt: int, replicas: Sequence[str]) -> bool:
        """Whether a step saw the attempt's trainers succeed, and every replica has left a receipt."""
        return self.client.stat(self.attempt(attempt).flush_request) is not None and all(
            status.done for status in self.flush_status(attempt, replicas).values()
        )

    def is_complete(self) -> bool:
        return self.client.stat(self._result_record) is not None

    def result(self) -> Result | None:
        try:
            fields = RESULT.load(self.client.read(self._result_record), self._result_record)
        except NotFound:
            return None
        return Result(fields["attempt"], Tree.from_json(fields), fields["writers"])

    def publish(self, attempt: int, replicas: Sequence[str]) -> Result:
        """Builds the merged tree at the run's top from every replica's receipt, and marks it complete."""
        result, present = self.result(), None
        if result is None:
            try:
                result, present = self._complete(attempt, replicas)
            except NotFound:
                # Another publisher may have got there first, and pruned what this one was copying.
                if (result := self.result()) is None:
                    raise
        self._prune(list_run(self.client, self.uri) if present is None else present)
        return result

    def stage_incomplete(self, attempt: int, replicas: Sequence[str]) -> Uri | None:
        """Puts what a failed job wrote under `incomplete/`. None if it wrote nothing."""
        if self.is_complete():
            return None
        begun = self.latest_attempt(before=attempt + 1)
        if begun is None:
            return None
        records = self.attempt(begun[0])

        def stage() -> Tree:
            tree = merge(records.last_files(records.standings(replicas)), replicas).tree
            return place(self.client, self.uri, tree, list_run(self.client, self.uri), below="incomplete/")

        return self.uri / "incomplete" if despite_pruning(stage).files else None

    def stage_when_flushed(self, attempt: int, replicas: Sequence[str]) -> bool:
        """For a job that no step watches: builds the tree at the top if every replica has flushed, but
        does not mark it complete, as nobody here knows whether the job succeeded."""
        records = self.attempt(attempt)
        standings = records.standings(replicas)
        if not all(standing.receipt or standing.vacant for standing in standings.values()):
            return False
        if self.claims.attempts()[0] > attempt or self.is_complete():
            return False
        tree = merge(records.last_files(standings), replicas).tree
        place(self.client, self.uri, tree, list_run(self.client, self.uri))
        return True

    def _complete(self, attempt: int, replicas: Sequence[str]) -> tuple[Result, dict[str, ObjectInfo]]:
        if (latest := max(self.claims.attempts(), default=attempt)) > attempt:
            raise ForestageError(
                f"attempt {attempt} of {self.uri} cannot be published: attempt {latest} follows it."
            )
        records = self.attempt(attempt)
        standings = _after_running_flushes(records, replicas)
        if absent := [replica for replica, standing in standings.items() if not standing.receipt]:
            shown = ", ".join(absent[:8]) + (f" and {len(absent) - 8} more" if len(absent) > 8 else "")
            raise ForestageError(
                f"{self.uri} is not complete: there is no receipt from {shown}. If the job is still running, "
                f"wait for it. Otherwise continue from its last sync with restore_from={self.uri}."
            )
        merged = merge(records.last_files(standings), replicas)
        present = list_run(self.client, self.uri)
        tree = place(self.client, self.uri, merged.tree, present)
        for path, why in tree.skipped.items():
            log.warning(f"Not among the results: {path!r} ({why})")
        writers = {
            replica: [*merged.places[replica].values()] for replica in in_order(replicas, merged.places)
        }
        record = RESULT.dump({"attempt": attempt, **tree.to_json(), "writers": writers})
        try:
            self.client.write(self._result_record, record, if_generation=0, content_type="application/json")
        except Conflict:
            return self.result() or Result(attempt, tree, writers), present
        return Result(attempt, tree, writers), present

    def _prune(self, present: Mapping[str, ObjectInfo]) -> None:
        """Receipts stay, as a retried step collects them again."""
        spent = [
            self.uri / name
            for name in present
            if name.startswith(".forestage/objects/")
            or (name.startswith(".forestage/attempts/") and "/syncs/" in name)
        ]
        try:
            bulk.delete_objects(spent)
        except ForestageError as error:
            log.warning(f"The results are complete, but the syncs in {self.records} stay behind: {error}")


def _after_running_flushes(records: Attempt, replicas: Sequence[str]) -> dict[str, Standing]:
    """An agent flushes once more as its pod ends. This waits for that, for as long as it shows life."""
    standings, heard = records.standings(replicas), time.monotonic()
    while time.monotonic() - heard < _SILENCE_SECONDS and any(
        standing.latest and standing.latest.state == "sending" for standing in standings.values()
    ):
        time.sleep(0.25)
        if (fresh := records.standings(replicas)) != standings:
            standings, heard = fresh, time.monotonic()
    return standings
