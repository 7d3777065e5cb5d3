"""Uploads what a folder has and its destination lacks. No object of anybody's is ever deleted."""

import mimetypes
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.progress import Progress, log
from forestage.storage import api
from forestage.storage.bulk import uploading, version_of
from forestage.storage.listing import Listing
from forestage.storage.objects import FIELDS, ObjectInfo
from forestage.storage.pool import Job
from forestage.storage.stats import UploadStats
from forestage.storage.tree import LocalFile, Tree, scan
from forestage.storage.upload import Upload, Uploader, parts_folder
from forestage.storage.uri import OWN_FOLDER, Uri, why_unstorable

FORMAT = Format("stage-out", 1)

_RECORD = f"{OWN_FOLDER}/stage-out.json"
# Smaller files are quickly read and compared, and a million of them would swell the record.
_SMALLEST_RECORDED = 64 * 1024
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
        tree = scan(folder, ignore)
        unsaved = {path: tree.skipped[path] for path in tree.unsaved}
        with (
            Progress(f"Uploading to {destination}") as progress,
            uploading(0, sum(file.size for file in tree.files), progress.advance, destination) as uploader,
        ):
            current = _Pass(uploader, tree, destination, stats, progress)
            current.run()
            stats.requests += uploader.pool.requests
        if not current.changed:
            break
    for path, why in tree.skipped.items():
        log.warning(f"Skipped {path!r}: {why}.")
    unsaved |= current.unsaved | dict.fromkeys(current.changed, "it kept changing while it was read")
    if unsaved:
        lines = [f"  {path!r}: {why}" for path, why in sorted(unsaved.items())[:_PATHS_SHOWN]]
        raise ForestageError(
            "\n".join([f"all is in {destination} but {len(unsaved):,} of the files:", *lines])
        )
    stats.files, stats.bytes = len(tree.files), sum(file.size for file in tree.files)
    stats.skipped, stats.seconds = tree.skipped, time.monotonic() - started
    return stats


class _Pass:
    def __init__(
        self, uploader: Uploader, tree: Tree, destination: Uri, stats: UploadStats, progress: Progress
    ) -> None:
        self.changed: list[str] = []
        self.unsaved: dict[str, str] = {}
        self._uploader, self._tree, self._destination = uploader, tree, destination
        self._stats, self._progress = stats, progress
        self._present: dict[str, ObjectInfo] = {}
        self._record: dict[str, Any] = {}
        self._stored: dict[str, list[int]] = {}

    def run(self) -> None:
        pool, destination = self._uploader.pool, self._destination
        pool.expect(len(self._tree.files), 0)
        pool.run(until=Listing(pool.engine, destination, self._note, f"{FIELDS},md5Hash").is_done)
        if _RECORD in self._present and (data := pool.engine.run(api.read_if_there(destination / _RECORD))):
            # The record only saves reading files, so one that cannot be opened is simply replaced.
            with suppress(ForestageError):
                self._record = FORMAT.load(data, destination / _RECORD)
        files = [file for file in self._tree.files if not self._is_recorded(file)]
        self._progress.expect(len(files), sum(file.size for file in files))
        pool.expect(0, sum(file.size for file in files))
        # A large file that starts last would finish alone.
        files.sort(key=lambda file: file.size >> 20, reverse=True)
        pool.submit(job for file in files for job in self._jobs(file))
        pool.submit(self._housekeeping())
        pool.run()
        record = {"files": self._stored, "skipped": self._tree.skipped}
        if record != self._record and not self.changed:
            pool.engine.run(api.write(destination / _RECORD, FORMAT.dump(record), None, "application/json"))

    def _note(self, page: list[ObjectInfo]) -> None:
        skip = len(self._destination.prefix)
        self._present.update((info.name[skip:], info) for info in page)

    def _is_recorded(self, file: LocalFile) -> bool:
        present = self._present.get(file.path)
        if present and self._record.get("files", {}).get(file.path) == _signature(file, present):
            self._stored[file.path] = _signature(file, present)
        return file.path in self._stored

    def _jobs(self, file: LocalFile) -> Iterable[Job]:
        target = Uri(self._destination.bucket, self._destination.prefix + file.path)
        if why := why_unstorable(target.name) or _why_unreadable(file.real_path):
            self.unsaved[file.path] = why
            return ()
        present = self._present.get(file.path)
        comparable = present if present and present.size == file.size and not present.gzipped else None
        upload = Upload(version_of(file), target, _content_type(file.path), comparable)
        return self._uploader.jobs(upload, partial(self._done, file, upload))

    def _done(self, file: LocalFile, upload: Upload, info: ObjectInfo | None) -> None:
        if info is None:
            self.changed.append(file.path)
            return
        if file.size >= _SMALLEST_RECORDED:
            self._stored[file.path] = _signature(file, info)
        if info is upload.present:
            self._progress.advance(1, file.size)
        else:
            self._stats.uploaded_files += 1
            self._stats.uploaded_bytes += file.size

    def _housekeeping(self) -> Iterator[Job]:
        destination = self._destination
        for folder in self._tree.empty_folders:
            if f"{folder}/" not in self._present:
                yield Job(
                    api.write, (Uri(destination.bucket, f"{destination.prefix}{folder}/"), b""), files=0
                )
        # Parts that a killed run left of these same files. Others may belong to an upload that is under way.
        if parts := [path for path in self._present if path.startswith(f"{OWN_FOLDER}/parts/")]:
            ours = {parts_folder(destination, destination / file.path) for file in self._tree.files}
            for part in parts:
                if (destination / part).parent.parent in ours:
                    yield Job(api.delete, (destination / part,), files=0)


def _why_unreadable(path: str) -> str:
    return "it may not be read" if not os.access(path, os.R_OK) and os.path.lexists(path) else ""


def _signature(file: LocalFile, info: ObjectInfo) -> list[int]:
    return [file.size, file.mtime_ns, file.ctime_ns, file.inode, info.generation]


def _content_type(path: str) -> str:
    return mimetypes.types_map.get(path[path.rfind(".") :].lower(), api.BINARY)
