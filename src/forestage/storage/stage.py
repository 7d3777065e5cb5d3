"""Uploads what a folder has and its destination lacks. No object of anybody's is ever deleted."""

import heapq
import mimetypes
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress, islice
from typing import Any

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.progress import Progress, log
from forestage.storage import api
from forestage.storage.bulk import uploading
from forestage.storage.errors import AccessDenied
from forestage.storage.inventory import Inventory
from forestage.storage.listing import Listing
from forestage.storage.messages import Operation
from forestage.storage.objects import FIELDS, ObjectInfo
from forestage.storage.pool import Job, Pool
from forestage.storage.reading import FileVersion
from forestage.storage.stats import UploadStats
from forestage.storage.tree import LocalFile, Tree, walk
from forestage.storage.upload import Upload, Uploader, parts_folder
from forestage.storage.uri import OWN_FOLDER, Uri, why_unstorable

FORMAT = Format("stage-out", 1)

_RECORD = f"{OWN_FOLDER}/stage-out.json"
_PARTS = f"{OWN_FOLDER}/parts/"
# Smaller files are quickly read and compared, and a million of them would swell the record.
_SMALLEST_RECORDED = 64 * 1024
_MOST_RECORDED = 50_000
_LARGE = 1 << 20
_FILES_PER_ANNOUNCEMENT = 500
_PASSES = 3
_SECONDS_BETWEEN_PASSES = 0.5
_PATHS_SHOWN = 10


def stage_out(
    folder: str | os.PathLike[str], destination: Uri, ignore: Callable[[str], bool] | None = None
) -> UploadStats:
    """Raises, after it has uploaded the rest, if a file is unreadable or never holds still."""
    started = time.monotonic()
    stats = UploadStats()
    for attempt in range(_PASSES):
        time.sleep(attempt * _SECONDS_BETWEEN_PASSES)
        tree = Tree()
        with (
            Progress(f"Uploading to {destination}") as progress,
            uploading(progress.advance, destination) as uploader,
        ):
            files = Inventory(os.path.realpath(folder), _announced(walk(tree, folder, ignore), uploader.pool))
            current = _Pass(uploader, tree, files, destination, stats)
            current.run(progress)
            stats.requests += uploader.pool.requests
            stats.files, stats.bytes = len(files), sum(files.sizes)
            changed, unsaved = current.changed, current.unsaved
            # Or the next pass would need twice the memory.
            del files, current
        if not changed:
            break
    for path, why in tree.skipped.items():
        log.warning(f"Skipped {path!r}: {why}.")
    unsaved |= {path: tree.skipped[path] for path in tree.unsaved}
    unsaved |= dict.fromkeys(changed, "it kept changing while it was read")
    if unsaved:
        lines = [f"  {path!r}: {why}" for path, why in sorted(unsaved.items())[:_PATHS_SHOWN]]
        raise ForestageError(
            "\n".join([f"all is in {destination} but {len(unsaved):,} of the files:", *lines])
        )
    stats.skipped, stats.seconds = tree.skipped, time.monotonic() - started
    return stats


def _announced(files: Iterator[LocalFile], pool: Pool) -> Iterator[LocalFile]:
    """Workers start up while the folder is still being read."""
    while block := list(islice(files, _FILES_PER_ANNOUNCEMENT)):
        pool.expect(len(block), 0)
        yield from block


