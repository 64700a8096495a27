"""Proves that a block's quotes are regular, 64 bytes at a step: a bit stands for each byte."""

from __future__ import annotations

import numpy as np

from ingest.schema.buffers import Vector

_WORD = np.dtype("<u8")
_CACHE_BYTES = 1 << 19


def last_record_end(data: bytes, size: int, delimiter: bytes, quote: bytes) -> int:
    """Where the last whole record among the first `size` bytes ends.

    0 unless every quote opens a field, closes one or is doubled, and no value is wrapped in a formula.
    """
    quotes, delimiters, feeds, returns, equals = _places(data, size, quote + delimiter + b"\n\r=")
    inside = quotes.copy()  # from each opening quote to the byte before the closing one
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    line_ends = feeds | returns
    bounds, closing = quotes | delimiters | line_ends, quotes & ~inside
    bounds[size // 64] |= 1 << size % 64
    if (quotes & inside & ~_following(bounds, first=1)).any() or (_following(closing) & ~bounds).any():
        return 0
    if (
        quote == b'"'
        and equals.any()
        and (_following(_following(_following(quotes) & equals) & closing) & quotes).any()
    ):
        return 0
    if not inside[-1] >> 63:
        return size
    line_ends &= ~inside
    words = np.flatnonzero(line_ends)
    return int(words[-1]) * 64 + int(line_ends[words[-1]]).bit_length() if len(words) else 0


def _places(data: bytes, size: int, wanted: bytes) -> Vector:
    """For each of these bytes, the bits of the places that hold it."""
    view, bits = np.frombuffer(data, np.uint8, size), np.zeros((len(wanted), size // 64 + 1), _WORD)
    present = [(row.view(np.uint8), byte) for row, byte in zip(bits, wanted, strict=True) if byte in data]
    for start in range(0, size, _CACHE_BYTES):
        for row, byte in present:
            found = np.packbits(view[start : start + _CACHE_BYTES] == byte, bitorder="little")
            row[start // 8 :][: len(found)] = found
    return bits


def _following(bits: Vector, first: int = 0) -> Vector:
    """The places right after those."""
    after: Vector = bits << 1
    after[1:] |= bits[:-1] >> 63
    after[0] |= first
    return after
