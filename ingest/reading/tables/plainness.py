"""Tells of each piece of a joined table whether its rows would all be plain data, were it a table of its own.

A row can be a total or a note in its own piece, and data among the others. Each test here errs towards doubt.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.formats.grids import FIGURE
from ingest.reading.tables.roles import VOTING_ROWS
from ingest.reading.tables.scanning import ColumnScan
from ingest.reading.tables.words import CURRENCY, SUMMARIES, TOTALS
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector, flags, shapes_of
from ingest.schema.cells import ColumnCells
from ingest.schema.spelling import LONGEST, spelling_of
from ingest.schema.text_cells import TextCells

_LABEL = rf"(?i)^[ *]*(?:{'|'.join(sorted(SUMMARIES))})[ *:]*$|[:：]\s*$|^(?:# |##|//)"
_HAS_TOTALS_WORD = rf"(?i){'|'.join(sorted(TOTALS))}"
_OUTLINE_LEVELS = 3  # rows at a table's top, each of which may sum some of those below it


def plain_pieces(blocks: Sequence[Mapping[str, ColumnCells]], counts: list[int], settled: Container[str]) -> list[bool]:
    """`blocks` hold the pieces' rows, `counts` to each. The columns in `settled` have had their type before."""
    columns = [_Column(key, [cast(TextCells, block[key]) for block in blocks]) for key in blocks[0]]
    # A figure in every row keeps it from being a header, a title or a footnote.
    if not any(column.is_solid for column in columns):
        return [False] * len(counts)
    pieces = _Pieces(columns, counts, settled)
    is_doubtful = pieces.with_words() | pieces.with_mixed_columns()
    for piece in np.flatnonzero(pieces.with_blanks & ~is_doubtful).tolist():
        is_doubtful[piece] = pieces.may_hide_total(piece)
    return cast(list[bool], (~is_doubtful).tolist())


class _Column:
    def __init__(self, key: str, blocks: list[TextCells]) -> None:
        self.key, self._blocks = key, blocks
        self.values = pa.concat_arrays([cells.values for cells in blocks]) if blocks[1:] else blocks[0].values
        self.kinds = int(np.bitwise_or.reduce([cells.evidence().kinds for cells in blocks]))
        self.is_text, self.scan = bool(self.kinds & kind.TEXT), ColumnScan(self.values)

    @property
    def is_solid(self) -> bool:
        has_others = self.values.null_count or self.kinds & (kind.TEXT | kind.MISSING | kind.BOOLEAN)
        return bool(self.kinds & FIGURE) and not has_others

    @cached_property
    def blanks(self) -> Vector:
        may_have = self.values.null_count or self.kinds & (kind.TEXT | kind.MISSING)
        return self.scan.blanks() if may_have else np.zeros(len(self.values), bool)

    def figures(self) -> Vector:
        """Both readings of each row's number, or NaN."""
        return self._by_row(lambda cells: cells.figures(among_text=True) or np.full((2, len(cells.values)), np.nan))

    def kinds_by_row(self) -> Vector:
        return self._by_row(lambda cells: cells.survey.kinds)

    def matching(self, pattern: str, rows: Vector) -> Vector:
        return rows[flags(pc.match_substring_regex(self.values.take(rows), pattern))]

    def has_figures(self, rows: Vector) -> bool:
        shapes = shapes_of(self.values.take(rows))[1]
        return any(spelling_of(shape).kinds & FIGURE for shape in shapes if len(shape) <= LONGEST)

    def _by_row(self, of_block: Callable[[TextCells], Vector | tuple[Vector, Vector]]) -> Vector:
        return np.concatenate(list(map(of_block, self._blocks)), axis=-1)


