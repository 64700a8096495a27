"""Parquet, in the encodings that every reader knows: version 1 pages, plain or dictionary."""

from __future__ import annotations

import math
import random
from collections.abc import Collection, Iterator
from itertools import compress, groupby
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile, ParquetWriter

from ingest.errors import ContentError
from ingest.formats import ByteSink, Form
from ingest.formats.limits import OVERSIZED_BYTES
from ingest.schema.buffers import as_indices

_BUFFER_BYTES = 32 << 10
_LARGE_PART_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 65_536
SCHEMA_DEPTH = 1000  # a list takes two levels
_FEWEST_ROWS_TO_SAMPLE = 1024
_SAMPLED_CHUNKS = 4
_REPEATS_THAT_PAY = 4  # a dictionary is smaller and about as fast once each value occurs this often
_SAMPLE_POINTS = np.frombuffer(random.Random(0).randbytes(4 * 2048), "<u4") / 2**32
# Without this, Spark cannot tell which calendar a file uses, and refuses dates before 1582 and times before 1900.
_CALENDAR_MARK = {"org.apache.spark.version": "3.0.0"}


class _PendingBytes:
    """Stands between Arrow and the sink, because Arrow writes page by page, and adds a footer when it is dropped."""

    closed = False

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._parts.append(bytes(data))

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self.closed = True

    def drain(self, out: ByteSink) -> None:
        """Small parts go together, and large ones as they are."""
        parts, self._parts = self._parts, []
        for is_large, alike in groupby(parts, lambda part: len(part) >= _LARGE_PART_BYTES):
            for data in alike if is_large else [b"".join(alike)]:
                out.write(data)


class _Traits(NamedTuple):
    schema: pa.Schema
    texts: list[str]  # the paths of its text columns
    ordered: list[str]
    numbers: list[int]  # the places of its integer and float columns
    others: list[int]


_latest: list[_Traits] = []


def _traits_of(schema: pa.Schema) -> _Traits:
    """Thousands of outputs share a schema, and going through it takes as long as writing a small one."""
    for traits in _latest[:]:
        if traits.schema is schema:
            return traits
    for field in schema:
        if _has_empty_struct(field.type):
            raise ContentError(
                "Parquet cannot hold an object that never has a key",
                column=field.name,
                remedy="Declare the column as text, or drop it.",
            )
    texts = [path for field in schema for path in _text_paths(field.name, field.type)]
    is_number = [kind in (pa.int64(), pa.float64()) for kind in schema.types]
    numbers, others = ([place for place, flag in enumerate(is_number) if flag is side] for side in (True, False))
    traits = _Traits(schema, texts, [field.name for field in schema if _is_ordered(field.type)], numbers, others)
    _latest[:] = [traits]
    return traits


def _text_paths(path: str, kind: pa.DataType) -> list[str]:
    if isinstance(kind, pa.StructType):
        return [leaf for field in kind for leaf in _text_paths(f"{path}.{field.name}", field.type)]
    if isinstance(kind, pa.ListType):
        return _text_paths(f"{path}.list.element", kind.value_type)
    return [path] if pa.types.is_string(kind) or pa.types.is_dictionary(kind) else []


class ParquetEncoder:
    def __init__(self, schema: pa.Schema, out: ByteSink, compression: str) -> None:
        self._traits = _traits_of(schema)
        self._schema, self._out, self._compression = schema, out, compression
        self._pending = _PendingBytes()
        self._stream = pa.BufferedOutputStream(pa.PythonFile(self._pending, "w"), _BUFFER_BYTES)
        self._writer: ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        if not table.num_rows:
            return
        # Arrow gives up on a column's dictionary if its chunks have different ones.
        table = table.unify_dictionaries()
        if self._writer is None:
            is_small = table.num_rows < _FEWEST_ROWS_TO_SAMPLE
            paths = self._traits.texts if is_small else _dictionary_paths(table, self._traits)
            # A dictionary would be one more copy of a very long value.
            is_heavy = table.num_rows == 1 and table.nbytes > OVERSIZED_BYTES
            self._writer = self._open([] if is_heavy else paths)
        self._writer.write_table(table, table.num_rows)
        self._pending.drain(self._out)

    def close(self) -> None:
        writer = self._writer or self._open([])
        writer.add_key_value_metadata(_CALENDAR_MARK)
        writer.close()
        self._stream.close()
        self._pending.drain(self._out)

    def _open(self, dictionary_paths: list[str]) -> ParquetWriter:
        return ParquetWriter(
            self._stream,
            self._schema,
            version="2.6",
            data_page_version="1.0",
            compression=self._compression,
            use_dictionary=dictionary_paths,
            # The least and greatest text cost up to as much again as writing it, and seldom let a reader skip anything.
            write_statistics=self._traits.ordered,
            write_batch_size=16_384,
            # With Arrow's own schema in the file, some readers would show dictionary columns as categories.
            store_schema=False,
        )


