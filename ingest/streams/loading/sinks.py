"""Receives one file's typed rows from the reader, and stages them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import pyarrow as pa

from ingest.core.settings import StreamSettings
from ingest.formats import Form
from ingest.schema.accounts import SetAside
from ingest.schema.arrow import values_at
from ingest.schema.model import LINEAGE, Column, Schema
from ingest.streams.loading.attempts import FileRead
from ingest.streams.loading.exclusion import Excluded, Exclusion
from ingest.streams.loading.origins import with_own_origins
from ingest.table.columns import stored_schema, with_lineage
from ingest.table.delta.schema import require_valid_names
from ingest.table.ledger.records import REJECTS, SKIPPED
from ingest.table.partitioning.blocks import Block, Numbers, sort_rows
from ingest.table.partitioning.dating import days_of, distinct, partition_keys
from ingest.table.partitioning.partitioner import Partitioner
from ingest.table.staging import Draft, Staging


class Prepared(NamedTuple):
    block: Block | None
    days: list[int]
    excluded: Excluded


@dataclass
class FileSink:
    """Dates rows, sorts them by partition and keeps those that are set aside. Subclasses say where the rows go."""

    settings: StreamSettings
    form: Form
    staging: Staging
    file_day: int
    exclusion: Exclusion
    excluded: Excluded = field(default_factory=Excluded)
    days: set[int] = field(default_factory=set)
    set_aside: dict[str, Draft] = field(default_factory=dict)
    _schema: Schema = field(default_factory=Schema)
    _date_path: tuple[Column, ...] = ()

    def begin(self, schema: Schema) -> None:
        self.discard()
        if self.form.is_delta:
            require_valid_names(schema, self.settings.destination.partition_by)
        self.days, self.set_aside, self.excluded = set(), {}, Excluded()
        self._schema = schema
        self._date_path = schema.date_path(self.settings.destination.date_column)

    def prepare(
        self, rows: pa.Table, origin: str | pa.DictionaryArray, row_bytes: float | None = None
    ) -> Prepared | None:
        if not rows.num_rows:
            return None
        destination = self.settings.destination
        days: Numbers | int = self.file_day
        if self._date_path:
            days = days_of(values_at(rows, self._date_path), self.settings.timezone)
        if destination.lineage and not isinstance(origin, str):
            rows = rows.append_column(LINEAGE, origin)
        rows, days, excluded = self.exclusion.sift(rows, self._schema, days)
        if not rows.num_rows:
            return Prepared(None, [], excluded)
        block = sort_rows(rows, partition_keys(days, destination.partition_by), row_bytes)
        if destination.lineage and isinstance(origin, str):
            block = block._replace(table=with_lineage(block.table, origin))
        elif destination.lineage:
            block = with_own_origins(block)
        return Prepared(block, block.keys.tolist() if destination.partition_by == "day" else distinct(days), excluded)

    def write(self, prepared: object) -> None:
        if isinstance(prepared, Prepared):
            self.days.update(prepared.days)
            self.excluded.add(prepared.excluded)
            if prepared.block:
                self.take(prepared.block)

    def take(self, block: Block) -> None:
        raise NotImplementedError

    def finish(self, read: FileRead) -> Partitioner | None:
        """For a file that has been read whole: what has its rows, if they get outputs of their own."""
        return None

    def reject(self, rows: list[SetAside]) -> None:
        self._keep(REJECTS, rows)

    def skip(self, rows: list[SetAside]) -> None:
        self._keep(SKIPPED, rows)

    def _keep(self, kind: str, rows: list[SetAside]) -> None:
        if rows := self.exclusion.sift_set_aside(kind, rows, self.excluded):
            self.set_aside[kind] = draft = self.set_aside.get(kind) or self.staging.draft()
            draft.write(msgspec.json.Encoder().encode_lines(rows))

    def discard(self) -> None:
        for draft in self.set_aside.values():
            self.staging.discard(draft)


@dataclass
class PartitionSink(FileSink):
    partitioner: Partitioner | None = None

    def begin(self, schema: Schema) -> None:
        super().begin(schema)
        columns = stored_schema(schema, self.settings.destination.lineage, constant=True)
        self.partitioner = Partitioner(self.form, columns, self.staging)

    def take(self, block: Block) -> None:
        assert self.partitioner
        self.partitioner.add(block)

    def finish(self, read: FileRead) -> Partitioner | None:
        return self.partitioner

    def discard(self) -> None:
        super().discard()
        if self.partitioner:
            self.partitioner.discard()
