"""Turns a stream of blocks into one encoded draft for each partition.

Rows gather in memory until they make row groups of a useful size. When they are scattered over too many partitions
for that, each memoryful is spilled in partition order and the spilled runs are merged at the end: an external sort.
"""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future, wait
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
from msgspec import Struct

from ingest.core.threads import CORES, cpu_pool, ordered_map
from ingest.errors import ContentError
from ingest.formats import Encoder, Form
from ingest.formats.limits import OVERSIZED_BYTES, leaf_count
from ingest.table.drafting import open_draft
from ingest.table.partitioning.blocks import Block, Numbers, merge, ranges, sizes_of
from ingest.table.partitioning.spill import Slot, Spill
from ingest.table.staging import Draft, Staging

MAX_PARTITIONS = 50_000
MEMORY_BYTES = 64 << 20
ORDERED_BYTES = 24 << 20  # enough when later rows go to later partitions anyway
ROW_GROUP_BYTES = 640 << 10  # the least that is worth a row group while more rows may follow
MOST_OPEN = 512
MOST_CHUNKS = 50_000  # of a column in a row group, for each of which an open Parquet file holds about a kilobyte
_TASK_BYTES = 2 << 20
_SLOT_BYTES = 512 << 10
_USUAL_COLUMNS = 16  # each column of each piece has a cost of its own, so wider tables get larger pieces
_MOST_GROWTH = 6


class Written(Struct):
    draft: Draft
    encoder: Encoder | None
    rows: int = 0


class _Spilled(NamedTuple):
    slot: Slot
    keys: Numbers
    bounds: Numbers
    row_bytes: float


