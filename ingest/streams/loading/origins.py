"""The lineage of a block that holds the rows of several members or files."""

from __future__ import annotations

import pyarrow as pa

from ingest.schema.buffers import single
from ingest.schema.model import LINEAGE
from ingest.table.partitioning.blocks import Block


def with_own_origins(block: Block) -> Block:
    """Parquet stores a column's whole dictionary, so each partition gets one with only the names that it uses."""
    chunks = []
    for _, rows in block._replace(table=block.table.select([LINEAGE])).partitions():
        origins = single(rows[LINEAGE])
        used = origins.indices.dictionary_encode()
        chunks.append(pa.DictionaryArray.from_arrays(used.indices, origins.dictionary.take(used.dictionary)))
    return block._replace(table=block.table.drop_columns(LINEAGE).append_column(LINEAGE, pa.chunked_array(chunks)))
