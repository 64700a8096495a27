"""Reads Avro records without nested values through Polars, which sees only the numbers and bytes that are stored."""

from __future__ import annotations

import io
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.read import LOGICAL_READERS

from ingest.formats.avro.container import framed, header_of
from ingest.formats.python_values import cells_of_values
from ingest.formats.records import RawColumn, RecordBlock
from ingest.schema.buffers import Vector, flags, single
from ingest.schema.ranges import beyond_range, raw_json
from ingest.schema.typed_cells import cells_of

_STORED = {
    "boolean": pa.bool_(),
    "long": pa.int64(),
    "float": pa.float64(),
    "double": pa.float64(),
    "string": pa.string(),
    "bytes": pa.binary(),
}
_WIDTHS = {"boolean": 1, "float": 4, "double": 8}
_MOMENTS = {
    "int-date": pa.date32(),
    "long-timestamp-millis": pa.timestamp("ms", "UTC"),
    "long-timestamp-micros": pa.timestamp("us", "UTC"),
    "long-local-timestamp-millis": pa.timestamp("ms"),
    "long-local-timestamp-micros": pa.timestamp("us"),
}


class _FlatField(NamedTuple):
    name: str
    schema: dict[str, Any]
    stored: str
    bare: str | list[str]

    def python_values(self, values: pa.Array) -> list[Any]:
        """As fastavro gives them."""
        read = LOGICAL_READERS.get(f"{self.schema['type']}-{self.schema.get('logicalType')}")
        stored: list[Any] = values.to_pylist()
        return [None if one is None else read(one, self.schema, None) for one in stored] if read else stored

    def sizes(self, values: pa.Array) -> Vector:
        """The bytes that each value takes, if it is written as Avro prescribes."""
        if self.stored in _WIDTHS:
            sizes = np.full(len(values), _WIDTHS[self.stored])
        elif self.stored == "long":
            sizes = _varint_sizes(values.fill_null(0).to_numpy())
        else:
            lengths = pc.binary_length(values).fill_null(0).to_numpy().astype(np.int64)
            sizes = lengths + _varint_sizes(lengths)
        return sizes * flags(values.is_valid()) + 1 if isinstance(self.bare, list) else sizes

    def is_marked(self, values: pa.Array, data: Vector, starts: Vector) -> bool:
        """Whether the branch of each union, and each boolean, is the byte that it should be."""
        is_valid = flags(values.is_valid())
        if isinstance(self.bare, list):
            if (data[starts] != 2 * (is_valid == (self.bare[0] == "null"))).any():
                return False
            starts = starts + 1
        return self.stored != "boolean" or bool((data[starts[is_valid]] < 2).all())

    def column(self, values: pa.Array) -> RawColumn:
        if values.null_count < len(values) and "logicalType" not in self.schema:
            return RawColumn(values, cells_of)
        if values.null_count < len(values) and not self.schema.get("spark"):
            kind = _MOMENTS.get(self.schema.get("reader", ""))
            moments = kind and _as_moments(values, kind)
            if moments is not None:
                return RawColumn(moments, cells_of)
        return RawColumn(self.python_values(values), cells_of_values)


def _varint_sizes(numbers: Vector) -> Vector:
    zigzag, sizes = (numbers << 1 ^ numbers >> 63).view(np.uint64), np.ones(len(numbers), np.int64)
    for bits in range(7, int(zigzag.max()).bit_length(), 7):
        sizes += zigzag >= 1 << bits
    return sizes


def _as_moments(counts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        moments = (counts.cast(pa.int32()) if kind == pa.date32() else counts).view(kind)
    except pa.ArrowInvalid:
        return None
    return moments if beyond_range(moments) is None else None


def _flat_field(field: dict[str, Any]) -> _FlatField | None:
    branches = field["type"] if isinstance(field["type"], list) else [field["type"]]
    filled = [branch for branch in branches if branch != "null"]
    if len(filled) != 1 or (isinstance(field["type"], list) and len(branches) != 2):
        return None
    schema = filled[0] if isinstance(filled[0], dict) else {"type": filled[0]}
    stored = "long" if schema["type"] == "int" else str(schema["type"])
    bare = ["null" if branch == "null" else stored for branch in branches] if len(branches) > 1 else stored
    return _FlatField(field["name"], schema, stored, bare) if stored in _STORED else None


class FlatRecords:
    def __init__(self, fields: list[_FlatField]) -> None:
        self._fields = fields
        bare = [{"name": f"f{place}", "type": field.bare} for place, field in enumerate(fields)]
        self._header = header_of({"type": "record", "name": "Record", "fields": bare}, b"null")
        self._schema = pa.schema([(f"f{place}", _STORED[field.stored]) for place, field in enumerate(fields)])

    @classmethod
    def of(cls, schema: Any) -> FlatRecords | None:
        given = schema["fields"] if isinstance(schema, dict) and schema["type"] == "record" else []
        fields = {field.name: field for field in map(_flat_field, given) if field}
        return cls(list(fields.values())) if given and len(fields) == len(given) else None

    def decode(self, counts: list[int], parts: list[bytes]) -> pa.Table | None:
        """The records of these blocks. None if they are damaged or unusual."""
        import polars as pl

        data = b"".join(parts)
        if min(counts) < 1 or sum(counts) * len(self._fields) > len(data):  # each value takes a byte
            return None
        try:
            frame = pl.read_avro(io.BytesIO(self._header + framed(sum(counts), data, self._header)))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            return None
        stored = frame.to_arrow().cast(self._schema)
        return stored if self._fills(stored, counts, parts, np.frombuffer(data, np.uint8)) else None

    def _fills(self, stored: pa.Table, counts: list[int], parts: list[bytes], data: Vector) -> bool:
        """Polars checks little, so the values have to account for each block, byte for byte."""
        pairs = list(zip(self._fields, map(single, stored.columns), strict=True))
        sizes = [field.sizes(values) for field, values in pairs]
        ends = np.cumsum(lengths := reduce(np.add, sizes))
        if (ends[np.cumsum(counts) - 1] != np.cumsum([len(part) for part in parts])).any():
            return False
        starts = accumulate(sizes, initial=ends - lengths)
        return all(field.is_marked(values, data, own) for (field, values), own in zip(pairs, starts, strict=False))

    def records(self, stored: pa.Table) -> RecordBlock:
        pairs = list(zip(self._fields, map(single, stored.columns), strict=True))

        def text_of(row: int) -> str:
            return raw_json({field.name: field.python_values(values[row : row + 1])[0] for field, values in pairs})

        return RecordBlock(
            {field.name: field.column(values) for field, values in pairs}, len(stored), None, (), text_of
        )
