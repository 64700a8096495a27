"""xlsb: the parts of an xlsx, as binary records."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from ingest.formats.workbook import limits
from ingest.formats.workbook.grid import Grid, Tab, add_tab
from ingest.formats.workbook.package import Package, WorkbookParts
from ingest.formats.workbook.shared_strings import SharedStrings
from ingest.formats.workbook.values import ERRORS, UNKNOWN_ERROR, format_of, style_formats

_ROW, _SHORT_NUMBER, _SHARED_TEXT, _RICH_TEXT = 0, 2, 7, 62
_ERROR, _BOOLEAN, _NUMBER, _TEXT = (3, 11), (4, 10), (5, 9), (6, 8)  # a constant, and a formula's result
_BLANK = 1
_LAST_CELL, _LAST_NEXT_CELL = 11, 18  # the kinds between them are cells that leave out their column
_STRING, _FORMAT, _STYLE, _CELL_STYLES_START, _CELL_STYLES_END = 19, 44, 47, 617, 618
_CELLS_END, _PROPERTIES, _SHEET, _MERGED = 146, 153, 156, 176

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from
_double = struct.Struct("<d").unpack_from
_column_and_style = struct.Struct("<II").unpack_from


@contextmanager
def _refusing_short_records() -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError):
        raise limits.damaged("a record is cut off") from None


def _text(record: bytes, at: int) -> str:
    end = at + 4 + 2 * _unsigned(record, at)[0]
    if end > len(record):
        raise IndexError
    return record[at + 4 : end].decode("utf-16-le", "replace")


def _short_number(record: bytes, at: int) -> float:
    """Thirty bits of an integer or of the top of a double, which may stand for hundredths."""
    (bits,) = _signed(record, at)
    value: float = bits >> 2 if bits & 2 else _double(struct.pack("<ii", 0, bits & ~3))[0]
    return value / 100 if bits & 1 else value


class XlsbBook:
    def __init__(self, package: Package, main: str) -> None:
        self.tabs: list[Tab] = []
        self._package, self._parts = package, WorkbookParts(package, main)
        self._from_1904 = False
        self._strings = SharedStrings()
        with _refusing_short_records():
            self._describe(main)
            self._formats = self._read_styles()
            for kind, record in self._records(self._parts.named("sharedStrings")):
                if kind == _STRING:
                    self._strings.add(text := _text(record, 1))
                    package.effort.values += bool(text)
        self._strings.finish()

    @_refusing_short_records()
    def read(self, tab: Tab) -> Grid:
        grid, formats = Grid(self._from_1904, self._strings), self._formats
        effort = self._package.effort
        row, column, last_style, complete = 0, -1, len(formats) - 1, False
        for kind, record in self._records(tab.key):
            if kind == _ROW:
                row, column = _unsigned(record)[0], -1
                continue
            if kind <= _LAST_CELL or kind == _RICH_TEXT:
                (column, style), at = _column_and_style(record), 8
            elif kind <= _LAST_NEXT_CELL:
                kind, column, style, at = kind - _LAST_CELL, column + 1, _unsigned(record)[0], 4
            else:
                if kind == _MERGED:
                    top, bottom, left, right = struct.unpack_from("<4I", record)
                    grid.merge(top, left, bottom, right)
                complete |= kind == _CELLS_END
                continue
            effort.values += kind != _BLANK
            if kind == _SHARED_TEXT:
                grid.shared_text(row, column, _unsigned(record, at)[0])
            elif kind == _SHORT_NUMBER or kind in _NUMBER:
                value = _short_number(record, at) if kind == _SHORT_NUMBER else _double(record, at)[0]
                grid.number(row, column, value, formats[min(style & 0xFFFFFF, last_style)])
            elif kind in _TEXT or kind == _RICH_TEXT:
                grid.text(row, column, _text(record, at + (kind == _RICH_TEXT)))
            elif kind in _BOOLEAN:
                grid.boolean(row, column, record[at])
            elif kind in _ERROR:
                grid.text(row, column, ERRORS.get(record[at], UNKNOWN_ERROR))
        if not complete:
            raise limits.damaged("a sheet is cut off")
        grid.flush()
        return grid

    def _describe(self, main: str) -> None:
        for kind, record in self._records(main):
            if kind == _PROPERTIES:
                self._from_1904 = bool(record[0] & 1)
            elif kind == _SHEET:
                relation_id = _text(record, 8)
                if (part := self._parts.sheet(relation_id)) is not None:
                    add_tab(self.tabs, Tab(_text(record, 12 + 2 * len(relation_id)), bool(record[0]), part))
        if not self.tabs:
            raise limits.damaged("it lists no sheets")

    def _read_styles(self) -> list[int]:
        format_ids: list[int] = []
        custom: dict[int, int] = {}
        of_cells = False
        for kind, record in self._records(self._parts.named("styles")):
            if kind == _FORMAT:
                custom[int.from_bytes(record[:2], "little")] = format_of(_text(record, 2))
            elif kind in (_CELL_STYLES_START, _CELL_STYLES_END):
                of_cells = kind == _CELL_STYLES_START
            elif kind == _STYLE and of_cells:
                format_ids.append(int.from_bytes(record[2:4], "little"))
                if len(format_ids) > limits.MAX_STYLES:
                    raise limits.over_limit(f"{limits.MAX_STYLES:,} styles")
        return style_formats(format_ids, custom)

    def _records(self, part: str | None) -> Iterator[tuple[int, bytes]]:
        """Each starts with its kind and its size, both in seven bits a byte."""
        if part is None:
            return
        stream = self._package.open(part)
        data, at, refill_at, spent = b"", 0, 0, 0
        for taken in count():
            if at >= refill_at:
                self._package.effort.spend(taken - spent)
                spent = taken
                data, at = data[at:] + stream.read(1 << 16), 0
                refill_at = len(data) - 6
                if not data:
                    return
            kind, size = data[at], data[at + 1]
            at += 2
            if kind > 127:
                kind, size = kind & 127 | size << 7, data[at]
                at += 1
            shift = 7
            while size >> shift:
                size, at, shift = size ^ 1 << shift | data[at] << shift, at + 1, shift + 7
                if shift > 28 or size & ~(1 << shift) > limits.MAX_ITEM_BYTES:
                    raise limits.damaged("a record is too long")
            record = data[at : at + size]
            at += size
            if len(record) < size:
                record += stream.read(size - len(record))
                if len(record) < size:
                    raise IndexError
            yield kind, record
