"""In Chromium, against Azurite: a correction neither doubles rows nor overwrites a file unasked."""

import io

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.support.streams import BY_DAY, DATED, days
from tests.web.driving import click, drop, run_ends, shows

pytestmark = pytest.mark.parametrize("place", ["azure"], indirect=True)


def source_text(bench, name):
    return bench.place.source_store.read(name).decode()


def test_a_raw_correction_that_drops_a_day_is_shown_and_then_accepted(bench, site, page):
    bench.put("a.csv", original := days((1, 1), (2, 2)))
    url = site(BY_DAY)
    bench.run()
    page.goto(url + "/upload")
    page.get_by_label("Keep in raw state").check()
    drop(page, {"a.csv": days((2, 5))})
    page.locator("[name=send]").click()
    click(page, "a.csv")
    shows(page, "held back", "#verdict")
    expect(page.get_by_role("row", name="2026-03-01 left empty 1 1 0 0")).to_be_visible()
    expect(page.locator("#verdict .config").first).to_contain_text('destination.mode = "replace_partition"')
    assert "--accept" not in page.inner_text("main")
    assert source_text(bench, "a.csv") == original
    click(page, "Accept and replace")
    run_ends(page, "succeeded")
    assert bench.values() == [5]


def test_an_original_in_a_subfolder_or_under_another_name_is_replaced(bench, site, page):
    bench.put("north/a.csv", "id\n1\n")
    url = site({"source.recursive": True})
    bench.run()
    page.goto(url + "/upload")
    drop(page, {"a.csv": "id\n2\n"})
    shows(page, "north/a.csv is in the source, and has 1 row in the table")
    page.get_by_label("Name in the folder").fill("a_fixed.csv")
    page.get_by_label("Name in the folder").blur()
    shows(page, "Those of north/a.csv stay")
    click(page, "Upload and load")
    click(page, "Replace north/a.csv")
    click(page, "Save and replace")
    run_ends(page, "succeeded")
    assert (bench.values(), bench.sources()) == ([2], ["north/a.csv"])

    page.goto(url + "?folder=north")
    click(page, "Upload here")
    drop(page, {"b.csv": "id\n3\n"})
    shows(page, "Its rows are added to the table")
    click(page, "Upload and load")
    run_ends(page, "succeeded")
    assert (bench.values(), bench.sources()) == ([2, 3], ["north/a.csv", "north/b.csv"])


def test_a_file_that_was_moved_is_replaced_by_its_button(bench, site, page):
    bench.put("a.csv", "id\n1\n")
    url = site({"source.after": "move", "source.move_to": "done"})
    bench.run()
    page.goto(url)
    click(page, "Replace")
    drop(page, {"whatever.csv": "id\n2\n"})
    click(page, "Save and replace")
    run_ends(page, "succeeded")
    assert bench.values() == [2] and not bench.stored("_ingest/data/raw/")
    click(page, "History")
    shows(page, "1 row of its earlier version")


def test_a_raw_clash_never_reaches_the_live_file_and_mistakes_can_be_deleted(bench, site, page):
    bench.put("a.csv", "id\n1\n")
    url = site()
    page.on("dialog", lambda dialog: dialog.accept())
    page.request.put(url.replace("/streams", "/api/streams") + "/file?name=a.csv&raw=true", data="id\n2\n")
    page.goto(url + "/upload")
    page.get_by_label("Keep in raw state").check()
    drop(page, {"a.csv": "id\n3\n"})
    page.locator("[name=send]").click()
    shows(page, "Overwrite the raw copy")
    page.get_by_label("Keep in raw state").uncheck()
    expect(page.locator(".choices button")).to_have_text(["Replace a.csv…"])
    click(page, "Delete")
    shows(page, "Nothing yet", "#live")
    assert source_text(bench, "a.csv") == "id\n1\n"
    page.goto(url + "/file?name=a.csv")
    click(page, "Delete")
    shows(page, "No files here yet")


