"""Finds the tombstones of the keys that are being merged, in bounded memory, and makes candidates of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema.buffers import flags, single
from ingest.table.ledger.records import TOMBSTONES, Output
from ingest.table.staging import Staging
from ingest.table.table import Table
from ingest.table.upsert.candidates import Candidates
from ingest.table.upsert.lending import lent_to
from ingest.table.upsert.ranking import Buckets
from ingest.table.upsert.tombstones import KeyHasher, order_text, read_tombstones, sortable

_FEW_HASHES = 1 << 16  # up to which looking every tombstone up costs less than bucketing it
_TEXT = "order_text"


class TombstoneSearch:
    """Candidates pass through `noted` as they are read, and through `rankable` once `found` has joined them."""

    def __init__(
        self,
        table: Table,
        staging: Staging,
        candidates: Candidates,
        outputs: Mapping[str, Output],
        loads: Mapping[str, int],
    ) -> None:
        """`outputs` are all of the merge's, in the order of their numbers."""
        self._table, self._candidates, self._order = table, candidates, candidates.order_column
        self._outputs = {path: output for path, output in outputs.items() if output.reserve == TOMBSTONES}
        self._numbers = {path: number for number, path in enumerate(outputs)}
        self._loads = {
            path: np.array([loads[load] if load else 0 for load, _ in output.shares], np.int32)
            for path, output in self._outputs.items()
        }
        self._new = [output for output in self._outputs.values() if output.is_unmerged]
        self._buckets = Buckets(staging, 1)  # of keys and tombstones, by their hashes
        self._columns = pa.schema([])  # of candidates
        self.searched: set[str] = set()

    def new_keys(self) -> list[pa.Table] | None:
        """Those of the unmerged tombstones. None if this process does not know them, so that any row may have one."""
        lent, types = lent_to(self._table).clear_keys, [column.type for column in self._candidates.key_columns]
        known = [lent.get(output.digest) for output in self._new]
        keys = [one[1].rename_columns(self._candidates.key) for one in known if one and one[0] == types]
        return keys if len(keys) == len(known) else None

    def noted(self, rows: pa.Table, *, is_merged: bool) -> pa.Table:
        """A merged row has beaten every merged tombstone of its key."""
        if not self._outputs:
            return rows
        paths = [path for path in self._may_beat(rows) if not is_merged or self._outputs[path].is_unmerged]
        self.searched.update(paths)
        keys = {name: single(rows[name]) for name in self._candidates.key}
        rows = rows.append_column(_TEXT, pa.nulls(rows.num_rows, pa.string()))
        self._columns = rows.schema
        for scheme in {self._outputs[path].partition for path in paths}:
            self._add(KeyHasher(self._table, scheme).hashes(list(keys.values()), self._candidates.key_columns), keys)
        return rows

    def found(self) -> Iterator[pa.Table]:
        held = self._buckets.whole()
        is_few = held and sum(map(len, held)) <= _FEW_HASHES
        wanted = pa.concat_tables(held)["hash"].unique() if is_few else None
        for path in sorted(self.searched):
            for stones, shares in read_tombstones(self._table, path, self._outputs[path]):
                if wanted:
                    is_wanted = flags(pc.is_in(single(stones["hash"]), wanted))
                    stones, shares = stones.filter(pa.array(is_wanted)), shares[is_wanted]
                if stones:
                    loads, number = self._loads[path][shares], np.full(len(shares), self._numbers[path], np.int32)
                    self._add(stones["hash"], {_TEXT: stones["order"], "load": loads, "output": number})
        for part in self._buckets.parts():
            keys, stones = (part.filter(mask) for mask in (part["output"].is_null(), part["output"].is_valid()))
            places = pc.index_in(stones["hash"], single(keys["hash"]))
            if stones := stones.filter(places.is_valid()):
                columns = {name: stones[name] for name in (_TEXT, "load", "output")}
                columns |= {name: keys[name].take(places.drop_null()) for name in self._candidates.key}
                columns |= {"has_order": stones[_TEXT].is_valid(), "deletes": pa.repeat(True, len(stones))}
                yield _padded(columns | {"position": np.zeros(len(stones), np.uint32)}, self._columns, len(stones))

    def rankable(self, rows: pa.Table) -> pa.Table:
        """With the orders of rows and tombstones in one column."""
        if not (self._order and self._outputs) or rows[_TEXT].null_count == rows.num_rows:
            return rows
        texts = pc.coalesce(single(rows[_TEXT]), order_text(single(rows["order"])))
        return rows.set_column(rows.schema.get_field_index("order"), "order", sortable(texts, self._order))

    def discard(self) -> None:
        self._buckets.discard()

    def _add(self, hashes: pa.Array | pa.ChunkedArray, columns: dict[str, object]) -> None:
        fields = map(self._columns.field, [*self._candidates.key, _TEXT, "load", "output"])
        schema = pa.schema([pa.field("hash", pa.string()), *fields])
        self._buckets.add(_padded(columns | {"hash": hashes}, schema, len(hashes)))

    def _may_beat(self, rows: pa.Table) -> list[str]:
        """Rows mostly come newer than every tombstone, and then none is read and no key hashed."""
        if self._order is None:
            oldest = pc.min(rows["load"]).as_py()
            return [path for path, loads in self._loads.items() if loads.max() >= oldest]
        if not pc.all(rows["has_order"]).as_py():
            return list(self._outputs)
        least = sortable(order_text(pa.repeat(pc.min(rows["order"]), 1)), self._order)[0]
        greatest = pa.array([output.greatest_order for output in self._outputs.values()], pa.string())
        is_older = flags(pc.fill_null(pc.less(sortable(greatest, self._order), least), False))
        return [path for path, is_less in zip(self._outputs, is_older, strict=True) if not is_less]


def _padded(columns: Mapping[str, object], schema: pa.Schema, rows: int) -> pa.Table:
    """Null in the columns that are not given."""
    return pa.table([columns[one.name] if one.name in columns else pa.nulls(rows, one.type) for one in schema], schema)
