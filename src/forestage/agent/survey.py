"""What has changed in the output folder since the last sync, and which of that is safe to restore."""

import os
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from forestage.agent.files import WriterProbe, checksum, is_log, is_whole
from forestage.agent.ledger import Ledger, Signature
from forestage.agent.pod import TRAINERS_OUTPUT, PodFolder
from forestage.agent.watch import Watch
from forestage.results.trees import parents
from forestage.storage.tree import scan

_CLOCK_TICK = 0.02
"""File times are this coarse, so a second write may follow a scan unnoticed for this long."""


class Change(NamedTuple):
    path: str
    real_path: str
    signature: Signature
    mode: int
    log: bool
    open: bool
    finished_at: float
    renamed: bool
    """Renamed into place, which only a writer that has finished does."""
    shrunk: bool
    """Clearly smaller than the version that it replaces."""
    torn: bool
    """Closed, but visibly unfinished."""


@dataclass
class Survey:
    time: float
    changes: dict[str, Change]
    deleted: list[str]
    folders: list[str]
    skipped: dict[str, str]
    unreadable: list[str]
    user: tuple[int, int] | None

    def checkpoints(self) -> list[Change]:
        return [change for change in self.changes.values() if not change.log]


class Surveyor:
    def __init__(self, folder: PodFolder) -> None:
        self.watch = Watch(folder.output)
        self._output = folder.output
        self._probe = WriterProbe(folder.private)
        self._seen_open: dict[str, tuple[int, int]] = {}

    def survey(self, ledger: Ledger) -> Survey:
        self.watch.stirred = False
        tree = scan(self._output, seen_as=TRAINERS_OUTPUT, any_name=True)
        unseen = set(ledger.synced)
        differing = []
        for file in tree.files:
            unseen.discard(file.path)
            signature = Signature(file.size, file.mtime_ns, file.ctime_ns, file.inode)
            entry = ledger.synced.get(file.path)
            if entry and entry.signature == signature:
                continue
            # A chmod or a hard link leaves a restored copy what it was: another replica's.
            if (
                entry
                and entry.signature[:2] == signature[:2]
                and checksum(file.real_path, file.size) == entry.crc32c
            ):
                ledger.synced[file.path] = entry._replace(signature=signature)
            else:
                differing.append((file, signature, entry))
        if any(abs(time.time() - signature.ctime_ns / 1e9) < _CLOCK_TICK for _, signature, _ in differing):
            time.sleep(_CLOCK_TICK)

        still_open = {
            file.path: signature[:2]
            for file, signature, _ in differing
            if self._probe.is_open(file.real_path)
        }
        self.watch.catch_up()
        changes = {}
        for file, signature, entry in differing:
            watched = file.real_path[len(str(self._output)) + 1 :]
            renamed_at = self.watch.renamed_at(watched)
            is_open = file.path in still_open
            shrunk = entry is not None and file.size < 0.9 * entry.signature.size
            # Seen open, and closed since without another write: its writer died during a pause.
            abandoned = shrunk and self._seen_open.get(file.path) == signature[:2]
            if abandoned:
                still_open[file.path] = signature[:2]
            changes[file.path] = Change(
                file.path,
                file.real_path,
                signature,
                file.mode & 0o777,
                log=is_log(file.path),
                open=is_open,
                finished_at=max(
                    min(file.ctime_ns / 1e9, time.time()), self.watch.closed_at(watched), renamed_at
                ),
                renamed=renamed_at > 0 and not is_open,
                shrunk=shrunk,
                torn=not renamed_at and (abandoned or is_whole(file.real_path) is False),
            )
        self._seen_open = still_open
        folders = sorted(set(tree.empty_folders).difference(ledger.others_folders))
        deleted = [] if tree.unsaved else sorted(unseen)
        return Survey(
            time.time(), changes, deleted, folders, tree.skipped, tree.unsaved, _owner(changes.values())
        )


def _owner(changes: Iterable[Change]) -> tuple[int, int] | None:
    for change in changes:
        try:
            status = os.stat(change.real_path)
        except OSError:
            continue
        return status.st_uid, status.st_gid
    return None


def doubtful_at_the_end(survey: Survey, ledger: Ledger, since: float) -> set[str]:
    """Files that a kill may have cut short: those written in place after `since`, unless they prove whole.

    The kernel closes a killed trainer's files as the trainer would have, and the agent is not told why its
    pod ends.
    """
    checkpoints = survey.checkpoints()
    last_rename = max((change.finished_at for change in checkpoints if change.renamed), default=0)
    known_folders = {"", *(path.rpartition("/")[0] for path in ledger.synced)}

    def proven(change: Change) -> bool:
        if change.renamed or (change.finished_at < last_rename and not change.shrunk):
            return True
        # In a new folder, a whole file may be the first of several files.
        return change.path.rpartition("/")[0] in known_folders and is_whole(change.real_path) is True

    return {
        change.path
        for change in checkpoints
        if change.open or change.torn or (change.finished_at > since and not proven(change))
    }


def folders_of(paths: Iterable[str]) -> set[str]:
    """The top of the output folder is not among them: it holds unrelated files."""
    return {path.rpartition("/")[0] for path in paths} - {""}


def within(survey: Survey, folders: Collection[str]) -> set[str]:
    """The changed files that belong with an unfinished one, as parts of a checkpoint do."""
    if not folders:
        return set()
    return {
        change.path
        for change in survey.checkpoints()
        if any(parent in folders for parent in parents(change.path))
    }
