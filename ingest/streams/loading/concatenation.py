"""Lets the files of one run share outputs. Each file is read whole first, so that a bad one still fails alone."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import pyarrow as pa

from ingest.formats import open_encoder
from ingest.schema.model import Schema
from ingest.streams.loading.attempts import Attempt, FileRead, Shared
from ingest.streams.loading.batch_reading import BatchReader
from ingest.streams.loading.origins import with_own_origins
from ingest.streams.loading.planning import Job
from ingest.streams.loading.sinks import FileSink
from ingest.streams.reports import Progress
from ingest.streams.stream import Stream
from ingest.table.columns import conform_stored, stored_schema
from ingest.table.partitioning.blocks import Block, merge
from ingest.table.partitioning.days import UNDATED, partition_name
from ingest.table.partitioning.partitioner import Partitioner
from ingest.table.partitioning.spill import Slot, Spill
from ingest.table.staging import Staging

MEMORY_BYTES = 24 << 20  # for the files that wait to be encoded; one file may take as much again before it is spilled
_CHUNK_BYTES = 2 << 20
_SMALL_BLOCK_ROWS = 1000


@dataclass
class HoldingSink(FileSink):
    size: int = 0
    _blocks: list[tuple[Block, Slot | None]] = field(default_factory=list)
    _spill: Spill | None = None

    def take(self, block: Block) -> None:
        if self.form.quoting == "none":  # a value that needs quotes must fail its own file, not the shared outputs
            open_encoder(self.form, block.table.schema, io.BytesIO()).write(block.table)
        self.size += block.size + 300 * block.table.num_columns
        if self.size > MEMORY_BYTES:
            self._spill = self._spill or Spill(self.staging)
            self._blocks.append((block._replace(table=None), self._spill.put(block.table)))
        else:
            self._blocks.append((block, None))

    def give_back(self) -> Iterator[Block]:
        if self._spill:
            self._spill.finish()
        for block, slot in self._blocks:
            yield block._replace(table=self._spill.get(slot)) if self._spill and slot else block
        self._drop_rows()

    def discard(self) -> None:
        super().discard()
        self._drop_rows()

    def _drop_rows(self) -> None:
        if self._spill:
            self._spill.discard()
        self.size, self._blocks, self._spill = 0, [], None


@dataclass
class _Joint:
    """The outputs that are being written."""

    schema: Schema
    partitioner: Partitioner
    members: list[FileRead] = field(default_factory=list)
    shares: dict[int, Counter[int]] = field(default_factory=dict)


class Concatenator(BatchReader):
    """Files share outputs if they agree on the labels that the templates use.

    If the columns change after encoding has begun, the later files get outputs of their own.
    """

    def __init__(self, stream: Stream, staging: Staging, schema: Schema, progress: Progress) -> None:
        super().__init__(stream, staging, schema, progress)
        self._sinks: dict[int, HoldingSink] = {}  # by the `id` of their reads, until those are taken in order
        self._held: list[tuple[FileRead, HoldingSink]] = []
        self._held_bytes = 0
        self._joint: _Joint | None = None
        self._shared: list[Shared] = []

    def _labels(self, job: Job) -> list[tuple[str, str]]:
        return sorted(pair for pair in job.match.labels.items() if pair[0] in self.stream.templates.fields)

    def sink(self, day: int) -> FileSink:
        assert self.stream.form
        return HoldingSink(self.stream.settings, self.stream.form, self.staging, day, self.exclusion)

    def collect(self, extract: FileRead, sink: FileSink) -> None:
        assert isinstance(sink, HoldingSink)
        self._sinks[id(extract)] = sink

    def discard(self, attempt: Attempt) -> None:
        if sink := self._sinks.pop(id(attempt), None):
            sink.discard()

    def concatenate(self, jobs: Iterable[Job]) -> tuple[list[Attempt], list[Shared]]:
        """Returns the files that have no rows to share, and the outputs of the others."""
        others: list[Attempt] = []
        try:
            for _, group in groupby(sorted(jobs, key=self._labels), self._labels):
                for attempt in self.extract(group):
                    if not isinstance(attempt, FileRead):
                        others.append(attempt)
                        continue
                    self._held.append((attempt, sink := self._sinks.pop(id(attempt))))
                    self._held_bytes += sink.size
                    if self._held_bytes >= MEMORY_BYTES:
                        self._encode_held()
                self._encode_held()
                self._close()
        except BaseException:
            if self._joint:
                self._joint.partitioner.discard()
            raise
        return others, self._shared

    def _encode_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if not held:
            return
        if self._joint and self._joint.schema.shape != self.schema.shape:
            self._close()
        assert self.stream.form
        columns = stored_schema(self.schema, self.stream.settings.destination.lineage, constant=True)
        joint = self._joint = self._joint or _Joint(self.schema, Partitioner(self.stream.form, columns, self.staging))
        chunk: list[Block] = []
        size = 0
        for extract, sink in held:
            for block in self._conformed(extract, sink):
                for key, rows in zip(block.keys.tolist(), np.diff(block.bounds).tolist(), strict=True):
                    joint.shares.setdefault(key, Counter())[len(joint.members)] += rows
                chunk.append(block)
                size += block.size
                if size >= _CHUNK_BYTES:
                    joint.partitioner.add(_joined(chunk))
                    chunk, size = [], 0
            joint.members.append(extract)
        if chunk:
            joint.partitioner.add(_joined(chunk))

    def _conformed(self, extract: FileRead, sink: HoldingSink) -> Iterator[Block]:
        assert extract.reading
        written = extract.reading.schema
        is_current = written is self.schema or written.shape == self.schema.shape
        for block in sink.give_back():
            yield block if is_current else block._replace(table=conform_stored(block.table, written, self.schema))

    def _close(self) -> None:
        if joint := self._joint:
            partition_by = self.stream.settings.destination.partition_by
            shares = {partition_name(key, partition_by): rows for key, rows in joint.shares.items()}
            self._shared.append(Shared(joint.members, joint.schema, self.finish(joint.partitioner), shares))
            self._joint = None


def _joined(blocks: list[Block]) -> Block:
    block = merge(blocks, -UNDATED, UNDATED)
    if block.table.num_rows >= _SMALL_BLOCK_ROWS * len(blocks):
        return block
    block = block._replace(table=block.table.unify_dictionaries().combine_chunks())
    return with_own_origins(block) if pa.types.is_dictionary(block.table.schema[-1].type) else block
