import datetime as dt
import os
import re
import threading

import pytest

from ingest.service.views import browsing
from ingest.web import console, pages
from tests.support.azurite import sas_token
from tests.support.places import CONNECTION
from tests.support.streams import BY_DAY, DATED, days

local = pytest.mark.parametrize("place", ["local"], indirect=True)


def links(page):
    return {link.replace("&amp;", "&").partition("#")[0] for link in re.findall(r'href="(/[^"]*)"', page)}


def crawl(visitor):
    """Every page that links lead to."""
    found, waiting = {}, {"/"}
    while waiting:
        reply = visitor.client.get(link := waiting.pop(), follow_redirects=True)
        assert reply.status_code == 200, (link, reply.text)
        found[link] = reply.text if reply.mimetype == "text/html" else ""
        waiting |= links(found[link]) - found.keys()
    return found


def names_on(page):
    return re.findall(r'<a class="name[^>]*>([^<]*)', page.partition("<table")[2])


@local
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"destination.format": "json+gzip", "destination.partition_by": "none", "expect": "month"},
        {"destination.format": "avro", "destination.partition_by": "month", "source.concatenate": True} | BY_DAY,
    ],
)
def test_every_page_works_empty_and_full_and_keeps_text_as_text(bench, visit, settings):
    markup = "<img src=x>"
    keys = {"primary_key": [markup], f"foreign_keys.{markup}": "data.day", "source.recursive": True}
    visitor = visit({"description": markup, "parse.bad_rows": "reject", **keys, **settings})
    assert "Waiting for the first file" in crawl(visitor)["/"]
    rows = f"2026-03-01,{markup}\n" * 2
    bench.put(f"{markup}/{markup} é&#?%.csv", f"day,{markup}\n{rows}{markup},1,2\n{rows}")
    bench.put("nested.json", '[{"day": "2026-03-02", "deep": {"a": ["<img src=x>"]}}]')
    bench.put(f"{markup}.zip", b"PK\3\4 broken")
    visitor.put(f"{markup}.txt", markup, raw="true")
    assert visitor.run("/fetch")["loaded"] == 2
    found = crawl(visitor)
    found["preview"] = visitor.client.post("/streams/data/options", json={"name": f"{markup}.txt", "raw": True}).text
    assert [link for link, page in found.items() if markup in page] == []
    for part in ("/extract?", "/file?", "/profile", "/schema", "/runs/", "/options?", "preview"):
        assert any("&lt;img src=x&gt;" in page for link, page in found.items() if part in link), part


@local
def test_a_stream_that_copies_files_has_working_pages(bench, visit):
    bench.put("a.bin", b"\0\1")
    visitor = visit({"parse.format": "raw"})
    visitor.run("/fetch")
    [path] = visitor.outputs("a.bin")
    assert "no rows to show" in visitor.page("extract", path=path)
    assert visitor.get("/download", path=path).data == b"\0\1"
    assert "copies files as they are" in visitor.page("profile", 400)
    assert "healthy" in visitor.page("/")


@local
def test_the_overview_marks_gaps_failures_and_pending_days(bench, visit):
    first, gap, failed, pending = (dt.datetime.now(dt.UTC).date() - dt.timedelta(back) for back in (4, 3, 2, 1))
    bench.put(f"ads_{first}.csv", "id,n\n1,1\n2,2\n")
    bench.put(f"ads_{failed}.csv", "id,n\n1,1\nx,2\n")
    visitor = visit(DATED | {"expect": "day", "columns.id.type": "integer"})
    visitor.run("/fetch")
    bench.put(f"ads_{pending}.csv", "id,n\n3,3\n")
    page = visitor.page("/")
    for title in (f"{first}: 2 rows", f"{gap}: no file came", f"{failed}: failed", f"{pending}: pending"):
        assert f"<title>{title}</title>" in page
    stream = visitor.get().json
    assert (stream["health"], stream["missing"]) == ("failing", [str(gap)])


@local
def test_a_stopped_stream_says_why_beside_the_others(bench, visit):
    bench.put("a.csv", days((1, 1)))
    bench.run()
    visitor = visit({"destination.format": "csv"}, other={})
    assert [stream["health"] for stream in visitor.client.get("/api/streams").json] == ["stopped", "pending"]
    assert "“Reload all”" in visitor.page("/") and "Reload all" in visitor.page()
    assert "--reload" not in visitor.page("/") and visitor.post("/fetch").status_code == 400
    assert visitor.run("/fetch", reload=True)["state"] == "succeeded"


@pytest.mark.parametrize("place", ["local", "azure"], indirect=True)
@pytest.mark.parametrize("settings", [{"source.glob": "in/**.csv"}, {"source.glob": "**.csv"}])
def test_folders_show_their_files_and_states(bench, visit, settings):
    for name in ("in/a.csv", "in/deep/b.csv", "in/c.txt", "out/d.txt", "e.txt"):
        bench.put(name, "id\n1\n")
    visitor = visit(settings)
    assert names_on(visitor.page()) == ["in", "out", "e.txt"]
    assert names_on(visitor.page(folder="in")) == ["deep", "a.csv", "c.txt"]
    assert names_on(visitor.page(folder="in", wildcard="b.*")) == ["deep/b.csv"]
    assert visitor.states(folder="out") == {"out/d.txt": "not matched"}
    assert visitor.states(state="pending") == {"in/a.csv": "pending", "in/deep/b.csv": "pending"}


@local
def test_long_lists_come_in_pages_and_odd_names_show(bench, visit):
    for number in range(130):
        with open(os.fsencode(f"{bench.place.source['url']}/{number:03}") + b"\xff" * (number == 0), "w") as file:
            file.write("id\n1\n")
    visitor = visit()
    assert len(names_on(visitor.page())) == 100
    assert names_on(visitor.page(page=2))[-2:] == ["001", "000\\udcff"]
    assert "not valid" in visitor.page("", 400, page=0)
    assert "failing" in visitor.page("/")


@local
def test_a_page_does_not_wait_for_a_slow_listing(bench, visit, monkeypatch):
    bench.put("a.csv", "id\n1\n")
    release, list_source = threading.Event(), browsing.list_source
    monkeypatch.setattr(browsing, "list_source", lambda table: release.wait(30) and list_source(table))
    for module in (console, pages):
        monkeypatch.setattr(module, "PAGE_WAIT", 0.01)
    visitor = visit()
    assert all("data-poll" in visitor.page(path) for path in ("/", ""))
    release.set()
    assert visitor.states() == {"a.csv": "pending"}


@pytest.mark.parametrize("place", ["azure"], indirect=True)
def test_containers_are_listed_or_typed_and_only_sources_open(bench, visit, azurite, monkeypatch):
    container, other = bench.place.source["url"].split("/")[2], azurite.new_container()
    visitor = visit()
    assert other in visitor.page("/storage")
    assert "No stream reads from there" in visitor.page("/storage", 404, path=other)
    assert visitor.client.get(f"/storage?path={container}/in/sub").location == "/streams/data?folder=sub/"
    assert visitor.client.get(f"/storage?path={container}").location == "/streams/data"
    monkeypatch.setenv(CONNECTION + "_SAS", azurite.connection_string(sas_token(container)))
    page = visit({"source.connection": CONNECTION + "_SAS"}).page("/storage")
    assert "cannot be listed" in page and f"{container}/in" in page and other not in page
