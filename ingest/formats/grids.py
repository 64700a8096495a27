"""Cells of text in rows and columns, among which a table has yet to be found: delimited text and sheets alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from ingest.formats.inputs import Content, Locate
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector, bytes_of, flags, start_of
from ingest.schema.cells import Fault
from ingest.schema.model import column_key
from ingest.schema.spelling import kinds_of

T = TypeVar("T")
FIGURE = kind.NUMBER | kind.MOMENT | kind.TRIPLETS
_PEEKED_BYTES = 1 << 16


class Row(Struct, dict=True):
    """One row as Python values, for the few that need a closer look. An empty cell is an empty text."""

    line: int
    text: str
    cells: list[str]
    native: list[bool] | None = None
    fault: Fault | None = None  # its fields could not be told apart
    is_odd: bool = False  # it has the wrong number of fields
    gap: int = 0  # empty rows right above it
    is_cut: bool = False  # it ends the file without a line end
    is_closing: bool = False  # no row that is plainly data follows it
    is_footer: bool = False

    @cached_property
    def first_place(self) -> int:
        return next((place for place, cell in enumerate(self.cells) if cell.strip()), 0)

    @property
    def first_cell(self) -> str:
        return self.cells[self.first_place]

    @cached_property
    def quoted(self) -> list[bool]:
        """Which cells stand in double quotes."""
        quoted, place = [], 0
        for cell in self.cells:
            quoted.append(self.text.startswith('"', place))
            place += len(cell) + 1 + (cell.count('"') + 2) * quoted[-1]
        return quoted

    @cached_property
    def kinds(self) -> list[int]:
        return [kinds_of(cell) for cell in self.cells]

    @cached_property
    def filled(self) -> int:
        return 1 if self.fault else sum(1 for cell in self.cells if cell and not cell.isspace())

    @cached_property
    def has_figures(self) -> bool:
        """Whether a cell holds a number or a date."""
        return any(kinds & FIGURE for kinds in self.kinds)

    @cached_property
    def keys(self) -> list[str]:
        """Its cells as column names, less the blank ones at the end. Joined files leave byte order marks in them."""
        keys = [column_key(cell.lstrip("\ufeff").strip('"')[:300]) for cell in self.cells]
        while keys and not keys[-1]:
            keys.pop()
        return keys

    def words_in(self, places: Sequence[int]) -> int:
        """How many of these columns hold plain text."""
        return sum(self.kinds[place] == kind.TEXT for place in places if place < len(self.cells))


class RowBatch(Struct):
    """Consecutive rows, the empty ones included, with a string array for each column."""

    columns: list[pa.Array]
    locate: Locate
    native: list[Vector] | None = None
    # Rows of the wrong width, with all their cells, and broken ones. `columns` holds them cut or padded.
    odd: dict[int, list[str] | Fault] = field(default_factory=dict)
    rows: Sequence[Row] | None = None  # if it was made of them

    @classmethod
    def of(cls, rows: Sequence[Row], width: int) -> RowBatch:
        natives = [row.native for row in rows if row.native]
        return cls(
            as_columns([row.cells for row in rows], width),
            lambda index: (rows[index].line, rows[index].text),
            list(np.array(natives, bool).T) if natives else None,
            {index: row.fault or row.cells for index, row in enumerate(rows) if row.fault or row.is_odd},
            rows,
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    def count_filled(self) -> Vector:
        filled = np.zeros(len(self), np.int32)
        for column in self.columns:
            offsets, data = bytes_of(column)
            if len(data):
                has_value = offsets[1:] > offsets[:-1]
                first = data.take(offsets[:-1], mode="clip")
                if ((first <= 32) | (first == 0xC2) | (first - 0xE2 < 2)).any():
                    has_value &= ~flags(pc.utf8_is_space(column))
                filled += has_value
        for index, odd in self.odd.items():
            filled[index] = 1 if isinstance(odd, Fault) else sum(1 for cell in odd if cell.strip())
        return filled

    def peek(self, index: int) -> Row:
        """The row without its line and text, which take long to find, and with only the start of a long cell."""
        return self._row(index, 0, "", [start_of(column[index], _PEEKED_BYTES) for column in self.columns])

    def take(self, indexes: Sequence[int]) -> list[Row]:
        if self.rows is not None or not indexes:
            return [self.rows[index] for index in indexes] if self.rows else []
        wanted = pa.array(indexes, pa.int64())
        values = zip(*(column.take(wanted).to_pylist() for column in self.columns), strict=True)
        return [self._row(index, *self.locate(index), cells) for index, cells in zip(indexes, values, strict=True)]

    def _row(self, index: int, line: int, text: str, cells: Sequence[str | None]) -> Row:
        odd = self.odd.get(index)
        native = [bool(column[index]) for column in self.native] if self.native else None
        texts = (odd or [""]) if isinstance(odd, list) else [cell or "" for cell in cells]
        return Row(line, text, texts, native, odd if isinstance(odd, Fault) else None, isinstance(odd, list))


class TableShape(NamedTuple):
    """Where in a grid the table was found."""

    headers: list[Row]
    top: int  # the line of its first row, header or not
    after: int  # the last line that is not of its body; 0 if there is none
    width: int
    fields: tuple[int, ...]  # how many a row may have, the usual number first. Any beyond the width must be empty.
    typed: list[int]  # the columns of numbers or dates


class GridReader(Content, ABC, Generic[T]):
    """The methods are called in this order. `T` is a block of rows that has not been parsed yet."""

    has_widths = True  # whether rows have their own number of fields
    point_by_default = False  # whether `1.204` has a decimal point unless something shows otherwise

    @abstractmethod
    def above(self) -> Iterator[tuple[int, str, str]]:
        """The line, text and reason of each row that is left out before the search starts."""

    @abstractmethod
    def first_rows(self) -> list[Row]:
        """Enough of those that are not empty to find the header among."""

    def drop_margin(self, top: int) -> bool:
        """Drop the columns on the left that are empty from that line on. If there were any, the first rows change."""
        return False

    @abstractmethod
    def blocks(self, shape: TableShape) -> Iterator[T]:
        """The table's body, to the end of the grid."""

    @abstractmethod
    def parse(self, block: T) -> RowBatch:
        """Called from any thread."""


def as_columns(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    return [
        pa.array([(row[place] or None) if place < len(row) else None for row in rows], pa.string())
        for place in range(width)
    ]
