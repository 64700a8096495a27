"""The fast way: one Arrow cast, after cheap proof that it loses nothing.

Arrow's casts also accept `007`, `0x1F`, `1e5`, `nan` and any number of digits. Where the proof fails, the answer is
None and the values are surveyed one shape at a time. Both ways report the same kinds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema import evidence as kind
from ingest.schema.buffers import DOT, MINUS, NINE, SLASH, STACK_CELLS, ZERO, Vector, as_indices, bytes_of, stacks
from ingest.schema.evidence import Evidence

FLOAT_DIGITS = 15
EXACT_INTEGER = 2**53
FIRST_DAY, LAST_DAY = -719162, 2932896  # years 1 to 9999
DAY_MICROS = 86_400_000_000
_SAMPLE_BYTES = 64
_DATE_BYTES = 10
_FEWEST_FOR_RUNS, _SHORTEST_RUN = 5000, 20
NAIVE, UTC = pa.timestamp("us"), pa.timestamp("us", "UTC")


class Plain(NamedTuple):
    values: pa.Array
    kinds: int
    digits: int = kind.UNEVEN


def read_plain(values: pa.Array) -> Plain | None:
    """Read values that are all plain numbers, or all ISO dates, or all ISO times."""
    found = _read(values, [len(values) - values.null_count])
    return found[0] if found else None


def read_short_numbers(columns: Sequence[pa.Array]) -> dict[int, Plain]:
    """What `read_plain` gives for some of these equally long columns, by their places.

    Short columns of numbers are read end to end, since for each by itself the calls cost more than the work.
    """
    alike: tuple[list[int], list[int]] = [], []
    rows = len(columns[0]) if columns else 0
    for place, column in enumerate(columns if rows * 4 <= STACK_CELLS else ()):
        start = bytes_of(column)[1][:_SAMPLE_BYTES].tobytes()
        if start and not start.translate(None, b"0123456789.-") and start[4:5] + start[7:8] != b"--":
            alike[DOT in start].append(place)
    found: dict[int, Plain] = {}
    for has_dots, places in enumerate(alike):
        for stack in stacks(places, rows) if len(places) > 1 else ():
            values = pa.concat_arrays([columns[place] for place in stack])
            plains = _read(values, [rows - columns[place].null_count for place in stack])
            if plains and plains[0].values.type == (pa.float64() if has_dots else pa.int64()):
                found |= zip(stack, plains, strict=True)
    return found


def _read(values: pa.Array, counts: list[int]) -> list[Plain] | None:
    """`values` holds equally long columns end to end, and `counts` says how many of each are not null."""
    offsets, data = bytes_of(values)
    if not len(data) or not MINUS <= data[0] <= NINE:
        return None
    starts, ends = offsets[:-1], offsets[1:]
    if values.null_count:
        filled = ends > starts
        starts, ends = starts[filled], ends[filled]
    if len(starts) != sum(counts):
        return None
    try:
        if ends[0] - starts[0] >= 10 and data[4] == MINUS:
            moments = _moments(values, data, starts, ends - starts) if len(counts) == 1 else None
            return [moments] if moments else None
        return _numbers(values, data, starts, ends, counts)
    except pa.ArrowInvalid:
        return None


def _numbers(values: pa.Array, data: Vector, starts: Vector, ends: Vector, counts: list[int]) -> list[Plain] | None:
    lowest = data.min()
    if lowest < MINUS or data.max() > NINE or SLASH in data[: ends[0]]:
        return None
    firsts, rows = np.cumsum([0, *counts[:-1]]), len(values) // len(counts)
    edges = starts[firsts]
    dots = _count_each(data == DOT, edges) if lowest <= DOT else [0]
    if sum(dots) > len(starts):  # as in 31.01.2026, on which the cast would be slow to fail
        return None
    sizes = np.diff(edges, append=len(data)).tolist()
    if lowest == MINUS:
        starts = starts + (_bytes_at(data, starts) == MINUS)
    lengths = ends - starts
    leads_with_zero = _bytes_at(data, starts) == ZERO
    longest = np.maximum.reduceat(lengths, firsts).tolist()
    if not any(dots):
        if (leads_with_zero & (lengths > 1)).any():
            return None
        integers = _apart(pc.cast(values, pa.int64()), rows)
        is_signed = np.minimum.reduceat(data, edges) == MINUS if lowest == MINUS else [False] * len(counts)
        return [
            Plain(
                column,
                integer_evidence(column).kinds if most > FLOAT_DIGITS else kind.INTEGER,
                most if most * count == size and not signed else kind.UNEVEN,
            )
            for column, most, count, size, signed in zip(integers, longest, counts, sizes, is_signed, strict=True)
        ]
    if not all(dots) or (_bytes_at(data, ends - 1) == DOT).any():
        return None
    if (leads_with_zero & (lengths > 1) & (_bytes_at(data, starts + 1) != DOT)).any():
        return None
    floats = pc.cast(values, pa.float64())
    if max(longest) > FLOAT_DIGITS:
        long = pc.greater(pc.binary_length(values), FLOAT_DIGITS)
        if not pc.cast(floats.filter(long), pa.string()).equals(values.filter(long)):
            return None
    could_group = (_bytes_at(data, ends - 4) == DOT) & (lengths > 4) & (lengths < 8) & ~leads_with_zero
    return [
        Plain(
            column,
            (kind.FRACTION | kind.POINT) * (pointed > doubtful)
            | kind.POINT_OR_GROUP * (doubtful > 0)
            | kind.INTEGER * (pointed < count),
        )
        for column, pointed, doubtful, count in zip(
            _apart(floats, rows), dots, _count_each(could_group, firsts), counts, strict=True
        )
    ]


def _bytes_at(data: Vector, places: Vector) -> Vector:
    return data.take(places, mode="clip")


def _count_each(marks: Vector, starts: Vector) -> list[int]:
    """How many are true from each start to the next."""
    if len(starts) == 1:
        return [int(np.count_nonzero(marks))]
    counts: list[int] = np.add.reduceat(marks.view(np.uint8), starts, dtype=np.int32).tolist()
    return counts


def _apart(values: pa.Array, rows: int) -> list[pa.Array]:
    return [values.slice(start, rows) for start in range(0, len(values), rows)]


def integer_evidence(integers: pa.Array) -> Evidence:
    least, most = pc.min_max(integers).as_py().values()
    if least is None:
        return Evidence(kind.INTEGER)
    digits = len(str(most)) if least >= 0 and len(str(least)) == len(str(most)) else kind.UNEVEN
    if max(-least, most) > EXACT_INTEGER:
        return Evidence(kind.INTEGER | kind.BIG, 19, digits=digits)
    return Evidence(kind.INTEGER, digits=digits)


def _moments(values: pa.Array, data: Vector, starts: Vector, lengths: Vector) -> Plain | None:
    is_dates = lengths.max() == _DATE_BYTES
    if is_dates and len(data) == _DATE_BYTES * len(values) and (dates := _sorted_dates(values, data)):
        return dates
    # Years that begin with 0 or 9 may leave the calendar, once an offset is applied.
    if (data.take(starts, mode="clip") - (ZERO + 1) > 7).any():
        return None
    if is_dates:
        return Plain(pc.cast(values, pa.date32()), kind.DATE)
    if lengths.min() < 16 or (data.take(starts + 13) != ord(":")).any():
        return None
    if bytes(data[16 : lengths[0]]).strip(b"0123456789:."):
        return Plain(pc.cast(values, UTC), kind.ZONED)
    return Plain(pc.cast(values, NAIVE), kind.TIME)


def _sorted_dates(values: pa.Array, data: Vector) -> Plain | None:
    """Reads each run of equal dates once, if they are few."""
    if len(values) < _FEWEST_FOR_RUNS:
        return None
    differs = data[_DATE_BYTES:] != data[:-_DATE_BYTES]
    if np.count_nonzero(differs) * _SHORTEST_RUN > len(values):
        return None
    firsts = np.append(0, np.flatnonzero(differs) // _DATE_BYTES + 1)  # one that stands twice makes an empty run
    if (runs := read_plain(values.take(as_indices(firsts)))) is None:
        return None
    days = runs.values.view(pa.int32()).to_numpy().repeat(np.diff(firsts, append=len(values)))
    return runs._replace(values=pa.Array.from_buffers(pa.date32(), len(days), [None, pa.py_buffer(days)]))
