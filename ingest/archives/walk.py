"""Walks through the layers of a source file to the files inside."""

from __future__ import annotations

import io
import posixpath
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import BinaryIO, NamedTuple, cast

from ingest.archives import limits
from ingest.archives.compression import decompressed
from ingest.archives.kinds import COMPRESSED, UNSUPPORTED, is_document, kind_of
from ingest.archives.limits import MIB, UNPACK_FIRST, Budget
from ingest.archives.pgp_packets import PgpKeys
from ingest.archives.streams import ByteStream, reading_at
from ingest.errors import ContentError

HEAD_BYTES = 1 << 16
_NAMES_SHOWN = 10
_DEBRIS = re.compile(
    r"(^|/)(__MACOSX/|(\.DS_Store|Thumbs\.db|desktop\.ini|(\._|~\$|\.~lock\.)[^/]*)$)", flags=re.IGNORECASE
)
_COMPRESSED_ENDING = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_PGP_ENDING = re.compile(r"\.(gpg|pgp|asc)$", re.IGNORECASE)
_ARCHIVE_ENDING = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tzst|gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_NO_KEYS = PgpKeys()


class Member:
    """One file to read. It is valid until the next member is asked for."""

    def __init__(self, name: str, stream: ByteStream, whole: BinaryIO | None = None) -> None:
        self.name = name
        """The path inside the archive. Empty for the source file itself, compressed or not."""
        self.stream = cast(BinaryIO, stream)
        self.head = stream.ahead(HEAD_BYTES)
        """The first bytes, which `stream` still holds."""
        self._stream, self._whole = stream, whole

    @classmethod
    def of(cls, name: str, content: bytes) -> Member:
        return cls(name, ByteStream.of(iter([content])))

    def content(self, limit_bytes: int) -> bytes | None:
        """All of it, if it has fewer bytes than that. They stay unread."""
        data = self.head if len(self.head) < HEAD_BYTES else self._stream.ahead(limit_bytes)
        return data if len(data) < limit_bytes else None

    def seekable(self, limit_bytes: int) -> BinaryIO:
        """The content from its start. Call it before reading `stream`, since what was unpacked goes into memory."""
        if self._whole is None:
            if self._stream.tell():
                raise RuntimeError("The member's stream has already been read from")
            content = self._stream.buffered(limit_bytes)
            if content is None:
                raise ContentError(
                    f"This format has to be unpacked into memory, and is over the limit of {limit_bytes // MIB:,} MiB",
                    remedy="Send the file without compressing it.",
                    member=self.name,
                )
            self._whole, self.stream = io.BytesIO(content), io.BytesIO(content)
        self._whole.seek(0)
        return self._whole


def members(
    source: BinaryIO, name: str, *, pattern: str | None, password: str | None, pgp: PgpKeys = _NO_KEYS
) -> Generator[Member]:
    """Yield the files in `source`, or itself if it is no archive. The archive is intact only if this runs to its end.

    Formats are told by content, never by `name`. `source` must be seekable, and stays open.
    """
    stream = ByteStream(reading_at(source, 0))
    if not kind_of(stream.ahead(HEAD_BYTES)):
        yield Member("", stream, source)
        return
    walk = _Walk(pattern, password, pgp, Budget(source.seek(0, io.SEEK_END)))
    yield from walk.descend(stream, _Place(), source)
    walk.require_match()


class _Place(NamedTuple):
    path: str = ""
    name: str = ""  # the path, made unique
    depth: int = 0
    held_bytes: int = 0  # of the enclosing zips that are in memory
    decrypted: str | None = None  # the path of the innermost OpenPGP message around it


def _could_hold_files(path: str) -> bool:
    return bool(_ARCHIVE_ENDING.search(_PGP_ENDING.sub("", path)))


