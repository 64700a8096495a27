"""Puts every unmerged row, and each stored row of the same keys, where it belongs, in one transaction."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cache, cached_property
from itertools import chain
from typing import TypeVar

import pyarrow as pa
from msgspec.structs import replace

from ingest.core.threads import CORES, REQUESTS, cpu_pool, io_pool, ordered_map
from ingest.table.claims import Claim
from ingest.table.edit import Edit
from ingest.table.ledger.records import SUPERSEDED, File, KeyBounds, Load
from ingest.table.ledger.state import State
from ingest.table.rewriting import Choice, Rewrite, TargetOutput
from ingest.table.staging import Staging
from ingest.table.table import SMALL_OUTPUT_BYTES, Table
from ingest.table.upsert.candidates import Candidates
from ingest.table.upsert.keys import Probes
from ingest.table.upsert.marks import may_overlap, reserve_path
from ingest.table.upsert.moves import PLACES, Moves
from ingest.table.upsert.ranking import Buckets
from ingest.table.upsert.rule import rule_of
from ingest.table.upsert.splitting import Split
from ingest.table.upsert.tombstone_search import TombstoneSearch
from ingest.table.upsert.tombstones import TombstoneFile, copy_tombstones, files_to_join

T = TypeVar("T")
Rank = tuple[float, str, float, str]
_JOINED_BYTES = 8 << 20
_MOST_AT_ONCE = 4  # outputs that are rewritten side by side, each with a row group in memory


def _rank(file: File, load: Load) -> Rank:
    """The file's date; then, so that the order of loading never decides, its name and the order of its versions."""
    moment = load.date.replace(tzinfo=load.date.tzinfo or dt.UTC).timestamp() if load.date else load.modified
    return moment, file.name, load.started, load.id


