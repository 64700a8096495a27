"""What every block of one column's values can do, whichever format it came from."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field
from msgspec.structs import replace

from ingest.schema.buffers import Vector
from ingest.schema.evidence import Evidence
from ingest.schema.model import UTC_TIMESTAMP, Column, by_key, column_key, decimal_digits
from ingest.schema.plain import NAIVE, UTC
from ingest.schema.resolve import Target

# Which texts may turn out to be something else: any cell, JSON's ISO dates, or none of a typed format's strings.
Infers = Literal["all", "iso", "none"]

# Readers of Parquet and Arrow give up on deeper schemas, so what lies below is kept as JSON text.
MAX_LEVELS = 60
LIST_LEVELS = 2

_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": NAIVE,
    UTC_TIMESTAMP: UTC,
}


def arrow_type(column: Column) -> pa.DataType:
    return _TYPES[column.type] if column.type in _TYPES else _composite_type(column)


@lru_cache(maxsize=1024)
def _composite_type(column: Column) -> pa.DataType:
    if digits := decimal_digits(column.type):
        return pa.decimal128(*digits)
    if column.family == "list":
        return pa.list_(arrow_type(column.fields[0]))
    return pa.struct([(inner.name, arrow_type(inner)) for inner in column.fields])


class Hints(Struct, frozen=True, dict=True):
    """What is known of a column before its values are seen."""

    known: Column | None = None
    must_type: bool = False  # by the config
    must_be_text: bool = False
    levels: int = 0  # of nesting above it, as Parquet counts them
    formats: tuple[str, ...] = ()
    loose_dates: bool = False
    null_values: tuple[str, ...] = ()
    count_digits: bool = False
    infers: Infers = "all"
    year: int = field(default_factory=lambda: dt.datetime.now(dt.UTC).year)  # of the file's own date
    dates_rows: bool = False
    is_code: bool = False  # by its name
    path: str = ""  # such as `order.items[].price`
    epoch: str | None = None  # the format, if it counts from 1970
    for_field: Callable[[Hints], Hints] | None = None  # adds what the config says of a field within the column

    @cached_property
    def is_open(self) -> bool:
        """Whether one text makes the whole column text."""
        return not self.must_type and (self.known is None or self.known.type == "text")

    @property
    def is_text(self) -> bool:
        """Whether the column is text, whatever it holds."""
        return self.must_be_text or bool(self.known and self.known.type == "text" and not self.known.unsettled)

    @cached_property
    def _fields(self) -> dict[str, Column]:
        return by_key(self.known.fields if self.known else ())

    def inside(self, name: str, levels: int = 1) -> Hints:
        known = self._fields.get(column_key(name))
        counts = self.count_digits or bool(known and known.family == "decimal")
        is_item, levels = levels == LIST_LEVELS, levels + self.levels
        inner = replace(
            self,
            epoch=None,
            known=known,
            must_type=False,
            must_be_text=levels >= MAX_LEVELS,
            levels=levels,
            loose_dates=False,
            dates_rows=False,
            is_code=False,
            path=self.path + ("[]" if is_item else f".{name}"),
            count_digits=counts,
        )
        return self.for_field(inner) if self.for_field and not is_item else inner


class Fault(NamedTuple):
    problem: str
    remedy: str  # `{column}` stands for the column's key in the config
    value: str | None = None
    fails_file: bool = False  # also when bad rows are only set aside
    is_unsettled: bool = False  # another file of the stream may settle the doubt
    path: str = ""  # to the value within its column, such as `.items[2].price`


class Converted(NamedTuple):
    values: pa.Array
    misfits: Vector | None = None
    explain: Callable[[int], Fault] | None = None
    placeholders: int = 0

    def refusing(self, rows: Vector, explain: Callable[[int], Fault]) -> Converted:
        """With these rows as misfits too."""
        if not rows.any():
            return self
        earlier = self.explain or explain
        misfits = rows if self.misfits is None else rows | self.misfits
        return self._replace(misfits=misfits, explain=lambda row: explain(row) if rows[row] else earlier(row))


class ColumnCells(Protocol):
    def evidence(self) -> Evidence: ...

    def convert(self, target: Target) -> Converted: ...


def as_texts(cells: ColumnCells) -> pa.Array:
    """What a text column would hold of them. Bytes that are no text are Base64."""
    texts, misfits, *_ = cells.convert(Target(Column("", "text", decodes=True)))
    return texts if misfits is None else pc.coalesce(texts, cells.convert(Target(Column("", "text"))).values)


def misfit(target: Target, value: str | None) -> Fault:
    if target.declared:
        remedy = "Correct the file, change {column}.type, or add the value to parse.null_values."
    else:
        remedy = "Correct the file, add the value to parse.null_values, or set {column}.type and run with --reload."
    origin = "declared" if target.declared else "column's"
    type_name = target.column.family if target.column.fields else target.column.type
    return Fault(f"the value does not fit the {origin} type, {type_name}", remedy, value)
