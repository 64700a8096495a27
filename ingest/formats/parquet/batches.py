"""Reads a Parquet file in batches, in memory that neither its width nor the place of its long texts can swell."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate, chain

import pyarrow as pa
import pyarrow.parquet as pq

from ingest.formats.limits import BLOCK_CELLS, MIB, WIDE_COLUMNS, leaf_count

_MOST_ROWS = 65_536
_PAGE_BYTES = 5 * MIB // 2  # that Arrow holds for a column: its dictionary, and a page both packed and unpacked
MOST_PAGE_BYTES = 256 * MIB
LONG_CHUNK_BYTES = 96 * MIB  # of text, all of which could lie in a few rows
CAUTIOUS_ROWS = 256
_STEP_BYTES = 8192  # that take longer to load than one more batch of one column does


def batches_of(file: pq.ParquetFile, block_bytes: int) -> Iterator[pa.RecordBatch]:
    block_bytes *= 2 if file.metadata.num_columns > WIDE_COLUMNS else 1
    groups = (_group_batches(file, place, block_bytes) for place in range(file.num_row_groups))
    return _gathered(chain.from_iterable(groups), block_bytes)


def _group_batches(file: pq.ParquetFile, place: int, block_bytes: int) -> Iterator[pa.RecordBatch]:
    group = file.metadata.row_group(place)
    chunks = [group.column(column) for column in range(group.num_columns)]
    cells = sum(chunk.num_values for chunk in chunks)
    share = min(block_bytes / max(group.total_byte_size, 1), BLOCK_CELLS / 4 / max(cells, 1))
    rows = min(max(int(share * group.num_rows), 1), _MOST_ROWS)
    is_uneven = any(c.physical_type == "BYTE_ARRAY" and c.total_uncompressed_size > LONG_CHUNK_BYTES for c in chunks)
    affordable = group.num_rows * len(chunks) * _STEP_BYTES // max(group.total_byte_size, 1) + 1
    step = min(rows, CAUTIOUS_ROWS, affordable) if is_uneven else rows
    pages = [min(2 * chunk.total_uncompressed_size, _PAGE_BYTES) for chunk in chunks]
    if sum(pages) > MOST_PAGE_BYTES:
        return _through_disk(file, place, step, _bands(file.schema_arrow, pages))
    batches: Iterator[pa.RecordBatch] = file.reader.iter_batches(step, [place], use_threads=False)
    return batches


def _gathered(batches: Iterator[pa.RecordBatch], block_bytes: int) -> Iterator[pa.RecordBatch]:
    """Joins small batches, as each has a cost of its own."""
    held, count, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        own = batch.get_total_buffer_size()
        if held and (count + len(batch) > _MOST_ROWS or size + own > block_bytes):
            yield _joined(held)
            held, count, size = [], 0, 0
        held.append(batch)
        count, size = count + len(batch), size + own
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def _bands(schema: pa.Schema, pages: Sequence[int]) -> list[range]:
    """Neighbouring physical columns that can be read together. A nested column stays in one band."""
    bands, start = [], 0
    for end in accumulate(map(leaf_count, schema.types)):
        if end == len(pages) or sum(pages[start:end]) >= MOST_PAGE_BYTES // 4:
            bands.append(range(start, end))
            start = end
    return bands


def _through_disk(file: pq.ParquetFile, place: int, rows: int, bands: list[range]) -> Iterator[pa.RecordBatch]:
    """Each band waits on disk until the rows can be put together."""
    from ingest.core.scratch import ScratchFile

    with closing(ScratchFile()) as disk:

        def put(batch: pa.RecordBatch) -> tuple[int, int]:
            buffer = pa.BufferOutputStream()
            with pa.ipc.new_stream(buffer, batch.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
                writer.write_batch(batch)
            try:
                return disk.put(memoryview(buffer.getvalue()).cast("B"))
            except OSError as error:  # one without a number would be taken for Arrow's, and the file for damaged
                raise OSError(error.errno or errno.ENOSPC, error.strerror or str(error)) from error

        stored = [[put(batch) for batch in _even(file, place, rows, band)] for band in bands]
        for pieces in zip(*stored, strict=True):
            parts = [pa.ipc.open_stream(disk.get(*piece)).read_next_batch() for piece in pieces]
            names = [name for part in parts for name in part.schema.names]
            yield pa.RecordBatch.from_arrays([column for part in parts for column in part.columns], names)


def _even(file: pq.ParquetFile, place: int, rows: int, band: range) -> Iterator[pa.RecordBatch]:
    """Arrow ends a batch early where a column's dictionary changes, which would put the bands out of step."""
    held: list[pa.RecordBatch] = []
    for batch in file.reader.iter_batches(rows, [place], list(band), use_threads=False):
        held.append(batch)
        if sum(map(len, held)) >= rows:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)
