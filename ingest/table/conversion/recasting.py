"""What a config makes of a table's columns and of their stored values: names, types, hashes, and what is dropped."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.core.settings import ColumnRule, StreamSettings
from ingest.errors import ContentError
from ingest.formats.writing.tables import map_items
from ingest.reading.columns.naming import Namer
from ingest.schema import evidence as kind
from ingest.schema.arrow import arrow_schema, values_at
from ingest.schema.cells import arrow_type
from ingest.schema.conflicts import stored_rules
from ingest.schema.conventions import order_of
from ingest.schema.fields import FieldRules
from ingest.schema.hashing import hash_array, key_mark
from ingest.schema.model import (
    EPOCH_DIGITS,
    UTC_TIMESTAMP,
    Column,
    Schema,
    by_key,
    declared_type,
    nested_type,
    with_names,
)
from ingest.schema.names import column_key, snake_names
from ingest.schema.resolve import MOMENT_FAMILIES, NUMBER_FAMILIES
from ingest.table.conversion.lifting import as_flattened, lifted
from ingest.table.conversion.retyping import retyped

_WIDTHS = {"integer": 1, "date": 1, "float": 2, "decimal": 2, "timestamp": 2, "text": 3}


class Step(NamedTuple):
    """From a stored column or field to what it becomes."""

    old: Column
    new: Column
    fields: tuple[Step, ...] = ()  # those that stay
    path: str = ""


class Recast:
    """`zoned` has the paths of the columns that turn into times with an offset, which only their values can show."""

    def __init__(
        self, old: Schema, settings: StreamSettings, *, was_snake_case: bool, zoned: Container[str] = ()
    ) -> None:
        self.old, self._settings, self._zoned = old, settings, zoned
        self.hides = False  # whether it drops or hashes a column
        self._sources = dict(lifted(old.columns, settings, is_snake_case=was_snake_case))
        named = _renamed(list(self._sources), settings, is_snake_case=was_snake_case)
        if settings.destination.is_snake_case != was_snake_case:
            flat = {one.key for one in named if settings.parse.flatten and "." in one.source and not one.has_own_dots}
            named = _respelt(named, is_snake_case=not was_snake_case)
            named = [as_flattened(one) if was_snake_case and one.key in flat else one for one in named]
        schema = Schema(tuple(named))
        self._rules = {_dotted(path): rule for path, rule in stored_rules(schema, settings).items()}
        self._dated = _dotted(schema.path(settings.destination.date_column or ""))
        self._groups: dict[str, list[Step]] = {}  # several stored columns may have become one
        for step in self._steps(list(self._sources), named, ""):
            self._groups.setdefault(step.new.key, []).append(step)
        columns = tuple(max((step.new for step in group), key=_width) for group in self._groups.values())
        # What reaches a transform is learnt again from the next file.
        changed = self._changed_names(old.inputs)
        self.new = replace(old, columns=columns, inputs=tuple(one for one in old.inputs if one.name not in changed))

    @property
    def new_keys(self) -> dict[str, str]:
        """By the key of each column that stays."""
        steps = ((key, step) for key, group in self._groups.items() for step in group)
        return {step.old.key: key for key, step in steps if not self._sources[step.old][1:]}

    @property
    def origins(self) -> dict[str, str]:
        """For each field that becomes a column, the key of that, and of the column that it lay in."""
        paths = ((key, self._sources[step.old]) for key, group in self._groups.items() for step in group)
        return {key: path[0].key for key, path in paths if path[1:]}

    @property
    def steps(self) -> Iterator[Step]:
        """Of columns and fields."""
        pending = [step for group in reversed(self._groups.values()) for step in reversed(group)]
        while pending:
            yield (step := pending.pop())
            pending += reversed(step.fields)

    def changes(self) -> list[str]:
        sentences, staying = [], {step.old for step in self.steps}
        sentences += [f"{column.name} dropped" for column in self._sources if column not in staying]
        sentences += [f"{_dotted(path)} made a column" for path in self._sources.values() if path[1:]]
        for old, new, fields, path in self.steps:
            sentences += [f"{old.name} renamed to {new.name}"] * (old.name != new.name)
            sentences += [f"{path}.{one.name} dropped" for one in old.fields if fields and one not in staying]
            if new.hashed != old.hashed:
                sentences.append(f"{path} hashed")
            elif new.type != old.type and not fields:
                sentences.append(f"{path}: {old.type} to {new.type}")
        return sentences

    def apply(self, rows: pa.Table, *, is_trial: bool = False) -> pa.Table:
        """For rows in the old columns. Raises `ContentError` if a value would be lost. A trial's hashes are empty."""
        arrays, wanted = [], arrow_schema(self.new)
        for column, field, group in zip(self.new.columns, wanted, self._groups.values(), strict=True):
            stored = [values_at(rows, self._sources[step.old]) for step in group]
            old = group[0].old
            if not group[1:] and (stored[0].type, old.hashed, old.fields) == (field.type, column.hashed, column.fields):
                arrays.append(stored[0])
                continue
            parts = (
                retyped(self._values(values.combine_chunks(), step, is_trial), step.new, column, self._settings)
                for values, step in zip(stored, group, strict=True)
            )
            arrays.append(_merged(list(parts), group))
        return pa.Table.from_arrays(arrays, schema=wanted)

    def _changed_names(self, inputs: tuple[Column, ...]) -> set[str]:
        rules = stored_rules(Schema(inputs), self._settings).items()
        ruled = {path[0].name for path, rule in rules if rule.drop or declared_type(rule)}
        renamed = zip(inputs, _renamed(inputs, self._settings, is_snake_case=False), strict=True)
        return ruled | {old.name for old, new in renamed if old != new}

    def _steps(self, old: Sequence[Column], named: Sequence[Column], above: str) -> Iterator[Step]:
        for before, column in zip(old, named, strict=True):
            if step := self._step(before, column, above + column.name, is_top=not above):
                yield step

    def _step(
        self, old: Column, column: Column, path: str, *, is_top: bool = False, is_item: bool = False
    ) -> Step | None:
        rule = ColumnRule() if is_item else self._rules.get(path, ColumnRule())
        if rule.drop or (rule.hash and not old.hashed):
            self.hides, key = True, key_mark(self._settings.destination.hash_key or "")
            hashed = _named(Column("", "text", decodes=old.decodes, hashed=key), column)
            return None if rule.drop else Step(old, hashed, path=path)
        if (wanted := self._wanted(old, rule, path, is_top=is_top)) and not old.hashed:
            return Step(old, self._typed(column, wanted, rule), path=path)
        if not old.fields:
            return Step(old, column, path=path)
        if old.family == "list":
            fields = tuple(filter(None, [self._step(old.fields[0], column.fields[0], path, is_item=True)]))
        else:
            fields = tuple(self._steps(old.fields, column.fields, path + "."))
        inner = tuple(step.new for step in fields)
        return (
            Step(old, replace(column, type=nested_type(old.family, inner), fields=inner), fields, path)
            if inner
            else None
        )

    def _wanted(self, old: Column, rule: ColumnRule, path: str, *, is_top: bool) -> str | None:
        """The type that it is to get, if that is another."""
        settings, wanted = self._settings, declared_type(rule)
        if path == self._dated:
            wanted = wanted or ("date" if old.unsettled else None)
        elif settings.parse.types == "text" and is_top and not settings.transform and rule.value is None:
            wanted = wanted or "text"
        if wanted == "timestamp" and (old.type == UTC_TIMESTAMP or path in self._zoned or rule.format in EPOCH_DIGITS):
            wanted = UTC_TIMESTAMP
        return None if wanted == old.type else wanted

    def _typed(self, column: Column, type_name: str, rule: ColumnRule) -> Column:
        parse, new = self._settings.parse, _named(Column("", type_name), column)
        if new.family in NUMBER_FAMILIES:
            return replace(new, decimal=parse.decimal or column.decimal, seen=column.seen & kind.BIG)
        if new.family not in MOMENT_FAMILIES:
            return new
        spelling, has_times = rule.format or parse.date_format, type_name == "timestamp" and column.type != "date"
        zone = self._settings.timezone if type_name == UTC_TIMESTAMP else None
        order = order_of(spelling) or column.order
        return replace(new, seen=kind.TIME * has_times, order=order, format=spelling, zone=zone, year=column.year)

    def _values(self, values: pa.Array, step: Step, is_trial: bool) -> pa.Array:
        old, new, fields, path = step
        if fields and old.family == "list":
            return map_items(values, lambda items: self._values(items, fields[0], is_trial))
        if old.family == "struct":
            members = dict(zip(values.type.names, values.flatten(), strict=True))
            if fields:
                arrays = [self._values(members[field.old.name], field, is_trial) for field in fields]
                return pa.StructArray.from_arrays(arrays, [field.new.name for field in fields], mask=values.is_null())
            values = values.cast(arrow_type(old))  # less the fields that have become columns
        values = retyped(values, old, new, self._settings, path)
        if old.hashed == new.hashed:
            return values
        if is_trial:
            return pc.utf8_slice_codeunits(values, 0, 0)
        return hash_array(values, self._settings.destination.hash_key or "")


