"""What is known of an object without reading it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from forestage.storage.checksums import decode_crc32c

FIELDS = "name,size,generation,crc32c,contentEncoding"


class ObjectInfo(NamedTuple):
    name: str
    size: int
    generation: int
    crc32c: int
    # Stored with `Content-Encoding: gzip`. The size and the checksum are those of the stored bytes.
    gzipped: int = False
    # In base64. Empty unless it was asked for, and for composite objects.
    md5: str = ""


def parse_object(resource: Mapping[str, Any]) -> ObjectInfo:
    return ObjectInfo(
        resource["name"],
        int(resource.get("size", 0)),
        int(resource["generation"]),
        decode_crc32c(resource["crc32c"]),
        "contentEncoding" in resource and resource["contentEncoding"].lower() == "gzip",
        resource.get("md5Hash", ""),
    )
