"""A sheet's cells, which are laid out as columns a few rows at a time, when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ingest.formats.workbook import limits
from ingest.formats.workbook.holding import Held
from ingest.schema.buffers import Vector

CELL_BYTES = 10  # beside its text
_WIDE_COLUMNS = 400  # beyond these a window grows, since each of its columns takes time however short it is


class CellBatch(NamedTuple):
    top: int
    bottom: int
    text_bytes: int
    native: bool
    cells: Held  # rows, columns and texts


class Sheet(Struct, dict=True):
    name: str
    width: int
    first_columns: Vector  # of each row's cells; beyond the width if it has none
    last_columns: Vector  # of those that are more than spaces; -1 if it has none
    batches: list[CellBatch]
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Top, left, bottom and right, from 0, inclusive, within the columns. Only the top left cell has a value."""
    passed_over: tuple[str, ...] = ()
    """The sheets of notes beside it."""

    @property
    def height(self) -> int:
        return len(self.first_columns)

    @cached_property
    def _spans(self) -> Vector:
        return np.array([batch[:3] for batch in self.batches], np.int64).reshape(-1, 3).T

    def rows(self, start: int, stop: int) -> tuple[list[pa.StringArray], list[Vector]]:
        """Columns from A on, where null is an empty cell; and which cells were numbers, dates, times or booleans.

        Those are native, and their text is canonical. Thread-safe.
        """
        positions, texts, native = self._lay_out(start, min(stop, self.height))
        every = pa.concat_arrays(texts)
        return [every.take(pa.array(chosen)) for chosen in positions], list(native.take(positions))

    def windows(self, size: int, start: int = 0) -> list[slice]:
        """The rows from there on, in pieces of about so many bytes."""
        tops, bottoms, text_bytes = self._spans
        shares = text_bytes / (bottoms + 1 - tops)
        steps = np.bincount(np.concatenate((tops, bottoms + 1)), np.concatenate((shares, -shares)), self.height + 1)
        weights = np.maximum(steps.cumsum()[start:-1], CELL_BYTES * min(self.width, _WIDE_COLUMNS))
        cuts = np.flatnonzero(np.diff((weights.cumsum() - weights) // size, prepend=-1)) + start
        return [slice(*pair) for pair in pairwise([*cuts.tolist(), self.height])]

    def windows_around(self, indexes: Vector) -> Iterator[tuple[slice, slice]]:
        """For ascending rows: small windows that cover them, each with the part of `indexes` that is in it."""
        for window in self.windows(limits.WINDOW_BYTES) if len(indexes) else ():
            first, end = indexes.searchsorted((window.start, window.stop)).tolist()
            if first < end:
                yield slice(int(indexes[first]), int(indexes[end - 1]) + 1), slice(first, end)

    def merge(self, ranges: Vector) -> None:
        """A range that hides further values counts as not merged, so that they are kept."""
        hidden = np.zeros(len(ranges), np.int64)
        for window in self.windows(limits.WINDOW_BYTES) if len(ranges) else ():
            if inside := np.flatnonzero((ranges[:, 0] < window.stop) & (ranges[:, 2] >= window.start)).tolist():
                is_filled, top = self._lay_out(window.start, window.stop)[0] > 0, window.start
                for index in inside:
                    first, left, last, right = ranges[index].tolist()
                    within = is_filled[left : right + 1, max(first - top, 0) : last + 1 - top]
                    hidden[index] += np.count_nonzero(within) - (first >= top and within[0, 0])
        self.merged = [(top, left, bottom, right) for top, left, bottom, right in ranges[hidden == 0].tolist()]

    def _lay_out(self, top: int, stop: int) -> tuple[Vector, list[pa.StringArray], Vector]:
        """By column and row, each cell's position among the texts and their nativeness. The first stands for none."""
        positions = np.zeros((self.width, stop - top), np.int32)
        parts, natives, count = [pa.nulls(1, pa.string())], [False], 1
        for index in np.flatnonzero((self._spans[0] < stop) & (self._spans[1] >= top)).tolist():
            batch = self.batches[index]
            row_array, column_array, texts = batch.cells()
            rows, columns = row_array.to_numpy(), column_array.to_numpy()
            if batch.top < top or batch.bottom >= stop:
                inside = (rows >= top) & (rows < stop)
                rows, columns, texts = rows[inside], columns[inside], texts.filter(pa.array(inside))
            places = columns.astype(np.int64) * (stop - top) + (rows - top)
            positions.reshape(-1)[places] = np.arange(count, count := count + len(rows), dtype=np.int32)
            parts.append(texts)
            natives.append(batch.native)
        if np.count_nonzero(positions) != count - 1:
            raise limits.damaged("a cell has two values")
        return positions, parts, np.repeat(natives, list(map(len, parts)))
