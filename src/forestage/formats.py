"""Versioned JSON records: everything stored says what it is, so that later releases can open it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forestage.errors import ForestageError


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def dump(self, fields: Mapping[str, Any]) -> bytes:
        return json.dumps({"format": f"forestage.{self.name}", "version": self.version, **fields}).encode()

    def load(self, data: bytes | str, where: object) -> dict[str, Any]:
        """The record's own fields. `where` names the file or object in errors."""
        try:
            record = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ForestageError(f"{where} is not a forestage {self.name} record: {error}") from None
        if not isinstance(record, dict) or record.pop("format", None) != f"forestage.{self.name}":
            raise ForestageError(f"{where} is not a forestage {self.name} record.")
        version = record.pop("version", None)
        if version != self.version:
            raise ForestageError(
                f"{where} has {self.name} format version {version}, and this release reads version "
                f"{self.version}. Upgrade forestage."
            )
        return record
