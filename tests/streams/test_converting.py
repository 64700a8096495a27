import datetime as dt
import hmac
import json
from decimal import Decimal

import pytest

from ingest.cli import run_command
from ingest.errors import ConfigError, IngestError
from ingest.streams.changing.converting import convert
from tests.support import delta
from tests.support.privacy import HASH_KEY, contents, holding
from tests.support.streams import BY_DAY, DATED, days

GONE = {"source.after": "delete"}
FORMS = ["delta", "csv", "avro", "json+gzip", "delta", "parquet", "csv+gzip", "json", "parquet"]


def digest(text):
    return hmac.new(HASH_KEY["destination.hash_key"].encode(), text.encode(), "sha256").hexdigest()


def start(bench, settings, **files):
    bench.configure(GONE | settings)
    for name, text in files.items():
        bench.put(name.replace("_", "."), text)
        bench.run()


def converted(bench, settings):
    bench.configure(GONE | settings)
    done = convert(bench.stream())
    assert convert(bench.stream()).changes == []
    return done


def rows(bench):
    return sorted(bench.read().astype(object).where(bench.read().notna(), None).to_dict("records"), key=repr)


def column(bench, name):
    return [row[name] for row in sorted(rows(bench), key=lambda row: row["id"])]


def folders(bench):
    return sorted({path.split("/")[1] for path in bench.outputs()} - {"_delta_log"})


@pytest.mark.parametrize("place", ["local", "hns"], indirect=True)
def test_a_table_goes_through_every_format_and_its_files_can_still_be_unloaded(bench):
    records = (
        '{"id":1,"day":"2026-03-01","n":1.5,"user":{"tags":["a"]},"s":""}\n{"id":2,"day":null,"s":"x,\\"y\\"\\n"}\n'
    )
    start(bench, BY_DAY, a_json=records, b_json='{"id":3,"day":"2026-03-02","more":true}\n')
    before = rows(bench)
    for form in FORMS:
        converted(bench, BY_DAY | {"destination.format": form})
        assert rows(bench) == before
        if form == "delta":
            assert delta.values(bench.place.destination_store) == [1, 2, 3]
        else:
            assert [path.partition(".")[2] for path in bench.outputs()] == [form.replace("+gzip", ".gz")] * 3
    bench.unload("a.json")
    assert bench.values() == [3]


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_partitions_follow_the_config_and_so_do_the_days_that_guards_go_by(local, form):
    base = DATED | {"destination.format": form}
    local.configure(GONE | base)
    local.put("ads_2026-04-01.csv", days((1, 1), (2, 2)) + "2026-02-01,3\n")
    local.run()
    local.put("ads_2026-04-05.csv", days((9, 9)))
    local.run()
    for partition_by, expected in (("month", 2), ("day", 4)):
        converted(local, base | BY_DAY | {"destination.partition_by": partition_by, "destination.lineage": False})
        assert len([name for name in folders(local) if partition_by in name and "-04" not in name]) == expected
    assert sorted(local.read("2026-03-02", "2026-03-09")["id"]) == [2, 9]
    local.put("ads_2026-04-02.csv", days((2, 20)))
    assert "would double" in local.run(ok=False)["ads_2026-04-02.csv"].error
    restating = {"destination.mode": "replace_partition"}
    converted(local, base | BY_DAY | restating)
    local.run()
    assert column(local, "id") == [1, 3, 9, 20]
    assert column(local, "_source_file")[1:3] == ["ads_2026-04-01.csv", "ads_2026-04-05.csv"]
    converted(local, base | restating)
    assert sorted(local.read("2026-04-01", "2026-04-01")["id"]) == [1, 3]


def test_templates_give_the_names_that_a_load_would(local, tmp_path):
    pattern = {"source.pattern": r"(?P<shop>\w+)\.csv"} | BY_DAY
    start(local, pattern, a_csv=days((1, 1), (2, 2)), b_csv=days((1, 3)))
    converted(local, pattern | {"destination.folder": "by/{shop}", "destination.keep_filename": True})
    assert local.outputs() == ["by/a/a-2026-03-01.parquet", "by/a/a-2026-03-02.parquet", "by/b/b.parquet"]


