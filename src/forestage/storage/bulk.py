"""Many objects at once. Safe to call from a process that has threads.

`on_progress(files, bytes)` gets increments as bytes move, also inside one large file.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.storage import api
from forestage.storage.download import Download, download_jobs
from forestage.storage.messages import Operation, T
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Job, OnProgress, Pool
from forestage.storage.reading import FileVersion
from forestage.storage.tree import LocalFile
from forestage.storage.upload import Upload, Uploader
from forestage.storage.uri import Uri, why_unstorable

AnyPath = str | os.PathLike[str]

_CLEAN_UP_SECONDS = 5


def upload_files(
    files: Iterable[tuple[AnyPath | LocalFile, Uri]], on_progress: OnProgress | None = None
) -> list[ObjectInfo | None]:
    """None stands for a file that changed or vanished while it was read, or since the scan that found it."""
    pairs = list(files)
    results: list[ObjectInfo | None] = [None] * len(pairs)
    uploads = {}
    for index, (file, target) in enumerate(pairs):
        if why := why_unstorable(target.name):
            raise ForestageError(f"cannot write {str(target)!r}: {why}.")
        with suppress(FileNotFoundError, NotADirectoryError):
            uploads[index] = Upload(version_of(file), target)
    with uploading(on_progress) as uploader:
        uploader.expect(len(uploads), sum(upload.file.size for upload in uploads.values()))
        for_each = (uploader.jobs(upload, partial(results.__setitem__, at)) for at, upload in uploads.items())
        uploader.pool.submit(job for jobs in for_each for job in jobs)
        uploader.pool.run()
    return results


def version_of(file: AnyPath | LocalFile) -> FileVersion:
    if isinstance(file, LocalFile):
        return FileVersion(*file[1:6])
    status = os.stat(file)
    return FileVersion(os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@contextmanager
def uploading(on_progress: OnProgress | None, home: Uri | None = None) -> Iterator[Uploader]:
    """An uploader whose temporary parts are removed however the block ends."""
    pool = Pool(on_progress)
    uploader = Uploader(pool, home)
    try:
        with pool:
            yield uploader
    finally:
        if uploader.loose_parts:
            try:
                delete_objects(uploader.loose_parts, retry_seconds=_CLEAN_UP_SECONDS)
            except ForestageError as error:
                log.warning(f"Temporary upload parts are left behind: {error}")


def download_files(
    objects: Iterable[tuple[Uri, ObjectInfo, AnyPath]], on_progress: OnProgress | None = None
) -> None:
    """Each file appears under its name only when it is whole and verified. Folders are made as needed."""
    wanted = list(objects)
    unfinished: dict[str, AnyPath] = {}

    def jobs() -> Iterator[Job]:
        for uri, info, path in wanted:
            temporary = os.path.join(
                os.path.dirname(os.path.abspath(path)), f".forestage-{os.urandom(8).hex()}"
            )
            unfinished[temporary] = path
            download = Download(uri.bucket, uri.name, *info[1:5], temporary)
            yield from download_jobs(pool, download, partial(finish, temporary))

    def finish(temporary: str, _: None) -> None:
        os.replace(temporary, unfinished[temporary])
        del unfinished[temporary]

    try:
        with Pool(on_progress) as pool:
            pool.expect(len(wanted), sum(info.size for _, info, _ in wanted))
            pool.submit(jobs())
            pool.run()
    finally:
        for temporary in unfinished:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(temporary)


def read_many(uris: Iterable[Uri], on_progress: OnProgress | None = None) -> list[bytes | None]:
    """None stands for an object that is not there."""
    return _call_each(api.read_if_there, [(uri,) for uri in uris], on_progress)


def copy_objects(
    copies: Iterable[tuple[Uri, ObjectInfo, Uri]], on_progress: OnProgress | None = None
) -> list[ObjectInfo]:
    """Copies the given generations inside GCS, and checks the copies' checksums."""
    return _call_each(api.copy, list(copies), on_progress)


def delete_objects(
    uris: Iterable[Uri], on_progress: OnProgress | None = None, *, retry_seconds: float | None = None
) -> None:
    _call_each(api.delete, [(uri,) for uri in uris], on_progress, retry_seconds)


def _call_each(
    function: Callable[..., Operation[T]],
    calls: Sequence[tuple[Any, ...]],
    on_progress: OnProgress | None,
    retry_seconds: float | None = None,
) -> list[T]:
    """In this process alone: a bucket's request rate runs out before a core does."""
    results: dict[int, T] = {}
    with Pool(on_progress, retry_seconds=retry_seconds) as pool:
        pool.submit(
            Job(function, call, then=partial(results.__setitem__, at)) for at, call in enumerate(calls)
        )
        pool.run()
    return [results[at] for at in range(len(calls))]
