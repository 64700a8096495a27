"""The chosen sheets of a workbook, as grids."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.core.notices import Notice
from ingest.formats.count_lines import CountLines
from ingest.formats.grids import GridReader, Row, RowBatch, TableShape
from ingest.formats.inputs import Input
from ingest.formats.limits import MAX_PREAMBLE_ROWS
from ingest.formats.workbook import read_sheets
from ingest.formats.workbook.sheet import Sheet
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector
from ingest.schema.spelling import kinds_of

_END_ROWS = 100
_SAMPLE_CELLS = 20_000


def read(given: Input) -> Iterator[SheetGrid]:
    return (SheetGrid(given, sheet) for sheet in read_sheets(given.seekable(), given.parse.sheet))


class _MergedLabels(NamedTuple):
    """Those of one column, from the top down."""

    tops: Vector
    bottoms: Vector
    texts: pa.Array
    native: Vector


class SheetGrid(GridReader[slice]):
    has_widths = False

    def __init__(self, given: Input, sheet: Sheet) -> None:
        super().__init__(given, sheet.name)
        self.detected["parse.sheet"] = sheet.name
        for name in sheet.passed_over:
            text = f"Sheet {name!r} holds no table, and was left out. To load it, set parse.sheet."
            self.notices.append(Notice("sheet_left_out", text))
        self._sheet, self._left, self._top = sheet, given.parse.column_offset or 0, given.parse.row_offset or 0
        self._width = max(sheet.width - self._left, 0)
        self._labels: dict[int, _MergedLabels] = {}
        self._is_used, self._count_rows = sheet.last_columns >= self._left, list[int]()
        if given.count_lines:
            self._leave_out(given.count_lines)
        self._used = np.flatnonzero(self._is_used)

    def _leave_out(self, count_lines: CountLines) -> None:
        """A row that states the count stands near one end of the sheet."""
        used = np.flatnonzero(self._is_used)
        footer = set(used[::-1][: count_lines.footer_rows].tolist())
        self._count_rows = [
            index
            for index, cells in self._cells(np.union1d(used[:_END_ROWS], used[-_END_ROWS:]))
            if count_lines.note(index + 1, _text_of(cells).lstrip(","), removes=index not in footer)
        ]
        self._is_used[self._count_rows] = False

    def above(self) -> Iterator[tuple[int, str, str]]:
        for index, cells in self._cells(self._used[self._used < self._top]):
            yield index + 1, _text_of(cells), "above parse.row_offset"

    def first_rows(self) -> list[Row]:
        count = min(MAX_PREAMBLE_ROWS, max(_SAMPLE_CELLS // max(self._width, 1), 30))
        indexes = self._used[self._used >= self._top][:count]
        gaps = np.diff(indexes, prepend=indexes[:1] - 1) - 1
        return [
            Row(index + 1, _text_of(cells), cells, gap=gap)
            for (index, cells), gap in zip(self._cells(indexes), gaps.tolist(), strict=True)
        ]

    def drop_margin(self, top: int) -> bool:
        if self.given.parse.column_offset is not None:
            return False
        first_columns = self._sheet.first_columns.copy()
        first_columns[self._count_rows] = self._width
        if not (left := int(first_columns[top - 1 :].min(initial=self._width))):
            return False
        self._left, self._top, self._width = left, top - 1, self._width - left
        return True

    def blocks(self, shape: TableShape) -> Iterator[slice]:
        start, left, sheet = max(shape.after, shape.top - 1), self._left, self._sheet
        self._width = max(self._width, shape.width)
        ranges = [(t, b, c - left) for t, c, b, right in sheet.merged if c == right >= left and t >= start]
        self._labels = self._merged_labels(np.array(sorted(ranges), np.int64).reshape(-1, 3))
        self.detected |= {
            "parse.row_offset": shape.top - 1,
            "parse.column_offset": left,
            "parse.header": bool(shape.headers),
        }
        windows = sheet.windows(self.given.block_bytes, start) if start <= self._used[-1] else ()
        return (window for window in windows if window.start <= self._used[-1])

    def parse(self, block: slice) -> RowBatch:
        every, natives = self._sheet.rows(block.start, block.stop)
        size, missing = len(every[0]), self._left + self._width - len(every)
        columns = every[self._left :] + [pa.nulls(size, pa.string())] * missing
        native = natives[self._left :] + [np.zeros(size, bool)] * missing
        indexes = np.arange(block.start, block.start + size)
        if self._count_rows and (is_count := np.isin(indexes, self._count_rows)).any():
            columns = [pc.if_else(pa.array(is_count), pa.scalar(None, pa.string()), column) for column in columns]
        for place, labels in self._labels.items():
            nearest = np.searchsorted(labels.tops, indexes, "right") - 1
            is_covered = (nearest >= 0) & (indexes <= labels.bottoms[nearest]) & self._is_used[block]
            texts = labels.texts.take(pa.array(nearest, mask=~is_covered))
            columns[place] = pc.if_else(pa.array(is_covered), texts, columns[place])
            native[place] = np.where(is_covered, labels.native[nearest], native[place])

        def locate(index: int) -> tuple[int, str]:
            return block.start + index + 1, _text_of([column[index].as_py() or "" for column in columns])

        return RowBatch(columns, locate, native)

    def _cells(self, indexes: Vector) -> Iterator[tuple[int, list[str]]]:
        for window, among in self._sheet.windows_around(indexes):
            columns = (column.take(indexes[among] - window.start) for column in self.parse(window).columns)
            rows = zip(*(column.fill_null("").to_pylist() for column in columns), strict=True)
            yield from zip(indexes[among].tolist(), map(list, rows), strict=True)

    def _merged_labels(self, ranges: Vector) -> dict[int, _MergedLabels]:
        """A label that is merged down its column belongs to each row. An amount does not, or sums would double."""
        found = defaultdict[int, list[tuple[int, int, str | None, bool]]](list)
        for window, among in self._sheet.windows_around(ranges[:, 0]):
            columns, native = self._sheet.rows(window.start, window.stop)
            for top, bottom, place in ranges[among].tolist():
                text = columns[self._left + place][top - window.start].as_py()
                if place == 0 or not kinds_of(text or "") & kind.NUMBER:
                    found[place].append((top, bottom, text, native[self._left + place][top - window.start]))
        return {
            place: _MergedLabels(np.array(tops), np.array(bottoms), pa.array(texts, pa.string()), np.array(natives))
            for place, labels in found.items()
            for tops, bottoms, texts, natives in [zip(*labels, strict=True)]
        }


def _text_of(cells: list[str]) -> str:
    quoted = ['"' + cell.replace('"', '""') + '"' if re.search('[",\r\n]', cell) else cell for cell in cells]
    return ",".join(quoted).rstrip(",")
