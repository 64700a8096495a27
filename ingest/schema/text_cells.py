"""A block of one column's values that arrived as text."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector, flags, only, start_of
from ingest.schema.cells import Converted, Fault, Hints, arrow_type, misfit
from ingest.schema.epochs import epoch_times
from ingest.schema.evidence import NOTHING, Evidence
from ingest.schema.numbers import exactly, prints_from_float
from ingest.schema.plain import DAY_MICROS, NAIVE, UTC, Plain, read_plain, read_short_numbers
from ingest.schema.resolve import MOMENT_FAMILIES, NUMBER_FAMILIES, Target
from ingest.schema.spelling import LONGEST, shape_of, spelling_of
from ingest.schema.survey import Survey, has_format

_TRUE = ("true", "t", "yes", "y", "1", "on", "wahr", "ja", "vrai", "oui")
_FALSE = ("false", "f", "no", "n", "0", "off", "falsch", "nein", "faux", "non")
_FEWEST_TO_REPEAT = 1000  # among so many dates, reading each distinct one once pays
_SPELT_FRACTION = kind.POINT | kind.POINT_OR_GROUP
_ORDER_REMEDY = (
    'Set parse.date_format or {column}.format, such as "%d/%m/%Y" or "%m/%d/%Y". '
    "If senders differ in this, give each a stream of its own."
)
_YEAR_REMEDY = 'Set parse.date_format or {column}.format, such as "%y-%m-%d", "%d-%m-%y" or "%m-%d-%y".'
_CODE_REMEDY = (
    'If the column holds numbers, set {{column}}.type = "{}". '
    'If it holds codes, set {{column}}.type = "text" and run with --reload.'
)
_doubt = partial(Fault, fails_file=True, is_unsettled=True)


class TextCells:
    """`native` marks the values that were stored as numbers, dates or booleans, whose text is canonical.

    `plain` is what `read_plain` makes of the values, if that is known.
    """

    def __init__(
        self, values: pa.Array, hints: Hints, native: Vector | None = None, plain: Plain | None = None
    ) -> None:
        given = values
        if hints.null_values:
            listed = pa.array(hints.null_values, pa.string())
            is_listed = pc.or_(pc.is_in(values, listed), pc.is_in(pc.utf8_trim_whitespace(values), listed))
            values = only(values, ~flags(is_listed))
        times = epoch_times(values, hints.epoch) if hints.epoch else None
        if times is not None and times.null_count > values.null_count:
            values, times = pc.coalesce(times.cast(pa.string()), values), None
        self.values, self._hints = values, hints
        self._native = native if native is not None and native.any() else None
        self._survey: Survey | None = None
        self._evidence: Evidence | None = None
        self._distinct: tuple[TextCells, pa.Array] | None = None  # and each value's place among them
        self.plain = self._read_plain(plain if values is given else None) if times is None else Plain(times, kind.ZONED)

    def _read_plain(self, plain: Plain | None) -> Plain | None:
        hints = self._hints
        if hints.infers == "none" and hints.is_open and self._native is None:
            return None
        plain = plain or read_plain(self.values)
        if plain is None or (hints.formats and has_format(self._first_shape(), hints)):
            return None
        if plain.kinds & kind.MOMENT:
            return plain
        if hints.count_digits or hints.loose_dates or (hints.is_code and plain.kinds & _SPELT_FRACTION):
            return None
        if self._native is None:
            return plain if hints.infers == "all" or not hints.is_open else None
        if (flags(self.values.is_valid()) > self._native).any():
            return None
        stored = kind.FRACTION | kind.NATIVE if plain.kinds & _SPELT_FRACTION else 0
        return plain._replace(kinds=plain.kinds & ~_SPELT_FRACTION | stored)

    def _first_shape(self) -> str:
        first = self.values[0] if self.values[0].is_valid else self.values.drop_null()[0]
        return shape_of(start_of(first, 4 * (LONGEST + 1))[: LONGEST + 1])

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = Survey(self.values, self._native, self._hints)
        return self._survey

    def evidence(self) -> Evidence:
        if self._evidence is None:
            self._evidence = self._examine()
        return self._evidence

    def _examine(self) -> Evidence:
        hints = self._hints
        if self.plain:
            return Evidence(self.plain.kinds, 19 if self.plain.kinds & kind.BIG else 0, digits=self.plain.digits)
        if self.values.null_count == len(self.values):
            return NOTHING
        first = self._first_shape()
        if len(self.values) >= _FEWEST_TO_REPEAT and self._native is None and spelling_of(first).kinds & kind.DATE:
            encoded = self.values.dictionary_encode()
            if len(encoded.dictionary) < len(self.values) // 2:
                self._distinct = TextCells(encoded.dictionary, hints), encoded.indices
                return self._distinct[0].evidence()
        if hints.is_open:
            is_stored_text = hints.infers == "none" and self._native is None
            is_text = spelling_of(first).kinds == kind.TEXT and not has_format(first, hints)
            if is_stored_text or is_text or self.survey.has_text():
                return Evidence(kind.TEXT)
        return self.survey.evidence()

    def figures(self, *, among_text: bool = False) -> tuple[Vector, Vector] | None:
        """The numbers, with NaN for other values: once if `1.204` has a decimal point, once if it has none."""
        kinds = self.evidence().kinds
        if among_text and kinds == kind.TEXT:
            kinds = self.survey.evidence().kinds
        if not kinds & kind.NUMBER:
            return None
        mark = "," if kinds & kind.COMMA else "."
        numbers = self.plain.values if self.plain else self.survey.floats(mark)
        figures = numbers.to_numpy(zero_copy_only=False)
        if not kinds & kind.EITHER_MARK or kinds & (kind.POINT | kind.COMMA):
            return figures, figures
        rows = self.survey.kinds
        return figures, figures * np.where(
            rows & kind.POINT_OR_GROUP, 1e3, np.where(rows & kind.COMMA_OR_GROUP, 1e-3, 1)
        )

    def convert(self, target: Target) -> Converted:
        if target.column.type == "text":
            return Converted(self.values)
        to, family = arrow_type(target.column), target.column.family
        if self.values.null_count == len(self.values):
            return Converted(pa.nulls(len(self.values), to))
        if self.plain and (values := self._from_plain(self.plain, target, to)) is not None:
            return Converted(values)
        if self._distinct:
            few = self._distinct[0].convert(target)
            if few.misfits is None and not few.placeholders:
                return Converted(few.values.take(self._distinct[1]))
        if family in NUMBER_FAMILIES:
            values = self._numbers(target, to)
        elif family in MOMENT_FAMILIES:
            values = self._moments(target, to)
        elif family == "boolean":
            words = pc.utf8_lower(pc.utf8_trim_whitespace(self.values))
            true, false = (pc.is_in(words, pa.array(side if target.declared else side[:1])) for side in (_TRUE, _FALSE))
            values = only(true, flags(pc.or_(true, false)))
        else:
            # An object without keys is stored as text until its column has fields.
            is_empty = flags(pc.equal(self.values, "{}")) & (family == "struct")
            values = pa.array([{} if empty else None for empty in is_empty], to)
        if values.null_count == self.values.null_count:
            return Converted(values)
        kinds = self.survey.kinds
        misfits = flags(values.is_null()) & (kinds & ~kind.MISSING > 0)
        placeholders = int(np.count_nonzero(kinds == kind.PLACEHOLDER))
        return Converted(values, misfits if misfits.any() else None, lambda row: self._fault(target, row), placeholders)

    def _from_plain(self, plain: Plain, target: Target, to: pa.DataType) -> pa.Array | None:
        kinds = plain.kinds
        if (kinds & kind.POINT_OR_GROUP and target.mark != ".") or (kinds & kind.POINT and target.mark == ","):
            return None
        if plain.values.type == to:
            return plain.values
        if (to == pa.float64() and kinds == kind.INTEGER) or (to == NAIVE and kinds == kind.DATE):
            return pc.cast(plain.values, to)
        if target.column.family == "decimal" and kinds & kind.NUMBER:
            with suppress(pa.ArrowInvalid):
                return pc.cast(self.values, to)
        return None

    def _numbers(self, target: Target, to: pa.DataType) -> pa.Array:
        survey, mark = self.survey, target.mark or "."
        refused = (0 if target.mark else kind.EITHER_MARK) | (0 if target.declared else kind.CODE | kind.SYMBOL)
        fits = survey.kinds & refused == 0
        if target.column.type != "float":
            return exactly(only(survey.numbers(mark), fits), to, is_tame=survey.is_tame)
        long = np.flatnonzero(fits & (survey.kinds & (kind.LONG | kind.BIG) > 0))
        for row, number in zip(long, survey.numbers(mark).take(long).to_pylist(), strict=True):
            fits[row] = number is not None and prints_from_float(number)
        return only(survey.floats(mark), fits)

    def _moments(self, target: Target, to: pa.DataType) -> pa.Array:
        found = self.survey.moments
        if found is None:
            return pa.nulls(len(self.values), to)
        micros = found.month_first if target.order == "mdy" else found.day_first
        wrong = {"dmy": kind.MONTH_FIRST, "mdy": kind.DAY_FIRST, None: kind.ORDERED}[target.order]
        wrong |= kind.YEAR_FIRST_TOO if target.doubt == "year" else 0
        allowed = kind.DATE | kind.COMPACT | (kind.ZONED if to == UTC else kind.TIME)
        fits = (found.kinds & allowed > 0) & (found.kinds & wrong == 0)
        if target.column.type == "date":
            days, rest = np.divmod(micros, DAY_MICROS)
            return pa.array(days.astype(np.int32), to, mask=~(fits & (rest == 0)))
        values = pa.array(micros, to, mask=~fits)
        is_date = fits & (found.kinds & kind.ZONED == 0)
        if to == UTC and target.column.zone not in (None, "UTC") and is_date.any():
            local = pc.assume_timezone(
                values.view(NAIVE), target.column.zone, ambiguous="earliest", nonexistent="latest"
            )
            return pc.if_else(is_date, local.cast(UTC), values)
        return values

    def _fault(self, target: Target, row: int) -> Fault:
        kinds, value, family = int(self.survey.kinds[row]), self.values[row].as_py(), target.column.family
        if family in NUMBER_FAMILIES and kinds & kind.EITHER_MARK and not target.mark:
            problem = "nothing settles whether the mark in this number is decimal or separates thousands"
            return _doubt(problem, 'Set parse.decimal to "." or ",".', value)
        if family in NUMBER_FAMILIES and kinds & kind.CODE and not kinds & kind.BIG and not target.declared:
            problem = f"the value is written like a code, but the column's type is {target.column.type}"
            return Fault(problem, _CODE_REMEDY.format(target.column.type), value)
        if family in MOMENT_FAMILIES and kinds & kind.MOMENT and target.doubt == "year":
            return _doubt("nothing settles whether the year comes first or last", _YEAR_REMEDY, value)
        if family in MOMENT_FAMILIES and kinds & kind.ORDERED:
            if target.doubt == "consecutive":
                problem = "the dates are consecutive days only if day and month stand otherwise than in earlier files"
                return _doubt(problem, _ORDER_REMEDY, value)
            if not target.order:
                return _doubt("nothing settles whether the day or the month comes first", _ORDER_REMEDY, value)
            if kinds & (kind.MONTH_FIRST if target.order == "dmy" else kind.DAY_FIRST):
                first = "day" if target.order == "dmy" else "month"
                return _doubt(f"the date contradicts the settled order, {first} first", _ORDER_REMEDY, value)
        if family == "timestamp" and kinds & (kind.ZONED if target.column.type == "timestamp" else kind.TIME):
            remedy = 'Correct the file, or set {column}.type to "text".'
            return Fault("times with and without an offset cannot share a column", remedy, value)
        fault = misfit(target, value)
        if family in MOMENT_FAMILIES:
            return fault._replace(remedy=f"If it is a date, set {{column}}.format. {fault.remedy}")
        return fault


def text_columns(
    columns: Sequence[pa.Array], hints: Sequence[Hints], natives: Sequence[Vector | None]
) -> list[TextCells]:
    """For the columns of one block."""
    plains = read_short_numbers(columns)
    return list(map(TextCells, columns, hints, natives, map(plains.get, range(len(columns)))))
