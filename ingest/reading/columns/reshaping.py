"""Applies dotted `columns.` keys and `parse.flatten` to records, before anything looks at their values.

What is dropped or hashed here is so whatever becomes of the object around it, even if that is kept as JSON text.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError
from ingest.formats.python_values import columns_of, value_text
from ingest.formats.records import RawColumn, RecordBlock
from ingest.reading.columns.naming import LEVEL
from ingest.reading.columns.rules import ColumnRules
from ingest.schema.buffers import flags, single
from ingest.schema.cells import Hints, as_texts
from ingest.schema.hashing import hash_text, is_hash
from ingest.schema.typed_cells import as_pairs, cells_of


class SpellingNeeded(Exception):
    """The block has to be parsed as it was written."""


def reshaped(block: RecordBlock, rules: ColumnRules) -> RecordBlock:
    """Thread-safe. Raises SpellingNeeded."""
    if rules.fields.is_empty and not rules.flattens:
        return block
    reshaper = _Reshaper(rules, block.is_respelt)
    columns = {name: part for given in block.columns.items() for name, part in reshaper.columns(*given)}
    return replace(block, columns=columns)


class _Reshaper:
    def __init__(self, rules: ColumnRules, is_respelt: bool) -> None:
        self._rules, self._fields, self._is_respelt = rules, rules.fields, is_respelt
        self._key = rules.settings.destination.hash_key or ""

    def columns(self, name: str, column: RawColumn) -> Iterator[tuple[str, RawColumn]]:
        place = name.replace(LEVEL, ".")
        if self._rules.spreads(place) and (split := _split(column, place)):
            fields, rest = split
            if rest:
                yield name, self._edited(rest, place)
            parent = self._rules.renamed(place) if LEVEL not in name else name
            for field, part in fields.items():
                yield from self.columns(f"{parent}{LEVEL}{field}", part)
        else:
            yield name, self._edited(column, place)
            yield from self._lifted(place, column)

    def _lifted(self, place: str, column: RawColumn) -> Iterator[tuple[str, RawColumn]]:
        """The fields that `from` makes columns of."""
        if self._fields.has_moves and self._fields.reach_into(place) and (split := _split(column, place)):
            for field, part in split[0].items():
                if self._fields.new_name(place, field) is None:
                    yield from self.columns(f"{place}{LEVEL}{field}", part)
                else:
                    yield from self._lifted(f"{place}.{field}", part)

    def _edited(self, column: RawColumn, place: str) -> RawColumn:
        if not self._fields.reach_into(place):
            return column
        if isinstance(column.values, list):
            plans: _Plans = {}
            return replace(column, values=[self._value(value, place, plans) for value in column.values])
        return replace(column, values=self._array(single(column.values), place))

    def _plan(self, place: str, field: str) -> tuple[str | None, bool, str | None]:
        """The field's name, unless it leaves; whether it is hashed; and its place, if a key reaches into it."""
        inner = f"{place}.{field}"
        if name := self._fields.name_at(inner):
            self._rules.matched.add(name)
        rule, new_name = self._fields.rule_at(inner), self._fields.new_name(place, field)
        if rule and rule.drop:
            return None, False, None
        below = inner if self._fields.reach_into(inner) else None
        return new_name or (field if "[]" in place else None), bool(rule and rule.hash), below

    def _value(self, value: Any, place: str, plans: _Plans) -> Any:
        if type(value) is list:
            return [self._value(item, place + "[]", plans) for item in value]
        if type(value) is not dict:
            return value
        edited = {}
        for field, inner in value.items():
            name, hashes, below = plans.get((place, field)) or plans.setdefault(
                (place, field), self._plan(place, field)
            )
            if name is not None:
                kept = self._value(inner, below, plans) if below else inner
                edited[field if name in value or name in edited else name] = self._hash(kept) if hashes else kept
        return edited

    def _hash(self, value: Any) -> str | None:
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value_text(value)
        if text is None or {text, text.strip()} & set(self._rules.settings.parse.null_values):
            return None
        return text if not self._rules.is_first and is_hash(text) else hash_text(text, self._key)

    def _hashes(self, values: pa.Array) -> pa.Array:
        if self._is_respelt and (pa.types.is_floating(values.type) or pa.types.is_nested(values.type)):
            raise SpellingNeeded
        hints = Hints(must_be_text=True, null_values=self._rules.settings.parse.null_values, infers="none")
        return self._rules.hashes(as_texts(cells_of(values, hints)))

    def _array(self, values: pa.Array, place: str) -> pa.Array:
        if isinstance(values, pa.ExtensionArray) and pa.types.is_nested(values.storage.type):
            values = values.storage
        if pa.types.is_struct(values.type):
            return self._struct(values, place)
        if pa.types.is_map(values.type):
            return self._map(values, place)
        if not hasattr(values, "value_lengths"):
            return values
        lengths = values.value_lengths().fill_null(0).to_numpy()
        return _lists(self._array(values.flatten(), place + "[]"), lengths, values)

    def _struct(self, values: pa.Array, place: str) -> pa.Array:
        written, names, parts = [field.name for field in values.type], list[str](), []
        for field, part in zip(written, values.flatten(), strict=True):
            name, hashes, below = self._plan(place, field)
            if name is None:
                continue
            if name != field and (name in written or name in names):
                if self._is_respelt:  # each record may have just one of the two
                    raise SpellingNeeded
                name = field
            kept = self._array(part, below) if below else part
            names.append(name)
            parts.append(self._hashes(kept) if hashes else kept)
        if not parts:
            return pa.array([{} if is_valid else None for is_valid in flags(values.is_valid())], pa.struct([]))
        return pa.StructArray.from_arrays(parts, names, mask=values.is_null())

    def _map(self, values: pa.Array, place: str) -> pa.Array:
        """A list of keys and values. A dotted name may go on with either word, or with one of the keys."""
        lists = as_pairs(values)
        pairs, lengths = lists.flatten(), lists.value_lengths().fill_null(0).to_numpy()
        keys, items = pairs.flatten()
        texts, is_kept = as_texts(cells_of(keys, Hints(must_be_text=True))), np.ones(len(pairs), bool)
        for key in texts.unique().drop_null().to_pylist():
            name, hashes, below = self._plan(place + "[]", key)
            if name is None or hashes or below:
                has_key = pc.equal(texts, key).fill_null(False)
                if name is None:
                    is_kept &= ~flags(has_key)
                elif hashes and items.type in (pa.string(), pa.large_string()):
                    items = pc.replace_with_mask(items, has_key, self._hashes(items.filter(has_key)).cast(items.type))
                else:
                    raise ContentError(
                        "a value of a map can be dropped, or hashed if it is text, but not changed otherwise",
                        remedy=f"Drop it, or name it in all values, as in {toml_key('columns', 'MAP.value.FIELD')}.",
                        column=place,
                    )
        pairs = self._struct(pa.StructArray.from_arrays([keys, items], ["key", "value"]), place + "[]")
        owners = np.repeat(np.arange(len(lists)), lengths)
        return _lists(pairs.filter(is_kept), np.bincount(owners[is_kept], minlength=len(lists)), lists)


_Plans = dict[tuple[str, str], tuple[str | None, bool, str | None]]


def _lists(items: pa.Array, lengths: Any, like: pa.Array) -> pa.Array:
    offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    return pa.ListArray.from_arrays(pa.array(offsets), items, mask=like.is_null())


def _split(column: RawColumn, place: str) -> tuple[dict[str, RawColumn], RawColumn | None] | None:
    """The fields of its objects, and its other values if it has any. None if it has no objects."""
    values = column.values
    if not isinstance(values, list):
        names = [field.name for field in values.type] if pa.types.is_struct(values.type) else None
        if names is None or len(set(names)) < len(names):
            return None
        parts = zip(names, single(values).flatten(), strict=True)
        return {name: replace(column, values=part) for name, part in parts}, None
    if dict not in set(map(type, values)):
        return None
    fields = columns_of([value if type(value) is dict else {} for value in values], place)
    others = [None if type(value) is dict else value for value in values]
    rest = replace(column, values=others) if others.count(None) < len(others) else None
    return {name: replace(column, values=part) for name, part in fields.items()}, rest
