"""Turns numbers in any spelling into Arrow numbers, and finds those that would change on the way."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema.buffers import Vector, flags, with_byte
from ingest.schema.spelling import LONGEST, LOOKALIKES

_KEPT = frozenset("0123456789-eE.,(%infINFtyTY")
_UNROUNDED = Context(prec=2 * LONGEST)


def canonical(values: pa.Array, shapes: Iterable[str], mark: str) -> pa.Array:
    """Respell numbers as Arrow reads them. `shapes` are theirs, and tell which steps are needed."""
    shapes = list(shapes)
    present = set("".join(shapes))
    steps = [(sign, LOOKALIKES.get(sign, "")) for sign in sorted(present - _KEPT)]
    present |= {plain for _, plain in steps}
    steps += [step for step in [("," if mark == "." else ".", ""), (",", "."), ("(", "-")] if step[0] in present]
    for old, new in steps:
        is_byte = len(old.encode()) == len(new.encode()) == 1
        values = with_byte(values, ord(old), ord(new)) if is_byte else pc.replace_substring(values, old, new)
    if any(sign in shape.lstrip()[1:] for shape in shapes for sign in "-−－"):
        values = pc.replace_substring_regex(values, r"^([^-]+)-(%?)$", r"-\1\2")
    return pc.replace_substring(values, "%", "e-2") if "%" in present else values


def rounded_by_float(numbers: pa.Array) -> Vector:
    """Which canonical numbers come back with other digits after a trip through a float."""
    back = pc.cast(pc.cast(numbers, pa.float64()), pa.string())
    differs = flags(pc.not_equal(back, numbers)).copy()
    if differs.any():
        differs[differs] = flags(pc.not_equal(_digits(back.filter(differs)), _digits(numbers.filter(differs))))
    return differs


def _digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_trim(pc.replace_substring_regex(numbers, r"[eE].*|[-.]", ""), "0")


def prints_from_float(number: str) -> bool:
    """True of `0.10000000000000001`, which is how C and many databases print the float 0.1."""
    exact = Decimal(number)
    digits = len(exact.normalize(_UNROUNDED).as_tuple().digits)
    return digits <= 17 and "." in number and Decimal(f"{float(number):.{digits - 1}e}") == exact


def exactly(numbers: pa.Array, to: pa.DataType, *, is_tame: bool) -> pa.Array:
    """Cast canonical numbers to integers or decimals, with null for each that does not fit.

    Arrow may overflow unnoticed on numbers that are not tame: those with an exponent or very many digits.
    """
    if is_tame:
        with suppress(pa.ArrowInvalid):
            is_whole = pa.types.is_integer(to) and not pc.any(pc.match_substring_regex(numbers, "[.e]")).as_py()
            return pc.cast(numbers if is_whole or pa.types.is_decimal(to) else pc.cast(numbers, pa.decimal128(38)), to)
    encoded = numbers.dictionary_encode()
    return pa.array([_fitted(number, to) for number in encoded.dictionary.to_pylist()], to).take(encoded.indices)


def _fitted(number: str, to: pa.DataType) -> int | Decimal | None:
    scale = to.scale if pa.types.is_decimal(to) else 0
    units = Decimal(number).scaleb(scale, _UNROUNDED)
    if not units.is_finite() or units != units.to_integral_value():
        return None
    if pa.types.is_integer(to):
        return int(units) if np.iinfo(np.int64).min <= int(units) <= np.iinfo(np.int64).max else None
    return Decimal(int(units)).scaleb(-scale, _UNROUNDED) if abs(int(units)) < 10**to.precision else None
