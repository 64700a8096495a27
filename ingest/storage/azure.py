"""A store on Blob Storage or Data Lake Storage. Bytes always go through the Blob API, which both serve."""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache, cached_property, partial
from typing import Any, BinaryIO, Self, TypeVar
from urllib.parse import unquote, urlsplit

from azure.core import MatchConditions
from azure.storage.blob import (
    BlobClient,
    BlobProperties,
    BlobServiceClient,
    ContainerClient,
    CustomerProvidedEncryptionKey,
)

from ingest.core.secrets import remember
from ingest.core.settings import DestinationSettings, SourceSettings
from ingest.errors import (
    AccessError,
    ConfigError,
    ConflictError,
    EncryptionKeyError,
    NotFoundError,
    RefusedError,
    StorageError,
)
from ingest.storage.azure_accounts import AzureAccount, account_at
from ingest.storage.azure_bytes import BlobBytes
from ingest.storage.azure_copying import Copier, url_of
from ingest.storage.azure_errors import (
    BLOB_READER,
    BLOB_WRITER,
    EmptyRangeError,
    MissingContainerError,
    MissingPartError,
    ScopeError,
    call,
)
from ingest.storage.azure_listing import BlobPage, is_folder, list_page
from ingest.storage.azure_transport import client_options
from ingest.storage.base import ABSENT, ANYTHING, BlobStore, Entry, GoneError, require_version
from ingest.storage.locations import Location
from ingest.storage.remote import RemoteStore, plain_etag

T = TypeVar("T")

SETTLING_SECONDS = 300
_CLOCK_NOISE_SECONDS = 3  # a `Date` header is in whole seconds, and takes time to arrive
_COPY_SECONDS = 600
_ANY_SIZE = 1 << 40


@dataclass(frozen=True)
class _Options:
    threads: int = 8
    creates_container: bool = False
    key: CustomerProvidedEncryptionKey | None = field(default=None, repr=False)
    scope: str | None = None


def open_azure(location: Location, access: SourceSettings | DestinationSettings) -> AzureStore:
    account = account_at(location, access.connection, access.sas_token)
    if isinstance(access, SourceSettings):
        options = _Options(threads=access.threads)
    else:
        options = _Options(creates_container=True, key=_customer_key(access, account), scope=access.encryption_scope)
    return AzureStore(_container(account, location.container), location.path, options)


def _customer_key(destination: DestinationSettings, account: AzureAccount) -> CustomerProvidedEncryptionKey | None:
    if destination.encryption_key is None:
        return None
    remember(text := destination.encryption_key.strip())
    key = b""
    with suppress(ValueError):
        key = base64.b64decode(text, validate=True)
    if len(key) != 32:
        raise ConfigError("`encryption_key` must be 32 bytes in Base64. Make one with `openssl rand -base64 32`.")
    if not account.endpoint.lower().startswith("https://"):
        raise ConfigError(f"`encryption_key` needs HTTPS, but the connection leads to {account.endpoint}.")
    return CustomerProvidedEncryptionKey(text, base64.b64encode(hashlib.sha256(key).digest()).decode())


class _Container:
    """The clients of one container, built on first use, and what is known of it."""

    def __init__(self, account: AzureAccount, name: str) -> None:
        self.account, self.name = account, name
        self.hierarchical: bool | None = None
        self.copier = Copier(account, name)
        self.clock_lag = 0.0  # how far this machine's clock is behind the account's

    @cached_property
    def service(self) -> BlobServiceClient:
        options = client_options(self.account)
        return BlobServiceClient(
            self.account.endpoint, max_single_get_size=_ANY_SIZE, max_single_put_size=_ANY_SIZE, **options
        )

    @cached_property
    def client(self) -> ContainerClient:
        return self.service.get_container_client(self.name)

    @cached_property
    def file_system(self) -> Any:
        from azure.storage.filedatalake import FileSystemClient

        endpoint = self.account.endpoint.replace(".blob.", ".dfs.", 1)
        return FileSystemClient(endpoint, self.name, **client_options(self.account))


_container = cache(_Container)


