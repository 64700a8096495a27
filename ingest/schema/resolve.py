"""Decides each column's type from what the stream holds, what the config declares and what a file has shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from ingest.schema import evidence as kind
from ingest.schema.codes import names_version
from ingest.schema.conventions import Conventions, Doubt, order_of
from ingest.schema.evidence import NOTHING, Evidence, holds_moments, holds_numbers, same_digits
from ingest.schema.fields import FieldRules
from ingest.schema.habits import with_waiting
from ingest.schema.hashing import key_mark
from ingest.schema.model import (
    EPOCH_DIGITS,
    MAX_PRECISION,
    UTC_TIMESTAMP,
    Column,
    by_key,
    column_key,
    decimal_digits,
    declared_type,
    nested_type,
)
from ingest.schema.names import snake_names, unique_names

if TYPE_CHECKING:
    from ingest.core.settings import ColumnRule, StreamSettings

NUMBER_FAMILIES = ("integer", "float", "decimal")
MOMENT_FAMILIES = ("date", "timestamp")


class Target(Struct, frozen=True):
    """A column, and how to read one file's values into it."""

    column: Column
    mark: str | None = None
    order: str | None = None
    declared: bool = False
    children: Mapping[str, Target] = field(default_factory=dict)  # by the name in the file; a list's is "item"
    doubt: Doubt | None = None
    is_borrowed: bool = False  # other files have settled its mark or order

    @classmethod
    def for_stored(cls, column: Column, written: Column) -> Target:
        """For values that are in the lake already."""
        later = by_key(column.fields)
        children = {
            child.name: cls.for_stored(later[key], child)
            for key, child in by_key(written.fields).items()
            if key in later
        }
        return cls(column, column.decimal, column.order, children=children)

    def serves(self, later: Target, evidence: Evidence) -> bool:
        """Whether values that were read this way are what `later` would have made of them."""
        if (self.column.name, self.column.type) != (later.column.name, later.column.type):
            return False
        kinds, family = evidence.kinds, self.column.family
        if family in NUMBER_FAMILIES and kinds & kind.EITHER_MARK:
            return self.mark == later.mark
        if family in NUMBER_FAMILIES and kinds & (kind.POINT | kind.COMMA):
            return (self.mark or ".") == (later.mark or ".")
        if family in MOMENT_FAMILIES and kinds & (kind.ORDERED | kind.YEAR_FIRST_TOO):
            return (self.order, self.doubt) == (later.order, later.doubt)
        if family == "text" and kinds & kind.BYTES:
            return self.column.decodes == later.column.decodes
        inner = {"item": evidence.item or NOTHING} if family == "list" else evidence.fields
        return all(
            name in self.children
            and self.children[name].column.name == child.column.name
            and self.children[name].serves(child, inner.get(name, NOTHING))
            for name, child in later.children.items()
        )

    def leads_to(self, later: Target, evidence: Evidence) -> bool:
        """Whether values that were read this way are right for `later`, if need be after widening."""
        if self.column.name != later.column.name:
            return False
        if not evidence.kinds:
            return self.column.unsettled or self.column.type == later.column.type
        widens = (self.column.type, later.column.type) in (("integer", "float"), ("date", "timestamp"))
        if widens and not evidence.kinds & (kind.BIG | kind.FRACTION):
            return Target(later.column, self.mark, self.order, doubt=self.doubt).serves(later, evidence)
        return self.serves(later, evidence)


