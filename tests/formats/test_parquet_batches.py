import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ingest.formats.parquet import batches
from tests.support.reading import read


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def test_a_row_group_that_is_read_in_bands_comes_out_the_same(monkeypatch):
    rows = range(3000)
    table = pa.table(
        {
            "a": np.arange(3000) / 4,
            "a.b": [f"t{row % 7}" if row < 1500 else f"u{row}" for row in rows],
            "s": [{"x": row, "y": [row] * (row % 3)} if row % 5 else None for row in rows],
            "m": pa.array([[("k", row)] for row in rows], pa.map_(pa.string(), pa.int64())),
            "d": pa.chunked_array([pa.array([name] * 750).dictionary_encode() for name in "pqrs"]),
        }
    )
    content = parquet(table, row_group_size=2000, dictionary_pagesize_limit=500)
    whole = read(content).table
    monkeypatch.setattr(batches, "MOST_PAGE_BYTES", 4)
    for block_bytes in (5000, 1 << 22):
        assert read(content, block_bytes=block_bytes).table == whole


@pytest.mark.parametrize("count", [2100, 210])
def test_long_texts_at_the_end_come_in_small_batches(count):
    long = [f"{row} " + "x" * (105_000_000 // count) for row in range(count)]
    texts = pa.array([str(row) for row in range(200_000)] + long)
    file = pq.ParquetFile(io.BytesIO(parquet(pa.table({"t": texts}), compression="zstd")))
    sizes = [(len(batch), batch.nbytes) for batch in batches.batches_of(file, 4 << 20)]
    assert sum(rows for rows, _ in sizes) == len(texts)
    assert max(size for _, size in sizes) < 16 << 20
