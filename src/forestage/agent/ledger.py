"""What an agent knows about its output folder.

It is kept on disk, so that a restarted agent carries on, and an idle one needs no memory for it.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forestage.formats import Format
from forestage.results.trees import StoredFile, Tree

LEDGER = Format("ledger", 1)


class Signature(NamedTuple):
    """Differs after any write, even one that puts the modification time back."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


def signature_of(path: str | Path) -> Signature | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Signature(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Entry(NamedTuple):
    signature: Signature
    crc32c: int
    file: StoredFile | None
    """This replica's share at that path while the signature holds; None for a copy of another's file."""


@dataclass
class Ledger:
    pod: int
    synced: dict[str, Entry] = field(default_factory=dict)
    """As of the last sync, or of the restore."""
    folders: list[str] = field(default_factory=list)
    others_folders: list[str] = field(default_factory=list)
    user: tuple[int, int] | None = None
    uploaded: dict[str, Entry] = field(default_factory=dict)
    """In the bucket, but in no sync yet."""
    superseded: list[str] = field(default_factory=list)
    """Objects that only the sync before the last needs."""
    spent: list[str] = field(default_factory=list)
    """Objects that neither of the last two syncs needs."""
    worked: bool = False
    """Whether this pod's trainer has changed anything."""
    receipt: Tree | None = None

    def tree(self) -> Tree:
        files = {path: entry.file for path, entry in self.synced.items() if entry.file}
        return Tree(files, self.folders, user=self.user)

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_bytes(LEDGER.dump({**vars(self), "receipt": self.receipt and self.receipt.to_json()}))
        partial.replace(path)


def load_ledger(path: Path) -> Ledger:
    fields = LEDGER.load(path.read_bytes(), path)
    for name in ("synced", "uploaded"):
        fields[name] = {path: _entry(*row) for path, row in fields[name].items()}
    fields["user"] = fields["user"] and tuple(fields["user"])
    fields["receipt"] = fields["receipt"] and Tree.from_json(fields["receipt"])
    return Ledger(**fields)


def _entry(signature: list[int], crc32c: int, file: list[Any] | None) -> Entry:
    return Entry(Signature(*signature), crc32c, StoredFile(*file) if file else None)
