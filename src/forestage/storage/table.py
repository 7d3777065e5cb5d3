"""A list of objects held as columns: 21 bytes each beside the name, and no Python object until it is read."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from typing import Self

from forestage.storage.objects import ObjectInfo

# Name, size, generation, crc32c, and whether it is gzip-encoded.
Row = tuple[str, int, int, int, int]

_COLUMN_TYPES = "QQIB"
_NAME_BLOCK = 1 << 18
_ROW_BLOCK = 4096


@dataclass
class Table:
    # Each name ends in a line feed, the one character that GCS allows in none.
    names: bytearray = field(default_factory=bytearray)
    columns: list["array[int]"] = field(default_factory=lambda: [array(code) for code in _COLUMN_TYPES])

    @classmethod
    def of(cls, rows: Iterable[Row | ObjectInfo]) -> Self:
        table, remaining = cls(), iter(rows)
        while block := list(islice(remaining, _ROW_BLOCK)):
            names, *numbers = zip(*block, strict=True)
            table.names += "\n".join((*names, "")).encode()
            for column, values in zip(table.columns, numbers, strict=False):
                column.extend(values)
        return table

    @classmethod
    def from_bytes(cls, data: memoryview, count: int) -> Self:
        table = cls()
        for column in table.columns:
            length = count * column.itemsize
            column.frombytes(data[:length])
            data = data[length:]
            if sys.byteorder == "big":
                column.byteswap()
        table.names += data
        if table.names.count(b"\n") != count or len(table.columns[-1]) != count:
            raise ValueError("its columns differ in length")
        return table

    def byte_blocks(self) -> Iterator[memoryview]:
        for column in self.columns:
            if sys.byteorder == "big":
                column = column[:]
                column.byteswap()
            yield memoryview(column).cast("B")
        yield memoryview(self.names)

    @property
    def sizes(self) -> "array[int]":
        return self.columns[0]

    @property
    def gzipped(self) -> "array[int]":
        return self.columns[3]

    def append(self, row: Row) -> None:
        self.names += f"{row[0]}\n".encode()
        for column, value in zip(self.columns, row[1:], strict=True):
            column.append(value)

    def extend(self, other: "Table") -> None:
        self.names += other.names
        for column, more in zip(self.columns, other.columns, strict=True):
            column.extend(more)

    def where(self, keep: Sequence[int]) -> "Table":
        return Table.of(compress(self, keep))

    def each_name(self) -> Iterator[str]:
        return chain.from_iterable(self._name_blocks())

    def _name_blocks(self) -> Iterator[list[str]]:
        start = 0
        while start < len(self.names):
            end = self.names.find(b"\n", min(start + _NAME_BLOCK, len(self.names) - 1))
            yield self.names[start:end].decode().split("\n")
            start = end + 1

    def __iter__(self) -> Iterator[Row]:
        sizes, generations, crcs, gzipped = self.columns
        return zip(self.each_name(), sizes, generations, crcs, gzipped, strict=True)

    def __len__(self) -> int:
        return len(self.sizes)
