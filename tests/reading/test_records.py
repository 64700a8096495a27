"""JSON, Parquet, Avro and transforms."""

import datetime as dt
import io
import json
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ingest.errors import ConfigError, StorageError
from ingest.reading import read_file
from ingest.schema.model import Schema
from tests.support.reading import MemorySink, read, read_at_any_size, refusal, stream_of

RECORDS = [{"id": 1, "t": 'a]}"\\', "g": {"x": 1}}, {"id": 2, "t": "é", "g": {"y": [1, None]}}]
TABLE = {"id": [1, 2], "t": ['a]}"\\', "é"], "g": [{"x": 1, "y": None}, {"x": None, "y": [1, None]}]}


@pytest.mark.parametrize(
    ("content", "path"),
    [
        (json.dumps(RECORDS), None),
        (json.dumps(RECORDS, indent=2).encode("utf-16"), None),
        (json.dumps(RECORDS)[:-1] + ",]", None),
        ("\r\n \r\n".join(map(json.dumps, RECORDS)), None),
        ("".join(map(json.dumps, RECORDS)), None),
        (",\n".join(map(json.dumps, RECORDS)), None),
        ("\n".join(json.dumps(record, indent=0) for record in RECORDS), None),
        (json.dumps({"x": {"rows": [{"no": 1}]}, "a": {"s": "[", "rows": RECORDS, "z": [[1]]}}, indent=1), "a.rows"),
        ("\n".join(json.dumps({"rows": [record]}) for record in RECORDS), "rows"),
    ],
)
def test_json_in_every_layout(content, path):
    assert read_at_any_size(content, {"parse.records": path}, name="r.txt").columns == TABLE


@pytest.mark.parametrize("layout", ["[%s]", "%s"])
@pytest.mark.parametrize(
    ("usual", "late", "values"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("1", '"N/A"', [1, None]),
        ("1.5", "NaN", [1.5, None]),
        ("1.50", '"x"', ["1.50", "x"]),
        ("1", "18446744073709551616", ["1", "18446744073709551616"]),
        ("1.5", "9007199254740993", [Decimal("1.5"), 2**53 + 1]),
        ("1.5", "0.1234567890123456789", [Decimal("1.5"), Decimal("0.1234567890123456789")]),
        ("1.5", "1e-999", ["1.5", "1e-999"]),
        ("1.204", "12E3", [1.204, 12000.0]),
        ('"5"', '"007"', ["5", "007"]),
        ('"2026-03-01"', '""', [dt.date(2026, 3, 1), None]),
        ('"2026-03-01T10:00:00"', '"x"', ["2026-03-01T10:00:00", "x"]),
        ("null", "true", [None, True]),
        ("[]", "[null, 1]", [[], [None, 1]]),
        ("[null]", "[[]]", [[None], [[]]]),
        ('{"a": 1.0, "b": null}', "[1]", ['{"a":1.0,"b":null}', "[1]"]),
        ('{"a": 1}', '{"a": {"b": 2}}', [{"a": "1"}, {"a": '{"b":2}'}]),
        ("{}", "null", ["{}", None]),
    ],
)
def test_a_late_value_changes_no_other(layout, usual, late, values):
    lines = [f'{{"v": {value}}}' for value in [usual] * 150 + [late]]
    content = layout % (",\n" if layout != "%s" else "\n").join(lines)
    assert read_at_any_size(content, sizes=(200,)).columns == {"v": values[:1] * 150 + values[1:]}


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ('{"v":1\n{"v":2}\n', 1, "not valid"),
        ('[\n{"v":1},\n{"v":\n}]', 4, "not valid"),
        ('[{"v":1},\n{"v":2', 2, "cut off"),
        ('[{"v":1},\n5]', 2, "not a JSON object"),
        ('[{"v":1}]\nthanks', 2, "outside"),
        ('{"v":1}\n' * 200 + '{"v":1,"v":2}', 201, "two values"),
        ('{"v":"a"}\n' * 200 + '{"v":"\\udc00"}', 201, "surrogate"),
        ('{"v":1}\n{"v":' + "[" * 100 + "]" * 100 + "}", 2, "100 deep"),
        ('{"v":1}\n{"v":' + "[" * 100_000 + "}", 2, "100 deep"),
    ],
    ids=range(9),
)
def test_bad_json(content, line, words):
    error = refusal(content, name="r.json", sizes=(999,))
    assert error.line == line
    assert words in str(error)


