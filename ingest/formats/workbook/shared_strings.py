"""The table of texts that cells refer to by position."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import pyarrow as pa

from ingest.formats.workbook import limits
from ingest.formats.workbook.holding import ArrayKeeper, Held
from ingest.schema.buffers import Vector, bytes_of

_PENDING_TEXTS = 1 << 16
_PAGES_KEPT = 16
_READINGS_OF_A_PAGE = 100  # on average


class SharedStrings:
    """The first are one array. Any beyond it are held in pages, which suffices as texts come in order of first use."""

    def __init__(self) -> None:
        # The buffers of that array. They grow in place, where joining parts would hold the text twice.
        self._offsets, self._data = bytearray(4), bytearray()
        self._keeper, self._pages, self._page_starts = ArrayKeeper(0), list[Held](), [0]
        self._pending: list[str] = []
        self._count = self._text_bytes = self._pending_characters = 0

    @property
    def memory_bytes(self) -> int:
        return len(self._data) + len(self._offsets)

    def add(self, text: str) -> None:
        self._pending.append(text)
        self._pending_characters += len(text)
        if len(self._pending) >= _PENDING_TEXTS or self._pending_characters > limits.MIB:
            self._flush()

    def extend(self, texts: pa.StringArray) -> None:
        offsets, data = bytes_of(texts)
        if self._pages or self.memory_bytes > limits.SHARED_MEMORY_BYTES:
            self._pages.append(self._keeper.hold([texts], len(data) + offsets.nbytes))
            self._page_starts.append(self._count)
        else:
            self._offsets += (offsets[1:] + len(self._data)).data
            self._data += data.data
        self._count, self._text_bytes = self._count + len(texts), self._text_bytes + len(data)
        limits.check_size(self._count, self._text_bytes)

    def finish(self) -> SharedStrings:
        self._flush()
        count, pages = len(self._offsets) // 4 - 1, self._pages
        self._first = pa.StringArray.from_buffers(count, pa.py_buffer(self._offsets), pa.py_buffer(self._data))
        self._page = lru_cache(_PAGES_KEPT)(lambda number: pages[number - 1]()[0])
        return self

    def at(self, positions: Vector) -> pa.StringArray:
        """Thread-safe."""
        last = positions.max(initial=-1)
        if positions.min(initial=0) < 0 or last >= self._count:
            raise limits.damaged("a cell refers to a text that is missing")
        if last < len(self._first):
            return _taken(self._first, positions, 0)
        numbers = np.searchsorted(self._page_starts, positions, "right") - 1
        order, parts, size = numbers.argsort(kind="stable"), [], 0
        for chosen in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[chosen[0]])
            page = self._page(number) if number else self._first
            parts.append(_taken(page, positions[chosen] - self._page_starts[number], size))
            size += parts[-1].nbytes
        if self._page.cache_info().misses > _READINGS_OF_A_PAGE * len(self._pages):
            raise limits.over_limit(f"{limits.SHARED_MEMORY_BYTES // limits.MIB} MiB of texts that recur all over it")
        return pa.concat_arrays(parts).take(pa.array(order.argsort()))

    def _flush(self) -> None:
        self.extend(pa.array(self._pending, pa.string()))
        self._pending, self._pending_characters = [], 0


def _taken(texts: pa.StringArray, positions: Vector, size_so_far: int) -> pa.StringArray:
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
    if size_so_far + (offsets[positions + 1] - offsets[positions]).sum(dtype=np.int64) > limits.MAX_NEARBY_TEXT_BYTES:
        raise limits.over_limit(f"{limits.MAX_NEARBY_TEXT_BYTES // limits.MIB} MiB of text in neighbouring cells")
    return texts.take(pa.array(positions))
