"""`--include` and `--exclude`."""

import fnmatch
import re
from collections.abc import Iterable

from forestage.progress import log
from forestage.storage.uri import OWN_FOLDER


class Selection:
    """Tells whether a name, relative to the source, belongs to the dataset."""

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self.include, self.exclude = _distinct(include), _distinct(exclude)
        self._including = {glob: _compile(glob) for glob in self.include}
        self._excluding = {glob: _compile(glob) for glob in self.exclude}
        self._matched: set[str] = set()

    def __call__(self, name: str) -> bool:
        if OWN_FOLDER in name and f"/{OWN_FOLDER}/" in f"/{name}":
            return False
        if self._excluding and self.excludes(name):
            return False
        return not self._including or self._matches(self._including, name)

    def excludes(self, name: str) -> bool:
        return self._matches(self._excluding, name)

    def _matches(self, patterns: dict[str, re.Pattern[str]], name: str) -> bool:
        matching = [glob for glob, pattern in patterns.items() if pattern.match(name)]
        self._matched.update(matching)
        return bool(matching)

    def warn_of_unused(self) -> None:
        for glob in (*self.include, *self.exclude):
            if glob not in self._matched:
                log.warning(f"The glob {glob!r} matched no object. For a folder, end it with a slash.")


def _distinct(globs: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, [globs] if isinstance(globs, str) else globs))))


def _compile(glob: str) -> re.Pattern[str]:
    anchored = glob.removeprefix("./").removeprefix("/")
    spellings = {glob, anchored, anchored.removeprefix("**/").replace("/**/", "/")}
    if "/" not in glob.removesuffix("/"):
        spellings.add(f"*/{glob}")
    patterns = [fnmatch.translate(f"{text}*" if text.endswith("/") else text) for text in sorted(spellings)]
    # A name pasted as it is matches itself, even if it has brackets in it.
    return re.compile("|".join([*patterns, re.escape(glob) + r"\Z"]))
