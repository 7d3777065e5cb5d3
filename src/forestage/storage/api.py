"""The calls of the GCS JSON API, as operations."""

import json
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from forestage.errors import ForestageError
from forestage.storage.checksums import crc32c, decode_crc32c, encode_crc32c
from forestage.storage.errors import Conflict, Corrupted, NoSuchBucket, NotFound, ObjectChanged
from forestage.storage.messages import Operation, Request, Response, Stream
from forestage.storage.objects import FIELDS, ObjectInfo, parse_object
from forestage.storage.retry import Retry, call, mismatch_error
from forestage.storage.uri import Uri

BINARY = "application/octet-stream"
# Without this GCS inflates a gzip-encoded object on the way, and nothing can be checked.
AS_STORED = ("Accept-Encoding: gzip",)
MOST_COMPOSED = 32

_GARBLED_TRIES = 8
_JSON = ("Content-Type: application/json",)
_BOUNDARY = os.urandom(16).hex()
_MULTIPART = (f"Content-Type: multipart/related; boundary={_BOUNDARY}",)
_MULTIPART_END = f"\r\n--{_BOUNDARY}--\r\n".encode()
_needs_no_quoting = re.compile(r"[\w./~-]*", re.ASCII).fullmatch


def object_path(bucket: str, name: str) -> str:
    quoted = name.replace("/", "%2F") if _needs_no_quoting(name) else quote(name, safe="")
    return f"/storage/v1/b/{bucket}/o/{quoted}"


def media_path(bucket: str, name: str, generation: int) -> str:
    return f"/download{object_path(bucket, name)}?alt=media&generation={generation}"


def changed_error(uri: Uri, generation: int) -> ObjectChanged:
    return ObjectChanged(
        f"{uri} was overwritten or deleted after it was pinned: generation {generation} is gone. "
        "Take a new snapshot, or turn on object versioning to keep pinned versions readable."
    )


def _call_for_json(request: Request, action: str, uri: Uri) -> Operation[Any]:
    for _ in range(_GARBLED_TRIES):
        response = yield from call(request, action, uri)
        with suppress(ValueError):
            return json.loads(response.body)
    raise _not_gcs(action, uri, response)


def _not_gcs(action: str, uri: Uri, response: Response) -> ForestageError:
    return ForestageError(
        f"cannot {action} {uri}: {response.link.url} does not answer as GCS does. "
        "Check STORAGE_EMULATOR_HOST and any proxy."
    )


def list_page(folder: Uri, fields: str = FIELDS, **query: str) -> Operation[tuple[list[ObjectInfo], str]]:
    """One page of the objects under a folder, and the token of the next."""
    query |= {"prefix": folder.prefix, "maxResults": "1000", "prettyPrint": "false"}
    query["fields"] = f"items({fields}),nextPageToken"
    encoded = urlencode({key: value for key, value in query.items() if value}, quote_via=quote)
    page = yield from _call_for_json(Request(f"/storage/v1/b/{folder.bucket}/o?{encoded}"), "list", folder)
    return [parse_object(item) for item in page.get("items") or ()], page.get("nextPageToken", "")


def stat(uri: Uri) -> Operation[ObjectInfo | None]:
    try:
        return parse_object(
            (
                yield from _call_for_json(
                    Request(f"{object_path(uri.bucket, uri.name)}?fields={FIELDS}"), "read", uri
                )
            )
        )
    except NotFound:
        return None


def read(uri: Uri) -> Operation[bytes]:
    """An object's present content."""
    retry = Retry("read", uri)
    path = f"/download{object_path(uri.bucket, uri.name)}?alt=media"
    while True:
        response = yield from call(Request(path, headers=AS_STORED, wants_headers=True), "read", uri)
        refuse_if_inflated(uri, response.headers)
        if stated := re.search(r"crc32c=([^,\s]+)", response.headers.get("x-goog-hash", "")):
            expected = decode_crc32c(stated[1])
        else:
            info = yield from stat(uri)
            expected = info.crc32c if info else -1
        if crc32c(response.body) == expected:
            if response.headers.get("content-encoding") != "gzip":
                return bytes(response.body)
            pieces: list[bytes] = []
            inflate(uri, iter((response.body, b"")).__next__, pieces.append)
            return b"".join(pieces)
        yield retry.after_mismatch()


def read_if_there(uri: Uri) -> Operation[bytes | None]:
    try:
        return (yield from read(uri))
    except NotFound:
        return None


def refuse_if_inflated(uri: Uri, headers: dict[str, str]) -> None:
    if headers.get("x-goog-stored-content-encoding") == "gzip" and headers.get("content-encoding") != "gzip":
        raise ForestageError(
            f"{uri} cannot be verified: GCS inflates it on the way, as both its Content-Encoding and its "
            f"Content-Type say gzip. Run `gcloud storage objects update {uri} --cache-control=no-transform`."
        )