class AzureStore(RemoteStore, BlobStore):
    def __init__(self, container: _Container, folder: str, options: _Options) -> None:
        super().__init__(f"az://{container.account.name}/{container.name}", folder, options.threads)
        self._container, self._options = container, options

    def list(self, prefix: str = "", *, recursive: bool = True) -> Iterator[Entry]:
        for page in self._pages(prefix, recursive):
            for name, size, modified, version in page.files:
                yield Entry(name[len(self._prefix) :], size, modified, version)

    def folders(self, prefix: str = "") -> Iterator[str]:
        names = (name for page in self._pages(prefix, recursive=False) for name in page.folders)
        yield from dict.fromkeys(name[len(self._prefix) :] for name in names if len(name) > len(self._prefix + prefix))

    def containers(self) -> Iterator[str]:
        account = self._container.account
        doing = f"list the containers of {account.name}"
        yield from call(
            account, BLOB_READER, doing, lambda: [c.name for c in self._container.service.list_containers()]
        )

    def stat(self, path: str) -> Entry | None:
        blob = self._properties(path)
        if blob is None or is_folder(blob.metadata) or blob.copy.status == "pending":
            return None
        return Entry(path, blob.size, blob.last_modified.timestamp(), plain_etag(blob.etag))

    def _upload(self, path: str, data: bytes | BinaryIO, size: int, expect: str) -> str:
        put = partial(self._bytes.put, self._name(path), data, size, expect)
        is_new = expect in (ABSENT, ANYTHING)
        return (self._create(path, put) if is_new else self._call(BLOB_WRITER, "write", path, put)).headers["ETag"]

    def _create(self, path: str, put: Callable[[], T]) -> T:
        try:
            return self._call(BLOB_WRITER, "write", path, put)
        except MissingContainerError:
            if not self._options.creates_container:
                raise
        with suppress(ConflictError):  # a file system is created by the same request as a container
            self._call(BLOB_WRITER, "create the container of", path, self._container.client.create_container)
        return self._call(BLOB_WRITER, "write", path, put)

    def write_part(self, path: str, number: int, data: bytes) -> None:
        self._call(BLOB_WRITER, "write", path, partial(self._bytes.put_block, self._name(path), number, data))

    def join_parts(self, path: str, count: int) -> None:
        try:
            self._call(BLOB_WRITER, "write", path, partial(self._bytes.put_block_list, self._name(path), count))
        except MissingPartError as error:
            raise GoneError(str(error)) from None

    def copy(self, source: str, path: str, *, expect: str) -> bool:
        write = partial(self._call, BLOB_WRITER, "write", path)
        options = self._encryption | _expecting(expect)
        return self._container.copier.copy(self._name(source), self._blob(path), options, write, self.now())

    def begin_log(self, path: str) -> None:
        self._create(path, partial(self._blob(path).create_append_blob, **self._encryption))

    def append(self, path: str, line: bytes) -> int:
        try:
            reply = self._call(BLOB_WRITER, "write", path, partial(self._bytes.append, self._name(path), line))
            self._set_clock(reply.headers)
            return int(reply.headers["x-ms-blob-append-offset"])
        except (EncryptionKeyError, ScopeError) as error:
            if self._options.key:
                raise
            raise ConflictError(str(error)) from None  # it was begun under another scope; a new file will tell

    def read_log(self, path: str, start: int) -> bytes:
        return self._download(path, start, None, None, is_log=True)

    def now(self) -> float:
        return time.time() + self._container.clock_lag

    def _set_clock(self, headers: Mapping[str, str]) -> None:
        if date := headers.get("Date"):
            lag = parsedate_to_datetime(date).timestamp() - time.time()
            self._container.clock_lag = lag if abs(lag) > _CLOCK_NOISE_SECONDS else 0

    @cached_property
    def _bytes(self) -> BlobBytes:
        return BlobBytes(self._container.client, self._options.key, self._options.scope)

    @property
    def _encryption(self) -> dict[str, Any]:
        return {"cpk": self._options.key, "encryption_scope": self._options.scope}

    def delete(self, path: str, *, version: str | None = None) -> None:
        delete = partial(self._blob(path).delete_blob, **_expecting(version))
        try:
            self._call(BLOB_WRITER, "delete", path, delete)
        except NotFoundError:
            pass
        except ConflictError:
            if self._properties(path) is not None:  # a condition on a missing blob may fail too
                raise

    def prune(self, folder: str) -> None:
        folder = folder.removesuffix("/")
        # An empty directory does no harm, so nothing that goes wrong here may fail a load.
        with suppress(StorageError):
            while folder and self._is_hierarchical():
                name = self._name(folder)
                # A directory comes first among the names that start with its own, and its content next.
                page = self._page(folder, recursive=True, size=2)
                names = [*page.folders, *(file.path for file in page.files)]
                if any(other.startswith(f"{name}/") for other in names):
                    return
                if name in page.folders:
                    # The SDK's `delete_directory` is always recursive, and would take a file that has just arrived.
                    remove = partial(self._container.file_system.get_file_client(name).delete_file, recursive=False)
                    with suppress(NotFoundError):
                        self._call(BLOB_WRITER, "remove", folder, remove)
                folder = folder.rpartition("/")[0]

    def beside(self, folder: str) -> AzureStore:
        return AzureStore(self._container, folder, self._options)

    def is_settled(self, entry: Entry) -> bool:
        return entry.modified < time.time() - SETTLING_SECONDS or not self._is_hierarchical()

    def prove_encryption(self, path: str) -> None:
        if self._options.key is None:
            return
        try:
            self._call(BLOB_READER, "read", path, self._blob(path).download_blob)
        except EncryptionKeyError:
            return
        raise EncryptionKeyError(
            f"{self._shown(path)} was written with the customer key but can be read without it, so this account "
            "ignores such keys. Use `encryption_scope`, or another account."
        )

    def _download(self, path: str, start: int, length: int | None, version: str | None, is_log: bool = False) -> bytes:
        try:
            reply = self._call(
                BLOB_READER, "read", path, partial(self._bytes.get, self._name(path), start, length, version)
            )
            if is_log:
                self._set_clock(reply.headers)
            return reply.body
        except (ConflictError, EmptyRangeError) as error:
            # A failed condition may also mean that the blob is gone, and an empty range that it is a directory.
            found = self.stat(path)
            if found is None:
                raise NotFoundError(f"{self._shown(path)} does not exist.") from None
            if isinstance(error, ConflictError) or version not in (None, found.version):
                raise ConflictError(f"{self._shown(path)} has changed.") from None
        # Unless it has been written since, there is nothing from `start` on, as in every empty blob.
        return b"" if found.size <= start else self._download(path, start, length, version)

    def _copy(self, entry: Entry, target: Self, path: str) -> None:
        if self._options.key or self._options.scope:  # Copy Blob can carry neither
            require_version(self, entry)
            with self.open(entry) as stream:
                target.write(path, stream, expect=ABSENT)
            return
        account, name = self._container.account, self._name(entry.path)
        copy = partial(
            target._blob(path).start_copy_from_url,
            url_of(account, self._container.name, name, account.sas_token),
            source_etag=f'"{entry.version}"',
            source_match_condition=MatchConditions.IfNotModified,
            **_expecting(ABSENT),
        )
        for _ in range(3):
            with suppress(ConflictError):
                if self._call(BLOB_WRITER, "move", entry.path, copy)["copy_status"] == "success":
                    return
            found = target._after_copying(path)
            is_ours = found and unquote(urlsplit(found.copy.source or "").path).endswith(f"/{name}")
            if not (found and is_ours and found.copy.status in ("failed", "aborted")):
                raise ConflictError(f"{target._shown(path)} has to be compared with its source.")
            target.delete(path, version=plain_etag(found.etag))  # a failed copy leaves an empty blob
        raise StorageError(f"Could not move {self._shown(entry.path)}: Azure's copy failed three times.")

    def _after_copying(self, path: str) -> BlobProperties | None:
        deadline, delay = time.monotonic() + _COPY_SECONDS, 0.05
        while (blob := self._properties(path)) and blob.copy.status == "pending":
            if time.monotonic() > deadline:
                raise StorageError(f"Azure is still copying to {self._shown(path)}. The next run completes the move.")
            time.sleep(delay)
            delay = min(delay * 2, 5)
        return blob

    def _properties(self, path: str) -> BlobProperties | None:
        properties = partial(self._blob(path).get_blob_properties, cpk=self._options.key)
        with suppress(NotFoundError):
            return self._call(BLOB_READER, "read", path, properties)
        return None

    def _pages(self, prefix: str, recursive: bool) -> Iterator[BlobPage]:
        try:
            page = self._page(prefix, recursive, self.page_size)
        except RefusedError:
            # A Data Lake account refuses a prefix that passes through a file, where other stores find nothing.
            folders = (self._prefix + prefix).split("/")[:-1]
            root = self.beside("")
            if not any(root.stat("/".join(folders[: depth + 1])) for depth in range(len(folders))):
                raise
            return
        yield page
        while page.next_marker:
            yield (page := self._page(prefix, recursive, self.page_size, page.next_marker))

    def _page(self, prefix: str, recursive: bool, size: int, marker: str | None = None) -> BlobPage:
        fetch = partial(list_page, self._container.client, self._prefix + prefix, recursive, size, marker)
        page = self._call(BLOB_READER, "list", prefix, fetch)
        if page.hierarchical:
            self._container.hierarchical = True
        return page

    def _is_hierarchical(self) -> bool:
        container = self._container
        if container.hierarchical is None:
            try:
                answer = self._call(BLOB_READER, "look up", "", container.client.get_account_information)
                container.hierarchical = bool(answer.get("is_hns_enabled"))
            except (AccessError, RefusedError):
                container.hierarchical = False  # a narrow credential may not ask; listings still tell
        return container.hierarchical

    def _blob(self, path: str) -> BlobClient:
        return self._container.client.get_blob_client(self._name(path))

    def _call(self, role: str, verb: str, path: str, attempt: Callable[[], T]) -> T:
        return call(self._container.account, role, f"{verb} {self._shown(path)}", attempt)


def _expecting(expect: str | None) -> dict[str, Any]:
    if expect in (None, ANYTHING):
        return {}
    if expect == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": f'"{expect}"', "match_condition": MatchConditions.IfNotModified}
