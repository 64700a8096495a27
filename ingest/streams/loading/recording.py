"""Enters a batch's attempts in the ledger. It runs inside a transaction, perhaps more than once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.errors import ContentError
from ingest.schema.model import Schema, changes
from ingest.storage.digests import fingerprint
from ingest.streams.discovery.names import original_name
from ingest.streams.expecting import remember_arrival
from ingest.streams.loading.attempts import Attempt, Empty, Failure, FileRead, Repeat, Shared
from ingest.streams.loading.load_records import new_load, notices_of
from ingest.streams.loading.outputs import paths_of
from ingest.streams.loading.planning import UNLOADED, Job
from ingest.streams.loading.widening import WidenFirstError, differ_in_type, has_narrower_outputs, widens_first
from ingest.streams.news import Herald
from ingest.streams.reports import FileReport
from ingest.streams.rules import namesakes, provenance
from ingest.streams.rules.applying import note_rules
from ingest.streams.rules.checks import check_counts, check_row_count
from ingest.streams.rules.guards import Guards
from ingest.streams.rules.modes import COMPETING, Placer, load_with_same_bytes, partitions_held, recall_beaten
from ingest.streams.rules.replacing import Replacer
from ingest.streams.stream import Stream
from ingest.table.edit import Edit
from ingest.table.ledger.records import File, Load, Revision
from ingest.table.templates import Origin, split_extensions

EMPTY = Notice("empty", "It has no rows, so it replaces nothing.")


class Basis(Struct):
    """What a batch's files were read against."""

    epoch: int = 0
    known: Schema = field(default_factory=Schema)
    erasures: int = 0
    has_widened: bool = False  # the table's earlier outputs, as far as that could be done
    notices: dict[str, list[str]] = field(default_factory=dict)  # by key, from the reading that widened them


class SharingFailedError(Exception):
    """Undoes a transaction in which one of the files that share outputs did not load."""

    def __init__(self, outcomes: list[Attempt]) -> None:
        self.outcomes = outcomes


class _Admitted(NamedTuple):
    load: Load
    report: FileReport
    paths: dict[str, str]


