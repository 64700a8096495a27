"""Web pages and Excel 2003 XML that are saved as xls."""

import gzip
import io
from datetime import date, datetime

import pytest

from ingest.formats.workbook import limits, read_sheets
from tests.support.reading import read, refusal

TABLE = "<table><tr><th>id<th>name<tr><td>1<td>{}<tr><td>2<td>b</table>"
NAMESPACE = "urn:schemas-microsoft-com:office:spreadsheet"


def cells(content, sheet=None):
    [found] = read_sheets(io.BytesIO(content.encode()), sheet)
    return [list(row) for row in zip(*(column.to_pylist() for column in found.rows(0, found.height)[0]), strict=True)]


def workbook(*sheets, styles=""):
    start = f'\n<?xml version="1.0"?><Workbook xmlns="{NAMESPACE}" xmlns:ss="{NAMESPACE}">'
    return f"{start}<Styles>{styles}</Styles>{''.join(sheets)}</Workbook>"


def sheet(name, rows, after=""):
    return f'<Worksheet ss:Name="{name}"><Table>{rows}</Table>{after}</Worksheet>'


def cell(value, kind="String", **attributes):
    more = " ".join(f'ss:{name}="{text}"' for name, text in attributes.items())
    return f'<Cell {more}><Data ss:Type="{kind}">{value}</Data></Cell>'


def test_spans_keep_cells_in_their_columns_and_amounts_single():
    content = (
        "<html><table><tr><td colspan=4>Sales by region<tr><th>region<th>city<th>fee<th>n"
        "<tr><td rowspan=2>North<td>Oslo<td rowspan='2'>5<td>1<tr><td>Bergen<td>2"
        "<tr><td colspan=2>Online<td>7<td>3</table>"
    )
    assert read(content, name="r.xls").columns == {
        "region": ["North", "North", "Online"],
        "city": ["Oslo", "Bergen", None],
        "fee": [5, None, 7],
        "n": [1, 2, 3],
    }


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("<td> a\n  <b>&amp;</b> &eacute;&#8364;<br>c&nbsp;</td>", "a & é€\nc"),
        ("<td>&nbsp;</td>", None),
        ("<td><script>no()</script><!-- no --><p>a</p><p>b</p>", "a\nb"),
        ("<td><table><tr><td>a<td>b</table>", "a b"),
        ("<td><font><b>unclosed", "unclosed"),
        ('<td>="02134"', "02134"),
        (r"""<td style='mso-number-format:"\@"' x:num="2134">02134""", "02134"),
        (r"<td style='mso-number-format:\@;'>1.10", "1.10"),
        ("<td class='x zip'>2134", "02134"),
        ('<td class=money x:num="1234.567">1.234,57 €', "1234.567"),
        ('<td class=day x:num="46095">14.03.26', "2026-03-14"),
        ('<td x:num="46095">2026-03-14', "2026-03-14"),
        ('<td x:num="38475">3-mai', "3-mai"),
        ("<td>5<![if !supportAnnotations]><span><a class=msocomanch>[1]</a></span><![endif]>", "5"),
        ('<td sdval="0.125" sdnum="1033;0;0%">13%', "0.125"),
        ('<td sdval="1" sdnum="1033;0;BOOLEAN">TRUE', "TRUE"),
    ],
)
def test_a_cell_of_a_page(written, value):
    styles = r'<!-- .zip {mso-number-format:00000;} .day{mso-number-format:"Short Date"}'
    styles += ".money{mso-number-format:Standard}-->"
    page = f"<html><head><style>{styles}</style></head><table><tr>{written}<td>end<tr><td>x<td>y</table>"
    assert cells(page) == [[value, "end"], ["x", "y"]]


@pytest.mark.parametrize(
    ("declared", "encoding", "name"),
    [
        ("windows-1251", "cp1251", "Юля"),
        ("iso-8859-1", "cp1252", "5 €"),
        ("iso-8859-1", "utf-8", "Zoë"),
        ("utf-8", "utf-16", "Zoë"),
        ("utf-8", "cp1252", "Müller Straße"),
    ],
)
def test_encodings_of_pages(declared, encoding, name):
    content = f'<meta http-equiv="Content-Type" content="text/html; charset={declared}">{TABLE.format(name)}'
    assert read(content.encode(encoding), name="r.xls").columns["name"] == [name, "b"]


def test_several_tables_are_sheets():
    content = f"<html>{TABLE.format('a')}</html><html>{TABLE.format('c')}</html>"
    assert "'Table 1', 'Table 2'" in refusal(content, name="r.xls").problem
    assert read(content, {"parse.sheet": "Table 2"}, name="r.xls").columns["name"] == ["c", "b"]
    assert read(content, {"parse.sheet": ".*"}, name="r.xls").columns["id"] == [1, 2, 1, 2]


