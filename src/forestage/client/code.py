"""Shipping a local folder to the pods through the bucket, without what git ignores and without secrets."""

import fnmatch
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from forestage.errors import ForestageError
from forestage.progress import Progress, log
from forestage.storage.bulk import upload_files
from forestage.storage.checksums import crc32c
from forestage.storage.client import Client
from forestage.storage.manifest import snapshot, store_manifest
from forestage.storage.uri import Uri
from forestage.units import format_size

MAX_BYTES = 200 * 2**20
MAX_FILES = 20_000

_CLUTTER = {".git", ".forestage", "__pycache__", ".ipynb_checkpoints"}
_SECRET_NAMES = """
    .env .env.* *.env .envrc .netrc .pypirc .npmrc .git-credentials .boto kubeconfig kaggle.json
    .ssh .aws .azure .kube .docker .gnupg .config/gcloud
    id_rsa id_dsa id_ecdsa id_ed25519 *.key *.p12 *.pfx *.jks *.keystore *.ppk
    """.split()  # noqa: SIM905
_SECRET_PATH = re.compile("|".join(fnmatch.translate(f"*/{name}") for name in _SECRET_NAMES), re.IGNORECASE)
_KEY_CONTENT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+\w{4}"
    rb'|"refresh_token"\s*:\s*"1//|client-key-data:\s*\w{16}'
)
_MAX_KEY_BYTES = 64 * 1024


def ship_code(folder: str | os.PathLike[str], results: Uri) -> Uri:
    """The manifest of the folder's stored copy."""
    root = Path(folder).resolve()
    if not root.is_dir():
        raise ForestageError(f"code: {folder} is not a folder.")
    files = _files_to_ship(root)
    digest, checksums = hashlib.sha256(), {}
    for name, path in sorted(files.items()):
        content = path.read_bytes()
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
        checksums[name] = crc32c(content)
    copy = results / ".forestage/code" / digest.hexdigest()[:32]

    # A file that is saved after it was hashed must not pass for the hashed one, now or in a later run.
    stored = {info.name.removeprefix(copy.prefix): info.crc32c for info in Client().list(copy)}
    if missing := [name for name in files if stored.get(name) != checksums[name]]:
        with Progress("Shipping code") as progress:
            progress.expect(len(missing), sum(files[name].stat().st_size for name in missing))
            uploaded = upload_files([(files[name], copy / name) for name in missing], progress.advance)
        for name, info in zip(missing, uploaded, strict=True):
            if info is None or info.crc32c != checksums[name]:
                raise ForestageError(f"{files[name]} changed while it was shipped. Try again.")
    manifest = snapshot(copy)
    log.info(f"Code: {manifest.file_count:,} file(s) from {root}, {format_size(manifest.total_bytes)}.")
    return store_manifest(manifest, results)


def _files_to_ship(root: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    links, size = [], 0
    for path in _without_clutter_and_secrets(root, _not_ignored(root)):
        if path.is_symlink():
            links.append(path)
        else:
            files[path.relative_to(root).as_posix()] = path
            size += path.stat().st_size
            _check_limits(root, files, size)
    plain = list(files.values())
    # A link is followed only to what is shipped anyway.
    for link in links:
        target = Path(os.path.realpath(link))
        reached = (
            [path for path in plain if path.is_relative_to(target)] if target.is_relative_to(root) else []
        )
        if not reached:
            log.warning(f"Code: left out the link {link}, which leads to nothing that is shipped.")
        files |= {(link / path.relative_to(target)).relative_to(root).as_posix(): path for path in reached}
        size += sum(path.stat().st_size for path in reached)
        _check_limits(root, files, size)
    if not files:
        raise ForestageError(f"code: {root} has no files to ship.")
    return files


def _check_limits(root: Path, files: dict[str, Path], size: int) -> None:
    if size > MAX_BYTES or len(files) > MAX_FILES:
        largest = max(files, key=lambda name: files[name].stat().st_size)
        raise ForestageError(
            f"code: {root} holds over {format_size(MAX_BYTES)} or {MAX_FILES:,} files; the largest so far is "
            f"{largest}. Add data and checkpoints to .gitignore, and pass them as `inputs`."
        )


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise ForestageError("code: git is needed to read .gitignore. Install it, or give a gs:// folder.")
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, check=False)
    # check-ignore exits with 1 for "no".
    if done.returncode not in (0, 1):
        raise ForestageError(f"code: git cannot list {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _not_ignored(folder: Path) -> Iterator[Path]:
    """The files and links that git tracks or would add, in submodules and nested repositories too."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    inside = any((parent / ".git").exists() for parent in folder.parents)
    # Whoever names an ignored folder, such as build/, means to ship it.
    if (folder / ".git").exists() or (inside and not _git(folder.parent, "check-ignore", f"./{folder.name}")):
        names = _git(folder, *listing)
    else:
        with tempfile.TemporaryDirectory() as empty:
            _git(Path(empty), "init")
            names = _git(folder, f"--git-dir={empty}/.git", "--work-tree=.", *listing)
    for name in names.split("\0"):
        path = folder / name
        if path.is_symlink() or path.is_file():
            yield path
        elif path != folder and (path / ".git").exists():
            yield from _not_ignored(path)


def _holds_a_key(path: Path) -> bool:
    return (
        path.is_file()
        and path.stat().st_size <= _MAX_KEY_BYTES
        and bool(_KEY_CONTENT.search(path.read_bytes()))
    )


def _without_clutter_and_secrets(root: Path, paths: Iterator[Path]) -> Iterator[Path]:
    @cache
    def is_shipped(path: Path) -> bool:
        if path == root:
            return True
        if not is_shipped(path.parent) or path.name in _CLUTTER:
            return False
        if any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta")):
            return False
        if _SECRET_PATH.match(f"/{path.relative_to(root)}") or _holds_a_key(path):
            log.warning(f"Code: left out {path}, which may hold a secret. Pass secrets with `secrets`.")
            return False
        return True

    return filter(is_shipped, paths)