class _Pieces:
    """Methods named `with_` give a flag for each piece."""

    def __init__(self, columns: list[_Column], counts: list[int], settled: Container[str]) -> None:
        self._columns, self._settled = columns, settled
        self._texts = [column for column in columns if column.is_text]
        self._ends = np.cumsum(counts)
        self._starts = self._ends - counts
        self._has_blank = np.logical_or.reduce([column.blanks for column in columns])
        self.with_blanks = self._having(np.flatnonzero(self._has_blank))
        places = np.arange(self._ends[-1]) - self._starts.repeat(counts)
        self._opening = np.flatnonzero(places < VOTING_ROWS)
        # Columns of text may be columns of figures in a piece. Without a blank or a notice, that matters only if all
        # but one of the piece's values are figures.
        telling = np.flatnonzero(places < np.where(self.with_blanks, VOTING_ROWS, 2).repeat(counts))
        self._mixed = [one for one in self._texts if one.has_figures(telling if one.key in settled else self._opening)]

    def _having(self, rows: Vector) -> Vector:
        found = np.zeros(len(self._ends), bool)
        found[self._ends.searchsorted(rows, "right")] = True
        return found

    def with_words(self) -> Vector:
        """A totals word, a label at either end, or a last row that starts blank, which may get a notice."""
        first, last_rows = self._columns[0], self._ends - 1
        rows = [column.scan.totals_words() for column in self._texts]
        rows += [column.scan.remarks() for column in self._mixed]
        rows += [first.matching(_LABEL, np.concatenate((self._opening, last_rows)))] if first.is_text else []
        return self._having(np.concatenate([*rows, last_rows[first.blanks[last_rows]]]))

    def with_mixed_columns(self) -> Vector:
        """Notices tell of words among the figures of a new column, and of figures that have to stay text."""
        found = np.zeros(len(self._ends), bool)
        for column in self._mixed:
            shown = np.bitwise_or.reduceat(column.kinds_by_row(), self._starts)
            has_words, has_figures = shown & kind.TEXT > 0, shown & FIGURE > 0
            found |= has_figures & (column.key not in self._settled) & has_words
            found |= has_figures & (shown & (kind.SYMBOL | kind.COMMA | kind.MONTH_FIRST) > 0) & ~has_words
        return found

    def may_hide_total(self, piece: int) -> bool:
        """A total without a word lacks a label, and has the sums of the rows above or below it."""
        rows = slice(self._starts[piece], self._ends[piece])
        figures, is_measure = self._figures
        return bool(self._with_hints[piece]) or _has_sums(figures[:, :, rows], is_measure, self._has_blank[rows])

    @cached_property
    def _figures(self) -> tuple[Vector, Vector]:
        """By reading, column and row. And for each column, whether a total surely has to add it up."""
        columns = [column for column in self._columns if column.kinds & kind.NUMBER or column in self._mixed]
        figures = np.stack([column.figures() for column in columns] or [np.zeros((2, self._ends[-1]))], axis=1)
        other = kind.TEXT | kind.CODE | kind.SYMBOL | kind.MOMENT | kind.BOOLEAN
        is_measure = [not column.kinds & other for column in columns]
        is_twofold = not np.array_equal(figures[0], figures[1], equal_nan=True)
        return figures[: 1 + is_twofold], np.array(is_measure or [False])

    @cached_property
    def _with_hints(self) -> Vector:
        """Prices that are written as text, a last row without names, or a totals word within a row that has a gap."""
        gaps = [np.flatnonzero(column.blanks) for column in self._columns]
        first_gaps = [rows[np.unique(self._ends.searchsorted(rows, "right"), return_index=True)[1]] for rows in gaps]
        gapped, last_rows = np.unique(np.concatenate(first_gaps)), self._ends - 1
        rows = [column.matching(_HAS_TOTALS_WORD, gapped) for column in self._texts]
        rows += [column.matching(rf"\d(?:{CURRENCY})|(?:{CURRENCY})\W*\d", self._opening) for column in self._texts]
        names = [one for one in self._columns if one.kinds & (kind.TEXT | kind.MOMENT) and one not in self._mixed]
        lacks = [self._has_blank, *(column.blanks for column in names)]
        rows.append(last_rows[np.logical_and.reduce([blanks[last_rows] for blanks in lacks])])
        return self._having(np.concatenate(rows))


def _has_sums(figures: Vector, is_measure: Vector, has_blank: Vector) -> bool:
    """Whether a row with a blank has, in some column, the sum of all rows above it or of some right below it."""
    with np.errstate(all="ignore"):
        values = np.nan_to_num(figures, posinf=0, neginf=0)
        running = values.cumsum(axis=2)
        if (_is_sum(figures[:, :, 1:], running[:, :, :-1], figures[:, :, :1], is_measure) & has_blank[1:]).any():
            return True
        for row in range(min(_OUTLINE_LEVELS, len(has_blank) - 1)):
            if not has_blank[row]:
                break
            own, below = figures[:, :, row : row + 1], running[:, :, row + 1 :] - running[:, :, row : row + 1]
            is_larger = (own[:, :, 0] >= below[:, :, -1]) & (below[:, :, -1] > 0)
            if _is_sum(own, below, figures[:, :, row + 1 : row + 2], is_measure).any() or is_larger[0].sum() > 1:
                return True
    return False


def _is_sum(figures: Vector, sums: Vector, only: Vector, is_measure: Vector) -> Vector:
    """For each of the sums, of which the first covers the `only` row. That has to be repeated in every measure."""
    is_near = (figures != 0) & (abs(sums - figures) <= abs(figures) * 2e-4 + 0.011)
    differs = (abs(figures[:, :, :1] - only) > abs(only) * 1e-9)[:, is_measure].any(axis=1, keepdims=True)
    is_near[:, :, :1] &= ~differs
    found: Vector = is_near.any(axis=(0, 1))
    return found
