"""An expired or erased row still beats the older rows of its key."""

import datetime as dt
from pathlib import Path

import pytest

from ingest.errors import ConfigError
from ingest.service.maintaining import maintain
from ingest.service.views.status import stream_status
from ingest.streams.changing.converting import convert
from ingest.streams.changing.erasing import erase
from ingest.streams.changing.retention import expire as expire_rows
from ingest.table.upsert.lending import lent_to
from tests.support.delta import load
from tests.support.privacy import HASH_KEY, holding
from tests.support.upsert import BY_DAY, name, table


def owned(*rows):
    """A CSV from an id, an owner and a value each. Anna's rows are past `KEEPING`, and the others are of tomorrow."""
    old, new = dt.date(2001, 1, 1), dt.date.today() + dt.timedelta(1)
    lines = (f"{key},{old if who == 'anna' else new},{who},{'UD'[value < 0]},{value}\n" for key, who, value in rows)
    return "id,day,who,op,v\n" + "".join(lines)


ENDING = BY_DAY | HASH_KEY
KEEPING = {"destination.retention_days": 7}
# Anna has the winners of 1 and 5, the deletion of 2, and rows of 1 and 3 that lost.
ENDING_FEED = {
    name(1): owned((1, "bob", 10), (2, "bob", 20), (3, "bob", 30), (4, "bob", 40)),
    name(2): owned((1, "anna", 11), (2, "anna", -21), (3, "anna", 32)),
    name(3): owned((1, "anna", 12), (3, "bob", 31), (5, "anna", 51)),
}
TOMBSTONES = "_ingest/data/tombstones/"
BEFORE, AFTER = {1: 12, 3: 31, 4: 40, 5: 51}, {3: 31, 4: 40}


def expire(bench):
    bench.configure(ENDING | KEEPING)
    bench.run()


def erase_anna(bench, **options):
    return erase(bench.stream(), {"who": ["anna"]}, **options)


@pytest.mark.parametrize("is_spilled", [False, True])
@pytest.mark.parametrize("end", [expire, erase_anna])
def test_no_older_row_takes_the_winners_place(local, end, is_spilled, monkeypatch):
    local.configure(ENDING)
    load(local, ENDING_FEED)
    assert table(local) == BEFORE
    if is_spilled:
        monkeypatch.setattr("ingest.table.upsert.ranking.MEMORY_BYTES", 1)
    end(local)
    local.run()
    status = stream_status(local.stream())
    assert (table(local), status.problems, [file.rows for file in status.files]) == (AFTER, [], [1, 0, 1])
    local.unload(name(3))
    assert table(local) == {4: 40}
    local.unload(name(2))
    assert (table(local), local.stored(TOMBSTONES)) == ({1: 10, 2: 20, 3: 30, 4: 40}, [])


@pytest.mark.parametrize("end", [expire, erase_anna])
def test_order_by_says_which_row_is_the_winner(local, end):
    local.configure(ordered := ENDING | {"destination.order_by": "v"})
    today, old = dt.date.today(), dt.date.today() - dt.timedelta(30)
    head = "id,day,who,v\n"
    load(
        local,
        {name(1): f"{head}1,{old},anna,9\n2,{today},bob,9\n", name(2): f"{head}1,{today},bob,1\n2,{old},anna,1\n"},
    )
    local.configure(ordered | (KEEPING if end is expire else HASH_KEY))
    local.run() if end is expire else erase_anna(local)
    assert table(local) == {2: 9}


def test_a_dry_run_counts_the_rows_that_lost_and_takes_none(local):
    local.configure(ENDING)
    load(local, ENDING_FEED)
    stored = local.stored("_ingest/data/")
    planned = erase_anna(local, dry_run=True)
    assert (table(local), local.stored("_ingest/data/")) == (BEFORE, stored)
    for one in (planned, erase_anna(local)):
        assert (one.rows, one.rows_out_of_table) == (2, 3)
        assert any("older rows that lack the value stay" in notice for notice in one.notices)


@pytest.mark.parametrize("has_clear_keys", [True, False])
@pytest.mark.parametrize("is_spilled", [False, True])
@pytest.mark.parametrize("end", [expire, erase_anna])
def test_a_row_that_is_left_out_takes_its_keys_row_out(local, end, is_spilled, has_clear_keys, monkeypatch):
    local.configure(ENDING)
    load(local, {name(1): ENDING_FEED[name(1)]})
    end(local)
    if is_spilled:
        monkeypatch.setattr("ingest.table.upsert.ranking.MEMORY_BYTES", 1)
    if not has_clear_keys:
        monkeypatch.setattr("ingest.table.upsert.lending.MOST_KEY_BYTES", 0)
    rows = (1, "anna", 11), (2, "anna", -21), (3, "anna", 31), (3, "bob", 32), (5, "bob", 50), (5, "anna", 51)
    file = load(local, {name(2): owned(*rows)})[name(2)]
    assert (table(local), file.rows_skipped, file.rows_replaced) == ({3: 32, 4: 40}, 4, 3)
    assert (holding(local.place.destination_store, "anna"), lent_to(local.stream().table).clear_keys) == ([], {})


