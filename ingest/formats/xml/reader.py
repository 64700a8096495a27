"""Reads XML: a row for each element at `parse.records`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError
from ingest.formats.inputs import Input, StartOver
from ingest.formats.python_values import TooSparse
from ingest.formats.records import RawColumn, RecordBlock, RecordReader, records_of
from ingest.formats.xml.columns import ColumnBuilder, FieldShape, NewlyRepeated, fitted
from ingest.formats.xml.document import Document, Element, line_of
from ingest.formats.xml.outline import Outline
from ingest.formats.xml.records import RecordFinder
from ingest.schema.buffers import single
from ingest.schema.cells import ColumnCells, Hints
from ingest.schema.typed_cells import cells_of

_PIECE_BYTES = 1 << 19
_MAY_BE_ABSENT = "?"


def read(given: Input) -> Iterator[XmlReader]:
    yield XmlReader(given)


class XmlBlock(Struct):
    table: pa.Table
    lines: list[int]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, records: slice) -> XmlBlock:
        return XmlBlock(self.table[records], self.lines[records])


class XmlReader(RecordReader[XmlBlock]):
    """The file's start suggests the records' path and shape. If its rest differs, it is read once more."""

    infers = "all"

    def __init__(self, given: Input) -> None:
        super().__init__(given)
        self._outside: list[tuple[int, str, str]] = []

    def outside(self) -> list[tuple[int, str, str]]:
        passed, self._outside = self._outside, []
        return passed

    def blocks(self) -> Iterator[XmlBlock]:
        """All that touches the tree happens here, as lxml's trees must stay with their parser's thread."""
        given, notes = self.given, self.given.corrections
        document = Document(given.text.read, "utf-8") if given.parse.encoding else Document(given.read_bytes, None)
        outline = Outline(document.root)
        asked = re.sub(r"[^.:]*:", "", given.parse.records or "")
        path = asked.removesuffix(_MAY_BE_ABSENT) or notes.get("records")
        if is_guessed := not path:
            outline.survey(document.root, outline.root)
            if document.is_complete:
                path = outline.detect()
                if not outline.root.fields:
                    return
            elif found := outline.candidates():
                path = found[0].dotted if len(found) == 1 else None
        finder = RecordFinder(document, outline, path)
        builder = ColumnBuilder(msgspec.json.decode(notes.get("shape", "{}"), type=FieldShape))
        while True:
            blocks = list(_blocks_of(finder.finished(), builder))
            if path and not builder.is_outdated:
                self._outside += finder.outside
                yield from blocks or [XmlBlock(pa.table({}), [])] * bool(finder.outside)
            finder.outside = []
            if document.is_complete:
                break
            finder.prune()
            document.grow(min(given.block_bytes, _PIECE_BYTES))
        if is_guessed and outline.detect() != path:
            notes["records"] = outline.detect()
            raise StartOver
        if builder.is_outdated:
            notes["shape"] = msgspec.json.encode(builder.shape).decode()
            raise StartOver
        if asked and not finder.found and not asked.endswith(_MAY_BE_ABSENT):
            _require_empty(outline, asked)
        self.detected["parse.records"] = asked or path

    def parse(self, block: XmlBlock) -> RecordBlock:
        records = records_of(block.table)
        columns = {name: RawColumn(single(block.table[name]), partial(_cells, name)) for name in records.columns}
        return replace(records, columns=columns, locate=lambda row: (block.lines[row], records.text_of(row)))


def _blocks_of(records: list[Element], builder: ColumnBuilder) -> Iterator[XmlBlock]:
    try:
        if records:
            yield XmlBlock(builder.table(records), list(map(line_of, records)))
    except TooSparse:
        if not (half := len(records) // 2):
            raise
        yield from _blocks_of(records[:half], builder)
        yield from _blocks_of(records[half:], builder)


def _cells(name: str, values: pa.Array, hints: Hints) -> ColumnCells:
    try:
        return cells_of(values if hints.is_text else fitted(values, hints.known), hints)
    except NewlyRepeated as element:
        raise ContentError(
            f"the element {element} repeats, which it did not in earlier files",
            remedy=f'To keep it as JSON, set {toml_key("columns", name, "type")} = "text" and run with --reload.',
        ) from None


def _require_empty(outline: Outline, path: str) -> None:
    """An empty parent is a day without records. Anything else could be a wrong path."""
    parent = path.rpartition(".")[0] or outline.root.dotted
    if not any(branch.is_named_by(parent) and not branch.children for branch in outline.root.walk()):
        advice = f' If files may come without records, set it to "{path}{_MAY_BE_ABSENT}".'
        raise outline.refusal("no XML element fits parse.records", advice=advice)