class Partitioner:
    def __init__(self, form: Form, schema: pa.Schema, staging: Staging) -> None:
        self._form, self._schema, self._staging = form, schema, staging
        self._chunks = 0
        self._written: dict[int, Written] = {}
        self._seen: set[int] = set()
        self._blocks: list[Block] = []
        self._bytes = 0
        self._buffered: set[int] = set()
        self._latest: set[int] = set()  # the partitions that were last encoded
        self._is_ordered = True
        self._tasks: list[Future[None]] = []
        self._task_bytes = 0
        self._spill: Spill | None = None
        self._runs: list[deque[_Spilled | Block]] = []
        self._spilled_sizes: dict[int, float] = {}

    @cached_property
    def _columns(self) -> int:
        return leaf_count(pa.struct(self._schema))

    def add(self, block: Block) -> None:
        keys = set(block.keys.tolist())
        self._is_ordered = self._is_ordered and len(keys & self._seen) <= 2
        self._seen |= keys
        if len(self._seen) > MAX_PARTITIONS:
            remedy = 'Set `destination.partition_by = "month"`, or check `destination.date_column`.'
            raise ContentError(f"The rows fall into more than {MAX_PARTITIONS:,} partitions", remedy=remedy)
        self._buffered |= keys
        self._blocks.append(block)
        self._bytes += block.size
        if self._bytes + self._task_bytes > MEMORY_BYTES:
            self._await_tasks()
        is_full, is_heavy = self._bytes >= MEMORY_BYTES, block.row_bytes >= OVERSIZED_BYTES
        if (is_full or is_heavy or (self._is_ordered and self._bytes >= ORDERED_BYTES)) and self._suits_row_groups():
            self._chunks += len(self._buffered) * self._columns
            self._encode(self._take_blocks())
        elif is_full or is_heavy:
            self._spill_out(self._take_blocks())
        if is_heavy:  # such a row is copied several times, so it should be the only one in memory
            self._await_tasks()

    def _suits_row_groups(self) -> bool:
        """Whether the rows in memory are better encoded now than spilled."""
        if self._spill:
            return False
        if self._closes_passed:
            return len(self._buffered) <= MOST_OPEN
        chunks = self._chunks + len(self._buffered) * self._columns
        most_chunks = MOST_CHUNKS * (4 if self._is_ordered else 1)  # as sorted rows do without a spill's memory
        return (
            self._bytes >= ROW_GROUP_BYTES * len(self._buffered)
            and len(self._seen) <= MOST_OPEN
            and (chunks <= most_chunks or len(self._seen) <= 2)
        )

    @property
    def _closes_passed(self) -> bool:
        """Whether a file ends once the rows have left its partition. In a Delta table, another can follow."""
        return self._form.is_delta and self._is_ordered

    def _piece_bytes(self, usual: int) -> int:
        return usual * min(max(self._columns // _USUAL_COLUMNS, 1), _MOST_GROWTH)

    def finish(self) -> dict[int, Written]:
        """The drafts, complete but not sealed, by partition."""
        if self._spill:
            self._merge_runs(self._spill)
        elif self._blocks:
            self._encode(self._take_blocks(), close=True)
        self._await_tasks()
        for written in self._written.values():
            _close(written)
        return dict(sorted(self._written.items()))

    def discard(self) -> None:
        wait([task for task in self._tasks if not task.cancel()])
        for written in self._written.values():
            self._staging.discard(written.draft)
        if self._spill:
            self._spill.discard()
        self._blocks, self._written, self._tasks = [], {}, []

    def _take_blocks(self) -> list[Block]:
        blocks, self._blocks, self._bytes, self._buffered = self._blocks, [], 0, set()
        return blocks

    def _await_tasks(self) -> None:
        for task in self._tasks:
            task.result()
        self._tasks, self._task_bytes = [], 0

    def _encode(self, blocks: list[Block], *, close: bool = False) -> None:
        """Start encoding, behind the encoding that is under way."""
        self._await_tasks()
        self._task_bytes = sum(block.size for block in blocks)
        if close and len(blocks) == 1 and self._task_bytes <= _TASK_BYTES:
            return self._write(blocks[0], close)

        def encode(low: int, high: int) -> None:
            self._write(merge(blocks, low, high), close)

        sizes = sizes_of(blocks)
        self._tasks = [cpu_pool().submit(encode, *group) for group in self._groups(sizes, len(blocks))]
        if self._closes_passed:
            passed = (self._written[key].encoder for key in self._latest - sizes.keys())
            self._tasks += [cpu_pool().submit(encoder.close) for encoder in passed if encoder]
        self._latest = set(sizes)
        return None

    def _groups(self, sizes: dict[int, float], blocks: int) -> list[tuple[int, int]]:
        """The partitions for each task. Slicing every block costs more than sorting again, unless one is large."""
        return ranges(sizes, self._piece_bytes(_TASK_BYTES), alone_bytes=blocks * max(self._columns << 9, 1 << 12))

    def _write(self, block: Block, close: bool) -> None:
        for key, rows in block.partitions():
            written = self._written.get(key)
            if written is None:
                written = self._written[key] = Written(*open_draft(self._staging, self._form, self._schema, key))
            assert written.encoder
            written.encoder.write(rows)
            written.rows += rows.num_rows
            if close:
                _close(written)

    def _spill_out(self, blocks: list[Block]) -> None:
        spill = self._spill = self._spill or Spill(self._staging)

        def spill_out(group: tuple[int, int]) -> list[_Spilled | Block]:
            return [
                _Spilled(spill.put(piece.table), piece.keys.copy(), piece.bounds.copy(), piece.row_bytes)
                for piece in merge(blocks, *group).pieces(self._piece_bytes(_SLOT_BYTES))
            ]

        groups = self._groups(self._count(blocks), len(blocks))
        self._runs.append(deque(chain.from_iterable(ordered_map(spill_out, groups, cpu_pool(), CORES))))

    def _count(self, blocks: list[Block]) -> dict[int, float]:
        sizes = sizes_of(blocks)
        for key, size in sizes.items():
            self._spilled_sizes[key] = self._spilled_sizes.get(key, 0) + size
        return sizes

    def _merge_runs(self, spill: Spill) -> None:
        def fetch(piece: _Spilled | Block) -> Block:
            return piece if isinstance(piece, Block) else Block(spill.get(piece.slot), *piece[1:])

        if self._blocks:
            self._spill_out(self._take_blocks())
        spill.finish()
        for low, high in ranges(self._spilled_sizes, ORDERED_BYTES):
            due = [(run, run.popleft()) for run in self._runs for _ in range(_count_up_to(run, high))]
            gathered: list[Block] = []
            fetched = ordered_map(fetch, (piece for _, piece in due), cpu_pool(), 2 * CORES)
            for (run, _), block in zip(due, fetched, strict=True):
                if block.keys[-1] > high:
                    run.appendleft(block)
                # Only a partition too large for one round, and so alone in its range, gets here.
                if low == high and sum(piece.size for piece in gathered) >= ORDERED_BYTES and block.keys[0] <= high:
                    self._encode(gathered)
                    gathered = []
                if cut := block.cut(low, high):
                    gathered.append(cut)
            if gathered:
                self._encode(gathered, close=True)
        spill.discard()


def _count_up_to(run: deque[_Spilled | Block], high: int) -> int:
    return next((index for index, piece in enumerate(run) if piece.keys[0] > high), len(run))


def _close(written: Written) -> None:
    if written.encoder:
        written.encoder.close()
        written.encoder = None
