"""In Chromium, against Azurite: the console claims nothing that did not happen, and can be got around."""

import datetime as dt
import threading

import pytest
from playwright.sync_api import expect

from ingest.core.threads import each
from ingest.functions import triggers
from ingest.service.views import browsing
from ingest.streams.config import load_config
from ingest.streams.stream import Stream
from ingest.web import pages
from tests.support.streams import BY_DAY, DATED, days
from tests.web.claims import hold, lapse_claims
from tests.web.driving import click, download_rows, drop, run_ends, scrolls_sideways, shows
from tests.web.hosted import drain, served

pytestmark = pytest.mark.parametrize("place", ["azure"], indirect=True)
RAGGED = "id,n\n1,1\n2,2,2\n3,3\n"


def home(url):
    return url.removesuffix("/streams/data")


def test_a_killed_run_reads_running_then_interrupted_and_the_next_one_loads_its_files(bench, serve, site, page, gate):
    for number in (1, 2, 3):
        bench.put(f"{number}.csv", f"id\n{number}\n")
    first, second = serve(gate.settings) + "/streams/data", site(gate.settings)
    page.goto(first)
    click(page, "Process pending")
    page.wait_for_url("**/runs/*")
    run = page.url.removeprefix(first)
    gate.await_load()
    page.goto(second + run)
    run_ends(page, "running")
    with serve.processes.pop() as server:
        server.kill()
    run_ends(page, "interrupted")
    shows(page, "It stopped with 3 files left")
    assert bench.values() == []
    click(page, "Process pending")
    run_ends(page, "succeeded")
    assert bench.values() == [1, 2, 3]


def test_a_fetch_waits_for_files_that_a_dead_worker_of_another_machine_still_holds(bench, site, page):
    for number in (1, 2):
        bench.put(f"{number}.csv", f"id\n{number}\n")
    url = site()
    hold(bench, "2.csv")
    page.goto(url)
    click(page, "Process pending")
    shows(page, "It waits for 1 file that another worker holds")
    run_ends(page, "running")
    assert bench.values() == [1]
    lapse_claims(bench)
    run_ends(page, "succeeded")
    assert bench.values() == [1, 2] and "another worker" not in page.inner_text("main").lower()


def test_overlapping_queued_fetches_both_fail_and_remember_why(bench, queue, page):
    bench.put("bad.csv", RAGGED)
    bench.put("good.csv", "id,n\n7,7\n")
    config, runs = load_config(bench.path), []
    with served(config) as url:
        for _ in range(2):
            page.goto(url + "/streams/data")
            click(page, "Process pending")
            run_ends(page, "queued")
            runs.append(page.url.removeprefix(url))
        drain(queue, lambda text: triggers.on_message(config, text))
    bench.put("bad.csv", "id,n\n1,1\n")
    bench.run()
    with served(config) as url:
        for run in runs:
            page.goto(url + run)
            run_ends(page, "failed")
            expect(page.get_by_role("row", name="bad.csv")).to_contain_text("line 3")
            shows(page, "loaded since")


def test_a_run_that_loaded_nothing_outlasts_its_console(site, page):
    first = site()
    page.goto(first)
    click(page, "Process pending")
    run_ends(page, "succeeded")
    page.goto(site() + page.url.removeprefix(first))
    run_ends(page, "succeeded")
    shows(page, "there is no file in")


def test_a_failure_shows_although_the_listing_is_older(bench, site, page, monkeypatch):
    bench.put("good.csv", "id,n\n7,7\n")
    bench.run()
    url = home(site())
    page.goto(url)
    shows(page, "healthy")
    release, list_source = threading.Event(), browsing.list_source
    monkeypatch.setattr(browsing, "list_source", lambda stream: release.wait(60) and list_source(stream))
    monkeypatch.setattr(pages, "PAGE_WAIT", 0)
    bench.put("bad.csv", RAGGED)
    bench.run(ok=False)
    page.goto(url)
    shows(page, "bad.csv failed", "#attention")
    release.set()


def test_the_overview_says_what_became_of_each_day_and_account(bench, site, page):
    loaded, empty, unloaded = (dt.datetime.now(dt.UTC).date() - dt.timedelta(back) for back in (3, 2, 1))
    for day, content in ((loaded, days((1, 1))), (empty, "day,id\n"), (unloaded, days((3, 3)))):
        bench.put(f"north_{day}.csv", content)
    bench.put(f"south_{loaded}.csv", days((1, 4)))
    keys = {"source.pattern": r"(?P<account>\w+)_%Y-%m-%d\.csv", "expect": "day", "expect_per": ["account"]}
    keys |= BY_DAY | {"destination.partition_by": "none", "primary_key": ["note"], "columns.note.type": "text"}
    url = site(keys, other={"source.glob": "*.xlsx"})
    bench.run()
    bench.unload(f"north_{unloaded}.csv")
    bench.run()
    page.goto(home(url))
    shows(page, f"No file came from south for {unloaded}, {empty}", "#attention")
    shows(page, "It takes none of the files in its source", "#attention")
    expect(page.locator(".accounts .title")).to_have_text(["south", "north"])
    expect(page.locator(".bars")).to_have_count(0)
    page.get_by_text("The charts as figures").press("Enter")
    for day, state in ((loaded, "loaded"), (empty, "skipped"), (unloaded, "unloaded")):
        expect(page.get_by_role("row", name=str(day))).to_contain_text(state)
    assert "Waiting for the first file" not in page.content()


