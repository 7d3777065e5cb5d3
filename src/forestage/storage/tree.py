"""What a local folder holds, as far as a bucket can hold it too."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from forestage.errors import ForestageError
from forestage.storage.uri import OWN_FOLDER, why_unstorable


class LocalFile(NamedTuple):
    path: str
    real_path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    mode: int


@dataclass
class Tree:
    files: list[LocalFile] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    # The skipped paths that do hold data: unreadable, or with a name that GCS refuses.
    unsaved: list[str] = field(default_factory=list)


def scan(
    folder: str | os.PathLike[str],
    ignore: Callable[[str], bool] | None = None,
    seen_as: str = "",
    *,
    any_name: bool = False,
) -> Tree:
    """Links that stay inside `folder` stand for their content. Other links and special files are skipped.

    `ignore` gets each relative path, a folder's with a final slash. `seen_as` is where the folder's writer
    has it mounted, so that its absolute links are understood. `any_name` keeps names that GCS refuses.
    """
    tree = Tree()
    tree.files = sorted(walk(tree, folder, ignore, seen_as, any_name=any_name))
    return tree


def walk(
    tree: Tree,
    folder: str | os.PathLike[str],
    ignore: Callable[[str], bool] | None = None,
    seen_as: str = "",
    *,
    any_name: bool = False,
) -> Iterator[LocalFile]:
    """Like `scan`, but yields the files in no order, and notes only the rest in `tree`."""
    root = os.path.realpath(folder)
    if not os.path.isdir(root):
        raise ForestageError(f"{os.fspath(folder)} is not a folder.")
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", root, (root,))]
    while pending:
        prefix, real_folder, ancestors = pending.pop()
        try:
            names = os.listdir(real_folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            _lose(tree, prefix.rstrip("/") or ".", "it may not be read")
            continue
        kept = False
        for name in names:
            path, real_path = prefix + name, f"{real_folder}/{name}"
            try:
                status = os.lstat(real_path)
                if stat.S_ISLNK(status.st_mode):
                    real_path = _follow(real_path, root, seen_as)
                    status = os.lstat(real_path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:
                _lose(tree, path, "it may not be read")
                continue
            except _BadLink as problem:
                if not (ignore and (ignore(path) or ignore(f"{path}/"))):
                    tree.skipped[path] = str(problem)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            if ignore and ignore(f"{path}/" if is_folder else path):
                continue
            if not (is_folder or stat.S_ISREG(status.st_mode)):
                tree.skipped[path] = "it is a socket, FIFO or device"
            elif is_folder and real_path in ancestors:
                tree.skipped[path] = "it is a link to a folder above itself"
            elif is_folder and name == OWN_FOLDER and not any_name:
                tree.skipped[path] = "that name is kept for forestage's own records"
            elif not any_name and (why := why_unstorable(path)):
                _lose(tree, path, why)
            elif is_folder:
                kept = True
                pending.append((f"{path}/", real_path, (*ancestors, real_path)))
            else:
                kept = True
                times = status.st_mtime_ns, status.st_ctime_ns
                mode = stat.S_IMODE(status.st_mode)
                yield LocalFile(path, real_path, status.st_size, *times, status.st_ino, mode)
        if prefix and not kept:
            tree.empty_folders.append(prefix.rstrip("/"))
    tree.empty_folders.sort()


class _BadLink(Exception):
    pass


_MOST_LINKS = 40


def _follow(link: str, root: str, seen_as: str) -> str:
    """The real path that a link leads to. Unlike in `realpath`, any hop may be spelled with `seen_as`."""
    resolved, name = os.path.split(link)
    remaining, hops = [name], 0
    while remaining:
        candidate = os.path.normpath(os.path.join(resolved, remaining.pop()))
        if not os.path.islink(candidate):
            resolved = candidate
            continue
        if (hops := hops + 1) > _MOST_LINKS:
            raise _BadLink("it is a loop of links")
        target = os.readlink(candidate)
        if seen_as and _is_inside(target, seen_as):
            target = root + target[len(seen_as.rstrip("/")) :]
        if target.startswith("/"):
            resolved = "/"
        remaining.extend(reversed(target.split("/")))
    if not _is_inside(resolved, root):
        raise _BadLink(f"it is a link out of the folder, to {os.readlink(link)}")
    if not os.path.exists(resolved):
        raise _BadLink(f"it is a dangling link, to {os.readlink(link)}")
    return resolved


def _is_inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _lose(tree: Tree, path: str, why: str) -> None:
    tree.skipped[path] = why
    tree.unsaved.append(path)
