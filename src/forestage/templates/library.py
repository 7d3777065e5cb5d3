"""Where prototypes, clouds and libraries are found: the user's texts, their folders, then forestage's own."""

import importlib
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from forestage.errors import ForestageError

BUILT_IN = Path(importlib.import_module("forestage.jsonnet").__path__[0])
# The folder that texts handed over in memory appear to be in.
SOURCES = "/<sources>"
NO_SOURCES: Mapping[str, str] = {}


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ForestageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


class Library:
    def __init__(self, folders: Sequence[Path] = (), sources: Mapping[str, str] = NO_SOURCES) -> None:
        for folder in folders:
            if not os.path.isdir(folder):
                raise ForestageError(f"{folder} is not a folder.")
        self.roots = [SOURCES, *map(os.path.abspath, folders), str(BUILT_IN)]
        self._texts = {
            os.path.normpath(f"{SOURCES}/{path}"): text.removeprefix("\ufeff")
            for path, text in sources.items()
        }

    def read(self, path: str) -> str:
        return self._texts[path] if path in self._texts else read_text(path)

    def find(self, relative: str, beside: str = "") -> str | None:
        """The file that an import names, looked for beside the importing file first."""
        folders = [f"{root}/{inner}" for root in self.roots for inner in ("", "lib", "vendor")]
        for folder in [beside, *folders] if beside else folders:
            path = os.path.normpath(os.path.join(folder, relative))
            if path in self._texts or os.path.isfile(path):
                return path
        # As where it is vendored. This reaches a built-in file that one of the user's hides.
        if relative.startswith("forestage/"):
            return Library().find(relative.removeprefix("forestage/"))
        # `../lib/job.libsonnet` in a copy of a built-in prototype, or `gke.libsonnet` in a user's cloud.
        if beside and (kind := os.path.basename(beside.rstrip("/"))) in ("prototypes", "clouds"):
            return self.find(os.path.normpath(f"{kind}/{relative}"))
        return None

    def files(self, kind: str, *endings: str) -> dict[str, str]:
        """The paths in every folder named `kind`, by name without the ending. The user's hide forestage's."""
        paths = [path for path in self._texts if os.path.basename(os.path.dirname(path)) == kind]
        for root in map(Path, self.roots[1:]):
            # ksonnet installs packages as vendor/<registry>/<package>/.
            for pattern in (f"{kind}/*", f"vendor/*/{kind}/*", f"vendor/*/*/{kind}/*"):
                paths += sorted(map(str, root.glob(pattern)))
        return {
            Path(path).stem.lower(): path
            for path in reversed(paths)
            if path.endswith(endings) and not Path(path).name.startswith(".")
        }

    @cached_property
    def clouds(self) -> dict[str, str]:
        return self.files("clouds", ".libsonnet", ".jsonnet")
