"""A stream's schema in Arrow's terms, and the conversion of stored rows to a later schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa
from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.schema.cells import Hints, arrow_type
from ingest.schema.model import Column, Schema, by_key
from ingest.schema.resolve import Target
from ingest.schema.typed_cells import cells_of

_REMEDY = "Run with --reload to read the files again."


@lru_cache(maxsize=64)
def arrow_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(column.name, arrow_type(column)) for column in schema.columns])


def values_at(table: pa.Table, path: Sequence[Column]) -> pa.ChunkedArray:
    """The values of a column, or of a field within structs."""
    values = table.column(path[0].name)
    for column in path[1:]:
        values = values.flatten()[values.type.get_field_index(column.name)]
    return values


def conform(table: pa.Table, written: Schema, target: Schema) -> pa.Table:
    """Convert rows that were stored under `written`. Raises ContentError if a value or a column would be lost."""
    _check_kept(written.columns, target.columns)
    stored, arrays = by_key(written.columns), []
    for key, column in by_key(target.columns).items():
        before, to = stored.get(key), arrow_type(column)
        if before is None:
            arrays.append(pa.nulls(len(table), to))
        elif before.name not in table.column_names:
            raise ContentError("a stored output lacks this column", column=before.name, remedy=_REMEDY)
        else:
            values = table[before.name]
            chunks = values.chunks if values.type == to else [_converted(c, before, column) for c in values.chunks]
            arrays.append(pa.chunked_array(chunks, to))
    return pa.Table.from_arrays(arrays, schema=arrow_schema(target))


def _converted(values: pa.Array, before: Column, column: Column) -> pa.Array:
    hints = Hints(column, formats=(column.format,) if column.format else ())
    hints = replace(hints, year=column.year or hints.year)
    converted = cells_of(values, hints).convert(Target.for_stored(column, before))
    if converted.misfits is not None and converted.explain:
        fault = converted.explain(int(converted.misfits.argmax()))
        raise ContentError(
            f"a stored value does not fit {column.type}",
            column=column.name + fault.path,
            value=fault.value,
            remedy=_REMEDY,
        )
    return converted.values


def _check_kept(written: tuple[Column, ...], target: tuple[Column, ...]) -> None:
    later = by_key(target)
    for key, column in by_key(written).items():
        if key not in later:
            raise ContentError("a stored column would be lost", column=column.name, remedy=_REMEDY)
        if later[key].fields:
            _check_kept(column.fields, later[key].fields)
