"""Staging in a lake of blobs, where both bytes and requests have a price.

A large draft goes up once, while it is written, to a blob of its own, which storage copies to its name. Small ones
are packed into shared blobs, called segments, and go up again by themselves: that takes a third of the requests.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ingest.core.threads import each
from ingest.errors import NotFoundError
from ingest.storage.base import BlobStore
from ingest.table.ledger.records import ClaimRecord, Extent
from ingest.table.staging import READ_BYTES, Draft, PlacedFile, Placing, Staging
from ingest.table.uploads import Uploads

LARGE_BYTES = 256 << 10
PENDING_BYTES = 12 << 20
CACHE_BYTES = 32 << 20  # of segments
HELD_BYTES = 24 << 20  # of placed files that are still being written
_OWN_SUFFIX = ".own"


class _Unsent:
    """The bytes of several drafts."""

    def __init__(self) -> None:
        self._pieces: dict[Draft, list[bytes | memoryview]] = {}
        self.sizes: dict[Draft, int] = {}
        self.size = 0

    def add(self, draft: Draft, data: bytes | memoryview) -> None:
        length = memoryview(data).nbytes
        self._pieces.setdefault(draft, []).append(data)
        self.sizes[draft] = self.sizes.get(draft, 0) + length
        self.size += length

    def take(self, drafts: Sequence[Draft]) -> bytes:
        self.size -= sum(self.sizes.pop(draft, 0) for draft in drafts)
        return b"".join(itertools.chain.from_iterable(self._pieces.pop(draft, ()) for draft in drafts))


class BlobStaging(Staging):
    def __init__(self, store: BlobStore, root: str, owner: str, placing: Placing) -> None:
        super().__init__(store, root, owner, placing)
        self._blobs, self._uploads = store, Uploads(store)
        self._lock = threading.Lock()
        self._pending, self._held = _Unsent(), _Unsent()
        self._growing: dict[Draft, str] = {}  # those that have begun a blob of their own, with its path
        self._paths: list[str] | None = None  # unknown unless this staging wrote them
        self._cache: dict[str, bytes] = {}
        self._unfetched: set[str] = set()  # its segments that have not been read back whole

    def begin(self) -> None:
        self._paths = []

    def end(self) -> None:
        self.await_uploads()
        self._cache.clear()

    def await_uploads(self) -> None:
        self._uploads.wait()

    def keep(self, draft: Draft, data: bytes | memoryview) -> None:
        with self._lock:
            (self._held if isinstance(draft, PlacedFile) else self._pending).add(draft, data)
            if self._pending.size >= PENDING_BYTES:
                self._make_room()

    def _make_room(self) -> None:
        sizes = self._pending.sizes
        for draft in sorted(filter(self._is_large, sizes), key=sizes.__getitem__, reverse=True):
            self._send(draft, is_last=False)
            if self._pending.size <= PENDING_BYTES // 2:
                return
        self._pack()

    def _is_large(self, draft: Draft) -> bool:
        return draft in self._growing or (draft.size >= LARGE_BYTES and not draft.extents)

    def _send(self, draft: Draft, *, is_last: bool) -> None:
        path = self._growing[draft] = self._growing.get(draft) or self._new_path(_OWN_SUFFIX)
        self._uploads.send(path, self._pending.take([draft]), is_last=is_last)
        if is_last:
            draft.extents.append(Extent(self._growing.pop(draft), 0, draft.size))

    def _pack(self) -> None:
        if drafts := [draft for draft in self._pending.sizes if not self._is_large(draft)]:
            path, start = self._new_path(), 0
            for draft in drafts:
                draft.extents.append(Extent(path, start, self._pending.sizes[draft]))
                start += self._pending.sizes[draft]
            self._remember(path, segment := self._pending.take(drafts))
            self._unfetched.add(path)
            self._uploads.send(path, segment)

    def _remember(self, path: str, segment: bytes) -> None:
        self._cache[path] = segment
        while sum(map(len, self._cache.values())) > CACHE_BYTES:
            del self._cache[next(iter(self._cache))]

    def _fetch_once(self, path: str) -> None:
        """Neighbours in a segment are published one after another, so one request serves them all."""
        with self._lock:
            if path in self._unfetched and path not in self._cache:
                self._unfetched.remove(path)
                self._remember(path, self.store.read(path))

    def _new_path(self, suffix: str = "") -> str:
        assert self._paths is not None
        self._paths.append(f"{self.root}/{self.owner}.{len(self._paths)}{suffix}")
        return self._paths[-1]

    def complete(self, file: PlacedFile) -> None:
        with self._lock:
            self.placed.append(file.path)
            self._uploads.send(file.path, self._held.take([file]))

    @property
    def is_crowded(self) -> bool:
        return self._held.size >= HELD_BYTES

    def discard(self, draft: Draft) -> None:
        with self._lock:
            self._pending.take([draft])
            self._held.take(draft.files)
            self._growing.pop(draft, None)

    def seal(self, drafts: Iterable[Draft]) -> None:
        with self._lock:
            due = list(drafts)
            for draft in filter(self._is_large, due):
                self._send(draft, is_last=True)
            if any(draft in self._pending.sizes for draft in due):
                self._pack()
            self._uploads.finish()

    def read(self, path: str, start: int, length: int) -> bytes | memoryview:
        cached = self._cache.get(path)
        return super().read(path, start, length) if cached is None else memoryview(cached)[start : start + length]

    def publish(self, extents: Sequence[Extent], path: str, expect: str) -> None:
        is_own = len(extents) == 1 and extents[0].path.endswith(_OWN_SUFFIX)
        if is_own and self._blobs.copy(extents[0].path, path, expect=expect):
            return
        if len(extents) == 1:
            self._fetch_once(extents[0].path)
        with self.open(extents) as staged:
            is_small = sum(extent.length for extent in extents) <= READ_BYTES
            self.store.write(path, staged.read() if is_small else staged, expect=expect)

    def clear(self) -> None:
        self.await_uploads()
        each(self.store.delete, self._listed(f"{self.owner}.") if self._paths is None else self._paths)

    def owners(self) -> set[str]:
        return {path.rpartition("/")[2].partition(".")[0] for path in self._listed("")}

    def _listed(self, prefix: str) -> list[str]:
        with suppress(NotFoundError):  # the first write creates the container
            return [entry.path for entry in self.store.list(f"{self.root}/{prefix}")]
        return []

    def is_alive(self, claim: ClaimRecord | None) -> bool:
        return claim is not None and self.store.now() < claim.until
