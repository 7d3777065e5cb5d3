"""How a cached file shows that it is sound.

Once verified, a file is *sealed*: its modification time is set to a value that follows from the object's
generation and checksum. Any later write changes that time, so one `stat` tells a sound file from a partial,
outdated or edited one, and no journal is needed.
"""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forestage.progress import Progress
from forestage.storage.checksums import extend_crc32c
from forestage.storage.layout import folders_of, path_of
from forestage.storage.manifest import Manifest

# Some file systems keep no time after 2038.
_TIME_RANGE_NS = (1 << 31) * 10**9
_FOLDER_SEAL_NS = 10**18
_READ_BYTES = 256 * 1024


def seal_of(generation: int, crc: int) -> int:
    """In GCS a generation is the time of the upload in microseconds, so the file's date makes sense too."""
    return (generation * 1000 + crc % 1000) % _TIME_RANGE_NS or 1


@contextmanager
def opened_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def find_unsealed(folder: Path, manifest: Manifest) -> bytearray:
    """A flag for each file of the manifest: 1 if it is missing, or not as it was sealed."""
    flags = bytearray(manifest.file_count)
    with opened_folder(folder) as top:
        for at, (name, size, generation, crc, gzipped) in enumerate(manifest.files):
            try:
                status = os.lstat(path_of(name), dir_fd=top)
            except OSError:
                flags[at] = 1
                continue
            if status.st_mtime_ns != seal_of(generation, crc) or (status.st_size != size and not gzipped):
                flags[at] = 1
    return flags


def find_corrupt(folder: Path, manifest: Manifest, suspects: Iterable[int], flags: bytearray) -> None:
    """Reads the suspects, and sets each one's flag by its checksum. Decoded objects have none, so fail."""
    chosen = bytes(suspects)
    with Progress(f"Verifying {manifest.source}") as progress:
        progress.expect(
            sum(chosen), sum(size for size, on in zip(manifest.files.sizes, chosen, strict=True) if on)
        )
        for at, (name, size, _, crc, gzipped) in enumerate(manifest.files):
            if chosen[at]:
                flags[at] = bool(gzipped) or not _has_checksum(f"{folder}/{path_of(name)}", size, crc)
                progress.advance(1, size)


def _has_checksum(path: str, size: int, expected: int) -> bool:
    crc = 0
    try:
        status = os.lstat(path)
        if status.st_size != size or not stat.S_ISREG(status.st_mode):
            return False
        with open(path, "rb", buffering=0) as file:
            while block := file.read(_READ_BYTES):
                crc = extend_crc32c(crc, block)
    except OSError:
        return False
    return crc == expected


def seal_folders(folder: Path, manifest: Manifest) -> None:
    """Makes the folders read-only, and gives them a time that adding or removing a file would change."""
    for path in sorted(_all_folders(folder, manifest)):
        with suppress(FileExistsError):
            os.mkdir(path)
    for path in _all_folders(folder, manifest):
        os.chmod(path, 0o555)
        os.utime(path, ns=(_FOLDER_SEAL_NS, _FOLDER_SEAL_NS))


def are_folders_sealed(folder: Path, manifest: Manifest) -> bool:
    try:
        return all(os.lstat(path).st_mtime_ns == _FOLDER_SEAL_NS for path in _all_folders(folder, manifest))
    except OSError:
        return False


def _all_folders(folder: Path, manifest: Manifest) -> Iterator[str]:
    yield str(folder)
    yield from (f"{folder}/{path}" for path in folders_of(manifest.files, manifest.folders))


def find_strays(folder: Path, manifest: Manifest, flags: bytearray) -> Iterator[str]:
    """Whatever is in the folder besides the manifest's folders and its files that are not flagged."""
    folders = folders_of(manifest.files, manifest.folders)
    files = {path_of(name) for name, flag in zip(manifest.files.each_name(), flags, strict=True) if not flag}
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                path = prefix + entry.name
                if entry.is_dir(follow_symlinks=False) and path in folders:
                    pending.append(f"{path}/")
                elif path not in files or not entry.is_file(follow_symlinks=False):
                    yield entry.path


def sweep(folder: Path, manifest: Manifest, flags: bytearray) -> None:
    """Leaves only sound files, in folders that can be written to."""
    make_writable(folder)
    for path in find_strays(folder, manifest, flags):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def make_writable(folder: Path) -> None:
    for path, _, _ in os.walk(folder):
        os.chmod(path, 0o755)
