"""Leaves tombstones for stored rows that expire or are erased, in the transaction that takes those out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa

from ingest.schema.model import Schema
from ingest.table.claims import Claim
from ingest.table.edit import Edit
from ingest.table.erasure import purging
from ingest.table.ledger.records import Output
from ingest.table.ledger.state import State
from ingest.table.partitioning.blocks import Numbers
from ingest.table.rewriting import Rewrite, batches
from ingest.table.staging import Draft, Staging
from ingest.table.table import Table
from ingest.table.upsert.candidates import Candidates
from ingest.table.upsert.rule import is_upsert, rule_of
from ingest.table.upsert.schemes import OPEN, SEALED, key_mark_of, tombstones_of
from ingest.table.upsert.tombstones import KeyHasher, TombstoneFile, copy_tombstones


def is_ranked(state: State, output: Output) -> bool:
    """Outputs of an earlier layout are never merged."""
    return is_upsert(state.facts.layout) and output.form is not None and output.epoch >= state.facts.laid_out


class Retirement:
    """Of some or all rows of one output that `is_ranked`."""

    def __init__(self, table: Table, staging: Staging, path: str, output: Output, scheme: str) -> None:
        self._table, self._staging, self._path, self._output, self._scheme = table, staging, path, output, scheme
        with table.ledger.view() as state:
            self._facts, schemas = state.facts, {number: one.schema for number, one in state.revisions.items()}
        revision = self._facts.revision if output.epoch == self._facts.epoch else output.revision
        self._candidates = Candidates(table, rule_of(self._facts.layout, schemas[revision]), schemas, revision)
        self._hasher = KeyHasher(table, scheme)
        self._file = TombstoneFile(staging, scheme, self._candidates.order_column)
        self.key = Schema(tuple(self._candidates.stored_key_columns(output.revision)))  # as the output has it

    def add(self, rows: pa.Table, shares: Numbers) -> None:
        if rows.num_rows:
            candidates = self._candidates
            compared = candidates.stored_keys_and_order(rows, self._output.revision)
            stones = self._hasher.tombstones(compared, candidates.key_columns, candidates.order_column)
            self._file.add(stones, shares, self._output)

    def add_all(self) -> None:
        reader = Rewrite(self._table, self._staging, {self._path: self._output})
        with closing(reader.rows(self._candidates.names_in)) as parts:
            for _, rows, shares in parts:
                self.add(rows, shares)

    def finish(self) -> list[Draft]:
        """What is to be sealed."""
        if self._file.is_empty:
            return []
        self._file.close()
        return [self._file.draft]

    def record(self, edit: Edit, take_out: Callable[[Edit], bool]) -> bool:
        """In a transaction. False if another worker has got ahead, or `take_out` says so."""
        facts, output = edit.state.facts, self._output
        if (
            (facts.layout, facts.epoch) != (self._facts.layout, self._facts.epoch)
            or edit.state.outputs.get(self._path) != output
            or (self._scheme == OPEN and facts.erasures)
        ):
            return False
        # Each tombstone ranks as its row did, so no other row has to move.
        with _in_place(edit, not (output.is_unmerged or self._candidates.has_other_types(output.revision))):
            if (is_done := take_out(edit)) and not self._file.is_empty:
                self._file.record(edit, self._table)
        return is_done


@contextmanager
def _in_place(edit: Edit, is_merged: bool = True) -> Iterator[None]:
    edit.marks.is_merging = is_merged
    yield
    edit.marks.is_merging = False


def seal_tombstones(table: Table, keyed: str, should_stop: Callable[[], bool]) -> bool:
    """Put the open ones under the key of that scheme, as an erased value may be behind one. False if it is stopped."""

    def seal(inputs: Mapping[str, Output], claim: Claim) -> bool:
        def record(edit: Edit) -> bool:
            if any(edit.state.outputs.get(path) != output for path, output in inputs.items()):
                return False
            with _in_place(edit):
                for path in inputs:
                    edit.remove(path)
                file.record(edit, table, is_unmerged=any(output.is_unmerged for output in inputs.values()))
            return True

        file = copy_tombstones(table, inputs, TombstoneFile(claim.staging, scheme, order), KeyHasher(table, scheme))
        claim.staging.seal([file.draft])
        return claim.commit(record)

    scheme = SEALED + key_mark_of(keyed)
    while True:
        with table.ledger.view() as state:
            if not (waiting := {path: one for path, one in tombstones_of(state).items() if one.partition == OPEN}):
                return True
            order = state.known.find(rule_of(state.facts.layout, state.known).order_by or "")
        for batch in batches(waiting):
            if should_stop():
                return False
            purging.under_claim(table, batch, partial(seal, batch))
