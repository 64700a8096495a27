"""A block of one column's values that arrived with a type: from Parquet, Avro, JSON, a transform or the lake."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.schema import evidence as kind
from ingest.schema.binary_cells import BinaryCells
from ingest.schema.buffers import Vector, flags, only, single
from ingest.schema.cells import LIST_LEVELS, ColumnCells, Converted, Fault, Hints, arrow_type
from ingest.schema.evidence import NOTHING, Evidence
from ingest.schema.plain import NAIVE, UTC, integer_evidence
from ingest.schema.ranges import BEYOND_REMEDY, beyond_range, raw_text
from ingest.schema.resolve import Target
from ingest.schema.text_cells import TextCells

_KINDS = {
    pa.int64(): kind.INTEGER,
    pa.float64(): kind.FRACTION | kind.NATIVE,
    pa.bool_(): kind.BOOLEAN,
    pa.date32(): kind.DATE,
    NAIVE: kind.TIME,
    UTC: kind.ZONED,
}
_JSON = msgspec.json.Encoder(decimal_format="number")


def json_text(value: object) -> str:
    return _JSON.encode(value).decode()


def cells_of(column: pa.Array | pa.ChunkedArray, hints: Hints) -> ColumnCells:
    values, types = single(column), pa.types
    if isinstance(values, pa.ExtensionArray):
        if values.type.extension_name == "arrow.uuid":
            return _as_text(values, hints, str)
        return cells_of(values.storage, hints)
    given = values.type
    if types.is_dictionary(given):
        return cells_of(values.dictionary_decode(), hints)
    if types.is_nested(given) and hints.is_text:
        return _as_json(values, hints)
    if types.is_struct(given):
        return StructCells(values, hints)
    if types.is_map(given):
        return ListCells(as_pairs(values), hints)
    if hasattr(given, "value_type") and hasattr(values, "value_lengths"):
        return ListCells(values, hints)
    if types.is_null(given) or types.is_string(given) or types.is_large_string(given) or types.is_string_view(given):
        return TextCells(values if types.is_string(given) else values.cast(pa.string()), hints)
    if "binary" in str(given):
        return BinaryCells(values, hints)
    if types.is_duration(given):
        return TextCells(pc.binary_join_element_wise(values.cast(pa.string()), given.unit, " "), hints)
    if (beyond := beyond_range(values)) is not None:
        return PartlyBeyond(cells_of(only(values, ~beyond), hints), beyond, lambda row: raw_text(values, row))
    stored = _stored_type(given)
    may_be_date = hints.epoch or (hints.loose_dates and types.is_integer(given))
    if stored is not None and not hints.null_values and not may_be_date:
        with suppress(pa.ArrowInvalid):
            return TypedCells(values.cast(stored), hints)
    return _spelt(values, hints)


def as_pairs(maps: pa.Array) -> pa.Array:
    """Arrow's own cast gives a field of the null type the wrong length."""
    pairs = pa.StructArray.from_arrays(maps.values.flatten(), ["key", "value"])
    return pa.Array.from_buffers(
        pa.list_(pairs.type), len(maps), maps.buffers()[:2], offset=maps.offset, children=[pairs]
    )


def _stored_type(given: pa.DataType) -> pa.DataType | None:
    if pa.types.is_timestamp(given):
        return UTC if given.tz else NAIVE
    if pa.types.is_decimal(given):
        return pa.decimal128(given.precision, given.scale) if 0 <= given.scale <= given.precision <= 38 else None
    families = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_date)
    return next((stored for belongs, stored in zip(families, _KINDS, strict=False) if belongs(given)), None)


def _as_text(values: pa.Array, hints: Hints, spell: Callable[[bytes], str]) -> TextCells:
    texts = [None if value is None else spell(value) for value in values.to_pylist()]
    return TextCells(pa.array(texts, pa.string()), hints)


def _spelt(values: pa.Array, hints: Hints) -> TextCells:
    if pa.types.is_timestamp(values.type) and values.type.tz:
        values = values.cast(pa.timestamp(values.type.unit, "UTC"))
    try:
        return TextCells(values.cast(pa.string()), hints, np.ones(len(values), bool))
    except pa.ArrowException as error:
        raise ContentError(
            f"values of the type {values.type} cannot be read", column=hints.path, remedy="Drop their column."
        ) from error


class TypedCells:
    def __init__(self, values: pa.Array, hints: Hints) -> None:
        self.values, self._hints = values, hints

    def evidence(self) -> Evidence:
        given = self.values.type
        if self.values.null_count == len(self.values) and self._hints.infers != "none":
            return NOTHING
        if pa.types.is_decimal(given):
            return Evidence(kind.DECIMAL | kind.FRACTION, given.precision - given.scale, given.scale)
        if self._hints.count_digits:
            return _spelt(self.values, self._hints).evidence()
        return integer_evidence(self.values) if given == pa.int64() else Evidence(_KINDS[given], digits=kind.UNEVEN)

    def convert(self, target: Target) -> Converted:
        given, to = self.values.type, arrow_type(target.column)
        if given == to:
            return Converted(self.values)
        if (given, to) in ((pa.int64(), pa.float64()), (pa.date32(), NAIVE)):
            with suppress(pa.ArrowInvalid):
                return Converted(self.values.cast(to))
        return _spelt(self.values, self._hints).convert(target)


