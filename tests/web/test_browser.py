"""Whole jobs in Chromium, against Azurite."""

import datetime as dt
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from ingest.functions import http
from ingest.streams.config import load_config
from tests.support.functions_host import ROOT
from tests.support.streams import BY_DAY, DATED, days
from tests.web.driving import DROP, click, download_rows, run_ends, scrolls_sideways
from tests.web.hosted import HostedConsole


@pytest.mark.parametrize("place", ["proxied"], indirect=True)
def test_upload_fix_options_import_preview_and_profile(bench, serve, page):
    page.goto(serve(BY_DAY | {"primary_key": ["id"]}))
    click(page, "Upload files")
    page.wait_for_load_state()
    ragged = "day,id\n2026-03-02,2\n2026-03-02,<b>9</b>,9\n2026-03-02,3\n"
    page.evaluate(DROP, {"good.csv": days((1, 1), (1, 2)), "ragged.csv": ragged})
    click(page, "Upload and load")
    run_ends(page, "failed")
    expect(page.get_by_role("row", name="ragged.csv")).to_contain_text("line 3")

    click(page, "Review")
    expect(page.locator("#preview")).to_contain_text("would fail")
    page.get_by_label("Bad rows", exact=True).select_option("reject")
    page.get_by_label("Row offset").fill("0")
    page.get_by_label("Quote char").fill("none")
    expect(page.locator("#preview pre")).to_have_text(
        'parse.quote_char = "" parse.row_offset = 0 parse.bad_rows = "reject"'
    )
    expect(page.locator("#preview")).to_contain_text("2 rows, 1 rejected")
    click(page, "Save and import")
    run_ends(page, "succeeded")
    assert bench.values() == [1, 2, 2, 3]

    click(page, "Extracts")
    expect(page.get_by_role("cell", name="2026-03-02,<b>9</b>,9")).to_be_visible()
    page.get_by_role("link", name="partition_day=2026-03-02").click()
    expect(page.locator(".grid tbody tr")).to_have_count(2)
    assert download_rows(page, "Download for a spreadsheet")[1] == (dt.datetime(2026, 3, 2), 2, "ragged.csv")

    click(page, "Profile")
    expect(page.locator("main")).to_contain_text("1 duplicated key in 2 rows.")

    click(page, "Upload")
    page.wait_for_load_state()
    page.evaluate(DROP, {"good.csv": days((1, 5))})
    expect(page.locator("#upload")).to_contain_text("name taken")
    click(page, "Replace good.csv")
    expect(page.locator("#verdict")).to_contain_text("Rows replaced2")
    assert bench.values() == [1, 2, 2, 3]
    click(page, "Save and replace")
    run_ends(page, "succeeded")
    assert bench.values() == [2, 3, 5]


@pytest.mark.parametrize("place", ["azure"], indirect=True)
def test_select_search_unload_and_keep_raw(bench, site, page):
    for day in (1, 2, 3, 11, 12):
        bench.put(f"ads_2026-03-{day:02}.csv", days((day, day)))
    files = site(DATED)
    page.goto(files)
    page.get_by_label("Select ads_2026-03-02.csv").check()
    click(page, "Fetch selected")
    run_ends(page, "succeeded")
    assert bench.values() == [2]

    page.goto(files)
    page.get_by_label("Wildcard").fill("*-1?.CSV")
    click(page, "Find")
    expect(page.locator("#selection")).to_contain_text("2 found")
    click(page, "Parse options")
    expect(page.locator("#preview")).to_contain_text("2026-03-12")
    page.locator("#shown").select_option("ads_2026-03-11.csv")
    expect(page.locator("#preview")).to_contain_text("2026-03-11")
    click(page, "Save and import")
    run_ends(page, "succeeded")
    assert bench.values() == [2, 11, 12]

    page.goto(files + "?to=2026-03-02")
    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Unload")
    run_ends(page, "succeeded")
    page.goto(files)
    click(page, re.compile(r"Process pending \(2\)"))
    run_ends(page, "succeeded")
    assert bench.values() == [1, 3, 11, 12]

    page.goto(files + "/upload")
    page.get_by_label("Keep in raw state").check()
    page.set_input_files("[type=file]", {"name": "trial.csv", "mimeType": "text/csv", "buffer": b"a;b\nx;y\n"})
    page.locator("[name=send]").click()
    click(page, "trial.csv")
    expect(page.locator(".grid td")).to_have_text(["x", "y"])
    assert "trial.csv" not in bench.sources()


@pytest.mark.parametrize("place", ["azure"], indirect=True)
def test_a_function_key_is_given_once_and_stays_out_of_addresses(bench, page):
    bench.put("a.csv", "id\n1\n")
    bench.run()
    console, keys, asked = HostedConsole(load_config(bench.path), uses_entra=False), ["first/key=="], []
    is_updated = threading.Event()

    @Request.application
    def host(request):
        """Checks the key on every request, as the Functions host does."""
        asked.append((request.path, "code" in request.args, request.referrer or ""))
        if request.path == "/static/key-worker.js":  # the one anonymous function
            if "key-worker" in (request.referrer or ""):
                is_updated.set()
            script = http.service_worker(ROOT / "ingest/web/static/key-worker.js")
            return Response(script.get_body(), headers=dict(script.headers), mimetype=script.mimetype)
        if (request.headers.get("x-functions-key") or request.args.get("code")) not in keys:
            return Response(status=401)
        reply = console.answer(request.method, request.url, dict(request.headers), request.get_data())
        return Response(reply.body, reply.status, reply.headers)

    server = make_server("127.0.0.1", 0, host, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    site = f"http://127.0.0.1:{server.port}"
    try:
        page.goto(f"{site}/streams/data/upload?code=first%2Fkey%3D%3D", wait_until="commit")
        page.wait_for_selector(".drop")
        page.wait_for_load_state()
        assert page.url == f"{site}/streams/data/upload" and "first" not in page.content()
        page.get_by_label("Keep in raw state").check()
        page.evaluate(DROP, {"b.csv": "id\n5\n"})
        page.locator("[name=send]").click()
        click(page, "b.csv")
        expect(page.locator(".grid td")).to_have_text(["5"])
        page.goto(f"{site}/streams/data/extract?path={bench.outputs()[0]}")
        with page.expect_download() as download:
            page.get_by_role("link", name="As stored").click()
        assert Path(download.value.path()).read_bytes().startswith(b"PAR1")
        page.goto(site)
        assert is_updated.wait(60), "soon after a visit, a browser fetches the worker again with itself as the referrer"
        assert [path for path, has_code, _ in asked if has_code] == ["/streams/data/upload"]
        assert not any("code" in referrer for _, _, referrer in asked)

        page.set_viewport_size({"width": 375, "height": 700})
        assert not scrolls_sideways(page)

        keys[:] = ["second"]
        page.goto(f"{site}/?code=second", wait_until="commit")
        click(page, "Sign out")
        expect(page.locator("body")).to_contain_text("Signed out")
        assert page.evaluate("navigator.serviceWorker.getRegistrations().then(all => all.length)") == 0
        assert page.evaluate("caches.keys()") == []
    finally:
        server.shutdown()
        server.server_close()