class _Walk:
    def __init__(self, pattern: str | None, password: str | None, pgp: PgpKeys, budget: Budget) -> None:
        self._pattern = re.compile(pattern) if pattern else None
        self._password, self._pgp_keys, self._budget = password, pgp, budget
        self._uses: dict[str, int] = {}
        self._passed_over: list[str] = []
        self._matched = False

    def descend(self, stream: ByteStream, place: _Place, whole: BinaryIO | None = None) -> Iterator[Member]:
        kind = kind_of(stream.ahead(HEAD_BYTES))
        if kind == "zip":
            yield from self._zip(stream, place, whole)
        elif kind == "tar":
            yield from self._tar(stream, self._deeper(place))
        elif kind == "pgp":
            yield from self._pgp(stream, place)
        elif kind in COMPRESSED:
            yield from self.descend(decompressed(kind, stream, place.name, self._budget), self._deeper(place))
        elif self._takes(place):
            if kind in UNSUPPORTED:
                raise ContentError(
                    f"The {kind} format is not supported",
                    remedy="Send zip, tar, gzip, bzip2, xz or zstd.",
                    member=place.name,
                )
            yield Member(place.name, stream)
        if whole is None:
            stream.drain()

    def require_match(self) -> None:
        if self._pattern and not self._matched:
            names = self._passed_over[:_NAMES_SHOWN] + ["…"] * (len(self._passed_over) > _NAMES_SHOWN)
            raise ContentError(
                f"No member matches source.archive_pattern. The archive holds {', '.join(names) or 'no files'}",
                remedy="The pattern must match a whole name, or a whole path if it holds a /.",
            )

    def _zip(self, stream: ByteStream, place: _Place, whole: BinaryIO | None) -> Iterator[Member]:
        from ingest.archives.zip_directory import read_directory
        from ingest.archives.zip_entry import LockedError, open_entry

        if whole is None:  # a zip's directory is at its end
            content = stream.buffered(limits.MAX_NESTED_ZIP_BYTES - place.held_bytes)
            if content is None:
                raise ContentError(
                    f"A zip inside another archive is over the limit of {limits.MAX_NESTED_ZIP_BYTES // MIB} MiB",
                    remedy=UNPACK_FIRST,
                    member=place.name,
                )
            whole, place = io.BytesIO(content), place._replace(held_bytes=place.held_bytes + len(content))
        entries = read_directory(whole, place.name, self._budget)
        if is_document(entry.name for entry in entries):
            if self._takes(place):
                yield Member(place.name, ByteStream(reading_at(whole, 0)), whole)
            return
        place = self._deeper(place)
        self._budget.expect(sum(entry.size for entry in entries))
        for entry in entries:
            if not entry.is_file or _DEBRIS.search(entry.name):
                continue
            inner = self._inside(place, entry.name)
            try:
                opened = open_entry(whole, entry, inner.name, self._password, self._budget)
            except LockedError:
                if _could_hold_files(entry.name) or self._takes(inner._replace(decrypted=inner.path)):
                    raise
                continue
            yield from self.descend(opened, inner)

    def _tar(self, stream: ByteStream, place: _Place) -> Iterator[Member]:
        from ingest.archives.tar import tar_files

        for path, content in tar_files(stream, place.name, self._budget):
            if _DEBRIS.search(path):
                continue
            inner = self._inside(place, path)
            if content is not None:
                yield from self.descend(content, inner)
            elif self._takes(inner):
                raise ContentError(
                    "The tar member is a hard link or a sparse file, not a plain file",
                    remedy="Pack with --hard-dereference and no --sparse, or leave it out of source.archive_pattern.",
                    member=inner.name,
                )

    def _pgp(self, stream: ByteStream, place: _Place) -> Iterator[Member]:
        from ingest.archives.pgp import decrypted

        inner = self._deeper(place)._replace(decrypted=place.path)
        if any(self._pgp_keys) or _could_hold_files(place.path) or self._takes(inner):
            is_protected = place.decrypted is not None
            pieces = decrypted(stream, place.name, self._pgp_keys, self._budget, is_protected=is_protected)
            with closing(pieces):
                yield from self.descend(ByteStream.of(pieces), inner)

    def _deeper(self, place: _Place) -> _Place:
        if place.depth >= limits.MAX_DEPTH:
            raise ContentError(
                f"Archives are nested more than {limits.MAX_DEPTH} deep, which is the limit",
                remedy=UNPACK_FIRST,
                member=place.name,
            )
        return place._replace(depth=place.depth + 1)

    def _inside(self, place: _Place, path: str) -> _Place:
        path = "/".join(part for part in path.split("/") if part not in ("", ".")) or "-"
        if len(place.name) + len(path) > limits.MAX_PATH_CHARACTERS:
            raise ContentError(
                f"A member's path has more than {limits.MAX_PATH_CHARACTERS:,} characters, which is the limit",
                remedy=UNPACK_FIRST,
                member=place.name,
            )
        first = name = posixpath.join(place.name, path)
        stem, extension = posixpath.splitext(first)
        while name in self._uses:
            self._uses[first] += 1
            name = f"{stem} ({self._uses[first]}){extension}"
        self._uses[name] = 1
        return place._replace(path=posixpath.join(place.path, path), name=name)

    def _takes(self, place: _Place) -> bool:
        if self._pattern and place.path:
            text = place.path if "/" in self._pattern.pattern else posixpath.basename(place.path)
            while not self._pattern.fullmatch(text):
                text, shortened = _COMPRESSED_ENDING.subn("", text)
                if not shortened and place.decrypted == place.path:  # else `a.csv.asc` could be a signature
                    text, shortened = _PGP_ENDING.subn("", text)
                if not shortened:
                    self._passed_over.append(place.path)
                    return False
        self._matched = True
        return True
