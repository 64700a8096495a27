"""Parses a block of JSON records: with Arrow where that provably changes nothing, and otherwise with care."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json
from msgspec import Raw

from ingest.formats.decoding import UNDECODABLE, is_utf8
from ingest.formats.json.blocks import JsonBlock, between
from ingest.formats.json.marks import BACKSLASH, quotes_in, texts_at
from ingest.formats.limits import MAX_JSON_DEPTH, MAX_RECORD_CELLS, check_depth, depth_of
from ingest.formats.python_values import SparseValues, columns_of
from ingest.formats.records import BadRow, floats_in
from ingest.schema.buffers import MINUS, Vector, bytes_of
from ingest.schema.cells import Fault
from ingest.schema.numbers import rounded_by_float
from ingest.schema.plain import EXACT_INTEGER, FLOAT_DIGITS
from ingest.schema.typed_cells import json_text

_SCALARS = {str: pa.string(), int: pa.int64(), Raw: pa.float64(), bool: pa.bool_()}
_SEPARATORS = re.compile(r"[\s,\x1a\x1e\ufeff]*")
_CELLS_A_BYTE = 16  # beyond which nearly all of Arrow's work would go into nulls
_REMEDY = "Correct the file."


class _RepeatedKey(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise _RepeatedKey
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_float=Raw,
    parse_constant=lambda word: float(word) if word == "NaN" else Raw(word),
    strict=False,
)


def parse_with_care(
    block: JsonBlock, takes_lists: bool = False
) -> tuple[list[dict[str, Any]], list[int], list[BadRow]]:
    """The records, the index that each has in the block, and the bad ones. Fractions stay as they were written."""
    records, indexes, bad = list[dict[str, Any]](), list[int](), []
    for index, (start, end) in enumerate(zip(block.starts.tolist(), block.ends.tolist(), strict=True)):
        lines_in = 0
        try:
            text = block.data[start:end].decode()
            values = list(_values(text))
            if text.count("{") + text.count("[") > MAX_JSON_DEPTH:
                check_depth(depth_of(values), block.locate(index)[0])
            _check_surrogates(text, values)
            if takes_lists:
                values = [
                    one for value in values for one in (value if type(value) is list else [value]) if one is not None
                ]
            if all(type(value) is dict for value in values):
                records += values
                indexes += [index] * len(values)
                continue
            fault = Fault("the record is not a JSON object", "If the records lie elsewhere, set parse.records.")
        except RecursionError:
            check_depth(MAX_JSON_DEPTH + 1, block.locate(index)[0])
            raise
        except UnicodeDecodeError:
            fault = UNDECODABLE
        except UnicodeEncodeError:
            fault = Fault("a string holds half of a surrogate pair", _REMEDY)
        except _RepeatedKey:
            fault = Fault("an object has two values for one key", _REMEDY)
        except json.JSONDecodeError as error:
            cause = "comments and code fences are not part of it" if text.startswith(("/", "`")) else error.msg.lower()
            fault, lines_in = Fault(f"the JSON is not valid ({cause.removesuffix(' at')})", _REMEDY), error.lineno - 1
        except ValueError:
            fault = Fault("a number has thousands of digits", _REMEDY)
        bad.append(BadRow(*block.locate(index, lines_in), fault))
    return records, indexes, bad


def parse_list(texts: pa.Array) -> list[Any] | None:
    """The value of each text, as `parse_with_care` gives it. None if one would make its record bad."""
    joined = bytes_of(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ","))[1].tobytes()
    try:
        text = joined.decode()
        values: list[Any] = _DECODER.decode(f"[{text}]")
        _check_surrogates(text, values)
    except (ValueError, RecursionError):
        return None
    return values if len(values) == len(texts) else None


def _check_surrogates(text: str, values: list[Any]) -> None:
    """Raises UnicodeEncodeError."""
    if "\\ud" in text or "\\uD" in text:
        json_text(values)


def _values(text: str) -> Iterator[Any]:
    place = 0
    while (match := _SEPARATORS.match(text, place)) and match.end() < len(text):
        value, place = _DECODER.raw_decode(text, match.end())
        yield value


def type_of(values: list[Any]) -> pa.DataType:
    """The type under which Arrow could parse such values. Raises TypeError if there is none."""
    values = values.present if isinstance(values, SparseValues) else values
    types = set(map(type, values)) - {NoneType, float}
    if types == {dict}:
        columns = columns_of([value for value in values if type(value) is dict])
        return pa.struct([(key, type_of(column)) for key, column in columns.items()])
    if types == {list}:
        return pa.list_(type_of([item for value in values if type(value) is list for item in value]))
    if len(types) > 1 and types != {int, Raw}:
        raise TypeError("The values are of different kinds")
    return _SCALARS[Raw if Raw in types else types.pop()] if types else pa.null()


def parse_quickly(block: JsonBlock, schema: pa.Schema) -> pa.Table | None:
    """None unless every record fits the schema, with no other key, and every number survives."""
    starts, ends = block.starts, block.ends
    if not len(starts) or _most_cells(block, schema) > min(MAX_RECORD_CELLS, _CELLS_A_BYTE * block.size):
        return None
    if not block.is_braced().all():
        return None
    view = np.frombuffer(block.data, np.uint8)
    gaps = between(ends[:-1], starts[1:])
    if (view[gaps] > ord(" ")).any():
        view = view.copy()
        view[gaps] = ord(" ")
    view = view[starts[0] : ends[-1]]
    if not is_utf8(block.data, int(ends[-1])) and not is_utf8(view.tobytes()):
        return None
    try:
        table = read_lines(view, schema)
        table.validate(full=BACKSLASH in block.data or "null" in str(schema))
    except pa.ArrowException:
        return None
    floats = [leaf for column in table.columns for leaf in floats_in(column)]
    if len(table) != len(starts) or not all(map(is_moderate, floats)):
        return None
    return None if floats and _has_rounded_numbers(view) else table


def _most_cells(block: JsonBlock, schema: pa.Schema) -> int:
    """Arrow gives each object a cell for every key of its kind, present or not. Any object may be a list's item."""
    level, fields, listed = [(kind, False) for kind in schema.types], 0, 0
    while level:
        in_lists = sum(is_listed for _, is_listed in level)
        fields, listed = fields + len(level) - in_lists, listed + in_lists
        level = [
            (kind.field(place).type, is_listed or pa.types.is_list(kind))
            for kind, is_listed in level
            for place in range(kind.num_fields)
        ]
    objects = block.data.count(b"{", block.starts[0], block.ends[-1]) if listed > _CELLS_A_BYTE else 0
    return len(block) * fields + objects * listed


