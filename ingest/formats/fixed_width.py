"""Reads lines whose fields have the widths in `parse.widths`, counted in characters."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.core.settings import ParseSettings
from ingest.errors import ContentError
from ingest.formats.decoding import UNDECODABLE, TextStream, is_utf8, line_breaks, shown
from ingest.formats.grids import FIGURE, GridReader, Row, RowBatch, TableShape
from ingest.formats.inputs import Input
from ingest.formats.limits import (
    BLOCK_CELLS,
    BLOCK_ROWS,
    BLOCK_ROWS_IF_REJECTING,
    MAX_PREAMBLE_ROWS,
    MAX_ROW_BYTES,
    row_too_long,
)
from ingest.schema import evidence as kind
from ingest.schema.buffers import ZERO, Vector, bytes_of, flags
from ingest.schema.cells import Fault
from ingest.schema.spelling import kinds_of

_PADDING = " \t\r\n\0\x1a"
_SAMPLE_BYTES, _SAMPLE_CELLS = 1 << 20, 20_000
_BLOCK_BYTES = 2 << 20  # cutting takes several times that
_CONTROL_RECORD = re.compile(rb"HDR|TRL|HEADER|TRAILER")
_FIGURE = FIGURE | kind.CODE
_OVERLONG = Fault("the line has text beyond its last field", "Correct the file, or add a field to parse.widths.")
_CUT = Fault(
    "the line ends within a number or date", 'Correct the file or parse.widths, or set parse.short_rows to "pad".'
)
_STARTS_WORD = np.array([chr(byte).isalpha() or chr(byte) in "*#=_" for byte in range(256)])


def read(given: Input) -> Iterator[FixedWidthGrid]:
    yield FixedWidthGrid(given)


class Lines(NamedTuple):
    data: bytes
    ends: Vector  # of each, after its line end
    first: int  # the number of the first
    is_last: bool  # only blanks follow

    def written(self, index: int) -> bytes:
        return self.data[self.ends[index - 1] if index else 0 : self.ends[index]]

    def locate(self, index: int) -> tuple[int, str]:
        return self.first + index, shown(self.written(index))


class _Usual(NamedTuple):
    """What the first rows of data show."""

    typed: Sequence[int] = ()  # the columns of figures
    flush_right: Sequence[int] = ()  # those of them that always reach their field's end
    lengths: range = range(0)
    first_line: int = 0
    header: str | None = None  # whose names can fill their fields, and so look like words that are split


class FixedWidthGrid(GridReader[Lines]):
    """A title or trailer is not cut into fields. It is a row of one, as it would be in delimited text."""

    def __init__(self, given: Input) -> None:
        super().__init__(given)
        self._text, self._line = given.text, 1
        self._bounds = np.cumsum([0, *(given.parse.widths or ())])
        self._width = len(self._bounds) - 1
        self._usual = _Usual()

    def above(self) -> Iterator[tuple[int, str, str]]:
        for lines in self._taken(self.given.parse.row_offset or 0):
            for line, text in map(lines.locate, range(len(lines.ends))):
                if text.strip(_PADDING):
                    yield line, text, "above parse.row_offset"

    def first_rows(self) -> list[Row]:
        count = min(MAX_PREAMBLE_ROWS, max(_SAMPLE_CELLS // self._width, 30))
        sample = _peek_lines(self._text, self._line, _SAMPLE_BYTES, count)
        if not len(sample.ends):
            return []
        self._usual = _usual_of(self._rows(sample, {}), self._bounds, self.given.parse)
        odd = self.parse(sample).odd
        # A faulty row takes part with its cells, lest it be passed over as a title.
        self._faults = [(*sample.locate(index), fault) for index, fault in odd.items() if isinstance(fault, Fault)]
        rows = self._rows(sample, {index: cells for index, cells in odd.items() if isinstance(cells, list)})
        if not rows and self._text.has_more_than(int(sample.ends[-1])):
            raise ContentError("no table starts among the first rows", remedy="Set parse.row_offset.")
        return rows

    def blocks(self, shape: TableShape) -> Iterator[Lines]:
        for line, text, fault in sorted(self._faults):
            if line <= shape.after:
                remedy = f"{fault.remedy} If the line is a title, set parse.row_offset."
                raise ContentError(fault.problem, line=line, value=text, remedy=remedy)
        if shape.width != self._width:
            remedy = "Correct parse.widths, or set parse.row_offset to the number of lines above the table."
            raise ContentError("the table's first line does not fit parse.widths", line=shape.top, remedy=remedy)
        for _ in self._taken(shape.after + 1 - self._line):
            pass
        yield from self._taken(1 << 62)
        self.notices += self._text.notices
        self.detected |= {
            "parse.encoding": self._text.encoding or "utf-8",
            "parse.row_offset": shape.top - 1,
            "parse.header": bool(shape.headers),
        }

    def parse(self, block: Lines) -> RowBatch:
        fields, lengths, undecodable = _cut(block, self._bounds)
        *columns, beyond = fields
        odd: dict[int, list[str] | Fault] = dict.fromkeys(np.flatnonzero(flags(beyond.is_valid())).tolist(), _OVERLONG)
        for place in self._usual.flush_right:
            is_cut = (lengths < self._bounds[place + 1]) & flags(columns[place].is_valid())
            odd |= dict.fromkeys(np.flatnonzero(is_cut).tolist(), _CUT)
        for index in self._maybe_prose(block, columns).tolist():
            if cells := self._as_prose(block, index):
                odd[index] = cells
            elif odd.get(index) is _CUT:
                del odd[index]
        for index in self._control_records(block, columns):
            odd[index] = ["* control record"]  # marked as a note, since a lone cell could be a row that was cut off
        return RowBatch(columns, block.locate, odd=odd | dict.fromkeys(undecodable, UNDECODABLE))

    def _taken(self, count: int) -> Iterator[Lines]:
        most = BLOCK_ROWS_IF_REJECTING if self.given.parse.bad_rows == "reject" else BLOCK_ROWS
        most = min(most, BLOCK_CELLS // 2 // self._width)
        while count > 0:
            lines = _peek_lines(
                self._text, self._line, min(self.given.block_bytes, _BLOCK_BYTES, count << 12), min(most, count)
            )
            if not len(lines.ends):
                return
            self._text.skip(int(lines.ends[-1]))
            self._line, count = self._line + len(lines.ends), count - len(lines.ends)
            yield lines

    def _rows(self, lines: Lines, odd: dict[int, list[str] | Fault]) -> list[Row]:
        batch = replace(self.parse(lines), odd=odd)
        indexes = np.flatnonzero(batch.count_filled()).tolist()
        rows = batch.take(indexes)
        for row, (above, index) in zip(rows, pairwise([-1, *indexes]), strict=True):
            row.gap, row.is_odd = index - above - 1, False
        return rows

    def _maybe_prose(self, lines: Lines, columns: list[pa.Array]) -> Vector:
        """The rows that have a word in some column of figures, and a figure in at most half of them."""
        words, figures = np.zeros((2, len(lines.ends)), np.int32)
        for place in self._usual.typed:
            offsets, data = bytes_of(columns[place])
            if len(data):
                is_filled, is_word = np.diff(offsets) > 0, _STARTS_WORD[data.take(offsets[:-1], mode="clip")]
                is_word &= data.take(offsets[1:] - 1, mode="clip") - ZERO > 9  # unlike `Mar 14` and `€4`
                words += is_filled & is_word
                figures += is_filled & ~is_word
        return np.flatnonzero((words > 0) & (figures * 2 <= len(self._usual.typed)))

    def _as_prose(self, lines: Lines, index: int) -> list[str] | None:
        """Its cells, if fields would split a word. Below the top, digits start a cell, so that it is no label."""
        (line, text), usual = lines.locate(index), self._usual
        splits_word = any(text[at - 1 : at + 1].isalpha() for at in self._bounds[1:].tolist() if at < len(text))
        if not splits_word or text.rstrip() == usual.header:
            return None
        fields = (text[self._bounds[place] : self._bounds[place + 1]].strip(_PADDING) for place in usual.typed)
        if not any(kinds_of(field) & kind.TEXT for field in fields):
            return None
        if line < usual.first_line:
            return [text.strip(_PADDING)]
        if len(usual.typed) == 1 and len(text) in usual.lengths:
            return None  # as likely a row with `N/A` for its one figure
        return re.split(r"(?<!\s)\s++(?=\d)", text.strip(_PADDING))

    def _control_records(self, lines: Lines, columns: list[pa.Array]) -> Iterator[int]:
        """A bank file's first and last lines, where they say what they are and are not typed like the rest."""
        ends = [0] * (lines.first <= self._usual.first_line)
        if lines.is_last:
            ends.append(int(np.searchsorted(lines.ends, len(lines.data[: lines.ends[-1]].rstrip(_PADDING.encode())))))
        for index in ends:
            kinds = [kinds_of(columns[place][index].as_py() or "") for place in self._usual.typed]
            if _CONTROL_RECORD.match(lines.written(index)) and not all(one & _FIGURE for one in kinds):
                yield index


