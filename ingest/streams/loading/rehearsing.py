"""Goes through a load, guards and checks included, and says what it would change. The table stays as it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from ingest.errors import ConflictError, ContentError, NotFoundError, StorageError
from ingest.schema.model import Schema
from ingest.storage import Store
from ingest.streams.discovery.readiness import why_refused
from ingest.streams.discovery.selection import DeliveryPart
from ingest.streams.loading.attempts import FileRead, Stale
from ingest.streams.loading.batch_reading import BatchReader, Fetched
from ingest.streams.loading.delivery_reading import PartsReader
from ingest.streams.loading.planning import Job
from ingest.streams.loading.recording import Basis, Recorder
from ingest.streams.loading.rehearsal_staging import RehearsalStaging
from ingest.streams.reports import Progress
from ingest.streams.stream import Stream
from ingest.table.edit import Edit
from ingest.table.ledger.records import File, Load, Output
from ingest.table.ledger.state import State

if TYPE_CHECKING:
    from ingest.streams.loading.forecasting import MergeForecast

_CHANGING = "It, or the table, changed while it was read. Try again."


class PartitionChange(Struct):
    partition: str
    before: int
    removed: int
    added: int
    after: int


class Rehearsal(Struct):
    problem: str | None = None  # why it would fail
    can_accept: bool = False  # only a guard or a check objects; the figures are those of accepting it
    rows_added: int = 0
    rows_replaced: int = 0
    replaced: dict[str, int] = field(default_factory=dict)  # rows, by the file that they are from
    partitions: list[PartitionChange] = field(default_factory=list)  # those that would shrink first
    notices: list[str] = field(default_factory=list)


def rehearse(stream: Stream, job: Job, holder: Store, prepare: Callable[[State], None]) -> Rehearsal:
    """`holder` has the bytes of a single file for now. `prepare` is the transaction that will come before the load."""
    staging = RehearsalStaging(stream)
    try:
        rehearser = _Rehearser(stream, job, holder, prepare, staging)
        refused = rehearser.outcome(accept=False)
        if refused.problem and not (accepted := rehearser.outcome(accept=True)).problem:
            return replace(accepted, problem=refused.problem, can_accept=True)
        return refused
    except (ConflictError, NotFoundError):
        return Rehearsal(_CHANGING)
    finally:
        staging.clear()


class _Rehearser:
    """Reads once, and then tries the ledger's transaction as often as it is asked to."""

    def __init__(
        self, stream: Stream, job: Job, holder: Store, prepare: Callable[[State], None], staging: RehearsalStaging
    ) -> None:
        def begin(state: State) -> tuple[Basis, File | None]:
            prepare(state)
            return Basis(state.facts.epoch, state.known, state.facts.erasures, True), state.files.get(job.key)

        self._stream, self._job, self._prepare, self._staging = stream, job, prepare, staging
        with stream.ledger.view() as state:
            self._basis, file = state.propose(begin)[0]
        stream.config.make_importable()
        kind = _PartsRehearsal if job.company.parts else _FileRehearsal
        [self._attempt] = kind(stream, staging, self._basis.known, file, holder).extract([job])
        staging.seal(self._attempt.drafts if isinstance(self._attempt, FileRead) else ())

    def outcome(self, *, accept: bool) -> Rehearsal:
        def entered(state: State) -> tuple[Rehearsal, list[_Rows] | MergeForecast | None]:
            result, load = self._record(state, accept)
            if load is None:
                return result, None
            if self._stream.mode == "upsert":
                from ingest.streams.loading.forecasting import MergeForecast

                return result, MergeForecast(self._stream.table, self._staging, state)
            return result, [_Rows(one.partition, one.rows, one.rows_of(load.id)) for one in _in_table(state)]

        with self._stream.ledger.view() as state:
            before = _in_table(state)
            result, after = state.propose(entered)[0]
        if after is not None and not isinstance(after, list):
            result, after = self._merged(after, before, accept)
        return result if after is None else replace(result, partitions=_changes(before, after))

    def _merged(self, merge: MergeForecast, before: list[Output], accept: bool) -> tuple[Rehearsal, list[_Rows] | None]:
        """The rows of an upsert table meet only after the load."""

        def counted(state: State) -> Rehearsal:
            result, load = self._record(state, accept)
            if load is None:
                return result
            merge.moves.count(state)
            load = state.load(load.id)[1]
            return replace(result, rows_replaced=result.rows_replaced + load.rows_ousted, replaced=dict(load.replaced))

        try:
            merge.decide()
        except ContentError as error:
            return Rehearsal(str(error)), None
        with self._stream.ledger.view() as state:
            if _in_table(state) != before:
                return Rehearsal(_CHANGING), None
            result = state.propose(counted)[0]
        own = self._staging.files
        after = [_Rows(output.partition, rows, rows * (path in own)) for path, output, rows in merge.rows_in_table()]
        if out := result.rows_added - sum(one.new for one in after):
            result.notices.append(f"{out:,} row(s) of it stay out: each deletes its key, or another row is newer.")
        return result, after

    def _record(self, state: State, accept: bool) -> tuple[Rehearsal, Load | None]:
        stream, job = self._stream, self._job
        self._prepare(state)
        if accept:
            state.files.put(job.key, replace(state.files[job.key], accepted=job.entry.version))
        if reason := why_refused(stream, state, state.files[job.key], job.found):
            return Rehearsal(reason), None
        recorder = Recorder(stream, Edit(state, ""), "", self._basis)
        report = None if isinstance(self._attempt, Stale) else recorder.record(self._attempt)
        if report is None or report.error:
            return Rehearsal(report.error if report else _CHANGING), None
        load = state.files[job.key].load if report.status == "loaded" else None
        replaced = dict(load.replaced) if load and report.rows_replaced else {}
        counts = report.rows_written, report.rows_replaced
        return Rehearsal(None, False, *counts, replaced, notices=list(map(str, report.notices))), load


class _Rows(NamedTuple):
    """Those of one output that the table would have."""

    partition: str
    total: int
    new: int


def _in_table(state: State) -> list[Output]:
    return [output for output in state.outputs.values() if output.is_in_table]


def _changes(outputs: list[Output], afterwards: Iterable[_Rows]) -> list[PartitionChange]:
    before, new, after = Counter[str](), Counter[str](), Counter[str]()
    for output in outputs:
        before[output.partition] += output.rows
    for rows in afterwards:
        new[rows.partition] += rows.new
        after[rows.partition] += rows.total
    added = new | (after - before)  # rows that a replaced version had beaten come back
    changes = (
        PartitionChange(at, before[at], before[at] + added[at] - after[at], added[at], after[at])
        for at in before | after
    )
    touched = (one for one in changes if one.removed or one.added)
    return sorted(touched, key=lambda one: (one.after >= one.before, one.partition))


class _FileRehearsal(BatchReader):
    def __init__(
        self, stream: Stream, staging: RehearsalStaging, known: Schema, file: File | None, holder: Store
    ) -> None:
        """`file` is as the ledger will have it."""
        super().__init__(stream, staging, known, Progress())
        self._record, self._holder = file, holder

    def fetch(self, jobs: Iterable[Job]) -> Generator[Fetched]:
        yield from ((job, None) for job in jobs)

    def open(self, wanted: Job | DeliveryPart, data: bytes | StorageError | None) -> BinaryIO:
        return self._holder.open(wanted.entry) if isinstance(wanted, Job) else super().open(wanted, data)

    def _file(self, job: Job) -> File | None:
        return self._record


class _PartsRehearsal(_FileRehearsal, PartsReader):
    pass