def test_a_null_key_does_not_hold_and_a_raw_file_that_would_fail_says_so(bench, site, page):
    bench.put("a.csv", "day,id,note\n2026-03-01,1,\n2026-03-01,2,\n")
    url = site(BY_DAY | {"primary_key": ["note"]})
    bench.run()
    page.goto(url + "/profile")
    shows(page, "No row has a whole key")
    assert "holds" not in page.inner_text("main")
    page.goto(url + "/upload")
    page.get_by_label("Keep in raw state").check()
    drop(page, {"undated.csv": "id\n5\n", "mistyped.csv": "day,id\n2026-03-02,five\n"})
    page.locator("[name=send]").click()
    shows(page, "mistyped.csv", "#live")
    for name, reason in (("undated.csv", "date_column"), ("mistyped.csv", "five")):
        page.goto(f"{url}/options?raw=true&file={name}")
        shows(page, "would fail", "#verdict")
        shows(page, reason, "#verdict")
        expect(page.locator("#import")).to_be_disabled()
        expect(page.locator(".grid tbody tr")).to_have_count(1)


def test_search_explains_itself_and_unload_passes_over_pending_files(bench, site, page):
    bench.put("ads_2026-03-01.csv", days((1, 1)))
    bench.run()
    bench.put("ads_2026-03-02.csv", days((2, 2)))
    bench.put("old/ads_2025-01-01.csv", days((3, 3)))
    url = site()
    for query, text in (
        ("wildcard=2026-03", "2 found"),
        ("wildcard=*.CSV", "2 found"),
        ("wildcard=2025", "source.recursive"),
        ("to=2020-01-01", "reads none from names"),
        ("from=2026-03-02&to=2026-03-01", "after its end"),
    ):
        page.goto(f"{url}?{query}")
        shows(page, text)
        expect(page.get_by_label("Wildcard")).to_be_visible()
    page.goto(url)
    page.get_by_label("Select all on this page").check()
    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Unload")
    run_ends(page, "succeeded")
    expect(page.locator("tbody .name")).to_have_text(["ads_2026-03-01.csv"])
    click(page, "ads_2026-03-01.csv")
    shows(page, "“Load again” or a change brings it back")
    assert bench.values() == []


def test_a_hundred_long_names_can_be_ticked_and_pages_fit_a_phone(bench, site, page):
    names = [f"{'export' * 15}_{number:03}.csv" for number in range(100)]
    each(lambda name: bench.put(name, f"{'column' * 20}\n1\n"), names)
    url = site()
    bench.run(files=names[:1])
    page.goto(url)
    page.get_by_label("Select all on this page").check()
    click(page, "Parse options")
    expect(page.locator("#shown option")).to_have_count(100)
    shows(page, "would load", "#verdict")
    page.goto(url + "/schema")
    assert not scrolls_sideways(page)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(url + "/upload")
    drop(page, {names[0]: "id\n1\n"})
    shows(page, "name taken")
    assert not scrolls_sideways(page)
    run = page.request.get(url.replace("/streams", "/api/streams") + "/runs").json()[0]["id"]
    own = ["?wildcard=000", f"/file?name={names[0]}", "/runs", f"/runs/{run}", "/history", "/schema", "/profile"]
    shared = ["/", "/storage", "/reference", "/new", f"/streams/{names[0]}"]
    for address in [url + path for path in own] + [home(url) + path for path in shared]:
        page.goto(address)
        assert not scrolls_sideways(page), address


def test_figures_need_no_mouse_downloads_keep_text_and_the_api_errs_in_json(bench, site, page):
    texts = ["Sale;+10%", "a;=SUM(A1)", "=1+1"]
    bench.put("a.csv", "note,n\n" + "".join(f'"{text}",{number}\n' for number, text in enumerate(texts)))
    url = site()
    bench.run()
    page.goto(url + "/profile")
    page.get_by_text("The histogram as figures").press("Enter")
    expect(page.locator("details tbody tr")).to_have_text(["011", "121", "231"])
    page.goto(url + "/profile?from=2026-03-02&to=2026-03-01")
    shows(page, "after its end", "#live")
    page.goto(f"{url}/extract?path={bench.outputs()[0]}")
    assert [row[0] for row in download_rows(page, "Download for a spreadsheet")] == ["note", *texts]
    ask = "path => fetch(path, { headers: { Accept: 'text/html, */*; q=.2' } }).then(reply => reply.json())"
    assert "no stream" in page.evaluate(ask, "/api/streams/none")["error"]
    fetch = page.evaluate(ask, "/api/openapi.json")["paths"]["/api/streams/{stream}/fetch"]["post"]
    assert "Location" in fetch["responses"]["202"]["headers"]


def test_storage_that_hangs_holds_up_only_its_own_stream(bench, site, page, monkeypatch):
    bench.put("ads_2026-03-01.csv", days((1, 1)))
    release, refresh = threading.Event(), Stream.refresh
    monkeypatch.setattr(Stream, "refresh", lambda self: (self.name == "data" or release.wait(60)) and refresh(self))
    url = home(site(DATED, slow={}))
    monkeypatch.setattr(pages, "LAKE_WAIT", 1)
    monkeypatch.setattr(pages, "PAGE_WAIT", 0.1)
    page.goto(url)
    expect(page.locator(".stream .badge")).to_have_text(["pending", "no answer yet"])
    release.set()
    expect(page.locator(".stream .badge")).to_have_text(["pending", "pending"])