def test_a_compacted_delta_table_splits_into_its_files_again(local):
    from ingest.service.maintaining import maintain

    local.configure(delta.DELTA)
    delta.load(local, {f"f{number}.csv": days((1, number)) for number in range(5)})
    maintain([local.stream()])
    local.configure(BY_DAY)
    convert(local.stream())
    assert [path.split("/")[2][:2] for path in local.outputs()] == ["f0", "f1", "f2", "f3", "f4"]
    local.put("f3.csv", days((1, 30)))
    local.run()
    assert local.values() == [0, 1, 2, 4, 30]


def test_more_partitions_than_can_be_open_at_once(local):
    first = dt.date(2020, 1, 1)
    text = "day,id\n" + "".join(f"{first + dt.timedelta(number % 600)},{number}\n" for number in range(1200))
    start(local, {"destination.format": "csv"}, a_csv=text)
    converted(local, BY_DAY | {"destination.format": "csv"})
    assert (len(local.outputs()), sorted(local.read()["id"])) == (600, list(range(1200)))


def test_concatenated_files_go_on_sharing_outputs(local):
    joined = BY_DAY | {"source.concatenate": True}
    local.configure(joined)
    delta.load(local, {"a.csv": days((1, 1), (2, 2)), "b.csv": days((1, 3))})
    local.configure(joined | {"destination.partition_by": "month"})
    convert(local.stream())
    assert len(local.outputs()) == 1
    local.unload("a.csv")
    assert local.values() == [3]


def test_copied_files_move_to_new_folders(local):
    raw = {"parse.format": "raw"}
    start(local, raw, a_bin="anything")
    converted(local, raw | {"destination.partition_by": "none", "destination.keep_filename": True})
    assert (local.outputs(), local.place.destination_store.read("data/a.bin")) == (["data/a.bin"], b"anything")
    local.configure({})
    with pytest.raises(ConfigError, match="have no columns"):
        convert(local.stream())


def test_names_change_at_every_depth_and_later_files_fit(local):
    record = '{"id":%d,"Net cost":2,"User":{"firstName":"a","Items":[{"unitPrice":1}]}}\n'
    start(local, {}, a_json=record % 1)
    converted(local, {"destination.format": "delta"})
    local.put("b.json", record % 2)
    local.run()
    stored = delta.rows(local.place.destination_store)
    assert [(row["net_cost"], row["user"]) for row in stored] == [
        (2, {"first_name": "a", "items": [{"unit_price": 1}]})
    ] * 2
    converted(local, {})
    assert list(local.read().columns) == ["id", "Net cost", "User", "_source_file"]


def test_a_renamed_column_takes_in_the_one_that_drift_had_added(local):
    start(local, {}, a_csv="id,spend\n1,2\n", b_csv="id,cost\n2,0.5\n")
    assert converted(local, {"columns.cost.from": ["spend"]}).changes == ["spend renamed to cost"]
    local.put("c.csv", "id,spend\n3,4\n")
    local.run()
    assert (local.report.notices, column(local, "cost")) == ([], [2, 0.5, 4])
    local.unload("b.csv", "c.csv")
    assert column(local, "cost") == [2]


