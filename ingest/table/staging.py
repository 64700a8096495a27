"""Where one claim's outputs wait until they are committed: in the lake, under its key, and out of readers' sight.

A Delta table's readers see only what its log names, so its files are placed where they will stay.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, cast

import xxhash

from ingest.errors import NotFoundError, StorageError
from ingest.storage.base import GoneError, LakeStore
from ingest.storage.streams import SizedStream
from ingest.table.ledger.records import ClaimRecord, Extent

READ_BYTES = 4 << 20

Placing = Callable[[int | str, int], str]
"""Given a partition and a draft's number, the path of a placed file."""


class Draft:
    """The bytes of one future file. One thread at a time may write to it."""

    def __init__(self, staging: Staging, number: int) -> None:
        self._staging, self.number = staging, number
        self._hash = xxhash.xxh3_128()
        self.sealed_digest = ""  # if another worker wrote it
        self.size = 0
        self.extents: list[Extent] = []
        self.files: list[PlacedFile] = []  # which hold its rows instead, in a Delta table

    def write(self, data: bytes | memoryview) -> None:
        if length := memoryview(data).nbytes:
            self._hash.update(data)
            self.size += length
            self._staging.keep(self, data)

    @property
    def digest(self) -> str:
        return self.sealed_digest or self._hash.hexdigest()


class PlacedFile(Draft):
    """A draft that is at its final path once it is sealed."""

    def __init__(self, staging: Staging, number: int, path: str) -> None:
        super().__init__(staging, number)
        self.path, self.rows, self.statistics = path, 0, ""


class Staging(ABC):
    needs_renewal = True  # the owner's claim runs out in time, perhaps while it is only stalled

    def __init__(self, store: LakeStore, root: str, owner: str, placing: Placing) -> None:
        self.store, self.root, self.owner, self._placing = store, root, owner, placing
        self.placed: list[str] = []  # paths that it has written to, or tried to
        self._numbers = itertools.count()

    def draft(self) -> Draft:
        return Draft(self, next(self._numbers))

    def placed_file(self, partition: int | str) -> PlacedFile:
        number = next(self._numbers)
        return PlacedFile(self, number, self._placing(partition, number))

    def complete(self, file: PlacedFile) -> None:
        """It has all of its bytes."""
        return

    @property
    def is_crowded(self) -> bool:
        """Whether placed files that are not complete take up too much memory."""
        return False

    def open(self, extents: Sequence[Extent]) -> BinaryIO:
        """Staged bytes, from any staging of this lake. Reading raises `GoneError` if they have gone."""
        return cast(BinaryIO, _StagedStream(self, extents))

    def read(self, path: str, start: int, length: int) -> bytes | memoryview:
        return self.store.read(path, start, length)

    def begin(self) -> None:
        """Show other workers that the owner lives, where storage can."""
        return

    def end(self) -> None:
        return

    def await_uploads(self) -> None:
        """Until each has ended, well or badly."""
        return

    @abstractmethod
    def keep(self, draft: Draft, data: bytes | memoryview) -> None: ...

    @abstractmethod
    def discard(self, draft: Draft) -> None: ...

    @abstractmethod
    def seal(self, drafts: Iterable[Draft]) -> None:
        """Make these drafts durable and their extents complete."""

    @abstractmethod
    def publish(self, extents: Sequence[Extent], path: str, expect: str) -> None:
        """Put staged bytes at their final path, all at once. Raises `NotFoundError` if they have gone."""

    @abstractmethod
    def clear(self) -> None:
        """Delete all that the owner staged."""

    @abstractmethod
    def owners(self) -> set[str]:
        """Everyone who has something staged in this table."""

    @abstractmethod
    def is_alive(self, claim: ClaimRecord | None) -> bool: ...


class _StagedStream(SizedStream):
    def __init__(self, staging: Staging, extents: Sequence[Extent]) -> None:
        self._staging, self._extents = staging, extents
        self._starts = [0, *itertools.accumulate(extent.length for extent in extents)]
        self._piece, self._piece_start = memoryview(b""), 0
        super().__init__(self._starts[-1])

    def _read_at(self, start: int, length: int) -> memoryview:
        if not 0 <= start - self._piece_start < len(self._piece):
            index = bisect_right(self._starts, start) - 1
            extent, offset = self._extents[index], start - self._starts[index]
            # An upload asks for a few kilobytes at a time.
            wanted = min(extent.length - offset, length if length > 1 << 16 else READ_BYTES)
            try:
                self._piece = memoryview(self._staging.read(extent.path, extent.start + offset, wanted))
            except NotFoundError as error:
                raise GoneError(str(error)) from error
            self._piece_start = start
            if not self._piece:
                raise StorageError(f"The staged file {extent.path} is cut short.")
        return self._piece[start - self._piece_start :][:length]
