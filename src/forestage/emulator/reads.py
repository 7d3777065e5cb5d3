"""The calls that list and read objects."""

import base64
import gzip
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from forestage.emulator.faults import Faults, flip_a_bit
from forestage.emulator.messages import ApiError, Call, Reply, json_reply
from forestage.emulator.store import Bucket, StoredObject, check_preconditions

_RANGE = re.compile(r"bytes=(?:(\d+)-(\d*)|-(\d+))")
_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\[[^\]]+\]|\{[^}]*\}|\\.|.", re.DOTALL)
_GLOB_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_LAST_CHARACTER = "\U0010ffff"


def list_objects(bucket: Bucket, call: Call, faults: Faults) -> Reply:
    try:
        token = base64.urlsafe_b64decode(call.query.get("pageToken", "")).decode()
    except ValueError:
        raise ApiError(400, "invalid", "Invalid page token.") from None
    # A token is "E" or "F", for whether an empty page came last, and then the name to go on from.
    resume = token[1:]
    page: dict[str, Any] = {"kind": "storage#objects"}
    if faults.empty_pages and not token.startswith("E"):
        next_token = "E" + resume
    else:
        size = min(call.number("maxResults") or 1000, faults.page_size, 1000)
        entries = list(islice(_entries(bucket, call, resume), size + 1))
        next_token = "F" + entries.pop()[0] if len(entries) > size else ""
        for name, folder in entries:
            if folder:
                page.setdefault("prefixes", []).append(folder)
            if not folder or (
                folder == name and call.query.get("includeTrailingDelimiter", "").lower() == "true"
            ):
                page.setdefault("items", []).append(bucket.live[name].described_to(call))
    if next_token:
        page["nextPageToken"] = base64.urlsafe_b64encode(next_token.encode()).decode()
    return json_reply(page, call.query.get("fields", ""))


def _entries(bucket: Bucket, call: Call, resume: str) -> Iterator[tuple[str, str]]:
    """Each name in order, with the prefix that a delimiter folds it into; a prefix comes once."""
    prefix, delimiter, start, end, glob = (
        call.query.get(key, "") for key in ("prefix", "delimiter", "startOffset", "endOffset", "matchGlob")
    )
    pattern = re.compile(_glob_to_regex(glob), re.DOTALL) if glob else None
    names = bucket.names_from(max(prefix, start, resume))
    while (name := next(names, "")) and name.startswith(prefix) and not (end and name >= end):
        if pattern and not pattern.fullmatch(name):
            continue
        folder = ""
        if delimiter and (cut := name.find(delimiter, len(prefix))) >= 0:
            folder = name[: cut + len(delimiter)]
            names = bucket.names_from(folder + _LAST_CHARACTER * 256)
        yield name, folder


def _glob_to_regex(glob: str) -> str:
    def translate(token: str) -> str:
        if len(token) > 1 and token[0] == "[":
            return token.replace("[!", "[^", 1)
        if len(token) > 1 and token[0] == "{":
            return f"(?:{'|'.join(map(_glob_to_regex, token[1:-1].split(',')))})"
        return _GLOB_WILDCARDS.get(token) or re.escape(token[-1])

    return "".join(map(translate, _GLOB_TOKEN.findall(glob)))


def addressed_object(bucket: Bucket, call: Call) -> StoredObject:
    found = bucket.find(call.name, call.number("generation"))
    check_preconditions(call, found)
    return found


def read_object(bucket: Bucket, call: Call) -> Reply:
    found = addressed_object(bucket, call)
    resource = found.resource
    encoding = resource.get("contentEncoding", "identity")
    md5 = f",md5={resource['md5Hash']}" if "md5Hash" in resource else ""
    headers = {
        "Content-Type": resource["contentType"],
        "ETag": resource["etag"],
        "X-Goog-Generation": resource["generation"],
        "X-Goog-Metageneration": resource["metageneration"],
        "X-Goog-Hash": f"crc32c={resource['crc32c']}{md5}",
        "X-Goog-Stored-Content-Encoding": encoding,
        "X-Goog-Stored-Content-Length": resource["size"],
    }
    reply = Reply(200, memoryview(found.data), headers)
    if _is_transcoded(resource, call):
        # GCS ignores Range here, and sends no length.
        reply.body, reply.chunked = gzip.decompress(found.data), True
        headers["Warning"] = "214 UploadServer gunzipped"
        headers["X-Guploader-Response-Body-Transformations"] = "gunzipped"
    else:
        if encoding != "identity":
            headers["Content-Encoding"] = encoding
        _cut_to_range(reply, call.headers.get("range", ""))
    if call.fault == "flipped_bit":
        reply.body = flip_a_bit(reply.body)
    call.bytes = len(reply.body)
    return reply


def _is_transcoded(resource: dict[str, Any], call: Call) -> bool:
    if resource.get("contentEncoding") != "gzip" or "no-transform" in resource.get("cacheControl", ""):
        return False
    compressed_type = resource["contentType"] in ("application/gzip", "application/x-gzip")
    return compressed_type or "gzip" not in call.headers.get("accept-encoding", "")


def _cut_to_range(reply: Reply, header: str) -> None:
    if not (match := _RANGE.fullmatch(header)):
        return
    size = len(reply.body)
    first, last, suffix = match.groups()
    start = int(first) if first else max(0, size - int(suffix))
    stop = min(size, int(last) + 1) if last else size
    if start >= stop:
        raise ApiError(416, "requestedRangeNotSatisfiable", "Request range not satisfiable")
    reply.status, reply.body = 206, reply.body[start:stop]
    reply.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
