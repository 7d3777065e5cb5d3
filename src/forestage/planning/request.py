"""What a user asks a plan for."""

import math
from dataclasses import dataclass
from pathlib import Path

from forestage.errors import ForestageError
from forestage.units import parse_size

DEFAULT_OUTPUT_SIZE = "5Gi"  # as for a job
_LARGEST = 10**12
_LARGEST_SIZE = 1024**6


@dataclass(frozen=True, kw_only=True)
class Request:
    """Empty text and 0 mean unset. Each field is an option of `forestage plan`."""

    machine_type: str = ""
    gpu_type: str = ""
    gpus: int = 0
    nodes: int = 1
    dataset_size: str = ""
    files: int = 0
    source: str = ""
    shard: bool = False
    output_size: str = ""
    hours: float = 1.0
    disk_tier: str = ""
    disk_type: str = ""
    boot_disk_size: str = ""
    data_disk_type: str = ""
    ssd: str = ""
    bucket_location: str = ""
    bucket_class: str = ""
    download_speed: float = 0
    node_price: float = 0
    prices: Path | str | None = None

    def __post_init__(self) -> None:
        for name, least in (("gpus", 0), ("nodes", 1), ("files", 0)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        for name in ("hours", "download_speed", "node_price"):
            object.__setattr__(self, name, _number(name, getattr(self, name), 0))
        if not self.hours:
            raise ForestageError("hours must be more than 0.")
        if self.source and (self.dataset_size or self.files):
            raise ForestageError("Give a source, which is listed for its size and files, or those: not both.")
        if self.files and not self.dataset_size:
            raise ForestageError("A number of files needs a dataset size too.")


def _number(name: str, value: float | str, least: int) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not least <= number <= _LARGEST:
        raise ForestageError(f"{name} must be a number from {least} to {_LARGEST:,}, not {value!r}.")
    return number


def byte_count(text: str) -> int:
    if (size := parse_size(text)) > _LARGEST_SIZE:
        raise ForestageError(f"The size {text} is over the limit of 1024 PiB.")
    return size


def whole_number(name: str, value: float | str, least: int) -> int:
    """Takes 2.0 and "2" for 2, as KFP and command lines pass them."""
    number = _number(name, value, least)
    if not number.is_integer():
        raise ForestageError(f"{name} must be a whole number, not {value!r}.")
    return int(number)
