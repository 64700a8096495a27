"""Brings rows with equal keys together, and orders them, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest.formats import Form, decode
from ingest.schema.buffers import single
from ingest.table.partitioning.blocks import sort_rows
from ingest.table.partitioning.partitioner import Partitioner
from ingest.table.staging import Staging
from ingest.table.upsert.keys import hashes

MEMORY_BYTES = 24 << 20
BUCKET_BITS = 8
_FORM = Form("parquet")


class Buckets:
    """Takes rows whose first columns are comparable keys, and gives them back in parts that never split a key."""

    def __init__(self, staging: Staging, key_columns: int) -> None:
        self._staging, self._key_columns = staging, key_columns
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._spilled: tuple[Partitioner, pa.Schema] | None = None

    def add(self, rows: pa.Table) -> None:
        self._held.append(rows)
        self._held_bytes += rows.nbytes
        if self._held_bytes >= MEMORY_BYTES:
            self._spill()

    def whole(self) -> list[pa.Table] | None:
        """All of the rows so far, if they fit in memory."""
        return None if self._spilled else list(self._held)

    def parts(self) -> Iterator[pa.Table]:
        if self._spilled:
            self._spill()
            partitioner, schema = self._spilled
            drafts = [written.draft for written in partitioner.finish().values()]
            self._staging.seal(drafts)
            for draft in drafts:
                with self._staging.open(draft.extents) as source:
                    self._held += decode(_FORM, schema, source)
                if sum(rows.nbytes for rows in self._held) >= MEMORY_BYTES // 4:
                    yield self._take_held()
        if self._held:
            yield self._take_held()
        self.discard()

    def discard(self) -> None:
        if self._spilled:
            self._spilled[0].discard()
        self._held, self._held_bytes, self._spilled = [], 0, None

    def _take_held(self) -> pa.Table:
        held, self._held, self._held_bytes = self._held, [], 0
        return pa.concat_tables(held).combine_chunks()

    def _spill(self) -> None:
        if self._held:
            rows = self._take_held()
            self._spilled = self._spilled or (Partitioner(_FORM, rows.schema, self._staging), rows.schema)
            mixed = hashes([single(values) for values in rows.columns[: self._key_columns]])
            self._spilled[0].add(sort_rows(rows, (mixed >> np.uint64(64 - BUCKET_BITS)).astype(np.int32)))


class Rivals(NamedTuple):
    """The rows that share their key with another: key by key, each from its worst row to its best."""

    positions: NDArray[np.intp]
    has_lost: NDArray[np.bool_]  # to the next one


def rivals(rows: pa.Table, key: Sequence[str], merits: Sequence[str]) -> Rivals:
    """The first of `merits` in which two rows differ decides."""
    groups = _groups([single(rows[name]) for name in key])
    positions = np.flatnonzero(np.bincount(groups)[groups] > 1)
    groups = groups[positions]
    contested = rows.select(merits).take(positions).add_column(0, "group", pa.array(groups))
    order = pc.sort_indices(contested, [(name, "ascending") for name in contested.column_names]).to_numpy()
    return Rivals(positions[order], np.diff(groups[order], append=-1) == 0)


def _groups(columns: Sequence[pa.Array]) -> NDArray[np.integer]:
    """A small number for each distinct key."""
    groups = _numbered(columns[0])
    for values in columns[1:]:
        groups = _numbered(pa.array(groups.astype(np.int64) << 32 | _numbered(values)))
    return groups


def _numbered(values: pa.Array) -> NDArray[np.integer]:
    numbers: NDArray[np.integer] = pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy()
    return numbers
