import pytest

import ingest
from ingest.errors import ConfigError
from ingest.reading import together
from ingest.schema.hashing import hash_text
from tests.support import delta

HASHED = {"destination.hash_key": "first key", "columns.mail.hash": True}


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({}, HASHED, "stored in clear"),
        (HASHED, HASHED | {"destination.hash_key": "second key"}, "another `destination.hash_key`"),
        (HASHED, {}, "stored hashed"),
        ({}, {"destination.names": "snake_case"}, "destination.names"),
    ],
)
def test_a_change_that_would_mix_values_stops_the_stream(local, before, after, cause):
    local.configure(before)
    local.put("a.csv", "id,mail\n1,a@example.com\n")
    local.run()
    local.configure(after)
    with pytest.raises(ConfigError, match=f"{cause}.*ingest convert"):
        local.run()


def test_hashing_needs_a_key(local):
    local.configure({"columns.mail.hash": True})
    with pytest.raises(ConfigError, match="hash_key"):
        local.stream()


def test_a_delta_table_is_in_snake_case_in_every_version_and_takes_either_spelling(local):
    for number, spelling in enumerate(["Day (UTC)", "day_utc"], 1):
        local.configure(HASHED | {"destination.format": "delta", "destination.date_column": spelling})
        delta.load(local, {f"{number}.csv": f"Day (UTC),Mail,orderID\n2026-03-0{number},a@example.com,{number}\n"})
    assert delta.values(local.place.destination_store, "order_id") == [1, 2]
    assert delta.values(local.place.destination_store, "mail") == [hash_text("a@example.com", "first key")] * 2
    assert ingest.read("data", config=local.path, version=0)["order_id"].tolist() == [1]


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_a_field_dates_the_rows(local, form):
    local.configure(
        {"destination.format": form, "destination.date_column": "Event.At", "columns.Event.At.format": "epoch_s"}
    )
    local.put("a.json", '{"id":1,"Event":{"At":1773480600}}\n{"id":2,"Event":{"At":1773567000}}\n{"id":3}\n')
    local.run()
    assert sum("2026-03-15" in path for path in local.outputs()) == 1
    assert local.read("2026-03-14", "2026-03-14")["id"].tolist() == [1]


def test_small_files_that_are_read_together_keep_their_own_folders(local, monkeypatch):
    results = []
    read_together = together.read_together
    monkeypatch.setattr(together, "read_together", lambda *given: results.append(read_together(*given)) or results[-1])
    local.configure({"source.recursive": True, "destination.date_column": "dt"})
    for number in range(1, 9):
        local.put(f"land=L{number % 3}/dt=2026-03-0{number}/p.csv", f"id,n\n{number},5\n")
    local.run()
    rows = local.read().sort_values("id")
    assert [(row.land, row.dt.day) for row in rows.itertuples()] == [(f"L{day % 3}", day) for day in range(1, 9)]
    assert any(result and all(result) for result in results)


def test_equal_files_in_two_folders_both_load(local):
    local.configure({"source.recursive": True})
    for country in ("DE", "FR"):
        local.put(f"country={country}/p.csv", "n\n5\n")
        local.run()
    assert local.values("country") == ["DE", "FR"]
