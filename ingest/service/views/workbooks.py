"""Rows as an xlsx workbook, in which a text is always a text: no spreadsheet splits it, retypes it or runs it.

It is written here because xlsxwriter and openpyxl either hold every cell or spill the decrypted rows to local disk.
"""

from __future__ import annotations

import datetime as dt
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from zipfile import ZIP_DEFLATED, ZipFile

from ingest.errors import ConfigError

MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# Excel's limits.
SHEET_ROWS = 1_048_576
MOST_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
_DIGITS = 15
_FIRST_DAY = dt.date(1900, 3, 1)  # before it, spreadsheets disagree by a day

_SHEET_BYTES = 1 << 30  # well below what a zip holds without extensions, which spreadsheets handle badly
_CUT = "… [cut: a cell holds no more]"
_DAY_ZERO = dt.datetime(1899, 12, 30)
_PIECE_CELLS = 20_000
_SPECIAL = re.compile(r"[&<>\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TEXT, _HEADING, _DATE, _TIME, _UTC_TIME, _WHOLE = range(1, 7)
# `quotePrefix` keeps a text from turning into a formula when someone edits its cell.
_STYLES = f"""<styleSheet {_MAIN}><numFmts><numFmt numFmtId="164" formatCode="yyyy\\-mm\\-dd"/>
<numFmt numFmtId="165" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss"/>
<numFmt numFmtId="166" formatCode="yyyy\\-mm\\-dd\\ hh:mm:ss&quot; UTC&quot;"/></numFmts>
<fonts><font><sz val="11"/><name val="Calibri"/></font><font><b/><sz val="11"/><name val="Calibri"/></font></fonts>
<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>
<borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs>
<cellXfs><xf/><xf quotePrefix="1"/><xf quotePrefix="1" fontId="1" applyFont="1"/>
{"".join(f'<xf numFmtId="{number}" applyNumberFormat="1"/>' for number in (164, 165, 166, 1))}</cellXfs>
<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>"""


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def workbook(names: Sequence[str], rows: Iterable[Sequence[object]], spell: Callable[[object], str]) -> Iterator[bytes]:
    """Rows that a sheet cannot hold go on in the next. `spell` gives the text of a value that no cell holds exactly."""
    if len(names) > MOST_COLUMNS:
        raise ConfigError(f"A spreadsheet holds at most {MOST_COLUMNS:,} columns. Download it as stored.")
    pipe, rows, sheets = _Pipe(), iter(rows), 0
    start = (
        f'<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" '
        f'activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols><col min="1" max="{len(names)}" '
        f'width="24" customWidth="1"/></cols><sheetData><row>{"".join(_text(name, _HEADING) for name in names)}</row>'
    )
    with ZipFile(pipe, "w", ZIP_DEFLATED, compresslevel=3) as book:
        while (first := list(islice(rows, 1))) or not sheets:
            sheets, own = sheets + 1, islice(chain(first, rows), SHEET_ROWS - 1)
            with book.open(f"xl/worksheets/sheet{sheets}.xml", "w") as sheet:
                size = sheet.write(start.encode())
                while size < _SHEET_BYTES and (piece := list(islice(own, 1 + _PIECE_CELLS // len(names)))):
                    lines = (f"<row>{''.join([_cell(value, spell) for value in row])}</row>" for row in piece)
                    size += sheet.write("".join(lines).encode())
                    yield pipe.drain()
                sheet.write(b"</sheetData></worksheet>")
        for path, content in _frame(range(1, sheets + 1)).items():
            book.writestr(path, content)
    yield pipe.drain()


def _cell(value: object, spell: Callable[[object], str]) -> str:
    match value:
        case str():
            return _text(value, _TEXT)
        case None:
            return "<c/>"
        case bool():
            return f'<c t="b"><v>{value:d}</v></c>'
        case int() if abs(value) < 10**_DIGITS:
            return f'<c s="{_WHOLE}"><v>{value}</v></c>'
        case float() if math.isfinite(value):
            return f"<c><v>{value!r}</v></c>"
        case Decimal() if len(f"{value:f}".replace(".", "").strip("-0")) <= _DIGITS:
            return f"<c><v>{value:f}</v></c>"
        case dt.datetime():
            if value.date() >= _FIRST_DAY and not value.microsecond % 1000 and not value.utcoffset():
                days = (value.replace(tzinfo=None) - _DAY_ZERO) / dt.timedelta(1)
                return f'<c s="{_UTC_TIME if value.tzinfo else _TIME}"><v>{days!r}</v></c>'
        case dt.date() if value >= _FIRST_DAY:
            return f'<c s="{_DATE}"><v>{(value - _DAY_ZERO.date()).days}</v></c>'
    return _text(spell(value), _TEXT)


def _text(text: str, style: int) -> str:
    if 2 * len(text) > CELL_CHARACTERS and len(units := text.encode("utf-16-le")) > 2 * CELL_CHARACTERS:
        text = units[: 2 * (CELL_CHARACTERS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    text = _SPECIAL.sub(lambda found: _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_", text)
    return f'<c s="{style}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'


def _frame(sheets: range) -> dict[str, str]:
    """All of a workbook but its sheets."""

    def links(targets: dict[str, str]) -> str:
        each = (
            f'<Relationship Id="r{number}" Type="{_LINKS}/{kind}" Target="{path}"/>'
            for number, (path, kind) in enumerate(targets.items(), 1)
        )
        return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'

    parts = {f"worksheets/sheet{number}.xml": "worksheet" for number in sheets} | {"styles.xml": "styles"}
    types = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{MEDIA_TYPE.removesuffix("sheet")}{kind}+xml"/>'
        for path, kind in (parts | {"workbook.xml": "sheet.main"}).items()
    )
    tabs = "".join(f'<sheet name="Sheet{number}" sheetId="{number}" r:id="r{number}"/>' for number in sheets)
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{types}</Types>',
        "_rels/.rels": links({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": links(parts),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><bookViews><workbookView/></bookViews>'
        f"<sheets>{tabs}</sheets></workbook>",
        "xl/styles.xml": _STYLES,
    }
