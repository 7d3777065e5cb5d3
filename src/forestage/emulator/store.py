"""Buckets and the generations of their objects."""

import base64
import bisect
import hashlib
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import google_crc32c

from forestage.emulator.messages import ApiError, Call

WRITABLE_FIELDS = (
    "cacheControl",
    "contentDisposition",
    "contentEncoding",
    "contentLanguage",
    "contentType",
    "customTime",
    "metadata",
    "storageClass",
)


@dataclass(slots=True)
class StoredObject:
    data: bytes
    generation: int
    resource: dict[str, Any]

    def described_to(self, call: Call) -> dict[str, Any]:
        """With the link that some clients, such as rclone, download by."""
        path = f"/download/storage/v1/b/{self.resource['bucket']}/o/{quote(self.resource['name'], safe='')}"
        return self.resource | {"mediaLink": f"{call.origin}{path}?generation={self.generation}&alt=media"}


@dataclass
class Bucket:
    name: str
    versioning: bool = False
    requester_pays: bool = False
    # As under a retention policy that has not run out for any object.
    retention: bool = False
    live: dict[str, StoredObject] = field(default_factory=dict)
    noncurrent: dict[tuple[str, int], StoredObject] = field(default_factory=dict)
    # Code point order is the order of the UTF-8 bytes, which GCS lists by.
    sorted_names: list[str] = field(default_factory=list)

    def find(self, name: str, generation: int | None = None) -> StoredObject:
        found = self.live.get(name)
        if generation is not None and (found is None or found.generation != generation):
            found = self.noncurrent.get((name, generation))
        if found is None:
            raise ApiError(404, "notFound", f"No such object: {self.name}/{name}")
        return found

    def names_from(self, first: str) -> Iterator[str]:
        names = self.sorted_names
        return (names[index] for index in range(bisect.bisect_left(names, first), len(names)))

    def add(self, name: str, new: StoredObject) -> None:
        old = self.live.get(name)
        if old is None:
            bisect.insort(self.sorted_names, name)
        else:
            self.refuse_if_retained(name)
            if self.versioning:
                self.noncurrent[name, old.generation] = old
        self.live[name] = new

    def refuse_if_retained(self, name: str) -> None:
        if self.retention:
            message = (
                f"Object '{self.name}/{name}' is subject to bucket's retention policy or object retention "
                "and cannot be deleted or overwritten."
            )
            raise ApiError(403, "retentionPolicyNotMet", message)

    def remove(self, name: str, generation: int | None = None) -> None:
        found = self.find(name, generation)
        self.refuse_if_retained(name)
        if self.noncurrent.pop((name, found.generation), None):
            return
        del self.live[name]
        del self.sorted_names[bisect.bisect_left(self.sorted_names, name)]
        if self.versioning and generation is None:
            self.noncurrent[name, found.generation] = found


class Store:
    """Hold `lock` for each operation: the server's thread and its owner's share the store."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.buckets: dict[str, Bucket] = {}
        self._last_generation = 0

    def bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise ApiError(404, "notFound", "The specified bucket does not exist.")
        return self.buckets[name]

    def put(
        self, bucket: str, name: str, data: bytes, fields: Mapping[str, Any], components: int = 0
    ) -> StoredObject:
        """Stores a new generation. A crc32c or md5Hash among `fields` has to match the data."""
        check_name(name)
        hashes = {"crc32c": _base64(google_crc32c.value(data).to_bytes(4, "big"))}
        if not components:
            hashes["md5Hash"] = _base64(hashlib.md5(data, usedforsecurity=False).digest())
            for key, label in (("crc32c", "CRC32C"), ("md5Hash", "MD5 hash")):
                if (given := fields.get(key)) and given != hashes[key]:
                    message = f'Provided {label} "{given}" doesn\'t match calculated {label} "{hashes[key]}".'
                    raise ApiError(400, "invalid", message)
        generation = self._last_generation = max(self._last_generation + 1, time.time_ns() // 1000)
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        resource: dict[str, Any] = {
            "kind": "storage#object",
            "id": f"{bucket}/{name}/{generation}",
            "name": name,
            "bucket": bucket,
            "generation": str(generation),
            "metageneration": "1",
            "contentType": "application/octet-stream",
            "storageClass": "STANDARD",
            "size": str(len(data)),
            **hashes,
            "etag": _base64(generation.to_bytes(8, "big")),
            "timeCreated": now,
            "updated": now,
            **{key: fields[key] for key in WRITABLE_FIELDS if fields.get(key)},
        }
        if components:
            resource["componentCount"] = components
        stored = StoredObject(data, generation, resource)
        self.bucket(bucket).add(name, stored)
        return stored


def check_name(name: str) -> None:
    if not name:
        raise ApiError(400, "required", "Required")
    banned = name in (".", "..") or name.startswith(".well-known/acme-challenge/")
    if banned or "\r" in name or "\n" in name or len(name.encode()) > 1024:
        raise ApiError(400, "invalid", f"The specified object name is not valid: {name!r}")


def check_preconditions(call: Call, current: StoredObject | None, of: str = "") -> None:
    """`of` is "Source" for the conditions that a copy sets on what it reads."""
    generation = current.generation if current else 0
    metageneration = int(current.resource["metageneration"]) if current else 0
    for what, actual in (("Generation", generation), ("Metageneration", metageneration)):
        if call.number(f"if{of}{what}Match") not in (None, actual):
            raise precondition_failed()
        if call.number(f"if{of}{what}NotMatch") == actual:
            raise ApiError(304, "notModified", "Not Modified")


def precondition_failed() -> ApiError:
    return ApiError(412, "conditionNotMet", "At least one of the pre-conditions you specified did not hold.")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
