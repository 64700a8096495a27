"""Takes erased values out of all that a table stores. Any worker can go on where another stopped.

Loads that commit after an erasure leave its values out. So once every output of the earlier loads has been seen to be
clean, no rewrite can bring a value back, and what is left is in history, in staging and in the ledger.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ingest.errors import ConflictError, NotFoundError
from ingest.schema.accounts import SetAside
from ingest.streams.changing.raw_erasure import RawUploads
from ingest.streams.loading.exclusion import erased_values
from ingest.streams.stream import Stream
from ingest.table.claims import Claim
from ingest.table.delta.vacuum import vacuum
from ingest.table.edit import Edit
from ingest.table.erasure import purging
from ingest.table.erasure.counting import count_out
from ingest.table.erasure.erased import Sought
from ingest.table.erasure.searching import ErasureSearch, Matches
from ingest.table.ledger.records import ERASURE_KEY, SET_ASIDE, Erasure, Load, Output
from ingest.table.ledger.state import State
from ingest.table.partitioning.blocks import Numbers
from ingest.table.rewriting import Rewrite, TargetOutput, batches
from ingest.table.upsert.retiring import Retirement, is_ranked, seal_tombstones
from ingest.table.upsert.schemes import scheme_under

LOADS_AT_ONCE = 1000
_FOR_EVER_DAYS = 36_500


class Erasing(Struct):
    """What one go has done or, in a dry run, would do."""

    stream: str
    rows: int = 0
    rows_out_of_table: int = 0  # rejected, skipped or superseded
    outputs: int = 0
    history_files: int = 0  # that held a value, and took a Delta table's earlier versions with them
    raw_trimmed: list[str] = []
    raw_deleted: list[str] = []
    sources: list[str] = []
    is_finished: bool = False
    notices: list[str] = []


class Sweep:
    def __init__(self, stream: Stream, sought: Mapping[str, Sought], *, dry_run: bool = False) -> None:
        self._stream, self._table, self._ids, self._dry_run = stream, stream.table, list(sought), dry_run
        self.values = erased_values(stream, sought.values())
        self._search = ErasureSearch(stream.table, self.values)
        self._clean: set[tuple[str, str]] = set()  # paths, with their digests
        self._known: Matches = {}  # what the Delta files that it has read hold, if it has read them whole
        self.raw = RawUploads(stream, self.values)
        self.done = Erasing(stream.name)
        self._scheme = scheme_under(stream.settings.destination.hash_key)
        with stream.ledger.view() as state:
            self._progress = {key: state.erasures.get(key) or Erasure() for key in sought}
        self.loads = {load for one in self._progress.values() for load in one.loads}  # that had such rows

    def run(self, should_stop: Callable[[], bool], patience: float) -> bool:
        """Returns whether it has finished. If not, it was told to stop, or another worker is in the way."""
        if not (self._dry_run or seal_tombstones(self._table, self._scheme, should_stop)):
            return False
        with self._table.ledger.view() as state:
            reached = "" if self._dry_run else min(one.reached for one in self._progress.values())
            loads = sorted(load.id for file in state.files.values() for load in file.loads if load.id > reached)
        for start in range(0, len(loads), LOADS_AT_ONCE):
            if not self._sweep(some := loads[start : start + LOADS_AT_ONCE], should_stop):
                return False
            if not self._dry_run:
                self._table.ledger.commit(partial(self._note, reached=some[-1]))
        self.done.raw_trimmed, self.done.raw_deleted = self.raw.erase(dry_run=self._dry_run)
        with self._table.ledger.view() as state:
            commands = state.claims.having("key", ERASURE_KEY)
            quoting = (load for file in state.files.values() for load in file.loads)
            self.loads.update(load.id for load in quoting if any(self.values.in_text(row.text) for row in load.skipped))
        if self._dry_run:
            self._history()
            return True
        return purging.outlast(self._table, patience, but=commands) and self._purge()

    def _purge(self) -> bool:
        purging.forget_quotes(self._table, self._is_telling)
        if history := self._history():
            self._table.ledger.commit(self._note)
        with self._table.ledger.view() as state:
            is_delta = state.facts.is_delta
        if is_delta:  # even without history to drop, as a worker may have died before it deleted what it had dropped
            vacuum(self._table, 0 if history else _FOR_EVER_DAYS)

        def finish(state: State) -> bool:
            if any(path in state.delta_files for path in history):
                return False
            self._note(state, is_pending=False)
            state.ask_to_forget()
            return True

        self.done.is_finished = self._table.ledger.commit(finish)
        self._table.ledger.forget_if_asked()
        return self.done.is_finished

    def _is_telling(self, load: Load, text: str) -> bool:
        """A notice may quote another cell of an erased row, or just the start of the value."""
        return load.id in self.loads or self.values.in_text(text)

    def _note(self, state: State, **changes: object) -> None:
        for key in self._ids:
            record = state.erasures[key]
            if record.asked == self._progress[key].asked and record.is_pending:
                state.erasures.put(key, replace(record, loads=tuple(sorted({*record.loads, *self.loads})), **changes))

    def _sweep(self, loads: Sequence[str], should_stop: Callable[[], bool]) -> bool:
        while True:
            with self._table.ledger.view() as state:
                paths = dict.fromkeys(path for load in loads for path in state.outputs.having("load", load))
                unseen = {path: one for path in paths if (path, (one := state.outputs[path]).digest) not in self._clean}
            if not unseen:
                return True
            for batch in batches(unseen):
                if should_stop():
                    return False
                purging.unless_overtaken(self._table, batch, partial(self._clear, batch))

    def _clear(self, batch: Mapping[str, Output]) -> bool:
        matches = self._search.matches(batch)
        self._clean.update((path, one.digest) for path, one in batch.items() if self._dry_run or path not in matches)
        whole = (path for path, one in batch.items() if one.is_delta and all(load for load, _ in one.shares))
        self._known |= {path: matches.get(path, Counter()) for path in whole}
        self.loads.update(load for counts in matches.values() for load in counts)
        inputs = {path: batch[path] for path in matches}
        if self._dry_run:
            self._count(inputs, matches)
        elif inputs:
            purging.under_claim(self._table, inputs, partial(self._rewrite, inputs, matches))
        return True

    def _count(self, outputs: Mapping[str, Output], matches: Matches) -> None:
        self.done.outputs += sum(output.is_in_table for output in outputs.values())
        self.done.rows += sum(matches[path].total() for path, one in outputs.items() if one.is_in_table)
        self.done.rows_out_of_table += sum(
            matches[path].total() for path, one in outputs.items() if not one.is_in_table
        )

    def _rewrite(self, inputs: Mapping[str, Output], matches: Matches, claim: Claim) -> bool:
        with self._table.ledger.view() as state:
            schemas = {number: revision.schema for number, revision in state.revisions.items()}
            ranked = [path for path, output in inputs.items() if is_ranked(state, output)]
        retirements = {
            path: Retirement(self._table, claim.staging, path, inputs[path], self._scheme) for path in ranked
        }

        def shape(path: str, rows: pa.Table, shares: Numbers) -> Iterator[tuple[TargetOutput, pa.Table, Numbers]]:
            old = inputs[path]
            assert old.form
            leaves = self.values.in_rows(rows, schemas[old.revision])
            if retirement := retirements.get(path):
                gone, owners = rows.filter(pa.array(leaves)), shares[leaves]
                may_return = ~self.values.in_rows(gone, retirement.key)  # no row of an erased key ever loads
                retirement.add(gone.filter(pa.array(may_return)), owners[may_return])
            target = TargetOutput(path, old.partition, old.form, old.revision, old.epoch, old.lineage)
            yield target, rows.filter(pa.array(~leaves)), shares[~leaves]

        def others(rows: list[SetAside]) -> list[SetAside]:
            return [row for row in rows if not self.values.in_text(row.text)]

        def swap(path: str, edit: Edit) -> bool:
            retirement, rewrite = retirements.get(path), rewrites[path]
            return retirement.record(edit, rewrite.record) if retirement else rewrite.record(edit)

        def record(edit: Edit) -> dict[str, Output]:
            done = {path: output for path, output in inputs.items() if swap(path, edit)}
            for path, output in done.items():
                for load_id, rows in matches[path].items() if output.partition not in SET_ASIDE else ():
                    count_out(edit.state, load_id, output, rows)
            self._note(edit.state)
            return done

        rewrites = {path: Rewrite(self._table, claim.staging, {path: output}) for path, output in inputs.items()}
        for path, rewrite in rewrites.items():
            if inputs[path].form:
                rewrite.write_shaped(shape)
            else:
                rewrite.write_bytes(path, partial(purging.recode_set_aside, others))
        tombstones = [draft for retirement in retirements.values() for draft in retirement.finish()]
        claim.staging.seal([*tombstones, *(draft for rewrite in rewrites.values() for draft in rewrite.drafts)])
        self._count(claim.commit(record), matches)
        return True

    def _history(self) -> list[str]:
        """The Delta files that have left the table, or never entered it, and hold a value."""
        with self._table.ledger.view() as state:
            kept = {
                path: one.output for path, one in state.delta_files.items() if one.output and path not in state.outputs
            }
        pending = list(batches({path: output for path, output in kept.items() if path not in self._known}))
        while pending:
            try:
                matches = self._search.matches(batch := pending.pop())
                self._known |= {path: matches.get(path, Counter()) for path in batch}
            except (ConflictError, NotFoundError):  # one has been deleted meanwhile
                pending += [{path: output} for path, output in batch.items() if len(batch) > 1]
        found = [path for path in kept if self._known.get(path)]
        self.loads.update(load for path in found for load in self._known[path] if load)
        self.done.history_files = len(found)
        return found


def unfinished(state: State) -> dict[str, Sought]:
    return {key: Sought(state.erased[key]) for key in state.erasures.having("pending")}


def finish_erasures(stream: Stream, should_stop: Callable[[], bool], patience: float) -> bool:
    """Those whose command was interrupted. Returns whether none is left."""
    with stream.ledger.view() as state:
        stream.fit.require_erasures(state)
        sought = unfinished(state)
    return not sought or Sweep(stream, sought).run(should_stop, patience)
