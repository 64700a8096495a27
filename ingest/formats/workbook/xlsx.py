"""xlsx and xlsm."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.core.threads import CORES, cpu_pool, ordered_map
from ingest.formats.workbook import limits
from ingest.formats.workbook import xlsx_scan as scan
from ingest.formats.workbook.grid import Array, Grid, PlacedTexts, Tab, add_tab, number_cells
from ingest.formats.workbook.package import Attributes, Package, WorkbookParts, XmlParser
from ingest.formats.workbook.shared_strings import SharedStrings
from ingest.formats.workbook.values import format_of, iso_text, style_formats
from ingest.formats.workbook.xlsx_parse import SheetParser, strings_parser

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_NUMBER = r"^\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*$"
# A block's cells can refer to far more text than the block holds, so few are in flight.
_BLOCKS_AHEAD = min(CORES + 1, 4)


class XlsxBook:
    def __init__(self, package: Package, main: str) -> None:
        self.tabs: list[Tab] = []
        self._package, self._parts = package, WorkbookParts(package, main)
        self._from_1904 = False
        parser = XmlParser(package.effort, lambda name, attributes: self._describe(parser.path, attributes))
        parser.parse(package.open(main))
        self._formats = np.array(self._read_styles(), np.int8)
        self._strings = self._read_strings().finish()

    def read(self, tab: Tab) -> Grid:
        with suppress(scan.IrregularError):
            return self._scan(tab.key)
        grid = Grid(strings=self._strings)
        SheetParser(self._package.effort, grid, lambda raw: grid.add(self._cells(raw))).parse(
            self._package.open(tab.key)
        )
        return grid

    def _scan(self, part: str) -> Grid:
        def read_block(block: bytes) -> tuple[scan.RawCells, list[PlacedTexts]]:
            raw = scan.scan_cells(block)
            return raw, list(self._cells(raw))

        def add(raw: scan.RawCells, cells: Iterable[PlacedTexts], above: int = 0) -> None:
            if raw.uncalculated and not grid.uncalculated:
                grid.uncalculated = raw.uncalculated[0] + above, raw.uncalculated[1]
            grid.add(part._replace(rows=part.rows + above) if above else part for part in cells)

        grid, above, is_numbered = Grid(strings=self._strings), 0, False
        parser = SheetParser(self._package.effort, grid, lambda raw: add(raw, self._cells(raw)))
        blocks = scan.blocks(self._package.open(part), b"sheetData", b"row", parser)
        with closing(ordered_map(read_block, blocks, cpu_pool(), _BLOCKS_AHEAD)) as results:
            for raw, cells in results:
                is_numbered |= raw.unnumbered_rows is None
                if is_numbered and raw.unnumbered_rows and len(raw.rows) + bool(raw.uncalculated):
                    raise scan.IrregularError
                add(raw, cells, 0 if is_numbered else above)
                above += raw.unnumbered_rows or 0
        return grid

    def _describe(self, path: list[str], attributes: Attributes) -> None:
        if path[0] != "workbook":
            raise limits.not_a_workbook("another kind of document")
        if path[1:] == ["workbookPr"]:
            self._from_1904 = attributes.get("date1904", "").lower() in ("1", "true")
        elif path[1:] == ["sheets", "sheet"]:
            relation_id = next((value for key, value in attributes.items() if key.endswith(" id")), "")
            if (part := self._parts.sheet(relation_id)) is not None:
                hidden = attributes.get("state") in ("hidden", "veryHidden")
                add_tab(self.tabs, Tab(_unescape(attributes["name"]), hidden, part))

    def _read_styles(self) -> list[int]:
        format_ids: list[int] = []
        custom: dict[int, int] = {}

        def start(_: str, attributes: Attributes) -> None:
            if parser.path[1:] == ["numFmts", "numFmt"]:
                custom[int(attributes["numFmtId"])] = format_of(attributes.get("formatCode", ""))
            elif parser.path[1:] == ["cellXfs", "xf"]:
                format_ids.append(int(attributes.get("numFmtId") or 0))
            if len(format_ids) + len(custom) > limits.MAX_STYLES:
                raise limits.over_limit(f"{limits.MAX_STYLES:,} styles")

        parser = XmlParser(self._package.effort, start)
        if part := self._parts.named("styles"):
            parser.parse(self._package.open(part))
        return style_formats(format_ids, custom)

    def _read_strings(self) -> SharedStrings:
        def parser() -> XmlParser:
            return strings_parser(self._package.effort, lambda text: strings.add(_unescape(text)))

        strings, part = SharedStrings(), self._parts.named("sharedStrings")
        if not part:
            return strings
        try:
            blocks = scan.blocks(self._package.open(part), b"sst", b"si", parser())
            with closing(ordered_map(scan.scan_strings, blocks, cpu_pool(), _BLOCKS_AHEAD)) as results:
                for texts in results:
                    strings.extend(_unescape_all(texts))
        except scan.IrregularError:
            strings = SharedStrings()
            parser().parse(self._package.open(part))
        return strings

    def _cells(self, raw: scan.RawCells) -> Iterator[PlacedTexts]:
        filled = pc.binary_length(raw.texts).to_numpy() > 0
        for kind in np.flatnonzero(np.bincount(raw.types)).tolist():
            chosen = np.flatnonzero((raw.types == kind) & filled)
            rows, columns, texts = raw.rows[chosen], raw.columns[chosen], raw.texts.take(pa.array(chosen))
            if kind == scan.NUMBER:
                yield from self._numbers(rows, columns, texts, raw.styles[chosen])
            elif kind == scan.SHARED:
                yield PlacedTexts(rows, columns, self._strings.at(_positions(texts)), False)
            elif kind in (scan.BOOLEAN, scan.ISO):
                yield from _respelt(rows, columns, texts, kind)
            else:
                yield PlacedTexts(rows, columns, _unescape_all(texts), False)

    def _numbers(self, rows: Array, columns: Array, texts: pa.StringArray, styles: Array) -> Iterator[PlacedTexts]:
        try:
            values = texts.cast(pa.float64())
        except pa.ArrowInvalid:  # some writers leave out the type of a text cell
            fits = pc.match_substring_regex(texts, _NUMBER).to_numpy(zero_copy_only=False)
            yield PlacedTexts(rows[~fits], columns[~fits], texts.filter(pa.array(~fits)), False)
            rows, columns, styles = rows[fits], columns[fits], styles[fits]
            values = pc.ascii_trim_whitespace(texts.filter(pa.array(fits))).cast(pa.float64())
        formats = self._formats.take(styles, mode="clip")
        yield from number_cells(rows, columns, values.to_numpy(), formats, self._from_1904)


def _positions(texts: pa.StringArray) -> Array:
    with suppress(pa.ArrowInvalid):
        return np.asarray(texts.cast(pa.int32()).to_numpy())
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.ascii_trim_whitespace(texts).cast(pa.int32()).to_numpy())
    raise limits.damaged("a cell refers to a text that is missing")


def _respelt(rows: Array, columns: Array, texts: pa.StringArray, kind: int) -> Iterator[PlacedTexts]:
    """Booleans and ISO dates in their canonical spelling. What is neither stays as it was written."""
    respell = iso_text if kind == scan.ISO else {"1": "true", "true": "true", "0": "false", "false": "false"}.get
    encoded = texts.dictionary_encode()
    spellings = [
        respell(text.strip() if kind == scan.ISO else text.strip().lower()) for text in encoded.dictionary.to_pylist()
    ]
    canonical = pa.array(spellings, pa.string()).take(encoded.indices)
    fits = canonical.is_valid().to_numpy(zero_copy_only=False)
    yield PlacedTexts(rows[fits], columns[fits], canonical.drop_null(), True)
    yield PlacedTexts(rows[~fits], columns[~fits], texts.filter(pa.array(~fits)), False)


def _unescape(text: str) -> str:
    """Characters that XML cannot hold are written as `_x000D_`."""
    if "_x" not in text:
        return text
    units = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _unescape_all(texts: pa.StringArray) -> pa.StringArray:
    if not len(texts) or not re.search(b"_x[0-9A-Fa-f]{4}_", texts.buffers()[2]):
        return texts
    escaped = pc.match_substring(texts, "_x")
    plain = pa.array(map(_unescape, texts.filter(escaped).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, escaped, plain)
