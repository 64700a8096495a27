"""A web page's tables, which many systems save as `.xls`. Each is a sheet, and they share one sheet's limits."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO, cast

from lxml import etree
from msgspec import Struct, field

from ingest.archives.streams import ByteStream
from ingest.archives.walk import HEAD_BYTES
from ingest.errors import ContentError
from ingest.formats.decoding import EncodingHabit, TextStream, is_utf8
from ingest.formats.workbook import limits
from ingest.formats.workbook.grid import Grid, Tab, add_tab
from ingest.formats.workbook.html_cells import NumberFormats, cell_value, shown_text
from ingest.formats.workbook.package import CellText

_CHARSET = re.compile(rb"""(?i)<(?:meta[^>]{0,200}charset|\?xml[^>]{0,50}encoding)\s*=\s*["']?([\w-]+)""")
_CELL_OR_END = re.compile(r"(?is).*<(?:(t[dhr])[\s>]|/(?:table|body|html))")
_BREAKS = frozenset({"p", "div", "li", "h1", "h2", "h3", "h4", "h5", "h6"})
_COMMENT_MARK = "msocomanch"  # of the `[1]` that Excel adds to a cell with a comment
_MAX_NESTING = 100
_MAX_COLSPAN, _MAX_ROWSPAN = 1000, 65_534  # as in browsers
_LINE_BREAK = "\0"  # in a cell's pieces, where a line end is only a space


class _Table(Struct):
    grid: Grid
    row: int = -1
    column: int = 0
    is_in_row: bool = False
    cell: Mapping[str, str] | None = None
    text: CellText = field(default_factory=CellText)
    covered: dict[int, int] = field(default_factory=dict)  # by column: the last row of a cell from above
    first_texts: list[str] = field(default_factory=list)
    first_row: int | None = None  # with a value
    has_rows: bool = False  # values in more than one
    has_tables: bool = False


