"""Sizes and durations, as people type and read them."""

import re
from decimal import Decimal

from forestage.errors import ForestageError

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?(b?)", re.IGNORECASE)
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([smhd])\s*")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_size(text: str) -> int:
    """Bytes in `500`, `16GB` (powers of 1000) or `16 GiB` and `16Gi` (powers of 1024)."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ForestageError(f"{text!r} is not a size. Write it like 500MB, 16Gi or 1.5TiB.")
    number, prefix, binary, _ = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def parse_quantity(quantity: str) -> float:
    """A Kubernetes quantity, in which `500m` is a half."""
    if quantity.endswith("m"):
        return float(quantity[:-1]) / 1000
    return float(quantity) if quantity[-1].isdecimal() else parse_size(quantity)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `15m`, `1h30m` or `2d`."""
    spelled = text.strip().lower()
    if spelled.replace(".", "", 1).isdecimal():
        return float(spelled)
    if not spelled or _DURATION_PART.sub("", spelled):
        raise ForestageError(f"{text!r} is not a duration. Write it like 90s, 15m or 1h30m.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(spelled))


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"