@pytest.mark.parametrize("end", [expire, erase_anna])
def test_neither_a_reload_nor_a_late_file_brings_an_older_row_back(local, end):
    local.configure(ENDING)
    load(local, {name(2): owned((1, "bob", 10), (2, "bob", 20)), name(3): owned((1, "anna", 11), (3, "anna", 31))})
    end(local)
    local.run(reload=True)
    load(local, {name(1): owned((1, "bob", 9), (3, "bob", 29))})
    assert table(local) == {2: 20}
    load(local, {name(4): owned((3, "bob", 32))})
    assert table(local) == {2: 20, 3: 32}


@pytest.mark.parametrize(
    ("ended", "wider", "same"),
    [
        ("7", "2.5", "7.0"),
        ("1007", "0123", "1007"),
        ("2026-03-01", "2026-03-02 10:00:00", "2026-03-01 00:00:00"),
        ("2026-03-01", "2026-03-02T10:00:00Z", "2026-02-28T23:00:00Z"),
    ],
)
def test_a_key_is_known_again_after_its_column_widens(local, ended, wider, same):
    local.configure(BY_DAY | KEEPING | {"timezone": "Europe/Berlin"})
    load(local, {name(2): owned((ended, "anna", 1))})
    load(local, {name(1): owned((wider, "bob", 2), (same, "bob", 3))})
    assert list(table(local).values()) == [2]


@pytest.mark.parametrize(
    ("ended", "older", "newer"),
    [
        ("10", "9.5", "10.5"),
        ("9007199254740993", "9007199254740992", "9007199254740994"),
        ("2026-03-01", "2026-02-28 23:59:59", "2026-03-01 00:00:01"),
        ("2026-03-01", "2026-02-28T22:59:59Z", "2026-02-28T23:00:01Z"),
    ],
)
def test_its_rank_holds_after_order_by_widens(local, ended, older, newer):
    local.configure(BY_DAY | KEEPING | {"timezone": "Europe/Berlin", "destination.order_by": "at"})
    head, today = "id,day,at,v\n", dt.date.today()
    load(local, {name(2): f"{head}1,2001-01-01,{ended},0\n2,2001-01-01,{ended},0\n"})
    load(local, {name(1): f"{head}1,{today},{newer},1\n", name(3): f"{head}2,{today},{older},2\n"})
    assert table(local) == {1: 1}


def ended_feed(bench, settings, keys=(1, 2)):
    """The first key has expired with all of its file, and has an older row."""
    bench.configure(settings)
    load(bench, {name(2): owned((keys[0], "bob", 10), (keys[1], "bob", 20)), name(3): owned((keys[0], "anna", 11))})
    bench.configure(settings | KEEPING)
    bench.run()
    return settings | KEEPING


@pytest.mark.parametrize(
    "change",
    [
        {"columns.id.hash": True},
        {"columns.id.type": "text"},
        {"columns.id.type": "decimal(9,2)"},
        {"destination.partition_by": "month"},
    ],
)
def test_tombstones_survive_a_conversion(local, change):
    local.configure(ended_feed(local, ENDING) | change)
    convert(local.stream())
    load(local, {name(1): owned((1, "bob", 9))})
    assert list(table(local).values()) == [20]


@pytest.mark.parametrize(
    ("before", "keys", "change", "reason"),
    [
        ({}, (1, 2), HASH_KEY | {"columns.id.hash": True}, "must stay clear"),
        (HASH_KEY, (1, 2), {"destination.hash_key": "another long and secret phrase"}, "only under"),
        (
            {"columns.id.type": "text"},
            ("31.01.2026", "30.01.2026"),
            {"columns.id.type": "date", "columns.id.format": "%d.%m.%Y"},
            "spelt otherwise",
        ),
    ],
)
def test_a_change_that_they_cannot_follow_takes_a_reload(local, before, keys, change, reason):
    local.configure(ended_feed(local, BY_DAY | before, keys) | change)
    with pytest.raises(ConfigError, match=reason):
        convert(local.stream())
    local.run(reload=True)
    assert list(table(local).values()) == [20]


