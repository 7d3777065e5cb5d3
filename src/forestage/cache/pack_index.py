"""Which pack holds which version of which file, and where."""

import hashlib
import struct
import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.storage.manifest import Manifest
from forestage.storage.table import Table
from forestage.storage.uri import OWN_FOLDER, Uri

FORMAT = Format("pack-index", 1)

# A place is a pack's number and an offset in it, as one integer that sorts in reading order.
OFFSET_BITS = 32
NOWHERE = -1


def packs_folder(packs: Uri, source: Uri) -> Uri:
    return packs / OWN_FOLDER / "packs" / hashlib.sha256(str(source).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Pack:
    name: str
    size: int
    generation: int


@dataclass(frozen=True)
class PackIndex:
    packs: list[Pack]
    files: Table
    places: Sequence[int]

    def locate(self, manifest: Manifest) -> Iterator[int]:
        """The place of each file of the manifest. Both lists are sorted, so one pass over each does."""
        packed = zip(self.files, self.places, strict=True)
        current = next(packed, None)
        for row in manifest.files:
            while current and current[0][0] < row[0]:
                current = next(packed, None)
            yield current[1] if current and current[0] == row else NOWHERE

    def to_bytes(self, source: Uri) -> bytes:
        header = {
            "source": str(source),
            "files": len(self.files),
            "packs": [vars(pack) for pack in self.packs],
        }
        body = b"".join([struct.pack(f"<{len(self.places)}q", *self.places), *self.files.byte_blocks()])
        return FORMAT.dump(header) + b"\n" + zlib.compress(body, 1)

    @classmethod
    def from_bytes(cls, data: bytes, where: Uri) -> Self:
        line, _, packed = data.partition(b"\n")
        header = FORMAT.load(line, where)
        try:
            body, count = memoryview(zlib.decompress(packed)), header["files"]
            places = array("q", struct.unpack_from(f"<{count}q", body))
            return cls(
                [Pack(**pack) for pack in header["packs"]], Table.from_bytes(body[8 * count :], count), places
            )
        except (ValueError, LookupError, TypeError, zlib.error, struct.error) as error:
            raise ForestageError(f"{where} is damaged ({error}). Delete it and pack again.") from None
