"""Merges a batch that has just loaded, so that its reports can say what became of its rows."""

from __future__ import annotations

from collections.abc import Iterable

from ingest.core.notices import Notice
from ingest.streams.loading.planning import Job
from ingest.streams.reports import FileReport
from ingest.streams.stream import Stream
from ingest.table.upkeep import rewrite_outdated
from ingest.table.upsert.lending import lent_to
from ingest.table.upsert.marks import is_merge_due

_NONE_KEPT = Notice("no_row_kept", "None of its rows is in the table: each deletes its key, or another row is newer.")


def finish_merge(stream: Stream) -> None:
    """If another worker is merging, it takes these rows too. What cannot be merged is reported by the run's upkeep."""
    with stream.ledger.view() as state:
        is_due = is_merge_due(state)
    if is_due:
        rewrite_outdated(stream.table)


def merge_batch(stream: Stream, outcomes: Iterable[tuple[Job, FileReport]]) -> None:
    loaded = [(job, report) for job, report in outcomes if report.status == "loaded"]
    if stream.mode != "upsert":
        return
    lent = lent_to(stream.table).clear_keys
    digests = list(lent)  # another thread may add its own meanwhile
    if loaded:
        finish_merge(stream)
    for digest in digests:
        lent.pop(digest, None)
    with stream.ledger.view() as state:
        for job, report in loaded:
            file = state.files.get(job.key)
            for load in (load for load in file.loads if load.id == (job.moved or file.current)) if file else ():
                report.rows_replaced += load.rows_ousted
                report.outputs = [
                    path for path in state.outputs.having("load", load.id) if state.outputs[path].is_in_table
                ]
                report.notices += [_NONE_KEPT] if load.rows_written and not load.rows_kept else []