def _dotted(path: Sequence[Column]) -> str:
    return ".".join(column.name for column in path)


def _named(column: Column, like: Column) -> Column:
    return replace(column, name=like.name, source=like.source, has_own_dots=like.has_own_dots, written=like.written)


def _width(column: Column) -> int:
    return -1 if column.unsettled and not column.seen else _WIDTHS.get(column.family, 0)


def _renamed(columns: Sequence[Column], settings: StreamSettings, *, is_snake_case: bool) -> list[Column]:
    """After `columns.NAME.from`. Columns that become one get the same name; fields that would keep theirs."""
    rules = FieldRules(settings)

    def inside(column: Column, place: str) -> Column:
        if column.family == "list":
            return replace(column, fields=(inside(column.fields[0], place),))
        fields = [inside(field, f"{place}.{field.spelling}") for field in column.fields]
        named = _spelt(fields, [rules.new_name(place, one.spelling) or one.spelling for one in fields], is_snake_case)
        return replace(column, fields=tuple(named if len(by_key(named)) == len(fields) else fields))

    namer, whole = Namer(settings, rules, (), is_last=True), [inside(column, column.spelling) for column in columns]
    return _spelt(whole, [namer.renamed(column.spelling) for column in columns], is_snake_case)


def _spelt(columns: Sequence[Column], spellings: Sequence[str], is_snake_case: bool) -> list[Column]:
    named = {one.key: one for one, spelling in zip(columns, spellings, strict=True) if one.key == column_key(spelling)}
    for spelling in spellings:
        if column_key(spelling) not in named:
            taken = {column_key(column.name) for column in named.values()}
            name = snake_names([spelling], taken)[0] if is_snake_case else spelling
            named[column_key(spelling)] = Column(name, "text", source=spelling if is_snake_case else "")
    return [_named(one, named[column_key(spelling)]) for one, spelling in zip(columns, spellings, strict=True)]


def _respelt(columns: Sequence[Column], *, is_snake_case: bool) -> list[Column]:
    """Under the other `destination.names`. Those that become one are no clash."""
    names = by_key(with_names(list(by_key(columns).values()), is_snake_case=is_snake_case))
    return [_named(with_names([column], is_snake_case=is_snake_case)[0], names[column.key]) for column in columns]


def _merged(parts: list[pa.Array], steps: list[Step]) -> pa.Array:
    merged = parts[0]
    for part, step in zip(parts[1:], steps[1:], strict=True):
        if pc.and_(merged.is_valid(), part.is_valid()).true_count:
            problem = (
                f"a row has a value both in {steps[0].old.name!r} and in {step.old.name!r}, which would become one"
            )
            raise ContentError(problem, remedy="Take one of them out of the column's `from`.")
        merged = pc.if_else(merged.is_valid(), merged, part)
    return merged
