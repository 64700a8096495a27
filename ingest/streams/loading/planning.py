"""Lists a source and compares it with the ledger, to find what there is to do. It makes no request per file."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec import Struct, field

from ingest.core.threads import each
from ingest.errors import ConfigError
from ingest.storage import Entry, Source
from ingest.streams.discovery import listing
from ingest.streams.discovery.matching import Match
from ingest.streams.discovery.readiness import why_incomplete, why_refused, why_unfinished, why_waiting
from ingest.streams.discovery.relocating import locate
from ingest.streams.discovery.selection import Company, Found, Selection
from ingest.streams.reports import FileReport, Status
from ingest.streams.stream import Stream
from ingest.table.ledger.records import File, Load
from ingest.table.ledger.state import State

BATCH_FILES = 250
BATCH_BYTES = 32 << 20
MOST_DEATHS = 4
HELD = "Another worker is loading it."
UNLOADED = "It was unloaded, and stays out until it changes or --reload is given."


class Job(NamedTuple):
    """One file to read. With `moved`, it is an earlier load's source, in the folder that it was moved to."""

    key: str
    name: str
    entry: Entry
    match: Match
    store: Source
    moved: str | None = None
    company: Company = Company()

    @property
    def found(self) -> Found:
        return Found(self.entry, self.match, self.company)

    @property
    def id(self) -> tuple[str, str | None]:
        return self.key, self.moved


class Plan(Struct):
    files: list[Found]
    jobs: list[Job] = field(default_factory=list)
    reports: dict[tuple[str, str | None], FileReport] = field(default_factory=dict)  # by job id, in processing order
    loaded: list[Entry] = field(default_factory=list)  # earlier, and still in the source
    lost: list[str] = field(default_factory=list)  # loads to redo whose sources have gone


def find(stream: Stream, selection: Selection, *, missing_ok: bool = False) -> list[Found]:
    """The selected files that are in the source, in processing order."""
    if selection.files:
        for name in selection.files:
            if reason := stream.intake.why_not(name):
                raise ConfigError(f"Stream {stream.name!r} does not take {name}. {reason}")
        files = listing.look_up(stream, selection.files)
        present = {found.entry.path for found in files}
        with stream.ledger.view() as state:
            for name in selection.files:
                whole = stream.intake.whole_name(name)
                if not (whole in present or missing_ok or stream.intake.key(state, whole) in state.files):
                    raise ConfigError(f"There is no {name} in {stream.source.identity}.")
    else:
        files = listing.list_all(stream)
    if selection.start or selection.end:
        day = stream.dating.selection_day
        files = [found for found in files if selection.covers(day(found.match.date, found.entry.modified))]
    return stream.dating.ordered(files)


def nothing_matches(stream: Stream, selection: Selection) -> str:
    from difflib import get_close_matches

    names = [entry.path for entry in islice(stream.source.list(), 5000) if not stream.intake.why_left_out(entry.path)]
    if not names:
        return f"Stream {stream.name!r}: there is no file in {stream.source.identity}."
    in_range = " in these dates" if selection.start or selection.end else ""
    nearest = get_close_matches(time.strftime(stream.matcher.text.replace("\\", "")), names, 3, 0)
    hint = " Subfolders need `source.recursive`." if not stream.matcher.recursive and "/" in nearest[0] else ""
    return (
        f"Stream {stream.name!r}: no file matches `{stream.matcher.key}` {stream.matcher.text}{in_range}. "
        f"The nearest names are: {', '.join(nearest)}.{hint}"
    )


