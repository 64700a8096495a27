"""Says how the table's columns have drifted, and where a column's type or values may not be what was meant."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence

from ingest.core.notices import Notice
from ingest.core.toml_keys import toml_key
from ingest.reading.columns.converter import Converter
from ingest.schema import evidence as kind
from ingest.schema.codes import names_code
from ingest.schema.evidence import NOTHING, holds_numbers
from ingest.schema.model import Schema, by_key, changes
from ingest.schema.resolve import NUMBER_FAMILIES, Target

_MOST_LISTED = 20
# Those that can be told for each of several files that were read as one.
SHARED_NOTICES = (
    *("columns_missing", "unmatched_rule", "placeholders", "kept_as_text"),
    *("borrowed_decimal_mark", "borrowed_date_order"),
)


def column_notices(converters: Sequence[Converter]) -> list[Notice]:
    """The first converter is the one into the lake."""
    notices = list(_changed(converters[0]))
    for converter in reversed(converters):
        notices += [*_lacking(converter), *_borrowed(converter), *_types(converter)]
    return list(dict.fromkeys(notices))


def unstored_matches(converters: Sequence[Converter]) -> set[str]:
    """The `columns.` keys that this file has had a column for, though the table has none."""
    return {name for converter in converters for name in converter.columns.matched if not _is_stored(name, converters)}


def _is_stored(name: str, converters: Sequence[Converter]) -> bool:
    return any((one.latest.schema if one.latest else Schema(one.known)).path(name) for one in converters)


def unmatched_notices(converters: Sequence[Converter], matched: Container[str]) -> list[Notice]:
    """A misspelt `drop` or `hash` would let in what it was to keep out."""
    names = converters[0].columns.settings.columns if converters[0].latest else ()
    keys = [toml_key("columns", name) for name in names if name not in matched and not _is_stored(name, converters)]
    text = f"No file so far has had a column for {_listed(keys)}. Check the spelling against the files."
    return [Notice("unmatched_rule", text)] if keys else []


def _listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _changed(converter: Converter) -> Iterator[Notice]:
    known = Schema(converter.known)
    if known.columns and converter.latest and (changed := changes(known, converter.latest.schema)):
        yield Notice("columns_changed", f"The table's columns change: {_listed(changed)}.")


def _lacking(converter: Converter) -> Iterator[Notice]:
    if converter.latest:
        brought = converter.findings.names
        if lacking := [repr(column.name) for key, column in by_key(converter.known).items() if key not in brought]:
            yield Notice("columns_missing", f"The file lacks columns, which are null in its rows: {_listed(lacking)}.")


def _borrowers(targets: Mapping[str, Target], above: str = "") -> Iterator[tuple[str, Target]]:
    for target in targets.values():
        if target.is_borrowed:
            yield above + target.column.name, target
        yield from _borrowers(target.children, f"{above}{target.column.name}.")


def _borrowed(converter: Converter) -> Iterator[Notice]:
    by_reading: dict[tuple[str, str, str], list[str]] = {}
    for name, target in _borrowers(converter.latest.targets if converter.latest else {}):
        if target.column.family in NUMBER_FAMILIES:
            reading = "borrowed_decimal_mark", f"a decimal {'point' if target.mark == '.' else 'comma'}", "decimal"
        else:
            reading = "borrowed_date_order", f"the {'day' if target.order == 'dmy' else 'month'} first", "date_format"
        by_reading.setdefault(reading, []).append(repr(name))
    for (slug, way, key), names in by_reading.items():
        text = f"Values in {_listed(names)} can be read in two ways, and were read with {way}, as in earlier files."
        yield Notice(slug, f"{text} parse.{key} sets it.")


def _types(converter: Converter) -> Iterator[Notice]:
    targets, found = converter.latest.targets if converter.latest else {}, converter.findings.evidence
    if converter.placeholders:
        counts = [f"{count:,} in {targets[key].column.name!r}" for key, count in sorted(converter.placeholders.items())]
        yield Notice("placeholders", f"Placeholders such as N/A were read as null: {_listed(counts)}.")
    settled = by_key(column for column in converter.known if not column.unsettled)
    for key, target in targets.items():
        is_inferred = target.column.type == "text" and not target.declared and not converter.columns.keeps_text
        if is_inferred and (why := _why_text(target, found.get(key, NOTHING).kinds, key not in settled)):
            slug = "unsettled_column" if target.column.unsettled else "kept_as_text"
            yield Notice(slug, f"Column {target.column.name!r} is text{why}")


def _why_text(target: Target, kinds: int, is_new: bool) -> str | None:
    column = target.column
    if column.unsettled and kinds & kind.NUMBER:
        return " until a file or parse.decimal settles which mark is the decimal one."
    if column.unsettled and kinds & kind.MOMENT:
        first = "year" if target.doubt == "year" else "day"
        return f" until a file or parse.date_format settles whether the {first} comes first."
    if kinds & kind.DAY_FIRST and kinds & kind.MONTH_FIRST:
        return ", because its dates have both orders. parse.date_format would choose one."
    if holds_numbers(kinds) and kinds & kind.SYMBOL:
        return f", for its currency or percent signs. {toml_key('columns', column.name, 'type')} reads numbers."
    if holds_numbers(kinds) and kinds & kind.POINT and kinds & kind.COMMA:
        return ", because its numbers have both decimal marks."
    is_pointed = holds_numbers(kinds & ~kind.CODE) and kinds & (kind.POINT | kind.POINT_OR_GROUP)
    if is_new and is_pointed and names_code(column.name):
        return f", as it is named like a code or version. {toml_key('columns', column.name, 'type')} reads numbers."
    return None
