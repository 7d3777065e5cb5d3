"""What each replica wrote, and the one tree that those make together."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from forestage.errors import ForestageError
from forestage.storage.objects import ObjectInfo
from forestage.storage.uri import Uri


class StoredFile(NamedTuple):
    name: str
    """Its object: relative to the run's folder, or a whole URI if an earlier run holds it."""
    generation: int
    size: int
    crc32c: int
    mode: int
    mtime_ns: int
    attempt: int
    """The attempt that wrote it; 0 for a file taken from an earlier run."""
    sample: int = 0
    """A hash of parts of the content. Size and crc32c alone agree for files that end in their own crc32c."""

    @property
    def borrowed(self) -> bool:
        return self.name.startswith("gs://")

    def locate(self, run: Uri) -> tuple[Uri, ObjectInfo]:
        uri = Uri.parse(self.name) if self.borrowed else run / self.name
        return uri, ObjectInfo(name=uri.name, size=self.size, generation=self.generation, crc32c=self.crc32c)

    def same_content(self, other: "StoredFile | ObjectInfo") -> bool:
        return (self.size, self.crc32c) == (other.size, other.crc32c)


@dataclass
class Tree:
    """The files that one replica wrote. Its restored copies of other replicas' files are not among them."""

    files: dict[str, StoredFile] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    """The empty ones."""
    skipped: dict[str, str] = field(default_factory=dict)
    user: tuple[int, int] | None = None
    """The trainer's UID and GID."""

    def to_json(self) -> dict[str, Any]:
        return {"files": self.files, "folders": self.folders, "skipped": self.skipped, "user": self.user}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        for path in (*fields["files"], *fields["folders"]):
            if not {"", ".", ".."}.isdisjoint(path.split("/")):
                raise ForestageError(f"a stored sync names {path!r}, which is not inside the output folder.")
        files = {path: StoredFile(*row) for path, row in fields["files"].items()}
        user = fields["user"] and tuple(fields["user"])
        return cls(files, fields["folders"], fields["skipped"], user)


@dataclass
class Merged:
    tree: Tree
    places: dict[str, dict[str, str]]
    """For each replica, where in `tree` each of its own paths went."""


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def in_order(replicas: Sequence[str], others: Iterable[str]) -> list[str]:
    """`replicas`, which has the chief first, and then those that the job no longer has."""
    return [*replicas, *sorted(set(others).difference(replicas))]


def merge(trees: Mapping[str, Tree], replicas: Sequence[str]) -> Merged:
    """One tree that loses no file.

    Where replicas disagree about a path, the latest attempt wins it, and within an attempt the first
    replica. The others' files go under `<replica>/`.
    """
    order = [replica for replica in in_order(replicas, trees) if replica in trees]
    tree = Tree(user=next((trees[replica].user for replica in order if trees[replica].user), None))
    merged = Merged(tree, {replica: {} for replica in order})
    folders: set[str] = set()

    def claim(place: str, file: StoredFile) -> bool:
        if place in tree.files:
            return file.same_content(tree.files[place]) and file.sample == tree.files[place].sample
        if place.rpartition("/")[0] not in folders:
            if any(parent in tree.files for parent in parents(place)):
                return False
            folders.update(parents(place))
        if place in folders:
            return False
        tree.files[place] = file
        return True

    claims = [(replica, path, file) for replica in order for path, file in trees[replica].files.items()]
    claims.sort(key=lambda claim: -claim[2].attempt)
    displaced = []
    for replica, path, file in claims:
        if claim(path, file):
            merged.places[replica][path] = path
        else:
            displaced.append((replica, path, file))
    for replica, path, file in displaced:
        place, tries = f"{replica}/{path}", 1
        while not claim(place, file):
            tries += 1
            place = f"{replica}~{tries}/{path}"
        merged.places[replica][path] = place

    empty = {folder for replica in order for folder in trees[replica].folders}
    empty = {folder for folder in empty if tree.files.keys().isdisjoint([folder, *parents(folder)])}
    tree.folders = sorted(empty.difference(folders, *map(parents, empty)))
    for replica in reversed(order):
        tree.skipped.update(trees[replica].skipped)
    return merged


def publishable_name(path: str, room: int) -> str:
    """`path`, or a stand-in where it cannot be an object's name within `room` bytes."""
    encoded = path.encode(errors="replace")
    ours = path.partition("/")[0] == ".forestage"
    if (
        len(encoded) <= room
        and encoded.decode() == path
        and "\n" not in path
        and "\r" not in path
        and not ours
    ):
        return path
    digest = hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:16]
    ending = "".join(letter if letter.isprintable() else "_" for letter in path.rpartition("/")[2][-24:])
    return f"renamed/{digest}-{ending}"
