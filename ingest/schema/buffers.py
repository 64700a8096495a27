"""NumPy views of Arrow text, for questions that bytes answer faster than any kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Vector = NDArray[Any]
ZERO, NINE, MINUS, DOT, SLASH = b"09-./"
STACK_CELLS = 1 << 16  # enough to outweigh a call, and few enough for the cache


def bytes_of(values: pa.Array) -> tuple[Vector, Vector]:
    """The offsets of a string array, from 0, and the bytes that they point into."""
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4)
    first = int(bounds[0])
    view = np.frombuffer(data or b"", np.uint8, int(bounds[-1]) - first, first)
    return bounds - first if first else bounds, view


def start_of(text: pa.StringScalar, most_bytes: int) -> str:
    """Empty for a null."""
    return str(memoryview(text.as_buffer() or b"")[:most_bytes], "utf-8", "ignore")


def flags(values: pa.Array) -> Vector:
    """A boolean array, with null as false."""
    result: Vector = (values.fill_null(False) if values.null_count else values).to_numpy(zero_copy_only=False)
    return result


def as_indices(places: Vector) -> pa.Array:
    """For `take`. Any other way from NumPy to Arrow imports `numpy.ma`, and perhaps pandas."""
    return pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(np.ascontiguousarray(places, np.int64))])


def only(values: pa.Array, keep: Vector) -> pa.Array:
    """Null wherever `keep` is false."""
    return values if keep.all() else values.take(pa.array(np.arange(len(values)), mask=~keep))


def with_byte(values: pa.Array, old: int, new: int) -> pa.Array:
    """Twenty times quicker than `replace_substring`."""
    offsets, data = bytes_of(values)
    changed = data ^ (data == old).view(np.uint8) * np.uint8(old ^ new)
    validity = pa.py_buffer(np.packbits(flags(values.is_valid()), bitorder="little")) if values.null_count else None
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(changed), validity)


def shapes_of(values: pa.Array) -> tuple[Vector, list[str]]:
    """Each value's index into the distinct shapes, as `spelling.shape_of` makes them. A null's shape is empty."""
    offsets, data = bytes_of(values)
    digits = data - ZERO < 10
    inner = np.zeros(len(data) + 1, bool)
    inner[1:] = digits
    inner[offsets] = False
    changed = digits & (inner[:-1] | (data != ZERO))
    shaped = data + (NINE - data) * changed.view(np.uint8)
    encoded = pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(shaped)).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_pylist()


def single(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def stacks(places: list[int], rows: int) -> list[list[int]]:
    """These columns in groups that are worth working on as one."""
    size = max(STACK_CELLS // max(rows, 1), 1)
    return [places[start : start + size] for start in range(0, len(places), size)]