def read_lines(view: Vector, schema: pa.Schema) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(view)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(view) + 1),
        arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )


def is_moderate(floats: pa.Array) -> bool:
    """False for NaN too."""
    return pc.all(pc.less(pc.abs(floats), float(EXACT_INTEGER))).as_py() is not False


def _has_rounded_numbers(view: Vector) -> bool:
    """Looks at each number that is long, or has an exponent of three digits."""
    is_numeric = np.zeros(len(view) // 4 * 4 + 8, bool)
    np.less(view - MINUS, 13, out=is_numeric[1 : len(view) + 1])
    exponents = np.flatnonzero(is_numeric[1 : len(view)] & (view[1:] | 0x20 == ord("e"))) + 1
    is_numeric[exponents + 1] = True
    is_numeric[exponents[view.take(exponents + 1, mode="clip") == ord("+")] + 2] = True
    tiny = exponents[view.take(exponents + 1, mode="clip") == MINUS]
    tiny = tiny[is_numeric[tiny + 3] & is_numeric[tiny + 4] & is_numeric[tiny + 5]]
    # A run of 16 covers three whole words of four.
    words = is_numeric.view(np.uint32) == 0x01010101
    if not len(tiny) and not (words[2:] & words[1:-1] & words[:-2]).any():
        return False
    quotes = quotes_in(view.tobytes())
    if not quotes.is_inside(tiny).all():
        return True
    starts, ends = np.flatnonzero(is_numeric[1:] != is_numeric[:-1]).reshape(-1, 2).T
    long = np.flatnonzero(ends - starts > FLOAT_DIGITS)
    long = long[~quotes.is_inside(starts[long])]
    numbers = texts_at(view, starts[long], ends[long])
    return bool(rounded_by_float(numbers.filter(pc.match_substring_regex(numbers, "[.eE]"))).any())
