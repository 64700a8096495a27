"""A function instance's work: arrivals, sweeps and tasks. Raising makes the host try again, and in the end poison."""

from __future__ import annotations

import time

from msgspec.structs import replace

from ingest.core.schedule import SWEEP, next_deadline, next_due
from ingest.errors import ConfigError, NotFoundError, StorageError
from ingest.service.notifying.noticing import notice_errors, notice_gaps
from ingest.service.queue import tasks
from ingest.service.queue.fanout import MESSAGE_FILES, enqueue_rewrite, fan_out
from ingest.service.queue.tasks import AnyTask, LoadTask, RewriteTask, RunTask, Task, UnloadTask
from ingest.service.queue.topology import landing_of
from ingest.service.runner import load_here, load_listed, plan_listed, plan_run, recover_quietly
from ingest.service.telemetry import log, log_gaps, log_report
from ingest.storage import ANYTHING
from ingest.streams.changing.maintenance import keep_up
from ingest.streams.changing.unloading import unload
from ingest.streams.discovery import listing
from ingest.streams.discovery.selection import Found, Selection
from ingest.streams.expecting import find_gaps
from ingest.streams.history import RunContext
from ingest.streams.loading import planning
from ingest.streams.reports import Report
from ingest.streams.stream import Stream
from ingest.table.ledger.state import State

DEFER_SECONDS = 60  # by then a dead worker's claim has lapsed
MOST_DEFERRALS = 30  # after which a sweep takes over
REWRITE_SECONDS = 300


def take_arrival(stream: Stream, path: str, is_folder: bool) -> None:
    """Load a file, or a folder of files, that storage says is new in the source."""
    run, source = RunContext("event", unattended=True), stream.settings.source
    is_marker = stream.matcher.is_marker(path)
    if not (is_folder or is_marker) and stream.intake.why_not(path):
        return
    if is_folder or source.concatenate or not source.process_all:
        perform(stream, RunTask(stream.name, run.id, run.trigger))
        return
    # The event may be late or repeated, so only the version that is there now counts.
    files = listing.announced_by(stream, [path])[path] if is_marker else listing.look_up(stream, [path])
    entries = tuple(found.entry for found in stream.dating.ordered(files) if not stream.dating.is_before_since(found))
    if len(entries) > MESSAGE_FILES:
        fan_out(plan_listed(stream, entries, (), run))
    elif entries:
        perform(stream, LoadTask(stream.name, run.id, run.trigger, entries=entries))


def _sweep_mark(stream: Stream) -> str:
    return f"{stream.table.folder}/swept/{stream.name}"


def last_sweep(stream: Stream) -> float | None:
    try:
        return float(stream.table.store.read(_sweep_mark(stream)))
    except (NotFoundError, ValueError):
        return None


def sweep_if_due(stream: Stream, now: float) -> None:
    settings, last = stream.settings, last_sweep(stream)
    if last is None and settings.schedule and not settings.listens:
        is_due = next_due(settings, now - 60) <= now
    else:
        schedules = {settings.schedule, SWEEP if settings.listens else settings.schedule}
        is_due = last is None or any(next_due(replace(settings, schedule=cron), last) <= now for cron in schedules)
    # With no events to listen to, the timer polls; but not while the last poll's loads are still queued.
    if is_due or (settings.listens and landing_of(settings) is None and not _is_busy(stream, now)):
        fan_out(swept := plan_run(stream, Selection(), RunContext("timer", unattended=True), Report()))
        log_report(swept.report)
        log("sweep", stream=stream.name, files=len(swept.plan.reports), queued=len(swept.plan.jobs))
        notice_errors(stream, swept.report.errors)
        _tell_gaps(stream, swept.plan.files, now)
    elif next_deadline(settings, now - 60) <= now:  # its next sweep may be a day away
        stream.refresh()
        _tell_gaps(stream, planning.find(stream, Selection()), now)
    if is_due or last is None:
        stream.table.store.write(_sweep_mark(stream), str(now).encode(), expect=ANYTHING)


