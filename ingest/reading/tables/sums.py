"""Whether a row's figures are the sums of other rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ingest.formats.grids import Row
from ingest.schema.buffers import Vector, stacks
from ingest.schema.spelling import shape_of, spelling_of

Figures = Sequence[tuple[Vector, Vector] | None]  # by column, under each reading of `1.204`
_GROUPS_KEPT = 1000
_GROUPS_SEARCHED = 20_000  # at first. Each total adds some, so that those that match nothing take linear time.


def _stacked(figures: Figures, start: int, end: int) -> Iterator[tuple[int, list[int], Vector]]:
    """Those rows under a reading, with a line for each of some columns. The second reading only where it differs."""
    for reading in (0, 1):
        columns = {
            place: readings[reading][start:end]
            for place, readings in enumerate(figures)
            if readings and not (reading and readings[0] is readings[1])
        }
        for dtype in {values.dtype for values in columns.values()}:
            for places in stacks([place for place, values in columns.items() if values.dtype == dtype], end - start):
                if len(places) == 1:
                    yield reading, places, columns[places[0]][None]
                else:  # `np.stack` would let go of the GIL for each column
                    joined = b"".join(np.ascontiguousarray(columns[place]).data for place in places)
                    yield reading, places, np.frombuffer(joined, dtype).reshape(len(places), -1)


class SumFit(IntEnum):
    NONE = 0
    ZEROS = 1  # which show nothing
    SUMS = 2
    SURE = 3  # of several rows, and too many digits for a coincidence


class SumMatch(NamedTuple):
    fit: SumFit = SumFit.NONE
    rows: int = 0
    columns: int = 0
    digits: int = 0  # that agree, less the zeros around them
    groups: int = 0  # the closed ones that it covers


class Sums(Struct):
    """Of consecutive rows. Each array has a row for each reading of `1.204`, and an entry for each column."""

    count: int
    total: Vector
    least: Vector
    most: Vector

    @classmethod
    def between(cls, figures: Figures, cuts: Sequence[int]) -> list[Sums]:
        """Of the rows from each cut to the next."""
        counts = np.diff(cuts)
        filled, starts = counts > 0, np.array(cuts[:-1], np.intp)[counts > 0] - cuts[0]
        shape = (len(counts), 2, len(figures))
        total, least, most = np.zeros(shape), np.full(shape, np.nan), np.full(shape, np.nan)
        rows = np.flatnonzero(filled)[:, None]
        with np.errstate(all="ignore"):
            for reading, places, values in _stacked(figures, cuts[0], cuts[-1]) if len(starts) else ():
                added = np.add.reduceat(values, starts, 1, np.float64)
                if np.isnan(added).any():
                    added = np.add.reduceat(np.where(np.isnan(values), 0, values), starts, 1)
                total[rows, reading:, places] = added.T[..., None]
                least[rows, reading:, places] = np.fmin.reduceat(values, starts, 1).T[..., None]
                most[rows, reading:, places] = np.fmax.reduceat(values, starts, 1).T[..., None]
        return list(map(cls, counts.tolist(), total, least, most))

    @classmethod
    def of_nothing(cls, width: int) -> Sums:
        return cls(0, np.zeros((2, width)), *np.full((2, 2, width), np.nan))

    def __add__(self, other: Sums) -> Sums:
        if not self.count or not other.count:
            return self if self.count else other
        with np.errstate(all="ignore"):
            total = self.total + other.total
        return Sums(self.count + other.count, total, np.fmin(self.least, other.least), np.fmax(self.most, other.most))

    def without(self, other: Sums) -> Sums:
        with np.errstate(all="ignore"):
            return Sums(self.count - other.count, self.total - other.total, self.least, self.most)

    def omitting(self, columns: Collection[int]) -> Sums:
        """The figures of one row, less those."""
        least = self.least.copy()
        least[:, list(columns)] = np.nan
        return Sums(self.count, self.total, least, self.most)

    def match(self, row: Row, own: Sums) -> SumMatch:
        """`own` holds the row's figures. Some have to be these sums, and the others rates or counts."""
        if self.count < 1:
            return SumMatch()
        return max(self._match(row, own, reading) for reading in range(1 + (self._is_twofold or own._is_twofold)))

    @property
    def _is_twofold(self) -> bool:
        return bool(self.total[0].tobytes() != self.total[1].tobytes())

    def _match(self, row: Row, own: Sums, reading: int) -> SumMatch:
        sums = zeros = likely = unlikely = digits = 0
        columns = zip(
            row.cells, *(one[reading].tolist() for one in (own.least, self.total, self.least, self.most)), strict=False
        )
        for cell, figure, total, least, most in columns:
            if not math.isfinite(figure) or "%" in cell:
                continue
            if figure == 0 and abs(total) < 1e-6:
                zeros += 1
            elif figure and self._is_near(figure, total, cell):
                sums, digits = sums + 1, digits + len("".join(filter(str.isdigit, cell)).strip("0"))
            elif least <= figure <= most and (figure % 1 or least % 1 or most % 1 or least == most):
                pass  # a rate
            elif least <= figure <= max(most, total):
                likely += (
                    figure * self.count != total
                )  # a balance, or a count of distinct things, unless it is the mean
            else:
                unlikely += 1
        is_sure = self.count > 1 and digits > 2
        has_two_sums = self.count > 1 and sums > 1 and not unlikely  # round ones too, beside a count such as reach
        if sums and (not likely + unlikely or has_two_sums or (is_sure and unlikely < sums)):
            return SumMatch(SumFit.SURE if is_sure else SumFit.SUMS, self.count, sums, digits)
        return SumMatch(SumFit.ZEROS if zeros and not sums + likely + unlikely else SumFit.NONE, self.count)

    def _is_near(self, figure: float, total: float, cell: str) -> bool:
        """Rows that were rounded for display can miss their total in its last digit, if that is a small part of it."""
        missed = abs(figure - total)
        if missed <= abs(total) * 1e-12 or self.count == 1 or missed > max(abs(total) * 1e-4, 0.0101):
            return missed <= abs(total) * 1e-12
        return missed <= math.pow(10, -spelling_of(shape_of(cell)).scale) * math.isqrt(self.count) * 1.001


