"""Requests and replies: which API call a URL is, and how JSON and errors go back."""

import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

_BUCKET = r"/storage/v1/b/(?P<bucket>[^/]+)"
_OBJECT = _BUCKET + r"/o/(?P<name>[^/]+)"
_TO_OBJECT = r"/b/(?P<to_bucket>[^/]+)/o/(?P<to_name>[^/]+)"
_ROUTES = [
    (method, re.compile(pattern), kind)
    for method, pattern, kind in [
        ("GET", "(?:/download)?" + _OBJECT, "stat"),
        ("GET", _BUCKET + "/o", "list"),
        ("POST", "(?:/resumable)?/upload" + _BUCKET + "/o", "upload"),
        ("PUT", "/upload" + _BUCKET + "/o", "upload_chunk"),
        ("DELETE", "/upload" + _BUCKET + "/o", "upload_cancel"),
        ("DELETE", _OBJECT, "delete"),
        ("PATCH", _OBJECT, "patch"),
        ("POST", _OBJECT + "/compose", "compose"),
        ("POST", _OBJECT + "/rewriteTo" + _TO_OBJECT, "rewrite"),
        ("POST", _OBJECT + "/copyTo" + _TO_OBJECT, "copy"),
        ("GET", _BUCKET + "(?:/storageLayout)?", "bucket"),
        ("GET", _BUCKET + "/iam/testPermissions", "permissions"),
        ("POST", "/storage/v1/b", "create_bucket"),
    ]
]
_FIELD_TOKEN = re.compile(r"[\w*]+|[(),/]")


class ApiError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


@dataclass(slots=True)
class Call:
    """One request, as hooks and the request log see it."""

    method: str
    kind: str = "unknown"
    """read, stat, list, upload, upload_start, upload_chunk, upload_cancel, compose, rewrite, copy, delete,
    patch, bucket, permissions or create_bucket."""
    bucket: str = ""
    name: str = ""
    """The object. For rewrite and copy it is the one written, and `source` is the one read."""
    source: tuple[str, str] = ("", "")
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    """With lower-case names."""
    origin: str = ""
    """The scheme and host by which the client reached the server."""
    status: int = 0
    """0 until it is answered, and where the connection was reset instead."""
    bytes: int = 0
    """Object data that it moved, in either direction."""
    fault: str = ""

    @property
    def writes(self) -> bool:
        return self.method != "GET"

    def number(self, parameter: str) -> int | None:
        text = self.query.get(parameter)
        return None if text is None else whole_number(text, parameter)


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes | memoryview = b""
    headers: dict[str, str] = field(default_factory=dict)
    chunked: bool = False


def whole_number(value: object, what: str) -> int:
    if not str(value).isdecimal():
        raise ApiError(400, "invalid", f"Invalid value for {what}: {value!r}")
    return int(str(value))


def identify(scheme: str, method: str, target: str, headers: dict[str, str]) -> Call:
    path, _, query = target.partition("?")
    call = Call(method, headers=headers, origin=f"{scheme}://{headers.get('host')}")
    for key, value in parse_qsl(query, keep_blank_values=True):
        call.query[key] = (
            f"{call.query[key]},{value}" if key == "permissions" and key in call.query else value
        )
    for route_method, pattern, kind in _ROUTES:
        if route_method == method and (match := pattern.fullmatch(path)):
            parts = {key: unquote(value) for key, value in match.groupdict().items()}
            call.kind, call.bucket = kind, parts.get("bucket", "")
            call.name = parts.get("name") or call.query.get("name", "")
            if "to_name" in parts:
                call.source = call.bucket, call.name
                call.bucket, call.name = parts["to_bucket"], parts["to_name"]
            break
    if call.kind == "stat" and call.query.get("alt") == "media":
        call.kind = "read"
    elif call.kind == "upload" and call.query.get("uploadType") == "resumable":
        call.kind = "upload_chunk" if "upload_id" in call.query else "upload_start"
    return call


def parse_json(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body or b"{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ApiError(400, "parseError", "Parse Error")
    return value


def json_reply(value: dict[str, Any], fields: str = "", status: int = 200) -> Reply:
    if fields:
        value = _select(value, _parse_fields(_FIELD_TOKEN.findall(fields)[::-1]))
    body = json.dumps(value, ensure_ascii=False).encode()
    return Reply(status, body, {"Content-Type": "application/json; charset=UTF-8"})


def error_reply(error: ApiError, call: Call) -> Reply:
    if error.status == 304:
        return Reply(304)
    if call.kind == "read":
        return Reply(error.status, str(error).encode(), {"Content-Type": "text/html; charset=UTF-8"})
    detail = {"message": str(error), "domain": "global", "reason": error.reason}
    value = {"error": {"code": error.status, "message": str(error), "errors": [detail]}}
    return json_reply(value, status=error.status)


def _parse_fields(tokens: list[str]) -> dict[str, Any]:
    """`items(name),a/b` as {"items": {"name": {}}, "a": {"b": {}}}. Takes tokens from the end."""
    mask: dict[str, Any] = {}
    node = mask
    while tokens and (token := tokens.pop()) != ")":
        if token == "(":
            node.update(_parse_fields(tokens))
        elif token == ",":
            node = mask
        elif token != "/":
            node = node.setdefault(token, {})
    return mask


def _select(value: Any, mask: dict[str, Any]) -> Any:
    if not mask or "*" in mask:
        return value
    if isinstance(value, list):
        return [_select(item, mask) for item in value]
    return {
        key: _select(value[key], inner) if inner else value[key]
        for key, inner in mask.items()
        if key in value
    }
