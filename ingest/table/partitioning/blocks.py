"""Rows sorted by partition. Partitions are whole numbers here, and sorts are stable, so rows keep their order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow.compute import TakeOptions, call_function

from ingest.schema.buffers import as_indices

Numbers = NDArray[np.integer]
_TRUSTED = TakeOptions(boundscheck=False)


class Block(NamedTuple):
    table: pa.Table
    keys: Numbers  # its partitions, ascending
    bounds: Numbers  # where each starts, and where the last ends
    row_bytes: float

    @property
    def size(self) -> int:
        return int(self.row_bytes * self.table.num_rows)

    def cut(self, low: int, high: int) -> Block | None:
        """The partitions from `low` to `high`, without copying."""
        first, last = self.keys.searchsorted((low, high + 1)).tolist()
        if first == last:
            return None
        bounds = self.bounds[first : last + 1]
        start, end = int(bounds[0]), int(bounds[-1])
        return Block(self.table.slice(start, end - start), self.keys[first:last], bounds - start, self.row_bytes)

    def partitions(self) -> Iterator[tuple[int, pa.Table]]:
        bounds = self.bounds.tolist()
        for key, start, end in zip(self.keys.tolist(), bounds, bounds[1:], strict=False):
            yield key, self.table if len(bounds) == 2 else self.table.slice(start, end - start)

    def pieces(self, most_bytes: int) -> Iterator[Block]:
        """In order and of about that size, without copying. Only a partition that is larger is divided."""
        for low, high in ranges(sizes_of([self]), most_bytes):
            piece = self.cut(low, high)
            assert piece
            if low < high or piece.size <= 2 * most_bytes:
                yield piece
                continue
            step = max(int(most_bytes / self.row_bytes), 1)
            for start in range(0, piece.table.num_rows, step):
                yield sort_rows(piece.table.slice(start, step), low, self.row_bytes)


def sort_rows(table: pa.Table, keys: Numbers | int, row_bytes: float | None = None) -> Block:
    rows = table.num_rows
    row_bytes = row_bytes or table.nbytes / rows
    if isinstance(keys, int):
        return Block(table, np.array([keys]), np.array([0, rows]), row_bytes)
    if keys[0] == keys[-1] and not np.count_nonzero(keys != keys[0]):
        return Block(table, keys[:1].copy(), np.array([0, rows]), row_bytes)
    if (keys[1:] < keys[:-1]).any():
        ranks = keys - keys.min()
        order = ranks.astype(np.min_scalar_type(int(ranks.max()))).argsort(kind="stable")  # radix, up to 16 bits
        table, keys = call_function("take", [table, as_indices(order)], _TRUSTED), keys[order]
    bounds = np.concatenate(([0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [rows]))
    return Block(table, keys[bounds[:-1]], bounds, row_bytes)


def merge(blocks: Sequence[Block], low: int, high: int) -> Block:
    """One block of the partitions from `low` to `high`, of which there must be some."""
    cuts = [cut for block in blocks if (cut := block.cut(low, high))]
    if len(cuts) == 1:
        return cuts[0]
    table = pa.concat_tables([cut.table for cut in cuts])
    keys = low if low == high else np.concatenate([cut.keys.repeat(np.diff(cut.bounds)) for cut in cuts])
    return sort_rows(table, keys, sum(cut.size for cut in cuts) / table.num_rows)


def ranges(sizes: dict[int, float], most_bytes: int, alone_bytes: int | None = None) -> list[tuple[int, int]]:
    """Group neighbouring partitions into ranges of limited size. One of `alone_bytes` or more gets its own."""
    groups: list[tuple[int, int]] = []
    room = 0.0
    for key in sorted(sizes):
        size = sizes[key] if sizes[key] < (alone_bytes or most_bytes) else most_bytes + 1
        if size > room or not groups:
            groups.append((key, key))
            room = most_bytes
        groups[-1] = groups[-1][0], key
        room -= size
    return groups


def sizes_of(blocks: Sequence[Block]) -> dict[int, float]:
    keys, positions = np.unique(np.concatenate([block.keys for block in blocks]), return_inverse=True)
    sizes = np.bincount(positions, np.concatenate([np.diff(block.bounds) * block.row_bytes for block in blocks]))
    return dict(zip(keys.tolist(), sizes.tolist(), strict=True))
