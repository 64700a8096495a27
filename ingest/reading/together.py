"""Reads many small CSV files as one, and gives each the rows and the reading that it would have by itself."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ingest.core.settings import StreamSettings
from ingest.errors import ContentError
from ingest.reading.columns.folders import folder_values
from ingest.reading.context import UNKNOWN_FILE, FileContext
from ingest.reading.file import Reading, read_file
from ingest.reading.joining import JoinedRows, join
from ingest.schema.accounts import Part
from ingest.schema.model import Schema


class FileRows(NamedTuple):
    known: Schema  # what the files before it leave. Against any other schema, it has to be read by itself
    reading: Reading
    rows: pa.Table
    row_bytes: float  # measured once for all, which is much quicker


def read_together(
    files: Sequence[tuple[str, bytes]],
    settings: StreamSettings,
    known: Schema,
    labels: Mapping[str, str],
    contexts: Sequence[FileContext] = (),
) -> list[FileRows | None] | None:
    """The files, by name and content, have one `joining.likeness`. None stands for one to be read by itself.

    There is no list if some file teaches the columns something, which those before it must not know.
    """
    names, alone = [name for name, _ in files], list[FileRows | None]([None] * len(files))
    folders = [folder_values(name) for name in names]
    if any(list(own) != list(folders[0]) for own in folders):
        return alone
    text, sink, contexts = join([data for _, data in files]), JoinedRows(), contexts or [UNKNOWN_FILE] * len(files)
    try:
        source, size = io.BytesIO(text.data), len(text.data) + 1
        reading = read_file(
            source, names[0], settings, known, sink, labels, context=contexts[0], block_bytes=size, keeps_cells=True
        )
    except ContentError:
        return alone
    if len(reading.parts) != 1 or not any(are_plain := reading.plain_pieces(text)):
        return alone
    if reading.schema.columns != known.columns:
        return None
    if (readings := reading.shared_out(text.counts, contexts)) is None:
        return alone
    rows, detected = pa.concat_tables(sink.tables), reading.parts[0].detected
    sink.tables = []  # the readings refer to the sink, and outlive the rows
    if folders[0] and (rows := _with_own_folders(rows, reading, names, text.counts)) is None:
        return alone
    result, row_bytes = list[FileRows | None](), rows.nbytes / rows.num_rows
    for name, count, end, is_plain, own in zip(
        names, text.counts, accumulate(text.counts), are_plain, readings, strict=True
    ):
        counted = replace(own, rows_written=count, parts=[Part(name, count, count, detected=detected)])
        result.append(FileRows(known, counted, rows.slice(end - count, count), row_bytes) if is_plain else None)
        known = own.schema
    return result


def _with_own_folders(rows: pa.Table, reading: Reading, names: list[str], counts: list[int]) -> pa.Table | None:
    """The rows were read as if all were in the first file's folder."""
    places = [name.rpartition("/")[0] + "/" for name in names]
    found = {place: cells for place in set(places) if (cells := reading.folder_cells(place)) is not None}
    if len(found) < len(set(places)):
        return None
    owners = np.repeat(np.arange(len(names)), counts)
    for column in found[places[0]]:
        index = rows.schema.get_field_index(column)
        values = pa.array([found[place][column] for place in places], rows.schema.field(index).type)
        rows = rows.set_column(index, column, values.take(owners))
    return rows