def test_json_as_deep_as_the_limit_loads():
    for content in ('{"v":' * 100 + "7" + "}" * 100, '{"v":' + "[" * 99 + "7" + "]" * 99 + "}"):
        stored = pq.read_table(io.BytesIO(parquet(read(content).table)))
        assert json.dumps(stored.to_pylist()[0]).translate(dict.fromkeys(b'\\" ')) == content.replace('"', "")


def test_json_rows_are_rejected_one_by_one():
    settings = {"parse.bad_rows": "reject", "columns.v.required": True, "columns.v.type": "integer"}
    result = read_at_any_size('{"v":1}\n{"v":}\n{"w":1}\n{"v":"x"}\n{"v":"5"}\n', settings)
    assert (result.columns["v"], [row.line for row in result.sink.rejected]) == ([1, 5], [2, 3, 4])


def test_a_rejected_list_does_not_hide_a_fraction():
    result = read_at_any_size('{"a":1.5}\n{"a":[]}', {"parse.bad_rows": "reject"}, known=read('{"a":1}').schema)
    assert result.columns == {"a": [1.5]}


def test_keys_that_match_stay_apart():
    first = read('{"id": 1, "ID": 2, "": 3}')
    assert first.columns == {"id": [1], "ID_2": [2], "column_3": [3]}
    assert read('{"ID": 2, "id": 1}', known=first.schema).columns["id"] == [1]


def test_an_envelope_is_noticed():
    content = json.dumps({"data": {"rows": RECORDS}}).replace("}}, ", "}},\n")
    assert '"data.rows"' in read(content).reading.notices[0]
    assert "parse.records" in str(refusal(content, {"parse.records": "data.row"}))


def test_data_used_as_keys_meets_the_limit():
    content = "\n".join(json.dumps({"m": {f"k{row}-{key}": 1 for key in range(20)}}) for row in range(1000))
    assert "16,384" in str(refusal(content, sizes=()))
    assert read(content, {"columns.m.type": "text"}).reading.rows_written == 1000


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("values", "type_name", "expected"),
    [
        (pa.array([1, None], pa.int8()), "integer", [1, None]),
        (pa.array([1, 2**64 - 1], pa.uint64()), "text", ["1", str(2**64 - 1)]),
        (pa.array([0.5], pa.float32()), "float", [0.5]),
        (pa.array([Decimal("1.50")], pa.decimal128(9, 2)), "decimal(9,2)", [Decimal("1.5")]),
        (pa.array(["1", "2026-03-01"]).dictionary_encode(), "text", ["1", "2026-03-01"]),
        (
            pa.array([1000], pa.timestamp("ns", "Asia/Tokyo")),
            "timestamp(UTC)",
            [dt.datetime(1970, 1, 1, 0, 0, 0, 1, dt.UTC)],
        ),
        (pa.array([1], pa.timestamp("ns")), "text", ["1970-01-01 00:00:00.000000001"]),
        (pa.array([dt.time(10, 30)]), "text", ["10:30:00.000000"]),
        (pa.array([b"\xff"]), "text", ["/w=="]),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), "text", [str(uuid.UUID(int=1))]),
        (pa.array([None]), "text", [None]),
        (pa.array([[1], None, []], pa.large_list(pa.int32())), "list<integer>", [[1], None, []]),
        (
            pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
            "list<struct<key: text, value: integer>>",
            [[{"key": "a", "value": 1}]],
        ),
    ],
)
def test_parquet_types(values, type_name, expected):
    result = read_at_any_size(parquet(pa.table({"v": values})))
    assert (result.types["v"], result.columns["v"]) == (type_name, expected)


def test_parquet_meets_the_streams_types():
    content = parquet(pa.table({"day": [20260301, 5], "n": ["1", "2"]}))
    result = read(content, {"destination.date_column": "day", "parse.bad_rows": "reject"}, known=read("n\n1\n").schema)
    assert result.columns == {"n": [1], "day": [dt.date(2026, 3, 1)]}
    assert [(row.line, row.text) for row in result.sink.rejected] == [(2, '{"day":5,"n":"2"}')]
    assert "Parquet" in str(refusal(content[:-20]))


