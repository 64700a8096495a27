"""Joins small CSV texts under their common header, and tells which of them may be read that way.

Finding the table and planning its types costs far more than parsing a few hundred rows. So files, or the members of
an archive, are read as one, and the rows are shared out again to each *piece* in which nothing needed judging.
"""

from __future__ import annotations

import io
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import pyarrow as pa

from ingest.archives import members
from ingest.archives.kinds import kind_of
from ingest.archives.walk import HEAD_BYTES
from ingest.core.settings import StreamSettings
from ingest.errors import ContentError
from ingest.formats.decoding import line_ends
from ingest.formats.grids import FIGURE
from ingest.reading.columns.converter import Converter
from ingest.reading.tables.plainness import plain_pieces
from ingest.schema.accounts import Part, SetAside
from ingest.schema.model import Schema, by_key
from ingest.schema.spelling import kinds_of


class JoinedText(NamedTuple):
    data: bytes
    counts: list[int]  # of each piece's lines below the header

    def plain_pieces(self, part: Part, converter: Converter) -> list[bool]:
        """Which pieces would give the same rows by themselves, after a reading that kept its cells."""
        # A line that is empty, skipped or part of a longer row would leave fewer rows than lines.
        if part.rows_written != sum(self.counts) or not _is_read_alike(part.detected, _first_line(self.data)):
            return [False] * len(self.counts)
        settled = by_key(column for column in converter.known if not column.unsettled)
        return plain_pieces(converter.written or [], self.counts, settled)


class JoinedRows:
    """The sink for a joined text."""

    def __init__(self) -> None:
        self.tables: list[pa.Table] = []

    def begin(self, schema: Schema) -> None:
        self.tables = []

    def prepare(self, rows: pa.Table, origin: str) -> object:
        return rows

    def write(self, prepared: object) -> None:
        self.tables.append(prepared)

    def reject(self, rows: list[SetAside]) -> None:
        raise ContentError("a row that is set aside needs the line in its own file")

    skip = reject


def may_join(settings: StreamSettings) -> bool:
    parse = settings.parse
    counts_lines = parse.row_offset or parse.footer_rows or settings.checks.row_count
    return parse.header is not False and not (settings.transform or parse.payload or counts_lines)


def text_of(data: bytes, size: int) -> bytes:
    """A file's content, which has at most that size once it is decompressed. Empty if it needs a reading of its own."""
    if not kind_of(data[:HEAD_BYTES]):
        return data
    with suppress(ContentError), closing(members(io.BytesIO(data), "", pattern=None, password=None)) as found:
        member = next(found, None)
        if member and not member.name and (content := member.content(size + 1)) and not next(found, None):
            return content
    return b""


def likeness(name: str, content: bytes) -> tuple[str, bytes] | None:
    """Equal for pieces that may be joined. None for one that is better read by itself."""
    header = _first_line(content)
    is_odd = not 0 < len(header) < len(content) or 0 in content or b"\\" in content or b"\r" in header[:-2]
    return None if is_odd else (posixpath.splitext(name.removesuffix(".gz"))[1], header)


def join(contents: Sequence[bytes]) -> JoinedText:
    """They have one `likeness`."""
    header = _first_line(contents[0])
    ended = [content if content.endswith(b"\n") else content + b"\n" for content in contents]
    data = b"".join([header, *(memoryview(content)[len(header) :] for content in ended)])
    return JoinedText(data, [line_ends(content, len(content)) - 1 for content in ended])


def _first_line(content: bytes) -> bytes:
    return content[: content.find(b"\n") + 1]


def _is_read_alike(detected: Mapping[str, object], header: bytes) -> bool:
    """Padding and apostrophes are taken up only if the header shows them. Its figures are names only by the rows."""
    delimiter = detected.get("parse.delimiter")
    if not isinstance(delimiter, str) or not str(detected["parse.encoding"]).startswith("utf-8"):
        return False
    names = header.decode("utf-8-sig").split(delimiter)
    is_usual = detected["parse.quote_char"] == '"' and not header.startswith(b"'")
    return is_usual and not any(name[:1] == " " or kinds_of(name.strip('"\r\n')) & FIGURE for name in names)