class Resolver:
    """Types the columns of one file. `year` is that of its own date."""

    def __init__(
        self,
        settings: StreamSettings,
        fields: FieldRules,
        conventions: Conventions,
        year: int,
        *,
        keeps_text: bool,
        is_last: bool,
    ) -> None:
        self._fields, self._is_last = fields, is_last
        self._is_snake_case = settings.destination.is_snake_case and is_last
        self._hash_key = settings.destination.hash_key or ""
        self._parse, self._zone = settings.parse, settings.timezone
        self._conventions, self._year, self._keeps_text = conventions, year, keeps_text

    def target(
        self,
        base: Column,
        found: Evidence,
        rule: ColumnRule | None = None,
        *,
        dated: bool = False,
        above: str = "",
        place: str = "",
    ) -> Target:
        """`base` is the stored column, or an unsettled one with the name that a new one gets."""
        target = self._typed(base, found, rule, dated, above + base.key, place or base.spelling)
        hashed = key_mark(self._hash_key) if rule and rule.hash else ""
        if not (base.source or base.written or hashed):
            return target
        column = replace(target.column, source=base.source, written=base.written, hashed=hashed)
        column = replace(column, has_own_dots=base.has_own_dots)
        return replace(target, column=column)

    def _typed(
        self, base: Column, found: Evidence, rule: ColumnRule | None, dated: bool, path: str, place: str
    ) -> Target:
        kinds = found.kinds | (base.seen if base.unsettled else 0)
        is_epoch = bool(rule and rule.format in EPOCH_DIGITS)
        date_format = None if is_epoch else (rule and rule.format) or self._parse.date_format
        mark = self._conventions.mark(path, base, found, self._parse.decimal)
        order = self._conventions.order(path, base, found, order_of(date_format))
        declared = declared_type(rule)
        if declared and declared != "timestamp":
            type_name: str | None = declared
        elif not base.unsettled:
            type_name = _widened(base, found, mark.value)
        elif is_epoch:
            type_name = UTC_TIMESTAMP
        elif declared or dated or (rule and rule.format):
            type_name = _moment_type(kinds, "timestamp" if declared else "date")
        elif self._keeps_text or (kinds & (kind.POINT | kind.POINT_OR_GROUP) and names_version(base.spelling)):
            type_name = "text"
        else:
            # A format with the year first gives no order, and yet reads all that waited for it.
            is_formatted = (
                order.doubt == "year" and not found.kinds & kind.YEAR_FIRST_TOO and _is_year_first(date_format)
            )
            type_name = (
                _moment_type(kinds, "date")
                if is_formatted and holds_moments(kinds)
                else _inferred(kinds, found, mark.value, order.value)
            )
        if type_name in ("struct", "list"):
            return self._nested(base, type_name, found, path, place)
        column, is_borrowed = Column(base.name, type_name or "text"), False
        if column.family in NUMBER_FAMILIES or (type_name is None and holds_numbers(kinds)):
            self._conventions.note_numbers(path, found.kinds)
        elif (column.family in MOMENT_FAMILIES or type_name is None) and not order_of(date_format):
            self._conventions.note_dates(path, found.kinds, found.spread)
        if type_name is None:
            return Target(self._waiting(base, found), doubt=order.doubt)
        if column.family in NUMBER_FAMILIES:
            column, is_borrowed = _number_column(column, base, found, mark.value, bool(declared)), mark.is_borrowed
        elif column.family in MOMENT_FAMILIES:
            is_borrowed = order.is_borrowed
            column = replace(
                column,
                seen=(base.seen | kinds) & kind.TIME,
                order=base.order or (order.value if kinds & (kind.ORDERED | kind.SAME_IN_BOTH) else None),
                format=date_format if base.unsettled and base.seen & kind.LOCAL else base.format,
                zone=base.zone or (self._zone if type_name == UTC_TIMESTAMP else None),
                year=base.year,
            )
        elif type_name == "text":
            column = replace(column, decodes=_decodes(base, kinds, rule))
        return Target(column, mark.value, order.value, bool(declared), doubt=order.doubt, is_borrowed=is_borrowed)

    def _waiting(self, base: Column, found: Evidence) -> Column:
        """The column as text, until a file shows its type."""
        return replace(
            base,
            seen=base.seen | found.kinds,
            waiting=with_waiting(base.waiting, self._conventions.tag) if found.kinds & kind.BY_HABIT else base.waiting,
            year=base.year or (self._year if found.kinds & kind.SHORT_YEAR else 0),
        )

    def _nested(self, base: Column, family: str, found: Evidence, path: str, place: str) -> Target:
        if family == "list":
            item = self.target(
                base.fields[0] if base.fields else _blank("item"), found.item or NOTHING, above=path + ".", place=place
            )
            return Target(
                Column(base.name, nested_type(family, [item.column]), (item.column,)), children={"item": item}
            )
        fields, children = by_key(base.fields), {}
        written = [name.strip() or f"column_{place}" for place, name in enumerate(found.fields, 1)]
        names = unique_names(written, known=(column.spelling for column in base.fields))
        new = [name for name in names if column_key(name) not in fields]
        if self._is_snake_case:
            taken = {column_key(column.name) for column in base.fields}
            fields |= by_key(map(_blank, snake_names(new, taken), new))
        else:
            fields |= by_key(map(_blank, new))
        for (source, evidence), key in zip(found.fields.items(), map(column_key, names), strict=True):
            inside = f"{place}.{source}"
            dated = self._is_last and self._fields.is_dated(inside)
            children[source] = self.target(
                fields[key], evidence, self._fields.rule_at(inside), dated=dated, above=path + ".", place=inside
            )
            fields[key] = children[source].column
        inner = tuple(fields.values())
        return Target(Column(base.name, nested_type(family, inner), inner), children=children)


