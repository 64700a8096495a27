"""What a source and a lake must offer. Backends translate their errors to `ingest.errors` and retry passing faults."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, Final, NamedTuple, Protocol, Self

from ingest.core.threads import SMALL_REQUESTS
from ingest.errors import ConflictError, NotFoundError

# What `Store.write` may expect at a path, besides a version.
ABSENT: Final = "<absent>"
ANYTHING: Final = "<anything>"


class GoneError(NotFoundError, ConflictError):
    """A read asked for one version of a file that no longer exists at all."""


class Entry(NamedTuple):
    """One version of one file."""

    path: str  # relative to the store, with `/` between folders
    size: int
    modified: float  # seconds since the epoch
    version: str  # the same text from a listing, `stat` and `write`; changes whenever the content does


class Store(Protocol):
    """A folder and everything below it. Safe to share between threads; opening one makes no request."""

    identity: str
    """The folder's one spelling, without a secret or a closing slash: `az://account/container/path`,
    `s3://bucket/path` or an absolute local path. A file is known as `f"{identity}/{path}"`."""

    width: int = SMALL_REQUESTS
    """How many small operations are worth making side by side."""

    is_local: bool = False
    """Whether it is a folder of this machine, so that `identity` is a path on disk."""

    @abstractmethod
    def list(self, prefix: str = "", *, recursive: bool = True) -> Iterator[Entry]:
        """Files whose path starts with `prefix`, which may end inside a name, in any order; never folders.

        Without `recursive`, only those with no `/` after the prefix. A folder that does not exist is empty; a
        container or bucket that does not exist raises `NotFoundError`.
        """

    @abstractmethod
    def folders(self, prefix: str = "") -> Iterator[str]:
        """The paths of the folders directly inside `prefix`, which is empty or ends in `/`."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """The file's current version, or None."""

    @abstractmethod
    def read(self, path: str, start: int = 0, length: int | None = None, *, version: str | None = None) -> bytes:
        """The stored bytes, in one request. Raises `NotFoundError`, or `ConflictError` if `version` has gone."""

    @abstractmethod
    def open(self, entry: Entry) -> BinaryIO:
        """A seekable stream of exactly that version, in bounded memory, read ahead while reading is sequential.

        Raises `ConflictError`, by the read that reaches the end at the latest, if it could not give that version.
        """

    @abstractmethod
    def write(self, path: str, data: bytes | BinaryIO, *, expect: str) -> str:
        """Store `data` (a stream must be seekable) durably and all at once, and return the new version.

        `expect` is `ABSENT`, `ANYTHING` or a version, else `ConflictError`. If a reply is lost, the retry may meet
        its own first attempt, so a `ConflictError` does not prove that the data there is someone else's.
        """

    @abstractmethod
    def delete(self, path: str, *, version: str | None = None) -> None:
        """Remove the file if it is there. Raises `ConflictError` if it is not `version`."""


class Source(Store, Protocol):
    """Where partners' files arrive."""

    @abstractmethod
    def beside(self, folder: str) -> Self:
        """A source with the same access for `folder`, which starts at the container or bucket, or locally here."""

    @abstractmethod
    def move(self, entry: Entry, target: Self, path: str) -> None:
        """Move exactly that version to `path` in a source from `beside`. Safe to repeat after a crash or in a race.

        Raises `FileExistsError` if `path` holds other bytes, `ConflictError` if the source has changed and
        `NotFoundError` if it has gone.
        """

    def is_being_written(self, entry: Entry) -> bool:
        """True for a local file that some process has open for writing."""
        return False

    def is_settled(self, entry: Entry) -> bool:
        """False for a listed file that may still be growing: on a Data Lake account, one changed minutes ago."""
        return True

    def containers(self) -> Iterator[str]:
        """The containers or buckets of the store's account."""
        return iter(())


class LakeStore(Store, Protocol):
    """Where tables are kept."""

    largest_write: int = 1 << 62
    """The most bytes that one file can have."""

    @abstractmethod
    def begin_log(self, path: str) -> None:
        """Create an empty file that `append` can extend. Nobody else may know of `path` yet."""

    @abstractmethod
    def append(self, path: str, line: bytes) -> int:
        """Add a line of up to 4 MiB, durably and all at once, after all earlier ones, and say where it starts.

        If a reply is lost, the line may be added twice. Raises `NotFoundError` rather than create the file, and
        `ConflictError` if it takes no more lines, as when a tool has copied it.
        """

    @abstractmethod
    def read_log(self, path: str, start: int) -> bytes:
        """What a file that others may be appending to holds from `start` on."""

    def now(self) -> float:
        """The time by the one clock that all of the lake's workers share, as of the last `read_log` or `append`."""
        return time.time()

    @abstractmethod
    def prune(self, folder: str) -> None:
        """Remove `folder`, then its parents below the store's own, as far as they are empty."""

    def prove_encryption(self, path: str) -> None:
        """Raise `EncryptionKeyError` if `path`, written by this store under a customer key, opens without the key."""
        return


class BlobStore(LakeStore, Protocol):
    """A lake on another machine, to which each byte should travel once."""

    @abstractmethod
    def write_part(self, path: str, number: int, data: bytes) -> None:
        """Keep bytes for `join_parts`, out of sight. Deleting the file at `path` drops them."""

    @abstractmethod
    def join_parts(self, path: str, count: int) -> None:
        """Make the parts from 0 to `count - 1` the file's content. Raises `GoneError` if one was dropped."""

    @abstractmethod
    def copy(self, source: str, path: str, *, expect: str) -> bool:
        """As `write`, with bytes that storage takes from `source`, which never changes. False if it would not."""


def require_version(store: Store, entry: Entry) -> None:
    """Raise `NotFoundError` or `ConflictError` unless `entry` is the file's current version."""
    found = store.stat(entry.path)
    if found is None:
        raise NotFoundError(f"{store.identity}/{entry.path} does not exist.")
    if found.version != entry.version:
        raise ConflictError(f"{store.identity}/{entry.path} has changed.")


def require_copy(store: Store, entry: Entry, target: Store, path: str) -> None:
    """Raise what `Source.move` does unless `path` holds the bytes of `entry`, as after a move that was cut short."""
    found = target.stat(path)
    same = False
    if found and found.size == entry.size:
        with suppress(ConflictError), store.open(entry) as original, target.open(found) as copy:
            same = all(original.read(1 << 20) == copy.read(1 << 20) for _ in range(0, entry.size, 1 << 20))
    require_version(store, entry)
    if not same:
        raise FileExistsError(f"{target.identity}/{path}")
