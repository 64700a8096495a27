"""A review says what the load then does, and a correction that would fail changes nothing."""

import csv
import io

import pytest

from ingest.core.settings import ParseSettings
from ingest.errors import StorageError
from ingest.storage.local import LocalStore
from ingest.streams.loading import delivery_reading
from tests.support.streams import BY_DAY, days

pytestmark = pytest.mark.parametrize("place", ["local"], indirect=True)
DELTA = {"destination.format": "delta"}
CORRECTION = {"name": "a.csv", "raw": "fixed.csv"}
UPSERT = DELTA | {"destination.mode": "upsert", "primary_key": ["id"]}
MOVE = {"source.after": "move", "source.move_to": "done"}
FOLDERS = {"source.delivery": "folder", "source.recursive": True}
PART = {"name": "x/2.csv", "raw": "fixed.csv"}


def figures(change):
    """By day of the month: the rows before, leaving, coming and after."""
    names = "before", "removed", "added", "after"
    return {int(one["partition"][-2:]): tuple(one[name] for name in names) for one in change["partitions"]}


def ids(bench):
    return sorted(bench.read()["id"].tolist())


@pytest.mark.parametrize("after", [{}, {"source.after": "delete"}, MOVE])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        DELTA | {"destination.mode": "append"},
        {"destination.mode": "replace_partition"},
        DELTA | {"destination.mode": "replace_all"},
        UPSERT,
        {"source.concatenate": True},
    ],
)
def test_a_correction_replaces_the_rows_that_its_review_counts(bench, visit, settings, after):
    bench.put("a.csv", days((1, 1), (2, 2)), modified="2026-03-03T00:00")
    visitor = visit(BY_DAY | settings | after)
    bench.run()
    visitor.put("fixed.csv", days((1, 3), (2, 4), (2, 5)), raw="true")
    stored = bench.stored()
    review = visitor.post("/review", **CORRECTION).json
    assert review["is_replacement"] and bench.stored() == stored
    assert [review["change"][name] for name in ("problem", "rows_added", "rows_replaced")] == [None, 3, 2]
    assert figures(review["change"]) == {1: (1, 1, 1, 1), 2: (1, 1, 2, 2)}
    assert visitor.post("/correct", **CORRECTION).status_code == 409
    assert visitor.run("/correct", **CORRECTION, overwrite=True, basis=review["basis"])["state"] == "succeeded"
    assert sorted(bench.read()["id"].tolist()) == [3, 4, 5]
    bench.run()
    assert len(bench.read()) == 3


def test_an_upsert_review_ranks_the_keys_as_the_merge_will(bench, visit):
    bench.put("a.csv", "day,id,v,op\n" + "".join(f"2026-03-01,{key},5,U\n" for key in (1, 2, 3, 4)))
    visitor = visit(UPSERT | BY_DAY | {"destination.order_by": "v", "destination.delete_when.op": "D"})
    bench.run()
    changes = ["01,1,6,U", "02,2,6,U", "01,3,6,D", "02,4,1,U", "03,5,1,U"]  # updated, moved, deleted, too old, new
    visitor.put("b.csv", "day,id,v,op\n" + "".join(f"2026-03-{row}\n" for row in changes), raw="true")
    change = visitor.post("/review", name="b.csv", raw="b.csv").json["change"]
    assert figures(change) == {1: (4, 3, 1, 2), 2: (0, 0, 1, 1), 3: (0, 0, 1, 1)}
    assert (change["rows_replaced"], change["replaced"]) == (3, {"a.csv": 3})
    assert change["notices"][-1].startswith("2 row(s) of it stay out")
    visitor.run("/correct", name="b.csv", raw="b.csv")
    assert bench.read().groupby("day")["id"].count().tolist() == [2, 1, 1]
    assert visitor.get("/loads").json[0]["replaced"] == change["replaced"]


