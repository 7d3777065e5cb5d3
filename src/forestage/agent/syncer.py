"""Syncs the output folder. A sync holds only what is safe to resume from."""

import threading
import time
from collections.abc import Callable

from forestage.agent.config import Config
from forestage.agent.files import checksum
from forestage.agent.ledger import Entry, Ledger, load_ledger, signature_of
from forestage.agent.pod import PodFolder
from forestage.agent.survey import Change, Survey, Surveyor, doubtful_at_the_end, folders_of, within
from forestage.agent.uploads import Uploader
from forestage.progress import log
from forestage.results.records import SYNC, Mark
from forestage.results.run import Run
from forestage.results.trees import Tree
from forestage.storage import bulk
from forestage.units import format_size

_LONGEST_WAIT_FOR_QUIET = 20
_INTERVALS_TO_HOLD_A_FOLDER = 5


class Syncer:
    def __init__(
        self, config: Config, run: Run, folder: PodFolder, pod: int, on_progress: Callable[[int, int], None]
    ) -> None:
        self._config, self._run, self._pod = config, run, pod
        self._attempt = run.attempt(config.attempt)
        self._ledger_path = folder.ledger
        prefix = f".forestage/objects/{config.attempt}/{config.replica}/{pod}/"
        self.uploader = Uploader(run.uri, prefix, config.attempt, folder.private, on_progress)
        self._surveyor = Surveyor(folder)
        self._syncs: list[Mark] = []
        self._sequence = 0
        self._held_since: dict[str, float] = {}
        self._skipped: set[str] = set()
        self._next_scan = 0.0

    def resume(self) -> None:
        """Carries on from the syncs of this pod's previous agent."""
        marks = self._attempt.marks(self._attempt.syncs)
        self._syncs = [mark for mark in marks if mark[:2] == (self._config.replica, self._pod)]
        self._sequence = max((mark.sequence for mark in self._syncs), default=0)

    def adopt(self, ledger: Ledger) -> None:
        """Copies this replica's share of an earlier run into this one, which then outlives it."""
        borrowed = {path: file for path, file in ledger.tree().files.items() if file.borrowed}
        if not borrowed:
            return
        names = [f"{self.uploader.prefix}adopted-{number}" for number in range(len(borrowed))]
        run = self._run.uri
        copies = [
            (*file.locate(run), run / name) for file, name in zip(borrowed.values(), names, strict=True)
        ]
        for (path, file), name, info in zip(borrowed.items(), names, bulk.copy_objects(copies), strict=True):
            adopted = file._replace(name=name, generation=info.generation)
            ledger.synced[path] = ledger.synced[path]._replace(file=adopted)
        self._write_sync(ledger.tree())

    def stirred(self) -> bool:
        """Whether the trainer is known to have changed something since the last survey."""
        self._surveyor.watch.catch_up()
        return self._surveyor.watch.stirred

    def sync(self, ended: threading.Event) -> None:
        """Cuts its waits short once `ended` is set."""
        self._surveyor.watch.forget_old()
        if not self.stirred() and time.monotonic() < self._next_scan:
            return
        self._next_scan, cpu = 0, time.thread_time()
        ledger = load_ledger(self._ledger_path)
        survey = self._survey_when_quiet(ledger, ended)
        if survey.changes or survey.deleted or survey.folders != ledger.folders:
            try:
                self._sync_changes(ledger, survey, ended)
            finally:
                ledger.save(self._ledger_path)
        else:
            # Events miss a file that is merely kept open, so scans go on, within 0.2% of a core.
            self._next_scan = time.monotonic() + (time.thread_time() - cpu) * 500

    def survey(self, ledger: Ledger) -> Survey:
        survey = self._surveyor.survey(ledger)
        for path in sorted(survey.skipped.keys() - self._skipped):
            log.warning(f"Skipping {path!r}: {survey.skipped[path]}")
        self._skipped = set(survey.skipped)
        return survey

    def _survey_when_quiet(self, ledger: Ledger, ended: threading.Event) -> Survey:
        """Between two checkpoints if that comes soon, as a checkpoint is often several files."""
        settle = self._config.settle
        give_up = time.time() + min(self._config.sync_interval, _LONGEST_WAIT_FOR_QUIET)
        while True:
            survey = self.survey(ledger)
            busy = (survey.time if change.open else change.finished_at for change in survey.checkpoints())
            pause = min(max(busy, default=0) + settle, give_up) - time.time()
            if pause <= 0 or ended.wait(pause):
                return survey

    def _sync_changes(self, ledger: Ledger, survey: Survey, ended: threading.Event) -> None:
        if ended.is_set():
            return
        ready = [
            change for change in survey.changes.values() if change.log or not (change.open or change.torn)
        ]
        stored = self.uploader.store(ready, ledger)
        # These were closed only just now, perhaps by a kill. They count if the trainer lives on.
        young = [
            change
            for change in survey.checkpoints()
            if change.path in stored
            and not change.renamed
            and survey.time - change.finished_at < self._config.settle
        ]
        if young and ended.wait(
            max(change.finished_at for change in young) + self._config.settle - time.time()
        ):
            return
        held = {change.path for change in survey.checkpoints() if change.path not in stored}
        held.update(change.path for change in young if _was_unfinished(change, stored[change.path]))

        self._held_since = {folder: self._held_since.get(folder, survey.time) for folder in folders_of(held)}
        limit = survey.time - _INTERVALS_TO_HOLD_A_FOLDER * self._config.sync_interval
        held |= within(survey, {folder for folder, since in self._held_since.items() if since > limit})
        if self._commit(ledger, survey, stored, held):
            sizes = [entry.signature.size for path, entry in stored.items() if path not in held]
            waiting = f"; {len(held):,} still being written" if held else ""
            log.info(f"Synced {len(sizes):,} changed file(s), {format_size(sum(sizes))}{waiting}.")
            if ledger.receipt is None:
                self._prune(ledger)

    def sync_at_the_end(self, ledger: Ledger, survey: Survey, ended_at: float) -> None:
        """Comes before the receipt, as a preempted pod may have only seconds."""
        held = doubtful_at_the_end(survey, ledger, since=ended_at - self._config.settle)
        recent = (path for path in held if not survey.changes[path].open)
        held |= within(survey, folders_of(recent))
        stored = self.uploader.store(
            (change for change in survey.changes.values() if change.path not in held), ledger
        )
        unstored = {change.path for change in survey.checkpoints() if change.path not in stored}
        self._commit(ledger, survey, stored, held | unstored | within(survey, folders_of(unstored - held)))

    def _commit(self, ledger: Ledger, survey: Survey, stored: dict[str, Entry], held: set[str]) -> bool:
        entries = {path: entry for path, entry in stored.items() if path not in held}
        # A trainer may delete its old checkpoint before the new one is whole.
        replaced = any(path not in ledger.synced and not survey.changes[path].log for path in entries)
        deleted = survey.deleted if replaced or not held else []
        if not entries and not deleted and (held or survey.folders == ledger.folders):
            return False

        synced = ledger.synced | entries
        for path in deleted:
            del synced[path]
        files = {path: entry.file for path, entry in synced.items() if entry.file}
        user = survey.user or ledger.user
        self._write_sync(Tree(files, survey.folders, user=user))

        dropped = (ledger.synced[path].file for path in (*entries, *deleted) if path in ledger.synced)
        ledger.spent += ledger.superseded
        ledger.superseded = [
            file.name for file in dropped if file and file.name.startswith(self.uploader.prefix)
        ]
        ledger.synced, ledger.folders, ledger.user, ledger.worked = synced, survey.folders, user, True
        for path in entries:
            del ledger.uploaded[path], survey.changes[path]
        for path in ledger.uploaded.keys() - survey.changes.keys():
            if file := ledger.uploaded.pop(path).file:
                ledger.spent.append(file.name)
        return True

    def _write_sync(self, tree: Tree) -> None:
        self._sequence += 1
        mark = Mark(self._config.replica, self._pod, self._sequence, "sync")
        self._run.client.write(
            self._attempt.syncs / str(mark), SYNC.dump(tree.to_json()), content_type="application/json"
        )
        self._syncs.append(mark)

    def _prune(self, ledger: Ledger) -> None:
        """The sync before the last stays whole, for a restore that has only just chosen it."""
        old = [self._attempt.syncs / str(mark) for mark in self._syncs[:-2]]
        if (old or ledger.spent) and self._run.claims.may_prune(
            self._config.attempt, self._config.replica, self._pod
        ):
            # A restarted agent must never find a ledger that names deleted objects.
            ledger.save(self._ledger_path)
            bulk.delete_objects(old)
            del self._syncs[:-2]
            bulk.delete_objects([self._run.uri / name for name in ledger.spent])
            ledger.spent = []


def _was_unfinished(change: Change, entry: Entry) -> bool:
    """Whether what followed shows the stored version to be half of a file that is written in pieces."""
    now = signature_of(change.real_path)
    if now is None or now == change.signature:
        return False
    size = change.signature.size
    return change.shrunk or (now.size > size and checksum(change.real_path, size) == entry.crc32c)
