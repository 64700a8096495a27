"""The quick ways through JSON give what Python's parser gives, or stand back."""

import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from msgspec import Raw

from ingest.formats.json.assembling import walked_columns
from ingest.formats.json.blocks import JsonBlock
from ingest.formats.json.marks import PlaceSet, quotes_in
from ingest.formats.json.parsing import parse_quickly, parse_with_care, type_of
from ingest.formats.json.walking import Unwalkable
from tests.support.reading import read

STYLES = [{"separators": (",", ":")}, {}, {"indent": 2}, {"indent": "\t", "separators": (" ,", " : ")}]
KEYS = ["a", "ab", "b", "", "é", 'q"', "x,y", "}", "null", "back\\", "a long key " * 9]
TEXTS = ["", "x", "null", "é€😀", '"', "\\", '\\"', '","a":"', "a\nb", "{[", "12345678901234567e-100", "long " * 40]
NUMBERS = ["0", "-7", "1.50", "-0.25", "1e-05", "2E3", "0.30000000000000004", "1.2345678901234568e-05", "123456"]
ODD = [
    *(
        "007",
        ".5",
        "-.5",
        "1.",
        "-",
        "+1",
        "1e",
        "1.2.3",
        "1-2",
        "0x1F",
        "1/2",
        "2026-03-01",
        "",
        "nul",
        "nulll",
        "tru",
    ),
    *("tru", "NaN", "Infinity", "-Infinity", "1e+22", "1e-400", "1e400", "9007199254740993", "9" * 20, "9" * 5000),
    *("0.12345678901234567891", "1.2345678901234567e-05", '"\\ud800"', '"\\x"', '"\\u12"', '"a', "[1,]", "[ ]", "{ }"),
    *('{"a":1,"a":2}', '{"a":1,"a":1}', '{"a":null,"\\u0061":2}', '{"a":1,}', '1,"a":null', '"\t"', "1 ", "1:2", "1["),
    *("1]", "1}", "[1}]", "9007199254740992", "90071992547409920.0"),
]


def shape_of(chance, depth=0):
    kinds = ["text", "integer", "number", "boolean", "any"] + ["object", "list"] * (depth < 3)
    kind = chance.choice(kinds) if depth else "object"
    keys = chance.sample(KEYS, chance.randint(not depth, 4)) if kind == "object" else [0] * (kind == "list")
    return kind, {key: shape_of(chance, depth + 1) for key in keys}


def value_of(chance, shape, looseness, oddness):
    """Numbers and odd values stand between angle brackets."""
    kind, inner = shape
    if chance.random() < oddness:
        return f"<{chance.randrange(len(ODD))}>"
    if kind == "object":
        keys = [key for key in inner if chance.random() >= looseness]
        keys = keys[::-1] if chance.random() < looseness / 2 else keys
        return {
            key: None if chance.random() < looseness else value_of(chance, inner[key], looseness, oddness)
            for key in keys
        }
    if kind == "list":
        return [value_of(chance, inner[0], looseness, oddness) for _ in range(chance.randrange(4))]
    number = f"<{len(ODD) + chance.randrange(len(NUMBERS))}>"
    values = {"text": chance.choice(TEXTS), "integer": chance.randint(-99, 10**12), "number": number, "boolean": True}
    return values.get(kind, chance.choice([*values.values(), False, None, [1], {"a": 1}]))


def random_records(seed, count=12):
    chance = random.Random(seed)
    shape, looseness, oddness = shape_of(chance), chance.choice([0, 0.3]), chance.choice([0, 0, 0.3 / count])
    style, records = chance.choice(STYLES) | {"ensure_ascii": chance.random() < 0.5}, []
    for _ in range(count):
        text = json.dumps(value_of(chance, shape, looseness, oddness), **style)
        for place, spelling in enumerate(ODD + NUMBERS):
            text = text.replace(f'"<{place}>"', spelling)
        data = bytearray(text.encode() or b"0")
        if chance.random() < oddness:
            place = chance.randrange(len(data))
            data[place : place + chance.randrange(2)] = bytes([chance.choice(b'{}[]",:\\ 0n\xff')])
        records.append(bytes(data))
    return records


def block_of(records):
    ends = np.cumsum([len(record) + 1 for record in records]) - 1
    return JsonBlock(b"\n".join(records), ends - [len(record) for record in records], ends, 1)


