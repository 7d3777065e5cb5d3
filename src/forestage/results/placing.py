"""Turns stored files into a plain tree of objects that any tool can read."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.progress import log
from forestage.results.trees import StoredFile, Tree, publishable_name
from forestage.storage import bulk
from forestage.storage.client import Client
from forestage.storage.errors import NotFound
from forestage.storage.objects import ObjectInfo
from forestage.storage.uri import Uri

PLACED = Format("placed", 1)
_NAME_BYTES = 1024


def list_run(client: Client, run: Uri) -> dict[str, ObjectInfo]:
    return {info.name.removeprefix(run.prefix): info for info in client.list(run)}


def place(client: Client, run: Uri, tree: Tree, present: dict[str, ObjectInfo], below: str = "") -> Tree:
    """Makes `tree` the only tree of ours in the run's folder, and returns it under its new names.

    `present` is the listing of that folder. An object is ours if one of the `placed` records, which are
    written before the copies, has its name and checksum. No other object is replaced or deleted.
    """
    room = _NAME_BYTES - len((run.prefix + below).encode())
    names = {path: below + publishable_name(path, room) for path in tree.files}
    wanted = {names[path]: (file.size, file.crc32c) for path, file in tree.files.items()}
    markers = [f"{below}{folder}/" for folder in tree.folders if publishable_name(folder, room - 1) == folder]
    wanted.update(dict.fromkeys(markers, (0, 0)))

    found = {name: (info.size, info.crc32c) for name, info in present.items() if not _is_record(name)}
    ours = _placed_before(run, present, found)
    missing = {name: content for name, content in wanted.items() if found.get(name) != content}
    if foreign := [name for name in missing if name in found and name not in ours]:
        raise ForestageError(
            f"{run / foreign[0]} was not written by this run, and a result has the same name. Nothing was "
            f"replaced, and the results are kept. Move that object away, then run `forestage publish {run}`."
        )
    copies = {path: file for path, file in tree.files.items() if names[path] in missing}
    _check_stored(run, copies, present)

    if missing:
        client.write(run / f".forestage/placed/{uuid.uuid4().hex}", PLACED.dump({"objects": missing}))
    copied = bulk.copy_objects([(*file.locate(run), run / names[path]) for path, file in copies.items()])
    now_there = present | {names[path]: info for path, info in zip(copies, copied, strict=True)}
    with ThreadPoolExecutor(16) as pool:
        new_markers = [_exactly(run, name) for name in markers if name in missing]
        list(pool.map(lambda marker: client.write(marker, b""), new_markers))
    bulk.delete_objects([_exactly(run, name) for name in ours.difference(wanted)])

    files = {}
    for path, file in sorted(tree.files.items()):
        if names[path] != below + path:
            log.warning(f"{path!r} cannot be an object's name; it is stored as {names[path]}")
        files[path] = file._replace(name=names[path], generation=now_there[names[path]].generation)
    return Tree(files, tree.folders, tree.skipped, tree.user)


def _is_record(name: str) -> bool:
    return name.startswith(".forestage/")


def _exactly(run: Uri, name: str) -> Uri:
    """Unlike `run / name`, keeps the slash that ends a folder's marker."""
    return Uri(run.bucket, run.prefix + name)


def _placed_before(run: Uri, present: dict[str, ObjectInfo], found: dict[str, tuple[int, int]]) -> set[str]:
    records = [run / name for name in present if name.startswith(".forestage/placed/")]
    return {
        name
        for uri, data in zip(records, bulk.read_many(records), strict=True)
        if data is not None
        for name, content in PLACED.load(data, uri)["objects"].items()
        if found.get(name) == tuple(content)
    }


def _check_stored(run: Uri, files: dict[str, StoredFile], present: dict[str, ObjectInfo]) -> None:
    for path, file in files.items():
        if not file.borrowed and not (file.name in present and file.same_content(present[file.name])):
            raise NotFound(
                f"the stored copy of {path} ({run / file.name}) has been deleted or changed. Check that no "
                f"lifecycle rule or clean-up job touches {run / '.forestage'}."
            )