def _usual_of(rows: list[Row], bounds: Vector, parse: ParseSettings) -> _Usual:
    counts = [sum(bool(kinds & _FIGURE) for kinds in row.kinds) for row in rows]
    most = max(counts, default=0)
    if not (data := [row for row, count in zip(rows, counts, strict=True) if count * 2 > most]):
        return _Usual()
    typed, flush_right = [], []
    for place, (start, end) in enumerate(pairwise(bounds.tolist())):
        figures = [row for row in data if row.kinds[place] & _FIGURE]
        if len(figures) > sum(bool(row.kinds[place] & kind.TEXT) for row in data):
            typed.append(place)
            whole = [(row.kinds[place], row.text[start:end]) for row in figures if len(row.text) >= end]
            is_led = any(text[0] in " 0" or kinds & kind.MOMENT for kinds, text in whole)
            if is_led and all(text[-1] != " " for _, text in whole) and parse.short_rows == "bad":
                flush_right.append(place)
    lengths = [len(row.text) for row in data]
    above = [row for row in rows if row.line < data[0].line and any(map(str.isalpha, row.text))]
    is_header = above and above[-1].filled == len(bounds) - 1 and parse.header is not False
    header = above[-1].text.rstrip() if is_header else None
    return _Usual(typed, flush_right, range(min(lengths), max(lengths) + 1), data[0].line, header)


