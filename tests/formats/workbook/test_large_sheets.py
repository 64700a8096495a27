"""A sheet that waits on disk, and is laid out in windows, reads as one that is held whole."""

import io
import random
import tempfile

import pytest
import xlsxwriter

from ingest.errors import ContentError, RefusedError
from ingest.formats.workbook import limits, read_sheets, xlsx_scan
from tests.formats.workbook.builders import rows_of, sheets_of, xlsx
from tests.support.reading import read, read_at_any_size


def report(seed):
    chance, buffer = random.Random(seed), io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        sheet, row = book.add_worksheet(), 4
        sheet.write(0, 0, "Sales by region")
        sheet.write_row(3, 1, ["region", "id", "fee", "note"])
        for group in range(12):
            height = chance.randint(2, 9)
            sheet.merge_range(row, 1, row + height - 1, 1, f"Region {group}")
            sheet.merge_range(row, 3, row + height - 1, 3, 1000 + chance.random())
            for inner in range(row, row + height):
                sheet.write(inner, 2, 7 * inner + 1000)
                sheet.write(inner, 4, "x" * chance.randrange(40))
            row += height + chance.choice([0, 0, 5])
    return buffer.getvalue()


def shrink(monkeypatch, **sizes):
    monkeypatch.setattr(xlsx_scan, "BLOCK_BYTES", 200)
    for name, size in {"SHEET_MEMORY_BYTES": 300, "SHARED_MEMORY_BYTES": 100, **sizes}.items():
        monkeypatch.setattr(limits, name, size)


@pytest.mark.parametrize("settings", [{}, {"parse.row_offset": 3, "parse.column_offset": 1}])
@pytest.mark.parametrize("window_bytes", [1, 400])
def test_windows_and_the_disk_change_nothing(monkeypatch, window_bytes, settings):
    data = report(window_bytes)
    whole = read(data, settings)
    assert None not in whole.columns["region"] and sum(fee is not None for fee in whole.columns["fee"]) == 12
    shrink(monkeypatch, WINDOW_BYTES=window_bytes)
    assert len(next(read_sheets(io.BytesIO(data), None)).windows(window_bytes)) > 5
    cut = read_at_any_size(data, settings, sizes=(200,))
    assert (cut.columns, cut.reading.skipped) == (whole.columns, whole.reading.skipped)


def test_without_a_disk_memory_serves_up_to_a_limit(monkeypatch, tmp_path):
    whole = read(data := report(0))
    shrink(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert read(data).columns == whole.columns
    monkeypatch.setattr(limits, "DISKLESS_BYTES", 100)
    with pytest.raises(RefusedError, match="TMPDIR"):
        read(data)


def test_shared_texts_on_disk_may_recur_but_not_all_over(monkeypatch):
    texts, chance = [f"text number {number:03} " + "x" * 150 for number in range(100)], random.Random(0)
    nearby = [[text, texts[number // 2 * 2], texts[0]] for number, text in enumerate(texts)]
    shrink(monkeypatch)
    assert rows_of(xlsx({"S": nearby})) == nearby
    with pytest.raises(ContentError, match="recur all over"):
        rows_of(xlsx({"S": [chance.sample(texts, 100) for _ in range(150)]}))


def test_long_texts_in_one_place_get_short_windows():
    [sheet] = sheets_of(xlsx({"S": [[number] for number in range(2000)] + [["x" * 30_000]] * 20}))
    assert [window.stop - window.start for window in sheet.windows(60_000)][-5:] == [2] * 5