def test_tables_for_layout_are_passed_over():
    for content in (
        f"<table><tr><td>{TABLE.format('a')}</td></tr></table>",
        f"<table><tr><td>Orders</table>{TABLE.format('a')}",
        f"<table><tr><td>Orders<tr><td>{TABLE.format('a')}<tr><td>Page 1</table>",
    ):
        assert read(gzip.compress(content.encode()), name="export").columns["id"] == [1, 2]


def test_pages_that_are_no_export_fail():
    assert "cut off" in refusal("<html>" + TABLE.format("a")[:-12], name="r.xls").problem
    assert "without a table" in refusal("<!DOCTYPE html><h1>502 Bad Gateway</h1>", name="r.xls").problem
    assert "password" in refusal(TABLE.format("<input type=password>"), name="r.xls").problem
    for content in ("<html>" + TABLE.format("a"), TABLE.format("a")):
        assert "web page" in refusal(content, name="r.csv").problem
        assert read(content, {"parse.format": "excel"}, name="r.csv").columns["id"] == [1, 2]


def test_unclosed_tags_do_not_end_a_page_early():
    content = "<table><tr><th>id<th>n" + "<tr><td><span><em>1<td><div>2" * 3000 + "</table>"
    assert read(content, name="r.xls").columns == {"id": [1] * 3000, "n": [2] * 3000}


def test_indexes_and_merges_of_excel_2003():
    rows = (
        f'<Row ss:Index="2">{cell("a", MergeAcross=1)}{cell("b", MergeDown=1)}</Row>'
        f'<Row>{cell("c", Index=2)}{cell("d", Index=4)}</Row><Row ss:Span="1"/>'
        '<Row><Cell/><Cell><ss:Data ss:Type="String" xmlns="http://www.w3.org/TR/REC-html40"><B>e</B>&#10;f</ss:Data>'
        "<Comment><Data>no</Data></Comment></Cell></Row>"
    )
    empty = [None] * 4
    wanted = [empty, ["a", None, "b", None], [None, "c", None, "d"], empty, empty, [None, "e\nf", None, None]]
    assert cells(workbook(sheet("S", rows))) == wanted


def test_values_of_excel_2003():
    styles = (
        '<Style ss:ID="z"><NumberFormat ss:Format="00000"/></Style><Style ss:ID="zip" ss:Parent="z"/>'
        '<Style ss:ID="h"><NumberFormat ss:Format="[h]:mm:ss"/></Style>'
        '<Style ss:ID="s"><NumberFormat ss:Format="Standard"/></Style>'
    )
    values = [
        (cell(2134, "Number"), "02134"),
        (cell("0.30000000000000004", "Number", StyleID="s"), 0.3),
        (cell("2026-03-14T00:00:00.000", "DateTime"), date(2026, 3, 14)),
        (cell("2026-03-14T09:30:00.000", "DateTime"), datetime(2026, 3, 14, 9, 30)),
        (cell("1899-12-31T09:05:00.000", "DateTime"), "9:05:00"),
        (cell("1900-01-10T15:10:10.000", "DateTime", StyleID="h"), "255:10:10"),
        (cell(1, "Boolean"), True),
        (cell("soon", "Number"), "soon"),
    ]
    header = "".join(cell(name) for name in "abcdefgh")
    rows = f'<Column ss:StyleID="zip"/><Row>{header}</Row><Row>{"".join(written for written, _ in values)}</Row>'
    [row] = read(workbook(sheet("S", rows), styles=styles), name="r.xml").table.to_pylist()
    assert list(row.values()) == [value for _, value in values]


def test_sheets_of_excel_2003():
    rows = f"<Row>{cell('id')}</Row><Row>{cell(1, 'Number')}</Row>"
    hidden = "<WorksheetOptions><Visible>SheetHidden</Visible></WorksheetOptions>"
    assert read(workbook(sheet("A", rows, hidden), sheet("B", rows)).lstrip().encode("utf-16")).columns == {"id": [1]}
    assert "'A', 'B'" in refusal(workbook(sheet("A", rows), sheet("B", rows))).problem
    assert "without its result" in refusal(workbook(sheet("A", '<Row><Cell ss:Formula="=1"/></Row>'))).problem
    assert "damaged" in refusal(workbook(sheet("A", rows))[:-30]).problem
    assert (
        "document type" in refusal(workbook(sheet("A", rows)).replace("?>", '?><!DOCTYPE x [<!ENTITY a "b">]>')).problem
    )


def test_the_limits_of_workbooks_hold(monkeypatch):
    far = f'<Row ss:Index="1000000">{cell("a", Index=9999)}</Row>'
    assert "over the limit" in refusal(workbook(sheet("A", f"<Row>{cell('a')}</Row>{far}"))).problem
    assert "16,384 columns" in refusal("<table><tr>" + "<td colspan=1000>a" * 17 + "</table>", name="r.xls").problem
    assert "100 levels" in refusal("<table><tr><td>" * 101 + "</table>", name="r.xls").problem
    monkeypatch.setattr(limits, "MAX_BOOK_CELLS", 10)
    assert "filled cells" in refusal(TABLE.format("a") * 2, name="r.xls").problem
