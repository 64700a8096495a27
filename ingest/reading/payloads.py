"""`parse.payload`: each row of a file is an envelope, and the JSON records in one of its columns become the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.formats.grids import GridReader, RowBatch
from ingest.formats.inputs import Content
from ingest.formats.json.blocks import JsonBlock
from ingest.formats.json.reader import RecordParser
from ingest.formats.python_values import value_text
from ingest.formats.records import BadRow, RawColumn, RecordBlock, RecordReader
from ingest.reading.tables.layout import Layout
from ingest.schema.buffers import Vector, single
from ingest.schema.cells import Fault, Hints, Infers, as_texts
from ingest.schema.model import Column, Schema
from ingest.schema.names import column_key, snake_case, unique_names
from ingest.schema.ranges import raw_json, raw_value
from ingest.schema.typed_cells import cells_of

_ODD_ROW = Fault("the row has more or fewer fields than the header", "Correct the file.")


class Envelopes(Struct):
    block: RecordBlock
    bodies: list[bytes]
    payload: str | None  # the name that this block has for the column
    first: int  # the number of the block's first row
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> Envelopes:
        return replace(self, rows=self.rows[rows])

    def locate(self, place: int) -> tuple[int, str]:
        row = self.rows[place]
        if self.block.locate:
            return self.block.locate(row)
        values = {name: _value_at(column, row) for name, column in self.block.columns.items()}
        body = {self.payload: self.bodies[row].decode(errors="backslashreplace")} if self.payload else {}
        return self.first + row, raw_json(values | body)


class PayloadReader(RecordReader[Envelopes]):
    infers = "iso"

    def __init__(self, content: Content, envelopes: Iterator[RecordBlock], infers: Infers) -> None:
        super().__init__(content.given)
        self._content, self._envelopes, self._outer_infers = content, envelopes, infers
        self._name, self._parser = content.given.parse.payload or "", RecordParser(takes_lists=True)

    @classmethod
    def of_records(cls, reader: RecordReader[Any]) -> PayloadReader:
        return cls(reader, map(reader.parse_as_written, reader.blocks()), reader.infers)

    @classmethod
    def of_grid(cls, grid: GridReader[Any], layout: Layout) -> PayloadReader:
        return cls(grid, _grid_records(grid, layout), "all")

    def outside(self) -> Any:
        return self._content.outside() if isinstance(self._content, RecordReader) else ()

    def blocks(self) -> Iterator[Envelopes]:
        count, is_found = 0, False
        for block in self._envelopes:
            payload = self._column_in(block)
            if block.size and payload is None and self._outer_infers == "none":
                raise self._lacking()
            bodies = _bodies(block.columns[payload]) if payload is not None else [b""] * block.size
            yield Envelopes(block, bodies, payload, count + 1, range(block.size))
            count, is_found = count + block.size, is_found or payload is not None
        if count and not is_found:
            raise self._lacking()

    def _column_in(self, block: RecordBlock) -> str | None:
        sources = Schema(tuple(Column(snake_case(name), "text", source=name) for name in block.columns))
        return column.source if (column := sources.find(self._name)) else None

    def _lacking(self) -> ContentError:
        return ContentError(f"parse.payload needs a column {self._name!r}, which the file lacks", remedy="Correct it.")

    def parse(self, block: Envelopes) -> RecordBlock:
        return self._joined(block, self._parser.parse(_as_json(block)))

    def parse_as_written(self, block: Envelopes) -> RecordBlock:
        return self._joined(block, self._parser.parse_as_written(_as_json(block)))

    def learn(self, records: RecordBlock) -> None:
        self._parser.learn(records)

    def _joined(self, envelopes: Envelopes, inner: RecordBlock) -> RecordBlock:
        owners = np.arange(inner.size) if inner.owners is None else np.array(inner.owners, np.intp)
        rows = owners + envelopes.rows.start
        outer = {
            name: replace(column, values=_taken(column.values, rows), infers=self._outer_infers, is_respelt=False)
            for name, column in envelopes.block.columns.items()
            if name != envelopes.payload
        }
        # Naming trims the space, and so gives a key that the envelope has too its `_2`.
        keys = set(map(column_key, outer))
        columns = outer | {name + " " * (column_key(name) in keys): one for name, one in inner.columns.items()}
        bad = [BadRow(*envelopes.locate(row.line), _in_payload(row.fault)) for row in inner.bad]
        is_empty = np.ones(len(envelopes), bool)
        is_empty[owners] = is_empty[[row.line for row in inner.bad]] = False
        return replace(
            inner,
            columns=columns,
            locate=lambda row: envelopes.locate(int(owners[row])),
            bad=sorted([*bad, *(() if envelopes.rows.start else envelopes.block.bad)], key=lambda row: row.line),
            empty=[envelopes.locate(place) for place in np.flatnonzero(is_empty).tolist()],
        )


class _Bodies(JsonBlock):
    def locate(self, index: int, lines_in: int = 0) -> tuple[int, str]:
        """A body is known by its place among the envelopes."""
        return index, ""


def _as_json(envelopes: Envelopes) -> JsonBlock:
    bodies = envelopes.bodies[envelopes.rows.start : envelopes.rows.stop]
    lengths = np.fromiter(map(len, bodies), np.int64, len(bodies))
    ends = np.cumsum(lengths + 1) - 1
    return _Bodies(b"\n".join(bodies) + b"\n", ends - lengths, ends, 0)


def _in_payload(fault: Fault) -> Fault:
    return fault._replace(problem=f"in parse.payload, {fault.problem}", remedy="Correct the file.")


def _bodies(column: RawColumn) -> list[bytes]:
    values = column.values
    if not isinstance(values, list):
        values = single(values)
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        is_bytes = "binary" in str(values.type) and not pa.types.is_nested(values.type)
        texts = values if is_bytes else as_texts(cells_of(values, Hints(must_be_text=True, infers="none")))
        values = texts.cast(pa.binary()).to_pylist()
    return [(one if type(one) is bytes else (value_text(one) or "").encode()).strip() for one in values]


def _taken(values: Any, rows: Vector) -> Any:
    return list(map(values.__getitem__, rows.tolist())) if isinstance(values, list) else values.take(rows)


def _value_at(column: RawColumn, row: int) -> object:
    return column.values[row] if isinstance(column.values, list) else raw_value(column.values[row])


def _grid_records(grid: GridReader[Any], layout: Layout) -> Iterator[RecordBlock]:
    names = unique_names([name.strip() or f"column_{place}" for place, name in enumerate(layout.names, 1)])
    for batch in map(grid.parse, grid.blocks(layout.shape)):
        is_row = batch.count_filled() > 0
        odd = [(place, cells) for place, cells in sorted(batch.odd.items()) if is_row[place]]
        bad = [BadRow(*batch.locate(place), cells if isinstance(cells, Fault) else _ODD_ROW) for place, cells in odd]
        is_row[list(batch.odd)] = False
        yield _records_at(batch, names, np.flatnonzero(is_row), bad)


def _records_at(batch: RowBatch, names: list[str], rows: Vector, bad: list[BadRow]) -> RecordBlock:
    columns = {name: RawColumn(values.take(rows), cells_of) for name, values in zip(names, batch.columns, strict=True)}
    return RecordBlock(columns, len(rows), lambda row: batch.locate(int(rows[row])), bad)