class PartlyBeyond:
    """`rest` has nulls in the place of the values that no column could hold."""

    def __init__(self, rest: ColumnCells, beyond: Vector, spell: Callable[[int], str]) -> None:
        self._rest, self._beyond, self._spell = rest, beyond, spell

    def evidence(self) -> Evidence:
        return self._rest.evidence()

    def convert(self, target: Target) -> Converted:
        return self._rest.convert(target).refusing(
            self._beyond,
            lambda row: Fault("the value is beyond the range of its type", BEYOND_REMEDY, self._spell(row)),
        )


class StructCells:
    def __init__(self, values: pa.Array, hints: Hints) -> None:
        names = [field.name for field in values.type]
        if len(set(names)) < len(names):
            raise ContentError(
                "a nested value has two fields of one name", column=hints.path, remedy="Rename one of them."
            )
        self.values, self._hints = values, hints
        self._fields = {
            name: cells_of(part, hints.inside(name)) for name, part in zip(names, values.flatten(), strict=True)
        }

    def evidence(self) -> Evidence:
        return Evidence(kind.STRUCT, fields={name: cells.evidence() for name, cells in self._fields.items()})

    def convert(self, target: Target) -> Converted:
        if target.column.family != "struct":
            return _as_json(self.values, self._hints).convert(target)
        return as_struct(self._fields, flags(self.values.is_valid()), target)


class ListCells:
    def __init__(self, values: pa.Array, hints: Hints) -> None:
        self.values, self._hints = values, hints
        self._items = cells_of(values.flatten(), hints.inside("item", LIST_LEVELS))

    def evidence(self) -> Evidence:
        return Evidence(kind.LIST, item=self._items.evidence())

    def convert(self, target: Target) -> Converted:
        if target.column.family != "list":
            return _as_json(self.values, self._hints).convert(target)
        lengths = self.values.value_lengths().fill_null(0).to_numpy()
        return as_list(self._items, lengths, flags(self.values.is_valid()), target)


def _as_json(values: pa.Array, hints: Hints) -> ColumnCells:
    hints = replace(hints, null_values=())
    with suppress(ValueError, TypeError, OverflowError):
        return _as_text(values, hints, json_text)
    texts, beyond = list[str | None](), np.zeros(len(values), bool)
    for row, value in enumerate(values):
        try:
            texts.append(json_text(value.as_py()) if value.is_valid else None)
        except OverflowError:
            texts.append(None)
            beyond[row] = True
        except (ValueError, TypeError) as error:
            problem = "a nested value cannot be written as JSON text"
            raise ContentError(problem, column=hints.path, remedy="Drop its column.") from error
    return PartlyBeyond(TextCells(pa.array(texts, pa.string()), hints), beyond, lambda row: raw_text(values, row))


def as_struct(fields: Mapping[str, ColumnCells], present: Vector, target: Target) -> Converted:
    parts = {}
    for name, cells in fields.items():
        if child := target.children.get(name):
            parts[child.column.name] = _within(name, cells.convert(child))
    to = arrow_type(target.column)
    arrays = [parts[one.name].values if one.name in parts else pa.nulls(len(present), one.type) for one in to]
    values = pa.StructArray.from_arrays(arrays, fields=list(to), mask=None if present.all() else pa.array(~present))
    return with_misfits(values, list(parts.values()))


def as_list(items: ColumnCells, lengths: Vector, present: Vector, target: Target) -> Converted:
    inner = items.convert(target.children["item"])
    offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    mask = None if present.all() else pa.array(~present)
    values = pa.ListArray.from_arrays(pa.array(offsets), inner.values, arrow_type(target.column), mask=mask)
    if inner.misfits is None or (explain := inner.explain) is None:
        return Converted(values, placeholders=inner.placeholders)
    places, misfits = np.flatnonzero(inner.misfits), np.zeros(len(present), bool)
    misfits[np.searchsorted(offsets, places, "right") - 1] = True

    def explain_first(row: int) -> Fault:
        place = places[np.searchsorted(places, offsets[row])]
        fault = explain(place)
        return fault._replace(path=f"[{place - offsets[row]}]{fault.path}")

    return Converted(values, misfits, explain_first, inner.placeholders)


def _within(name: str, part: Converted) -> Converted:
    if (explain := part.explain) is None:
        return part
    return part._replace(explain=lambda row: (fault := explain(row))._replace(path=f".{name}{fault.path}"))


def with_misfits(values: pa.Array, parts: list[Converted]) -> Converted:
    """A row of `values` is a misfit if it is one in any of the parts."""
    faulty = [(part.misfits, part.explain) for part in parts if part.misfits is not None and part.explain]

    def explain(row: int) -> Fault:
        return next(reason(row) for misfits, reason in faulty if misfits[row])

    misfits = np.logical_or.reduce([misfits for misfits, _ in faulty]) if faulty else None
    return Converted(values, misfits, explain, sum(part.placeholders for part in parts))
