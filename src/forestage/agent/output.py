"""One pod's output folder, from its restore to its receipt.

Unlike a sync, a receipt holds everything, and it is what gets published.
"""

import threading
import time
from collections.abc import Callable

from forestage.agent.config import Config
from forestage.agent.ledger import Ledger, load_ledger
from forestage.agent.pod import PodFolder
from forestage.agent.restore import restore
from forestage.agent.status import Status
from forestage.agent.survey import Change, Survey
from forestage.agent.syncer import Syncer
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.results.run import Run
from forestage.results.trees import Tree
from forestage.units import format_size

_FLUSH_ROUNDS = 4
_SERIOUS_GROWTH = 1 << 20


class Output:
    status: Status
    syncer: Syncer

    def __init__(
        self, config: Config, run: Run, folder: PodFolder, on_upload: Callable[[int, int], None]
    ) -> None:
        self._config, self._run, self._folder, self._on_upload = config, run, folder, on_upload
        self._attempt = run.attempt(config.attempt)

    def begin(self) -> bool:
        """Restores the folder of a new pod. False if the pod replaces another after the job's end."""
        config = self._config
        pod = self._run.claims.claim(config.attempt, config.replica, config.pod_uid)
        self.status = Status(self._attempt, config.replica, pod)
        if pod > 1:
            self.status.resume()
            if self._run.client.stat(self._attempt.flush_request):
                self.status.done(None)
                return False
            self.status.running()
        ledger = restore(config, self._run, self._folder, pod)
        self.syncer = Syncer(config, self._run, self._folder, pod, self._sent)
        self.syncer.adopt(ledger)
        ledger.save(self._folder.ledger)
        return True

    def resume(self) -> None:
        """For a restarted agent. The trainer may be running, so its files are left as they are."""
        ledger = load_ledger(self._folder.ledger)
        self.status = Status(self._attempt, self._config.replica, ledger.pod)
        self.status.resume()
        if self.status.flushed and not self._run.client.stat(self._attempt.flush_request):
            self.status.running()
            ledger.receipt = None
            ledger.save(self._folder.ledger)
        self.syncer = Syncer(self._config, self._run, self._folder, ledger.pod, self._sent)
        self.syncer.resume()

    def flush(self, ended_at: float, terminated: threading.Event) -> None:
        """Stores everything and leaves the receipt, unless the last receipt still holds."""
        # On the local backend, a trainer can remove the folder itself.
        self._folder.output.mkdir(exist_ok=True)
        ledger = load_ledger(self._folder.ledger)
        try:
            survey = self._survey_when_closed(ledger, terminated)
            if self.status.flushed and not all(
                self.syncer.uploader.has(change, ledger) for change in survey.changes.values()
            ):
                self.status.beat()
            if ledger.receipt is None:
                self.syncer.sync_at_the_end(ledger, survey, ended_at)
            receipt = self._store_everything(ledger, survey, ended_at, terminated)
            if survey.unreadable:
                raise ForestageError(
                    f"{self._folder.output / survey.unreadable[0]} may not be read. Run chmod on it."
                )
            if receipt == ledger.receipt and self.status.stand_by_receipt():
                return
            idle = ledger.pod > 1 and not ledger.worked and receipt.files == ledger.tree().files
            self.status.done(None if idle else receipt)
            ledger.receipt = receipt
            size = format_size(sum(file.size for file in receipt.files.values()))
            log.info(f"Flushed {len(receipt.files):,} file(s), {size}.")
        finally:
            ledger.save(self._folder.ledger)

    def _survey_when_closed(self, ledger: Ledger, terminated: threading.Event) -> Survey:
        """Waits for open files: for twice the settle time, and beyond it while they grow by megabytes."""
        give_up, most, started = 0.0, -_SERIOUS_GROWTH, time.time()
        while True:
            survey = self.syncer.survey(ledger)
            sizes = [change.signature.size for change in survey.checkpoints() if change.open]
            if sum(sizes) >= most + _SERIOUS_GROWTH:
                give_up, most = time.time() + 2 * self._config.settle, sum(sizes)
            if (
                not sizes
                or terminated.is_set()
                or time.time() > min(give_up, started + self._config.patience)
            ):
                return survey
            terminated.wait(0.2)

    def _store_everything(
        self, ledger: Ledger, survey: Survey, ended_at: float, terminated: threading.Event
    ) -> Tree:
        for round_ in range(1, _FLUSH_ROUNDS + 1):
            stored = self.syncer.uploader.store(survey.changes.values(), ledger)
            if round_ == _FLUSH_ROUNDS or (len(stored) == len(survey.changes) and not self.syncer.stirred()):
                break
            survey = self._survey_when_closed(ledger, terminated)

        earlier = ledger.receipt or ledger.tree()
        receipt = Tree(ledger.tree().files, survey.folders, survey.skipped, survey.user or ledger.user)
        for path in survey.deleted:
            receipt.files.pop(path, None)
        for path, change in survey.changes.items():
            file = stored[path].file if path in stored else None
            if file and (change.log or not (change.open or self._cut_short(change, ledger, ended_at))):
                receipt.files[path] = file
                continue
            if path in earlier.files:
                receipt.files[path] = earlier.files[path]
            if file:
                receipt.files.setdefault(f"{path}.partial", file)
            kept = f"; what it held is in {path}.partial" if file else ""
            receipt.skipped[path] = f"it was still being written{kept}"
            log.warning(f"{path!r} was still being written{kept}.")
        return receipt

    def _cut_short(self, change: Change, ledger: Ledger, ended_at: float) -> bool:
        """Deleting a finished job kills the trainers that never exit. That must not spoil their receipts."""
        if ledger.receipt is None or change.renamed or change.finished_at < ended_at - self._config.settle:
            return False
        earlier = ledger.receipt.files.get(change.path)
        if earlier and earlier.mtime_ns == change.signature.mtime_ns:
            return False
        shorter = earlier is not None and change.signature.size < earlier.size
        return change.torn or shorter or change.path in ledger.receipt.skipped

    def _sent(self, files: int, size: int) -> None:
        self.status.sent(size)
        self._on_upload(files, size)