@pytest.mark.parametrize(
    ("first", "cells", "rule", "expected"),
    [
        (None, ["1", "20"], {"type": "text"}, ["1", "20"]),
        (None, ["1.5", "2.25"], {"type": "decimal(9,2)"}, [Decimal("1.50"), Decimal("2.25")]),
        ("decimal(9,3)", ["1.500", ""], {"type": "float"}, [1.5, None]),
        ("float", ["1", "2"], {"type": "integer"}, [1, 2]),
        ("text", ["1", "-2"], {"type": "integer"}, [1, -2]),
        ("text", ["true", "false"], {"type": "boolean"}, [True, False]),
        ("text", ["01/03/2026", ""], {"type": "date", "format": "%d/%m/%Y"}, [dt.date(2026, 3, 1), None]),
        ("text", ["2026-03-01T10:00:00+02:00"], {"type": "timestamp"}, [dt.datetime(2026, 3, 1, 8, tzinfo=dt.UTC)]),
        (None, ["2026-03-01"], {"type": "timestamp"}, [dt.datetime(2026, 3, 1)]),
        (None, ["2026-03-01 00:00:00"], {"type": "date"}, [dt.date(2026, 3, 1)]),
        (None, ["20260301"], {"type": "date"}, [dt.date(2026, 3, 1)]),
        (None, ["1772323200"], {"format": "epoch_s"}, [dt.datetime(2026, 3, 1, tzinfo=dt.UTC)]),
        (None, ["1.5"], {"type": "integer"}, None),
        (None, ["1.255"], {"type": "decimal(9,2)"}, None),
        (None, ["9007199254740993"], {"type": "float"}, None),
        (None, ["2026-03-01 10:00:00"], {"type": "date"}, None),
        (None, ["02134"], {"type": "integer"}, None),
        (None, ["$5", "€5"], {"type": "integer"}, None),
        ("text", ["1", "N/A"], {"type": "integer"}, None),
        ("text", ["01/03/2026"], {"type": "date"}, None),
        ("text", ["2026-03-01T10:00:00Z", "2026-03-01T10:00:00"], {"type": "timestamp"}, None),
        (None, ["1"], {"from": ["id"]}, None),
    ],
)
def test_a_column_is_retyped_only_if_no_value_changes(local, first, cells, rule, expected):
    text = "id,v\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    start(local, {"parse.decimal": "."} | ({"columns.v.type": first} if first else {}), a_csv=text)
    settings, before = (
        {f"columns.v.{key}": value for key, value in rule.items()},
        contents(local.place.destination_store),
    )
    if expected is None:
        with pytest.raises(ConfigError, match="Nothing was changed"):
            converted(local, settings)
        assert contents(local.place.destination_store) == before
    else:
        converted(local, settings | {"parse.decimal": "."})
        local.put("b.csv", text.replace("\n0,", "\n7,").replace("\n1,", "\n8,"))
        local.run()
        assert column(local, "v") == expected * 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"destination.date_column": "note"}, "stored as text"),
        ({"destination.date_column": "dya"}, "does not have"),
        ({"destination.format": "csv", "destination.quoting": "none"}, "quot"),
        ({"destination.format": "delta", "destination.names": "as_written"}, "Delta allows no space"),
    ],
)
def test_a_layout_that_cannot_hold_the_rows_is_refused(local, settings, reason):
    start(local, {}, a_csv='id,note,Net cost\n1,"a,b",2\n')
    with pytest.raises(ConfigError, match=reason):
        converted(local, settings)
    start(local, {}, b_csv="id\n2\n")
    assert local.values() == [1, 2]


@pytest.mark.parametrize("form", ["parquet", "delta", "csv"])
@pytest.mark.parametrize("rule", ["drop", "hash"])
def test_the_clear_values_of_a_hidden_column_are_nowhere(local, form, rule):
    base = HASH_KEY | {"destination.format": form, "parse.bad_rows": "reject", "destination.mode": "replace_file"}
    local.configure(base)
    for number in (1, 2):
        local.put(
            "a.csv",
            f"Statement {number} for t@x.org\n\nid,mail\n{number},a{number}@x.org\n5,\n6,b@x.org,more\n7,c@x.org\n",
        )
        local.run()
    local.configure(base | {"parse.bad_rows": "fail"})
    local.put("b.csv", "id,mail\n8,d@x.org\n9,e@x.org,more\n10,f@x.org\n")
    local.run(ok=False)
    local.configure(base | {f"columns.mail.{rule}": True})
    convert(local.stream())
    assert holding(local.place.destination_store, "@x.org") == []
    if rule == "hash":
        assert column(local, "mail") == [digest("a2@x.org"), None, digest("c@x.org")]
    reject = json.loads(local.place.destination_store.read(local.stored("_ingest/data/rejects/")[0]))
    assert (reject["line"], reject["text"]) == (6, "")
    assert convert(local.stream()).notices == []
    local.configure(base | {"columns.mail.hash": True, "destination.hash_key": "another phrase that is just as long"})
    if rule == "hash":
        with pytest.raises(ConfigError, match="hashed under another"):
            convert(local.stream())


