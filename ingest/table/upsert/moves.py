"""Decides where each candidate belongs, and counts what that does to each load."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from ingest.table.ledger.records import DELETIONS, SUPERSEDED, TOMBSTONES, Output
from ingest.table.ledger.state import State
from ingest.table.partitioning.blocks import Numbers
from ingest.table.upsert.ranking import rivals

PLACES = ("", DELETIONS, SUPERSEDED)  # as `Output.reserve` has them
_TABLE, _DELETIONS, _SUPERSEDED, _TOMBSTONES = range(len(PLACES) + 1)
KEPT_NAMES = 20


class Moves:
    """Outputs and loads are given by their numbers. It holds five bytes for each row that moves."""

    def __init__(self, outputs: Sequence[Output], loads: Sequence[str]) -> None:
        self._outputs, self._loads = outputs, loads
        self._places = np.array([(*PLACES, TOMBSTONES).index(output.reserve) for output in outputs], np.uint8)
        self._is_new = np.array([output.is_unmerged and output.reserve in ("", TOMBSTONES) for output in outputs])
        self._moved: dict[int, list[tuple[Numbers, Numbers]]] = {}
        self._concerned: set[int] = set()  # loads
        self._duels: Counter[tuple[int, int, bool]] = Counter()  # rows, by winner, loser and whether the winner is new

    def decide(self, rows: pa.Table, key: Sequence[str], merits: Sequence[str]) -> None:
        """`rows` are all the candidates of their keys."""
        load, output, position = (rows[name].to_numpy() for name in ("load", "output", "position"))
        ranked, has_lost = rivals(rows, key, merits)
        losers, winners = ranked[has_lost], ranked[np.flatnonzero(has_lost) + 1]
        old, new = self._places[output], np.where(rows["deletes"].to_numpy(), _DELETIONS, _TABLE).astype(np.uint8)
        is_ousted = (old[losers] == _TABLE) & (new[losers] == _TABLE) & (load[losers] != load[winners])
        new[losers] = _SUPERSEDED
        moving = np.flatnonzero((old != new) & (old != _TOMBSTONES))
        for number, some in by_value(output[moving], moving):
            self._moved.setdefault(number, []).append((position[some], new[some]))
        self._concerned.update(np.flatnonzero(np.bincount(load)).tolist())
        losers, winners = losers[is_ousted], winners[is_ousted]
        duels = (load[winners].astype(np.int64) << 32 | load[losers]) << 1 | self._is_new[output[winners]]
        for duel, count in zip(*(part.tolist() for part in np.unique(duels, return_counts=True)), strict=True):
            self._duels[duel >> 33, duel >> 1 & 0xFFFFFFFF, bool(duel & 1)] += count

    def has_any(self, number: int) -> bool:
        return number in self._moved

    def places(self, number: int) -> NDArray[np.uint8]:
        """Where each live row of an output belongs, as an index of `PLACES`."""
        places = np.full(self._outputs[number].rows, self._places[number])
        for positions, new in self._moved.get(number, ()):
            places[positions] = new
        return places

    def count(self, state: State) -> None:
        """In the merge's transaction. A row is replaced by the next one of its key, as if files had come in turn."""

        def name(number: int) -> str:
            return state.files[state.load(self._loads[number])[0]].name

        won: dict[int, Counter[str]] = {}
        beaten_by: dict[int, list[str]] = {}
        for (winner, loser, is_new), rows in sorted(self._duels.items()):
            beaten_by.setdefault(loser, []).append(name(winner))
            if is_new:
                won.setdefault(winner, Counter())[name(loser)] += rows
        kept = _rows_kept(state, [self._loads[number] for number in self._concerned])
        for number in self._concerned:
            load = before = state.load(self._loads[number])[1]
            rows_lost = load.rows_written - kept[load.id]
            winners = tuple(dict.fromkeys([*load.replaced_by, *beaten_by.get(number, ())]))[-KEPT_NAMES:]
            load = replace(load, rows_lost=rows_lost, replaced_by=winners if rows_lost else ())
            if number in won:
                replaced = (Counter(dict(load.replaced)) | won[number]).most_common(KEPT_NAMES)
                load = replace(load, replaced=tuple(replaced), rows_ousted=won[number].total())
            fields = ("rows_lost", "replaced_by", "replaced", "rows_ousted")
            if load != before:
                state.update_load(load.id, **{field: getattr(load, field) for field in fields})


def _rows_kept(state: State, loads: Sequence[str]) -> Counter[str | None]:
    kept: Counter[str | None] = Counter()
    for path in {path for load in loads for path in state.outputs.having("load", load)}:
        output = state.outputs[path]
        for load, rows in output.shares if output.is_in_table else ():
            kept[load] += rows
    return kept


def by_value(values: Numbers, items: Numbers) -> Iterator[tuple[int, Numbers]]:
    order = values.argsort(kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return zip(distinct.tolist(), np.split(items[order], starts[1:]), strict=False)
