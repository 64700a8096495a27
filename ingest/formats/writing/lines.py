"""What CSV and JSON share: a file of lines, plain or gzipped."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from ingest.formats import ByteSink, Form
from ingest.formats.writing.tables import is_constant, pieces, plain_values
from ingest.formats.writing.text import characters

PIECE_BYTES = 4 << 20
_FEWEST_ROWS_TO_SHORTEN = 500
_GZIP_LEVEL = 2
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name and no time
_LAST_DEFLATE_BLOCK = b"\x03\x00"


class LineEncoder:
    """`render` turns columns into one text for each row, line break included. A single value stands for all rows."""

    def __init__(
        self, form: Form, out: ByteSink, render: Callable[[list[pa.Array]], pa.Array], header: str = ""
    ) -> None:
        self._gzip = _GzipMember(out) if form.gzipped else None
        self._out, self._render = self._gzip or out, render
        if header:
            self._out.write(header.encode())

    def write(self, table: pa.Table) -> None:
        for piece in pieces(table, PIECE_BYTES):
            self._out.write(characters(self._render(_columns(piece))).data)

    def close(self) -> None:
        if self._gzip:
            self._gzip.finish()


def _columns(table: pa.Table) -> list[pa.Array]:
    """One that has the same value throughout is cut down to it, to be spelt once. Another keeps the number of rows."""
    is_short = [len(table) >= _FEWEST_ROWS_TO_SHORTEN and is_constant(column) for column in table.columns]
    is_short[0] &= not all(is_short)
    return [plain_values(one[:1] if short else one) for one, short in zip(table.columns, is_short, strict=True)]


class _GzipMember:
    """A single member, since some readers stop after the first, made without keeping a compressor between writes."""

    def __init__(self, out: ByteSink) -> None:
        self._out, self._checksum, self._size = out, 0, 0
        out.write(_GZIP_HEADER)

    def write(self, data: bytes | memoryview, /) -> None:
        compressor = isal_zlib.compressobj(_GZIP_LEVEL, wbits=-15)
        # A full flush ends on a byte and leaves the stream open, so the next compressor's blocks can follow.
        self._out.write(compressor.compress(data) + compressor.flush(isal_zlib.Z_FULL_FLUSH))
        self._checksum = isal_zlib.crc32(data, self._checksum)
        self._size += len(data)

    def finish(self) -> None:
        self._out.write(_LAST_DEFLATE_BLOCK + struct.pack("<II", self._checksum, self._size % 2**32))


def blocks(form: Form, source: BinaryIO, quote: bytes | None = None) -> Iterator[bytes]:
    """Cut a file into runs of whole rows. A line break between a pair of `quote` does not end a row."""
    if form.gzipped:
        source = cast(BinaryIO, igzip.IGzipFile(fileobj=source, mode="rb"))  # type: ignore[no-untyped-call]
    held: list[bytes] = []
    quotes = 0
    while data := source.read(PIECE_BYTES):
        quotes += data.count(quote) if quote else 0
        end, quotes_before = len(data), quotes
        while (cut := data.rfind(b"\n", 0, end)) >= 0:
            quotes_before -= data.count(quote, cut, end) if quote else 0
            if quotes_before % 2 == 0:
                yield b"".join([*held, data[: cut + 1]])
                held, data = [], data[cut + 1 :]
                break
            end = cut
        held.append(data)
    if any(held):
        raise EOFError("The file ends in the middle of a row.")
