"""How values are spelt in CSV and JSON, and read back. Spelling works on whole columns, outside the GIL."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema.buffers import Vector, bytes_of

_FLOAT_EXPONENT_FROM = 1e10  # where Arrow starts to write floats with an exponent
_DECIMAL_EXPONENT_FROM_SCALE = 7


def spell(values: pa.Array) -> pa.Array:
    """The exact text of each value of a column that is not nested. Nulls stay null."""
    kind = values.type
    if pa.types.is_string(kind):
        return values
    if pa.types.is_floating(kind):
        return _spell_floats(values)
    if pa.types.is_timestamp(kind):
        return _spell_timestamps(values)
    if pa.types.is_decimal(kind) and kind.scale >= _DECIMAL_EXPONENT_FROM_SCALE:
        return _spell_fine_decimals(values)
    return values.cast(pa.string())


def parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    """The reverse of `spell`."""
    if pa.types.is_null(kind):
        return pa.nulls(len(texts))
    return texts.cast(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


@lru_cache(maxsize=4096)
def literal(text: str | None) -> pa.Scalar:
    return pa.scalar(text, pa.string())


def concatenate(*parts: pa.Array | str, separator: str = "", null: str | None = None) -> pa.Array:
    """Join columns and constants, row by row. A null part is spelt as `null`, or else makes the result null.

    A column of one value is a constant beside longer ones.
    """
    rows, merged = max((len(part) for part in parts if not isinstance(part, str)), default=1), list[Any]()
    for part in parts:
        if not isinstance(part, str) and len(part) == 1 < rows:
            part = part[0].as_py()
        if isinstance(part, str) and merged and isinstance(merged[-1], str):
            merged[-1] += separator + part
        else:
            merged.append(part)
    options = pc.JoinOptions() if null is None else pc.JoinOptions("replace", null)
    arguments = [literal(part) if isinstance(part, str) else part for part in (*merged, separator)]
    return pc.call_function("binary_join_element_wise", arguments, options)


def characters(texts: pa.Array) -> Vector:
    """The UTF-8 of all values end to end, without a copy."""
    return bytes_of(texts)[1] if len(texts) else np.empty(0, np.uint8)


def _spell_floats(values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = np.abs(numbers)
        is_plain, thousandths = sizes < _FLOAT_EXPONENT_FROM, np.rint(sizes * 1000)
        if np.count_nonzero(is_plain & (thousandths / 1000 == sizes)) == len(values) - values.null_count:
            return _spell_thousandths(thousandths.astype(np.int64), np.signbit(numbers), values)
        # Without its ".0" a whole number would make readers take the column for integers in some files.
        whole = np.flatnonzero((np.trunc(numbers) == numbers) & is_plain)
    texts = values.cast(pa.string())
    if len(whole):
        texts = _with_suffix(texts, whole, ".0")
    if pc.is_finite(values).false_count:
        texts = pc.replace_substring(pc.replace_substring(texts, "nan", "NaN"), "inf", "Infinity")
    return texts


def _spell_thousandths(counts: Vector, is_negative: Vector, values: pa.Array) -> pa.Array:
    """Amounts of money, mostly. Two integers are quicker to spell than a float, and give the same shortest text."""
    units = counts // 1000
    parts = [pa.array(units).cast(pa.string()), _fractions().take(counts - units * 1000)]
    texts = concatenate(*([pc.if_else(is_negative, literal("-"), literal(""))] if is_negative.any() else []), *parts)
    return pc.if_else(values.is_valid(), texts, literal(None)) if values.null_count else texts


@cache
def _fractions() -> pa.Array:
    return pa.array([".0", *(f".{count:03}".rstrip("0") for count in range(1, 1000))])


def _with_suffix(texts: pa.Array, rows: Vector, suffix: str) -> pa.Array:
    """Joins the runs between those rows, which is cheaper than touching every row."""
    offsets, data = bytes_of(texts)
    cuts = pa.py_buffer(np.concatenate(([0], offsets[rows + 1], offsets[-1:])).astype(np.int32))
    runs = pa.StringArray.from_buffers(len(rows) + 1, cuts, pa.py_buffer(data))
    growth = np.zeros(len(offsets), np.int32)
    growth[rows + 1] = len(suffix)
    bounds = offsets + growth.cumsum(dtype=np.int32)
    joined = characters(concatenate(runs, suffix))
    validity = texts.is_valid().buffers()[1] if texts.null_count else None
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(bounds), pa.py_buffer(joined), validity)


def _spell_timestamps(values: pa.Array) -> pa.Array:
    # Arrow spells times with a zone many times slower, and these are all UTC.
    naive = values.view(pa.timestamp(values.type.unit))
    try:
        texts = naive.cast(pa.timestamp("s")).cast(pa.string())
    except pa.ArrowInvalid:  # some have a fraction of a second
        texts = pc.replace_substring(naive.cast(pa.string()), ".000000", "")
    texts = pc.binary_replace_slice(texts, 10, 11, "T")
    return concatenate(texts, "Z") if values.type.tz else texts


def _spell_fine_decimals(values: pa.Array) -> pa.Array:
    """Arrow would write the small ones, zero too, with an exponent."""
    scale = values.type.scale
    signed = values.view(pa.decimal128(values.type.precision, 0)).cast(pa.string())
    digits = pc.ascii_lpad(pc.ascii_ltrim(signed, "-"), scale + 1, "0")
    sign = pc.if_else(pc.starts_with(signed, "-"), literal("-"), literal(""))
    return concatenate(sign, pc.binary_replace_slice(digits, -scale, -scale, "."))