class Standing:
    """Says of a listed version whether it needs work, going by the ledger alone."""

    def __init__(self, stream: Stream, state: State, *, unattended: bool = False) -> None:
        self._stream, self._state, self._unattended = stream, state, unattended
        self._contexts: tuple[str, str] | None = None

    def of(self, file: File | None, name: str, found: Found) -> FileReport | None:
        """None if it needs work."""
        if found.is_remnant:
            return FileReport(self._stream.name, name, "unchanged")
        return self._recorded(file, name, found) or self.waiting(file, name, found)

    def waiting(self, file: File | None, name: str, found: Found) -> FileReport | None:
        reason = why_waiting(file, found.entry.version, found.company)
        return FileReport(self._stream.name, name, "skipped", notices=[reason]) if reason else None

    def _recorded(self, file: File | None, name: str, found: Found) -> FileReport | None:
        version = found.entry.version
        if file is None or file.version != version or file.state == "pending":
            return None
        report = FileReport(self._stream.name, name, "unchanged")
        if file.state == "loaded":
            load = file.load
            if load and load.unloaded and not load.redo:
                report.notices = [UNLOADED]
            return None if load and load.redo else report
        if found.company.marker_stamp not in ("", file.marker):  # a new marker may bring the right count
            return None
        self._contexts = self._contexts or (
            self._stream.fit.context(self._state),
            self._stream.fit.context(self._state, with_schema=True),
        )
        if file.context not in self._contexts or (file.deaths >= MOST_DEATHS and not self._unattended):
            return None
        report.status = file.state
        if file.state == "failed":
            report.error, report.loggable_error = file.error, file.loggable_error
        else:
            report.notices = [file.error or ""]
        return report


def plan(
    stream: Stream,
    files: list[Found],
    selection: Selection,
    *,
    unattended: bool = False,
    is_ready: Callable[[Entry], bool] | None = None,
    reloading: bool = False,
) -> Plan:
    """`reloading` plans as if a reload had begun, for a dry run."""
    result, is_automatic = Plan(files), unattended or is_ready is not None
    with stream.ledger.view() as state:
        standing, newest = Standing(stream, state, unattended=unattended), _newest(stream, state, files, selection)
        for found in files:
            entry, key = found.entry, stream.intake.key(state, found.entry.path)
            file = state.files.get(key)
            report = (standing.waiting if reloading and not found.is_remnant else standing.of)(file, entry.path, found)
            is_redo = file and file.load and (file.load.redo or reloading)
            if report and report.notices == [UNLOADED] and selection.files:
                report.status = "skipped"
            elif report is None and not is_redo and (left := _why_left(stream, found, selection, newest)):
                report = FileReport(stream.name, entry.path, left[0], notices=[left[1]])
            elif report is None and not is_redo and (reason := why_incomplete(stream, found, is_automatic)):
                report = FileReport(stream.name, entry.path, "skipped", notices=[reason])
            elif report is None and (reason := why_refused(stream, state, file, found)):
                report = FileReport(stream.name, entry.path, "failed", error=reason, loggable_error=reason)
            elif report is None and not all(_is_storable(one.path) for one in found.files):
                shown = entry.path.encode(errors="backslashreplace").decode()
                report = FileReport(stream.name, shown, "failed", error="Its name is not UTF-8 text. Rename it.")
            elif report is None and (is_ready is None or is_ready(entry)):
                result.jobs.append(Job(key, entry.path, entry, found.match, stream.source, company=found.company))
            elif (
                report and report.status == "unchanged" and state.is_claimed(key)
            ):  # committed, but perhaps not published
                report.notices, report.is_deferred = [HELD], True
            elif report and report.status == "unchanged":
                result.loaded += found.files
            result.loaded += found.company.spent
            result.reports[key, None] = report or FileReport(stream.name, entry.path, "pending", bytes=entry.size)
    return result


def _is_storable(name: str) -> bool:
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)


def _newest(stream: Stream, state: State, files: list[Found], selection: Selection) -> tuple[float, str] | None:
    if stream.settings.source.process_all or selection.files or not files:
        return None
    recency = stream.dating.recency
    ready = [found for found in files if not found.company.lacking] or files
    ranks = [recency(found.entry.path, found.match.date, found.entry.modified) for found in ready]
    if selection.is_everything:  # else taking the newest file away would make the one before it the newest
        taken = ((file.name, load) for _, file in stream.intake.own_files(state) for load in file.loads if load.taken)
        ranks += [recency(name, load.date, load.modified) for name, load in taken]
    return max(ranks)