class HtmlBook:
    """It is also the target of lxml's parser, which calls `start`, `data`, `end` and `close`, and builds no tree."""

    def __init__(self, stream: ByteStream) -> None:
        self.tabs: list[Tab] = []
        self._grids: dict[str, Grid] = {}
        self._open: list[_Table] = []
        self._formats, self._effort = NumberFormats(), limits.Effort()
        self._tally, self._style = limits.Tally(self._effort), CellText()
        self._unseen: str | None = None  # the open element whose text is not shown
        self._idle_bytes = 0
        head = stream.ahead(HEAD_BYTES)
        self._from_1904 = b"<x:Date1904" in head
        self._parse(TextStream(cast(BinaryIO, stream), head, _declared_encoding(head), EncodingHabit(None)))
        if not self.tabs:
            raise limits.not_a_workbook("a web page without a table")

    def read(self, tab: Tab) -> Grid:
        return self._grids.pop(tab.key)

    def _parse(self, text: TextStream) -> None:
        parser = etree.HTMLParser(target=self, encoding="utf-8", no_network=True, huge_tree=True)
        decoder, recent, is_cut, size = codecs.getincrementaldecoder("utf-8")(), "", False, 0
        while data := text.read(1 << 16):
            try:
                recent = recent[-8:] + decoder.decode(data)
            except UnicodeDecodeError:
                raise limits.damaged("it has bytes outside its encoding") from None
            if last := _CELL_OR_END.match(recent):
                is_cut = bool(last[1])
            size, self._idle_bytes = size + len(data), self._idle_bytes + len(data)
            if size > limits.MAX_PART_BYTES:
                raise limits.over_limit(f"{limits.MAX_PART_BYTES // limits.MIB:,} MiB for a web page")
            if self._idle_bytes > limits.MAX_ITEM_BYTES:
                raise limits.over_limit(f"{limits.MAX_ITEM_BYTES // limits.MIB} MiB for one cell")
            self._effort.spend(data.count(b"<"))
            parser.feed(data)
        if is_cut:
            raise ContentError("The web page's table is cut off", remedy="Ask for the file to be sent again.")
        parser.close()
        if parser.feed_error_log.filter_from_fatals():
            raise limits.damaged("its HTML cannot be read to the end")

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._idle_bytes = 0
        if tag == "table" or (not self._open and tag in ("tr", "td", "th")):
            self._open.append(_Table(Grid(self._from_1904)))
            if len(self._open) > _MAX_NESTING:
                raise limits.over_limit(f"{_MAX_NESTING} levels of tables")
        if tag in ("td", "th"):
            table = self._open[-1]
            self._end_cell(table)
            table.row, table.is_in_row, table.cell = table.row + (not table.is_in_row), True, attributes
        elif tag in ("tr", "tbody", "tfoot") and self._open:
            self._end_row(table := self._open[-1])
            table.row, table.is_in_row = table.row + (tag == "tr"), tag == "tr"
        elif tag in ("style", "script") or (tag == "a" and attributes.get("class") == _COMMENT_MARK):
            self._unseen = tag
        elif tag == "br" or tag in _BREAKS:
            self.data(_LINE_BREAK)
        elif tag == "input" and attributes.get("type", "").lower() == "password":
            raise limits.not_a_workbook("a web page that asks for a password")

    def data(self, piece: str) -> None:
        if self._unseen == "style":
            self._style.add(piece)
        elif not self._unseen and self._open and self._open[-1].cell is not None:
            self._open[-1].text.add(piece)

    def end(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
            self._formats.add_rules(self._style.take())
        elif not self._open:
            return
        elif tag in ("td", "th"):
            self._end_cell(self._open[-1])
        elif tag == "tr":
            self._end_row(self._open[-1])
        elif tag == "table":
            self._end_table()

    def close(self) -> None:
        while self._open:
            self._end_table()

    def _end_cell(self, table: _Table) -> None:
        if (cell := table.cell) is None:
            return
        table.cell, row, column = None, table.row, table.column
        while table.covered.get(column, -1) >= row:
            column += 1
        self._effort.spend(column - table.column)
        across = _span(cell["colspan"], _MAX_COLSPAN) if "colspan" in cell else 1
        down = _span(cell["rowspan"], _MAX_ROWSPAN) if "rowspan" in cell else 1
        table.column = column + across
        if table.column > limits.MAX_COLUMNS:
            raise limits.over_limit(f"{limits.MAX_COLUMNS:,} columns")
        if across + down > 2:
            self._tally.count_merge()
            table.grid.merge(row, column, row + down - 1, table.column - 1)
        if down > 1:
            self._effort.spend(across)
            table.covered |= dict.fromkeys(range(column, table.column), row + down - 1)
        shown = shown_text(table.text.take().split(_LINE_BREAK))
        value, number_format = cell_value(shown, cell, self._formats)
        if value == "":
            return
        self._tally.count(len(value) if isinstance(value, str) else 4)
        if isinstance(value, str):
            table.grid.text(row, column, value)
        else:
            table.grid.number(row, column, value, number_format)
        if table.first_row in (None, row):
            table.first_row = row
            table.first_texts.append(shown)
        else:
            table.has_rows = True

    def _end_row(self, table: _Table) -> None:
        self._end_cell(table)
        table.column, table.is_in_row = 0, False

    def _end_table(self) -> None:
        self._end_cell(table := self._open.pop())
        if not table.has_rows and self._open and self._open[-1].cell is not None:
            self.data(f" {' '.join(table.first_texts)} ")  # it only lays out the text of the cell around it
        elif table.grid.has_data:
            key = str(len(self.tabs) + 1)
            add_tab(self.tabs, Tab(f"Table {key}", False, key, is_layout=table.has_tables or not table.has_rows))
            for outer in self._open:
                outer.has_tables = True
            self._grids[key] = table.grid


def _span(written: str, most: int) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", written)
    return min(max(int(digits[1]), 1), most) if digits else 1


def _declared_encoding(head: bytes) -> str | None:
    """Templates declare one whatever they are filled with, so it does not count against bytes that are UTF-8."""
    declared = _CHARSET.search(head)
    if declared and (head.isascii() or not is_utf8(head[: head.rfind(b"<")])):
        with suppress(LookupError):
            name = codecs.lookup(declared[1].decode()).name
            return None if name.startswith("utf") else "cp1252" if name in ("iso8859-1", "ascii") else name
    return None