class Recorder:
    """Gives a report for each attempt, or None for one that has been outdated and is to be read again."""

    def __init__(self, stream: Stream, edit: Edit, run: str, basis: Basis) -> None:
        self._stream, self._state, self._run, self._basis = stream, edit.state, run, basis
        self._placer, self._guards = Placer(stream, edit.state), Guards(stream, edit.state)
        self._replacer = Replacer(stream, edit)
        self._outputs, self._before = self._replacer.outputs, edit.state.known
        self._is_outdated = (basis.epoch, basis.erasures) != (edit.state.facts.epoch, edit.state.facts.erasures)
        self._vacated: list[tuple[Load, set[str]]] = []
        self._reread: list[tuple[Load, FileReport]] = []  # as they were, if they now bring other columns
        self._revisions: list[Revision] = []
        self._notices: dict[str, list[str]] = {}
        self._column_bits: dict[frozenset[str], str] = {}
        self._now, self._herald = stream.table.store.now(), Herald(stream, edit.state, run)

    def finish(self) -> None:
        state = self._state
        if not self._notices:  # nothing has loaded
            return
        is_mixed = (
            differ_in_type(self._before, state.known) or (not self._basis.has_widened and has_narrower_outputs(state))
            if widens_first(self._stream)
            else False
        )
        if is_mixed:
            raise WidenFirstError(self._before, state.facts.epoch, self._revisions, self._notices)
        recall_beaten(self._stream, state, self._vacated)
        if self._reread:
            gone = [load for load, _ in self._reread]
            self._reread[-1][1].notices += provenance.drop_orphaned_columns(self._stream, state, gone, self._now)
        provenance.note_recipe(self._stream, state, self._recipe)
        note_rules(self._stream, state, hold=False)

    def record(self, attempt: Attempt) -> FileReport | None:
        try:
            report = self._record(attempt)
        except ContentError as error:
            report = self._failure(Failure.of(attempt.job, error))
        if isinstance(attempt, FileRead) and attempt.reading and not (report and report.status == "loaded"):
            # The files after this one were read against the columns that it brought.
            self._is_outdated |= attempt.reading.schema != attempt.known
        if report:
            report.bytes, report.seconds = attempt.job.entry.size, attempt.seconds
        return report

    def _record(self, attempt: Attempt) -> FileReport | None:
        job = attempt.job
        if isinstance(attempt, FileRead):
            return self._file_read(attempt)
        if isinstance(attempt, Repeat):
            return self._repeat(job, attempt.digest)
        if isinstance(attempt, Failure):
            return None if self._may_now_load(attempt) else self._failure(attempt)
        assert isinstance(attempt, Empty)
        if self._stream.form and not self._is_accepted(job):
            check_counts(self._stream.settings.checks, 0, 0)
            check_row_count(self._stream.settings, attempt)
        self._save(job, state="skipped", error=str(EMPTY), context=self._stream.fit.context(self._state))
        return FileReport(self._stream.name, job.name, "skipped", notices=[EMPTY])

    def _may_now_load(self, failure: Failure) -> bool:
        """A failure on content is remembered, so it must not rest on columns that have since changed."""
        if self._basis.erasures != self._state.facts.erasures:  # its message may quote what has been erased since
            return True
        if failure.is_death or failure.lasts == "no":
            return False
        return self._is_outdated or (failure.lasts == "until_settled" and self._basis.known != self._before)

    def _file(self, job: Job) -> File:
        return self._state.files.get(job.key) or File(job.name)

    def _is_accepted(self, job: Job) -> bool:
        return self._file(job).accepted == job.entry.version

    def _save(self, job: Job, **changes: object) -> None:
        """Record how the version in the source fared. A moved file is not that version."""
        if job.moved:
            changes = {name: value for name, value in changes.items() if name == "loads"}
        else:
            original = original_name(job.name)
            seen = {"name": job.name, "version": job.entry.version, "modified": job.entry.modified}
            cleared = {"error": None, "loggable_error": None, "context": None, "deaths": 0}
            changes = {**seen, "at": self._now, "run": self._run, **cleared, **changes}
            changes["marker"] = job.company.marker_stamp or self._file(job).marker
            changes["original"] = None if original == job.name else original
        file = self._file(job)
        self._state.files.put(job.key, self._herald.of_file(file, replace(file, **changes)))

    def _failure(self, failure: Failure) -> FileReport:
        job, context = failure.job, None
        if failure.lasts != "no":
            context = self._stream.fit.context(self._state, with_schema=failure.lasts == "until_settled")
        error = {"error": failure.message, "loggable_error": failure.loggable}
        self._save(job, state="failed", context=context, deaths=self._file(job).deaths * failure.is_death, **error)
        report = FileReport(self._stream.name, job.name, "failed", error=failure.message)
        report.loggable_error, report.is_deferred = failure.loggable, failure.is_passing
        return report

    def _repeat(self, job: Job, digest: str) -> FileReport | None:
        stream, state = self._stream, self._state
        same = load_with_same_bytes(stream, self._file(job), digest, job.moved)
        if same is None and (found := namesakes.original_of(stream, state, job, digest)):
            if (
                state.is_claimed(found[0])
                and found[0] not in self._notices
                and namesakes.takes_over(stream, state, job, found[0])
            ):
                return None
            same = namesakes.enter_repeat(stream, state, job, *found)
        if same is None or same.redo:
            return None
        self._save(job, state="loaded", current=same.id)
        if same.unloaded:
            return FileReport(stream.name, job.name, "skipped", notices=[UNLOADED])
        text = f"The same bytes have loaded before{f' as {same.copy_of}' if same.copy_of else ''}."
        return FileReport(stream.name, job.name, "unchanged", notices=[Notice("same_bytes", text)])

    def _file_read(self, read: FileRead) -> FileReport | None:
        admitted = self._admit(read, {partition: staged.rows for partition, staged in read.partitions.items()})
        if not isinstance(admitted, _Admitted):
            return admitted
        load, report, paths = admitted
        revision = self._revision_of(read.reading.schema) if read.reading else 0
        shares = {partition: [(load.id, staged.rows)] for partition, staged in read.partitions.items()}
        for placed in self._outputs.put(paths, load.short_id, read.partitions, shares, revision).values():
            report.outputs += placed
        return report

    def record_shared(self, shared: Shared) -> list[FileReport | None]:
        """The outputs are entered only if every member loads."""
        loads, reports = [], []
        refused: list[Attempt] = []
        brought: list[dict[str, int]] = [{} for _ in shared.members]
        for partition, counts in shared.shares.items():
            for index, count in counts.items():
                brought[index][partition] = count
        for read, rows in zip(shared.members, brought, strict=True):
            try:
                admitted = self._admit(read, rows)
            except ContentError as error:
                refused.append(Failure.of(read.job, error))
                continue
            if admitted is None:
                raise SharingFailedError(refused)
            if not isinstance(admitted, _Admitted):
                refused.append(Repeat(read.job, read.digest))
                continue
            loads.append(admitted.load)
            reports.append(admitted.report)
            admitted.report.bytes, admitted.report.seconds = read.job.entry.size, read.seconds
        if refused or self._is_too_narrow(shared.schema, self._state.known):
            raise SharingFailedError(refused)
        short_id, revision = fingerprint(*(load.id for load in loads))[:8], self._revision_of(shared.schema)
        origin = Origin(self._stream.settings.table_name + ".csv", short_id, loads[0].labels, loads[0].started)
        paths = paths_of(self._stream, origin, shared.partitions)
        shares = {at: [(loads[index].id, rows) for index, rows in shared.shares[at].items()] for at in paths}
        for partition, placed in self._outputs.put(paths, short_id, shared.partitions, shares, revision).items():
            for index in shared.shares[partition]:
                reports[index].outputs += placed
        return list(reports)

    def _admit(self, read: FileRead, rows: Mapping[str, int]) -> _Admitted | FileReport | None:
        """Enter the load, with so many rows in each partition, and make room for it. No row goes before a refusal."""
        stream, state, job = self._stream, self._state, read.job
        same = load_with_same_bytes(stream, self._file(job), read.digest, job.moved)
        if not same.redo if same else namesakes.original_of(stream, state, job, read.digest):
            return self._repeat(job, read.digest)
        schema = self._merged_schema(read)
        if schema is None or (job.moved and not same):
            return None
        is_accepted = self._is_accepted(job) or bool(same and same.accepted)
        if not namesakes.follow_move(stream, state, job, is_accepted):
            return None
        file = self._file(job)
        load = replace(new_load(read, file, same, self._run, self._now), accepted=is_accepted, recipe=self._recipe)
        placement = self._placer.place(job.key, load, rows, is_redo=same is not None)
        if not is_accepted:
            if read.reading:
                check_counts(stream.settings.checks, load.rows_written, load.rows_rejected)
                check_row_count(stream.settings, read, is_redo=same is not None)
            self._guards.check(job.key, job.name, load, placement, rows, schema, same)
        kept = [partition for partition in read.partitions if partition not in placement.beaten]
        origin = Origin(job.name, load.short_id, load.labels, load.started)
        paths = paths_of(self._stream, origin, kept, split_extensions(job.name)[1])

        self._advance_schema(schema, job.name)
        if same and stream.mode in COMPETING:  # read with other keys, its rows may fall elsewhere
            self._vacated.append((same, partitions_held(state, same) - set(rows)))
        remember_arrival(stream, state, job.key)
        losses = self._replacer.replace(job.key, job.name, load, placement)
        left_out = read.rows_excluded + sum(rows[partition] for partition in placement.beaten)
        notices = [*self._basis.notices.get(job.key, ()), *notices_of(read, None if same else file, placement, rows)]
        self._notices[job.key] = list(read.reading.notices) if read.reading else []
        report = FileReport(
            stream.name,
            job.name,
            "loaded",
            load.rows_written - left_out,
            load.rows_rejected,
            load.rows_skipped + left_out,
        )
        report.notices, report.rows_replaced = list(dict.fromkeys(notices)), sum(count for _, count in losses)
        load = replace(
            load,
            rows_written=report.rows_written,
            rows_skipped=report.rows_skipped,
            notices=tuple(map(str, report.notices)),
        )
        load = replace(
            load,
            columns=self._bits_of(read),
            replaced=same.replaced if same and not placement.evicted else tuple(losses[: Replacer.KEPT]),
        )
        if same and same.columns != load.columns:
            self._reread.append((same, report))
        self._enter(read, load)
        return _Admitted(load, report, paths)

    def _enter(self, read: FileRead, load: Load) -> None:
        job, state = read.job, self._state
        # A version that has no rows left and cannot be read again is forgotten.
        others = [
            other
            for other in self._file(job).loads
            if job.moved or other.taken or state.outputs.having("load", other.id)
        ]
        loads = tuple(sorted([*others, load], key=lambda other: other.started))
        self._save(job, state="loaded", current=load.id, loads=loads, accepted=None)
        if (day := self._stream.dating.day(load.date, load.modified).isoformat()) not in state.deliveries:
            state.deliveries.put(day, True)
        for kind, draft in read.set_aside.items():
            self._outputs.put_set_aside(load, kind, draft)

    @cached_property
    def _recipe(self) -> str:
        return provenance.recipe_of(self._stream)

    def _bits_of(self, read: FileRead) -> str:
        keys = read.reading.columns if read.reading else frozenset()
        if keys not in self._column_bits:
            self._column_bits[keys] = provenance.column_bits(self._state, keys)
        return self._column_bits[keys]

    def _merged_schema(self, read: FileRead) -> Schema | None:
        current, reading = self._state.known, read.reading
        if self._is_outdated:
            return None
        if reading is None:
            return current
        merged = reading.schema if read.known == current else reading.merged_into(current)
        if merged and read.partitions and self._is_too_narrow(reading.schema, merged):
            self._is_outdated = True  # the later files too, so that they keep their order
            return None
        return merged

    def _is_too_narrow(self, written: Schema, schema: Schema) -> bool:
        return widens_first(self._stream) and differ_in_type(written, schema)

    def _advance_schema(self, schema: Schema, name: str) -> None:
        state, current = self._state, self._state.known
        if schema == current:
            return
        if schema.shape == current.shape:
            state.revisions.put(state.facts.revision, replace(state.revisions[state.facts.revision], schema=schema))
            return
        state.facts = replace(state.facts, revision=max(state.revisions, default=0) + 1)
        self._herald.of_columns(current.columns, schema.columns, name)
        self._revisions.append(Revision(schema, name, self._now, tuple(changes(current, schema))))
        state.revisions.put(state.facts.revision, self._revisions[-1])

    def _revision_of(self, schema: Schema) -> int:
        """Rows that were written while another worker changed the columns have a shape of their own."""
        state = self._state
        if schema.columns == state.known.columns or schema.shape == state.known.shape:
            return state.facts.revision
        number = max(state.revisions, default=0)
        if state.revisions.get(number) != Revision(schema):
            state.revisions.put(number := number + 1, Revision(schema))
        return number
