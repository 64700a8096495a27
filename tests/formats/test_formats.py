"""What each format promises beyond the round trip."""

import datetime as dt
import gc
import io
import subprocess
import sys
import zlib
from decimal import Decimal

import duckdb
import fastavro
import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ingest.errors import ContentError
from ingest.formats import Form, decode, open_encoder
from ingest.formats.avro.schema import field_names
from ingest.formats.writing import lines
from tests.formats.encoding import encode

FORMATS = ["parquet", "avro", "csv", "csv+gzip", "json", "json+gzip"]


def read_back(form, table):
    return pa.concat_tables(decode(form, table.schema, io.BytesIO(encode(form, [table]))))


def lineage(name, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [name])


def test_form():
    assert [Form(name).extension for name in FORMATS] == [".parquet", ".avro", ".csv", ".csv.gz", ".json", ".json.gz"]
    assert [name for name in FORMATS if Form(name).typed] == ["parquet", "avro"]
    assert msgspec.json.decode(msgspec.json.encode(Form("csv", "tab", "all")), type=Form) == Form("csv", "tab", "all")


def test_imports_only_what_it_uses():
    script = """
import io, sys, ingest.formats as formats
assert "pyarrow" not in sys.modules
import pyarrow.csv
table = pyarrow.csv.read_csv(io.BytesIO(b"a,b\\n" + b"1,x\\n" * 500))
formats.open_encoder(formats.Form(), table.schema, io.BytesIO()).write(table)
print(*{"pandas", "polars"} & set(sys.modules), end="")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""


@pytest.mark.parametrize("name", FORMATS)
def test_an_abandoned_encoder_writes_nothing_more(name, capfd):
    table, out = pa.table({"a": [1]}), io.BytesIO()
    encoder = open_encoder(Form(name), table.schema, out)
    encoder.write(table)
    before = out.getvalue()
    del encoder
    gc.collect()
    assert (out.getvalue(), capfd.readouterr().err) == (before, "")


@pytest.mark.parametrize("name", FORMATS)
def test_no_rows(name):
    table = pa.table({"a": [1]})[:0]
    assert list(decode(Form(name), table.schema, io.BytesIO(encode(Form(name), [table])))) == []


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_off_file_is_an_error(name):
    table = pa.table({"a": range(1000)})
    with pytest.raises((EOFError, pa.ArrowInvalid)):
        list(decode(Form(name), table.schema, io.BytesIO(encode(Form(name), [table])[:-2])))


@pytest.mark.parametrize("name", FORMATS)
def test_large_files_come_back_in_batches(name):
    table = pa.table({"id": np.arange(30_000), "note": [f'{row}\0 "a"\r\n' + "x\0," * 120 for row in range(30_000)]})
    back = read_back(Form(name), table)
    assert back.equals(table) and back["id"].num_chunks > 1


@pytest.mark.parametrize("size", range(1, 12))
def test_csv_rows_survive_any_block_edge(size, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", size)
    table = pa.table({"a\r\nb": ["\r\n", None, "\ufeffx", "", '"\n"', None, " ", "\n" * 9, None]})
    assert read_back(Form("csv"), table).equals(table)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("wrap", [lambda value: [value, None], lambda value: {"k y": value}], ids=["list", "struct"])
@pytest.mark.parametrize("depth", [25, 100])
def test_deep_nesting(name, wrap, depth):
    value = 'a"b'
    for _ in range(depth):
        value = wrap(value)
    table = pa.table({"deep": [value, None]})
    assert read_back(Form(name), table).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("name", ["parquet", "csv", "csv+gzip", "json", "json+gzip"])
def test_other_readers_see_every_write_and_plain_lineage(name, tmp_path):
    tables = [pa.table({"id": [row, row + 1], "file": lineage(f"{row}.csv", 2)}) for row in (0, 2, 4)]
    path = tmp_path / f"out{Form(name).extension}"
    path.write_bytes(encode(Form(name), [tables[0], pa.concat_tables(tables[1:])]))
    by_polars, by_pandas = {
        "parquet": (pl.read_parquet, pd.read_parquet),
        "csv": (pl.read_csv, pd.read_csv),
        "json": (pl.read_ndjson, lambda path: pd.read_json(path, lines=True)),
    }[name.removesuffix("+gzip")]
    expected = [(row, f"{row - row % 2}.csv") for row in range(6)]
    assert duckdb.sql(f"from '{path}'").fetchall() == expected
    assert (by_polars(path).rows(), by_polars(path)["file"].dtype) == (expected, pl.String)
    assert (list(by_pandas(path).itertuples(index=False)), by_pandas(path)["file"].dtype) == (expected, "str")


def test_gzip_is_one_member():
    assert zlib.decompress(encode(Form("csv+gzip"), [pa.table({"a": [1]})] * 3), wbits=31) == b"a\n1\n1\n1\n"


@pytest.mark.parametrize(
    ("quoting", "expected"),
    [
        ("minimal", 'n;day;note\n1.0;2026-03-01;a,b\n;;""\n2.5;;\n'),
        ("all", '"n";"day";"note"\n"1.0";"2026-03-01";"a,b"\n;;""\n"2.5";;\n'),
        ("nonnumeric", '"n";"day";"note"\n1.0;"2026-03-01";"a,b"\n;;""\n2.5;;\n'),
        ("none", "n;day;note\n1.0;2026-03-01;a,b\n;;\n2.5;;\n"),
    ],
)
def test_quoting(quoting, expected):
    table = pa.table({"n": [1.0, None, 2.5], "day": [dt.date(2026, 3, 1), None, None], "note": ["a,b", "", None]})
    assert encode(Form("csv", "semicolon", quoting), [table]).decode() == expected


@pytest.mark.parametrize(
    ("column", "value", "shown"),
    [("a", "x,y", "x,y"), ("a", '5"', '5"'), ("a", "x\r", "x\r"), ("a", [1, 2], "[1,2]"), ("a,b", "x", "a,b")],
)
def test_quoting_none_refuses_what_needs_quotes(column, value, shown):
    with pytest.raises(ContentError, match=r"destination\.quoting") as caught:
        encode(Form("csv", quoting="none"), [pa.table({column: [None, value]})])
    assert (caught.value.column, caught.value.value) == (column, shown)


def test_a_lone_null_number_is_not_a_blank_line():
    data = encode(Form("csv"), [pa.table({"a": [None, 1, None]})])
    assert pd.read_csv(io.BytesIO(data))["a"].isna().tolist() == [True, False, True]


def test_json_spelling():
    times = [dt.datetime(1, 1, 1, tzinfo=dt.UTC), dt.datetime(9999, 12, 31, 1, 2, 3, 40, tzinfo=dt.UTC)]
    table = pa.table({"f": [-0.0, float("-inf")], "d": [Decimal("-1E-8"), Decimal(0)], "t": times})
    assert encode(Form("json"), [table]).decode().splitlines() == [
        '{"f":-0.0,"d":-0.00000001,"t":"0001-01-01T00:00:00Z"}',
        '{"f":"-Infinity","d":0.00000000,"t":"9999-12-31T01:02:03.000040Z"}',
    ]


def test_avro_decimals_keep_their_sign():
    amounts = [Decimal(text) for text in ("1.28", "327.68", "-1.29", "0.00", "-0.01", "999.99")]
    data = encode(Form("avro"), [pa.table({"a": amounts})])
    assert [row["a"] for row in fastavro.reader(io.BytesIO(data))] == amounts


def test_avro_names():
    names = ["a b", "a-b", "a_b", "a_b_2", "A_B", "1st", "", "Köln", "日付", "ok"]
    mapped = ["a_b", "a_b_2", "a_b_3", "a_b_2_2", "A_B_4", "_1st", "_", "Koln", "u65E5u4ED8", "ok"]
    assert all(field_names(names[:count]) == mapped[:count] for count in range(len(names) + 1))
    table = pa.table({"x y": [[{"a b": 1, "a-b": {"é": 2}}]]})
    reader = fastavro.reader(io.BytesIO(encode(Form("avro"), [table])))
    assert list(reader) == [{"x_y": [{"a_b": 1, "a_b_2": {"e": 2}}]}]
    assert reader.writer_schema["fields"][0]["doc"] == "x y"


@pytest.mark.parametrize("name", FORMATS)
def test_objects_without_keys(name):
    table = pa.table({"a": [[{}, None], None]})
    if name == "parquet":
        with pytest.raises(ContentError, match="never has a key"):
            encode(Form(name), [table])
    else:
        assert read_back(Form(name), table).equals(table)


def varied(rows):
    random = np.random.default_rng(1)
    return {
        "sequence": np.arange(rows),
        "counts": random.integers(0, 20, rows),
        "skewed": random.zipf(1.5, rows),
        "prices": random.integers(0, 100_000, rows) / 100,
        "unique": [random.bytes(8).hex() for _ in range(rows)],
        "cyclic": [f"campaign {row % (rows // 20 + 1)}" for row in range(rows)],
        "sparse": [None if row % 9 else f"code {row % 7}" for row in range(rows)],
        "tags": [[{"tag": f"tag {number}"}] * 2 for number in random.integers(0, 30, rows)],
        "file": pa.chunked_array([lineage("a.csv", rows // 2), lineage("b.csv", rows // 2)]),
    }


@pytest.mark.parametrize("rows", [100, 2000, 40_000])
def test_parquet_is_about_as_small_as_duckdbs(rows, tmp_path):
    for name, column in varied(rows).items():
        table = pa.table({name: column})
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "peer"), compression="snappy")
        assert len(encode(Form(), [table])) <= 1.15 * (tmp_path / "peer").stat().st_size + 100, name


def test_parquet_has_a_row_group_for_each_write_with_statistics():
    table = pa.table(varied(2000))
    metadata = pq.read_metadata(io.BytesIO(encode(Form(), [table[:1500], table[1500:]])))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    assert [(group.column(0).statistics.min, group.num_rows) for group in groups] == [(0, 1500), (1500, 500)]
    encodings = {name for index in range(metadata.num_columns) for name in groups[0].column(index).encodings}
    assert encodings == {"PLAIN", "RLE", "RLE_DICTIONARY"}


@pytest.mark.parametrize("name", ["csv", "json"])
def test_columns_of_one_value_are_spelt_as_in_a_short_file(name):
    columns = {
        "day": pa.array([0] * 600, pa.date32()),
        "cost": [None if row % 7 == 0 else row / 4 for row in range(600)],
        "file": lineage('a "b",c.csv', 600),
    }
    for table in (pa.table(columns), pa.table(columns).drop_columns("cost")):
        assert encode(Form(name), [table]) == encode(Form(name), [table[:300], table[300:]])


@pytest.mark.parametrize("decimals", [0, 2, 3, 4])
def test_floats_are_spelt_as_python_does(decimals):
    chance = np.random.default_rng(decimals)
    numbers = (chance.uniform(-1, 1, 3000) * 10.0 ** chance.integers(-1, 11, 3000)).round(decimals).tolist()
    for values in ([*numbers, None, -0.0], list(map(abs, numbers))):
        lines = encode(Form("json"), [pa.table({"v": values})]).decode().splitlines()
        assert lines == ['{"v":null}' if value is None else f'{{"v":{value!r}}}' for value in values]