class RunningSums:
    """The sums between a table's totals rows. A total may cover the last group, the last several, or all."""

    def __init__(self, width: int) -> None:
        self._nothing = self.open = self.all = Sums.of_nothing(width)
        self._groups: list[Sums] = []
        self._searches = _GROUPS_SEARCHED

    def add(self, sums: Sums) -> None:
        self.open, self.all = self.open + sums, self.all + sums

    def match(self, row: Row, own: Sums) -> SumMatch:
        best = self.open.match(row, own)
        # Only a row that comes right after another total can be one of a higher level.
        sums, self._searches = self.open, self._searches + 5
        for taken in range(1, 1 if self.open.count else min(len(self._groups), self._searches) + 1):
            self._searches -= 1
            sums += self._groups[-taken]
            if (sums_match := sums.match(row, own)).fit >= SumFit.SUMS:
                return sums_match._replace(groups=taken)
        return best if best.fit >= SumFit.SUMS or not self._groups else max(best, self.all.match(row, own))

    def close_group(self, match: SumMatch) -> None:
        for _ in range(match.groups):
            self.open += self._groups.pop()
        if self.open.count:
            self._groups, self.open = [*self._groups[-_GROUPS_KEPT:], self.open], self._nothing


class PivotOutline:
    """Checks whether every row with a blank in one column sums the rows below it, as in a pivot table."""

    def __init__(self, column: int, width: int) -> None:
        self.column, self.holds, self.groups = column, True, 0
        self._nothing = self._all = Sums.of_nothing(width)
        self._open: list[tuple[int, Row, Sums, Sums]] = []

    def add(self, sums: Sums) -> None:
        self._open, self._all = (
            [(level, row, own, below + sums) for level, row, own, below in self._open],
            self._all + sums,
        )

    def open_group(self, level: int, row: Row, own: Sums) -> None:
        """`level` is lower for a wider group."""
        self.close_groups(level)
        self._open.append((level, row, own, self._nothing))

    def close_groups(self, level: int = -1) -> None:
        while self._open and self._open[-1][0] >= level:
            _, row, own, below = self._open.pop()
            fit = (below if below.count else self._all).match(row, own).fit
            self.holds, self.groups = (
                self.holds and fit > SumFit.NONE,
                self.groups + (fit >= SumFit.SUMS and below.count > 0),
            )
