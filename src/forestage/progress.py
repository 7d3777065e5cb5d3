"""What long work shows on stderr: a bar on a terminal, periodic lines in a pod's log."""

import logging
import sys
import time
from typing import Self

from forestage.units import format_size

log = logging.getLogger("forestage")

_SECONDS_BETWEEN_LINES = 10


def log_to_stderr() -> None:
    """Called by each entry point. A program that imports forestage keeps its own logging."""
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False


class Progress:
    """Files and bytes done, out of totals that may grow while a listing goes on."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.files = self.bytes = self.total_files = self.total_bytes = 0
        self._started = self._last_line = time.monotonic()
        self._bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(desc=label, unit="B", unit_scale=True, unit_divisor=1024, leave=False, delay=0.3)

    def expect(self, files: int, size: int) -> None:
        self.total_files += files
        self.total_bytes += size

    def advance(self, files: int, size: int) -> None:
        self.files += files
        self.bytes += size
        if self._bar is not None:
            self._bar.total = self.total_bytes
            self._bar.set_postfix_str(f"{self.files:,}/{self.total_files:,} files", refresh=False)
            self._bar.update(size)
        elif (now := time.monotonic()) - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            log.info(
                f"{self.label}: {self.files:,}/{self.total_files:,} files, {format_size(self.bytes)} of "
                f"{format_size(self.total_bytes)}, {format_size(self.bytes / (now - self._started))}/s"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
