"""Cuts a batch into stretches of small files, and lets each core read one."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from copy import copy
from functools import cache
from typing import NamedTuple, Protocol

from ingest.archives.kinds import kind_of
from ingest.core.threads import CORES
from ingest.errors import StorageError
from ingest.schema.model import Schema
from ingest.streams.loading.attempts import Attempt
from ingest.streams.loading.planning import BATCH_FILES, Job

Fetched = tuple[Job, bytes | StorageError | None]
STRETCH_BYTES = 4 << 20
STRETCH_FILES = BATCH_FILES // max(CORES, 2)  # so that each core gets one of a batch
_WORTHWHILE_BYTES, _WORTHWHILE_FILES = 256 << 10, 16


class StretchReader(Protocol):
    """A copy reads in another thread, and shares all but its schema."""

    schema: Schema

    def in_order(self, stretch: list[Fetched]) -> Iterator[Attempt]:
        """It ends early if the run is to stop."""

    def discard(self, attempt: Attempt) -> None: ...


class _Ahead(NamedTuple):
    """A stretch that is read on the hope that those before it leave the schema as it is."""

    stretch: list[Fetched]
    known: Schema
    reader: StretchReader
    attempts: Future[list[Attempt]]


@cache
def _pool() -> Executor:
    """Its tasks wait for those of the other two pools."""
    return ThreadPoolExecutor(CORES, "ingest-files")


def read_stretches(reader: StretchReader, fetched: Iterable[Fetched], *, may_overlap: bool) -> Generator[Attempt]:
    """Gives what `reader.in_order` would for all of them."""
    queue = _Queue(reader)
    try:
        for stretch in _stretches(reader, fetched):
            if may_overlap and queue.is_steady and _is_worthwhile(stretch):
                queue.begin(stretch)
                yield from queue.take(leaving=CORES)
            else:
                yield from queue.take(leaving=0)
                yield from queue.read_here(stretch)
            if queue.has_stopped:
                return
        yield from queue.take(leaving=0)
    finally:
        queue.drop()


def _stretches(reader: StretchReader, fetched: Iterable[Fetched]) -> Iterator[list[Fetched]]:
    """The table's first file brings its columns."""
    stretch, size = list[Fetched](), 0
    for job, data in fetched:
        if not (own := text_size(data)) and stretch:
            yield stretch
            stretch, size = [], 0
        stretch.append((job, data))
        size += own
        if not own or size >= STRETCH_BYTES or len(stretch) >= STRETCH_FILES or not reader.schema.columns:
            yield stretch
            stretch, size = [], 0
    if stretch:
        yield stretch


def text_size(data: bytes | StorageError | None) -> int:
    """Of a small text, gzipped or not. 0 for any other file, whose size does not show the memory that it takes."""
    if not isinstance(data, bytes):
        return 0
    if kind_of(data[:512]) == "gzip":
        stated = int.from_bytes(data[-4:], "little")
        return stated if len(data) // 2 < stated <= STRETCH_BYTES // 2 else 0
    return 0 if 0 in data[:1024] else len(data)


def _is_worthwhile(stretch: list[Fetched]) -> bool:
    size = sum(text_size(data) for _, data in stretch)
    return CORES > 1 and (len(stretch) >= _WORTHWHILE_FILES or size >= _WORTHWHILE_BYTES)


class _Queue:
    def __init__(self, reader: StretchReader) -> None:
        self._reader, self._ahead = reader, deque[_Ahead]()
        self.is_steady = bool(reader.schema.columns)  # the last stretch brought the schema, or left it as it was
        self.has_stopped = False

    def begin(self, stretch: list[Fetched]) -> None:
        reader = copy(self._reader)
        self._ahead.append(_Ahead(stretch, reader.schema, reader, _pool().submit(list, reader.in_order(stretch))))

    def take(self, leaving: int) -> Iterator[Attempt]:
        while len(self._ahead) > leaving and not self.has_stopped:
            ahead = self._ahead[0]
            attempts = ahead.attempts.result()
            self._ahead.popleft()
            if ahead.known == self._reader.schema:
                self._reader.schema = ahead.reader.schema
                self._note(ahead.known, len(attempts) < len(ahead.stretch))
                yield from attempts
            else:
                for attempt in attempts:
                    self._reader.discard(attempt)
                yield from self.read_here(ahead.stretch)

    def read_here(self, stretch: list[Fetched]) -> Iterator[Attempt]:
        known, left = self._reader.schema, len(stretch)
        for attempt in () if self.has_stopped else self._reader.in_order(stretch):
            left -= 1
            yield attempt
        self._note(known, left > 0)

    def _note(self, known: Schema, has_stopped: bool) -> None:
        schema = self._reader.schema
        self.is_steady = known == schema if known.columns else bool(schema.columns)
        self.has_stopped = has_stopped

    def drop(self) -> None:
        for future in wait([one.attempts for one in self._ahead if not one.attempts.cancel()]).done:
            for attempt in () if future.exception() else future.result():
                self._reader.discard(attempt)
