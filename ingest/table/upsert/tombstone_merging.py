"""The tombstones' part in a merge: they enter the contests of their keys, and their files are kept few."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.schema.buffers import flags, single
from ingest.schema.model import Column
from ingest.table.ledger.records import TOMBSTONES, Output
from ingest.table.staging import Staging
from ingest.table.table import SMALL_OUTPUT_BYTES, Table
from ingest.table.upsert.candidates import Candidates
from ingest.table.upsert.lending import lent_to
from ingest.table.upsert.tombstones import (
    KeyHasher,
    TombstoneFile,
    copy_tombstones,
    order_text,
    read_tombstones,
    sortable,
)

WORTHWHILE_FILES = 8
_MOST_JOINED = 500


class TombstoneMerge:
    """`outputs` are all of the merge's, in the order of their numbers."""

    def __init__(self, table: Table, outputs: Mapping[str, Output], loads: Mapping[str, int]) -> None:
        self._table, self._loads = table, loads
        self._numbers = {path: number for number, path in enumerate(outputs)}
        self._outputs = {path: output for path, output in outputs.items() if output.reserve == TOMBSTONES}
        self.decisive: set[str] = set()

    def new_keys(self, candidates: Candidates) -> list[pa.Table] | None:
        """Those of the unmerged tombstones. None if this process does not know them, so that any row may have one."""
        lent, types = lent_to(self._table).clear_keys, [column.type for column in candidates.key_columns]
        known = [lent.get(output.digest) for output in self._outputs.values() if output.is_unmerged]
        keys = [one[1].rename_columns(candidates.key) for one in known if one and one[0] == types]
        return keys if len(keys) == len(known) else None

    def joined(self, rows: pa.Table, candidates: Candidates, new: Collection[int]) -> pa.Table:
        """The candidates, and one more for each tombstone of their keys. `new` are the numbers of unmerged outputs."""
        if not self._outputs:
            return rows
        order, has_new = candidates.order_column, any(output.is_unmerged for output in self._outputs.values())
        # A merged row has beaten every merged tombstone of its key.
        open_rows = rows if has_new else rows.filter(pa.array(np.isin(rows["output"].to_numpy(), list(new))))
        found = list(self._matches(open_rows, candidates)) if open_rows.num_rows else []
        if found and order:
            values = sortable(order_text(single(rows["order"])), order)
            rows = rows.set_column(rows.schema.get_field_index("order"), "order", values)
        return pa.concat_tables([rows, *(part.select(rows.column_names) for part in found)]).combine_chunks()

    def _matches(self, rows: pa.Table, candidates: Candidates) -> Iterator[pa.Table]:
        @cache
        def hashes(scheme: str) -> pa.Array:
            keys = [single(rows[name]) for name in candidates.key]
            return KeyHasher(self._table, scheme).hashes(keys, candidates.key_columns)

        for path in self._may_beat(rows, candidates.order_column):
            output = self._outputs[path]
            loads = np.array([self._loads[load] if load else 0 for load, _ in output.shares], np.int32)
            for stones, shares in read_tombstones(self._table, path, output):
                places = _places(single(stones["hash"]), hashes(output.partition))
                if count := len(chosen := np.flatnonzero(flags(places.is_valid()))):
                    self.decisive.add(path)
                    texts, order = single(stones["order"]).take(chosen), candidates.order_column
                    yield pa.table(
                        {
                            **{name: rows[name].take(places.drop_null()) for name in candidates.key},
                            **({"has_order": texts.is_valid(), "order": sortable(texts, order)} if order else {}),
                            "load": loads[shares[chosen]],
                            "deletes": np.ones(count, bool),
                            "output": np.full(count, self._numbers[path], np.int32),
                            "position": np.zeros(count, np.uint32),
                        }
                    )

    def _may_beat(self, rows: pa.Table, order: Column | None) -> list[str]:
        """Rows mostly come newer than every tombstone, and then none is read and no key hashed."""
        if order is None:
            oldest = pc.min(rows["load"]).as_py()
            owners = {
                path: [self._loads[load] for load, _ in one.shares if load] for path, one in self._outputs.items()
            }
            return [path for path, loads in owners.items() if max(loads) >= oldest]
        if not pc.all(rows["has_order"]).as_py():
            return list(self._outputs)
        least = sortable(order_text(pa.repeat(pc.min(rows["order"]), 1)), order)[0]
        greatest = sortable(pa.array([one.greatest_order for one in self._outputs.values()], pa.string()), order)
        return [
            path for path, is_less in zip(self._outputs, flags(pc.less(greatest, least)), strict=True) if not is_less
        ]

    def rewrite(self, staging: Staging, order: Column | None) -> list[tuple[list[str], TombstoneFile]]:
        """Those that are new or have lost loads and, once there are many, the small ones: each scheme's into one."""
        files = []
        for scheme in sorted({output.partition for output in self._outputs.values()}):
            own = {path: output for path, output in self._outputs.items() if output.partition == scheme}
            due = [path for path, one in own.items() if one.is_unmerged or any(not load for load, _ in one.shares)]
            small = [path for path, output in own.items() if output.size <= SMALL_OUTPUT_BYTES][:_MOST_JOINED]
            if inputs := {path: own[path] for path in due + small * (len(small) >= WORTHWHILE_FILES)}:
                files.append(
                    (list(inputs), copy_tombstones(self._table, inputs, TombstoneFile(staging, scheme, order)))
                )
                self.decisive.update(inputs)
        return files


def _places(values: pa.Array, among: pa.Array) -> pa.Array:
    """Where each value is, or null. What Arrow builds its table from had better be the shorter."""
    if len(among) <= len(values):
        return pc.index_in(values, among)
    shared = np.flatnonzero(flags(pc.is_in(among, values)))
    return pa.array(shared).take(pc.index_in(values, among.take(shared)))