def _why_left(
    stream: Stream, found: Found, selection: Selection, newest: tuple[float, str] | None
) -> tuple[Status, str] | None:
    if selection.files:
        reason = why_unfinished(stream.source, found, is_listed=False)
        return ("skipped", reason) if reason else None
    if not selection.start and stream.dating.is_before_since(found):
        return "skipped", "It is dated before `source.since`."
    if newest and stream.dating.recency(found.entry.path, found.match.date, found.entry.modified) < newest:
        return "skipped", "There is a newer file, and `source.process_all` is off."
    reason = why_unfinished(stream.source, found)
    return ("skipped", reason) if reason else None


def is_selected(stream: Stream, name: str, load: Load, selection: Selection) -> bool:
    day = stream.dating.selection_day(load.date, load.modified)
    return selection.covers(day) and (not selection.files or name in selection.files)


def loads_to_redo(stream: Stream, selection: Selection, present: Iterable[Found]) -> list[str]:
    """The selected loads that await a second reading, other than of files that are in the source."""
    with stream.ledger.view() as state:
        if not (keys := state.files.having("redo")):
            return []
        listed = {found.entry.path for found in present if not found.is_remnant}
        loads = [
            load
            for key in keys
            if (name := stream.intake.path_of(state, key)) is not None
            for load in state.files[key].loads
            if load.redo and is_selected(stream, name, load, selection)
            if load.moved_to or name not in listed or load.id != state.files[key].current
        ]
    # In the order in which they first loaded, so that the columns get the same order and spelling.
    return [load.id for load in sorted(loads, key=lambda load: load.started)]


def plan_redo(stream: Stream, load_ids: Iterable[str], result: Plan) -> None:
    """Add a job for each of these loads whose source is in the folder that it was moved to."""
    with stream.ledger.view() as state:
        loads = [state.load(load_id) for load_id in load_ids if state.files.having("load", load_id)]
        wanted = [(key, state.files[key].name, load) for key, load in loads if load.redo]
    in_source = {(job.key, job.entry.size) for job in result.jobs} if wanted else set()
    for (key, name, load), moved in zip(wanted, each(lambda item: locate(stream, *item[1:]), wanted), strict=True):
        if moved:
            store, (entry, match, company) = moved
            result.jobs.append(Job(key, name, entry, match, store, load.id, company))
            result.reports[key, load.id] = FileReport(stream.name, name, "pending", bytes=load.size)
        elif (key, load.size) not in in_source:
            result.lost.append(load.id)


def batches(stream: Stream, jobs: list[Job], most_files: int = BATCH_FILES) -> Iterator[list[Job]]:
    """Small files share a claim and a commit. One that may have stopped a worker before goes alone."""
    concatenate = stream.settings.source.concatenate
    allowed = 1 if concatenate else 0  # one death may be chance, and is no reason to split outputs
    with stream.ledger.view() as state:
        suspects = {job.key for job in jobs if job.key in state.files and state.files[job.key].deaths > allowed}
    if concatenate:
        together = [job for job in jobs if job.key not in suspects]
        yield from [together] if together else []
        yield from ([job] for job in jobs if job.key in suspects)
        return
    batch: list[Job] = []
    size = count = 0
    for job in jobs:
        weight = BATCH_BYTES + 1 if job.key in suspects else job.entry.size
        if batch and (count >= most_files or size + weight > BATCH_BYTES):
            yield batch
            batch, size, count = [], 0, 0
        batch.append(job)
        size, count = size + weight, count + max(len(job.company.parts), 1)
    if batch:
        yield batch