def inflate(uri: Uri, read_stored: Callable[[], bytes], write: Callable[[bytes], object]) -> None:
    """Decodes a gzip-encoded object in pieces of bounded size."""
    decoder = None
    try:
        while stored := read_stored():
            while stored:
                if decoder is None or decoder.eof:
                    decoder = zlib.decompressobj(zlib.MAX_WBITS | 16)
                write(decoder.decompress(stored, 1 << 20))
                stored = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
        if decoder and not decoder.eof:
            raise zlib.error("it ends too early")
    except zlib.error as error:
        raise Corrupted(
            f"{uri} has Content-Encoding: gzip, but is not valid gzip ({error}). "
            "Clear its encoding, or leave it out with --exclude."
        ) from None


def write(
    uri: Uri, data: bytes, if_generation: int | None = None, content_type: str = BINARY
) -> Operation[ObjectInfo]:
    return insert(
        uri, crc32c(data), lambda head, tail: b"".join((head, data, tail)), if_generation, content_type
    )


def insert(
    uri: Uri,
    crc: int,
    body_between: Callable[[bytes, bytes], bytes | Stream],
    if_generation: int | None = None,
    content_type: str = BINARY,
) -> Operation[ObjectInfo]:
    """Stores an object in one request. GCS refuses it unless what arrives has the checksum `crc`."""
    head = (
        f"--{_BOUNDARY}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
        f'{{"name":{json.dumps(uri.name)},"crc32c":"{encode_crc32c(crc)}",'
        f'"contentType":{json.dumps(content_type)}}}\r\n'
        f"--{_BOUNDARY}\r\nContent-Type: {content_type}\r\n\r\n"
    ).encode()
    path = f"/upload/storage/v1/b/{uri.bucket}/o?uploadType=multipart&fields={FIELDS}"
    retry = None
    may_have_landed = False
    garbled = 0
    while True:
        condition = "" if if_generation is None else f"&ifGenerationMatch={if_generation}"
        response: Response = yield Request(
            path + condition, "POST", _MULTIPART, body_between(head, _MULTIPART_END)
        )
        if response.status == 200:
            try:
                info = parse_object(json.loads(response.body))
            except (ValueError, LookupError, TypeError):
                # An HTTP/2 stream that is closed early looks like a whole answer.
                if (garbled := garbled + 1) == _GARBLED_TRIES:
                    raise _not_gcs("write", uri, response) from None
                may_have_landed = True
                continue
            if info.crc32c == crc:
                return info
            if_generation = None if if_generation is None else info.generation
        retry = retry or Retry("write", uri)
        if response.status == 200 or (response.status == 400 and b"crc32c" in response.body.lower()):
            yield retry.after_mismatch()
            continue
        try:
            yield retry.after(response)
        except Conflict:
            # An earlier try whose answer was lost makes the next one fail its own precondition.
            if may_have_landed and (found := (yield from stat(uri))) and found.crc32c == crc:
                return found
            raise
        except NotFound:
            raise NoSuchBucket(f"cannot write {uri}: the bucket {uri.bucket!r} does not exist.") from None
        may_have_landed = may_have_landed or response.status not in (401, 429)


def delete(uri: Uri) -> Operation[None]:
    try:
        yield from call(Request(object_path(uri.bucket, uri.name), "DELETE"), "delete", uri)
    except NotFound:
        return


def copy(source: Uri, info: ObjectInfo, target: Uri) -> Operation[ObjectInfo]:
    """Copies one generation inside GCS, which takes several calls between locations or storage classes."""
    destination = object_path(target.bucket, target.name).removeprefix("/storage/v1")
    path = (
        f"{object_path(source.bucket, source.name)}/rewriteTo{destination}?sourceGeneration={info.generation}"
    )
    resume = ""
    while True:
        try:
            answer = yield from _call_for_json(Request(path + resume, "POST", _JSON, b"{}"), "write", target)
        except NoSuchBucket:
            raise
        except NotFound:
            raise changed_error(source, info.generation) from None
        if answer["done"]:
            copied = parse_object(answer["resource"])
            if (copied.size, copied.crc32c) != (info.size, info.crc32c):
                raise mismatch_error("write", target)
            return copied
        resume = f"&rewriteToken={quote(answer['rewriteToken'], safe='')}"


def compose(target: Uri, parts: Sequence[ObjectInfo], crc: int, content_type: str) -> Operation[ObjectInfo]:
    """Joins parts and removes them for good: deleted one by one, they would be billed through soft delete."""
    body = {
        "sourceObjects": [{"name": part.name, "generation": part.generation} for part in parts],
        "destination": {"contentType": content_type},
        "deleteSourceObjects": True,
    }
    request = Request(
        f"{object_path(target.bucket, target.name)}/compose", "POST", _JSON, json.dumps(body).encode()
    )
    try:
        joined = parse_object((yield from _call_for_json(request, "write", target)))
    except NotFound:
        # An earlier try whose answer was lost has used the parts up.
        found = yield from stat(target)
        if not found or found.crc32c != crc:
            raise
        joined = found
    if (joined.size, joined.crc32c) != (sum(part.size for part in parts), crc):
        raise mismatch_error("write", target)
    return joined
