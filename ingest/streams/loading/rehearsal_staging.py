"""Staging for a load that is only rehearsed: in memory while it is small, and in the lake beyond that."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property

from ingest.streams.stream import Stream
from ingest.table.claims import Claim
from ingest.table.ledger.records import ClaimRecord, Extent
from ingest.table.ledger.state import State
from ingest.table.staging import Draft, PlacedFile, Staging

MEMORY_BYTES = 64 << 20


class RehearsalStaging(Staging):
    """Each draft has a head in memory, and perhaps a tail in real staging. No file is ever placed in the table."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream.table.store, "", "", lambda partition, number: f"rehearsal/{number}")
        self.files: dict[str, PlacedFile] = {}
        self._stream, self._claims, self._lock = stream, ExitStack(), threading.Lock()
        self._heads: dict[str, bytearray] = {}
        self._tails: dict[str, Draft] = {}
        self._held_bytes = 0

    @cached_property
    def _overflow(self) -> Staging:
        """Under a claim, so that no sweep takes it away, and a sweep does if this process dies."""

        def record(state: State) -> ClaimRecord:
            self._stream.fit.adopt(state)
            return ClaimRecord(0, (), (claim.id,))

        self._stream.fit.prove_encryption()
        claim = self._claims.enter_context(Claim(self._stream.table))
        claim.open(record)
        return claim.staging

    def keep(self, draft: Draft, data: bytes | memoryview) -> None:
        path, size = str(draft.number), memoryview(data).nbytes
        draft.extents[:] = [Extent(path, 0, draft.size)]
        with self._lock:
            if path not in self._tails and self._held_bytes + size <= MEMORY_BYTES:
                self._heads.setdefault(path, bytearray()).extend(data)
                self._held_bytes += size
                return
            tail = self._tails[path] = self._tails.get(path) or self._overflow.draft()
        tail.write(data)

    def complete(self, file: PlacedFile) -> None:
        self.files[file.path] = file

    def read(self, path: str, start: int, length: int) -> bytes:
        if start < len(head := self._heads.get(path, b"")):
            return bytes(memoryview(head)[start : start + length])
        with self._overflow.open(self._tails[path].extents) as tail:
            tail.seek(start - len(head))
            return tail.read(length)

    def discard(self, draft: Draft) -> None:
        with self._lock:
            for path in _paths([draft]):
                self._held_bytes -= len(self._heads.pop(path, b""))
                if tail := self._tails.pop(path, None):
                    self._overflow.discard(tail)

    def seal(self, drafts: Iterable[Draft]) -> None:
        if tails := [self._tails[path] for path in _paths(drafts) if path in self._tails]:
            self._overflow.seal(tails)

    def publish(self, extents: Sequence[Extent], path: str, expect: str) -> None:
        raise AssertionError("A rehearsal commits nothing.")

    def clear(self) -> None:
        self._heads.clear()
        self._claims.close()

    def owners(self) -> set[str]:
        return set()

    def is_alive(self, claim: ClaimRecord | None) -> bool:
        return False


def _paths(drafts: Iterable[Draft]) -> list[str]:
    return [str(one.number) for draft in drafts for one in (draft, *draft.files)]