def _tell_gaps(stream: Stream, present: list[Found], now: float) -> None:
    log_gaps(stream.name, gaps := find_gaps(stream, present, now))
    notice_gaps(stream, gaps, now)


def _is_busy(stream: Stream, now: float) -> bool:
    stream.refresh()
    with stream.ledger.view() as state:
        return any(len(run.done) < run.batches and run.updated > now - 600 for run in state.runs.values())


def perform(stream: Stream, task: AnyTask) -> None:
    if isinstance(task, RewriteTask):
        _rewrite(stream, task)
        return
    run = task.context
    if (isinstance(task, UnloadTask) or (isinstance(task, RunTask) and task.reload)) and _is_done(stream, run):
        return  # a late duplicate would undo what has happened since
    try:
        if isinstance(task, LoadTask):
            report = load_listed(stream, task.entries, task.redo, run)
        elif isinstance(task, UnloadTask):
            report = unload(stream, task.selection, run)
        else:
            planned = plan_run(stream, task.selection, run, report := Report(), reload=task.reload)
            if len(planned.plan.jobs) > 1 and not stream.settings.source.concatenate:
                fan_out(planned)
                log_report(report)
                return
            load_here(planned)
    except ConfigError as error:
        _finish(stream, task, str(error))
        raise
    log_report(report)
    _follow_up(stream, task, report)


def _follow_up(stream: Stream, task: Task, report: Report) -> None:
    """Have what is left tried again, or mark the task as done."""
    if retry := [file for file in report.files if file.status == "failed" and file.is_deferred]:
        raise StorageError(retry[0].loggable_error)
    enqueue_rewrite(stream, task.context)
    task.context.close(stream.ledger, report, is_part=isinstance(task, LoadTask))
    held = {file.name for file in report.files if file.is_deferred}
    if isinstance(task, LoadTask | RunTask) and any(file.is_paused for file in report.files):
        tasks.send([replace(task, reload=False) if isinstance(task, RunTask) else task])
    elif held and isinstance(task, LoadTask) and task.deferrals < MOST_DEFERRALS:
        entries = tuple(entry for entry in task.entries if entry.path in held)
        tasks.send([replace(task, entries=entries, deferrals=task.deferrals + 1)], DEFER_SECONDS)
    elif held and isinstance(task, RunTask) and task.deferrals < MOST_DEFERRALS:
        tasks.send([replace(task, reload=False, deferrals=task.deferrals + 1)], DEFER_SECONDS)
    else:
        given_up = f"It stopped waiting for {len(held):,} file(s) that another worker holds, or that keep changing."
        _finish(stream, task, next(iter(report.errors), given_up if held else None))


def _rewrite(stream: Stream, task: RewriteTask) -> None:
    report = Report(runs={stream.name: task.run})
    stream.refresh()
    recover_quietly(stream, report)  # this message may have come back because its worker died
    deadline = time.monotonic() + REWRITE_SECONDS
    done = keep_up(stream, lambda: time.monotonic() > deadline)
    report.errors += done.errors
    log_report(report)
    tasks.send([task] if done.has_more else [])


def _is_done(stream: Stream, run: RunContext) -> bool:
    stream.refresh()
    with stream.ledger.view() as state:
        record = run.record(state)
    return 0 < record.batches <= len(record.done) and record.error is None


def _finish(stream: Stream, task: Task, error: str | None) -> None:
    run, number = task.context, task.number if isinstance(task, LoadTask) else 1

    def finish(state: State) -> None:
        record = run.record(state)
        if record.batches and number not in record.done:
            run.update(state, done=(*record.done, number), error=error or record.error)

    with stream.ledger.view() as state:
        is_followed = bool(run.record(state).batches)
    if is_followed:
        stream.ledger.commit(finish)
