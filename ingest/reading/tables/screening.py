"""Sorts a batch into the rows that are plainly data and the few that need judging. Runs in any thread."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from ingest.core.settings import ParseSettings
from ingest.formats.grids import FIGURE, Row, RowBatch
from ingest.formats.limits import MAX_FOOTNOTE_ROWS
from ingest.reading.columns.converter import ConvertedBlock
from ingest.reading.tables.layout import Layout
from ingest.reading.tables.notes import NoteRules
from ingest.reading.tables.roles import ALL_NAMES
from ingest.reading.tables.scanning import ColumnScan, blanks_of
from ingest.reading.tables.sums import Figures, Sums
from ingest.reading.tables.words import CURRENCY, Word, names_summary, totals_word
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector, bytes_of, flags
from ingest.schema.cells import Fault, Hints
from ingest.schema.spelling import kinds_of
from ingest.schema.text_cells import TextCells, text_columns

_SEARCHED_COLUMNS = 12
_OPENING_ROWS = 3  # of a second table: a title, a header and a row of data


class ScreenedRows(Struct):
    """The masks and figures go by `rows`."""

    batch: RowBatch
    rows: Vector  # the indexes of those that are not empty, up to the tail
    gaps: Vector  # the empty rows above each
    marked: Vector  # it has a totals word or the wrong width, or looks like the header or a label
    probed: Vector  # it is marked for more than a word, or stands where another table could start
    words: list[tuple[Vector, pa.Array]]  # for each column with totals words: their places and their cells
    blanks: dict[int, Vector]  # by column
    cells: list[TextCells]  # of the rows that are not marked
    figures: Figures
    tail: list[Row] = field(default_factory=list)  # the last rows, which need to know whether they end the file
    trailing: int = 0  # empty rows at the end
    sums: Sums | None = None  # of all rows, if none needs judging
    converted: ConvertedBlock | None = None  # `cells`

    def suspects(self, watched: set[int], names: frozenset[str], start: int = 0) -> Vector:
        """`names` are texts whose totals word means nothing."""
        is_suspect = self.probed.copy()
        for places, texts in self.words:
            is_suspect[places[~flags(pc.is_in(texts, pa.array(names, pa.string())))]] = True
        for column in watched & self.blanks.keys():
            is_suspect |= self.blanks[column]
        return np.flatnonzero(is_suspect[start:]) + start


class RowScreen:
    def __init__(
        self,
        layout: Layout,
        hints: list[Hints],
        parse: ParseSettings,
        notes: NoteRules,
        watched: Callable[[], set[int]],
    ) -> None:
        self._layout, self._roles, self._hints, self._notes, self._watched = layout, layout.roles, hints, notes, watched
        self._footer_rows, self._pads = parse.footer_rows, parse.short_rows == "pad"
        # In a wide table, a total that is named further right has a gap too, and is found by that.
        others = sorted(set(range(len(hints))).difference(self._roles.typed))
        self._searched = {*self._roles.typed, *others[:_SEARCHED_COLUMNS]}
        self.tail_rows = 0 if parse.footer_rows == 0 else MAX_FOOTNOTE_ROWS + (parse.footer_rows or 0)

    def cells(self, batch: RowBatch, rows: Vector | None = None) -> list[TextCells]:
        natives: Sequence[Vector | None] = batch.native or [None] * len(self._hints)
        if rows is None or len(rows) == len(batch):
            return text_columns(batch.columns, self._hints, natives)
        is_run = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
        columns = [column.slice(rows[0], len(rows)) if is_run else column.take(rows) for column in batch.columns]
        return text_columns(columns, self._hints, [None if native is None else native[rows] for native in natives])

    def screen(self, batch: RowBatch) -> ScreenedRows:
        every, watched = self.cells(batch), self._watched()
        scans = {
            place: ColumnScan(column.values)
            for place, column in enumerate(every if self._footer_rows != 0 else ())
            if column.evidence().kinds & kind.TEXT
        }
        words = {
            place: found
            for place, scan in scans.items()
            if place in self._searched and len(found := scan.totals_words())
        }
        is_marked, is_probed, kept, gaps = self._mark(batch, every, scans, words)
        tail = self._tail(batch, kept, watched) if batch.rows is None else []
        held = batch.take(tail)
        for index, row in zip(tail, held, strict=True):
            row.gap = int(gaps[index])
        rows = kept[: len(kept) - len(tail)]
        among = slice(len(rows)) if len(kept) == len(batch) else rows
        marked = is_marked[among]
        cells = every if len(rows) == len(batch) and not marked.any() else self.cells(batch, rows[~marked])
        inner = {place: found[found <= (rows[-1] if len(rows) else -1)] for place, found in words.items()}
        screened = ScreenedRows(
            batch,
            rows,
            gaps[among],
            marked,
            is_probed[among],
            [(np.searchsorted(rows, found), batch.columns[place].take(found)) for place, found in inner.items()],
            {column: mask[among] for column, mask in self._blanks(every, scans, watched).items()},
            cells,
            self._figures(batch, rows, marked, cells),
            held,
            len(batch) - 1 - int(kept[-1]) if len(kept) else len(batch),
        )
        if not len(screened.suspects(watched, frozenset())):
            screened.sums = Sums.between(screened.figures, [0, len(rows)])[0]
        return screened

    def _mark(
        self, batch: RowBatch, cells: list[TextCells], scans: dict[int, ColumnScan], words: dict[int, Vector]
    ) -> tuple[Vector, Vector, Vector, Vector]:
        """Which rows are marked and which probed, the indexes of those that are not empty, and the gap above each."""
        is_marked, is_named = np.zeros((2, len(batch)), bool)
        for index, odd in batch.odd.items():
            is_marked[index] = isinstance(odd, Fault) or not (self._pads and len(odd) < len(cells))
        for found in words.values():
            is_named[found] = True
        for place in scans.keys() & self._roles.typed:
            is_marked[scans[place].remarks()] = True
        kept, gaps = np.arange(len(batch)), np.zeros(len(batch), np.int32)
        if not batch.odd and batch.rows is None and self._roles.typed and self._is_solid(cells):
            if 0 in scans:
                is_marked |= _byte_of(batch.columns[0], kept, -1) == ord(":")
            return is_marked | is_named, is_marked, kept, gaps
        filled = batch.count_filled()
        kept = kept[filled > 0]
        gaps[kept] = np.diff(kept, prepend=-1) - 1
        for index, row in enumerate(batch.rows or ()):
            gaps[index] = row.gap
            is_marked[index] |= row.is_footer
        is_marked[self._maybe_headers(batch)] = True
        is_probed = self._mark_labels(batch, kept, filled[kept] == 1, gaps[kept] > 0, is_marked, is_named)
        return is_marked | is_named, is_marked | is_probed | (batch.rows is not None), kept, gaps

    def _is_solid(self, cells: list[TextCells]) -> bool:
        """Whether a label has a number or date in every row, so that none is empty, a header or a note."""
        for place, column in enumerate(cells):
            kinds = 0 if column.values.null_count else column.evidence().kinds
            if kinds & FIGURE and not kinds & (kind.TEXT | kind.MISSING | kind.BOOLEAN):
                names = [header.cells[place] for header in self._layout.headers if place < len(header.cells)]
                if not any(kinds_of(name) & FIGURE for name in names):
                    return True
        return False

    def _blanks(self, cells: list[TextCells], scans: dict[int, ColumnScan], watched: set[int]) -> dict[int, Vector]:
        if self._footer_rows == 0:
            return {}
        names = self._roles.names or self._roles.keys

        def may_have(place: int) -> bool:
            return bool(cells[place].values.null_count or cells[place].evidence().kinds & (kind.TEXT | kind.MISSING))

        places = set(filter(may_have, watched - {ALL_NAMES}))
        blanks = {place: scans[place].blanks() for place in places & self._searched & scans.keys()}
        blanks |= blanks_of({place: cells[place].values for place in places - blanks.keys()})

        def add(place: int) -> bool:
            if place not in blanks and may_have(place):
                blanks[place] = (scans.get(place) or ColumnScan(cells[place].values)).blanks()
            return place in blanks and bool(blanks[place].any())

        if ALL_NAMES in watched and names and all(map(add, sorted(names, key=lambda place: place not in watched))):
            blanks[ALL_NAMES] = np.logical_and.reduce([blanks[place] for place in names])
        return blanks

    def _figures(self, batch: RowBatch, rows: Vector, marked: Vector, cells: list[TextCells]) -> Figures:
        figures: list[tuple[Vector, Vector] | None] = [None] * len(cells)
        others = self.cells(batch, rows[marked]) if marked.any() else None
        for place in self._roles.figures if self._footer_rows != 0 and len(rows) else ():
            if place in self._roles.priced:
                bare = pc.replace_substring_regex(batch.columns[place].take(rows), CURRENCY, "")
                figures[place] = TextCells(bare, Hints()).figures(among_text=True)
                continue
            figures[place] = plain = cells[place].figures(among_text=place in self._roles.typed)
            if others:
                both = np.full((2, len(rows)), np.nan)
                for mask, readings in ((~marked, plain), (marked, others[place].figures(among_text=True))):
                    both[:, mask] = readings or np.nan
                figures[place] = (both[0], both[1])
        return figures

    def _tail(self, batch: RowBatch, kept: Vector, watched: set[int]) -> list[int]:
        """The footer, the notes and named rows above it, and one more row if that could be a total without a word."""
        start = max(len(kept) - (self._footer_rows or 0), 0)
        while start and len(kept) - start < self.tail_rows:
            row = batch.peek(int(kept[start - 1]))
            is_named = names_summary(row.first_cell) or max(map(totals_word, row.cells)) >= Word.EDGE
            if not (is_named or self._notes.could_close(row)):
                start -= bool(self._roles.blanks(row) & (watched | {ALL_NAMES}))
                break
            start -= 1
        tail: list[int] = kept[start:].tolist()
        return tail

    def _maybe_headers(self, batch: RowBatch) -> list[int]:
        found = []
        for header in self._layout.headers:
            names = [cell.strip().lower() for cell in header.cells[: len(batch.columns)]]
            place = next((place for place, name in enumerate(names) if name), 0)
            texts = pc.utf8_lower(pc.utf8_trim(batch.columns[place], " \t\ufeff"))
            found += np.flatnonzero(flags(pc.is_in(texts, pa.array(filter(None, names), pa.string())))).tolist()
        rows = zip(found, batch.take(found), strict=True)
        return [index for index, row in rows if not row.has_figures or self._layout.is_header(row)]

    def _mark_labels(
        self, batch: RowBatch, kept: Vector, is_lone: Vector, is_apart: Vector, is_marked: Vector, is_named: Vector
    ) -> Vector:
        """Mark the rows that could be labels. Returns those after a gap or a label that could be labels or headers."""
        is_worded, has_digits = np.zeros((2, len(kept)), bool)
        for place in self._roles.typed:
            first = _byte_of(batch.columns[place], kept, 0)
            has_digits |= first - ord("0") < 10
            is_worded |= first > 0
            if place == 0 and self._roles.width > 1:
                is_marked[kept[is_lone & (first > ord("9"))]] = True
        last = _byte_of(batch.columns[0], kept, -1)
        is_marked[kept[(last == ord(":")) | (is_lone & np.isin(last, list(b"-=*_")))]] = True
        # What the first row follows, only the block above knows.
        follows = is_apart | np.append(True, (is_marked | is_named)[kept])[:-1]
        is_probed = np.zeros(len(batch), bool)
        if self._roles.typed or self._layout.is_double_spaced:
            follows |= np.append(False, is_lone & follows)[:-1]
            is_probed[kept[follows & (is_worded | is_lone) & ~has_digits]] = True
        elif self._roles.width > 1:
            places = np.flatnonzero(follows)[:, None] + np.arange(_OPENING_ROWS)
            is_probed[kept[places[places < len(kept)]]] = True
        return is_probed


def _byte_of(values: pa.Array, rows: Vector, place: int) -> Vector:
    """The first (0) or last (-1) byte of each of those values, or 0."""
    offsets, data = bytes_of(values)
    if not len(data):
        return np.zeros(len(rows), np.uint8)
    found: Vector = data.take(offsets[rows - place] + place, mode="clip") * (offsets[rows + 1] > offsets[rows])
    return found
