"""The cache folder. Everything in it is guarded by `flock`, which the kernel lets go of when a process dies.

datasets/<digest>/   record.json, manifest and data/: a finished dataset, share-locked while it is in use
staging/<source>/    the same while it is being filled; publishing is one rename
locks/<source>       held by whoever fills or repairs any version of that source
trash/               what is being deleted
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from forestage.cache.seals import make_writable
from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.storage.manifest import Manifest
from forestage.storage.uri import Uri

FORMAT = Format("cached-dataset", 1)


class Lock:
    """Holds its descriptor until it is closed or the process ends, even if nothing refers to it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def on_file(cls, path: Path) -> Self:
        return cls(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))

    def take(self, *, shared: bool = False, wait: bool = True) -> bool:
        try:
            fcntl.flock(
                self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
            )
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Record:
    source: str = ""
    files: int = 0
    bytes: int = 0
    # Nothing is synced to the disk, so files are trusted without reading only until the machine restarts.
    boot: str = ""


@dataclass(frozen=True)
class Entry:
    """A dataset's folder in the cache, finished or not."""

    folder: Path

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def manifest_path(self) -> Path:
        return self.folder / "manifest"

    @property
    def _record_path(self) -> Path:
        return self.folder / "record.json"

    def record(self) -> Record:
        """An empty one if it is missing or damaged, as it may be after a power cut."""
        try:
            return Record(**FORMAT.load(self._record_path.read_bytes(), self._record_path))
        except (OSError, TypeError, ForestageError):
            return Record()

    def is_from_this_boot(self) -> bool:
        return self.record().boot == _boot()

    def write_record(self, source: Uri, files: int, size: int) -> None:
        """Vouches for every sealed file in it."""
        _replace(self._record_path, FORMAT.dump(vars(Record(str(source), files, size, _boot()))))

    def distrust(self) -> None:
        """Has its next user read every file."""
        _replace(self._record_path, FORMAT.dump(vars(self.record()) | {"boot": ""}))

    def describe(self, manifest: Manifest) -> None:
        _replace(self.manifest_path, manifest.to_bytes())
        self.write_record(manifest.source, manifest.file_count, manifest.total_bytes)

    def last_used(self) -> float:
        try:
            return self._record_path.stat().st_mtime
        except OSError:
            return 0.0

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._record_path)

    def lock(self, *, shared: bool) -> Lock | None:
        """Shared to use it, exclusive to remove it. None if it is not there, or if others are using it."""
        try:
            lock = Lock(os.open(self.data, os.O_RDONLY | os.O_DIRECTORY))
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(FileNotFoundError):
            if lock.take(shared=shared, wait=shared) and os.path.samestat(
                os.fstat(lock.descriptor), self.data.stat()
            ):
                return lock
        lock.close()
        return None


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()

    def create(self) -> None:
        try:
            self.root.parent.mkdir(parents=True, exist_ok=True)
            for name in ("", "datasets", "staging", "locks", "trash"):
                make_public_folder(self.root / name)
        except OSError as error:
            raise ForestageError(f"cannot use {self.root} as the cache folder: {error.strerror}.") from None

    def dataset(self, digest: str) -> Entry:
        return Entry(self.root / "datasets" / digest)

    def datasets(self) -> list[Entry]:
        """The least recently used first."""
        return sorted(self._entries("datasets"), key=Entry.last_used)

    def staging(self, source: Uri) -> Entry:
        return Entry(self.root / "staging" / hashlib.sha256(str(source).encode()).hexdigest()[:32])

    def stagings(self) -> list[Entry]:
        return self._entries("staging")

    def filling_lock(self, staging: Entry) -> Lock:
        return Lock.on_file(self.root / "locks" / staging.folder.name)

    @contextmanager
    def accounting(self) -> Iterator[None]:
        """Held while room is counted or made."""
        with Lock.on_file(self.root / "locks" / "room") as lock:
            lock.take()
            yield

    def discard(self, entry: Entry) -> None:
        """The entry vanishes at once, so a removal that is interrupted leaves nothing that looks finished."""
        doomed = self.root / "trash" / os.urandom(16).hex()
        with suppress(FileNotFoundError):
            entry.folder.rename(doomed)
            _remove(doomed)

    def empty_trash(self) -> None:
        for entry in self._entries("trash"):
            _remove(entry.folder)

    def _entries(self, kind: str) -> list[Entry]:
        # Only names of our own making: the cache folder may be one that holds other things too.
        return [Entry(folder) for folder in (self.root / kind).glob("[0-9a-f]" * 32)]


def make_public_folder(folder: Path) -> None:
    """Whatever the umask, since trainers run under any UID."""
    if not folder.is_dir():
        folder.mkdir(exist_ok=True)
        folder.chmod(folder.stat().st_mode | 0o755)


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        make_writable(folder)
    shutil.rmtree(folder, ignore_errors=True)


def _replace(path: Path, data: bytes) -> None:
    temporary = path.with_name(f"{path.name}.new")
    temporary.write_bytes(data)
    temporary.chmod(0o644)
    temporary.replace(path)


@cache
def _boot() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    import psutil

    return str(psutil.boot_time())
