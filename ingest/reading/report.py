"""Counts what becomes of every row of one member or sheet."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from tempfile import SpooledTemporaryFile

import msgspec
from msgspec import Struct, field

from ingest.core.notices import Notice
from ingest.errors import ContentError
from ingest.formats.limits import MIB
from ingest.schema import evidence as kind
from ingest.schema.accounts import Part, SetAside
from ingest.schema.spelling import kinds_of

COUNT_LINE = "checks.row_count"
LISTED_ROWS = 20
LISTED_CHARACTERS = 300
_BETWEEN_CELLS = re.compile(r'[,;\t|"{}\[\]]:?')


class SkippedRows:
    """Holds a pass's skipped rows until it is known that the pass counts.

    If they are many, they wait on disk under a key that only this object has, since the source may be encrypted.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._key, self._recent, self._sizes = os.urandom(32), bytearray(), list[int]()

    def add(self, row: SetAside) -> None:
        self._recent += msgspec.json.encode(row) + b"\n"
        if len(self._recent) > MIB:
            self._sizes.append(self._file.write(self._toggled(self._recent, len(self._sizes))))
            self._recent.clear()

    def batches(self) -> Iterator[list[SetAside]]:
        self._file.seek(0)
        stored = (self._toggled(self._file.read(size), number) for number, size in enumerate(self._sizes))
        for lines in filter(None, chain(stored, [bytes(self._recent)])):
            yield msgspec.json.Decoder(SetAside).decode_lines(lines)

    def _toggled(self, data: bytes | bytearray, number: int) -> bytes:
        """In counter mode, encrypting and decrypting are the same."""
        from Crypto.Cipher import AES

        return AES.new(self._key, AES.MODE_CTR, nonce=number.to_bytes(8)).encrypt(data)


class PartReport(Struct):
    origin: str
    member: str | None
    kept: SkippedRows | None = None
    written: int = 0
    rejected: int = 0
    skipped: int = 0
    listed: list[SetAside] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    detected: dict[str, object] = field(default_factory=dict)
    stated: tuple[int, ...] = ()
    counted: int = 0
    _with_figures: int = 0
    _first_with_figures: str = ""

    def skip(self, line: int, text: str, reason: str, cells: Sequence[str] | None = None) -> None:
        self.skipped += 1
        if self.kept:
            self.kept.add(SetAside(self.origin, line, text, reason))
        if len(self.listed) < LISTED_ROWS:
            self.listed.append(SetAside(self.origin, line, text[:LISTED_CHARACTERS], reason))
        if reason not in ("repeated header", COUNT_LINE) and any(
            kinds_of(cell) & kind.NUMBER for cell in cells or _BETWEEN_CELLS.split(text)
        ):
            self._with_figures += 1
            self._first_with_figures = (
                self._first_with_figures or f"line {line} ({reason}): {text[:LISTED_CHARACTERS]!r}"
            )

    def notice_skipped_figures(self) -> None:
        if count := self._with_figures:
            rows = f"{count:,} skipped rows hold figures. The first is" if count > 1 else "A skipped row holds figures:"
            self.notice(Notice("skipped_figures", f"{rows} {self._first_with_figures}."))

    def notice(self, notice: str) -> None:
        text = f"{self.member}: {notice}" if self.member else notice
        self.notices.append(Notice(notice.kind, text) if isinstance(notice, Notice) else text)

    def part(self) -> Part:
        read = self.written + self.rejected + self.skipped
        return Part(
            self.origin, read, self.written, self.rejected, self.skipped, self.detected, self.stated, self.counted
        )


@contextmanager
def blaming(member: str | None) -> Iterator[None]:
    """Name the member or sheet in an error that names none."""
    try:
        yield
    except ContentError as error:
        error.member = error.member or member or None
        raise
