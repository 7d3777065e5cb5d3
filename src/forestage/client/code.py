"""Shipping a local folder to the pods through the bucket, without what git ignores and without secrets."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from forestage.errors import ForestageError
from forestage.progress import Progress, log
from forestage.storage.bulk import upload_files
from forestage.storage.client import Client
from forestage.storage.manifest import snapshot, store_manifest
from forestage.storage.uri import Uri
from forestage.units import format_size

MAX_BYTES = 200 * 2**20
MAX_FILES = 20_000

_CLUTTER = {".git", ".forestage", "__pycache__", ".ipynb_checkpoints"}
_SECRET_NAMES = GitIgnoreSpec.from_lines(
    """
    .env .env.* *.env .envrc .netrc .pypirc .npmrc .git-credentials .boto kubeconfig
    .ssh .aws .azure .kube .docker .gnupg **/.config/gcloud
    id_rsa id_dsa id_ecdsa id_ed25519 *.key *.p12 *.pfx *.jks *.keystore *.ppk
    """.split()  # noqa: SIM905
)
_KEY_CONTENT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+\w{4}"
    rb'|"refresh_token"\s*:\s*"1//|client-key-data:\s*\w{16}'
)
_MAX_KEY_BYTES = 64 * 1024

_Rules = list[tuple[Path, GitIgnoreSpec]]


def ship_code(folder: str | os.PathLike[str], results: Uri) -> Uri:
    """The manifest of the folder's stored copy."""
    root = Path(folder).resolve()
    if not root.is_dir():
        raise ForestageError(f"code: {folder} is not a folder.")
    files = _files_to_ship(root)
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    copy = results / ".forestage/code" / digest.hexdigest()[:32]

    stored = {info.name.removeprefix(copy.prefix) for info in Client().list(copy)}
    if missing := [(path, copy / name) for name, path in files.items() if name not in stored]:
        with Progress("Shipping code") as progress:
            progress.expect(len(missing), sum(path.stat().st_size for path, _ in missing))
            uploaded = upload_files(missing, on_progress=progress.advance)
        if None in uploaded:
            raise ForestageError(
                f"{missing[uploaded.index(None)][0]} changed while it was shipped. Try again."
            )
    manifest = snapshot(copy)
    log.info(f"Code: {manifest.file_count:,} file(s) from {root}, {format_size(manifest.total_bytes)}.")
    return store_manifest(manifest, results)


def _files_to_ship(root: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    links, size = [], 0
    for path in _walk(root, root, _rules_above(root)):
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


def _read_rules(base: Path, file: Path) -> _Rules:
    if not file.is_file():
        return []
    return [(base, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "replace").splitlines()))]


def _rules_above(root: Path) -> _Rules:
    repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    if repository is None:
        return []
    rules = _read_rules(repository, repository / ".git/info/exclude")
    for folder in reversed(root.parents):
        if folder.is_relative_to(repository):
            rules += _read_rules(folder, folder / ".gitignore")
    # Whoever names an ignored folder, such as build/, means to ship it.
    return [] if root != repository and _is_ignored(root, rules) else rules


def _is_ignored(path: Path, rules: _Rules) -> bool:
    ending = "/" if path.is_dir() else ""
    for base, spec in reversed(rules):
        if (ignored := spec.check_file(path.relative_to(base).as_posix() + ending).include) is not None:
            return ignored
    return False


def _holds_a_key(path: Path) -> bool:
    return (
        path.is_file()
        and path.stat().st_size <= _MAX_KEY_BYTES
        and bool(_KEY_CONTENT.search(path.read_bytes()))
    )


def _walk(root: Path, folder: Path, rules: _Rules) -> Iterator[Path]:
    rules = rules + _read_rules(folder, folder / ".gitignore")
    for path in sorted(folder.iterdir()):
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        if path.name in _CLUTTER or is_environment or _is_ignored(path, rules):
            continue
        if _SECRET_NAMES.match_file(path.relative_to(root)) or _holds_a_key(path):
            log.warning(f"Code: left out {path}, which may hold a secret. Pass secrets with `secrets`.")
        elif path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _walk(root, path, rules)
