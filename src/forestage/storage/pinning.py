"""From a source's listing to its manifest."""

from collections.abc import Callable

from forestage.errors import ForestageError
from forestage.progress import Progress
from forestage.storage import api
from forestage.storage.errors import NotFound
from forestage.storage.layout import UnsafeNames, find_clashes, looks_odd, marked_folder, why_unsafe
from forestage.storage.listing import Listing
from forestage.storage.manifest import Manifest
from forestage.storage.objects import ObjectInfo
from forestage.storage.pool import Pool
from forestage.storage.selection import Selection
from forestage.storage.table import Row, Table
from forestage.storage.uri import Uri


def pin(
    pool: Pool, source: Uri, selection: Selection, on_files: Callable[[Table], object] | None = None
) -> Manifest:
    """`on_files` gets each page of files as it is listed, for as long as no name has been found unsafe."""
    with Progress(f"Listing {source}") as progress:
        collector = _Collector(source, selection, progress, on_files)
        pool.run(until=Listing(pool.engine, source, collector.add).is_done)
        if source.name and not collector.listed and (single := pool.engine.run(api.stat(source))):
            collector = _Collector(source.parent, selection, progress, None)
            collector.add([single])
    if collector.problems:
        raise UnsafeNames(collector.base, collector.problems)
    files = collector.take_files()
    if not files:
        if collector.listed and (selection.include or selection.exclude):
            raise ForestageError(f"--include and --exclude leave no file of {source}.")
        hint = (
            "Wildcards go in --include."
            if "*" in source.name
            else "Check its spelling, which is case-sensitive."
        )
        raise NotFound(f"{source} holds no files. {hint}")
    problems, markers = find_clashes(files, collector.folders)
    if problems:
        raise UnsafeNames(collector.base, problems)
    if markers:
        files = Table.of(row for row in files if row[0] not in markers)
    selection.warn_of_unused()
    return Manifest(source, collector.base, files, tuple(sorted(collector.folders - {""})))


class _Collector:
    def __init__(
        self, base: Uri, selection: Selection, progress: Progress, on_files: Callable[[Table], object] | None
    ) -> None:
        self.base = base
        self.listed = 0
        self.folders: set[str] = set()
        self.problems: dict[str, str] = {}
        self._selection, self._progress, self._on_files = selection, progress, on_files
        self._pages: list[tuple[str, Table]] = []

    def add(self, page: list[ObjectInfo]) -> None:
        self.listed += len(page)
        skip = len(self.base.prefix)
        rows: list[Row] = []
        for full_name, size, generation, crc, gzipped, _ in page:
            name = full_name[skip:]
            if self._selection(name) and not (looks_odd(name) and self._set_aside(name, size)):
                rows.append((name, size, generation, crc, gzipped))
        if not rows:
            return
        files = Table.of(rows)
        self._pages.append((rows[0][0], files))
        self._progress.expect(len(files), sum(files.sizes))
        self._progress.advance(len(files), sum(files.sizes))
        if self._on_files and not self.problems:
            self._on_files(files)

    def _set_aside(self, name: str, size: int) -> bool:
        folder = marked_folder(name, size)
        if why := why_unsafe(name if folder is None else folder, is_folder=folder is not None):
            self.problems[name] = why
        elif folder is not None:
            self.folders.add(folder)
        return bool(why) or folder is not None

    def take_files(self) -> Table:
        files = Table()
        self._pages.sort(key=lambda page: page[0], reverse=True)
        while self._pages:
            files.extend(self._pages.pop()[1])
        return files