class Merge:
    """Of the table as `state` has it, for which `is_merge_due`. It reads and writes nothing before `run`."""

    def __init__(self, table: Table, claim: Claim, state: State) -> None:
        self._table, self._claim, self._facts = table, claim, state.facts
        self._schemas = {number: revision.schema for number, revision in state.revisions.items()}
        self.outputs = {path: output for path, output in state.outputs.items() if output.form or output.reserve}
        self._with_rows = {path: output for path, output in self.outputs.items() if output.form}
        self._numbers = {path: number for number, path in enumerate(self.outputs)}
        self._bounds: dict[str | TargetOutput, KeyBounds] = {}
        self._decisive: set[str] = set()  # the outputs on which the result rests
        self._ranks = {load.id: _rank(file, load) for file in state.files.values() for load in file.loads}
        self._loads = {load: number for number, load in enumerate(sorted(self._ranks, key=self._ranks.__getitem__))}

    def run(self) -> None:
        """It changes nothing if another worker changes the same outputs first."""
        staging, moves = self._claim.staging, Moves(list(self.outputs.values()), list(self._loads))
        self._decide(staging, moves)
        groups = list(self._groups(moves))
        rewrites = list(self._side_by_side(lambda group: self._rewrite(group, moves), groups))
        tombstones = list(self._join_tombstones())
        staging.seal([*(draft for one in rewrites for draft in one.drafts), *(file.draft for _, file in tombstones)])
        self._claim.commit(lambda edit: self._record(edit, rewrites, tombstones, moves))

    @cached_property
    def _candidates(self) -> Candidates:
        revision = self._facts.revision
        return Candidates(self._table, rule_of(self._facts.layout, self._schemas[revision]), self._schemas, revision)

    def _decide(self, staging: Staging, moves: Moves) -> None:
        if not self._with_rows:  # and perhaps no columns either
            return
        candidates, buckets = self._candidates, Buckets(staging, len(self._candidates.key))
        tombstones = TombstoneSearch(self._table, staging, candidates, self.outputs, self._loads)
        try:
            self._gather(buckets, tombstones)
            for rows in tombstones.found():
                buckets.add(rows)
            self._decisive |= tombstones.searched
            for rows in buckets.parts():
                moves.decide(tombstones.rankable(rows), candidates.key, candidates.merits)
        finally:
            buckets.discard()
            tombstones.discard()

    def _gather(self, buckets: Buckets, tombstones: TombstoneSearch) -> None:
        def read(paths: list[str], probes: Probes | None) -> None:
            def parts(path: str) -> Iterator[pa.Table]:
                output = self.outputs[path]
                owners = [self._loads[load] if load else 0 for load, _ in output.shares]
                self._bounds[path] = yield from candidates.read(self._numbers[path], path, output, owners, probes)

            # Without probes every row is a candidate, and those of a large output are not to be held at once.
            few = [path for path in paths if probes or self.outputs[path].size <= SMALL_OUTPUT_BYTES]
            listed = self._side_by_side(lambda some: list(parts(some[0])), [[path] for path in few], only_reads=True)
            streamed = ((path, parts(path)) for path in sorted({*paths} - {*few}))
            with closing(listed):
                for path, found in chain(zip(few, listed, strict=True), streamed):
                    for rows in found:
                        buckets.add(tombstones.noted(rows, is_merged=path not in new))
                        self._decisive.add(path)

        candidates, has_widened = self._candidates, cache(self._candidates.has_other_types)
        new = {path: one for path, one in self._with_rows.items() if one.is_unmerged or has_widened(one.revision)}
        read(list(new), None)
        rest = {path: one for path, one in self._with_rows.items() if path not in new and one.reserve != SUPERSEDED}
        held, ended = buckets.whole(), tombstones.new_keys()
        if ended is None:
            read(list(rest), None)
        elif held is None:
            ranges = {self._bounds[path] for path in new}
            ranges |= {candidates.bounds(keys.columns, ()) for keys in ended}
            read([path for path, one in rest.items() if any(may_overlap(one.key_bounds, it) for it in ranges)], None)
        elif held or ended:
            probes = Probes(pa.concat_tables(rows.select(candidates.key) for rows in (*held, *ended)).columns)
            read([path for path, output in rest.items() if probes.may_be_in(output.key_bounds)], probes)

    def _groups(self, moves: Moves) -> Iterator[list[str]]:
        """The outputs to rewrite. Small ones of one partition are joined, or each merge would double their number."""
        filling: dict[tuple[str, int], tuple[list[str], int]] = {}
        for path, output in self._with_rows.items():
            if moves.has_any(self._numbers[path]) or any(load is None for load, _ in output.shares):
                if output.size > SMALL_OUTPUT_BYTES:
                    yield [path]
                    continue
                group, size = filling.pop((output.partition, output.epoch), ([], 0))
                group.append(path)
                if size + output.size >= _JOINED_BYTES:
                    yield group
                else:
                    filling[output.partition, output.epoch] = group, size + output.size
        yield from (group for group, _ in filling.values())

    def _rewrite(self, group: list[str], moves: Moves) -> Rewrite:
        candidates, inputs = self._candidates, {path: self.outputs[path] for path in group}
        waiting = {path: moves.places(self._numbers[path]) for path in group}
        targets = [self._target(place, group[0]) for place in PLACES]

        def route(path: str, rows: pa.Table) -> Iterator[tuple[TargetOutput, Choice]]:
            places, waiting[path] = waiting[path][: rows.num_rows], waiting[path][rows.num_rows :]
            keys = candidates.stored_keys(rows, inputs[path].revision)
            for place, target in enumerate(targets):
                if (mask := places == place).any():
                    is_all = mask.all()
                    own = keys if is_all else [values.filter(pa.array(mask)) for values in keys]
                    self._bounds[target] = candidates.bounds(own, self._bounds.get(target, ()))
                    yield target, None if is_all else mask

        first, staging = inputs[group[0]], self._claim.staging
        if first.size > SMALL_OUTPUT_BYTES and first.revision == self._facts.revision:
            plain = candidates.names_in(self._schemas[first.revision])
            rewrite: Rewrite = Split(self._table, staging, group[0], first, plain)
        else:
            rewrite = Rewrite(self._table, staging, inputs)
        rewrite.write(route)
        self._decisive.update(inputs)
        return rewrite

    def _join_tombstones(self) -> Iterator[tuple[list[str], TombstoneFile]]:
        for scheme, inputs in files_to_join(self.outputs):
            order = self._candidates.order_column if self._with_rows else None
            self._decisive.update(inputs)
            yield list(inputs), copy_tombstones(self._table, inputs, TombstoneFile(self._claim.staging, scheme, order))

    def _target(self, place: str, first_input: str) -> TargetOutput:
        like, number = self.outputs[first_input], self._numbers[first_input]
        path = reserve_path(self._table.folder, place, self._claim.id, number)
        assert like.form
        form = replace(like.form, format="parquet" if place else "delta")
        return TargetOutput(path, like.partition, form, self._facts.revision, like.epoch, like.lineage)

    def _record(
        self, edit: Edit, rewrites: list[Rewrite], tombstones: list[tuple[list[str], TombstoneFile]], moves: Moves
    ) -> None:
        state, facts = edit.state, self._facts
        decisive = {path: self.outputs[path] for path in self._decisive}
        loads = map(state.load, {load for output in decisive.values() for load, _ in output.shares if load})
        if (
            (state.facts.epoch, state.facts.layout) != (facts.epoch, facts.layout)
            or any(state.outputs.get(path) != output for path, output in decisive.items())
            or any(_rank(state.files[key], load) != self._ranks[load.id] for key, load in loads)
        ):
            return
        edit.marks.is_merging = True
        for rewrite in rewrites:
            rewrite.record(edit)
            for target, draft in rewrite.written.items():
                if len(draft.files) <= 1:  # else the next merge measures each
                    path = draft.files[0].path if draft.files else target.path
                    state.outputs.put(path, replace(state.outputs[path], key_bounds=self._bounds[target]))
        for paths, file in tombstones:
            for path in paths:
                edit.remove(path)
            file.record(edit, self._table)
        for path, output in self._with_rows.items():
            merged = path in self._bounds and replace(
                output, is_unmerged=False, is_held_back=False, key_bounds=self._bounds[path]
            )
            if merged and merged != output and state.outputs.get(path) == output:
                state.outputs.put(path, merged)
        moves.count(state)

    def _side_by_side(
        self, work: Callable[[list[str]], T], groups: Sequence[list[str]], *, only_reads: bool = False
    ) -> Generator[T]:
        """Small local files gain nothing from threads."""
        is_small = all(self.outputs[path].size <= SMALL_OUTPUT_BYTES for group in groups for path in group)
        if len(groups) < 2 or (is_small and self._table.store.width == 1):
            return (work(group) for group in groups)
        if is_small and only_reads:
            return ordered_map(work, groups, io_pool(), REQUESTS)
        return ordered_map(work, groups, cpu_pool(), min(CORES, _MOST_AT_ONCE))
