"""Drops the rows that a later line of their own file beats, while lines are still known. They could never win.

Rows that are left out as expired or erased take part, and leave tombstones.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError, UnsettledError
from ingest.schema.buffers import flags, single
from ingest.schema.conflicts import stored_rules
from ingest.schema.evidence import MISSING
from ingest.schema.model import Column, Schema, by_key, declared_type
from ingest.streams.loading.attempts import FileRead
from ingest.streams.loading.concatenation import HoldingSink
from ingest.streams.loading.sinks import Prepared
from ingest.table.columns import stored_schema
from ingest.table.partitioning.blocks import Block, Numbers, sort_rows
from ingest.table.partitioning.partitioner import Partitioner
from ingest.table.upsert.keys import comparable
from ingest.table.upsert.ranking import Buckets, rivals
from ingest.table.upsert.schemes import scheme_under

if TYPE_CHECKING:
    from ingest.table.upsert.tombstones import NewTombstones

_LINE, _LEFT_OUT = "\0line", "\0left out"


@dataclass
class UpsertSink(HoldingSink):
    """Holds the file's rows back until its last line is read."""

    _key: list[Column] = field(default_factory=list)
    _order: Column | None = None
    _buckets: Buckets | None = None
    _lines: int = 0
    _first_line: int = 0  # of the block that is being written

    def begin(self, schema: Schema) -> None:
        super().begin(schema)
        order_by = self.settings.destination.order_by
        key = by_key(filter(None, map(schema.find, self.settings.primary_key)))
        self._key, self._order = [key[name] for name in sorted(key)], schema.find(order_by) if order_by else None
        for column in (column for column in self._compared if column.fields):
            problem = "A list or an object cannot be `primary_key` or `destination.order_by`"
            raise ContentError(problem, column=column.name, remedy="Name a column with plain values.")
        self._buckets, self._lines = Buckets(self.staging, len(key)), 0

    @property
    def _compared(self) -> list[Column]:
        return [*self._key, *filter(None, [self._order])]

    def prepare(self, rows: pa.Table, origin: str, row_bytes: float | None = None) -> Prepared | None:
        return super().prepare(rows.append_column(_LINE, pa.array(np.arange(rows.num_rows))), origin, row_bytes)

    def write(self, prepared: object) -> None:
        self._first_line = self._lines
        if isinstance(prepared, Prepared) and prepared.excluded.rows:
            self._enter(prepared.excluded.rows, is_left_out=True)
        super().write(prepared)

    def _enter(self, rows: pa.Table, *, is_left_out: bool) -> Numbers:
        """Returns their lines in the file."""
        assert self._buckets
        lines: Numbers = rows[_LINE].to_numpy() + self._first_line
        self._lines = max(self._lines, int(lines.max()) + 1)
        compared = {str(place): comparable(rows[column.name]) for place, column in enumerate(self._compared)}
        self._buckets.add(pa.table(compared | {_LINE: lines, _LEFT_OUT: pa.repeat(is_left_out, len(lines))}))
        return lines

    def take(self, block: Block) -> None:
        lines = self._enter(block.table, is_left_out=False)
        numbered = block.table.set_column(block.table.schema.get_field_index(_LINE), _LINE, pa.array(lines))
        super().take(block._replace(table=numbered))

    def discard(self) -> None:
        super().discard()
        if self._buckets:
            self._buckets.discard()

    def finish(self, read: FileRead) -> Partitioner:
        """Hand on the rows that stay, and note in `read` how many do not."""
        assert read.reading
        self._require_order(schema := read.reading.schema)
        beaten = self._rank(schema)
        columns = stored_schema(schema, self.settings.destination.lineage, constant=True)
        partitioner = Partitioner(self.form, columns, self.staging)
        for block in self.give_back():
            rows, lines = block.table.drop_columns(_LINE), block.table[_LINE].to_numpy()
            first, end = beaten.searchsorted((lines.min(), lines.max() + 1))
            if first == end:
                partitioner.add(block._replace(table=rows))
            elif (stays := np.isin(lines, beaten[first:end], invert=True)).any():
                partitions = block.keys.repeat(np.diff(block.bounds))[stays]
                partitioner.add(sort_rows(rows.filter(pa.array(stays)), partitions, block.row_bytes))
        read.rows_superseded = len(beaten)
        read.reading = replace(read.reading, notices=[*read.reading.notices, *self._notices(read)])
        return partitioner

    def _rank(self, schema: Schema) -> Numbers:
        """Returns the lines of the rows that are beaten, and sets aside the tombstones that are not."""
        lines, tombstones = [np.zeros(0, np.int64)], None
        for rows in self._buckets.parts() if self._buckets else ():
            compared, is_left_out = rows.column_names[:-2], flags(single(rows[_LEFT_OUT]))
            positions, has_lost = rivals(rows, compared, [_LINE])
            is_beaten = np.zeros(rows.num_rows, bool)
            is_beaten[positions[has_lost]] = True
            lines.append(rows[_LINE].to_numpy()[is_beaten & ~is_left_out])
            if (is_ended := is_left_out & ~is_beaten).any():
                tombstones = tombstones or self._new_tombstones(schema)
                tombstones.add(rows.select(compared).filter(pa.array(is_ended)))
        if tombstones:
            tombstones.close()
        return np.sort(np.concatenate(lines))

    def _new_tombstones(self, schema: Schema) -> NewTombstones:
        from ingest.table.upsert.tombstones import NewTombstones

        scheme, final = scheme_under(self.settings.destination.hash_key), by_key(schema.columns)
        self.set_aside[scheme] = draft = self.staging.draft()
        return NewTombstones(self.exclusion.table, scheme, draft, [final[one.key] for one in self._key], self._order)

    def _require_order(self, schema: Schema) -> None:
        """As text, 9 is newer than 10, and the 2nd of January newer than the 1st of February."""
        name = self.settings.destination.order_by
        column = schema.find(name) if name else None
        if name is None or column is None or column.type != "text":
            return
        is_empty = column.unsettled and not column.seen & ~MISSING
        if not is_empty and declared_type(stored_rules(schema, self.settings).get((column,))) != "text":
            raise (UnsettledError if column.unsettled else ContentError)(
                "The values of `destination.order_by` are not all plainly numbers, dates or times",
                column=column.name,
                remedy=f"Declare `{toml_key('columns', name, 'type')}`: `integer`, `timestamp` (with its `format`), "
                "or `text` if they sort rightly letter by letter.",
            )

    def _notices(self, read: FileRead) -> list[str]:
        assert read.reading
        notices: list[str] = []
        if read.rows_superseded:
            text = f"{read.rows_superseded:,} row(s) gave way to later lines of the file with the same key."
            notices.append(Notice("rows_superseded", text))
        for name in self.settings.destination.delete_when:
            if read.reading.schema.find(name) is None:
                text = f"No file has had the column {name!r} of `destination.delete_when`, so no row deletes its key."
                notices.append(Notice("no_delete_column", text))
        return notices
