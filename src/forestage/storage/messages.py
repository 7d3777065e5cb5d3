"""Requests and responses.

Every call to GCS is an *operation*: a generator that yields a request and is sent the response, or yields
a number of seconds to pause. It does no networking itself, so one piece of code serves a single call and a
transfer with hundreds in flight.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Stream(NamedTuple):
    """A request body that is too large to hold. `read` may raise, which abandons the request."""

    size: int
    read: Callable[[int], bytes]


@dataclass(slots=True)
class Request:
    path: str
    method: str = "GET"
    headers: tuple[str, ...] = ()
    body: bytes | Stream | None = None
    # Takes a successful response's body piece by piece, with its headers, in place of `Response.body`.
    sink: Callable[[bytes, dict[str, str]], None] | None = None
    wants_headers: bool = False
    # How many times this has been tried, which makes the engine slower to call it stalled.
    tries: int = 0


@dataclass(slots=True)
class Link:
    """What the requests of one engine have learnt about their way to GCS."""

    url: str
    retry_seconds: float
    identity: str = ""
    has_answered: bool = False
    last_success: float = 0.0
    last_warning: float = 0.0


@dataclass(slots=True)
class Response:
    link: Link
    # 0 if the exchange broke off. Then `failure` has libcurl's code and message.
    status: int
    body: bytes
    headers: dict[str, str]
    failure: tuple[int, str] = (0, "")


Operation: TypeAlias = Generator[Request | float, Any, T]
