"""What the Azure and S3 stores have in common."""

from __future__ import annotations

import os
from abc import abstractmethod
from typing import BinaryIO, Self, cast

from ingest.core.paths import has_dots
from ingest.core.startup import tune_transfers
from ingest.core.threads import CORES
from ingest.errors import ConflictError, NotFoundError, StorageError
from ingest.storage.base import ABSENT, ANYTHING, Entry, GoneError, Source, require_copy
from ingest.storage.streams import RangedStream

tune_transfers(CORES)


class RemoteStore(Source):
    page_size = 5000
    largest_write = 5000 << 20

    def __init__(self, container_identity: str, folder: str, threads: int) -> None:
        folder = folder.strip("/")
        self.identity = f"{container_identity}/{folder}".rstrip("/")
        self._prefix = f"{folder}/" if folder else ""
        self._threads = threads

    @abstractmethod
    def _download(self, path: str, start: int, length: int | None, version: str | None) -> bytes: ...

    @abstractmethod
    def _upload(self, path: str, data: bytes | BinaryIO, size: int, expect: str) -> str: ...

    @abstractmethod
    def _copy(self, entry: Entry, target: Self, path: str) -> None:
        """Copy that version to a free name, and wait for the end. Raises `ConflictError` if either does not hold."""

    def read(self, path: str, start: int = 0, length: int | None = None, *, version: str | None = None) -> bytes:
        try:
            return self._download(path, start, 1 if length == 0 else length, version)[:length]
        except NotFoundError as error:
            if version is None:
                raise
            raise GoneError(str(error)) from None

    def open(self, entry: Entry) -> BinaryIO:
        def fetch(start: int, length: int) -> bytes:
            data = self.read(entry.path, start, length, version=entry.version)
            if len(data) != length:
                raise ConflictError(f"{self._shown(entry.path)} changed while it was being read.")
            return data

        return cast(BinaryIO, RangedStream(entry.size, fetch, self._threads))

    def write(self, path: str, data: bytes | BinaryIO, *, expect: str) -> str:
        size = len(data) if isinstance(data, bytes | bytearray | memoryview) else data.seek(0, os.SEEK_END)
        if size > self.largest_write:
            raise StorageError(
                f"Could not write {self._shown(path)}: it has {size >> 20:,} MiB, and one file may have "
                f"{self.largest_write >> 20:,} MiB. Split the source file, or partition it more finely."
            )
        try:
            return plain_etag(self._upload(path, data, size, expect))
        except NotFoundError as error:
            if expect in (ABSENT, ANYTHING):
                raise
            raise ConflictError(str(error)) from None

    def move(self, entry: Entry, target: Self, path: str) -> None:
        if f"{target.identity}/{path}" == self._shown(entry.path):
            raise FileExistsError(self._shown(entry.path))
        try:
            self._copy(entry, target, path)
        except ConflictError:
            require_copy(self, entry, target, path)
        self.delete(entry.path, version=entry.version)

    def _name(self, path: str) -> str:
        """The object's name in its container. Servers and HTTP clients may resolve dots, so those are refused."""
        name = self._prefix + path
        if not path or has_dots(name):
            raise StorageError(f"{path!r} is not a path inside {self.identity}.")
        return name

    def _shown(self, path: str) -> str:
        return f"{self.identity}/{path}"


def plain_etag(etag: str) -> str:
    """Listings give ETags without the quotes that headers have."""
    return etag.strip('"')
