"""Reads JSON: an array, objects one after another or one a line, or the list at `parse.records`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.formats.inputs import Input
from ingest.formats.json.assembling import walked_columns
from ingest.formats.json.blocks import DocumentScanner, JsonBlock, is_json_lines, line_blocks
from ingest.formats.json.parsing import parse_quickly, parse_with_care, type_of
from ingest.formats.json.walking import TooVaried, Unwalkable
from ingest.formats.limits import MIB
from ingest.formats.python_values import TooSparse, cell_makers, cells_of_values, columns_of, is_mostly_null
from ingest.formats.records import RawColumn, RecordBlock, RecordReader, records_of
from ingest.schema.typed_cells import cells_of

_HEAD_BYTES = 1 << 16
_SAMPLE_RECORDS = 100
_ARROW_PACE, _PYTHON_PACE = 28_000, 4000  # the bytes that each parses while a walk takes a step
_LONG_VALUE_BYTES = 300  # from which Arrow is quicker than a walk, as it copies less
_LEAD = re.compile(rb"(?:\s*(?://|```|/\*)[^\r\n]*+)*+\s*")


def read(given: Input) -> Iterator[JsonReader]:
    yield JsonReader(given)


class JsonReader(RecordReader[JsonBlock]):
    infers = "iso"

    def __init__(self, given: Input) -> None:
        super().__init__(given)
        self._text, self._path, self._block_bytes = given.text, given.parse.records, given.block_bytes
        self._parser = RecordParser()

    def blocks(self) -> Iterator[JsonBlock]:
        head = self._text.peek(_HEAD_BYTES)
        lead = _LEAD.match(head)
        head = head[lead.end() if lead else 0 :]
        is_list = head.startswith(b"[")
        if not self._path and not is_list and is_json_lines(head):
            yield from line_blocks(self._text, self._block_bytes)
        else:
            yield from DocumentScanner(self._text, self._path, is_list).blocks(self._block_bytes)
        self.detected["parse.encoding"] = self._text.encoding or "utf-8"
        self.notices += self._text.notices

    def parse(self, block: JsonBlock) -> RecordBlock:
        return self._parser.parse(block)

    def parse_as_written(self, block: JsonBlock) -> RecordBlock:
        return self._parser.parse_as_written(block)

    def learn(self, records: RecordBlock) -> None:
        self._parser.learn(records)


class RecordParser:
    """Takes the quickest way that changes nothing.

    That is a walk, if the records are many and alike; else Arrow, under the types that the records so far have had;
    else Python's parser, which also names what is wrong.
    """

    def __init__(self, *, takes_lists: bool = False) -> None:
        self._takes_lists = takes_lists
        self._schema: pa.Schema | None = None  # of the records so far, in source order
        self._is_mixed = False
        self._too_varied = set[int]()  # the paces that a walk has failed to keep

    def parse(self, block: JsonBlock) -> RecordBlock:
        return self._parse_quickly(block) or self._parse_around_bad(block) or self._parse_with_care(block)

    def _parse_around_bad(self, block: JsonBlock) -> RecordBlock | None:
        """A line that was cut off, or is no JSON at all, need not slow down its neighbours."""
        is_braced = block.is_braced()
        if self._takes_lists or is_braced.all() or not (records := self._parse_quickly(block[is_braced])):
            return None
        objects, _, bad = parse_with_care(block[~is_braced])
        return None if objects else replace(records, bad=bad, owners=np.flatnonzero(is_braced).tolist())

    def _parse_quickly(self, block: JsonBlock) -> RecordBlock | None:
        is_prose = self._schema and block.size > _LONG_VALUE_BYTES * len(block) * len(self._schema)
        return (
            (None if is_prose else self._walk(block, _ARROW_PACE))
            or self._parse_with_arrow(block)
            or self._walk(block, _PYTHON_PACE)
        )

    def parse_as_written(self, block: JsonBlock) -> RecordBlock:
        return self._walk(block, _PYTHON_PACE, as_written=True) or self._parse_with_care(block)

    def _walk(self, block: JsonBlock, pace: int, *, as_written: bool = False) -> RecordBlock | None:
        if not len(block) or pace in self._too_varied:
            return None
        try:
            found = walked_columns(block, pace, as_written=as_written)
        except Unwalkable as error:
            if isinstance(error, TooVaried) and block.size > 3 * MIB:
                self._too_varied.add(pace)
            return None
        is_respelt = not as_written
        columns = {
            name: RawColumn(one, cells_of_values) if type(one) is list else RawColumn(one, cells_of, None, is_respelt)
            for name, one in found.items()
        }
        return RecordBlock(columns, len(block), block.locate, schema=_schema_for(found), is_respelt=is_respelt)

    def _parse_with_arrow(self, block: JsonBlock) -> RecordBlock | None:
        block.check_values()
        schema = self._schema
        if schema is None and not self._is_mixed and len(block) > _SAMPLE_RECORDS:
            schema = _schema_of(parse_with_care(block[:_SAMPLE_RECORDS])[0])
        table = parse_quickly(block, schema) if schema else None
        if table is None:
            return None
        return replace(records_of(table, is_respelt=True), locate=block.locate, schema=schema)

    def _parse_with_care(self, block: JsonBlock) -> RecordBlock:
        block.check_values()
        objects, indexes, bad = parse_with_care(block, self._takes_lists)
        if len(block) > 1 and is_mostly_null(objects):
            raise TooSparse
        columns, schema = cell_makers(objects), None if self._is_mixed else _schema_of(objects)
        return RecordBlock(
            columns,
            len(objects),
            lambda row: block.locate(indexes[row]),
            bad,
            schema=schema,
            owners=indexes,
        )

    def learn(self, records: RecordBlock) -> None:
        schema = records.schema
        try:
            if schema is None or self._schema is None:
                self._schema, self._is_mixed = schema, schema is None
            elif schema != self._schema:
                self._schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
        except pa.ArrowException:
            self._schema, self._is_mixed = None, True


def _schema_of(objects: list[dict[str, Any]]) -> pa.Schema | None:
    try:
        return _schema_for(columns_of(objects))
    except ContentError:
        return None


def _schema_for(columns: dict[str, Any]) -> pa.Schema | None:
    try:
        return pa.schema({name: type_of(one) if isinstance(one, list) else one.type for name, one in columns.items()})
    except (TypeError, ContentError):
        return None
