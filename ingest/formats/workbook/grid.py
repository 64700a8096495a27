"""Gathers a sheet's filled cells, in whatever order they come."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest.errors import ContentError
from ingest.formats.workbook import limits
from ingest.formats.workbook.holding import ArrayKeeper
from ingest.formats.workbook.shared_strings import SharedStrings
from ingest.formats.workbook.sheet import CELL_BYTES, CellBatch, Sheet
from ingest.formats.workbook.values import number_texts
from ingest.schema.buffers import bytes_of, flags

Array = NDArray[Any]
BATCH_CELLS = 1 << 16


class PlacedTexts(NamedTuple):
    rows: Array
    columns: Array
    texts: pa.StringArray
    native: bool


class Tab(NamedTuple):
    name: str
    hidden: bool
    key: str  # where its book finds it
    is_layout: bool = False  # a table of a web page that only arranges a title or other tables


class Book(Protocol):
    tabs: list[Tab]

    def read(self, tab: Tab) -> Grid: ...


def add_tab(tabs: list[Tab], tab: Tab) -> None:
    tabs.append(tab._replace(name=tab.name[:255]))
    if len(tabs) > limits.MAX_SHEETS:
        raise limits.over_limit(f"{limits.MAX_SHEETS:,} sheets")


def cell_name(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        column, letter = divmod(column, 26)
        letters, column = chr(ord("A") + letter) + letters, column - 1
    return f"{letters}{row + 1}"


def number_cells(rows: Array, columns: Array, values: Array, formats: Array, from_1904: bool) -> list[PlacedTexts]:
    parts = number_texts(values, formats, from_1904)
    return [PlacedTexts(rows[chosen], columns[chosen], texts, native) for chosen, texts, native in parts]


class Grid:
    """Takes cells in batches, or one at a time. Rows and columns count from 0."""

    def __init__(self, from_1904: bool = False, strings: SharedStrings | None = None) -> None:
        self.merged: list[tuple[int, int, int, int]] = []
        self.uncalculated: tuple[int, int] | None = None  # a formula without a saved result
        self._from_1904, self._strings = from_1904, strings
        self._keeper = ArrayKeeper(limits.SHEET_MEMORY_BYTES - (strings.memory_bytes if strings else 0))
        self._batches: list[CellBatch] = []
        self._first_columns: Array = np.zeros(0, np.int16)
        self._last_columns = self._first_columns
        self._cell_count = self._text_bytes = 0
        self._height = self._width = self._pending = 0
        self._numbers: list[float] = []
        self._shared: list[int] = []
        self._texts: dict[bool, tuple[list[int], list[str]]] = {False: ([], []), True: ([], [])}

    @property
    def has_data(self) -> bool:
        self.flush()
        return bool(self._cell_count or self.uncalculated)

    def loose_texts(self, most: int) -> list[str] | None:
        """Its cells, if they are at most this many, all text and each alone in its row. From the top down."""
        if self._cell_count > most or self.uncalculated or any(batch.native for batch in self._batches):
            return None
        parts = [batch.cells() for batch in self._batches]
        cells = [cell for rows, _, texts in parts for cell in zip(rows.to_pylist(), texts.to_pylist(), strict=True)]
        placed = sorted((row, text) for row, text in cells if text.strip())
        return [text for _, text in placed] if len(dict(placed)) == len(placed) else None

    def number(self, row: int, column: int, value: float, number_format: int) -> None:
        self._numbers += (row, column, value, number_format)
        if len(self._numbers) >= 4 * BATCH_CELLS:
            self.flush()

    def shared_text(self, row: int, column: int, position: int) -> None:
        self._shared += (row, column, position)
        if len(self._shared) >= 3 * BATCH_CELLS:
            self.flush()

    def text(self, row: int, column: int, text: str, native: bool = False) -> None:
        places, texts = self._texts[native]
        places += (row, column)
        texts.append(text)
        self._pending += 50 + len(text)
        if self._pending >= 50 * BATCH_CELLS:
            self.flush()

    def boolean(self, row: int, column: int, value: object) -> None:
        self.text(row, column, "true" if value else "false", True)

    def merge(self, top: int, left: int, bottom: int, right: int) -> None:
        self.merged.append((top, left, bottom, right))
        if len(self.merged) > limits.MAX_MERGED_RANGES:
            raise limits.over_limit(f"{limits.MAX_MERGED_RANGES:,} merged ranges")

    def add(self, batches: Iterable[PlacedTexts]) -> None:
        for rows, columns, texts, native in batches:
            offsets = bytes_of(texts)[0]
            if not (filled := offsets[1:] > offsets[:-1]).all():
                rows, columns, texts = rows[filled], columns[filled], texts.filter(pa.array(filled))
                offsets = bytes_of(texts)[0]
            # A batch is unpacked for each window that it reaches into.
            cuts = offsets.searchsorted(np.arange(0, offsets[-1], limits.WINDOW_BYTES, dtype=np.int32)).tolist()
            for start, end in pairwise(dict.fromkeys([*cuts, len(rows)])):
                self._keep(rows[start:end], columns[start:end], texts[start:end], native)

    def _keep(self, rows: Array, columns: Array, texts: pa.StringArray, native: bool) -> None:
        top, bottom, text_bytes = int(rows.min()), int(rows.max()), len(bytes_of(texts)[1])
        self._height, self._width = max(self._height, bottom + 1), max(self._width, int(columns.max()) + 1)
        if min(top, columns.min()) < 0 or self._height > limits.MAX_ROWS or self._width > limits.MAX_COLUMNS:
            raise limits.damaged("a cell lies outside the sheet")
        self._cell_count, self._text_bytes = self._cell_count + len(rows), self._text_bytes + text_bytes
        limits.check_size(self._cell_count, self._text_bytes)
        rows, columns = rows.astype(np.int32, copy=False), columns.astype(np.int16)
        held = self._keeper.hold([pa.array(rows), pa.array(columns), texts], text_bytes + CELL_BYTES * len(rows))
        self._batches.append(CellBatch(top, bottom, text_bytes, native, held))
        self._note_columns(rows, columns, None if native else flags(pc.utf8_is_space(texts)))

    def _note_columns(self, rows: Array, columns: Array, is_space: Array | None) -> None:
        if self._height > len(self._first_columns):
            more = max(self._height - len(self._first_columns), len(self._first_columns) // 2)
            self._first_columns = np.pad(self._first_columns, (0, more), constant_values=limits.MAX_COLUMNS)
            self._last_columns = np.pad(self._last_columns, (0, more), constant_values=-1)
        np.minimum.at(self._first_columns, rows, columns)
        np.maximum.at(self._last_columns, rows, columns if is_space is None else np.where(is_space, -1, columns))

    def flush(self) -> None:
        if self._numbers:
            rows, columns, values, formats = np.array(self._numbers, np.float64).reshape(-1, 4).T
            self.add(number_cells(rows, columns, values, formats.astype(np.int8), self._from_1904))
        if self._shared and self._strings:
            cells = np.array(self._shared, np.int64).reshape(-1, 3).T
            self.add([PlacedTexts(cells[0], cells[1], self._strings.at(cells[2]), False)])
        for native, (places, texts) in self._texts.items():
            if texts:
                pairs = np.array(places, np.int64)
                self.add([PlacedTexts(pairs[::2], pairs[1::2], pa.array(texts, pa.string()), native)])
        self._numbers, self._shared, self._pending = [], [], 0
        self._texts = {False: ([], []), True: ([], [])}

    def sheet(self, name: str) -> Sheet:
        self.flush()
        self._check(name)
        shared_bytes, self._strings = self._strings.memory_bytes if self._strings else 0, None
        if shared_bytes > limits.SHEET_MEMORY_BYTES // 4:
            gc.collect()  # parsers' cycles would keep the book alive, with its shared texts
        first_columns, last_columns = self._first_columns[: self._height], self._last_columns[: self._height]
        sheet = Sheet(name, self._width, first_columns, last_columns, self._batches)
        sheet.merge(self._merged_ranges())
        return sheet

    def _check(self, name: str) -> None:
        if self.uncalculated:
            raise ContentError(
                f"The formula in cell {cell_name(*self.uncalculated)} of sheet {name!r} was saved without its result",
                remedy="Open the workbook in a spreadsheet program and save it, or have it written with values.",
            )
        if self._height * self._width > limits.MAX_EXTENT_CELLS:
            raise ContentError(
                f"Sheet {name!r} spans A1:{cell_name(self._height - 1, self._width - 1)}, "
                f"which is over the limit of {limits.MAX_EXTENT_CELLS:,} cells",
                remedy="Clear stray cells far from the table, or save the table as CSV.",
            )

    def _merged_ranges(self) -> Array:
        ranges, area = [], 0
        for top, left, bottom, right in dict.fromkeys(self.merged):
            bottom, right = min(bottom, self._height - 1), min(right, self._width - 1)
            if 0 <= top <= bottom and 0 <= left <= right and (top, left) != (bottom, right):
                area += (bottom - top + 1) * (right - left + 1)
                ranges.append((top, left, bottom, right))
        if area > 2 * self._height * self._width:
            raise limits.damaged("its merged ranges overlap")
        return np.array(ranges, np.int64).reshape(-1, 4)