def _peek_lines(text: TextStream, first: int, size: int, count: int) -> Lines:
    """Up to `count` whole lines in about `size` bytes, and none only at the end."""
    while True:
        data = text.peek(size + 1)  # with the byte that shows whether a CR is a whole line end
        ends = line_breaks(data) + 1
        if len(data) > size:
            ends = ends[ends <= size]
        elif data and data[-1] not in b"\r\n":
            ends = np.append(ends, len(data))
        if len(ends) or not data:
            ends = ends[:count]
            end = int(ends[-1]) if len(ends) else 0
            return Lines(data, ends, first, not text.peek(end + 4096)[end:].strip(_PADDING.encode()))
        if size >= MAX_ROW_BYTES:
            raise row_too_long(first)
        size = min(size * 8, MAX_ROW_BYTES)


def _cut(lines: Lines, bounds: Vector) -> tuple[list[pa.Array], Vector, list[int]]:
    """The trimmed fields and what follows them; the lines' lengths; and the lines that are not UTF-8."""
    data, ends, count = lines.data, lines.ends, len(lines.ends)
    data = data[: ends[-1]]
    undecodable = []
    if not is_utf8(data):
        written = [lines.written(index) for index in range(count)]
        undecodable = [index for index, line in enumerate(written) if not is_utf8(line)]
        written = [line.decode(errors="replace").encode() for line in written]
        data, ends = b"".join(written), np.cumsum(list(map(len, written)))
    view = np.frombuffer(data, np.uint8)
    starts, last = np.append(0, ends[:-1]), view[ends - 1]
    is_pair = (last == 10) & (ends - starts > 1) & (view[ends - 2] == 13)
    stops = ends - ((last == 10) | (last == 13)) - is_pair
    starts = starts + (view[starts] == 12)  # a printed report starts each page with a form feed
    # Characters are counted by leaving out the bytes that continue one.
    continuing = np.flatnonzero(view & 0xC0 == 0x80) if not data.isascii() else np.zeros(0, np.int64)
    starts, stops = starts - np.searchsorted(continuing, starts), stops - np.searchsorted(continuing, stops)
    places = np.minimum(starts[:, None] + bounds, stops[:, None]).ravel()
    if len(continuing):
        places += np.searchsorted(continuing - np.arange(len(continuing)), places, "right")
    offsets = pa.py_buffer(np.append(places, len(data)).astype(np.int32))
    cells = pc.ascii_trim(pa.StringArray.from_buffers(len(places), offsets, pa.py_buffer(data)), _PADDING + "\f")
    is_empty, indexes = (np.diff(bytes_of(cells)[0]) == 0).reshape(count, -1), np.arange(count) * len(bounds)
    columns = [cells.take(pa.array(indexes + place, mask=is_empty[:, place])) for place in range(len(bounds))]
    return columns, stops - starts, undecodable