@pytest.mark.parametrize("after", [{}, MOVE])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"source.wait_for": "_SUCCESS", "destination.mode": "append"},
        {"source.wait_for": "{name}.ok", "destination.mode": "replace_partition"},
        UPSERT,
    ],
)
def test_a_part_is_reviewed_and_replaced_within_its_delivery(bench, visit, monkeypatch, settings, after):
    monkeypatch.setattr(delivery_reading, "GROUP_BYTES", 1)
    for name, content in (("x/1.csv", days((1, 1))), ("x/2.csv", days((2, 2)))):
        bench.put(name, content)
    for name in ("x/1.csv", "x/2.csv") if "source.wait_for" in settings else ():
        bench.put("x/" + settings["source.wait_for"].format(name=name[2:]), "")
    visitor = visit(BY_DAY | FOLDERS | settings | after)
    bench.run()
    assert "replace=x/2.csv" in visitor.page("file", name="x/")
    assert visitor.post("/prospects", files=["x/2.csv"]).json[0]["rivals"] == ["x/2.csv"]
    visitor.put("fixed.csv", days((2, 3), (2, 4)), raw="true")
    review = visitor.post("/review", **PART).json
    assert review["is_replacement"] and figures(review["change"]) == {1: (1, 1, 1, 1), 2: (1, 1, 2, 2)}
    assert visitor.run("/correct", **PART, overwrite=True, basis=review["basis"])["loaded"] == 1
    bench.run()
    assert ids(bench) == [1, 3, 4]
    assert visitor.run("/correct", name="x/", options={"footer_rows": 1})["loaded"] == 1 and ids(bench) == [3]
    assert "apply to this file: footer_rows" in visitor.page("options", file="fixed.csv", raw="true", target="x/2.csv")


@pytest.mark.parametrize(
    ("settings", "words", "accepted"),
    [({"checks.min_rows": 3}, "min_rows", [1, 5]), ({"source.after": "delete"}, "such as x/1.csv", [5])],
)
def test_a_part_that_a_check_or_its_lost_neighbours_hold_back_overwrites_nothing(
    bench, visit, settings, words, accepted
):
    bench.put("x/1.csv", days((1, 1)))
    bench.put("x/2.csv", days((1, 2), (1, 3)))
    visitor = visit(FOLDERS | settings)
    bench.run()
    visitor.put("fixed.csv", days((1, 5)), raw="true")
    refusal = visitor.post("/correct", **PART, overwrite=True)
    assert refusal.status_code == 422 and words in refusal.json["error"]
    assert not any(status == "loaded" for status in bench.statuses().values()) and ids(bench) == [1, 2, 3]
    visitor.run("/correct", **PART, overwrite=True, accept=True)
    assert ids(bench) == accepted


def test_parts_that_were_copied_back_leave_again_if_the_correction_cannot_be_written(bench, visit, monkeypatch):
    for number in (1, 2):
        bench.put(f"x/{number}.csv", days((number, number)))
    visitor = visit(FOLDERS | MOVE)
    bench.run()
    visitor.put("fixed.csv", days((2, 3)), raw="true")
    sources, write = bench.sources(), LocalStore.write

    def refuse(store, path, *given, **named):
        if path == PART["name"]:
            raise StorageError("The disk is full.")
        return write(store, path, *given, **named)

    monkeypatch.setattr(LocalStore, "write", refuse)
    assert visitor.post("/correct", **PART, overwrite=True).status_code == 503
    assert bench.sources() == sources


@pytest.mark.parametrize(("marker", "loaded"), [("{name}.ok", [3, 4]), ("_SUCCESS", [1, 2])])
def test_a_correction_renews_its_own_marker_or_says_that_it_waits(bench, visit, marker, loaded):
    bench.put("a.csv", days((1, 1), (1, 2)))
    bench.put(marker.format(name="a.csv"), "rows=2")
    visitor = visit({"source.wait_for": marker, "checks.row_count": r"rows=(\d+)"})
    bench.run()
    visitor.put("short.csv", days((1, 3)), raw="true")
    assert "marker states 2" in visitor.post("/review", name="a.csv", raw="short.csv").json["change"]["problem"]
    visitor.put("fixed.csv", days((1, 3), (1, 4)), raw="true")
    notices = visitor.post("/review", **CORRECTION).json["change"]["notices"]
    assert any("waits for a new _SUCCESS" in notice for notice in notices) == (marker == "_SUCCESS")
    visitor.run("/correct", **CORRECTION, overwrite=True)
    assert ids(bench) == loaded


