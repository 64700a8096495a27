import json
import shutil

import polars
import pytest
from deltalake import DeltaTable, write_deltalake

from ingest.errors import ConfigError
from ingest.service.maintaining import maintain
from ingest.table import blob_staging, drafting
from ingest.table.delta import publisher
from tests.support import delta
from tests.support.delta import DELTA, RESTATING, history, load
from tests.support.streams import days

SHARING = DELTA | {"source.concatenate": True, "destination.mode": "replace_file"}


def test_every_store_holds_a_table(bench):
    lake = bench.place.destination_store
    bench.configure(RESTATING)
    load(bench, {"ads_2026-03-02.csv": days((1, 1), (2, 2)) + ",9\n"})
    load(bench, {"ads_2026-03-03.csv": days((2, 3), (3, 4))})
    assert history(lake) == [[1, 2, 9], [1, 3, 4, 9]]
    assert {row["id"]: str(row["partition_day"]) for row in delta.rows(lake)}[9] == "None"
    assert sorted(bench.read()["id"]) == [1, 3, 4, 9]
    assert bench.stored("_ingest/data/staging") == []


@pytest.mark.parametrize(("period", "expected"), [("month", {"partition_month": "2026-03"}), ("none", {})])
def test_other_partitions(local, lake, period, expected):
    local.configure(DELTA | {"destination.partition_by": period, "destination.lineage": False})
    load(local, {"a.csv": days((1, 1))})
    (row,) = delta.rows(lake)
    assert {name: value for name, value in row.items() if name not in ("day", "id")} == expected


def test_a_widening_and_an_eviction_are_one_version_each(local, lake):
    local.configure(SHARING)
    load(local, {"a.csv": days((1, 1), (2, 2)), "b.csv": days((1, 3))})
    load(local, {"c.csv": days((3, 4.5))})
    load(local, {"a.csv": days((3, 10))})
    local.unload("b.csv")
    assert history(lake) == [[1, 2, 3], [1, 2, 3, 4.5], [3, 4.5, 10], [4.5, 10]]


def test_new_columns_and_fields_rewrite_nothing(local, lake):
    local.configure(DELTA)
    first = {"day": "2026-03-01", "id": 1, "user": {"a": 1}, "items": [{"x": 1}]}
    second = {"day": "2026-03-02", "id": 2, "user": {"a": 2, "b": "b"}, "items": [{"x": 2, "y": 3}], "more": True}
    load(local, {"a.json": json.dumps(first)})
    load(local, {"b.json": json.dumps(second)})
    assert (len(delta.actions(lake, "add")), delta.actions(lake, "remove")) == (1, [])
    for rows in (delta.rows(lake), polars.read_delta(f"{lake.identity}/data").to_dicts()):
        old = next(row for row in rows if row["id"] == 1)
        assert (old["user"], old["items"], old["more"]) == ({"a": 1, "b": None}, [{"x": 1, "y": None}], None)


def test_the_protocol_rises_only_for_times_without_a_zone(local, lake):
    local.configure(DELTA)
    load(local, {"a.csv": "day,id,at\n2026-03-01,1,2026-03-01T09:00:00Z\n"})
    assert delta.actions(lake, "protocol") == [{"minReaderVersion": 1, "minWriterVersion": 2}]
    load(local, {"b.csv": "day,id,local\n2026-03-01,2,2026-03-01 09:00:00.000001\n"})
    assert delta.actions(lake, "protocol")[0]["readerFeatures"] == ["timestampNtz"]
    assert {str(row["local"]) for row in delta.rows(lake)} == {"None", "2026-03-01 09:00:00.000001"}


def test_checkpoints_stand_for_the_commits_before_them(local, lake, monkeypatch):
    monkeypatch.setattr(publisher, "CHECKPOINT_VERSIONS", 2)
    local.configure(DELTA | {"destination.mode": "replace_file"})
    for number in range(6):
        load(local, {f"{number % 3}.csv": days((1, number)) + f",{number + 10}\n"})
    assert json.loads(lake.read("data/_delta_log/_last_checkpoint"))["version"] == 4
    for version in range(4):
        lake.delete(f"data/_delta_log/{version:020}.json")
    assert history(lake) == [[2, 3, 4, 12, 13, 14], [3, 4, 5, 13, 14, 15]]


@pytest.mark.parametrize("place", ["azure"], indirect=True)
@pytest.mark.parametrize("limit", [(drafting, "FILE_BYTES"), (blob_staging, "HELD_BYTES")])
def test_rows_go_on_in_another_file_and_still_leave_with_their_source(bench, limit, monkeypatch):
    lake = bench.place.destination_store
    monkeypatch.setattr(*limit, 0)
    for name in ("MEMORY_BYTES", "ORDERED_BYTES", "ROW_GROUP_BYTES"):
        monkeypatch.setattr(f"ingest.table.partitioning.partitioner.{name}", 1 if name != "MEMORY_BYTES" else 1 << 30)
    monkeypatch.setattr("ingest.streams.loading.concatenation.MEMORY_BYTES", 1)
    bench.configure(SHARING)
    load(bench, {f"{number}.csv": days((1, number), (1, number + 10)) for number in range(3)})
    assert len(delta.data_files(lake)) > 1
    bench.unload("1.csv")
    assert delta.values(lake) == [0, 2, 10, 12]


