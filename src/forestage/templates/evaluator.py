"""Runs Jsonnet, and turns its failures into messages that name the user's file and line."""

import json
import os
import re
from collections.abc import Mapping
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import _jsonnet

from forestage.errors import ForestageError
from forestage.templates.library import BUILT_IN, SOURCES, Library
from forestage.templates.values import Code

_CLOUD_INDEX = str(BUILT_IN / "lib" / "clouds.libsonnet")
_KSONNET_LIB = str(BUILT_IN / "lib" / "k.libsonnet")
_KSONNET_LIB_HINT = (
    "\nforestage's k.libsonnet has only core.v1.list.new. For more, put ksonnet-lib's k.libsonnet and "
    "k8s.libsonnet in your lib/ folder."
)
_PLACE = re.compile(r"(.+?):\(?(\d+):\d+[-\d:()]*")
_MAX_STACK = 500
PATIENCE = 20
_FRAMES_SHOWN = 4


class Endless(ForestageError):
    """The evaluation ran out of time."""


class Evaluator:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._has_small_ksonnet_lib = False
        self._generated = {
            _CLOUD_INDEX: self.expression({name: Import(path) for name, path in library.clouds.items()})
        }

    def expression(self, value: Any, label: str = "") -> str:
        """Jsonnet for `value`. Data goes as JSON; `Code` becomes a file named after its parameter."""
        if isinstance(value, Import):
            return f"(import {json.dumps(value, ensure_ascii=False)})"
        if isinstance(value, Code):
            path = f"{SOURCES}/<{label}>"
            self._generated[path] = value.removeprefix("\ufeff")
            return self.expression(Import(path))
        if isinstance(value, Mapping):
            fields = (
                f"{self.expression(key)}:{self.expression(inner, f'{label}.{key}'.lstrip('.'))}"
                for key, inner in value.items()
            )
            return f"{{{','.join(fields)}}}"
        return json.dumps(value, ensure_ascii=False)

    def run(
        self, path: str, text: str, variables: Mapping[str, str] | None = None, *, seconds: float = PATIENCE
    ) -> Any:
        """Evaluates `text` as the file `path`. `variables` holds the Jsonnet behind each std.extVar."""
        if "\0" in text:
            raise ForestageError(f"{_shown(path)} holds a NUL byte. Save it as UTF-8.")
        outcome: SimpleQueue[str | Exception] = SimpleQueue()

        def evaluate() -> None:
            try:
                options = {"ext_codes": dict(variables or {}), "max_stack": _MAX_STACK, "max_trace": 0}
                outcome.put(_jsonnet.evaluate_snippet(path, text, import_callback=self._import, **options))
            except Exception as error:
                outcome.put(error)

        # The evaluator heeds no signal, and a tail call can loop without filling its stack.
        Thread(target=evaluate, daemon=True).start()
        try:
            output = outcome.get(timeout=seconds)
        except Empty:
            raise Endless(
                f"{_shown(path)} is still being evaluated after {seconds:g} s. Look for runaway recursion."
            ) from None
        if isinstance(output, str):
            return json.loads(output)
        lacking = self._has_small_ksonnet_lib and "field does not exist" in str(output)
        raise ForestageError(_explain(str(output)) + (_KSONNET_LIB_HINT if lacking else ""))

    def _import(self, folder: str, relative: str) -> tuple[str, bytes]:
        path = relative if relative in self._generated else self._library.find(relative, folder)
        if path is None:
            raise RuntimeError("no such file beside the importing one, or in any templates folder")
        self._has_small_ksonnet_lib |= path == _KSONNET_LIB
        return path, (self._generated[path] if path in self._generated else self._library.read(path)).encode()


class Import(str):
    """The path of a Jsonnet file, standing for its value."""


def _shown(path: str) -> str:
    return path.removeprefix(f"{SOURCES}/").removeprefix(f"{os.getcwd()}/")


def _explain(report: str) -> str:
    is_static = report.startswith("STATIC ERROR: ")
    message, *frames = re.sub(r"^(STATIC|RUNTIME) ERROR: ", "", report).rstrip().split("\n\t")
    if is_static and (place := _PLACE.match(message)):
        return f"{_shown(place[1])}:{place[2]}: {message[place.end() :].lstrip(': ')}"
    if message.startswith("max stack frames exceeded"):
        message = f"runaway recursion: stopped after {_MAX_STACK} nested calls."
    places = [
        f"{_shown(place[1])}:{place[2]}"
        for frame in frames
        if (place := _PLACE.match(frame)) and not place[1].startswith((f"{BUILT_IN}/", "std.jsonnet", "<"))
    ]
    # A file's first line also holds the code that calls it.
    places = [place for at, place in enumerate(dict.fromkeys(places)) if not (at and place.endswith(":1"))]
    del places[_FRAMES_SHOWN:]
    return "\n  from ".join([f"{places[0]}: {message}", *places[1:]]) if places else message
