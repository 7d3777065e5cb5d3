"""Synthetic datasets. Every object is a stretch of one pool of random bytes, so none has to be stored."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import google_crc32c

KIB, MIB = 1 << 10, 1 << 20
# Odd, so that a range written to the wrong place of a large file never holds the right bytes.
_POOL_BYTES = 4 * MIB + 15
_STRIDE = 104_729
_CHANGED_EVERY = 100


@cache
def pool() -> bytes:
    return random.Random(0).randbytes(_POOL_BYTES)


class Item(NamedTuple):
    name: str
    offset: int
    size: int

    def pieces(self) -> Iterator[bytes]:
        start, left = self.offset, self.size
        while left:
            piece = pool()[start : start + left]
            yield piece
            start, left = 0, left - len(piece)

    def crc32c(self) -> int:
        crc = 0
        for piece in self.pieces():
            crc = google_crc32c.extend(crc, piece)
        return crc


def in_folders(number: int) -> str:
    return f"n{number % 200:04}/sample-{number:07}.bin"


def hashed(number: int) -> str:
    return hashlib.blake2s(b"%d" % number, digest_size=16).hexdigest()


def numbered(number: int) -> str:
    return f"shard-{number:05}.bin"


@dataclass(frozen=True)
class Dataset:
    count: int
    size: int
    naming: Callable[[int], str]
    changed: bool = False

    @property
    def folder(self) -> str:
        return f"{self.count}x{self.size}"

    @property
    def total_bytes(self) -> int:
        return self.count * self.size

    def scaled(self, scale: float) -> "Dataset":
        if self.size > MIB:
            return replace(self, size=int(self.size * scale))
        return replace(self, count=max(1, int(self.count * scale)))

    def items(self, *, only_changing: bool = False) -> Iterator[Item]:
        for number in range(0, self.count, _CHANGED_EVERY if only_changing else 1):
            shift = self.changed and number % _CHANGED_EVERY == 0
            yield Item(self.naming(number), (number * _STRIDE + shift) % _POOL_BYTES, self.size)

    def write(self, root: Path, *, mtime: int = 0, only_changing: bool = False) -> None:
        make_folder = cache(lambda folder: os.makedirs(folder, exist_ok=True))
        for item in self.items(only_changing=only_changing):
            path = f"{root}/{item.name}"
            make_folder(os.path.dirname(path))
            with open(path, "wb") as file:
                file.writelines(item.pieces())
            if mtime:
                os.utime(path, (mtime, mtime))

    def fault_in_folder(self, root: Path) -> str:
        """What is wrong with a downloaded copy, byte for byte; "" if nothing."""
        for item in self.items():
            try:
                with open(f"{root}/{item.name}", "rb", buffering=0) as file:
                    if any(file.read(len(piece)) != piece for piece in item.pieces()) or file.read(1):
                        return f"{item.name} has the wrong bytes"
            except FileNotFoundError:
                return f"{item.name} is missing"
        extra = sum(len(files) for _, _, files in os.walk(root)) - self.count
        return f"{extra} too many" if extra else ""

    def fault_in_listing(self, listing: dict[str, tuple[int, int]]) -> str:
        """The same for an upload, given each object's size and crc32c."""
        for item in self.items():
            if item.name not in listing:
                return f"{item.name} is missing"
            if listing[item.name] != (item.size, item.crc32c()):
                return f"{item.name} has the wrong bytes"
        extra = sum(not name.startswith(".forestage/") for name in listing) - self.count
        return f"{extra} too many" if extra else ""
