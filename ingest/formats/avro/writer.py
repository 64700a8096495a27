"""Avro container files with deflate. Polars encodes the rows; the schema and the container are made here.

Polars knows only some of Avro's types and names, so it sees each column as the bare numbers or bytes that Avro stores.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
from isal import isal_zlib

from ingest.formats import ByteSink, Form
from ingest.formats.avro.container import blocks_in, framed, header_of, read_exactly, read_long
from ingest.formats.avro.schema import record_schema
from ingest.formats.limits import type_depth
from ingest.formats.writing.tables import map_items, pieces, plain_schema, plain_values

_BLOCK_BYTES = 2 << 20
_DEFLATE_LEVEL = 1
_POLARS_DEPTH = 25  # it reads no schema of more than 128 JSON levels, and a record takes four


class AvroEncoder:
    def __init__(self, schema: pa.Schema, out: ByteSink) -> None:
        self._header, self._out = _header(plain_schema(schema), b"deflate"), out
        out.write(self._header)

    def write(self, table: pa.Table) -> None:
        for piece in pieces(table, _BLOCK_BYTES):
            file, columns = io.BytesIO(), [_strip(plain_values(column)) for column in piece.columns]
            pl.DataFrame(pa.record_batch(columns, _positions(len(columns)))).write_avro(file)
            file.seek(0)
            for count, data in blocks_in(file):
                self._out.write(framed(count, isal_zlib.compress(data, _DEFLATE_LEVEL, wbits=-15), self._header))

    def close(self) -> None:
        """A container has no footer."""


def open_encoder(form: Form, schema: pa.Schema, out: ByteSink) -> AvroEncoder:
    return AvroEncoder(schema, out)


def decode(form: Form, schema: pa.Schema, source: BinaryIO) -> Iterator[pa.Table]:
    bare = pa.schema(list(_bare_type(pa.struct(schema))))
    header, deep = _header(bare, b"null"), max(map(type_depth, schema.types)) > _POLARS_DEPTH
    for count, data in blocks_in(source):
        rows = isal_zlib.decompress(data, wbits=-15)
        frame = (
            _read_rows(count, rows, bare) if deep else pl.read_avro(io.BytesIO(header + framed(count, rows, header)))
        )
        yield pa.Table.from_arrays(list(map(_restore, frame.iter_columns(), schema.types)), schema=schema)


def _read_rows(count: int, data: bytes, bare: pa.Schema) -> pl.DataFrame:
    """The slow way, for schemas that are too deep for Polars and for fastavro."""
    file, kinds = io.BytesIO(data), bare.types
    rows = [[_read_value(file, kind) for kind in kinds] for _ in range(count)]
    return pl.DataFrame(pa.table(list(map(pa.array, zip(*rows, strict=True), kinds)), schema=bare))


def _read_value(file: BinaryIO, kind: pa.DataType) -> object:
    if not read_long(file):  # the branch of the union with null
        return None
    if pa.types.is_struct(kind):
        return {field.name: _read_value(file, field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_read_value(file, kind.value_type) for count in iter(lambda: read_long(file), 0) for _ in range(count)]
    if pa.types.is_boolean(kind):
        return read_exactly(file, 1) != b"\0"
    if pa.types.is_floating(kind):
        return struct.unpack("<d", read_exactly(file, 8))[0]
    if pa.types.is_integer(kind):
        return read_long(file)
    data = read_exactly(file, read_long(file))
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-kind.scale}") if pa.types.is_decimal(kind) else data


def _positions(count: int) -> list[str]:
    return [f"f{index}" for index in range(count)]


def _bare_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(zip(_positions(len(kind)), (_bare_type(field.type) for field in kind), strict=True))
    if pa.types.is_list(kind):
        return pa.list_(_bare_type(kind.value_type))
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return pa.string() if pa.types.is_null(kind) else kind


def _strip(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_struct(kind):
        children = [_strip(child) for child in values.flatten()]
        return pa.StructArray.from_arrays(children, _positions(len(children)), mask=values.is_null())
    if pa.types.is_list(kind):
        return map_items(values, _strip)
    if pa.types.is_decimal(kind):
        return _big_endian(values)
    if pa.types.is_null(kind):
        return pa.nulls(len(values), _bare_type(kind))
    return values.view(_bare_type(kind)) if pa.types.is_temporal(kind) else values


def _big_endian(decimals: pa.Array) -> pa.Array:
    """Polars drops the leading zero byte of a decimal such as 327.68, which makes it negative."""
    width = (10**decimals.type.precision).bit_length() // 8 + 1
    validity, data = decimals.buffers()
    count = decimals.offset + len(decimals)
    swapped = np.frombuffer(data or b"", np.uint8, 16 * count).reshape(count, 16)[:, width - 1 :: -1].copy()
    buffers = [validity, pa.py_buffer(np.arange(count + 1) * width), pa.py_buffer(swapped)]
    return pa.Array.from_buffers(pa.large_binary(), count, buffers)[decimals.offset :]


def _restore(bare: pl.Series, kind: pa.DataType) -> pa.Array:
    """Level by level, because Arrow takes no more than 64 levels from Polars at once."""
    if pa.types.is_struct(kind):
        children = [_restore(bare.struct[index], field.type) for index, field in enumerate(kind)]
        return pa.StructArray.from_arrays(children, type=kind, mask=bare.is_null().to_arrow())
    if pa.types.is_list(kind):
        offsets = np.cumulative_sum(bare.list.len().fill_null(0).to_numpy(), include_initial=True)
        items = _restore(bare.explode(empty_as_null=False, keep_nulls=False), kind.value_type)
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, kind, mask=bare.is_null().to_arrow())
    return pa.nulls(len(bare)) if pa.types.is_null(kind) else bare.to_arrow().cast(kind)


@lru_cache(maxsize=16)
def _header(row: pa.Schema, codec: bytes) -> bytes:
    return header_of(record_schema(row), codec)