def test_saved_options_are_announced_and_unloaded_files_stay_out(bench, site, page):
    for name, number in (("a.csv", 1), ("b.csv", 3), ("c.csv", 5)):
        bench.put(name, f"id\n{number}\n{number + 1}\n")
    url = site()
    bench.run()
    bench.unload("c.csv")
    page.goto(url + "/options?wildcard=*.csv")
    shows(page, "1 file that you unloaded stays out")
    page.get_by_label("Footer rows").fill("1")
    click(page, "Save and import")
    run_ends(page, "succeeded")
    assert bench.values() == [1, 3]
    page.goto(url + "/upload?replace=a.csv")
    drop(page, {"a.csv": "id\n7\n8\n"})
    shows(page, "The options saved for a.csv are filled in, and apply to this file: footer_rows")
    shows(page, "would load", "#verdict")
    click(page, "Clear options")
    click(page, "Save and replace")
    run_ends(page, "succeeded")
    assert bench.values() == [3, 7, 8]


def test_history_accepts_a_failed_check_lists_what_waits_and_undoes_a_load(bench, site, page):
    for day, content in ((1, days((1, 1), (1, 2))), (2, days((1, 3))), (3, days((3, 4), (3, 5)))):
        bench.put(f"ads_2026-03-0{day}.csv", content)
    for day in (1, 2):
        bench.put(f"ads_2026-03-0{day}.csv.done", "")
    keys = {"destination.format": "delta", "destination.mode": "replace_partition", "checks.min_rows": 2}
    url = site(DATED | BY_DAY | keys | {"source.wait_for": "{name}.done"})
    bench.run(ok=False)
    page.goto(url + "/history")
    shows(page, "It waits for ads_2026-03-03.csv.done")
    click(page, "Review")
    shows(page, "2 rows of ads_2026-03-01.csv", "#verdict")
    click(page, "Accept and import")
    run_ends(page, "succeeded")
    assert bench.read()["id"].tolist() == [3]
    page.goto(url + "/history?show=versions")
    expect(page.locator("tbody").last.locator("tr").first).to_contain_text("ads_2026-03-02.csv")
    click(page, "Loads")
    page.get_by_role("row", name="accepted").get_by_role("link", name="Undo").click()
    shows(page, "2 row(s) of ads_2026-03-01.csv")
    assert bench.read()["id"].tolist() == [3]
    click(page, "Unload")
    run_ends(page, "succeeded")
    assert sorted(bench.read()["id"].tolist()) == [1, 2]


def test_sheets_are_a_choice(bench, site, page):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for number, sheet in enumerate((book.active, book.create_sheet("Q2 (final)"))):
        sheet.append(["id"])
        sheet.append([number])
    book.save(content)
    bench.put("a.xlsx", content.getvalue())
    page.goto(site() + "/options?file=a.xlsx")
    shows(page, "several sheets", "#verdict")
    page.get_by_label("Sheet").select_option("Q2 (final)")
    click(page, "Save and import")
    run_ends(page, "succeeded")
    assert bench.values() == [1]


def test_a_part_of_an_upserted_delivery_is_reviewed_by_partition_and_replaced(bench, site, page):
    for name, content in (("x/1.csv", days((1, 1))), ("x/2.csv", days((2, 2))), ("x/_SUCCESS", "")):
        bench.put(name, content)
    keys = {"source.delivery": "folder", "source.recursive": True, "source.wait_for": "_SUCCESS"}
    url = site(BY_DAY | keys | {"destination.format": "delta", "destination.mode": "upsert", "primary_key": ["id"]})
    bench.run()
    page.goto(url)
    click(page, "x/")
    page.get_by_role("row", name="x/2.csv Replace").get_by_role("link").click()
    drop(page, {"whatever.csv": days((3, 2))})
    for row in ("2026-03-02 left empty 1 1 0 0", "2026-03-03 0 0 1 1"):
        expect(page.get_by_role("row", name=row)).to_be_visible()
    assert source_text(bench, "x/2.csv") == days((2, 2))
    click(page, "Save and replace")
    run_ends(page, "succeeded")
    assert sorted(day.day for day in bench.read()["day"]) == [1, 3]
