"""`gs://` addresses. They are no URLs: `#`, `?` and `%` are ordinary characters of a name."""

import re
from dataclasses import dataclass
from typing import Self

from forestage.errors import ForestageError

OWN_FOLDER = ".forestage"

_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{0,221}")


@dataclass(frozen=True, slots=True)
class Uri:
    bucket: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, found, rest = text.lstrip().rstrip("\r\n").partition("://")
        if not found or scheme.lower() != "gs":
            raise ForestageError(f"{text!r} is not a GCS address. Write it like gs://my-bucket/folder.")
        bucket, _, name = rest.partition("/")
        if not _BUCKET.fullmatch(bucket):
            raise ForestageError(
                f"{text!r} has no valid bucket name: that takes lower-case letters, digits, '.', '_' and '-'."
            )
        if problem := why_unstorable(name):
            raise ForestageError(f"{text!r} is not a GCS address: {problem}.")
        return cls(bucket, name.rstrip("/"))

    @property
    def prefix(self) -> str:
        """What the names of the objects in this folder start with."""
        return f"{self.name}/" if self.name else ""

    @property
    def parent(self) -> "Uri":
        return Uri(self.bucket, self.name.rpartition("/")[0])

    def __truediv__(self, path: str) -> "Uri":
        return Uri(self.bucket, (self.prefix + path).rstrip("/"))

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.name}" if self.name else f"gs://{self.bucket}"


def why_unstorable(name: str) -> str:
    """Why GCS cannot hold an object of this name, or nothing if it can."""
    if "\n" in name or "\r" in name:
        return "GCS allows no line break in a name"
    try:
        return "GCS allows 1,024 bytes in a name" if len(name.encode()) > 1024 else ""
    except UnicodeEncodeError:
        return "its name is not UTF-8, as GCS requires"
