"""What each column of a table is for, going by its first rows, and what the whole table shows of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct, field

from ingest.formats.grids import FIGURE, Row
from ingest.reading.tables.words import Word, ends_in_colon, is_priced, names_key, totals_word
from ingest.schema import evidence as kind

ALL_NAMES = -1  # stands for a column that is blank where all the columns of dates and names are
VOTING_ROWS = 50
_VOTING_CELLS = 2000


class TableFacts(Struct):
    """What only a table's end can show. If a verdict rested on something else, the file is read again with these."""

    worded: set[int] = field(default_factory=set)  # columns that began with numbers or dates, but hold text too
    sparse: set[int] = field(default_factory=set)  # columns in which a data row is blank
    has_groups: bool = True  # every group ends in a total
    leading_total: int | None = None  # its line
    outline: int | None = None  # the column in which totals that open their groups are blank
    doubts_are_totals: bool = False  # the grand total leaves out the rows that only looked like subtotals
    revisions: int = 0


def typed_columns(rows: Sequence[Row]) -> list[int]:
    """The columns in which most of these rows hold numbers or dates."""
    votes = Counter[int]()
    for row in rows[:VOTING_ROWS]:
        # Notes and titles have no say, unless they are all there is.
        if row.has_figures or row.filled * 2 > len(row.cells) > 1 or len(rows[0].cells) == 1:
            for place, kinds in enumerate(row.kinds):
                if kinds & FIGURE and not kinds & kind.CODE:
                    votes[place] += 2
                elif kinds & ~kind.MISSING and totals_word(row.cells[place]) < Word.BARE:
                    votes[place] -= 1
    return sorted(place for place, count in votes.items() if count > 0)


class ColumnRoles:
    """A *label* is a date, a name or a key: what a data row has and a total lacks. The other columns hold figures."""

    def __init__(self, names: Sequence[str], opening: Sequence[Row], null_values: Collection[str]) -> None:
        self._null_values, self.width = null_values, len(names)
        opening = opening[: max(_VOTING_CELLS // self.width, 4)]
        rows = [row for row in opening if row.filled >= min(self.width, 2) or row.has_figures]
        rows = [row for row in rows if not ends_in_colon(row.first_cell)]
        rows = [row for row in rows if totals_word(row.first_cell) < Word.BARE]
        # A row with a totals word speaks for the data only if it is fuller than those without.
        is_named = [max(map(totals_word, row.cells)) >= Word.EDGE for row in rows]
        fullest = max((_count_values(row) for row, named in zip(rows, is_named, strict=True) if not named), default=0)
        rows = [row for row, named in zip(rows, is_named, strict=True) if not named or _count_values(row) > fullest]
        self.typed = [place for place in typed_columns(rows) if place < self.width]
        shown = [[row.kinds[place] for row in rows if not self.is_blank(row, place)] for place in range(self.width)]
        self.dates = {place for place in self.typed if any(kinds & kind.MOMENT for kinds in shown[place])}
        numbers = set(self.typed) - self.dates
        usual = {place for place, kinds in enumerate(shown) if kinds and len(kinds) * 3 >= len(rows)}
        self.priced = {
            place
            for place in usual - set(self.typed)
            if all(is_priced(row.cells[place]) for row in rows if not self.is_blank(row, place))
        }
        self.names = usual - numbers - self.priced
        self.keys = {
            place
            for place in numbers & usual
            if (place == 0 or names_key(names[place])) and not any(kinds & kind.FRACTION for kinds in shown[place])
        }
        self.named_keys = {place for place in self.keys if names_key(names[place])}
        self.labels = self.names | self.keys
        self.figures = [place for place, kinds in enumerate(shown) if place in numbers | self.priced or not kinds]

    def is_blank(self, row: Row, place: int) -> bool:
        if place >= len(row.cells):
            return True
        return not row.kinds[place] & ~kind.MISSING or row.cells[place].strip() in self._null_values

    def blanks(self, row: Row) -> set[int]:
        """The labels that the row lacks."""
        blanks = {place for place in self.labels if self.is_blank(row, place)}
        return blanks | {ALL_NAMES} if blanks and blanks >= (self.names or self.keys) else blanks


def _count_values(row: Row) -> int:
    return sum(kinds & ~kind.MISSING > 0 for kinds in row.kinds)
