"""What an agent tells the step through the bucket: heartbeats, errors and its receipt."""

import contextlib
import threading

from forestage.errors import ForestageError
from forestage.results.records import NOTE, SYNC, Attempt, Mark
from forestage.results.trees import Tree


class Status:
    def __init__(self, attempt: Attempt, replica: str, pod: int) -> None:
        self.bytes_sent = 0
        self.flushing = False
        self._counted = self._counted_before_flush = 0
        self._attempt = attempt
        self._latest = Mark(replica, pod, 0, "running")
        self._passing: Mark | None = None
        self._lock = threading.Lock()

    @property
    def flushed(self) -> bool:
        return self._latest.state in ("done", "vacant")

    def resume(self) -> None:
        """Carries on from the marks of this pod's previous agent."""
        marks = self._attempt.marks(self._attempt.statuses)
        self._latest = max((mark for mark in marks if mark[:2] == self._latest[:2]), default=self._latest)
        self.bytes_sent = self._latest.bytes_sent
        self._counted = 0 if self._latest.state == "failing" else self.bytes_sent

    def sent(self, size: int) -> None:
        """Sending the same bytes again after a failure is no progress, or the step would wait for ever."""
        self._counted += size
        self.bytes_sent = max(self.bytes_sent, self._counted)

    def running(self) -> None:
        """Withdraws any earlier receipt of the replica: its trainer is at work."""
        with self._lock:
            self._write("running", NOTE.dump({}))
            for mark in self._attempt.marks(self._attempt.statuses):
                if mark[:2] == self._latest[:2] and mark != self._latest:
                    self._attempt.client.delete(self._attempt.statuses / str(mark))

    def expect_flush(self) -> None:
        with self._lock:
            self.flushing = self.flushing or not self.flushed
            self._counted_before_flush = self._counted

    def stand_by_receipt(self) -> bool:
        """Ends a flush that found nothing new. False if a heartbeat has meanwhile followed the receipt."""
        with self._lock:
            self.flushing = not self.flushed
            return self.flushed

    def beat(self) -> None:
        with self._lock, contextlib.suppress(ForestageError):
            if self.flushing and (
                self._latest.state != "failing" or self.bytes_sent > self._latest.bytes_sent
            ):
                self._write("sending", NOTE.dump({}))

    def failing(self, error: str) -> None:
        self._counted = self._counted_before_flush
        with self._lock, contextlib.suppress(ForestageError):
            self._write("failing", NOTE.dump({"error": error}))

    def done(self, receipt: Tree | None) -> None:
        """None is for a replacement pod with nothing of its own, which must not vouch for the replica."""
        with self._lock:
            if receipt is None:
                self._write("vacant", NOTE.dump({}))
            else:
                self._write("done", SYNC.dump(receipt.to_json()))
            self.flushing = False

    def _write(self, state: str, data: bytes) -> None:
        mark = self._latest._replace(
            sequence=self._latest.sequence + 1, state=state, bytes_sent=self.bytes_sent
        )
        # A write whose reply was lost may have happened, so its number is used up either way.
        self._latest = self._latest._replace(sequence=mark.sequence)
        self._attempt.client.write(self._attempt.statuses / str(mark), data, content_type="application/json")
        self._latest, passed = mark, self._passing
        self._passing = None if self.flushed else mark
        if passed:
            with contextlib.suppress(ForestageError):
                self._attempt.client.delete(self._attempt.statuses / str(passed))
