"""What the formats need to know about Arrow tables and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema.buffers import single

_FEWEST_ROWS = 2000  # that make up for the cost that each column of a piece has


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema as readers see it: without dictionaries."""
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field for field in schema
    )


def pieces(table: pa.Table, size_bytes: int) -> Iterator[pa.Table]:
    """Cut a table into runs of rows of about that size, or up to four times that if its rows are long."""
    # Short values and nulls take far more room once they are encoded, so each cell counts for a few bytes more.
    weight = table.nbytes + 4 * table.num_rows * table.num_columns
    step = max(1, table.num_rows * size_bytes // max(1, weight))
    step = max(step, min(_FEWEST_ROWS, 4 * step - 3))
    return (table.slice(start, step) for start in range(0, table.num_rows, step))


def plain_values(column: pa.ChunkedArray) -> pa.Array:
    """Contiguous, and without a dictionary."""
    values = single(column)
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def is_constant(column: pa.ChunkedArray) -> bool:
    """Looks only where that is usual: at the source file's name, and at a date, by which outputs are partitioned."""
    if column.null_count:
        return False
    if pa.types.is_dictionary(column.type):
        first = column.chunk(0).dictionary
        return len(first) == 1 and all(chunk.dictionary.equals(first) for chunk in column.chunks)
    if column.type != pa.date32():
        return False
    least, most = pc.min_max(column).values()
    return bool(least == most)


def map_items(lists: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Lists of the same lengths, with their items converted all at once."""
    offsets = lists.offsets.to_numpy()
    items = convert(lists.values[offsets[0] : offsets[-1]])
    return pa.ListArray.from_arrays(pa.array((offsets - offsets[0]).astype(np.int32)), items, mask=lists.is_null())