def test_a_stream_that_copies_files_takes_a_correction(bench, visit):
    bench.put("a.csv", b"\0")
    visitor = visit({"parse.format": "raw"})
    bench.run()
    visitor.put("fixed.csv", b"\1", raw="true")
    body = {"name": "fixed.csv", "raw": True, "target": "a.csv"}
    assert "would load" in visitor.client.post("/streams/data/options", json=body).text
    visitor.run("/correct", **CORRECTION, overwrite=True)
    assert list(map(bench.place.destination_store.read, bench.outputs())) == [b"\1"]


def test_nothing_is_overwritten_by_a_file_that_would_fail_or_after_a_change(bench, visit):
    bench.put("a.csv", days((1, 1), (2, 2)))
    visitor = visit(BY_DAY)
    bench.run()
    visitor.put("fixed.csv", days((2, 3)), raw="true")
    visitor.put("broken.csv", days((1, 3), (2, "x")), raw="true")
    basis = visitor.post("/review", **CORRECTION).json["basis"]
    assert visitor.post("/correct", **CORRECTION, overwrite=True).status_code == 422
    assert visitor.post("/correct", name="a.csv", raw="broken.csv", overwrite=True, accept=True).status_code == 422
    assert visitor.post("/preview", name="broken.csv", raw=True).status_code == 422
    assert bench.statuses() == {"a.csv": "unchanged"}
    bench.put("a.csv", days((1, 1), (2, 9)))
    assert visitor.post("/correct", **CORRECTION, overwrite=True, accept=True, basis=basis).status_code == 409
    bench.run()
    assert bench.values() == [1, 9]


def test_a_loaded_file_is_deleted_only_once_it_is_unloaded(bench, visit):
    bench.put("a.csv", "id\n1\n")
    visitor = visit()
    bench.run()
    assert visitor.client.delete("/api/streams/data/file?name=a.csv").status_code == 409
    assert visitor.client.delete("/api/streams/data/file?name=../streams.toml").status_code == 400
    bench.unload("a.csv")
    assert visitor.client.delete("/api/streams/data/file?name=a.csv").status_code == 200 and not bench.sources()


def test_the_folders_of_other_accounts_hold_no_rivals(bench, visit):
    bench.put("north/a.csv", "id\n1\n")
    visitor = visit({"source.pattern": r"(?P<account>\w+)/.*"})
    found = visitor.post("/prospects", files=["south/a.csv", "north/a (1).csv", "a.csv"]).json
    assert [(one["rivals"], one["is_refused"]) for one in found] == [
        ([], False),
        (["north/a.csv"], False),
        (["north/a.csv"], True),
    ]


def test_a_file_that_a_later_one_settles_does_not_fail_the_run(bench, visit):
    bench.put("a.csv", "day,id\n01/02/2026,1\n")
    bench.put("b.csv", "day,id\n13/02/2026,2\n")
    run = visit({"source.sort": "filename"}).run("/fetch")
    assert (run["state"], run["loaded"], run["failed"]) == ("succeeded", 2, 0)


def test_the_form_has_every_parse_key(bench, visit):
    bench.put("a.csv", "id\n1\n")
    page = visit().page("options", file="a.csv")
    assert [key for key in ParseSettings.__struct_fields__ if f'name="{key}"' not in page] == []


def test_a_sign_inside_a_text_is_marked_only_in_a_line_that_could_call_something(bench, visit):
    bench.put("a.csv", 'a,b\n"Sale;+10%","list:\n- one"\n"x;+1&","1&cmd|y!z"\n')
    visitor = visit()
    bench.run()
    text = visitor.get("/download", path=bench.outputs()[0], format="spreadsheet").data.decode("utf-8-sig")
    assert [row[:2] for row in csv.reader(io.StringIO(text))][1:] == [
        ["Sale;+10%", "list:\n- one"],
        ["x;'+1&", "1&cmd|y!z"],
    ]
