"""CRC32C as GCS spells it, and the checksum of a whole from those of its parts."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterable
from functools import lru_cache

import google_crc32c

crc32c: Callable[[bytes], int] = google_crc32c.value
extend_crc32c: Callable[[int, bytes], int] = google_crc32c.extend

# Polynomials over GF(2) are held bit-reversed, as the checksum itself is: the top bit is the constant term.
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31


def encode_crc32c(crc: int) -> str:
    return b2a_base64(crc.to_bytes(4), newline=False).decode()


def decode_crc32c(text: str) -> int:
    return int.from_bytes(a2b_base64(text))


def combine_crc32c(parts: Iterable[tuple[int, int]]) -> int:
    """The checksum of consecutive parts, each given as (checksum, length)."""
    whole = 0
    for crc, length in parts:
        whole = _multiply(whole, _x_to_the(8 * length)) ^ crc
    return whole


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(32):
        if a & (_ONE >> bit):
            product ^= b
        b = (b >> 1) ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@lru_cache(maxsize=256)
def _x_to_the(power: int) -> int:
    if power == 0:
        return _ONE
    root = _x_to_the(power // 2)
    square = _multiply(root, root)
    return _multiply(square, _ONE >> 1) if power % 2 else square
