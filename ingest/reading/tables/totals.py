"""Knows a totals row by three signs: a word, the sums, and a gap. docs/reading.md gives the rules."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.formats.grids import Row
from ingest.reading.tables.roles import ALL_NAMES, ColumnRoles, TableFacts
from ingest.reading.tables.sums import PivotOutline, RunningSums, SumFit, SumMatch, Sums
from ingest.reading.tables.words import Word, is_never_a_name, names_balance, names_summary, totals_word
from ingest.schema import evidence as kind

_MOST_UNLABELLED = 200  # data rows without any label, after which they are no longer looked at
_MOST_NAMES = 1000
_BOTH_READINGS = (
    "If it and its like are data, set parse.footer_rows = 0. If they are totals, have them left out of the file, or "
    'begun with "Subtotal"; parse.footer_rows = 1 leaves out the last row alone.'
)


class Signs(NamedTuple):
    word: Word
    gaps: set[int]  # the labels that it lacks and every data row has
    misplaced: set[int]  # where the word stands among dates or numbers
    own_labels: int
    only_figures: bool


class TotalsJudge:
    """Judges rows in source order, on the facts so far. `revised_facts` says at the end whether the verdicts stand."""

    def __init__(self, roles: ColumnRoles, opening: list[Row], facts: TableFacts) -> None:
        self._roles, self._facts = roles, facts
        self._sums = RunningSums(roles.width)
        self._doubted = Sums.of_nothing(roles.width)  # of the data rows that have a sign
        self._unlabelled = 0
        self.names: set[str] = set()  # texts with a totals word that have turned out to be data
        self._last: Signs | None = None  # of the total above, if no data has followed it
        self._first: tuple[Row, Sums, Signs] | None = None  # it can only be checked at the end
        self._fullest = min(opening[:3], key=lambda row: len(roles.blanks(row)), default=None)
        self._outline: PivotOutline | None = None
        self._used_gaps: set[int] = set()
        self._subtotals = self._matches = 0  # rows that are totals only if every group ends in one; all that sum
        self._sure: list[tuple[int, set[int]]] = []  # the line and gaps of the first that are no coincidence
        self._has_proof = self._is_closed = self._leaves_doubts_out = False
        self.doubt: Row | None = None  # the first data row that is very like a total

    @property
    def watched(self) -> set[int]:
        """The columns in which a blank makes a row worth judging. Any thread may ask, since the set only shrinks."""
        outline = self._outline
        watched = self._roles.labels - self._facts.sparse
        watched |= {ALL_NAMES} if self._unlabelled < _MOST_UNLABELLED else set()
        watched |= {outline.column} if outline and outline.holds else set()
        return watched if self._facts.outline is None else watched | {self._facts.outline}

    def rely_on(self, blanks: set[int]) -> None:
        """A verdict has to be reviewed if a data row turns out to lack one of these."""
        self._used_gaps |= blanks - self._facts.sparse

    def add_data(self, sums: Sums) -> None:
        if sums.count:
            self._sums.add(sums)
            self._is_closed, self._last = False, None
            if self._outline and self._outline.holds:
                self._outline.add(sums)

    def is_total(self, row: Row, own: Sums, typed: set[int], *, is_marked: bool, is_bad: bool) -> bool:
        """`typed` are the columns of numbers or dates. A row that is neither a total nor bad is added to the data."""
        if row.line == self._facts.leading_total:
            return True
        blanks = self._roles.blanks(row)
        if not (is_marked or row.is_closing or blanks & self.watched):
            self.add_data(own)
            return False
        signs = self._signs(row, blanks, typed)
        match = self._match(self._sums, row, own, signs)
        is_first = not (self._sums.all.count or self._first or self._facts.leading_total)
        if is_first and not is_bad and (signs.word or signs.gaps) and not self._is_named(row, signs, match):
            if self._facts.doubts_are_totals or self._facts.outline in blanks:
                return True
            self._first = (row, own, signs)
            if names := signs.gaps & self._roles.names:
                self._outline = PivotOutline(max(names), self._roles.width)
        if not self._is_total(row, blanks, signs, match):
            if not is_bad:
                self._take_as_data(row, own, blanks, signs, match)
            return False
        self.rely_on(blanks)
        self._note_grand_total(row, own, match, is_plainly_one=True)
        if match.fit >= SumFit.SUMS:
            self._matches += 1
            self._has_proof |= match.rows > 1 or signs.word > Word.NONE
        self._is_closed |= match.fit > SumFit.NONE
        if match.fit == SumFit.SURE and len(self._sure) < 2 and not self._is_named(row, signs, match):
            self._sure.append((row.line, signs.gaps))
        self._open_group(row, own, blanks, signs)
        self._sums.close_group(match)
        self._last = signs
        return True

    def _signs(self, row: Row, blanks: set[int], typed: set[int]) -> Signs:
        words = {place: word for place, cell in enumerate(row.cells) if (word := totals_word(cell))}
        words = {place: word for place, word in words.items() if row.cells[place] not in self.names}
        for place in typed & set(range(len(row.cells))):
            if row.kinds[place] == kind.TEXT and (names_summary(row.cells[place]) or names_balance(row.cells[place])):
                words[place] = Word.BARE
        # Google Analytics leaves the first cell blank, and puts the word beyond the last column.
        misplaced = typed.union([] if row.cells[0] else [self._roles.width]).intersection(words)
        word = max(
            words.values(), default=Word.INSIDE if row.is_closing and names_summary(row.first_cell) else Word.NONE
        )
        texts = {place for place, kinds in enumerate(row.kinds) if kinds & (kind.TEXT | kind.MOMENT)}
        only_figures = ALL_NAMES in blanks and not texts - self._roles.priced
        own_labels = len(self._roles.labels - blanks - set(words))
        return Signs(word, blanks - self._facts.sparse, misplaced, own_labels, only_figures)

    def _match(self, sums: RunningSums | Sums, row: Row, own: Sums, signs: Signs) -> SumMatch:
        """Without a word, a row with a key of its own is no total, and nor is one with many labels and few digits."""
        if signs.word:
            return sums.match(row, own)
        every, keys = self._sums.all, self._roles.named_keys
        if any(own.most[0, place] == every.most[0, place] + 1 for place in self._roles.keys) or any(
            own.most[0, place] > every.most[0, place] or own.most[0, place] < every.least[0, place] for place in keys
        ):
            return SumMatch()
        match = sums.match(row, own.omitting(keys) if keys else own)
        is_slight = match.digits < 3 and min(match.rows, match.columns) < 2
        is_slight &= signs.own_labels > len(signs.gaps) and not self._matches
        return SumMatch() if is_slight and match.fit > SumFit.ZEROS else match

    def _is_named(self, row: Row, signs: Signs, match: SumMatch) -> bool:
        """Whether the word settles it, wherever the table's other rows stand."""
        gaps, first = len(signs.gaps - {ALL_NAMES}) + len(signs.misplaced), row.first_cell
        has_sums, leads = match.fit >= SumFit.SUMS, totals_word(first)
        if gaps and signs.word:
            is_bare = signs.word == Word.BARE and (signs.own_labels < gaps + 2 or any(map(is_never_a_name, row.cells)))
            is_plain = is_bare or leads >= Word.BARE or has_sums
            # Within a longer text it could be a remark, in a row that has more labels of its own than it lacks.
            is_remark = signs.word == Word.INSIDE and not signs.misplaced
            is_remark |= signs.own_labels >= gaps + (row.is_closing and not row.is_odd)
            return is_plain or not is_remark
        is_dated = any(kinds & kind.MOMENT for kinds in row.kinds)
        if row.is_closing and not is_dated and (leads == Word.LABEL or is_never_a_name(first)):
            return True
        is_empty = (
            row.is_closing
            and totals_word(row.cells[0]) == Word.BARE
            and len(row.cells) > 1
            and not self._sums.all.count
            and not self._roles.labels
        )
        return (has_sums and is_never_a_name(first)) or (is_empty and not any(map(_is_amount, row.cells[1:])))

    def _is_total(self, row: Row, blanks: set[int], signs: Signs, match: SumMatch) -> bool:
        facts, has_sign = self._facts, signs.word >= Word.EDGE or signs.only_figures
        if self._is_named(row, signs, match) or facts.outline in blanks or (facts.doubts_are_totals and has_sign):
            return True
        if self._continues_totals(row, signs):
            return True
        if not (signs.word or signs.gaps) or match.fit == SumFit.NONE:
            return False
        if match.fit == SumFit.ZEROS:
            return self._matches > 0 and facts.has_groups and has_sign
        if signs.gaps and signs.only_figures:
            return True
        if (
            row.is_closing
            and not signs.word
            and len(signs.gaps) == 1
            and not self._matches
            and self._count_own_names(row) > 1
        ):
            self.doubt = row  # such as the payout of a day's takings, with a type and a reference of its own
            return False
        if row.is_closing and (signs.word or match.rows > 1 or self._repeats(row, match)):
            return True
        self._subtotals += facts.has_groups
        return facts.has_groups

    def _continues_totals(self, row: Row, signs: Signs) -> bool:
        """Like `Average` or `,,VAT,6.00` right below a total, or one more `Total: …` at the end."""
        if not self._last or self._last.word < Word.BARE:
            return False
        is_like_last = self._last.word == signs.word == Word.LABEL or is_summary(row)
        return (row.is_closing and is_like_last) or (ALL_NAMES in signs.gaps and row.words_in(self._roles.typed) > 0)

    def _count_own_names(self, row: Row) -> int:
        other, names = self._fullest or row, self._roles.labels - self._roles.dates - self._roles.blanks(row)
        return sum(row.cells[place : place + 1] != other.cells[place : place + 1] for place in names)

    def _repeats(self, row: Row, match: SumMatch) -> bool:
        """Whether it is the table's only row over again, in two figures or more, with some labels left out."""
        only = self._fullest
        if not only or match.columns < 2 or self._sums.all.count > 1 + bool(self._first):
            return False
        labels = self._roles.labels - self._roles.blanks(row)
        return all(row.cells[place : place + 1] == only.cells[place : place + 1] for place in labels)

    def _take_as_data(self, row: Row, own: Sums, blanks: set[int], signs: Signs, match: SumMatch) -> None:
        is_first = self._first is not None and self._first[0] is row
        if (
            signs.only_figures
            and row.is_closing
            and match.fit >= SumFit.SUMS
            and (match.rows > 3 or min(match.rows, match.digits) > 1)
        ):
            raise _two_readings(row.line)
        if signs.only_figures or signs.word >= Word.BARE:
            self._note_grand_total(row, own, match, is_plainly_one=False)
        if match.fit != SumFit.ZEROS and not is_first and not self._facts.sparse >= blanks:
            self._facts.sparse = self._facts.sparse | blanks  # a new set, as other threads read the old one
        if (
            signs.word == Word.BARE
            or (signs.word and signs.gaps)
            or (signs.only_figures and signs.gaps and row.is_closing)
        ):
            self.doubt = self.doubt or row
        if signs.word >= Word.EDGE or signs.only_figures or is_first:
            self._doubted += own
        if signs.word and len(self.names) < _MOST_NAMES:
            self.names.update(cell for cell in row.cells if totals_word(cell) in (Word.INSIDE, Word.EDGE))
        self._unlabelled += ALL_NAMES in blanks
        if self._open_group(row, own, blanks, signs):
            self._sums.add(own)
            self._is_closed, self._last = False, None
        else:
            self.add_data(own)

    def _open_group(self, row: Row, own: Sums, blanks: set[int], signs: Signs) -> bool:
        outline = self._outline
        if not outline or not outline.holds or outline.column not in blanks or signs.word:
            return False
        filled = (place for place in range(min(outline.column, len(row.cells))) if row.kinds[place] & ~kind.MISSING)
        outline.open_group(max(filled, default=-1), row, own)
        return True

    def _note_grand_total(self, row: Row, own: Sums, match: SumMatch, *, is_plainly_one: bool) -> None:
        if row.is_closing and self._doubted.count and match.fit < SumFit.SUMS and self._unlabelled < _MOST_UNLABELLED:
            fit = self._sums.all.without(self._doubted).match(row, own).fit
            self._leaves_doubts_out |= fit >= (SumFit.SUMS if is_plainly_one else SumFit.SURE)

    def _first_is_total(self, row: Row, own: Sums, signs: Signs) -> bool:
        match, gaps = self._match(self._sums.all.without(own), row, own, signs), signs.gaps - self._facts.sparse
        is_summary = signs.only_figures or match.rows > 1 or self._repeats(row, match)
        is_named = totals_word(row.first_cell) >= Word.BARE or (
            names_summary(row.first_cell) and match.fit == SumFit.SURE
        )
        if match.fit >= SumFit.SUMS and (is_named or (gaps and (is_summary or signs.word))):
            return True
        rest = self._sums.all.without(own)
        if gaps and rest.count > 1 and ((own.total[0] >= rest.total[0]) & (rest.total[0] > 0)).sum() > 1:
            self.doubt = row
        if match.fit != SumFit.ZEROS:
            self._facts.sparse = self._facts.sparse | signs.gaps
        return False

    def revised_facts(self) -> TableFacts | None:
        """None if every verdict stands. Raises ContentError if the rows add up like totals, but against the rules."""
        facts = self._facts
        afresh = replace(facts, sparse=set(), has_groups=True)
        if self._outline and facts.outline is None:
            self._outline.close_groups()
            if self._outline.holds and self._outline.groups > 1:
                return replace(afresh, outline=self._outline.column)
        if self._first and self._first_is_total(*self._first):
            return replace(afresh, leading_total=self._first[0].line)
        if self._leaves_doubts_out and not facts.doubts_are_totals:
            return replace(afresh, doubts_are_totals=True)
        lacks_groups = self._subtotals and not (self._is_closed and (self._has_proof or self._matches > 1))
        is_overturned = len(self._sure) > 1 and all(gaps and gaps <= facts.sparse for _, gaps in self._sure)
        if is_overturned or (lacks_groups and self._subtotals > 1 and len(self._sure) > 1):
            raise _two_readings(self._sure[0][0])
        if lacks_groups:
            return replace(afresh, has_groups=False)
        return facts if self._used_gaps & facts.sparse else None


def is_summary(row: Row) -> bool:
    """Like `Average,15` or `Share of total,40%`."""
    figures = [cell for cell, kinds in zip(row.cells, row.kinds, strict=True) if kinds & kind.NUMBER]
    is_share = totals_word(row.first_cell) > Word.NONE and bool(figures) and all("%" in cell for cell in figures)
    return is_share or names_summary(row.first_cell)


def _is_amount(cell: str) -> bool:
    return any(digit in cell for digit in "123456789")


def _two_readings(line: int) -> ContentError:
    problem = "this row holds the sums of the rows above it, but other rows of its shape are data"
    return ContentError(problem, line=line, remedy=_BOTH_READINGS)