def _blank(name: str, source: str = "") -> Column:
    return Column(name, "text", unsettled=True, source=source)


def _is_year_first(date_format: str | None) -> bool:
    return (date_format or "").startswith("%y")


def _decodes(base: Column, kinds: int, rule: ColumnRule | None) -> bool:
    if base.type == "text" and not base.unsettled:
        return base.decodes
    return rule.binary == "text" if rule and rule.binary else not kinds & kind.UNPRINTABLE


def _number_column(column: Column, base: Column, found: Evidence, mark: str | None, is_declared: bool) -> Column:
    kinds, is_integer = found.kinds | (base.seen if base.unsettled else 0), column.type == "integer"
    is_first = base.unsettled and not base.seen & ~kind.MISSING
    digits = same_digits(0 if is_first else base.digits or kind.UNEVEN, found.digits)
    return replace(
        column,
        seen=(base.seen | (kinds if is_integer else 0)) & kind.BIG,
        decimal=base.decimal or (mark if kinds & (kind.MARKS | kind.EITHER_MARK) else None),
        whole=max(base.whole, found.whole, 1) if column.family == "decimal" and not is_declared else 0,
        digits=max(digits, 0) if is_integer and not is_declared else 0,
    )


def _has_fractions(kinds: int, mark: str | None) -> bool:
    doubtful = {".": kind.POINT_OR_GROUP, ",": kind.COMMA_OR_GROUP, None: 0}[mark]
    return bool(kinds & (kind.FRACTION | kind.INFINITE | doubtful))


def _moment_type(kinds: int, otherwise: str) -> str:
    return "timestamp" if kinds & kind.TIME else UTC_TIMESTAMP if kinds & kind.ZONED else otherwise


def _inferred(kinds: int, found: Evidence, mark: str | None, order: str | None) -> str | None:
    """The type of a column that has none yet, or None while that is still open."""
    values = kinds & ~kind.MISSING
    if not values or (kinds == kind.STRUCT and not found.fields):
        return None
    if kinds & kind.NESTED:
        return {kind.STRUCT: "struct", kind.LIST: "list"}.get(kinds, "text")
    if values == kind.BOOLEAN:
        return "boolean"
    if holds_moments(kinds):
        is_torn = kinds & kind.DAY_FIRST and kinds & kind.MONTH_FIRST and not order
        if is_torn or (kinds & kind.TIME and kinds & kind.ZONED):
            return "text"
        return None if kinds & (kind.ORDERED | kind.SAME_IN_BOTH) and not order else _moment_type(kinds, "date")
    if not holds_numbers(kinds) or kinds & kind.SYMBOL or (kinds & kind.POINT and kinds & kind.COMMA):
        return "text"
    if kinds & kind.EITHER_MARK and not mark:
        # Once it is text, a stored 1.204 could not be told from one that was written so.
        return "text" if kinds & kind.NATIVE else None
    if not _has_fractions(kinds, mark):
        return "integer"
    if not kinds & (kind.BIG | kind.LONG | kind.DECIMAL):
        return "float"
    scale = max(found.scale, 3 if _has_fractions(kinds & kind.EITHER_MARK, mark) else 0)
    if kinds & kind.INFINITE or found.whole + scale > MAX_PRECISION:
        return "text"
    is_stored = values == kind.DECIMAL | kind.FRACTION
    return f"decimal({found.whole + scale if is_stored else MAX_PRECISION},{scale})"


def _widened(known: Column, found: Evidence, mark: str | None) -> str:
    kinds = found.kinds
    if known.type == "integer" and kinds & kind.CODE and known.digits and known.digits == found.digits:
        return "text"
    if known.type == "integer" and _has_fractions(kinds, mark) and not known.seen & kind.BIG:
        return "float"
    if known.type in MOMENT_FAMILIES and not known.seen & kind.TIME:
        return _moment_type(kinds, known.type)
    if digits := decimal_digits(known.type):
        whole, scale = max(known.whole, found.whole), max(digits[1], found.scale)
        if (
            known.whole
            and (found.whole > digits[0] - digits[1] or scale > digits[1])
            and whole + scale <= MAX_PRECISION
        ):
            return f"decimal({max(digits[0], whole + scale)},{scale})"
    return known.family if known.fields else known.type
