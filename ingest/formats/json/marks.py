"""Sets of places in a block, a bit for each byte. They answer for many places at once, and cost less than a list."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from ingest.schema.buffers import Vector

QUOTE, BACKSLASH = b'"\\'
_CACHE_BYTES = 1 << 20


class PlaceSet:
    def __init__(self, view: Vector, is_marked: Callable[[Vector], Vector]) -> None:
        self._bytes = np.zeros(len(view) // 64 * 8 + 24, np.uint8)
        for start in range(0, len(view), _CACHE_BYTES):
            packed = np.packbits(is_marked(view[start : start + _CACHE_BYTES]), bitorder="little")
            self._bytes[start // 8 : start // 8 + len(packed)] = packed
        self._bytes[-1] = 1  # beyond the data, so that every search finds something
        self._words = self._bytes.view("<u8")
        self._windows: Vector = np.ndarray(len(self._bytes) - 7, "<u8", self._bytes, strides=(1,))

    def places(self) -> Vector:
        """Quick if they are few."""
        filled = np.flatnonzero(self._bytes[:-1] != 0)
        bits = np.flatnonzero(np.unpackbits(self._bytes[filled], bitorder="little").view(bool))
        places: Vector = filled[bits >> 3] << 3 | bits & 7
        return places

    def remove(self, places: Vector) -> None:
        np.bitwise_and.at(self._bytes, places >> 3, ~(1 << (places & 7)).astype(np.uint8))

    def is_inside(self, places: Vector) -> Vector:
        """Whether an odd number of marks lies before each place."""
        counts, words = np.bitwise_count(self._words), places >> 6
        later = np.bitwise_count(self._words[words] >> (places & 63).view(np.uint64))
        is_odd: Vector = (np.bitwise_xor.accumulate(counts)[words] ^ later) & 1 == 1
        return is_odd

    def count_outside(self, quotes: PlaceSet) -> int:
        """How many of the marks do not lie between a pair of those."""
        inside = quotes._words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            inside ^= inside << shift
        inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
        return int(np.bitwise_count((self._words & ~inside)[:-1]).sum())

    def next(self, places: Vector) -> Vector:
        """The first mark at or after each place."""
        zeros = _trailing_zeros(self._windows[places >> 3] >> (places & 7).view(np.uint64))
        found: Vector = places + zeros
        if zeros.max() == 64:
            far = np.flatnonzero(zeros == 64)
            words = self._filled[np.searchsorted(self._filled, (places[far] >> 6) + 1)]
            found[far] = (words << 6) + _trailing_zeros(self._words[words])
        return found

    @cached_property
    def _filled(self) -> Vector:
        return np.flatnonzero(self._words != 0)


def _trailing_zeros(words: Vector) -> Vector:
    counts: Vector = np.bitwise_count((words - 1) & ~words)
    return counts


def quotes_in(data: bytes) -> PlaceSet:
    """Those that open or close a string."""
    view = np.frombuffer(data, np.uint8)
    quotes = PlaceSet(view, lambda piece: piece == QUOTE)
    if BACKSLASH in data:
        slashes = PlaceSet(view, lambda piece: piece == BACKSLASH).places()
        is_first = np.diff(slashes, prepend=-2) > 1
        if not is_first.all():  # every other one of a run is itself escaped
            slashes = slashes[(slashes - np.maximum.accumulate(slashes * is_first)) & 1 == 0]
        quotes.remove(slashes[view.take(slashes + 1, mode="clip") == QUOTE] + 1)
    return quotes


def texts_at(data: bytes | Vector, starts: Vector, ends: Vector) -> pa.Array:
    """Of places that lie in order."""
    bounds = np.zeros(2 * len(starts) + 1, np.int32)
    bounds[1::2], bounds[2::2] = starts, ends
    pieces = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
    odd = pa.py_buffer(np.arange(1, len(bounds), 2, dtype=np.int32))
    return pieces.take(pa.Array.from_buffers(pa.int32(), len(starts), [None, odd]))
