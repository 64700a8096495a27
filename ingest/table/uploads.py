"""Sends bytes to a lake in the background, while more are being made."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from ingest.core.threads import io_pool
from ingest.errors import ConflictError
from ingest.storage.base import ABSENT, ANYTHING, BlobStore, GoneError

_UPLOAD_BYTES = 16 << 20


class Uploads:
    """For one thread at a time, which waits whenever too many bytes are on their way."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._running: dict[Future[object], int] = {}  # oldest first, with their sizes
        self._bytes = 0
        self._unfinished: dict[str, list[Future[object]]] = {}  # by path: its beginning, then its parts

    def send(self, path: str, data: bytes, *, is_last: bool = True) -> None:
        """The next bytes of a file, which is empty or missing until its last have arrived."""
        if is_last and path not in self._unfinished:
            self._start(lambda: self._store.write(path, data, expect=ANYTHING), len(data))
            return
        if path not in self._unfinished:
            self._unfinished[path] = [self._start(lambda: self._begin(path))]
        steps = self._unfinished[path]
        if data:
            number = len(steps) - 1
            steps.append(self._start(lambda: self._store.write_part(path, number, data), len(data), *steps[:1]))
        if is_last:
            self._start(lambda: self._join(path, len(steps) - 1), 0, *self._unfinished.pop(path))

    def _begin(self, path: str) -> None:
        """Parts alone are in no listing, so no sweep would find those of a dead worker."""
        with suppress(ConflictError):  # a reply was lost
            self._store.write(path, b"", expect=ABSENT)

    def _join(self, path: str, count: int) -> None:
        try:
            self._store.join_parts(path, count)
        except GoneError:  # it was swept away, which committing or publishing finds out
            self._store.delete(path)

    def _start(self, request: Callable[[], object], size: int = 0, *earlier: Future[object]) -> Future[object]:
        def run() -> object:
            for step in earlier:  # the pool takes tasks in order, so these have a thread already
                step.result()
            return request()

        self._running[future := io_pool().submit(run)] = size
        self._bytes += size
        while self._bytes > max(_UPLOAD_BYTES, size):
            self._await_oldest()
        return future

    def _await_oldest(self) -> None:
        oldest = next(iter(self._running))
        oldest.result()  # a failed one stays, so that nothing after it is ever sealed
        self._bytes -= self._running.pop(oldest)

    def finish(self) -> None:
        """Until all have arrived. Raises the first one's error."""
        while self._running:
            self._await_oldest()

    def wait(self) -> None:
        """Until each has ended, well or badly."""
        wait(self._running)
