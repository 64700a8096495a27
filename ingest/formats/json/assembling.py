"""Makes columns of the values that a walk has found."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.formats.json.blocks import JsonBlock
from ingest.formats.json.marks import BACKSLASH, QUOTE, texts_at
from ingest.formats.json.parsing import is_moderate, parse_list, read_lines
from ingest.formats.json.walking import LIST, NULL, OBJECT, Node, Spans, Unwalkable, Walk
from ingest.formats.limits import MAX_RECORD_CELLS
from ingest.formats.records import spread
from ingest.schema import evidence
from ingest.schema.buffers import MINUS, NINE, ZERO, Vector, bytes_of, single
from ingest.schema.numbers import rounded_by_float
from ingest.schema.plain import FLOAT_DIGITS, read_plain

_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE]-?[0-9][0-9]?)?$"
_TEXT = pa.schema({"": pa.string()})


class _Untyped(Exception):
    """No Arrow type holds the values exactly, if they are valid at all."""


def walked_columns(block: JsonBlock, step_bytes: int, *, as_written: bool = False) -> dict[str, pa.Array | list[Any]]:
    """Python's values for a column that no Arrow type holds exactly, or `as_written`. Raises Unwalkable."""
    root, assembler, size = Walk(block, step_bytes).records(), _Assembler(block.data), len(block)
    columns: dict[str, pa.Array | list[Any]] = {}
    for name, node in _in_order(root.fields):
        values = None
        if not as_written or not any(spans.kind in (OBJECT, LIST) for spans in node.spans):
            with suppress(_Untyped, pa.ArrowInvalid):
                values = assembler.array(node, None, size)
        is_exact = values is not None and not (as_written and values.type == pa.float64())
        columns[name] = values if is_exact else assembler.python_values(node, size)
    return columns


def _in_order(fields: dict[str, Node]) -> list[tuple[str, Node]]:
    return sorted(fields.items(), key=lambda field: min(spans.starts[0] for spans in field[1].spans))


class _Assembler:
    def __init__(self, data: bytes) -> None:
        self._data, self._cells = data, 0

    def array(self, node: Node, rows: Vector | None, size: int) -> pa.Array:
        """`rows` has each slot's place in the array, unless that is its number."""
        self._cells += size
        if self._cells > MAX_RECORD_CELLS:
            raise Unwalkable
        found = [spans for spans in node.spans if spans.kind != NULL]
        if len(node.spans) > max(len(found), 1):
            _bounds(node.spans, None, size)  # a null may be one of two values for a key
        if not found:
            return pa.nulls(size)
        if any(spans.kind != found[0].kind for spans in found):
            raise _Untyped
        kind, (is_valid, starts, ends) = found[0].kind, _bounds(found, rows, size)
        validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
        if kind == OBJECT:
            fields = {name: self.array(inner, rows, size) for name, inner in _in_order(node.fields)}
            struct = pa.struct([(name, values.type) for name, values in fields.items()])
            return pa.Array.from_buffers(struct, size, [validity], children=list(fields.values()))
        if kind == LIST:
            offsets, items = self._items(node, rows, size)
            return pa.Array.from_buffers(pa.list_(items.type), size, [validity, offsets], children=[items])
        if kind == QUOTE:
            values = _unescaped(texts_at(self._data, starts + 1, ends - 1))
        else:
            values = _bare_values(texts_at(self._data, starts, ends))
        return values if is_valid is None else spread(values, is_valid)

    def python_values(self, node: Node, size: int) -> list[Any]:
        is_valid, starts, ends = _bounds(node.spans, None, size)
        values = parse_list(texts_at(self._data, starts, ends))
        if values is None:
            raise Unwalkable
        if is_valid is None:
            return values
        given = iter(values)
        return [next(given) if has_value else None for has_value in is_valid.tolist()]

    def _items(self, node: Node, rows: Vector | None, size: int) -> tuple[pa.Buffer, pa.Array]:
        offsets = np.zeros(size + 1, np.int32)
        if node.items is None:
            return pa.py_buffer(offsets), pa.nulls(0)
        owners = np.concatenate(node.owners) if rows is None else rows[np.concatenate(node.owners)]
        np.cumsum(np.bincount(owners, minlength=size), out=offsets[1:])
        places = np.empty_like(owners)
        places[np.argsort(owners, kind="stable")] = np.arange(len(owners))
        return pa.py_buffer(offsets), self.array(node.items, places, len(owners))


def _bounds(found: list[Spans], rows: Vector | None, size: int) -> tuple[Vector | None, Vector, Vector]:
    """Which places have a value, unless all do, and the starts and ends of the values in that order."""
    if len(found) == 1 and rows is None and len(found[0].slots) == size:
        return None, found[0].starts, found[0].ends
    starts, ends = np.zeros((2, size), np.int64)
    for spans in found:
        places = spans.slots if rows is None else rows[spans.slots]
        starts[places], ends[places] = spans.starts, spans.ends
    is_valid = ends > 0
    filled = np.flatnonzero(is_valid)
    if len(filled) != sum(len(spans.slots) for spans in found):  # an object has a key twice
        raise Unwalkable
    return (None, starts, ends) if len(filled) == size else (is_valid, starts[filled], ends[filled])


def _unescaped(texts: pa.Array) -> pa.Array:
    offsets, characters = bytes_of(texts)
    if not (is_slash := characters == BACKSLASH).any():
        return texts
    is_escaped = np.diff(np.searchsorted(np.flatnonzero(is_slash), offsets)) > 0
    chosen = None if is_escaped.all() else pa.array(is_escaped)
    lines = pc.binary_join_element_wise('{"":"', texts if chosen is None else texts.filter(chosen), '"}\n', "")
    plain = single(read_lines(bytes_of(lines)[1], _TEXT).column(0))
    plain.validate(full=True)  # an escape may be half of a surrogate pair
    return plain if chosen is None else pc.replace_with_mask(texts, chosen, plain)


def _bare_values(texts: pa.Array) -> pa.Array:
    offsets, characters = bytes_of(texts)
    if len(characters) and characters[0] > NINE:
        is_true = pc.equal(texts, "true")
        if is_true.true_count + pc.equal(texts, "false").true_count < len(texts):
            raise _Untyped
        return is_true
    plain = read_plain(texts)
    if plain and plain.kinds & evidence.NUMBER:
        starts = offsets[:-1]
        if (characters.take(starts + (characters.take(starts) == MINUS)) < ZERO).any():  # as in .5
            raise _Untyped
        return plain.values
    if pc.match_substring_regex(texts, _NUMBER).false_count or not is_moderate(floats := texts.cast(pa.float64())):
        raise _Untyped
    if rounded_by_float(texts.filter(pc.greater(pc.binary_length(texts), FLOAT_DIGITS))).any():
        raise _Untyped
    return floats