def test_storage_errors_pass_through():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 100_000:
                raise StorageError("gone")
            return super().read(size)

    for content in (parquet(pa.table({"v": range(100_000)})), b"v\n" + b"1\n" * 100_000):
        with pytest.raises(StorageError):
            read_file(Failing(content), "r", stream_of(), Schema(), MemorySink(), {}, block_bytes=9999)


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_avro(codec):
    types = {
        "id": "long",
        "x": ["null", "double"],
        "day": {"type": "int", "logicalType": "date"},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "cost": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "tags": {"type": "array", "items": "string"},
    }
    row = [1, 1.204, dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, tzinfo=dt.UTC), Decimal("1.50"), ["007"]]
    records = [dict(zip(types, row, strict=True)), dict(zip(types, row, strict=True), x=None)]
    schema = {"type": "record", "name": "r", "fields": [{"name": name, "type": one} for name, one in types.items()]}
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, records, codec)
    assert read_at_any_size(buffer.getvalue()).table.to_pylist() == records
    assert "Avro" in str(refusal(buffer.getvalue()[:-5]))


@pytest.fixture
def transform(tmp_path, monkeypatch):
    def define(body):
        name = f"transform_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(f"def apply(frame):\n    return {body}\n")
        monkeypatch.syspath_prepend(tmp_path)
        return {"transform": f"{name}:apply"}

    return define


def test_a_transform_changes_only_what_it_touches(transform):
    settings = transform("frame.assign(half=frame.n / 2, month=frame.day.dt.month)[frame.k != 'b']")
    content = "k,id,day,n\na,9007199254740993,25/04/2026,1\nb,,26/04/2026,2\nc,,27/04/2026,4\n"
    result = read_at_any_size(content, settings)
    assert result.columns["id"] == [2**53 + 1, None]
    assert (result.columns["half"], result.types["day"], result.reading.rows_skipped) == ([0.5, 2], "date", 1)
    assert read("k,day,n\na,04/05/2026,1\n", settings, known=result.schema).columns["month"] == [5]


def test_a_transform_sees_only_final_types(transform):
    content = "day,n\n04/05/2026,1\n25/04/2026,1.5\n"
    result = read_at_any_size(content, transform("frame.assign(month=frame.day.dt.month, n=frame.n.astype(str))"))
    assert (result.columns["month"], result.columns["n"]) == ([5, 4], ["1.0", "1.5"])


def test_a_transform_can_make_the_date_column(transform):
    settings = {**transform("frame.assign(day='2026-03-' + frame.d.astype(str))"), "destination.date_column": "day"}
    assert read("d\n14\n", settings).columns["day"] == [dt.date(2026, 3, 14)]


def test_a_failing_transform_is_named(transform):
    assert "KeyError" in str(refusal("a\n1\n", transform("frame['b']")))
    assert "DataFrame" in str(refusal("a\n1\n", transform("None")))
    with pytest.raises(ConfigError, match="cannot be imported"):
        read("a\n1\n", {"transform": "no_such_module:f"})


def test_objects_whose_keys_are_data_are_refused_unless_kept_as_text():
    content = "".join(f'{{"m":{{"k{number}":1}}}}\n' for number in range(4000))
    error = refusal(content, sizes=())
    assert (error.column, "2,000 different keys" in error.problem) == ("m", True)
    assert read(content, {"columns.m.type": "text"}).columns["m"][-1] == '{"k3999":1}'


def test_rare_keys_keep_their_rows_and_their_faults():
    records = [{"id": row, f"k{row % 20}": row, "m": {f"j{row % 9}": [row]}} for row in range(60)]
    records[43]["k3"] = "x"
    result = read(json.dumps(records), {"columns.k3.type": "integer", "parse.bad_rows": "reject"})
    assert [json.loads(row.text)["id"] for row in result.sink.rejected] == [43]
    del records[43]
    assert result.columns["k3"] == [record.get("k3") for record in records]
    assert [inner["j2"] for inner in result.columns["m"]] == [record["m"].get("j2") for record in records]


def test_a_record_of_too_many_values_is_refused_and_commas_in_text_do_not_count():
    error = refusal('{"a": 1}\n{"rows": [' + "1," * 2_000_000 + "1]}\n", sizes=())
    assert (error.line, "1,500,000 values" in error.problem, "parse.records" in error.remedy) == (2, True, True)
    assert len(read('{"a": "\\"' + "1," * 2_000_000 + '"}').columns["a"][0]) == 4_000_001


def test_many_records_whose_keys_are_data_are_refused():
    content = "".join(f'{{"k{number % 16_000}":1}}\n' for number in range(20_000))
    assert "the keys are data" in refusal(content, sizes=()).problem