def test_nested_fields_are_dropped_and_hashed(local):
    start(
        local, {}, a_json='{"id":1,"user":{"mail":"a@x.org","n":1},"to":[{"mail":"b@x.org"},{"mail":null}]}\n{"id":2}\n'
    )
    converted(local, HASH_KEY | {'columns."user.mail".drop': True, 'columns."to.mail".hash': True})
    stored = local.parquet(local.outputs()[0]).to_pylist()
    assert [(row["user"], row["to"]) for row in stored] == [
        ({"n": 1}, [{"mail": digest("b@x.org")}, {"mail": None}]),
        (None, None),
    ]


def test_a_field_within_json_text_is_never_passed_over(local):
    start(local, {}, a_json='{"id":1,"user":{"Mail":"a@x.org"}}\n{"id":2,"user":"nobody"}\n')
    with pytest.raises(ConfigError, match="stored as JSON text"):
        converted(local, {'columns."user.mail".drop': True})


HASHED_FIELD = {'columns."user.mail".hash': True, "destination.hash_key": "k" * 32}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {'columns."user.mail".drop': True}),
        ({}, HASHED_FIELD),
        (HASHED_FIELD, {}),
        (HASHED_FIELD, HASHED_FIELD | {"destination.hash_key": "o" * 32}),
    ],
)
def test_hiding_a_field_of_json_text_otherwise_stops_the_stream_until_a_reload(local, before, after):
    local.configure(before)
    local.put("a.json", '{"id":1,"user":{"Mail":"a@x.org"}}\n{"id":2,"user":"nobody"}\n')
    local.run()
    stored = rows(local)
    local.configure(after)
    with pytest.raises(ConfigError, match="mail is hidden"):
        local.run()
    with pytest.raises(ConfigError, match="stored as JSON text"):
        convert(local.stream())
    local.run(reload=True)
    assert rows(local) != stored
    convert(local.stream())
    assert local.run()["a.json"].status == "unchanged"


def test_converting_frees_a_stream_whose_text_lacks_the_hidden_field(local):
    start(local, {}, a_json='{"id":1,"user":"nobody"}\n')
    converted(local, {'columns."user.mail".drop': True})
    local.put("b.json", '{"id":2,"user":"somebody"}\n')
    assert local.run()["b.json"].status == "loaded"


@pytest.mark.parametrize("form", ["parquet", "delta"])
@pytest.mark.parametrize("keys", [{"parse.flatten": True}, {"columns.city.from": ["User.home.city"]}])
def test_fields_become_the_columns_that_a_load_makes_of_them(local, form, keys):
    record = '{"id":%d,"User":{"n":1,"home":{"city":"Bonn","zip":"053"},"tags":["a"]}}\n'
    start(local, {"destination.format": form}, a_json=record % 1)
    converted(local, {"destination.format": form} | keys)
    local.put("b.json", record % 2)
    assert local.run()["b.json"].notices == []
    first, second = (
        {key: value for key, value in row.items() if key not in ("id", "_source_file")} for row in rows(local)
    )
    assert first == second and "Bonn" in first.values()
    local.unload("b.json")
    assert "Bonn" in rows(local)[0].values()


