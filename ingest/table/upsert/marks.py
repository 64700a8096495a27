"""Notes in the ledger which outputs the next merge must look at.

Once an output is merged, each of its rows is in its place: a winner in the table, a winning deletion in `DELETIONS`,
and any other, such as one that a tombstone beats, in `SUPERSEDED`. A merge reads those last only after rows or
tombstones that may have beaten them have left.
"""

from __future__ import annotations

import re

from msgspec.structs import replace

from ingest.table.ledger.records import DELETIONS, SUPERSEDED, TOMBSTONES, KeyBound, KeyBounds, Output
from ingest.table.ledger.state import State
from ingest.table.templates import INTERNAL
from ingest.table.upsert.rule import is_upsert
from ingest.table.upsert.schemes import key_mark_of

_RESERVE_PATH = re.compile(rf"{INTERNAL}/[^/]+/({SUPERSEDED}|{DELETIONS})/")


def reserve_path(folder: str, reserve: str, claim: str, number: int) -> str:
    return f"{folder}/{reserve}/part-{claim}-{number:06}.parquet"


class Marks:
    """For one transaction. Whatever changes an upsert table leaves work for a merge, unless it only rearranges."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.is_merging = False
        self._has_changed_rows = False
        self._rearranged: list[KeyBounds] = []  # of the outputs that have left since one entered

    def entering(self, path: str, output: Output, is_rearranged: bool = False) -> Output:
        if output.partition.startswith(TOMBSTONES):
            output = replace(output, reserve=TOMBSTONES)
            if mark := key_mark_of(output.partition):
                self._state.facts = replace(self._state.facts, tombstone_key=mark)
        elif not output.form:
            return output
        elif found := _RESERVE_PATH.match(path):
            output = replace(output, reserve=found[1])
        if self.is_merging or not is_upsert(self._state.facts.layout):
            return output
        is_merged, bounds, self._rearranged = is_rearranged and not self._has_changed_rows, self._rearranged, []
        is_held_back = not (is_rearranged or self._has_changed_rows)
        # A merge measures the other outputs when it next reads them.
        key_bounds = _joined(bounds) if is_merged and output.reserve == SUPERSEDED else ()
        return replace(output, is_unmerged=not is_merged, is_held_back=is_held_back, key_bounds=key_bounds)

    def leaving(self, output: Output | None, is_rearranged: bool = False) -> None:
        """Some or all of its rows."""
        state = self._state
        if self.is_merging or not (output and (output.form or output.reserve) and is_upsert(state.facts.layout)):
            return
        if is_rearranged and not output.is_unmerged and output.epoch == state.facts.epoch:
            self._rearranged.append(output.key_bounds)
            return
        self._has_changed_rows = True
        if output.is_unmerged or output.reserve != SUPERSEDED:
            for path in state.outputs.having("dormant"):
                if may_overlap(output.key_bounds, state.outputs[path].key_bounds):
                    state.outputs.put(path, replace(state.outputs[path], is_unmerged=True))


def mark_all(state: State) -> None:
    """In a transaction that changes how loads rank."""
    for path, output in list(state.outputs.items()) if is_upsert(state.facts.layout) else ():
        if output.form and not output.is_unmerged:
            state.outputs.put(path, replace(output, is_unmerged=True))


def unmerged(state: State) -> list[str]:
    """While there are any, the outputs are not a whole table."""
    if not is_upsert(state.facts.layout):
        return []
    terms = [("held back",), ("unmerged",), ("load", None)]
    return [path for term in terms for path in state.outputs.having(*term)]


def rows_in_table(state: State) -> int:
    """As readers count them: until a merge, those of the last Delta version."""
    outputs = {path: output for path, output in state.outputs.items() if output.is_in_table}
    if not unmerged(state):
        return sum(output.rows for output in outputs.values())
    for path in state.delta_files.having("pending"):
        if not (record := state.delta_files[path]).is_logged:
            outputs.pop(path, None)
        elif record.output:
            outputs[path] = record.output
    return sum(rows for output in outputs.values() for _, rows in output.shares)


def is_merge_due(state: State) -> bool:
    """A whole reload or a conversion is merged once, when it has replaced every earlier output."""
    if not unmerged(state):
        return False
    facts, waiting = state.facts, state.awaiting_redo()
    earlier = (state.outputs[path] for epoch in range(facts.epoch) for path in state.outputs.having("epoch", epoch))
    return not any(one.epoch < facts.laid_out or any(load in waiting for load, _ in one.shares) for one in earlier)


def may_overlap(one: KeyBounds, other: KeyBounds) -> bool:
    pairs = ((a, b) for a, b in zip(one, other, strict=False) if a.type == b.type)
    return all(a.least <= b.greatest and b.least <= a.greatest for a, b in pairs)


def _joined(bounds: list[KeyBounds]) -> KeyBounds:
    if len({tuple(bound.type for bound in one) for one in bounds}) != 1:
        return ()
    return tuple(
        KeyBound(column[0].type, min(one.least for one in column), max(one.greatest for one in column))
        for column in zip(*bounds, strict=True)
    )
