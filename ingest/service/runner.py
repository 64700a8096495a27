"""Every run, whoever starts it: catch up with the ledger, finish what dead workers left, plan, and carry out.

Runs differ only in who is given the `PlannedRun`: `load_here`, or `queue.fanout.fan_out` for the function app.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

from msgspec.structs import replace

from ingest.core import secrets
from ingest.errors import ConfigError, StorageError
from ingest.service.notifying.noticing import notice_run, noticing_errors
from ingest.service.notifying.outbox import send_due
from ingest.service.opening import AnyPath, in_source, open_streams, require_taken, select, single_stream
from ingest.storage import Entry
from ingest.streams.changing.maintenance import keep_up
from ingest.streams.changing.reloading import accept_files, begin_reload, give_up
from ingest.streams.changing.retention import expire_if_due
from ingest.streams.discovery import listing
from ingest.streams.discovery.selection import Selection
from ingest.streams.history import RunContext, end_claims_of_exited
from ingest.streams.loading import planning
from ingest.streams.loading.batch import load_batch
from ingest.streams.loading.cleanup import take_away
from ingest.streams.loading.delivery_progress import drop_abandoned
from ingest.streams.loading.planning import Job, Plan, Standing
from ingest.streams.loading.upserting import finish_merge
from ingest.streams.reports import Progress, Report
from ingest.streams.rules.applying import apply_rules, try_rules
from ingest.streams.rules.provenance import older_recipe_notices
from ingest.streams.stream import Stream
from ingest.table.recovery import recover, sweep_leftovers


class PlannedRun(NamedTuple):
    """A run that knows what there is to do. Whoever carries it out adds the outcome to `report`."""

    stream: Stream
    selection: Selection
    plan: Plan
    run: RunContext
    report: Report


def load_source(
    source: AnyPath, destination: AnyPath, name: str, keys: Mapping[str, Any], progress: Progress, *, reload: bool
) -> Report:
    """Run one stream that has no config file."""
    config, file = single_stream(source, destination, name, keys)
    return run_streams(open_streams(config), select(files=file or ()), progress, reload=reload)


def run_streams(
    streams: list[Stream],
    selection: Selection,
    progress: Progress,
    *,
    reload: bool = False,
    dry_run: bool = False,
    accept: bool = False,
    queue: bool = False,
) -> Report:
    """Run each stream or, with chosen files, each that takes one. A config that no longer fits stops them all first."""
    if accept and not selection.files:
        raise ConfigError("Name the files to accept with --file.")
    selection = in_source(streams, selection)
    require_taken(streams, selection.files)
    report = Report()
    try:
        _run_each(streams, selection, progress, report, reload=reload, dry_run=dry_run, accept=accept, queue=queue)
    except ConfigError:
        send_due(() if dry_run else streams, is_last_chance=True)
        raise
    report.notices += send_due(() if dry_run or queue else streams, is_last_chance=True)
    return report


def _run_each(
    streams: list[Stream],
    selection: Selection,
    progress: Progress,
    report: Report,
    *,
    reload: bool,
    dry_run: bool,
    accept: bool,
    queue: bool,
) -> None:
    ready = []
    for stream in streams:
        files = tuple(name for name in selection.files if not stream.intake.why_not(name))
        if selection.files and not files:
            continue
        if not queue:
            stream.require_usable()
        try:
            with nullcontext() if dry_run else noticing_errors(stream):
                stream.refresh_for_loading(reload=reload)
            ready.append((stream, replace(selection, files=files)))
        except StorageError as error:
            report.errors.append(describe(stream, error))
    is_fresh = True
    for stream, chosen in ready:
        run = RunContext(progress=progress)
        outcome = run_stream(
            stream, chosen, run, reload=reload, dry_run=dry_run, accept=accept, queue=queue, is_fresh=is_fresh
        )
        is_fresh &= all(file.seconds is None for file in outcome.files)  # while one loads, the others' ledgers age
        report.extend(outcome)


def run_stream(
    stream: Stream,
    selection: Selection,
    run: RunContext,
    *,
    reload: bool = False,
    dry_run: bool = False,
    accept: bool = False,
    queue: bool = False,
    is_fresh: bool = False,
    is_ready: Callable[[Entry], bool] | None = None,
) -> Report:
    """Load what is new. Raises `ConfigError` before any change; whatever fails later is in the report."""
    report, planned = Report(), None
    try:
        planned = plan_run(
            stream,
            selection,
            run,
            report,
            reload=reload,
            dry_run=dry_run,
            accept=accept,
            is_fresh=is_fresh,
            is_ready=is_ready,
        )
        if not planned.plan.reports and is_ready is None:
            report.notices.append(planning.nothing_matches(stream, selection))
        if planned.plan.jobs and (dry_run or not queue):
            stream.require_transform()
        if dry_run:
            report.files += planned.plan.reports.values()
        elif queue:
            from ingest.service.queue.fanout import fan_out

            fan_out(planned)
        else:
            load_here(planned)
            report.errors += keep_up(stream, run.progress.should_stop).errors
        if not dry_run and is_ready is None:
            report.notices += older_recipe_notices(stream)
    except StorageError as error:
        report.errors.append(describe(stream, error))
    if not dry_run:
        notice_run(stream, selection, report, planned.plan.files if planned else None)
    if not (dry_run or queue or run.is_followed):
        run.close(stream.ledger, report)
    return report


def load_listed(stream: Stream, entries: Iterable[Entry], redo: Iterable[str], run: RunContext) -> Report:
    report = load_here(plan_listed(stream, entries, redo, run))
    finish_merge(stream)
    return report


def plan_run(
    stream: Stream,
    selection: Selection,
    run: RunContext,
    report: Report,
    *,
    reload: bool = False,
    dry_run: bool = False,
    accept: bool = False,
    is_fresh: bool = False,
    is_ready: Callable[[Entry], bool] | None = None,
) -> PlannedRun:
    """`is_fresh` says that the caller has just refreshed the stream. A file that fails `is_ready` stays pending."""
    report.runs[stream.name] = run.id
    if not is_fresh:
        stream.refresh_for_loading(reload=reload)
    if not dry_run:
        recover_quietly(stream, report)
        sweep_leftovers(stream.table)
        expire_if_due(stream, run.progress.should_stop)
    selection = replace(selection, files=tuple(dict.fromkeys(map(stream.intake.whole_name, selection.files))))
    files = planning.find(stream, selection)
    if reload:
        begin_reload(stream, selection, files, dry_run=dry_run)
    if not dry_run:
        if accept:
            accept_files(stream, selection.files, files)
        report.notices += apply_rules(stream)
    elif not (reload or accept):
        try_rules(stream)
    reloading = (reload or accept) and dry_run
    plan = planning.plan(stream, files, selection, unattended=run.unattended, is_ready=is_ready, reloading=reloading)
    planning.plan_redo(stream, planning.loads_to_redo(stream, selection, files), plan)
    if selection.is_everything and not dry_run:
        drop_abandoned(stream, {key for (key, _), file in plan.reports.items() if file.status != "unchanged"})
    return PlannedRun(stream, selection, plan, run, report)


def plan_listed(stream: Stream, entries: Iterable[Entry], redo: Iterable[str], run: RunContext) -> PlannedRun:
    """Plan for versions that an event or a task names, without listing the source."""
    report = Report(runs={stream.name: run.id})
    stream.refresh_for_loading()
    recover_quietly(stream, report)
    expire_if_due(stream, run.progress.should_stop)
    report.notices += apply_rules(stream)
    files = listing.complete(stream, list(entries))
    named = Selection(files=tuple(found.entry.path for found in files))
    plan = planning.plan(stream, files, named, unattended=run.unattended)
    planning.plan_redo(stream, redo, plan)
    return PlannedRun(stream, named, plan, run, report)


def recover_quietly(stream: Stream, report: Report) -> None:
    """One output that cannot be published must not hold up the whole stream."""
    try:
        if not stream.table.store.is_local:  # where a claim ends with its process
            end_claims_of_exited(stream.ledger)
        recover(stream.table)
    except StorageError as error:
        report.errors.append(describe(stream, error))


def describe(stream: Stream, error: Exception) -> str:
    return secrets.redact(f"Stream {stream.name!r}: {error}")


def load_here(planned: PlannedRun) -> Report:
    stream, _, plan, run, report = planned
    try:
        report.errors += take_away(stream, plan.loaded)
        if plan.jobs:
            stream.fit.prove_encryption()
            stream.note_foreign_outputs()
            stream.config.make_importable()
        _load(planned, plan.jobs)
        _load(planned, _settled_since(stream, plan, run))
        if plan.lost:
            report.errors += give_up(stream, plan.lost)
    except StorageError as error:
        message = secrets.redact(str(error))
        waiting = [plan.reports[job.id] for job in plan.jobs if plan.reports[job.id].status == "pending"]
        for file in waiting:
            file.status, file.error, file.loggable_error, file.is_deferred = "failed", message, message, True
        if not waiting:
            raise
    finally:
        report.files += plan.reports.values()
    return report


def _load(planned: PlannedRun, jobs: list[Job]) -> None:
    stream, _, plan, run, report = planned
    run.left += len(jobs)
    if jobs:
        run.progress.planned(stream.name, len(jobs), sum(job.entry.size for job in jobs))
    for batch in planning.batches(stream, jobs):
        outcomes = load_batch(stream, batch, run)
        reports = {job_id: outcome for job_id, (_, outcome) in outcomes.items()}
        plan.reports.update(reports)
        run.finished(reports.values())
        run.progress.finished(list(reports.values()))
        files = [(entry, one.status) for job, one in outcomes.values() if not job.moved for entry in job.found.files]
        done = [entry for entry, status in files if status != "failed"]
        report.errors += take_away(stream, done, {entry for entry, status in files if status == "loaded"})


def _settled_since(stream: Stream, plan: Plan, run: RunContext) -> list[Job]:
    """Files that failed on a doubt, such as the order of day and month, that a later file may have settled."""
    failed = [job for job in plan.jobs if plan.reports[job.id].status == "failed" and not job.moved]
    with stream.ledger.view() as state:
        standing = Standing(stream, state, unattended=run.unattended)
        files = [(job, state.files.get(job.key)) for job in failed]
        return [job for job, file in files if file and file.context and not standing.of(file, job.name, job.found)]