def test_flattened_fields_are_respelt_as_a_load_spells_them(local):
    record = '{"id":%d,"User":{"Full Name":"Ann"}}\n'
    start(local, {"parse.flatten": True, "destination.names": "snake_case"}, a_json=record % 1)
    converted(local, {"parse.flatten": True, "destination.names": "as_written"})
    local.put("b.json", record % 2)
    assert local.run()["b.json"].notices == []
    assert [row["User_Full Name"] for row in rows(local)] == ["Ann", "Ann"]


@pytest.mark.parametrize("first", ["snake_case", "as_written"])
def test_a_dot_in_a_key_is_not_taken_for_flattening(local, first):
    record = '{"id":%d,"Price incl. VAT":2,"u":{"x":1}}\n'
    start(local, {"parse.flatten": True, "destination.names": first}, a_json=record % 1, b_json=record % 2)
    for names in ("snake_case", "as_written"):
        converted(local, {"parse.flatten": True, "destination.names": names})
    local.put("c.json", record % 3)
    assert local.run()["c.json"].notices == []
    assert (list(local.read())[:3], column(local, "Price incl. VAT")) == (["id", "Price incl. VAT", "u_x"], [2, 2, 2])


def test_files_that_meet_under_a_new_date_column_follow_the_mode(local):
    files = {"ads_2026-04-01.csv": days((1, 1), (2, 2)), "ads_2026-04-02.csv": days((2, 20), (3, 3))}
    local.configure(GONE | DATED)
    delta.load(local, files)
    local.configure(GONE | DATED | BY_DAY)
    with pytest.raises(IngestError, match=r"(?s)is converted.*would double"):
        convert(local.stream())
    local.configure(GONE | DATED | {"destination.mode": "replace_partition"})
    convert(local.stream())
    converted(local, DATED | BY_DAY | {"destination.mode": "replace_partition"})
    assert local.values() == [1, 3, 20]


def test_a_nested_field_is_renamed(local):
    start(local, {}, a_json='{"id":1,"user":{"uid":7}}\n')
    converted(local, {'columns."user.number".from': ["uid"]})
    local.put("b.json", '{"id":2,"user":{"uid":8}}\n')
    local.run()
    assert column(local, "user") == [{"number": 7}, {"number": 8}]


def test_the_command(local, capsys):
    start(local, BY_DAY, a_csv=days((1, 1), (2, 2)))
    local.configure(delta.DELTA)
    before, config = contents(local.place.destination_store), ["--config", str(local.path)]
    assert run_command(["run", *config]) == 2
    assert "`ingest convert data`" in capsys.readouterr().err
    assert run_command(["convert", "data", "--dry-run", *config]) == 0
    assert "2 rows in 2 outputs can be converted" in capsys.readouterr().out
    assert contents(local.place.destination_store) == before
    assert run_command(["convert", "data", "--json", *config]) == 0
    assert "destination.format: parquet to delta" in json.loads(capsys.readouterr().out)["changes"]


def test_an_upsert_table_keeps_the_rows_that_lost(local):
    upsert = {
        "destination.format": "delta",
        "destination.mode": "upsert",
        "primary_key": ["id"],
        "source.pattern": r"%Y%m%d\.csv",
    }
    upsert |= HASH_KEY | {"destination.delete_when.op": "D"}
    head = "id,day,op,mail\n"
    first, second = (
        "1,2026-03-01,I,a@x.org\n2,2026-03-01,I,b@x.org\n",
        "1,2026-03-02,U,c@x.org\n2,2026-03-02,D,b@x.org\n",
    )
    start(local, upsert, **{"20260301_csv": head + first, "20260302_csv": head + second})
    with pytest.raises(ConfigError, match="primary_key"):
        converted(local, upsert | {"primary_key": ["mail"]})
    converted(local, upsert | BY_DAY | {"columns.mail.hash": True})
    store = local.place.destination_store
    assert (delta.values(store, "mail"), holding(store, "@x.org")) == ([digest("c@x.org")], [])
    local.unload("20260302.csv")
    assert column(local, "mail") == [digest("a@x.org"), digest("b@x.org")]
