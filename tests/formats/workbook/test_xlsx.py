import datetime as dt
import io
import re

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.errors import ContentError
from ingest.formats.workbook import limits, xlsx_scan
from tests.formats.workbook.builders import rows_of, sheets_of, unzipped, xlsx, xlsx_of, zipped

STRINGS = (
    '<si><t xml:space="preserve"> a &amp;lt; &#246;&#x1F600; </t></si><si><t/></si><si/>'
    '<si><r><t>bo</t></r><r><rPr><b/><sz val="9"/></rPr><t>ld</t></r></si>'
    '<si><t>東京</t><rPh sb="0" eb="2"><t>トウキョウ</t></rPh><phoneticPr fontId="1"/></si>'
    "<si><t>a_x000D_\r\nb_x005F_x0041_</t></si>"
)
ROWS = (
    '<row r="1">'
    + "".join(f'<c r="{letter}1" t="s"><v>{n}</v></c>' for n, letter in enumerate("ABCDEF"))
    + '</row><row r="2"/><row r="3"><c r="A3" s="1"><f>A1&gt;1</f><v>46082</v></c><c r="B3" s="1"/>'
    '<c r="C3" t="str"><f t="shared" si="0"/><v></v></c><c r="D3" t="inlineStr"><is><t>in</t></is></c>'
    '<c r="E3" t="e"><v>#SPILL!</v></c><c r="F3" t="d"><v>2026-03-01T08:00:00</v></c></row>'
    '<row r="4"><c r="A4"><v>1.50E+1</v></c><c r="B4"><v> 2 </v></c><c r="C4"><v>word</v></c>'
    '<c r="D4" t="b"><v>true</v></c><c r="E4" s="99"><v>5</v></c><c r="F4" t="s"><v></v></c></row>'
)
EXPECTED = [
    [" a &lt; ö😀 ", None, None, "bold", "東京", "a\r\nb_x0041_"],
    [None] * 6,
    ["2026-03-01", None, None, "in", "#SPILL!", "2026-03-01 08:00:00"],
    ["15", "2", "word", "true", "5", None],
]
SPELLINGS = {
    "usual": lambda xml: xml,
    "prefixed": lambda xml: re.sub(r"<(/?)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
    "indented": lambda xml: re.sub(r"<(c |row|si>|v>|/c>|r>)", r"\n  <\1", xml),
    "no references": lambda xml: re.sub(r' r="\w+"', "", xml),
    "numbered rows": lambda xml: re.sub(r'<c r="\w+"', "<c", xml),
    "row number last": lambda xml: re.sub(r'<c r="\w+"', "<c", xml).replace("<row ", '<row ht="9" '),
    "reference last": lambda xml: re.sub(r'<c( r="\w+")([^/>]*)', r"<c\2\1", xml),
    "single quotes": lambda xml: xml.replace('"', "'"),
    "spaces in tags": lambda xml: re.sub("(/?>)", r" \1", xml),
    "comments": lambda xml: re.sub("(</row>|</si>)", r'\1<!-- <c r="Z9"><v>1</v></c></row><si><t>x</t></si> -->', xml),
    "CDATA": lambda xml: re.sub("<t>(in|bo)<", r"<t><![CDATA[\1]]><", xml),
    "rich inline text": lambda xml: xml.replace("<is><t>in</t>", "<is><r><t>i</t></r><r><t>n</t></r>"),
    "bracket in an attribute": lambda xml: xml.replace(" xmlns=", ' note="a>b" xmlns='),
    "UTF-16": lambda xml: xml.encode("utf-16"),
}


@pytest.mark.parametrize("edit", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_of_the_xml_reads_alike(edit):
    assert rows_of(xlsx_of(ROWS, STRINGS, edit=edit)) == EXPECTED


@pytest.mark.parametrize("spelling", ["usual", "prefixed", "indented", "no references", "numbered rows"])
def test_common_spellings_stay_on_the_fast_path(spelling, monkeypatch):
    monkeypatch.setattr(xlsx_scan.IrregularError, "__init__", lambda _: pytest.fail("left the fast path"))
    assert rows_of(xlsx_of(ROWS, STRINGS, edit=SPELLINGS[spelling])) == EXPECTED


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.none() | st.integers(-99, 10**15) | st.text("a <&\"'>\n\té_\1", min_size=1), max_size=30),
        max_size=9,
    ),
    st.integers(1, 300),
)
def test_any_table_at_any_block_size(rows, block_bytes):
    rows = [*rows * 6, [0] * 30]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xlsx_scan, "BLOCK_BYTES", block_bytes * 10)
        found = rows_of(xlsx({"S": rows}))
    assert found == [
        [None if value is None else str(value) for value in row] + [None] * (30 - len(row)) for row in rows
    ]


