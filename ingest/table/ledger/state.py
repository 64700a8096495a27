"""The ledger's records as of one entry, and the transactions that are tried out on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple, TypeVar

import xxhash
from msgspec.structs import asdict, replace

from ingest.schema.model import Column, Schema, by_key
from ingest.table.ledger.encoding import new_token
from ingest.table.ledger.kinds import PagedRecords, Records, Term
from ingest.table.ledger.pages import LevelReader, Recent
from ingest.table.ledger.records import (
    SUPERSEDED,
    TOMBSTONES,
    Change,
    ClaimRecord,
    DeltaFile,
    DeltaState,
    Erased,
    Erasure,
    Extent,
    Facts,
    File,
    Intent,
    Load,
    Maintained,
    News,
    Outbox,
    Output,
    Revision,
    Run,
    RunUpdate,
    Stray,
    Watchlist,
)

T = TypeVar("T")
KEPT_RUNS = 200
KEPT_FAILURES = 25  # by name, for each run
_LATEST_OF_A_RUN = "error", "unloaded", "unloaded_names", "notices", "claim"
_NO_FACTS, _NO_DELTA = Facts(), DeltaState()


class Transaction(NamedTuple):
    change: Change
    reads: frozenset[int]  # hashes, of which two alike cost no more than a needless second attempt
    writes: frozenset[int]


def intent_key(claim: str, path: str) -> str:
    return f"{claim}/{path}"


def _intent_terms(key: str, intent: Intent) -> Iterator[Term]:
    return zip(("claim", "path"), key.split("/", 1), strict=True)


def _claim_terms(key: str, claim: ClaimRecord) -> Iterator[Term]:
    yield from (("key", key) for key in claim.keys)
    yield from (("folder", folder) for folder in claim.folders)


def _file_terms(key: str, file: File) -> Iterator[Term]:
    if file.loads:
        yield "name", file.original or file.name
    if file.unfinished:
        yield ("unfinished",)
        yield from (("staging", owner) for owner in file.unfinished.owners)
    for load in file.loads:
        yield "load", load.id
        if load.redo:
            yield ("redo",)
        if load.family:
            yield from (("family", load.family, month) for month in load.days)


def _output_terms(path: str, output: Output) -> Iterator[Term]:
    yield "partition", output.partition
    if output.form:
        yield "epoch", output.epoch
    if output.form and output.form.typed:
        yield "revision", output.revision
    if output.is_unmerged:
        yield ("held back",) if output.is_held_back else ("unmerged",)
    elif output.reserve == SUPERSEDED:
        yield ("dormant",)
    if output.reserve == TOMBSTONES:
        yield (TOMBSTONES,)
    yield from (("load", load) for load, _ in output.shares)


def _delta_terms(path: str, file: DeltaFile) -> Iterator[Term]:
    if file.is_pending:
        yield ("pending",)
    yield from (("beaten", load) for load in file.beaten)


def _erasure_terms(key: str, erasure: Erasure) -> Iterator[Term]:
    if erasure.is_pending:
        yield ("pending",)


def _shortened(old: File | None, new: File | None) -> File | None:
    """A name that is delivered again and again must not repeat its whole history in every entry."""
    if old is None or new is None:
        return new
    kept = sum(1 for _ in takewhile(bool, map(operator.is_, old.loads, new.loads)))
    return replace(new, loads=new.loads[kept:], kept=kept) if kept else new


def _wider(old: Column, new: Column) -> Column:
    is_widened = old.type in ("integer", "date") or new.type == "text"
    return new if old.unsettled or (is_widened and not new.unsettled) else old


class State:
    def __init__(self, levels: Sequence[LevelReader] = ()) -> None:
        self.levels = levels
        self.sequence = 0  # how many transactions have counted
        self.token = ""  # the last one's
        self._facts: Records[str, Facts] = Records("facts")
        self.files = PagedRecords("files", _file_terms, dict[str, File | None], levels)  # by full location
        self.outputs = PagedRecords("outputs", _output_terms, dict[str, Output | None], levels)  # by path in the lake
        self._delta: Records[str, DeltaState] = Records("delta")
        self.delta_files = PagedRecords("delta_files", _delta_terms, dict[str, DeltaFile | None], levels)  # by path
        self._maintained: Records[str, Maintained] = Records("maintained")
        self.claims = Records("claims", _claim_terms)
        self.intents = Records("intents", _intent_terms)
        self.strays: Records[str, Stray] = Records("strays")
        self.revisions: Records[int, Revision] = Records("revisions")
        self.deliveries: Records[str, bool] = Records("deliveries")  # the days for which a file has loaded
        self.news: Records[str, News] = Records("news")
        self.outboxes: Records[str, Outbox] = Records("outboxes")  # by stream
        self.watchlists: Records[str, Watchlist] = Records("watchlists")  # by stream
        self.erased: Records[str, Erased] = Records("erased")
        self.erasures = Records("erasures", _erasure_terms)  # by the same keys
        self.kinds: dict[str, Records[Any, Any]] = {
            records.name: records for records in vars(self).values() if isinstance(records, Records)
        }
        self.runs: dict[str, Run] = {}  # the latest ones; a transaction cannot depend on them
        self._run_updates: list[tuple[str, RunUpdate]] = []

    @property
    def facts(self) -> Facts:
        return self._facts.get("table") or _NO_FACTS

    @facts.setter
    def facts(self, facts: Facts) -> None:
        if facts != self.facts:
            self._facts.put("table", facts)

    @property
    def delta(self) -> DeltaState:
        """It changes with every version, so a load's transaction must not read it."""
        return self._delta.get("log") or _NO_DELTA

    @delta.setter
    def delta(self, delta: DeltaState) -> None:
        self._delta.put("log", delta)

    @property
    def maintained(self) -> Maintained:
        return self._maintained.get("last") or Maintained()

    @maintained.setter
    def maintained(self, maintained: Maintained) -> None:
        self._maintained.put("last", maintained)

    @property
    def known(self) -> Schema:
        """What files are read against. A whole reload begins it afresh."""
        revision = self.revisions.get(self.facts.revision)
        return revision.schema if revision else Schema()

    @property
    def schema(self) -> Schema:
        """The columns that readers see. During a whole reload, they cover the outputs that it has yet to replace."""
        earlier = [path for epoch in range(self.facts.epoch) for path in self.outputs.having("epoch", epoch)]
        if not earlier:
            return self.known
        columns: dict[str, Column] = {}
        for number in (*sorted({self.outputs[path].revision for path in earlier}), self.facts.revision):
            for key, column in by_key(self.revisions[number].schema.columns).items():
                columns[key] = _wider(columns[key], column) if key in columns else column
        return replace(self.known, columns=tuple(columns.values()))

    def load(self, load_id: str) -> tuple[str, Load]:
        """A load, and the key of its file."""
        key = self.files.having("load", load_id)[0]
        return key, next(load for load in self.files[key].loads if load.id == load_id)

    def started(self, output: Output) -> float:
        """When the load of its first rows began, or 0 if that has been forgotten."""
        first = next(load for load, _ in output.shares if load)
        return self.load(first)[1].started if self.files.having("load", first) else 0

    def update_load(self, load_id: str, **changes: Any) -> None:
        key = self.files.having("load", load_id)[0]
        loads = tuple(replace(load, **changes) if load.id == load_id else load for load in self.files[key].loads)
        self.files.put(key, replace(self.files[key], loads=loads))

    def count_lost(self, load_id: str, rows: int) -> None:
        """So many of a load's rows have left the table."""
        load = self.load(load_id)[1]
        self.update_load(load_id, rows_lost=min(load.rows_lost + rows, load.rows_written))

    def awaiting_redo(self) -> set[str]:
        """The ids of the loads that are to be read again."""
        return {load.id for key in self.files.having("redo") for load in self.files[key].loads if load.redo}

    def holders(self) -> set[str]:
        """The ids of the loads that have rows in the lake."""
        outputs = (output for output in self.outputs.values() if output.reserve != TOMBSTONES)
        return {load for output in outputs for load, _ in output.shares if load}

    def is_claimed(self, key: str) -> bool:
        return bool(self.claims.having("key", key))

    def keeps_staging(self, owner: str) -> bool:
        """Whether an unfinished delivery needs what this claim staged or placed, although the claim may be over."""
        return self.facts.has_deliveries and bool(self.files.having("staging", owner))

    def intents_of(self, claim: str) -> dict[str, Intent]:
        """By path."""
        return {key.partition("/")[2]: self.intents[key] for key in self.intents.having("claim", claim)}

    def intents_at(self, path: str) -> list[Intent]:
        return [self.intents[key] for key in self.intents.having("path", path)]

    def staged(self, path: str) -> tuple[Extent, ...] | None:
        """Where an output's bytes wait, or None once it is known to be published."""
        digest = self.outputs[path].digest
        return next((intent.staged for intent in reversed(self.intents_at(path)) if intent.digest == digest), None)

    def update_run(self, run_id: str, update: RunUpdate) -> None:
        """In a transaction. It shows once that has counted."""
        self._run_updates.append((run_id, update))

    def ask_to_forget(self) -> None:
        """In a transaction that takes cell values out of the records. `Ledger.forget_if_asked` does the rest."""
        self.facts = replace(self.facts, to_forget=new_token())

    def propose(self, decide: Callable[[State], T]) -> tuple[T, Transaction | None]:
        """Run a transaction and undo it. The proposal is None if it changes nothing."""
        for records in self.kinds.values():
            records.begin()
        try:
            result = decide(self)
        finally:
            traces = {name: records.take_back() for name, records in self.kinds.items()}
            runs, self._run_updates = self._run_updates, []
        changed: dict[str, Any] = {name: trace[0] for name, trace in traces.items() if trace[0]}
        if not changed and not runs:
            return result, None
        footprints = [self.kinds[name].footprint(*trace) for name, trace in traces.items()]
        reads, writes = (
            frozenset(xxhash.xxh32_intdigest(name.encode()) for names in side for name in names)
            for side in zip(*footprints, strict=True)
        )
        changed["files"] = {key: _shortened(self.files.get(key), new) for key, new in traces["files"][0].items()}
        return result, Transaction(Change(runs=runs, **changed), reads, writes)

    def apply(self, token: str, change: Change) -> None:
        for key, file in change.files.items():
            if file and file.kept:
                change.files[key] = replace(file, loads=self.files[key].loads[: file.kept] + file.loads, kept=0)
        for name, records in self.kinds.items():
            records.apply(getattr(change, name))
        for run_id, update in change.runs:
            self.runs[run_id] = _updated(self.runs.get(run_id), update)
            if len(self.runs) > KEPT_RUNS:
                finished = (key for key, run in self.runs.items() if key != run_id and len(run.done) >= run.batches)
                del self.runs[next(finished, next(iter(self.runs)))]
        self.sequence, self.token = self.sequence + 1, token

    def unpaged(self) -> Change:
        """The change from nothing to the kinds that a checkpoint holds whole."""
        kinds = {name: records for name, records in self.kinds.items() if not isinstance(records, PagedRecords)}
        runs = [(run_id, RunUpdate(**asdict(run))) for run_id, run in self.runs.items()]
        return Change(runs=runs, **{name: dict(records.items()) for name, records in kinds.items()})

    def recent(self) -> dict[str, Recent]:
        return {records.name: records.recent() for records in (self.files, self.outputs, self.delta_files)}

    def trim(self) -> None:
        for level in self.levels:
            level.trim()


def _updated(run: Run | None, update: RunUpdate) -> Run:
    run = run or Run(update.trigger, update.started, update.updated)
    given = {name: getattr(update, name) for name in ("batches", "left", "worker")}
    failures = (item for item in (run.failures | update.failures).items() if item[0] not in update.recovered)
    counted = len(run.failures.keys() & update.failures.keys()) + len(update.recovered)
    return replace(
        run,
        updated=max(run.updated, update.updated),
        done=tuple(dict.fromkeys(run.done + update.done)) if update.done else run.done,
        failed=max(0, run.failed + update.failed - counted),
        failures=dict(islice(failures, KEPT_FAILURES)),
        **{name: value for name, value in given.items() if value is not None},
        **{name: getattr(update, name) or getattr(run, name) for name in _LATEST_OF_A_RUN},
        **{name: getattr(run, name) + getattr(update, name) for name in ("loaded", "skipped", "rows")},
    )