def open_encoder(form: Form, schema: pa.Schema, out: ByteSink) -> ParquetEncoder:
    return ParquetEncoder(schema, out, form.compression)


def decode(form: Form, schema: pa.Schema, source: BinaryIO) -> Iterator[pa.Table]:
    coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    return (table if table.schema == schema else table.cast(schema) for table in decode_columns(None, source, coded))


def decode_columns(names: Collection[str] | None, source: BinaryIO, coded: Collection[str] = ()) -> Iterator[pa.Table]:
    """Those columns or all, in the types that the file gives, and the `coded` ones as dictionaries."""
    file = ParquetFile(source, pre_buffer=False, schema_depth_limit=SCHEMA_DEPTH, read_dictionary=list(coded))
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = min(_BATCH_ROWS, max(1, group.num_rows * _BATCH_BYTES // max(1, group.total_byte_size)))
        for batch in file.iter_batches(rows, row_groups=[index], columns=names and list(names), use_threads=False):
            yield pa.Table.from_batches([batch])


def _dictionary_paths(table: pa.Table, traits: _Traits) -> list[str]:
    """The columns whose values repeat, judged by how often they collide in a fixed random sample of rows."""
    rows = table.num_rows
    batches = list(filter(len, table.to_batches()))
    batches = batches[:: -(-len(batches) // _SAMPLED_CHUNKS)]  # taking from a chunked table would copy all of it
    points = _SAMPLE_POINTS[: 4 * math.isqrt(rows) // len(batches)]
    sample = pa.concat_batches([_rows_at(batch, points) for batch in batches])
    # The share of distinct values to expect in the sample if each occurs just often enough in the table.
    draws = _REPEATS_THAT_PAY * max(sample.num_rows, 1) / rows
    distinct_share = -math.expm1(-draws) / draws
    others = _leaves(sample.select(traits.others))
    paths = [path for path, leaf in others if pa.types.is_dictionary(leaf.type) or _repeats(leaf, distinct_share)]
    if traits.numbers:  # all at once, for a wide table's sake
        numbers = sample.select(traits.numbers)
        values = np.sort(np.asarray(numbers.to_tensor(null_to_nan=True, row_major=False)), axis=0)
        distinct, present = (values[1:] > values[:-1]).sum(axis=0) + 1, (values == values).sum(axis=0)
        paths += compress(numbers.schema.names, distinct <= present * distinct_share)
    return paths


def _rows_at(batch: pa.RecordBatch, points: np.ndarray) -> pa.RecordBatch:
    chosen = np.zeros(batch.num_rows, bool)
    chosen[(points * batch.num_rows).astype(np.int64)] = True
    return batch.take(as_indices(np.flatnonzero(chosen)))


def _repeats(sample: pa.Array, distinct_share: float) -> bool:
    distinct = sample.unique()
    return bool(len(distinct) - distinct.null_count <= (len(sample) - sample.null_count) * distinct_share)


def _leaves(batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    """Each of Parquet's physical columns, with its dotted path."""
    pending = list(zip(batch.schema.names, batch.columns, strict=True))
    while pending:
        path, column = pending.pop()
        kind = column.type
        if isinstance(kind, pa.StructType):
            pending += zip((f"{path}.{field.name}" for field in kind), column.flatten(), strict=True)
        elif isinstance(kind, pa.ListType):
            pending.append((f"{path}.list.element", pc.list_flatten(column)))
        else:
            yield path, column


def _is_ordered(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def _has_empty_struct(kind: pa.DataType) -> bool:
    if not kind.num_fields:
        return isinstance(kind, pa.StructType)
    return any(_has_empty_struct(kind.field(index).type) for index in range(kind.num_fields))
