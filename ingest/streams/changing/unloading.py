"""Takes files' rows out of the lake."""

from __future__ import annotations

from contextlib import suppress

from ingest.errors import ConfigError, StorageError
from ingest.streams.changing.reloading import chosen_loads, retry_failures
from ingest.streams.changing.undoing import bring_back, lost_history, spare_the_hopeless
from ingest.streams.discovery.deliveries import naming_hint
from ingest.streams.discovery.selection import Selection
from ingest.streams.history import RunContext
from ingest.streams.reports import FileReport, Report
from ingest.streams.rules.modes import partitions_held, recall_beaten
from ingest.streams.rules.provenance import drop_orphaned_columns
from ingest.streams.stream import Stream
from ingest.table.claims import Claim, ClaimLostError
from ingest.table.edit import Edit
from ingest.table.erasure.purging import without_error
from ingest.table.ledger.records import SET_ASIDE, TOMBSTONES, ClaimRecord
from ingest.table.ledger.state import State
from ingest.table.recovery import recover
from ingest.table.templates import NO_DATE
from ingest.table.upkeep import rewrite_outdated

_LISTED_PARTITIONS = 31


def unload(stream: Stream, selection: Selection, run: RunContext, *, dry_run: bool = False) -> Report:
    if selection.is_everything:
        raise ConfigError("Choose what to unload with --file, or with --from and --to.")
    stream.refresh()
    if not dry_run:
        stream.require_own_log()
        with suppress(StorageError):  # unloading is the way out for an output that cannot be published
            recover(stream.table)
    with stream.ledger.view() as state:
        known = {one.name for one in chosen_loads(stream, state, Selection(files=selection.files))}
        known |= _failed(stream, state, selection).keys()
    for name in set(selection.files) - known:
        raise ConfigError(f"Stream {stream.name!r} has not loaded {name}.{naming_hint(stream.settings, name)}")

    lost = lost_history(stream)

    def remove(edit: Edit) -> Report:
        return _remove(stream, edit, selection, run, lost)

    report = Report()
    if dry_run:
        with stream.ledger.view() as state:
            report = state.propose(lambda state: remove(Edit(state, "")))[0]
        report.notices.append("This was a dry run, so nothing has changed.")
        return report
    while known:
        with suppress(ClaimLostError), Claim(stream.table) as claim:
            claim.open(lambda state: ClaimRecord(0, (), (claim.id,)))
            report = claim.commit(remove)
            break
    report.runs[stream.name] = run.id
    report.errors = rewrite_outdated(stream.table)[0]
    stream.ledger.forget_if_asked()
    if not report.files:
        report.notices.append(f"Stream {stream.name!r} holds nothing from the chosen files.")
    return report


def _remove(stream: Stream, edit: Edit, selection: Selection, run: RunContext, lost: set[str]) -> Report:
    state, report, freed = edit.state, Report(), []
    for name, _, load in chosen_loads(stream, state, selection):
        if not load.unloaded or load.redo:
            outputs = {path: state.outputs[path] for path in state.outputs.having("load", load.id)}
            rows = sum(output.rows_of(load.id) for output in outputs.values() if output.is_in_table)
            freed.append((load, partitions_held(state, load)))
            report.files.append(FileReport(stream.name, name, "unloaded", outputs=list(outputs), rows_replaced=rows))
            edit.evict_load(load.id)
            state.update_load(load.id, unloaded=True, redo=False, skipped=(), notices=())
            if load.skipped or load.notices or state.facts.delta_id:  # which may quote cells, as statistics do
                state.ask_to_forget()
    for name, key in _failed(stream, state, selection).items():
        if (cleared := without_error(state.files[key])) != state.files[key]:
            state.files.put(key, cleared)
            state.ask_to_forget()
            report.notices.append(
                f"The ledger no longer quotes {name}, which failed. A run tries it again if it is there."
            )
    edit.evict_shared()
    restored, waiting = bring_back(stream, edit, lost) if freed else [], state.awaiting_redo()
    recall_beaten(stream, state, freed)
    if restored:
        report.notices += restored
        spare_the_hopeless(stream, state, state.awaiting_redo() - waiting)
    if report.files:
        report.notices += drop_orphaned_columns(stream, state, [load for load, _ in freed], stream.table.store.now())
        retry_failures(state)
        run.update(state)
        if not state.outputs:
            stream.fit.adopt(state, afresh=True)
    report.notices += _left_empty(stream, state, {partition for _, partitions in freed for partition in partitions})
    return report


def _failed(stream: Stream, state: State, selection: Selection) -> dict[str, str]:
    """The keys of the chosen files whose last version failed, by name."""
    failed = {}
    for key, file in stream.intake.own_files(state):
        name = stream.intake.path_of(state, key) or file.name
        if file.state == "failed" and (not selection.files or name in selection.files):
            match = stream.matcher.match(name)
            if selection.covers(stream.dating.selection_day(match.date if match else None, file.modified)):
                failed[name] = key
    return failed


def _left_empty(stream: Stream, state: State, vacated: set[str]) -> list[str]:
    dated = (at for at in vacated - {"", NO_DATE, *SET_ASIDE} if not at.startswith(TOMBSTONES))
    empty = sorted(at for at in dated if not state.outputs.having("partition", at))
    if not empty:
        return []
    more = f" and {len(empty) - _LISTED_PARTITIONS:,} more" if len(empty) > _LISTED_PARTITIONS else ""
    refill = " The next run reads again the files that had lost their rows there." if state.awaiting_redo() else ""
    return [f"Stream {stream.name!r} is left with no rows for {', '.join(empty[:_LISTED_PARTITIONS])}{more}.{refill}"]
