"""The framing of Avro's container files."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

_MAGIC = b"Obj\x01"
_MARKER_BYTES = 16


def header_of(schema: dict[str, Any], codec: bytes) -> bytes:
    text = msgspec.json.encode(schema)
    entries = b"".join(_long(len(item)) + item for item in (b"avro.schema", text, b"avro.codec", codec))
    # The marker is usually random. This one is as unlikely to occur in data, and keeps outputs reproducible.
    return _MAGIC + _long(2) + entries + _long(0) + hashlib.sha256(text).digest()[:_MARKER_BYTES]


def framed(count: int, data: bytes, header: bytes) -> bytes:
    return b"".join([_long(count), _long(len(data)), data, header[-_MARKER_BYTES:]])


def blocks_in(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The row count and the bytes of each block of a container."""
    read_exactly(file, len(_MAGIC))
    while entries := read_long(file):
        for _ in range(2 * entries):
            read_exactly(file, read_long(file))
    read_exactly(file, _MARKER_BYTES)
    while first := file.read(1):
        count = read_long(file, first)
        data = read_exactly(file, read_long(file))
        read_exactly(file, _MARKER_BYTES)
        yield count, data


def _long(count: int) -> bytes:
    """A number that is not negative, as a zigzag varint."""
    rest, encoded = count << 1, bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def read_long(file: BinaryIO, start: bytes = b"") -> int:
    encoded = start or read_exactly(file, 1)
    while encoded[-1] & 0x80:
        encoded += read_exactly(file, 1)
    zigzag = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(encoded))
    return (zigzag >> 1) ^ -(zigzag & 1)


def read_exactly(file: BinaryIO, size: int) -> bytes:
    parts = []
    while size:
        if not (part := file.read(size)):
            raise EOFError("The file ends in the middle of a block.")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
