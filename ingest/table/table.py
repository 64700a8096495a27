"""One table's part of a lake: its store, its ledger and its folders under `_ingest/`."""

from __future__ import annotations

import io
from contextlib import suppress
from functools import cache
from typing import BinaryIO, cast

import xxhash

from ingest.core.settings import Partitioning
from ingest.errors import ConflictError, NotFoundError
from ingest.storage.base import BlobStore, LakeStore
from ingest.storage.local import LocalStore
from ingest.table.blob_staging import BlobStaging
from ingest.table.delta.log import DeltaLog
from ingest.table.folder_staging import FolderStaging
from ingest.table.ledger.ledger import Ledger
from ingest.table.ledger.records import Output
from ingest.table.partitioning.days import partition_name
from ingest.table.staging import Staging
from ingest.table.templates import INTERNAL

SMALL_OUTPUT_BYTES = 1 << 20


class Table:
    def __init__(self, store: LakeStore, table: str) -> None:
        self.store, self.folder = store, f"{INTERNAL}/{table}"
        self.ledger = Ledger(store, self.folder)
        self.delta = DeltaLog(store, table)

    def staging(self, owner: str) -> Staging:
        @cache
        def partition_by() -> Partitioning:
            with self.ledger.view() as state:
                return cast(Partitioning, state.facts.layout["destination.partition_by"])

        def placing(partition: int | str, number: int) -> str:
            name = partition if isinstance(partition, str) else partition_name(partition, partition_by())
            return self.delta.data_path(partition_by(), name, owner, number)

        root = f"{self.folder}/staging"
        if self.store.is_local:
            return FolderStaging(cast(LocalStore, self.store), root, owner, placing)
        return BlobStaging(cast(BlobStore, self.store), root, owner, placing)

    def fetch_small(self, path: str, output: Output) -> bytes | None:
        """A small output in one request. Its digest shows whether it is the one that the ledger means."""
        if output.size <= SMALL_OUTPUT_BYTES:
            with suppress(NotFoundError, ConflictError):
                data = self.store.read(path, 0, output.size + 1)
                return data if xxhash.xxh3_128_hexdigest(data) == output.digest else None
        return None

    def read_output(self, path: str, output: Output) -> BinaryIO:
        """`open_output`, in one request if it is small."""
        data = self.fetch_small(path, output)
        return io.BytesIO(data) if data else self.open_output(path, output)

    def open_output(self, path: str, output: Output) -> BinaryIO:
        """Exactly that output's bytes, published yet or not.

        It, or a later read, raises `ConflictError` or `NotFoundError` if another worker has got ahead. Catch up with
        the ledger and try again.
        """
        if output.is_delta and (entry := self.store.stat(path)):  # its bytes never change
            return self.store.open(entry)
        with self.ledger.view() as state:
            staged = state.staged(path) if state.outputs.get(path) == output else None
        if staged and self.store.stat(staged[0].path):
            return self.staging("reader").open(staged)
        entry = self.store.stat(path)
        # A path is rewritten only after a commit says so. With no such commit yet, this version is the right one.
        self.ledger.catch_up()
        with self.ledger.view() as state:
            if state.outputs.get(path) != output:
                raise ConflictError(f"{path} has just been replaced.")
        if entry is None:
            raise NotFoundError(f"The output {path} is missing from the lake. `ingest run --reload` writes it again.")
        return self.store.open(entry)
