"""Opens a workbook in its format, and picks its sheets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from msgspec.structs import replace

from ingest.archives.streams import ByteStream, reading_at
from ingest.archives.walk import HEAD_BYTES
from ingest.errors import ContentError
from ingest.formats.markup import markup_of
from ingest.formats.workbook import BIFF_START, COMPOUND_START, ZIP_START, limits
from ingest.formats.workbook.grid import Book, Grid, Tab
from ingest.formats.workbook.package import Package
from ingest.formats.workbook.sheet import Sheet

_NAMES_SHOWN = 30
_NOTE_CELLS = 2000
_NOTES_NAME = re.compile(
    r"(?i)notes?|read ?me|about|info|information|instructions|cover|disclaimer|hinweise?|notizen|notas"
)
_QUERY = re.compile(r"(?is)\s*(?:--|/\*|(?:select|with|declare)\b.*\b(?:from|select)\b|let\b.*\bin\b)")
_SET_SHEET = "Set parse.sheet to a name, or to a regular expression for several."


def chosen_sheets(source: BinaryIO, wanted: str | None) -> Iterator[Sheet]:
    if wanted is None:
        yield from _the_one_with_data(_open(source))
        return
    book = _open(source)
    tabs = [tab for tab in book.tabs if tab.name == wanted]
    with suppress(re.error):  # a name need not be a valid expression
        tabs = tabs or [tab for tab in book.tabs if re.fullmatch(wanted, tab.name)]
    if not tabs:
        raise ContentError(f"No sheet matches parse.sheet. The workbook has {_listed(book.tabs)}", remedy=_SET_SHEET)
    for tab in tabs:
        grid = book.read(tab)
        if tab is tabs[-1]:
            del book  # with the texts that its sheets share
        if grid.has_data:
            yield grid.sheet(tab.name)


def sheet_names(source: BinaryIO) -> list[str]:
    return [tab.name for tab in _open(source).tabs]


def _the_one_with_data(book: Book) -> Iterator[Sheet]:
    filled: list[Tab] = []
    notes: list[tuple[Tab, Grid]] = []
    outcome: Grid | ContentError | None = None
    for tab in book.tabs:
        if not tab.hidden and (found := _attempt(book, tab)):
            if isinstance(found, Grid) and _holds_notes(tab, found):
                notes.append((tab, found))
            else:
                filled.append(tab)
                outcome = found if len(filled) == 1 else None
            del found
    if notes and not filled:
        filled, outcome, notes = [tab for tab, _ in notes], notes[0][1], []
    if len(filled) > 1:
        raise ContentError(f"The workbook has several sheets with data: {_listed(filled)}", remedy=_SET_SHEET)
    if isinstance(outcome, ContentError):
        raise outcome
    if outcome:
        passed_over = tuple(tab.name for tab, _ in notes)
        del book, notes  # with the texts that its sheets share
        yield replace(outcome.sheet(filled[0].name), passed_over=passed_over)
    elif hidden := [tab for tab in book.tabs if tab.hidden and _attempt(book, tab)]:
        raise ContentError(f"Only hidden sheets have data: {_listed(hidden)}", remedy=_SET_SHEET)


def _holds_notes(tab: Tab, grid: Grid) -> bool:
    """Only blanks, a query or sentences. Those below a short heading could be a column, unless it says otherwise."""
    texts = grid.loose_texts(_NOTE_CELLS)
    if not texts or tab.is_layout:
        return texts is not None
    is_sentence = [len(text.split(maxsplit=2)) > 2 or text.endswith("。") for text in texts]
    is_named = any(_NOTES_NAME.fullmatch(name.strip(" :")) for name in (tab.name, texts[0]))
    if _QUERY.match("\n".join(texts)) or (is_named and any(is_sentence)):
        return True
    is_prose = any(text.rstrip().endswith((".", "。")) for text in texts)
    return all(is_sentence) or (is_sentence[0] and is_prose and sum(is_sentence) * 2 > len(texts))


def _attempt(book: Book, tab: Tab) -> Grid | ContentError | None:
    """A sheet that cannot be read counts as one with data, since it may not be the one that the user wants."""
    try:
        grid = book.read(tab)
    except ContentError as error:
        return error
    return grid if grid.has_data else None


def _listed(tabs: list[Tab]) -> str:
    names = [repr(tab.name) + " (hidden)" * tab.hidden for tab in tabs[:_NAMES_SHOWN]]
    return ", ".join(names + ["…"] * (len(tabs) > _NAMES_SHOWN)) or "no sheets"


def _open(source: BinaryIO) -> Book:
    stream = ByteStream(reading_at(source, 0))
    head = stream.ahead(HEAD_BYTES)
    if head.startswith(COMPOUND_START) or BIFF_START.match(head):
        from ingest.formats.workbook.xls import XlsBook

        content = stream.buffered(limits.MAX_XLS_BYTES)
        if content is None:
            raise limits.over_limit(f"{limits.MAX_XLS_BYTES // limits.MIB} MiB for xls")
        return XlsBook(content)
    if (markup := markup_of(head)) == "html":
        from ingest.formats.workbook.html import HtmlBook

        return HtmlBook(stream)
    if markup == "workbook":
        from ingest.formats.workbook.xml2003 import Xml2003Book

        return Xml2003Book(stream)
    if not head.startswith(ZIP_START):
        raise limits.not_a_workbook("another kind of XML" if markup else "text or some other format")

    package = Package(source)
    if "meta-inf/manifest.xml" in package and "[content_types].xml" not in package:
        from ingest.formats.workbook.ods import OdsBook

        return OdsBook(package)
    main = package.main_part()
    if main.endswith(".bin"):
        from ingest.formats.workbook.xlsb import XlsbBook

        return XlsbBook(package, main)
    from ingest.formats.workbook.xlsx import XlsxBook

    return XlsxBook(package, main)
