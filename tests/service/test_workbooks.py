import datetime as dt
import io
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from ingest.errors import ConfigError
from ingest.service.views import workbooks
from ingest.service.views.extracts import cell_text


def sheets_of(names, rows):
    return openpyxl.load_workbook(io.BytesIO(b"".join(workbooks.workbook(names, rows, cell_text)))).worksheets


def test_every_text_is_a_text_cell_and_unchanged():
    texts = [
        "=1+1",
        "a;=SUM(1)",
        "Sale;+10%",
        "@x",
        " -x\t",
        "a\r\n=b",
        "007",
        "<&>",
        "\0\x1b",
        "_x0041_",
        "_x0041\1",
        "😀",
    ]
    [sheet] = sheets_of(["=head"], [[text] for text in texts])
    assert [unescape(cell.value) for cell in sheet["A"]] == ["=head", *texts]
    assert {(cell.data_type, bool(cell.quotePrefix)) for cell in sheet["A"]} == {("s", True)}


def test_a_value_is_typed_only_where_a_cell_holds_it_exactly():
    moment = dt.datetime(2026, 3, 1, 12, 30, 1, 5000)
    pairs = [
        *((value, value) for value in (-5, 10**15 - 1, 0.1, True, None, moment)),
        (Decimal("12.500000000000000000"), 12.5),
        (moment.replace(tzinfo=dt.UTC), moment),
        (moment.date(), dt.datetime(2026, 3, 1)),
        (10**15 + 1, "1000000000000001"),
        (Decimal("0.1234567890123456"), "0.1234567890123456"),
        (float("-inf"), "-inf"),
        (dt.date(1899, 1, 1), "1899-01-01"),
        (moment.replace(microsecond=1), "2026-03-01 12:30:01.000001"),
        ({"a": [1]}, '{"a":[1]}'),
    ]
    [sheet] = sheets_of([str(number) for number in range(len(pairs))], [[value for value, _ in pairs]])
    assert [cell.value for cell in sheet[2]] == [shown for _, shown in pairs]


def test_the_limits_of_a_sheet_lose_nothing_unannounced(monkeypatch):
    monkeypatch.setattr(workbooks, "SHEET_ROWS", 3)
    assert [list(sheet.values) for sheet in sheets_of(["n"], [[n] for n in range(4)])] == [
        [("n",), (0,), (1,)],
        [("n",), (2,), (3,)],
    ]
    assert [list(sheet.values) for sheet in sheets_of(["n"], [])] == [[("n",)]]
    [sheet] = sheets_of(["fits", "long"], [["x" * 32_767, "😀" * 16_384]])
    assert len(sheet["A2"].value) == 32_767 and sheet["B2"].value.endswith("😀… [cut: a cell holds no more]")
    with pytest.raises(ConfigError, match="16,384 columns"):
        sheets_of(["n"] * 16_385, [])
