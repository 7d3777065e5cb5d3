"""The JSON API as a whole: from an identified call to its reply."""

from typing import Any

from forestage.emulator.faults import Faults
from forestage.emulator.messages import ApiError, Call, Reply, json_reply, parse_json
from forestage.emulator.reads import addressed_object, list_objects, read_object
from forestage.emulator.store import WRITABLE_FIELDS, Bucket, Store
from forestage.emulator.writes import Writes


class Api:
    def __init__(self, store: Store, faults: Faults) -> None:
        self.store = store
        self.faults = faults
        self.writes = Writes(store, faults)

    def answer(self, call: Call, body: bytes) -> Reply:
        if call.kind == "unknown":
            raise ApiError(404, "notFound", "Not Found")
        self.faults.admit(call)
        with self.store.lock:
            if call.kind == "create_bucket":
                return self._create_bucket(parse_json(body))
            bucket = self.store.bucket(call.bucket)
            if bucket.requester_pays and not (
                call.query.get("userProject") or "x-goog-user-project" in call.headers
            ):
                message = "Bucket is a requester pays bucket but no user project provided."
                raise ApiError(400, "required", message)
            return self._answer_in(bucket, call, body)

    def _answer_in(self, bucket: Bucket, call: Call, body: bytes) -> Reply:
        fields = call.query.get("fields", "")
        match call.kind:
            case "read":
                return read_object(bucket, call)
            case "list":
                return list_objects(bucket, call, self.faults)
            case "stat":
                return json_reply(addressed_object(bucket, call).described_to(call), fields)
            case "delete":
                addressed_object(bucket, call)
                bucket.remove(call.name, call.number("generation"))
                return Reply(204)
            case "patch":
                return json_reply(_patch(addressed_object(bucket, call).resource, parse_json(body)), fields)
            case "bucket":
                return json_reply(_describe(bucket), fields)
            case "permissions":
                held = [
                    name for name in call.query.get("permissions", "").split(",") if self.faults.allows(name)
                ]
                return json_reply(
                    {"kind": "storage#testIamPermissionsResponse"} | ({"permissions": held} if held else {})
                )
        reply: Reply = getattr(self.writes, call.kind)(call, body)
        return reply

    def _create_bucket(self, request: dict[str, Any]) -> Reply:
        name = request.get("name")
        if not name:
            raise ApiError(400, "required", "Required")
        if name in self.store.buckets:
            raise ApiError(409, "conflict", "The requested bucket name is not available.")
        versioning = bool((request.get("versioning") or {}).get("enabled"))
        requester_pays = bool((request.get("billing") or {}).get("requesterPays"))
        bucket = self.store.buckets[name] = Bucket(name, versioning, requester_pays)
        return json_reply(_describe(bucket))


def _describe(bucket: Bucket) -> dict[str, Any]:
    return {
        "kind": "storage#bucket",
        "id": bucket.name,
        "name": bucket.name,
        "location": "US-CENTRAL1",
        "locationType": "region",
        "storageClass": "STANDARD",
        "metageneration": "1",
        "versioning": {"enabled": bucket.versioning},
        "billing": {"requesterPays": bucket.requester_pays},
    }


def _patch(resource: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if changes.get("metadata"):
        merged = resource.get("metadata", {}) | changes["metadata"]
        changes["metadata"] = {key: value for key, value in merged.items() if value is not None}
    for key in changes.keys() & WRITABLE_FIELDS:
        if changes[key]:
            resource[key] = changes[key]
        elif key != "contentType":
            resource.pop(key, None)
    resource["metageneration"] = str(int(resource["metageneration"]) + 1)
    return resource
