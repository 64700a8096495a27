"""Rows whose fields have names, which may change from block to block: JSON, Parquet and Avro alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ingest.formats.inputs import Content, Locate
from ingest.formats.limits import check_depth, type_depth
from ingest.schema.buffers import Vector, single
from ingest.schema.cells import ColumnCells, Fault, Hints, Infers
from ingest.schema.names import unique_names
from ingest.schema.ranges import raw_json, raw_value
from ingest.schema.typed_cells import cells_of


class Sliceable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, records: slice, /) -> Self: ...


T = TypeVar("T", bound=Sliceable)


class BadRow(NamedTuple):
    line: int
    text: str
    fault: Fault
    column: str | None = None


class RawColumn(Struct):
    """Values as their format gives them, which become cells once there are hints."""

    values: Any  # an Arrow array, or a list of Python's values
    cells: Callable[[Any, Hints], ColumnCells]
    infers: Infers | None = None  # if not as the reader's other columns do
    is_respelt: bool = False


class RecordBlock(Struct):
    columns: Mapping[str, RawColumn]  # by the name in the file
    size: int
    locate: Locate | None  # None if rows are known by their number
    bad: Sequence[BadRow] = ()
    text_of: Callable[[int], str] = str
    schema: pa.Schema | None = None  # under which Arrow could parse such records
    is_respelt: bool = False  # it was parsed so, and no longer shows how numbers and nested values were written
    owners: Sequence[int] | None = None  # for each row, the piece of the block that held it, unless they are one to one
    empty: Sequence[tuple[int, str]] = ()  # the line and text of each envelope without a record


class RecordReader(Content, ABC, Generic[T]):
    """`T` is a run of records that have not been parsed yet."""

    infers: Infers = "none"

    def outside(self) -> Sequence[tuple[int, str, str]]:
        """The line, text and reason of each value around the records that `blocks` has passed since the last call."""
        return ()

    @abstractmethod
    def blocks(self) -> Iterator[T]: ...

    @abstractmethod
    def parse(self, block: T) -> RecordBlock:
        """Called from any thread. Raises TooSparse to be given fewer records."""

    def parse_as_written(self, block: T) -> RecordBlock:
        """The same, but never respelt."""
        return self.parse(block)

    def learn(self, records: RecordBlock) -> None:
        """Called with each block in source order, so that later ones may parse faster."""


def records_of(table: pa.Table | pa.RecordBatch, *, is_respelt: bool = False) -> RecordBlock:
    names = table.schema.names
    names = names if len(set(names)) == len(names) else unique_names(names)
    check_depth(1 + max(map(type_depth, table.schema.types), default=0))
    columns = {
        name: RawColumn(values, cells_of, None, is_respelt) for name, values in zip(names, table.columns, strict=True)
    }

    def text_of(row: int) -> str:
        return raw_json({name: raw_value(values[row]) for name, values in zip(names, table.columns, strict=True)})

    return RecordBlock(columns, table.num_rows, None, text_of=text_of, is_respelt=is_respelt)


def floats_in(column: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """At any depth."""
    if pa.types.is_nested(column.type):
        values = single(column)
        for inner in values.flatten() if pa.types.is_struct(values.type) else [values.flatten()]:
            yield from floats_in(inner)
    elif column.type == pa.float64():
        yield single(column)


def spread(values: pa.Array, is_present: Vector) -> pa.Array:
    """The values, in their order, with nulls between them."""
    places = np.zeros(len(is_present), np.int32)
    places[is_present] = np.arange(len(values))
    buffers = [pa.py_buffer(np.packbits(is_present, bitorder="little")), pa.py_buffer(places)]
    return values.take(pa.Array.from_buffers(pa.int32(), len(places), buffers))
