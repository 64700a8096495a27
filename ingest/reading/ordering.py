"""Spreads a file's blocks over the cores, and takes the results in source order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from typing import TypeVar

import pyarrow as pa

from ingest.core import threads

T = TypeVar("T")
R = TypeVar("R")


def each_in_order(blocks: Iterable[T], work: Callable[[T], R], take: Callable[[R], None]) -> None:
    """A block that says `is_oversized`, as a very long row makes it, has the memory to itself."""
    for is_oversized, alike in groupby(blocks, lambda block: getattr(block, "is_oversized", False)):
        if is_oversized:
            for result in map(work, alike):
                pa.default_memory_pool().release_unused()
                take(result)
                del result
                pa.default_memory_pool().release_unused()
        else:
            _side_by_side(alike, work, take)


def _side_by_side(blocks: Iterator[T], work: Callable[[T], R], take: Callable[[R], None]) -> None:
    """The first block runs in this thread: it sets the plan, and most files have no other."""
    for result in map(work, islice(blocks, 1)):
        take(result)
        del result
    if second := list(islice(blocks, 1)):
        blocks, second = chain(iter(second), blocks), []
        with closing(threads.ordered_map(work, blocks, threads.cpu_pool(), threads.CORES + 1)) as results:
            for result in results:
                take(result)
