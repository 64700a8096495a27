"""Reads Avro container files, a batch at a time."""

from __future__ import annotations

import io
import lzma
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, BinaryIO, TypeAlias

import fastavro
import pyarrow as pa
from isal import isal_zlib

from ingest.errors import ContentError, IngestError
from ingest.formats.avro.flat import FlatRecords
from ingest.formats.avro.moments import claiming_moments
from ingest.formats.inputs import Input
from ingest.formats.limits import BLOCK_BYTES, BLOCK_CELLS, MAX_BUFFERED_BYTES, MIB, check_depth, depth_of
from ingest.formats.python_values import cell_makers
from ingest.formats.records import RecordBlock, RecordReader
from ingest.schema.ranges import raw_json

_RECORD_BYTES = 1024  # roughly, as Python objects
_SYNC_BYTES = 16
_MOST_BLOCKS = 20_000
_FLAT_BYTES = MIB  # that fastavro reads while Polars is imported


def read(given: Input) -> Iterator[AvroReader]:
    yield AvroReader(given)


Batch: TypeAlias = list[dict[str, Any]] | pa.Table


class AvroReader(RecordReader[Batch]):
    _flat: FlatRecords | None = None

    def blocks(self) -> Iterator[Batch]:
        with _refusing_damage():
            source = _Bounded(self.given.member.stream)
            source.ahead = io.BytesIO(claiming_moments(source))
            container = fastavro.block_reader(source)  # type: ignore[arg-type]
            source.codec = container.codec
            if _takes_no_bytes(container.writer_schema, set()):
                raise _weightless()
            self._flat, rows = FlatRecords.of(container.writer_schema), max(self.given.block_bytes // _RECORD_BYTES, 1)
            for run in _runs(container, source):
                stored = self._decoded(run)
                if stored is None:
                    yield from _batches(run, rows)
                else:
                    step = max(min(BLOCK_CELLS // 4 // stored.num_columns, rows * 16), 1)
                    yield from (stored[start : start + step] for start in range(0, len(stored), step))

    def _decoded(self, run: list[Any]) -> pa.Table | None:
        if not self._flat:
            return None
        parts = [block.bytes_.getvalue() for block in run]
        is_worthwhile = _FLAT_BYTES <= sum(map(len, parts)) <= 4 * BLOCK_BYTES
        return self._flat.decode([block.num_records for block in run], parts) if is_worthwhile else None

    def parse(self, block: Batch) -> RecordBlock:
        if self._flat and isinstance(block, pa.Table):
            with _refusing_damage():
                return self._flat.records(block)
        if not self._flat:
            check_depth(depth_of(block))
        return RecordBlock(cell_makers(block), len(block), None, text_of=lambda row: raw_json(block[row]))


class _Bounded(io.RawIOBase):
    """Measures each block before fastavro unpacks it whole. A damaged length must not become an allocation."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.codec, self.unpacked = "null", 0
        self.ahead = io.BytesIO()  # read before the stream

    def read(self, size: int = -1) -> bytes:
        if header := self.ahead.read(size):
            return header
        data = self._stream.read(size) if 0 <= size <= MAX_BUFFERED_BYTES else None
        # All that is read between blocks is shorter.
        unpacked = _unpacked_size(data, self.codec) if data and size > _SYNC_BYTES else 0
        if data is None or unpacked > MAX_BUFFERED_BYTES:
            raise ValueError(f"a block is larger than the limit of {MAX_BUFFERED_BYTES // MIB} MiB")
        self.unpacked += unpacked
        return data

    def tell(self) -> int:
        """fastavro notes where each block lies, which nothing here needs."""
        return 0


def _unpacked_size(block: bytes, codec: str) -> int:
    """Counted up to the limit. Codecs that are not named here cannot expand much."""
    if codec == "deflate":
        inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
        size = len(inflater.decompress(block, MIB))
        while size <= MAX_BUFFERED_BYTES and not inflater.eof:
            if not (piece := inflater.decompress(inflater.unconsumed_tail, 16 * MIB)):
                break
            size += len(piece)
        return size
    if codec not in ("bzip2", "xz", "zstandard"):
        return len(block)
    packed, size = io.BytesIO(block), 0
    name = "bz2" if codec == "bzip2" else "zstd"
    with lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, name) as stream:
        while size <= MAX_BUFFERED_BYTES and (piece := stream.read(MIB)):
            size += len(piece)
    return size


def _takes_no_bytes(schema: Any, weightless: set[str]) -> bool:
    """Refuses a list of such values, since a few bytes could announce billions of them."""
    if isinstance(schema, str):
        return schema == "null" or schema in weightless
    kind = "union" if isinstance(schema, list) else schema["type"]
    if kind == "record":
        is_empty = [_takes_no_bytes(field["type"], weightless) for field in schema["fields"]].count(False) == 0
    elif kind in ("union", "map", "array"):
        inner = schema if kind == "union" else [schema["items" if kind == "array" else "values"]]
        if [_takes_no_bytes(one, weightless) for one in inner] == [True] and kind == "array":
            raise _weightless()
        return False
    else:
        is_empty = schema["size"] == 0 if kind == "fixed" else _takes_no_bytes(kind, weightless)
    if is_empty and "name" in schema:
        weightless.add(schema["name"])
    return is_empty


def _weightless() -> ContentError:
    return ContentError(
        "the Avro schema has rows or list items that can only be null, of which there could be any number",
        remedy="Give them a type where the file is written.",
    )


def _runs(container: Iterable[Any], source: _Bounded) -> Iterator[list[Any]]:
    """The container's blocks, a few megabytes at a time."""
    run = []
    for block in container:
        run.append(block)
        if source.unpacked > BLOCK_BYTES or len(run) >= _MOST_BLOCKS:
            yield run
            run, source.unpacked = [], 0
    if run:
        yield run


def _batches(run: list[Any], rows: int) -> Iterator[list[dict[str, Any]]]:
    records = (record if isinstance(record, dict) else {"value": record} for record in chain.from_iterable(run))
    while batch := list(islice(records, rows)):
        yield batch


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except IngestError:
        raise
    except Exception as error:  # fastavro lets its decoders' errors through, whatever they are
        if isinstance(error, OSError) and error.errno:
            raise
        raise ContentError("the Avro file cannot be read", value=str(error), remedy="Send it again.") from error
