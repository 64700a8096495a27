"""What a user does in Chromium."""

import io
from pathlib import Path

import openpyxl
from playwright.sync_api import expect

DROP = """files => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
  document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def click(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name, exact=True)).click()


def run_ends(page, state):
    expect(page.locator("header [role=status]")).to_have_text(state)


def drop(page, files):
    page.wait_for_load_state()
    page.evaluate(DROP, files)


def download_rows(page, link):
    with page.expect_download() as download:
        click(page, link)
    sheet = openpyxl.load_workbook(io.BytesIO(Path(download.value.path()).read_bytes())).active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    return list(sheet.values)


def scrolls_sideways(page):
    """A grid of a file's own columns may, inside its card."""
    return page.evaluate("[...document.querySelectorAll('html, .card')].some(one => one.scrollWidth > one.clientWidth)")


def shows(page, text, part="main"):
    expect(page.locator(part)).to_contain_text(text, use_inner_text=True)
