"""The stated limits of reading. Input past one of them is refused."""

from typing import Any

import pyarrow as pa

from ingest.errors import ContentError

MIB = 1 << 20

MAX_COLUMNS = 16_384
MAX_ROW_BYTES = 64 * MIB
MAX_JSON_DEPTH = 100
MAX_RECORD_CELLS = 10_000_000  # the objects in one JSON record, times their keys
# Past MAX_RECORD_CELLS in a block, objects with more keys than this between them have to fill a cell in so many.
MAX_SPARSE_KEYS, MAX_CELLS_A_VALUE = 2000, 200
MAX_BUFFERED_BYTES = 256 * MIB  # a workbook or Parquet file that has to be unpacked into memory
MAX_PREAMBLE_ROWS = 500  # searched for the header
MAX_FOOTNOTE_ROWS = 100

BLOCK_BYTES = 4 * MIB
OVERSIZED_BYTES = 2 * BLOCK_BYTES  # only a long row makes a block larger
# Each column of each block has a cost of its own, so wider tables get larger blocks.
WIDE_COLUMNS = 200
# Bounds a block's cells, most of which can be nulls that took no room in the file.
BLOCK_CELLS = 4_000_000
# And its rows, each of which becomes a Python object if it is bad or has to be judged.
BLOCK_ROWS = 160_000
BLOCK_ROWS_IF_REJECTING = 65_536


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ContentError(
            f"there are more than {MAX_COLUMNS:,} columns or keys, which is the limit",
            remedy='If an object uses data as its keys, set its columns.NAME.type to "text".',
        )


def row_too_long(line: int | None) -> ContentError:
    return ContentError(
        f"a row is longer than the limit of {MAX_ROW_BYTES // MIB} MiB", line=line, remedy="Check parse.format."
    )


def check_depth(depth: int, line: int | None = None) -> None:
    if depth > MAX_JSON_DEPTH:
        raise ContentError(f"values are nested more than {MAX_JSON_DEPTH} deep, which is the limit", line=line)


def depth_of(values: list[Any]) -> int:
    depth = 0
    while containers := [value for value in values if isinstance(value, dict | list)]:
        values = [inner for one in containers for inner in (one.values() if isinstance(one, dict) else one)]
        depth += 1
    return depth


def type_depth(given: pa.DataType) -> int:
    depth, level = 0, [given]
    while level := [one.field(place).type for one in level for place in range(one.num_fields)]:
        depth += 1
    return depth


def leaf_count(given: pa.DataType) -> int:
    given = given.storage_type if isinstance(given, pa.BaseExtensionType) else given
    return sum(leaf_count(given.field(place).type) for place in range(given.num_fields)) or 1
