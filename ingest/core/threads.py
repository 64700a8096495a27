"""The process's two thread pools. Arrow, ISA-L and sockets release the GIL, so threads use every core."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each busy core holds a block of input, so the cap keeps memory flat on large machines.
CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
REQUESTS = 16
SMALL_REQUESTS = 32  # of those whose bodies take next to no memory


@cache
def cpu_pool() -> Executor:
    """For parsing and encoding. A task here must never wait for another task here."""
    return ThreadPoolExecutor(CORES, "ingest-cpu")


@cache
def io_pool() -> Executor:
    """For storage requests. A task here must never wait for another task here."""
    return ThreadPoolExecutor(SMALL_REQUESTS, "ingest-io")


def ordered_map(function: Callable[[T], R], items: Iterable[T], pool: Executor, ahead: int) -> Generator[R]:
    """Yield `function(item)` in order, with at most `ahead` items in flight. No task outlives the generator."""
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def each(request: Callable[[T], R], items: Sequence[T], width: int = REQUESTS) -> list[R]:
    """Make storage requests side by side. On an error the rest are dropped, and none is running when it is raised."""
    if min(len(items), width) < 2:
        return [request(item) for item in items]
    results: dict[int, R] = {}
    waiting = deque(enumerate(items))

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = request(item)
        finally:
            waiting.clear()

    workers = [io_pool().submit(work) for _ in range(min(width, len(items)))]
    try:
        wait(workers)
    finally:
        waiting.clear()
    for worker in workers:
        worker.result()
    return [results[index] for index in range(len(items))]