class _Pass:
    def __init__(
        self, uploader: Uploader, tree: Tree, files: Inventory, destination: Uri, stats: UploadStats
    ) -> None:
        self.changed: list[str] = []
        self.unsaved: dict[str, str] = {}
        self._uploader, self._tree, self._files = uploader, tree, files
        self._destination, self._prefix, self._stats = destination, destination.prefix, stats
        self._unmarked = {f"{folder}/" for folder in tree.empty_folders}
        self._own_objects: list[str] = []
        self._stored: dict[str, list[int]] = {}
        self._recordable = set(heapq.nlargest(_MOST_RECORDED, self._at_least(_SMALLEST_RECORDED), self._size))

    def run(self, progress: Progress) -> None:
        pool, destination = self._uploader.pool, self._destination
        pool.run(until=Listing(pool.engine, destination, self._note, f"{FIELDS},md5Hash").is_done)
        earlier = self._read_record()
        wanted = bytearray(b"\1" * len(self._files))
        for path, signature in earlier.get("files", {}).items():
            number = self._files.find(path)
            if number is not None and number in self._recordable and self._holds(number, signature):
                self._stored[path], wanted[number] = signature, 0
        size = sum(compress(self._files.sizes, wanted))
        progress.expect(sum(wanted), size)
        self._uploader.expect(0, size)
        # A large file that starts last would finish alone.
        large = sorted(self._at_least(_LARGE), key=self._size, reverse=True)
        small = (number for number, size in enumerate(self._files.sizes) if size < _LARGE)
        numbers = filter(wanted.__getitem__, chain(large, small))
        pool.submit(job for number in numbers for job in self._jobs(number, progress))
        pool.submit(self._housekeeping())
        pool.run()
        record = {"files": self._stored, "skipped": self._tree.skipped}
        if record != earlier and not self.changed:
            data = FORMAT.dump(record)
            pool.engine.run(_if_allowed(api.write, destination / _RECORD, data, None, "application/json"))

    def _size(self, number: int) -> int:
        return self._files.sizes[number]

    def _at_least(self, least: int) -> Iterator[int]:
        return (number for number, size in enumerate(self._files.sizes) if size >= least)

    def _note(self, page: list[ObjectInfo]) -> None:
        for info in page:
            path = info.name[len(self._prefix) :]
            self._files.note(path, info)
            self._unmarked.discard(path)
            if path == _RECORD or path.startswith(_PARTS):
                self._own_objects.append(path)

    def _read_record(self) -> dict[str, Any]:
        uri = self._destination / _RECORD
        if _RECORD in self._own_objects:
            # The record only saves reading files, so one that cannot be opened is simply replaced.
            with suppress(ForestageError):
                return FORMAT.load(self._uploader.pool.engine.run(api.read(uri)), uri)
        return {}

    def _holds(self, number: int, signature: list[int]) -> bool:
        path, file = self._files.file(number)
        present = self._files.present(number, self._prefix + path)
        return present is not None and signature == _signature(file, present)

    def _jobs(self, number: int, progress: Progress) -> Iterable[Job]:
        path, file = self._files.file(number)
        name = self._prefix + path
        if why := why_unstorable(name) or _why_unreadable(file.path):
            self.unsaved[path] = why
            return ()
        target = Uri(self._destination.bucket, name)
        upload = Upload(file, target, _content_type(path), self._files.present(number, name))
        return self._uploader.jobs(upload, partial(self._done, number, path, upload, progress))

    def _done(
        self, number: int, path: str, upload: Upload, progress: Progress, info: ObjectInfo | None
    ) -> None:
        if info is None:
            self.changed.append(path)
            return
        if number in self._recordable:
            self._stored[path] = _signature(upload.file, info)
        if info is upload.present:
            progress.advance(1, info.size)
        else:
            self._stats.uploaded_files += 1
            self._stats.uploaded_bytes += info.size

    def _housekeeping(self) -> Iterator[Job]:
        destination = self._destination
        for marker in self._unmarked:
            yield Job(api.write, (Uri(destination.bucket, self._prefix + marker), b""), files=0)
        # Parts that a killed run left of these same files. Others may belong to an upload that is under way.
        if parts := [destination / path for path in self._own_objects if path != _RECORD]:
            paths = (self._files.file(number)[0] for number in range(len(self._files)))
            folders = (parts_folder(destination, destination / path) for path in paths)
            ours = {part.parent.parent for part in parts}.intersection(folders)
            for part in parts:
                if part.parent.parent in ours:
                    yield Job(_if_allowed, (api.delete, part), files=0)


def _if_allowed(function: Callable[..., Operation[Any]], *arguments: object) -> Operation[None]:
    """For our own records, which nobody can replace or remove in a write-once bucket."""
    with suppress(AccessDenied):
        yield from function(*arguments)


def _why_unreadable(path: str) -> str:
    return "it may not be read" if not os.access(path, os.R_OK) and os.path.lexists(path) else ""


def _signature(file: FileVersion, info: ObjectInfo) -> list[int]:
    return [file.size, file.mtime_ns, file.ctime_ns, file.inode, info.generation]


def _content_type(path: str) -> str:
    return mimetypes.types_map.get(path[path.rfind(".") :].lower(), api.BINARY)
