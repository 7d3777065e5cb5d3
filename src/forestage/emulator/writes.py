"""The calls that create objects: uploads, compose and copies."""

import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from forestage.emulator.faults import Faults, flip_a_bit
from forestage.emulator.messages import ApiError, Call, Reply, json_reply, parse_json, whole_number
from forestage.emulator.store import Store, StoredObject, check_name, check_preconditions, precondition_failed

_CHUNK_UNIT = 256 * 1024
_MAX_COMPOSE_SOURCES = 32
_BOUNDARY = re.compile(r"boundary=['\"]?([^'\";]+)")
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+|\*)|\*)/(\d+|\*)")
_PART_TYPE = re.compile(rb"content-type: *([^\r\n]+)", re.IGNORECASE)


@dataclass
class _Session:
    start: Call
    fields: dict[str, Any]
    received: bytearray = field(default_factory=bytearray)
    finished: Reply | None = None


class Writes:
    def __init__(self, store: Store, faults: Faults) -> None:
        self.store = store
        self.faults = faults
        self.sessions: dict[str, _Session] = {}

    def name_target(self, call: Call, body: bytes) -> None:
        """Fills in the object's name where the URL does not hold it, for hooks and the log."""
        if session := self.sessions.get(call.query.get("upload_id", "")):
            call.name = session.start.name
        elif call.kind == "upload_start":
            call.name = call.name or str(parse_json(body).get("name", ""))
        elif call.query.get("uploadType") == "multipart" and not call.name:
            call.name = str(_split_multipart(call, body)[0].get("name", ""))

    def upload(self, call: Call, body: bytes) -> Reply:
        upload_type = call.query.get("uploadType", "media")
        if upload_type == "multipart":
            fields, view = _split_multipart(call, body)
            body = bytes(view)
        elif upload_type == "media":
            fields = {"contentType": call.headers.get("content-type")}
        else:
            raise ApiError(400, "invalid", f"Invalid uploadType: {upload_type}")
        call.bytes = len(body)
        if call.fault == "flipped_upload":
            body = flip_a_bit(body)
        return self._created(call, self._create(call, body, fields | _header_hashes(call)))

    def upload_start(self, call: Call, body: bytes) -> Reply:
        check_name(call.name)
        self._check_target(call)
        fields = {"contentType": call.headers.get("x-upload-content-type")} | parse_json(body)
        upload_id = secrets.token_urlsafe(24)
        self.sessions[upload_id] = _Session(call, fields)
        query = urlencode({**call.query, "upload_id": upload_id})
        address = f"{call.origin}/upload/storage/v1/b/{call.bucket}/o?{query}"
        return Reply(200, headers={"Location": address})

    def upload_chunk(self, call: Call, body: bytes) -> Reply:
        session = self._session(call)
        if session.finished:
            return session.finished
        offset, total = _chunk_position(call, len(body))
        received = session.received
        if offset > len(received):
            message = f"The upload offset is {offset} byte(s), which exceeds the {len(received)} uploaded."
            raise ApiError(503, "backendError", message)
        is_last = offset + len(body) == total
        if not is_last and 0 < len(body) < _CHUNK_UNIT:
            message = (
                f"The number of bytes uploaded is required to be at least {_CHUNK_UNIT}, except at the end."
            )
            raise ApiError(400, "invalid", message)
        call.bytes = len(body)
        if call.fault == "flipped_upload":
            body = flip_a_bit(body)
        if call.fault == "partial_chunk" or not is_last:
            kept = len(body) // 2 if call.fault == "partial_chunk" else len(body)
            body = body[: kept - kept % _CHUNK_UNIT]
        received += memoryview(body)[len(received) - offset :]
        if len(received) != total:
            return Reply(308, headers={"Range": f"bytes=0-{len(received) - 1}"} if received else {})
        try:
            stored = self._create(session.start, bytes(received), session.fields | _header_hashes(call))
        except ApiError as error:
            if error.status != 429:
                del self.sessions[call.query["upload_id"]]
            raise
        received.clear()
        session.finished = self._created(session.start, stored)
        return session.finished

    def upload_cancel(self, call: Call, _body: bytes) -> Reply:
        self._session(call)
        del self.sessions[call.query["upload_id"]]
        return Reply(499)

    def compose(self, call: Call, body: bytes) -> Reply:
        request, bucket = parse_json(body), self.store.bucket(call.bucket)
        sources = request.get("sourceObjects") or []
        if not 1 <= len(sources) <= _MAX_COMPOSE_SOURCES:
            message = f"The number of source components ({len(sources)}) must be 1 to {_MAX_COMPOSE_SOURCES}."
            raise ApiError(400, "invalid", message)
        self.faults.require("storage.objects.get")
        if delete_sources := request.get("deleteSourceObjects"):
            self.faults.require("storage.objects.delete")
        parts = []
        for source in sources:
            generation = source.get("generation")
            part = bucket.find(source["name"], whole_number(generation, "generation") if generation else None)
            wanted = (source.get("objectPreconditions") or {}).get("ifGenerationMatch")
            if wanted is not None and str(wanted) != str(part.generation):
                raise precondition_failed()
            if delete_sources:
                bucket.refuse_if_retained(source["name"])
            parts.append(part)
        components = sum(part.resource.get("componentCount", 1) for part in parts)
        data = b"".join(part.data for part in parts)
        stored = self._create(call, data, request.get("destination") or {}, components)
        if delete_sources:
            for part in parts:
                if bucket.live.get(part.resource["name"]) is part:
                    bucket.remove(part.resource["name"], part.generation)
        return self._created(call, stored)

    def copy(self, call: Call, body: bytes) -> Reply:
        return self._created(call, self._copy(call, body, self._source(call)))

    def rewrite(self, call: Call, body: bytes) -> Reply:
        source = self._source(call)
        size = len(source.data)
        done = min(size, (call.number("rewriteToken") or 0) + (self.faults.rewrite_bytes or size))
        progress: dict[str, Any] = {
            "kind": "storage#rewriteResponse",
            "totalBytesRewritten": str(done),
            "objectSize": str(size),
            "done": done == size,
        }
        if done == size:
            progress["resource"] = self._copy(call, body, source).described_to(call)
        else:
            progress["rewriteToken"] = str(done)
        return json_reply(progress, call.query.get("fields", ""))

    def _source(self, call: Call) -> StoredObject:
        self.faults.require("storage.objects.get")
        bucket, name = call.source
        source = self.store.bucket(bucket).find(name, call.number("sourceGeneration"))
        check_preconditions(call, source, of="Source")
        return source

    def _copy(self, call: Call, body: bytes, source: StoredObject) -> StoredObject:
        fields = parse_json(body) or source.resource
        return self._create(call, source.data, fields, source.resource.get("componentCount", 0))

    def _session(self, call: Call) -> _Session:
        if session := self.sessions.get(call.query.get("upload_id", "")):
            return session
        raise ApiError(404, "notFound", "No such upload.")

    def _check_target(self, call: Call) -> None:
        current = self.store.bucket(call.bucket).live.get(call.name)
        check_preconditions(call, current)
        if current:
            self.faults.require("storage.objects.delete")
            interval = self.faults.object_write_interval
            if interval and time.time() - current.generation / 1e6 < interval:
                message = f"The object {call.bucket}/{call.name} exceeded the rate limit for mutations."
                raise ApiError(429, "rateLimitExceeded", message)

    def _create(
        self, call: Call, data: bytes, fields: Mapping[str, Any], components: int = 0
    ) -> StoredObject:
        self._check_target(call)
        if encoding := call.query.get("contentEncoding"):
            fields = {**fields, "contentEncoding": encoding}
        return self.store.put(call.bucket, call.name, data, fields, components)

    @staticmethod
    def _created(call: Call, stored: StoredObject) -> Reply:
        return json_reply(stored.described_to(call), call.query.get("fields", ""))