def test_a_reload_converts_to_delta_and_back(local, lake):
    local.configure(DELTA | {"destination.format": "parquet"})
    load(local, {"a.csv": days((1, 1), (2, 2))})
    for settings in (DELTA, DELTA | {"destination.partition_by": "month", "columns.id.type": "float"}):
        local.configure(settings)
        local.run(reload=True)
    assert history(lake) == [[1, 2], [1, 2]]
    local.configure(DELTA | {"destination.format": "parquet"})
    local.run(reload=True)
    assert local.values() == [1, 2]
    local.configure(DELTA)
    local.run(reload=True)
    assert history(lake) == [[1, 2]]


def test_a_conversion_that_one_file_holds_up_is_an_error_and_no_version(local, lake):
    local.configure(DELTA | {"columns.id.type": "text"})
    load(local, {"a.csv": days((1, 1)), "b.csv": days((2, "x"))})
    local.configure(DELTA | {"columns.id.type": "integer", "destination.partition_by": "month"})
    local.run(reload=True, ok=False)
    assert "does not show the latest loads yet" in local.report.errors[0]
    local.unload("b.csv")
    assert history(lake) == [["1", "x"], [1]]


def test_a_widening_waits_for_a_missing_file_to_be_reloaded(local, lake):
    local.configure(DELTA)
    load(local, {"a.csv": days((1, 1))})
    lake.delete(path := delta.data_files(lake)[0])
    load(local, {"b.csv": days((2, 2.5))}, ok=False)
    assert (path in local.report.errors[0], list(delta.commits(lake))) == (True, [0])
    local.run(files=["a.csv"], reload=True)
    assert delta.values(lake) == [1, 2.5]


FOREIGN = {
    "append": lambda table: write_deltalake(table, table.to_pyarrow_table(engine="datafusion"), mode="append"),
    "delete": lambda table: table.delete("id = 1"),
    "constraint": lambda table: table.alter.add_constraint({"positive": "id > 0"}),
    "append only": lambda table: table.alter.set_table_properties({"delta.appendOnly": "true"}),
}


@pytest.mark.parametrize("change", FOREIGN)
def test_another_writer_stops_the_stream_before_it_loads(local, lake, change):
    local.configure(DELTA | {"source.after": "delete"})
    load(local, {"a.csv": days((1, 1))})
    FOREIGN[change](DeltaTable(f"{lake.identity}/data"))
    load(local, {"b.csv": days((2, 2))}, ok=False)
    assert "Another writer" in local.report.errors[0]
    assert (local.sources(), list(local.read()["id"]), max(delta.commits(lake))) == (["b.csv"], [1], 1)


def test_another_writer_may_describe_the_table_and_write_a_checkpoint(local, lake, monkeypatch):
    monkeypatch.setattr(publisher, "CHECKPOINT_VERSIONS", 3)
    local.configure(DELTA)
    load(local, {"a.csv": days((1, 1))})
    (table := DeltaTable(f"{lake.identity}/data")).alter.set_table_description("Orders")
    table.alter.set_column_metadata("id", {"comment": "The order's"})
    table.create_checkpoint()
    local.run()
    assert max(delta.commits(lake)) == 2
    load(local, {"b.csv": "day,id,more\n2026-03-02,2,x\n"})
    assert json.loads(lake.read("data/_delta_log/_last_checkpoint"))["version"] == 3
    assert DeltaTable(f"{lake.identity}/data").schema().fields[1].metadata == {"comment": "The order's"}
    assert (delta.values(lake), DeltaTable(f"{lake.identity}/data").metadata().description) == ([1, 2], "Orders")


def test_a_stream_goes_on_once_the_other_writers_commit_is_deleted(local, lake):
    local.configure(DELTA)
    load(local, {"a.csv": days((1, 1)), "b.csv": days((1, 2))})
    DeltaTable(f"{lake.identity}/data").optimize.compact()
    load(local, {"c.csv": days((2, 3))}, ok=False)
    lake.delete(f"data/_delta_log/{1:020}.json")
    local.run()
    assert history(lake) == [[1, 2], [1, 2, 3]]


def test_a_ledger_from_an_older_backup_stops_the_stream_and_deletes_nothing(local, lake, tmp_path):
    local.configure(DELTA)
    load(local, {"a.csv": days((1, 1))})
    shutil.copytree(lake.full_path("_ingest"), tmp_path / "restored/_ingest")
    load(local, {"b.csv": days((2, 2))})
    shutil.copytree(lake.full_path("data"), tmp_path / "restored/data")
    local.configure(DELTA | {"destination.url": str(tmp_path / "restored")})
    assert "the ledger is older" in maintain([stream := local.stream()])[0].errors[0]
    assert delta.values(stream.table.store) == [1, 2]


def test_a_deleted_log_stops_the_stream(local, lake):
    local.configure(DELTA)
    load(local, {"a.csv": days((1, 1))})
    lake.delete(f"data/_delta_log/{0:020}.json")
    load(local, {"b.csv": days((2, 2))}, ok=False)
    assert "is missing" in local.report.errors[0]


def test_a_column_cannot_have_the_name_of_the_partition_column(local):
    local.configure(DELTA)
    assert "partition column" in load(local, {"a.csv": "day,Partition_Day\n2026-03-01,1\n"}, ok=False)["a.csv"].error


def test_templates_are_refused(local):
    local.configure(DELTA | {"destination.filename": "part"})
    with pytest.raises(ConfigError, match="names its own files"):
        local.run()