@pytest.mark.parametrize("first", ["<row>", '<row r="3">'])
def test_rows_without_numbers_count_on_across_blocks(first, monkeypatch):
    monkeypatch.setattr(xlsx_scan, "BLOCK_BYTES", 50)
    rows = "".join(f"<row><c/><c><v>{number}</v></c></row><row/>" for number in range(300))
    expected = [row for number in range(300) for row in ([None, str(number)], [None, None])][:-1]
    above = [[None, None]] * (0 if first == "<row>" else 2)
    assert rows_of(xlsx_of(f"{first}<c><v>7</v></c></row>{rows}")) == [*above, ["7", None], *expected]
    with pytest.raises(ContentError, match=f"cell B{602 + len(above)} "):
        rows_of(xlsx_of(f"{first}</row>{rows}<row><c/><c><f>1</f></c></row>"))


def saved(book):
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("iso_dates", [False, True])
def test_openpyxl_with_a_chart_sheet(iso_dates):
    book = openpyxl.Workbook(iso_dates=iso_dates)
    book.active.append([dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, 8), dt.time(8, 30), "#REF!"])
    book.create_chartsheet()
    assert rows_of(saved(book)) == [["2026-03-01", "2026-03-01 08:00:00", "8:30:00", "#REF!"]]


@pytest.mark.parametrize("edit", [SPELLINGS["usual"], SPELLINGS["single quotes"]])
@pytest.mark.parametrize("result", ["", "<v/>", "<v></v>", "<v />"])
def test_formula_without_a_result_is_not_an_empty_cell(edit, result):
    with pytest.raises(ContentError, match="cell AB7 of sheet 'S' was saved without its result"):
        sheets_of(xlsx_of(f'<row><c r="AB7"><f>1+1</f>{result}</c></row>', edit=edit))


@pytest.mark.parametrize("extent", ["A1", "A1:XFD1048576"])
def test_dimension_and_formatted_empty_cells_do_not_count(extent):
    rows = '<row><c r="B1"><v>1</v></c></row><row><c r="XFD1048576" s="1"/></row>'
    assert rows_of(xlsx_of(rows, before=f'<dimension ref="{extent}"/>')) == [[None, "1"]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('<c r="A1" t="s"><v>3</v></c>', "text that is missing"),
        ('<c r="A1" t="s"><v>-1</v></c>', "text that is missing"),
        ('<c r="A1" t="?"><v>1</v></c>', "not valid"),
        ('<c r="A0"><v>1</v></c>', "outside the sheet"),
        ('<c r="ZZZ1"><v>1</v></c>', "outside the sheet"),
        ('<c r="A999999999"><v>1</v></c>', "outside the sheet"),
        ('<c r="A1"><v>1</v></c><c r="A1"><v>2</v></c>', "two values"),
        ('<c r="A1"><v>&nbsp;</v></c>', "not valid"),
        ("<a>" * 200, "nesting"),
        ("".join(f"<a{n}/>" for n in range(20_000)), "different XML names"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_sheets(rows, message):
    with pytest.raises(ContentError, match=message):
        rows_of(xlsx_of(f"<row>{rows}</row>"))


def test_sheet_that_its_writer_left_unfinished():
    with pytest.raises(ContentError, match="damaged"):
        sheets_of(xlsx_of(ROWS, STRINGS, edit=lambda xml: xml.partition('<row r="4"')[0]))


def test_entities_are_never_expanded():
    with pytest.raises(ContentError, match="document type"):
        sheets_of(xlsx_of("", edit=lambda xml: '<!DOCTYPE a [<!ENTITY b "c">]>' + xml))


def test_one_long_text_in_many_cells():
    rows = "".join(f'<row><c r="A{n + 1}" t="s"><v>0</v></c></row>' for n in range(5000))
    with pytest.raises(ContentError, match="MiB of text"):
        sheets_of(xlsx_of(rows, f"<si><t>{'x' * 1_000_000}</t></si>"))


@pytest.mark.parametrize("cell", ['<ext a="{}"/>', "<c><v>{}</v></c>"])
def test_endless_tag_or_cell(cell, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ITEM_BYTES", 1000)
    monkeypatch.setattr(xlsx_scan, "BLOCK_BYTES", 100)
    with pytest.raises(ContentError, match="for one"):
        sheets_of(xlsx_of(f"<row>{cell.format('1' * 300_000)}</row>"))


def test_part_names_in_another_case():
    parts = unzipped(xlsx_of(ROWS, STRINGS))
    assert rows_of(zipped({name.upper().replace("/", "\\"): part for name, part in parts.items()})) == EXPECTED
