"""What is left of an expired or erased row: a hash of its key and its `order_by`, so that it still beats older rows.

Both are made from text that stays the same when a column widens, so no change of the table's columns rewrites them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError, UnsettledError
from ingest.formats import Form, open_encoder
from ingest.formats.parquet.writer import decode_columns
from ingest.schema.buffers import single
from ingest.schema.cells import arrow_type
from ingest.schema.evidence import MISSING
from ingest.schema.hashing import hash_array, key_mark
from ingest.schema.model import UTC_TIMESTAMP, Column
from ingest.schema.resolve import MOMENT_FAMILIES, NUMBER_FAMILIES
from ingest.table.edit import Edit
from ingest.table.erasure.erased import spelt
from ingest.table.ledger.records import TOMBSTONES, Output
from ingest.table.partitioning.blocks import Numbers
from ingest.table.rewriting import Rewritten, live_parts
from ingest.table.staging import Draft, Staging
from ingest.table.table import SMALL_OUTPUT_BYTES, Table
from ingest.table.upsert.lending import lent_to
from ingest.table.upsert.schemes import KEYED, OPEN, key_mark_of

_COLUMNS = pa.schema({"hash": pa.string(), "order": pa.string()})
_FORM = Form("parquet", compression="zstd")
_HASH_DIGITS = 32
_GROUP_ROWS = 1 << 17
_WORTHWHILE_FILES, _MOST_JOINED = 8, 500


class KeyHasher:
    """Raises `ContentError` if the process lacks the scheme's key."""

    def __init__(self, table: Table, scheme: str) -> None:
        with table.ledger.view() as state:
            self._salt = state.facts.delta_id
        self._scheme = scheme
        self._key = {key_mark(key): key for key in [*lent_to(table).hash_keys]}.get(key_mark_of(scheme), "")
        if scheme != OPEN and not self._key:
            problem = "The table knows its expired and erased keys under another `destination.hash_key`"
            raise ContentError(problem, remedy="Restore that.")

    def hashes(self, keys: Sequence[pa.Array], columns: Sequence[Column]) -> pa.Array:
        """Of comparable keys."""
        pairs = [
            (key_text(_typed(values, column), column), column) for values, column in zip(keys, columns, strict=True)
        ]
        if self._scheme.startswith(KEYED):
            return self.sealed(_joined([text if one.hashed else hash_array(text, self._key) for text, one in pairs]))
        hashes = _shortened(hash_array(_joined([text for text, _ in pairs]), self._salt))
        return hashes if self._scheme == OPEN else self.sealed(hashes)

    def sealed(self, hashes: pa.Array) -> pa.Array:
        """Not under the key itself, or they could be the very hashes by which other tables know a person."""
        return _shortened(hash_array(hashes, f"{self._key}\0tombstones"))

    def tombstones(self, compared: Sequence[pa.Array], key: Sequence[Column], order: Column | None) -> pa.Table:
        """From the comparable columns of the key, and then the order's."""
        require_settled(key)
        hashes = self.hashes(compared[: len(key)], key)
        orders = order_text(_typed(compared[-1], order)) if order else pa.nulls(len(hashes), pa.string())
        return pa.table([hashes, orders], _COLUMNS)


def require_settled(key: Sequence[Column]) -> None:
    """A hash cannot follow its value once that is read as a date or a number."""
    for column in key:
        if column.unsettled and column.seen & ~MISSING:
            raise UnsettledError(
                "The type of `primary_key` is still in doubt, so an expired or erased key would not be known again",
                column=column.name,
                remedy=f"Declare `{toml_key('columns', column.name, 'type')}`, and its `format` if it is a date.",
            )


def key_text(values: pa.Array, column: Column) -> pa.Array:
    if column.type != UTC_TIMESTAMP:
        return spelt(values)
    local = pc.local_timestamp(values.cast(pa.timestamp("us", column.zone or "UTC")))
    is_date = pc.equal(local, pc.floor_temporal(local, unit="day"))  # as it was before the column widened
    return pc.if_else(is_date, spelt(local), spelt(values))


def order_text(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_null(values, nan_is_null=True), None, values.cast(pa.string()))


def sortable(texts: pa.Array, order: Column) -> pa.Array:
    """From `order_text`, in one type for all that the column may have had."""
    try:
        if order.family in NUMBER_FAMILIES:
            return texts.cast(pa.float64() if order.family == "float" else pa.decimal256(76, 38))
        if order.family not in MOMENT_FAMILIES:
            return texts
        times = pc.utf8_rtrim(texts, "Z").cast(pa.timestamp("us"))
        local = pc.assume_timezone(times, order.zone or "UTC", ambiguous="earliest", nonexistent="latest")
        return pc.if_else(pc.ends_with(texts, "Z"), times, local.cast(times.type))
    except pa.ArrowInvalid:
        problem = "Expired or erased rows had values of another type in `destination.order_by`"
        raise ContentError(problem, column=order.name, remedy="`ingest unload` their files.") from None


