"""Seekable streams over stored files."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

WHOLE_FILE = 4 << 20  # a file up to this size costs one request, however it is read
FIRST_BLOCK = 256 << 10
LARGEST_BLOCK = 2 << 20
MOST_RANGES = 8  # at once


class SizedStream(io.BufferedIOBase):
    """A read-only stream of known size, whose reads come short only at the end."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._position = 0

    def _read_at(self, start: int, length: int) -> bytes | memoryview:
        """From one to `length` bytes."""
        raise NotImplementedError

    def expect_whole(self) -> None:
        """A hint that all of it will be read, from the start."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("negative seek position")  # as a real file does, which zipfile relies on
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("read of closed file")
        end = self.size if size is None or size < 0 else min(self.size, self._position + size)
        parts = []
        while self._position < end:
            parts.append(self._read_at(self._position, end - self._position))
            self._position += len(parts[-1])
        return b"".join(parts)

    def read1(self, size: int = -1) -> bytes:
        return self.read(size if size >= 0 else FIRST_BLOCK)

    def peek(self, size: int = 0) -> bytes:
        """Also what makes `readline` take more than one byte at a time."""
        data = self.read(max(size, 1024))
        self._position -= len(data)
        return data

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class RangedStream(SizedStream):
    """Reads through `fetch(start, length)`, several ranges at a time.

    It orders no more ahead than has been read since the last jump, so random access wastes little and a sequential
    reader soon has the whole window. Its threads are its own, so it can be read from any pool.
    """

    def __init__(self, size: int, fetch: Callable[[int, int], bytes], threads: int) -> None:
        super().__init__(size)
        self._fetch, self._threads = fetch, min(threads, MOST_RANGES)
        self._pool: ThreadPoolExecutor | None = None
        self._block, self._block_start = memoryview(b""), 0
        self._ordered: dict[int, Future[bytes]] = {}
        self._ordered_to = 0
        self._run_start = 0
        self._opening: dict[int, Future[bytes]] = {}
        self._opening_end = 0

    def expect_whole(self) -> None:
        """Order the first window now. It is kept until it is read, as a zip's reader looks at the end first."""
        if self.size > WHOLE_FILE:
            self._order(self.size, LARGEST_BLOCK)
            self._opening, self._opening_end = dict(self._ordered), self._ordered_to

    def _read_at(self, start: int, length: int) -> memoryview:
        if not 0 <= start - self._block_start < len(self._block):
            self._load_block(start, length)
        offset = start - self._block_start
        return self._block[offset : offset + length]

    def _load_block(self, start: int, length: int) -> None:
        if self.size <= WHOLE_FILE:
            self._block = memoryview(self._fetch(0, self.size))
            return
        self._block = memoryview(b"")
        if not next(iter(self._ordered), self._ordered_to) <= start <= self._ordered_to:
            self._cancel()
            self._run_start = self._ordered_to = start
            if start < self._opening_end:
                self._ordered, self._run_start, self._ordered_to = dict(self._opening), 0, self._opening_end
        while self._ordered and start >= min(list(self._ordered)[1:], default=self._ordered_to):
            self._drop(self._ordered.pop(next(iter(self._ordered))))  # skipped over
        if self._run_start == 0 and start >= self._opening_end:
            self._opening, self._opening_end = {}, 0
        wanted = max(length, FIRST_BLOCK, self._opening_end * (self._run_start == 0)) + start - self._run_start
        self._order(min(self.size, start + wanted), min(wanted, LARGEST_BLOCK))
        self._block_start = next(iter(self._ordered))
        self._block = memoryview(self._ordered[self._block_start].result())
        del self._ordered[self._block_start]

    def _order(self, end: int, block: int) -> None:
        self._pool = self._pool or ThreadPoolExecutor(self._threads, "ingest-download")
        while self._ordered_to < end and len(self._ordered) <= self._threads:
            length = min(block, self.size - self._ordered_to)
            self._ordered[self._ordered_to] = self._pool.submit(self._fetch, self._ordered_to, length)
            self._ordered_to += length

    def _cancel(self) -> None:
        while self._ordered:
            self._drop(self._ordered.popitem()[1])

    def _drop(self, block: Future[bytes]) -> None:
        if block not in self._opening.values():
            block.cancel()

    def close(self) -> None:
        self._opening = {}
        self._cancel()
        self._block = memoryview(b"")
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        super().close()
