"""New stream gives a config that loads, and no request makes it read a secret or a folder that is not its own."""

import html
import json
import re
import shlex
import tomllib

import pytest
from playwright.sync_api import expect

import ingest
from ingest.cli import run_command
from tests.support.streams import days
from tests.web.driving import click, scrolls_sideways, shows

local = pytest.mark.parametrize("place", ["local"], indirect=True)


def config_on(page):
    return html.unescape(re.search(r"<pre[^>]*>(.*)</pre>", page, re.DOTALL)[1])


@pytest.mark.parametrize("place", ["azure"], indirect=True)
def test_a_folder_beside_a_source_is_picked_and_marked_and_its_config_loads(bench, site, page, azurite, monkeypatch):
    container = bench.place.source["url"].split("/")[2]
    for day, rows in ((1, "1;7;1.500\n2;7;2.500\n"), (2, "2;8;3.500\n")):
        azurite.blobs.get_blob_client(container, f"shop/orders_2026-03-0{day}.csv").upload_blob(f"id;ad;cost\n{rows}")
    monkeypatch.setenv("INGEST_CONSOLE_FOLDERS", f"az://{container}")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(site().removesuffix("/streams/data"))
    click(page, "New stream")
    click(page, bench.place.source_store.identity.removesuffix("/in"))
    click(page, "shop")
    click(page, "Work out the config")
    expect(page.locator(".grid tbody tr")).to_have_count(1)
    page.locator("summary").click()
    page.get_by_label("Decimal").select_option(",")
    shows(page, "3500", ".grid")
    page.get_by_label("id is in the primary key").check()
    page.get_by_label("Keep only the latest row").check()
    shows(page, "upsert", "pre")
    page.get_by_label("ad refers to").fill("data.id")
    page.keyboard.press("Enter")
    shows(page, 'foreign_keys = {"ad" = "data.id"}', "pre")
    config = page.locator("pre").text_content()
    page.reload()
    assert page.locator("pre").text_content() == config and not scrolls_sideways(page)
    bench.path.write_text(f"{bench.path.read_text()}\n{config}")
    bench.run("shop")
    assert sorted(ingest.read("shop", config=bench.path)["cost"]) == [1500, 3500]


@local
def test_a_question_is_answered_and_a_key_is_tried_on_the_rows(bench, visit):
    bench.put("shop/a.csv", days((1, 1), (1, 1), (2, "")))
    visitor, query = visit(), {"source": "data", "folder": "shop", "name": "shop"}
    assert 'value="shop.If they do"' in visitor.page("/new", **query)
    page = visitor.page("/new", **query, answer="shop.If they do", key="shop.id", **{"refers.shop.day": "none.x"})
    assert "1 repeat a key and 1 lack one" in page and "day cannot refer to none.x" in page
    keys = tomllib.loads(config_on(page))["streams"]["shop"]
    assert keys["destination"]["mode"] == "replace_partition" and keys["source"]["url"] == "in/shop"
    assert keys["primary_key"] == ["id"] and "foreign_keys" not in keys


@pytest.mark.parametrize("place", ["proxied"], indirect=True)
def test_it_borrows_a_key_without_showing_it_and_reads_no_setting(bench, visit, monkeypatch):
    monkeypatch.setenv("PRIVATE", "elsewhere")
    bench.put("${PRIVATE}/a.csv", "id\n1\n")
    marks = {"options": json.dumps({"column_names": ["${PRIVATE}"]}), "refers.shop.private": "data.${PRIVATE}"}
    page = visit().page("/new", source="data", folder="${PRIVATE}", name="shop", **marks)
    assert "${DESTINATION_ENCRYPTION_KEY}" in page and config_on(page).count("$${PRIVATE}") == 3
    assert bench.place.destination["encryption_key"] not in page and "elsewhere" not in page


@pytest.mark.parametrize("place", ["proxied"], indirect=True)
def test_any_other_folder_is_not_read_and_gets_a_command_that_works(bench, visit, monkeypatch, capfd):
    other, key = bench.place.proxy.new_container(), bench.place.destination["encryption_key"]
    bench.place.proxy.blobs.get_blob_client(other, "shop/hidden.csv").upload_blob("id\n1\n")
    bench.place.proxy.requests.clear()
    page = visit().page("/new", source="data", elsewhere=f"{other}/shop")
    assert key not in page and not any(other in str(request) for request in bench.place.proxy.requests)
    monkeypatch.setenv("DESTINATION_ENCRYPTION_KEY", key)
    assert run_command([*shlex.split(config_on(page))[1:], "--config", str(bench.path)]) == 0
    assert "hidden" in tomllib.loads(capfd.readouterr().out)["streams"]["shop"]["source"]["pattern"]


@local
def test_a_column_of_blanks_raises_no_question(bench, visit):
    bench.put("shop/a.csv", 'id,note\n1," "\n')
    page = visit().page("/new", source="data", folder="shop", name="shop")
    assert "[streams.shop]" in page and "in two ways" not in page


@local
def test_it_stays_inside_its_folders_and_takes_no_other_keys(bench, visit, tmp_path, monkeypatch):
    bench.put("shop/a.csv", "id\n1\n")
    (tmp_path / "outside").mkdir()
    (tmp_path / "in/link").symlink_to(tmp_path / "outside")
    visitor = visit()
    for query in ({"folder": "../outside"}, {"folder": "link"}, {"transform": "a:b"}, {"options": "["}):
        visitor.page("/new", 400, source="data", name="shop", **query)
    for source in ("+1", str(tmp_path)):
        visitor.page("/new", 404, source=source)
    assert "Choose another name" in visitor.page("/new", source="data", folder="shop", name="data")
    assert "Unknown key" in visitor.page("/new", source="data", name="shop", options='{"transform": "a:b"}')
    monkeypatch.setenv("INGEST_CONSOLE_FOLDERS", ".")
    visitor = visit({"source.recursive": True})
    bench.run()
    assert "_ingest" not in visitor.page("/new", source="+1", folder="lake")
    visitor.page("/new", 400, source="+1", folder="lake/_ingest/data")
