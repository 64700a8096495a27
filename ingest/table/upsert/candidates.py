"""Reads from outputs what it takes to rank their rows: keys, order, load, and whether they delete."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from ingest.errors import ContentError
from ingest.formats.parquet.writer import SCHEMA_DEPTH
from ingest.schema.arrow import conform
from ingest.schema.buffers import Vector, flags, single
from ingest.schema.model import Column, Schema, by_key
from ingest.table.ledger.records import KeyBounds, Output
from ingest.table.partitioning.blocks import Numbers
from ingest.table.rewriting import live_parts
from ingest.table.table import Table
from ingest.table.upsert.keys import Probes, bounds_of, comparable
from ingest.table.upsert.rule import UpsertRule

BATCH_ROWS = 1 << 18
_TRUTH = {"true": "true", "1": "true", "false": "false", "0": "false"}


class Candidates:
    """Rows that may have to move. Outputs and loads are given by number, and a later load has the higher one."""

    def __init__(self, table: Table, rule: UpsertRule, schemas: Mapping[int, Schema], revision: int) -> None:
        self._table, self._rule, self._schemas = table, rule, schemas
        self._wanted = (*rule.key, *filter(None, [rule.order_by]), *rule.delete_when)
        self._schema = self._narrowed(schemas[revision])
        self._columns = by_key(self._schema.columns)
        if lacking := [key for key in rule.key if key not in self._columns]:
            raise ContentError("The table lacks a column of `primary_key`", column=lacking[0])
        self.key_columns, self.order_column = (
            [self._columns[key] for key in rule.key],
            self._columns.get(rule.order_by or ""),
        )
        self.key = [f"key{place}" for place in range(len(rule.key))]
        self.merits = ["has_order", "order", "load"] if self.order_column else ["load"]

    def names_in(self, schema: Schema) -> set[str]:
        """Of the columns that it reads."""
        return {column.name for column in self._narrowed(schema).columns}

    def stored_key_columns(self, revision: int) -> list[Column]:
        return [column for key, column in by_key(self._schemas[revision].columns).items() if key in self._rule.key]

    def has_other_types(self, revision: int) -> bool:
        """Keys that differed as they were stored may be equal once they have widened."""
        stored = by_key(self._schemas[revision].columns)
        return any(key not in stored or stored[key].type != self._columns[key].type for key in self._rule.key)

    def stored_keys(self, rows: pa.Table, revision: int) -> list[pa.Array]:
        return self._keys(self._conformed(rows, revision))

    def stored_keys_and_order(self, rows: pa.Table, revision: int) -> list[pa.Array]:
        rows = self._conformed(rows, revision)
        return self._keys(rows) + ([comparable(rows[self.order_column.name])] if self.order_column else [])

    def bounds(self, keys: Sequence[pa.Array], earlier: KeyBounds) -> KeyBounds:
        return bounds_of(keys, [column.type for column in self.key_columns], earlier)

    def read(
        self, number: int, path: str, output: Output, loads: Sequence[int], probes: Probes | None
    ) -> Generator[pa.Table, None, KeyBounds]:
        """`loads` has one for each share. Returns the output's bounds."""
        bounds: KeyBounds = ()
        start = 0
        for rows, shares in self._parts(path, output):
            keys = self._keys(rows)
            bounds = self.bounds(keys, bounds)
            found = probes.found_in(keys) if probes else np.arange(rows.num_rows)
            if len(found):
                chosen = rows.take(found) if probes else rows
                columns = {
                    **dict(zip(self.key, [key.take(found) for key in keys] if probes else keys, strict=True)),
                    **self._order(chosen),
                    "load": np.array(loads, np.int32)[shares[found]],
                    "deletes": self._deletes(chosen),
                    "output": np.full(len(found), number, np.int32),
                    "position": (found + start).astype(np.uint32),
                }
                yield pa.table(columns)
            start += rows.num_rows
        return bounds

    def _narrowed(self, schema: Schema) -> Schema:
        return Schema(tuple(column for key, column in by_key(schema.columns).items() if key in self._wanted))

    def _conformed(self, rows: pa.Table, revision: int) -> pa.Table:
        return conform(rows, self._narrowed(self._schemas[revision]), self._schema)

    def _parts(self, path: str, output: Output) -> Iterator[tuple[pa.Table, Numbers]]:
        names = sorted(self.names_in(self._schemas[output.revision]))
        data = self._table.fetch_small(path, output)
        with pa.BufferReader(data) if data else self._table.open_output(path, output) as source:
            file = ParquetFile(source, pre_buffer=False, schema_depth_limit=SCHEMA_DEPTH)
            batches = file.iter_batches(BATCH_ROWS, columns=names, use_threads=False)
            for rows, shares in live_parts(output, (pa.Table.from_batches([batch]) for batch in batches)):
                yield self._conformed(rows, output.revision), shares

    def _keys(self, rows: pa.Table) -> list[pa.Array]:
        keys = [comparable(rows[column.name]) for column in self.key_columns]
        if any(values.null_count for values in keys):
            raise ContentError("A stored row has no value in `primary_key`", remedy="`ingest unload` its file.")
        return keys

    def _order(self, rows: pa.Table) -> dict[str, pa.Array]:
        """A row without a value is older than any that has one."""
        if not self.order_column:
            return {}
        values = single(rows[self.order_column.name])
        return {"has_order": pc.invert(pc.is_null(values, nan_is_null=True)), "order": values}

    def _deletes(self, rows: pa.Table) -> Vector:
        marks = self._rule.delete_when
        deletes = np.full(rows.num_rows, bool(marks) and marks.keys() <= self._columns.keys())
        for key, texts in marks.items() if deletes.any() else ():
            deletes &= _is_one_of(single(rows[self._columns[key].name]), texts)
        return deletes


def _is_one_of(values: pa.Array, texts: Sequence[str]) -> Vector:
    """The config's values mean the same whichever type the column has come to have."""
    if pa.types.is_string(values.type):
        truths = [text.lower() for text in texts if text.lower() in ("true", "false")]
        cased = [spelling for text in truths for spelling in (text, text.upper(), text.title())]
        return flags(pc.is_in(pc.utf8_trim_whitespace(values), pa.array([*map(str.strip, texts), *cased])))
    matches = np.zeros(len(values), bool)
    for text in texts:
        if pa.types.is_boolean(values.type):
            text = _TRUTH.get(text.lower(), "")
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # no value of this type is spelt so
            number = {"true": "1", "false": "0"}.get(text.lower(), text)
            matches |= flags(pc.equal(values, pa.scalar(number).cast(values.type)))
    return matches