def exact(value):
    """Comparable whichever way it was parsed: an absent key is a null, and a number is its digits."""
    if isinstance(value, dict):
        return {key: exact(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return list(map(exact, value))
    if isinstance(value, Raw | float) or type(value) is int:
        return "number", value == value and Decimal(bytes(value).decode() if isinstance(value, Raw) else repr(value))
    return value


def test_a_walk_finds_what_pythons_parser_does():
    walked = 0
    for seed in range(1200):
        block = block_of(random_records(seed))
        records, _, bad = parse_with_care(block)
        try:
            columns = walked_columns(block, as_written=seed % 4 == 0, step_bytes=1)
        except Unwalkable:
            continue
        walked += 1
        assert not bad, seed
        assert list(columns) == list(dict.fromkeys(key for record in records for key in record)), seed
        for key, column in columns.items():
            values = [record.get(key) for record in records]
            if isinstance(column, list):
                assert column == values or "nan" in repr(values), seed
            else:
                column.validate(full=True)
                assert (column.type, exact(column.to_pylist())) == (type_of(values), exact(values)), seed
    assert walked > 700


def test_arrow_finds_what_pythons_parser_does():
    parsed = 0
    for seed in range(1200):
        block = block_of(random_records(seed))
        records, _, bad = parse_with_care(block)
        try:
            table = parse_quickly(block, pa.schema(list(type_of(records or [{}]))))
        except TypeError:
            continue
        if table is not None:
            parsed += 1
            assert not bad, seed
            assert exact(table.to_pylist()) == exact(records), seed
    assert parsed > 300


@pytest.mark.parametrize("usual", ["1", "1.5", "true", '"x"'])
def test_no_odd_value_passes_among_usual_ones(usual):
    for odd in ODD:
        block = block_of([f'{{"a":{value},"b":1}}'.encode() for value in (usual, odd, usual)])
        records, _, bad = parse_with_care(block)
        try:
            column = walked_columns(block, step_bytes=1)["a"]
        except Unwalkable:
            continue
        assert not bad, odd
        assert exact(column if isinstance(column, list) else column.to_pylist()) == exact([r["a"] for r in records])


def test_marks_are_found_near_and_far():
    chance = np.random.default_rng(0)
    for share in (0.001, 0.02, 0.5):
        view = (chance.random(300_000) < share).view(np.uint8)
        marks, places = PlaceSet(view, lambda piece: piece == 1), np.flatnonzero(view)
        every = np.arange(places[-1] + 1)
        assert (marks.places() == places).all()
        assert (marks.next(every) == places[np.searchsorted(places, every)]).all()
        assert (marks.is_inside(every) == np.searchsorted(places, every) % 2).all()
    assert quotes_in(rb'"\"\\" "\\\""' + b"\\").places().tolist() == [0, 5, 7, 12]


def test_a_large_file_keeps_late_keys_mixed_kinds_and_long_numbers():
    rows = [f'{{"id": {row}, "v": 1.50, "n": 0.5, "o": {{"p": [1.10]}}}}' for row in range(30_000)]
    rows[-1] = '{"id": -1, "late": true, "v": "x", "n": 0.12345678901234567891, "o": null}'
    columns = read("\n".join(rows).encode(), name="a.jsonl").columns
    assert [column[0] for column in columns.values()] == [0, "1.50", Decimal("0.5"), {"p": [1.1]}, None]
    assert [column[-1] for column in columns.values()] == [-1, "x", Decimal("0.12345678901234567891"), None, True]


@pytest.mark.parametrize("count", [1, 200, 6000])
def test_the_size_of_a_file_changes_no_number(count):
    lines = '{"a": -999.0, "b": [1.2345678901234567e-05]}\n{"a": 2.5, "b": [0.5]}\n{"a": -999, "b": []}\n' * count
    assert read(lines, name="a.jsonl").columns["b"][0] == ["1.2345678901234567e-05"]
    result = read(lines.replace("1.2345678901234567e-05", "1"), {"parse.null_values": ["-999.0"]}, name="a.jsonl")
    assert result.columns["a"] == [None, 2.5, -999] * count


def test_cut_lines_among_many_are_rejected_by_their_numbers():
    lines = [f'{{"id": {row}, "n": {row}, "name": "Köln {row}"}}'.encode() for row in range(9000)]
    lines[10], lines[7000], lines[8000] = lines[10][:31], b"Traceback:", b'{"id": 8000, "n": "x"}'
    result = read(b"\n".join(lines), {"parse.bad_rows": "reject", "columns.n.type": "integer"}, name="a.jsonl")
    assert [row.line for row in result.sink.rejected] == [11, 7001, 8001]
    assert result.columns["id"] == [row for row in range(9000) if row not in (10, 7000, 8000)]
