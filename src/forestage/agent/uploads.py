"""Stores changed files as objects that are never overwritten, each exactly as the survey saw it."""

import hashlib
import shutil
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from forestage.agent.files import checksum, sample
from forestage.agent.ledger import Entry, Ledger, signature_of
from forestage.agent.survey import Change
from forestage.progress import Progress
from forestage.results.trees import StoredFile
from forestage.storage import bulk
from forestage.storage.tree import LocalFile
from forestage.storage.uri import Uri

_BATCH = 10_000
"""The most files that a failed upload makes the next try send again."""


class Uploader:
    def __init__(
        self, run: Uri, prefix: str, attempt: int, scratch: Path, on_progress: Callable[[int, int], None]
    ) -> None:
        self.prefix = prefix
        self.stored = 0
        self._run, self._attempt, self._on_progress = run, attempt, on_progress
        self._copies = scratch / "copies"
        self._salt = uuid.uuid4().hex
        self._restless: set[str] = set()

    def store(self, changes: Iterable[Change], ledger: Ledger) -> dict[str, Entry]:
        """The entries of the files that held still. Those that `ledger.uploaded` has are not sent again."""
        changes = list(changes)
        wanted = [change for change in changes if not self.has(change, ledger)]
        if wanted:
            with Progress("upload") as progress:
                progress.expect(len(wanted), sum(change.signature.size for change in wanted))
                for start in range(0, len(wanted), _BATCH):
                    try:
                        self._send(wanted[start : start + _BATCH], ledger, progress)
                    finally:
                        shutil.rmtree(self._copies, ignore_errors=True)
        return {change.path: ledger.uploaded[change.path] for change in changes if self.has(change, ledger)}

    @staticmethod
    def has(change: Change, ledger: Ledger) -> bool:
        return change.path in ledger.uploaded and ledger.uploaded[change.path].signature == change.signature

    def _send(self, changes: list[Change], ledger: Ledger, progress: Progress) -> None:
        def advance(files: int, size: int) -> None:
            progress.advance(files, size)
            self._on_progress(files, size)

        jobs = []
        for change in changes:
            # Hashed names spread over GCS's servers, and fit whatever the path is like.
            key = hashlib.sha256(ascii((self._salt, change.path, change.signature)).encode()).hexdigest()[:32]
            if source := self._still_source(change, key):
                jobs.append((change, source, self.prefix + key))
        infos = bulk.upload_files(
            [(source, self._run / name) for _, source, name in jobs], on_progress=advance
        )

        for (change, source, name), info in zip(jobs, infos, strict=True):
            if info is None:
                self._restless.add(change.path)
                ledger.spent.append(name)
                continue
            if (replaced := ledger.uploaded.get(change.path)) and replaced.file:
                ledger.spent.append(replaced.file.name)
            sampled = sample(source if isinstance(source, Path) else change.real_path, info.size)
            details = (change.mode, change.signature.mtime_ns, self._attempt, sampled)
            file = StoredFile(name, info.generation, info.size, info.crc32c, *details)
            ledger.uploaded[change.path] = Entry(change.signature, info.crc32c, file)
            self.stored += 1
        # A name that was given up must not be used again, as it is going to be deleted.
        self._salt = uuid.uuid4().hex

    def _still_source(self, change: Change, key: str) -> LocalFile | Path | None:
        """The file itself, or a local copy of one that changes faster than it uploads."""
        size = change.signature.size
        surveyed = LocalFile(change.path, change.real_path, *change.signature, change.mode)
        grown = change.log and signature_of(change.real_path) != change.signature
        if not (change.open or grown or change.path in self._restless):
            return surveyed
        self._copies.mkdir(exist_ok=True)
        if shutil.disk_usage(self._copies).free < 2 * size:
            return surveyed
        copy = self._copies / key
        with copy.open("wb") as file:
            copied = checksum(change.real_path, size, file)
        unchanged = signature_of(change.real_path) == change.signature
        only_grown = (
            (change.log or change.open) and not unchanged and copied == checksum(change.real_path, size)
        )
        return copy if copied is not None and (unchanged or only_grown) else None
