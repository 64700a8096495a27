"""Tells files apart by their bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO

import xxhash

from ingest.errors import ConflictError
from ingest.storage.base import Entry, Store
from ingest.storage.streams import SizedStream

_BLOCK = 4 << 20
_SMALL_GAP = 1 << 20


class HashingStream(SizedStream):
    """Hashes a file while someone else reads it, so that it is downloaded once."""

    def __init__(self, stream: BinaryIO, size: int, advanced: Callable[[int], None] = lambda size: None) -> None:
        super().__init__(size)
        self._advanced = advanced
        self._stream, self._hash, self._hashed = stream, xxhash.xxh3_128(), 0
        if isinstance(stream, SizedStream):
            stream.expect_whole()

    def _read_at(self, start: int, length: int) -> bytes:
        if start - self._hashed <= _SMALL_GAP:  # as between the members of a zip
            self._hash_to(start)
        self._stream.seek(start)
        data = self._stream.read(length)
        if not data:
            raise ConflictError("The file is shorter than it was when it was listed.")
        if start <= self._hashed < start + len(data):
            self._hash.update(memoryview(data)[self._hashed - start :])
            self._advanced(start + len(data) - self._hashed)
            self._hashed = start + len(data)
        return data

    def _hash_to(self, end: int) -> None:
        while self._hashed < end:
            self._read_at(self._hashed, min(_BLOCK, end - self._hashed))

    def digest(self) -> str:
        """Reads whatever the other reader has left out."""
        self._hash_to(self.size)
        return self._hash.hexdigest()


def digest_of(store: Store, entry: Entry) -> str:
    with store.open(entry) as stream:
        return HashingStream(stream, entry.size).digest()


def fingerprint(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest("\0".join(map(str, parts)).encode())