def _header_hashes(call: Call) -> dict[str, str]:
    hashes = dict(part.strip().partition("=")[::2] for part in call.headers.get("x-goog-hash", "").split(","))
    return {
        key: hashes[short] for short, key in (("crc32c", "crc32c"), ("md5", "md5Hash")) if short in hashes
    }


def _chunk_position(call: Call, length: int) -> tuple[int, int | None]:
    """Where a chunk starts, and the object's size if it is known."""
    if "content-range" not in call.headers:
        return 0, length
    if match := _CONTENT_RANGE.fullmatch(call.headers["content-range"]):
        first, last, total = match.groups()
        offset = int(first or 0)
        if last == "*":
            return offset, offset + length
        if length == (int(last) - offset + 1 if first else 0):
            return offset, None if total == "*" else int(total)
    raise ApiError(400, "invalid", "Content-Range is malformed, or does not match the request's size.")


def _split_multipart(call: Call, body: bytes) -> tuple[dict[str, Any], memoryview]:
    """The metadata and the data. As in any MIME parser, the data ends where the boundary next appears."""
    content_type = call.headers.get("content-type", "")
    # gcloud ends its lines with LF alone.
    newline = b"\r\n" if b"\r\n" in body[:100] else b"\n"
    blank = newline * 2
    try:
        marker = b"--" + _BOUNDARY.findall(content_type)[0].encode()
        boundary = newline + marker
        metadata_start = body.index(blank, body.index(marker)) + len(blank)
        metadata_end = body.index(boundary, metadata_start)
        data_start = body.index(blank, metadata_end) + len(blank)
        data_end = body.index(boundary, data_start)
    except (IndexError, ValueError):
        raise ApiError(400, "invalid", "Invalid multipart request.") from None
    if not body.startswith(b"--", data_end + len(boundary)):
        raise ApiError(400, "invalid", "Invalid multipart request: more than 2 mime parts.")
    fields = parse_json(body[metadata_start:metadata_end])
    if part_type := _PART_TYPE.search(body, metadata_end, data_start):
        fields.setdefault("contentType", part_type[1].decode())
    return fields, memoryview(body)[data_start:data_end]
