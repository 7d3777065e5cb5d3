"""Long responses, read line by line by one thread and cut short by another."""

import contextlib
from collections.abc import Iterator, Mapping

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from forestage.jobs.kube.api import Api, Unreachable

_CHUNK = 1 << 16


class LineReader:
    def __init__(self, api: Api, path: str, *, longest_line: int = 1 << 24) -> None:
        self._api = api
        self._path = path
        self._longest_line = longest_line
        self._response: BaseHTTPResponse | None = None

    def open(self, query: Mapping[str, str | int], *, idle: float) -> Iterator[bytes]:
        """Whole lines. One cut by a broken connection is dropped; one that is too long loses its middle."""
        self._response = self._api.stream(self._path, query, idle=idle)
        return self._lines(self._response)

    def interrupt(self) -> None:
        # urllib3 raises where the response has ended by itself in the meantime.
        with contextlib.suppress(ValueError, RuntimeError, OSError):
            if response := self._response:
                response.shutdown()

    def _lines(self, response: BaseHTTPResponse) -> Iterator[bytes]:
        rest, half = b"", self._longest_line // 2
        try:
            while chunk := response.read1(_CHUNK):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
                if len(rest) > self._longest_line:
                    rest = rest[:half] + b" [...] " + rest[-half:]
        except (HTTPError, OSError) as error:
            raise Unreachable(f"lost the connection to {self._api.server}: {error}") from None
        finally:
            self._response = None
            response.close()
        if rest:
            yield rest