def _typed(values: pa.Array, column: Column) -> pa.Array:
    """Undoes `comparable`."""
    return (values.cast(pa.int32()) if column.type == "date" else values).cast(arrow_type(column))


def _joined(texts: Sequence[pa.Array]) -> pa.Array:
    lengths = (pc.binary_length(text).cast(pa.string()) for text in texts[1:])
    return pc.binary_join_element_wise(*lengths, *texts, ":") if texts[1:] else texts[0]


def _shortened(hashes: pa.Array) -> pa.Array:
    return pc.binary_slice(hashes.view(pa.binary()), 0, _HASH_DIGITS).view(pa.string())


def read_tombstones(table: Table, path: str, output: Output) -> Iterator[tuple[pa.Table, Numbers]]:
    """With the numbers of their shares."""
    with table.read_output(path, output) as source:
        if output.shares[1:]:
            yield from live_parts(output, decode_columns(None, source))
        else:  # a load enters its own as it does its skipped rows, and under the count of those
            yield from ((rows, np.zeros(rows.num_rows, np.int32)) for rows in decode_columns(None, source))


class NewTombstones:
    """Those of a file that is loading. The merge is lent their keys, or else has to hash every key of the table."""

    def __init__(self, table: Table, scheme: str, draft: Draft, key: Sequence[Column], order: Column | None) -> None:
        self._hasher, self._lent, self._draft = KeyHasher(table, scheme), lent_to(table), draft
        self._key, self._order, self._encoder = key, order, open_encoder(_FORM, _COLUMNS, draft)
        self._clear: list[pa.Table] = []
        self._room = self._lent.room

    def add(self, compared: pa.Table) -> None:
        for start in range(0, compared.num_rows, _GROUP_ROWS):
            columns = list(map(single, compared.slice(start, _GROUP_ROWS).columns))
            self._encoder.write(self._hasher.tombstones(columns, self._key, self._order))
        keys = compared.select(range(len(self._key)))
        self._room -= keys.nbytes
        self._clear = [*self._clear, keys] if self._room >= 0 else []

    def close(self) -> None:
        self._encoder.close()
        if self._clear:
            types = [column.type for column in self._key]
            self._lent.clear_keys[self._draft.digest] = types, pa.concat_tables(self._clear)


class TombstoneFile:
    """One that is being written from outputs. With the `order` column, it notes the greatest value."""

    def __init__(self, staging: Staging, scheme: str, order: Column | None = None) -> None:
        self._staging, self._scheme, self._order = staging, scheme, order
        self.draft = staging.draft()
        self._file = Rewritten(self.draft, open_encoder(_FORM, _COLUMNS, self.draft))
        self._greatest = pa.nulls(1, pa.string())

    @property
    def is_empty(self) -> bool:
        return not self._file.shares

    def add(self, rows: pa.Table, shares: Numbers, origin: Output) -> None:
        self._file.add(rows, shares, origin)
        if sum(part.num_rows for part in self._file.gathered) >= _GROUP_ROWS:
            self._file.flush()
        if self._order and rows["order"].null_count < rows.num_rows:
            texts = pa.concat_arrays([self._greatest, single(rows["order"]).unique()])
            values = sortable(texts, self._order)
            self._greatest = texts.filter(pc.equal(values, pc.max(values)))[:1]

    def close(self) -> None:
        self._file.close()

    def record(self, edit: Edit, table: Table, *, is_unmerged: bool = False) -> None:
        """In a transaction, once the draft is sealed."""
        draft, greatest = self.draft, self._greatest[0].as_py()
        output = Output(draft.digest, draft.size, self._scheme, tuple(self._file.shares), greatest_order=greatest)
        path = f"{table.folder}/{self._scheme}/part-{self._staging.owner}-{draft.number:06}.parquet"
        edit.put(path, replace(output, is_unmerged=is_unmerged), draft.extents)


def copy_tombstones(
    table: Table, inputs: Mapping[str, Output], file: TombstoneFile, sealer: KeyHasher | None = None
) -> TombstoneFile:
    """Less those of loads that have left."""
    for path, output in inputs.items():
        for rows, shares in read_tombstones(table, path, output):
            hashes = sealer.sealed(single(rows["hash"])) if sealer else rows["hash"]
            file.add(pa.table([hashes, rows["order"]], _COLUMNS), shares, output)
    file.close()
    return file


def files_to_join(outputs: Mapping[str, Output]) -> Iterator[tuple[str, dict[str, Output]]]:
    """For each scheme, those that are new or have lost loads and, once there are many, the small ones."""
    for scheme in sorted({output.partition for output in outputs.values() if output.reserve == TOMBSTONES}):
        own = {path: output for path, output in outputs.items() if output.partition == scheme}
        due = [path for path, output in own.items() if output.is_unmerged or any(not load for load, _ in output.shares)]
        small = [path for path, output in own.items() if output.size <= SMALL_OUTPUT_BYTES][:_MOST_JOINED]
        if paths := due + small * (len(small) >= _WORTHWHILE_FILES):
            yield scheme, {path: own[path] for path in paths}
