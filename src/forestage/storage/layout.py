"""Where objects land on a disk. GCS allows many names that a folder cannot hold."""

import glob
import re
import shlex
from collections.abc import Iterable

from forestage.errors import ForestageError
from forestage.storage.table import Table
from forestage.storage.uri import Uri

_LONGEST_PART = 255
_HADOOP_MARKER = "_$folder$"
_NAMES_SHOWN = 10

# True of every name that is not simply its own path, and of a few that are.
looks_odd = re.compile(r"^[./]|/[./]|/$|[\0\n]|\$$|^$|^.{64}", re.DOTALL).search


class UnsafeNames(ForestageError):
    def __init__(self, source: Uri, problems: dict[str, str]) -> None:
        shown = sorted(problems)[:_NAMES_SHOWN]
        lines = [f"  {Uri(source.bucket, source.prefix + name)}: {problems[name]}" for name in shown]
        if len(problems) > len(shown):
            lines.append(f"  and {len(problems) - len(shown):,} more")
        example = shlex.quote(re.sub(r"/$", "[/]", glob.escape(shown[0])))
        super().__init__(
            "\n".join(["these objects cannot be put in a folder:", *lines])
            + f"\nRename them, or leave them out with --exclude, as in --exclude {example}."
        )


def path_of(name: str) -> str:
    """`a//b` and `a/./b` both land on `a/b`."""
    if "//" in name or "./" in name or name[0] == "/" or name[-1] in "./":
        return "/".join(part for part in name.split("/") if part not in ("", "."))
    return name


def marked_folder(name: str, size: int) -> str | None:
    """The folder that an object stands for, if it is a marker."""
    if size == 0 and (name.rpartition("/")[2] in ("", ".") or name.endswith(_HADOOP_MARKER)):
        return path_of(f"{name.removesuffix(_HADOOP_MARKER)}/")
    return None


def why_unsafe(name: str, *, is_folder: bool = False) -> str:
    parts = name.split("/")
    if ".." in parts:
        return "'..' could lead out of the dataset's folder"
    if "\0" in name or "\n" in name:
        return "its name has a NUL or a line feed in it"
    if any(len(part.encode()) > _LONGEST_PART for part in parts):
        return f"a part of its name is over {_LONGEST_PART} bytes long"
    if parts[-1] in ("", ".") and not is_folder:
        return "it has content, but a folder's name"
    return ""


def folders_of(files: Table, marked: Iterable[str] = ()) -> set[str]:
    """Every folder that the files and markers need, without the top one."""
    folders: set[str] = set()
    for folder in {path_of(name).rpartition("/")[0] for name in files.each_name()}.union(marked):
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def find_clashes(files: Table, marked: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """The objects that cannot have their path, with why, and the empty ones that stand for a folder."""
    folders = folders_of(files, marked)
    renamed: dict[str, list[str]] = {}
    problems, markers = {}, set()
    for name, size in zip(files.each_name(), files.sizes, strict=True):
        path = path_of(name)
        if path in folders and size == 0:
            markers.add(name)
        elif path in folders:
            problems[name] = f"it has content, but {path}/ is a folder too"
        elif path != name:
            renamed.setdefault(path, []).append(name)
    for name in files.each_name() if renamed else ():
        if name in renamed:
            renamed[name].append(name)
    for path, names in renamed.items():
        if len(names) > 1:
            problems |= dict.fromkeys(names, f"it is one of {len(names)} objects that land on {path}")
    return problems, markers
