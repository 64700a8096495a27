"""JSON lines, and the JSON text that stands for nested values in CSV."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.formats import ByteSink, Form
from ingest.formats.writing.lines import LineEncoder, blocks
from ingest.formats.writing.tables import map_items
from ingest.formats.writing.text import characters, concatenate, is_number, literal, parse, spell

# Numbers with a fraction stay text until the schema says whether they are floats or decimals.
_DECODER = msgspec.json.Decoder(float_hook=str)

Parts = list[Any]  # constants and columns of text, to be joined row by row


def open_encoder(form: Form, schema: pa.Schema, out: ByteSink) -> LineEncoder:
    names = schema.names
    return LineEncoder(form, out, lambda columns: _join([*_object_parts(names, columns), "\n"]))


def decode(form: Form, schema: pa.Schema, source: BinaryIO) -> Iterator[pa.Table]:
    for block in blocks(form, source):
        yield pa.Table.from_arrays(_build_fields(_DECODER.decode_lines(block), schema), schema=schema)


def spell_nested(values: pa.Array) -> pa.Array:
    """The JSON text of each list or struct. Nulls stay null."""
    if isinstance(values, pa.StructArray):
        texts = _join(_object_parts([field.name for field in values.type], values.flatten()))
        return pc.if_else(values.is_valid(), texts, literal(None))
    lists = map_items(values, lambda items: _join(_parts(items)))
    return concatenate("[", pc.binary_join(lists, literal(",")), "]")


def parse_nested(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    return _build([None if text is None else _DECODER.decode(text) for text in texts.to_pylist()], kind)


def _join(parts: Parts) -> pa.Array:
    return concatenate(*parts, null="null")


def _object_parts(names: list[str], columns: list[pa.Array]) -> Parts:
    parts: Parts = ["{"]
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        parts += [f"{',' if index else ''}{_quoted(name)}:", *_parts(column)]
    return [*parts, "}"]


def _parts(values: pa.Array) -> Parts:
    kind = values.type
    if pa.types.is_nested(kind):
        return [spell_nested(values)]
    texts = spell(values)
    if pa.types.is_floating(kind) and (finite := pc.is_finite(values)).false_count:
        return [pc.if_else(finite, texts, concatenate('"', texts, '"'))]  # JSON has no such numbers
    if is_number(kind) or pa.types.is_boolean(kind):
        return [texts]
    parts = ['"', _escape(texts) if pa.types.is_string(kind) else texts, '"']
    return [concatenate(*parts)] if texts.null_count else parts


def _escape(texts: pa.Array) -> pa.Array:
    data = characters(texts)
    is_special = (data == ord('"')) | (data == ord("\\"))
    if data.min(initial=255) < 0x20:
        is_special |= data < 0x20
    if is_special.any():
        found = data[is_special]
        # Descending order puts the backslash first, before others bring in backslashes of their own.
        for character in map(chr, np.flatnonzero(np.bincount(found))[::-1]):
            texts = pc.replace_substring(texts, character, _quoted(character)[1:-1])
    return texts


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _build(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_nested(kind):
        nulls = pa.array([value is None for value in values], pa.bool_())
        if pa.types.is_struct(kind):
            return pa.StructArray.from_arrays(_build_fields(values, kind), type=kind, mask=nulls)
        offsets = pa.array(np.cumsum([0, *(len(value or ()) for value in values)]), pa.int32())
        items = _build([item for value in values for item in value or ()], kind.value_type)
        return pa.ListArray.from_arrays(offsets, items, kind, mask=nulls)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.array(values, kind)
    if pa.types.is_decimal(kind):
        values = [None if value is None else str(value) for value in values]
    return parse(pa.array(values, pa.string()), kind)


def _build_fields(records: list[Any], fields: pa.Schema | pa.StructType) -> list[pa.Array]:
    named = [(field.name, field.type) for field in fields]
    return [_build([record[name] if record else None for record in records], kind) for name, kind in named]
