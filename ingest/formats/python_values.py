"""A block of one column's values as Python objects, from JSON or Avro. They may be of any mix of kinds."""

from __future__ import annotations

import base64
import datetime as dt
from bisect import bisect_left
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Raw

from ingest.errors import ContentError
from ingest.formats.limits import BLOCK_CELLS, MAX_CELLS_A_VALUE, MAX_RECORD_CELLS, MAX_SPARSE_KEYS, check_columns
from ingest.formats.records import RawColumn, spread
from ingest.schema import evidence as kind
from ingest.schema.cells import LIST_LEVELS, ColumnCells, Converted, Hints, misfit
from ingest.schema.evidence import Evidence
from ingest.schema.ranges import raw_json
from ingest.schema.resolve import Target
from ingest.schema.text_cells import TextCells
from ingest.schema.typed_cells import PartlyBeyond, as_list, as_struct, cells_of, with_misfits

_SPARSE = 4  # cells for each value, from which it is quicker to go by the values


class TooSparse(ContentError):
    """The block's rows times its keys are too many cells. Fewer rows at a time may do."""

    def __init__(self) -> None:
        super().__init__(
            f"one record spreads over more than {MAX_RECORD_CELLS:,} cells, which is the limit",
            remedy='Set parse.records, or if an object uses data as its keys, set its columns.NAME.type to "text".',
        )


class Beyond(str):
    """Stands for a stored date or time that the calendar does not hold."""


class SparseValues(list[Any]):
    """Mostly None. It also knows the others and their rows, so that nothing has to go through all of it."""

    def __init__(self, size: int, rows: list[int], present: list[Any]) -> None:
        super().__init__([None])
        self *= size
        self.rows, self.present = rows, present
        for row, value in zip(rows, present, strict=True):
            self[row] = value


class _SparseCells:
    def __init__(self, values: SparseValues, hints: Hints) -> None:
        self._size, self._rows, self._present = len(values), values.rows, cells_of_values(values.present, hints)

    def evidence(self) -> Evidence:
        return self._present.evidence()

    def convert(self, target: Target) -> Converted:
        values, misfits, explain, placeholders = self._present.convert(target)
        is_present = np.zeros(self._size, bool)
        is_present[self._rows] = True
        values = spread(values, is_present)
        if misfits is None or explain is None:
            return Converted(values, placeholders=placeholders)
        is_present[self._rows] = misfits
        return Converted(values, is_present, lambda row: explain(bisect_left(self._rows, row)), placeholders)


def is_mostly_null(objects: list[dict[str, Any]]) -> bool:
    """Whether fewer of these records at a time would be much less work."""
    check_columns(keys := len(set(chain.from_iterable(objects))))
    return len(objects) * keys > max(BLOCK_CELLS // 2, sum(map(len, objects)) * MAX_CELLS_A_VALUE)


def columns_of(objects: list[dict[str, Any]], path: str | None = None) -> dict[str, list[Any]]:
    """`path` names the place of objects within records."""
    keys = dict.fromkeys(chain.from_iterable(objects))
    check_columns(len(keys))
    cells, values = len(keys) * len(objects), sum(map(len, objects))
    if cells > MAX_RECORD_CELLS:
        if path is not None and len(keys) > MAX_SPARSE_KEYS and cells > values * MAX_CELLS_A_VALUE:
            raise ContentError(
                f"the objects have more than {MAX_SPARSE_KEYS:,} different keys, and few each, so the keys are data",
                column=path,
                remedy='To keep them as JSON, set their columns.NAME.type to "text".',
            )
        raise TooSparse
    if cells < values * _SPARSE:
        return {key: [one.get(key) for one in objects] for key in keys}
    found: dict[str, tuple[list[int], list[Any]]] = {key: ([], []) for key in keys}
    for row, one in enumerate(objects):
        for key, value in one.items():
            rows, present = found[key]
            rows.append(row)
            present.append(value)
    return {key: SparseValues(len(objects), *parts) for key, parts in found.items()}


def cell_makers(objects: list[dict[str, Any]]) -> dict[str, RawColumn]:
    return {key: RawColumn(values, cells_of_values) for key, values in columns_of(objects).items()}


def cells_of_values(values: list[Any], hints: Hints) -> ColumnCells:
    """A number with a fraction may be `Raw`, which keeps it as it was written."""
    if isinstance(values, SparseValues):
        return _SparseCells(values, hints)
    types = set(map(type, values)) - {NoneType}
    if Beyond in types:
        beyond = np.array([type(value) is Beyond for value in values])
        rest = cells_of_values([None if type(value) is Beyond else value for value in values], hints)
        return PartlyBeyond(rest, beyond, lambda row: str(values[row]))
    if types & {dict, list} and not hints.is_text:
        return _NestedCells(values, types, hints)
    if types <= {str}:
        return TextCells(pa.array(values, pa.string()), hints)
    if len(types) == 1 and (
        types < {bytes, int, bool, dt.date, dt.datetime, Decimal} or (types == {float} and hints.infers == "none")
    ):
        with suppress(OverflowError, pa.ArrowInvalid):
            typed = pa.array(values)
            return cells_of(typed.cast(pa.decimal128(38, typed.type.scale)) if Decimal in types else typed, hints)
    native = np.array([type(value) is not str for value in values], bool)
    return TextCells(pa.array([value_text(value) for value in values], pa.string()), hints, native)


def value_text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if isinstance(value, Raw):
        return bytes(value).decode()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float):
        return "NaN" if value != value else repr(value)
    return raw_json(value) if isinstance(value, dict | list | bool) else str(value)


class _NestedCells:
    def __init__(self, values: list[Any], types: set[type], hints: Hints) -> None:
        self._values, self._types, self._hints = values, types, hints
        self._fields: dict[str, ColumnCells] = {}
        self._items: ColumnCells | None = None
        if dict in types:
            columns = columns_of([value if type(value) is dict else {} for value in values], hints.path)
            self._fields = {key: cells_of_values(column, hints.inside(key)) for key, column in columns.items()}
        if list in types:
            items = [item for value in values if type(value) is list for item in value]
            self._items = cells_of_values(items, hints.inside("item", LIST_LEVELS))

    def evidence(self) -> Evidence:
        kinds = (dict in self._types) * kind.STRUCT | (list in self._types) * kind.LIST
        nested = Evidence(
            kinds,
            fields={key: cells.evidence() for key, cells in self._fields.items()},
            item=self._items.evidence() if self._items else None,
        )
        if self._types <= {dict, list}:
            return nested
        scalars = [value for value in self._values if type(value) not in (dict, list)]
        return nested.merge(cells_of_values(scalars, self._hints).evidence())

    def convert(self, target: Target) -> Converted:
        values, wanted = self._values, {"struct": dict, "list": list}.get(target.column.family)
        if wanted not in self._types:
            native = np.array([type(value) is not str for value in values], bool)
            return TextCells(pa.array(map(value_text, values), pa.string()), self._hints, native).convert(target)
        present = np.array([type(value) is wanted for value in values], bool)
        if wanted is list and self._items:
            lengths = np.array([len(value) if type(value) is list else 0 for value in values])
            whole = as_list(self._items, lengths, present, target)
        else:
            whole = as_struct(self._fields, present, target)
        if len(self._types) == 1:
            return whole
        others = TextCells(pa.array(map(value_text, values), pa.string()), self._hints).convert(target).misfits
        misfits = np.zeros_like(present) if others is None else others & ~present
        strays = Converted(whole.values, misfits, lambda row: misfit(target, value_text(values[row])))
        return with_misfits(whole.values, [whole, strays])