@pytest.mark.parametrize(
    ("change", "expected"), [({"primary_key": ["v"]}, [10, 20]), ({"destination.mode": "append"}, [10, 20])]
)
def test_they_go_with_the_rule_that_made_them(local, change, expected):
    settings = ended_feed(local, BY_DAY) | change
    local.place.source_store.delete(name(3))
    keeps = settings["destination.mode"] == "upsert"
    local.configure({key: value for key, value in settings.items() if keeps or "delete_when" not in key})
    local.run(reload=True)
    assert (sorted(table(local).values()), local.stored(TOMBSTONES)) == (expected, [])


def test_an_erasure_puts_the_hashes_of_expired_keys_under_its_key(local):
    settings = BY_DAY | KEEPING | {"destination.history_days": 0}
    local.configure(settings)
    load(local, {name(2): owned(("ann@example.com", "anna", 1), ("cy@example.com", "anna", 2), ("bo", "bob", 3))})
    store, [path] = local.place.destination_store, local.stored(TOMBSTONES)
    guessable = local.parquet(path)["hash"].to_pylist()
    assert holding(store, "@example.com") == []
    local.configure(settings | HASH_KEY)
    assert erase(local.stream(), {"id": ["ann@example.com"]}).is_finished
    load(local, {name(1): owned(("cy@example.com", "bob", 4))})
    assert (holding(store, *guessable), table(local)) == ([], {"bo": 3})


def test_erasing_by_the_key_leaves_none(local):
    local.configure(ENDING)
    load(local, ENDING_FEED)
    done = erase(local.stream(), {"id": ["1"]})
    local.run(reload=True)
    assert (table(local), local.stored(TOMBSTONES)) == ({3: 31, 4: 40, 5: 51}, [])
    assert not any("older rows" in notice for notice in done.notices)


def test_order_by_cannot_hold_an_erased_value(local):
    local.configure(ENDING | {"destination.order_by": "v"})
    load(local, ENDING_FEED)
    with pytest.raises(ConfigError, match="by their key"):
        erase(local.stream(), {"v": ["12"]})
    erase_anna(local)
    local.configure(ENDING | {"destination.order_by": "who", "columns.who.type": "text"})
    with pytest.raises(ConfigError, match="values were erased from 'who'"):
        local.run(reload=True)


def test_a_key_whose_type_is_in_doubt_leaves_none(local):
    local.configure(ENDING)
    load(local, {name(1): owned(("04/05/2026", "anna", 1))})
    with pytest.raises(ConfigError, match=r"columns\.id\.type"):
        erase_anna(local)
    local.configure(ENDING | KEEPING)
    assert "columns.id.type" in load(local, {name(2): owned(("04/06/2026", "anna", 2))}, ok=False)[name(2)].error
    assert "columns.id.type" in local.report.errors[0]
    local.configure(ENDING | KEEPING | {"columns.id.type": "text"})
    local.run()
    assert table(local) == {}


def test_small_files_of_tombstones_are_joined(local):
    local.configure(BY_DAY | KEEPING)
    for number in range(2, 12):
        load(local, {name(number): owned((number, "anna", 1))})
    assert len(local.stored(TOMBSTONES)) == 3
    local.unload(name(5))
    load(local, {name(1): owned(*((number, "bob", 2) for number in range(2, 12)))})
    assert table(local) == {5: 2}


def test_expiry_stops_when_told_to(local, monkeypatch):
    monkeypatch.setattr("ingest.table.rewriting.BATCH_OUTPUTS", 1)
    local.configure(ENDING)
    load(local, {name(1): "id,day,v\n1,2001-01-01,1\n2,2001-01-02,2\n3,2001-01-03,3\n"})
    local.configure(ENDING | KEEPING)
    (stream := local.stream()).refresh()
    done = expire_rows(stream, iter([False, True]).__next__)
    assert (done.rows, done.is_stopped, len(table(local))) == (1, True, 2)
    assert (maintain([local.stream()])[0].rows_expired, table(local)) == (2, {})


@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_output_holds_up_neither_other_expiry_nor_the_reload_that_mends_it(local, is_missing):
    local.configure(ENDING)
    load(local, ENDING_FEED | {name(4): "id,day,v\n4,2001-02-02,41\n"})
    [path] = [path for path in local.outputs() if "2001-02-02" in path]
    file = Path(local.place.destination_store.full_path(path))
    file.unlink() if is_missing else file.write_bytes(b"damaged")
    local.configure(ENDING | KEEPING)
    done = maintain([local.stream()])[0]
    assert (done.rows_expired, path in done.errors[0], "--reload" in done.errors[0]) == (2, True, True)
    local.run(reload=True)
    assert table(local) == {3: 31}
