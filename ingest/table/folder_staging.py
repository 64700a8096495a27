"""Staging in a lake that is a local folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ingest.errors import StorageError
from ingest.storage.base import ANYTHING
from ingest.storage.flushing import begin_flushing, flush
from ingest.storage.local import LocalStore
from ingest.table.ledger.records import ClaimRecord, Extent
from ingest.table.locks import lock_folder, probing
from ingest.table.staging import Draft, PlacedFile, Placing, Staging


class FolderStaging(Staging):
    """A file for each draft, published by renaming. The owner holds a lock on its folder, which dies with it."""

    needs_renewal = False

    def __init__(self, store: LocalStore, root: str, owner: str, placing: Placing) -> None:
        super().__init__(store, root, owner, placing)
        self._local, self._folder = store, store.full_path(f"{root}/{owner}")
        self._lock: int | None = None

    def begin(self) -> None:
        self._lock = lock_folder(self._folder)

    def end(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def keep(self, draft: Draft, data: bytes | memoryview) -> None:
        with self._writing(), open(f"{self._folder}/{draft.number}", "ab") as file:
            length = file.write(data)
            begin_flushing(file.fileno(), draft.size - length, length)
        draft.extents[:] = [Extent(f"{self.root}/{self.owner}/{draft.number}", 0, draft.size)]

    def discard(self, draft: Draft) -> None:
        for file in (draft, *draft.files):
            with suppress(OSError):
                os.unlink(f"{self._folder}/{file.number}")

    def seal(self, drafts: Iterable[Draft]) -> None:
        files = [file for draft in drafts for file in (draft, *draft.files) if file.extents]
        if files:
            with self._writing():
                flush([*(f"{self._folder}/{file.number}" for file in files), self._folder])
        for file in files:
            if isinstance(file, PlacedFile):
                self.placed.append(file.path)
                self.publish(file.extents, file.path, ANYTHING)

    def publish(self, extents: Sequence[Extent], path: str, expect: str) -> None:
        self._local.rename(extents[0].path, path, expect=expect)

    def clear(self) -> None:
        with probing(self._folder) as is_free:
            if is_free or self._lock is not None:
                shutil.rmtree(self._folder, ignore_errors=True)

    def owners(self) -> set[str]:
        return {folder.rpartition("/")[2] for folder in self.store.folders(f"{self.root}/")}

    def is_alive(self, claim: ClaimRecord | None) -> bool:
        with probing(self._folder) as is_free:
            return not is_free

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Could not write in {self._folder}: {error.strerror}.") from error
