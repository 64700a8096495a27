"""Why a file was or was not loaded, and where its rows went."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec import Struct, field

from ingest.core import secrets
from ingest.errors import ConflictError, IngestError
from ingest.schema.accounts import Part, SetAside
from ingest.service.files import record_of
from ingest.service.views.status import file_states, recorded_state
from ingest.streams.discovery.deliveries import folder_of
from ingest.streams.discovery.selection import Selection
from ingest.streams.loading import planning
from ingest.streams.stream import Stream
from ingest.table.ledger.records import DELETIONS, REJECTS, SET_ASIDE, SKIPPED, File, Load

SHOWN_ROWS = 10
_REASONS = {
    "pending": "It matches, and the next run will load it.",
    "unloaded": planning.UNLOADED,
}


class OutputView(Struct):
    path: str
    partition: str
    rows: int
    size: int


class LoadView(Struct):
    id: str
    run: str
    started: dt.datetime
    is_unloaded: bool
    rows_read: int
    rows_written: int
    rows_rejected: int
    rows_skipped: int
    rows_kept: int  # in the table now
    rows_deleting: int  # that keep their keys out of an upsert table
    replaced: dict[str, int]  # rows, by the file that they were from
    replaced_by: tuple[str, ...]
    is_accepted: bool
    copy_of: str | None
    outputs: list[OutputView]
    parts: tuple[Part, ...]
    notices: tuple[str, ...]
    skipped: list[SetAside]
    rejected: list[SetAside]
    rejects_path: str | None
    skipped_path: str | None
    moved_to: str | None


class Explanation(Struct):
    stream: str
    name: str
    state: str  # a file's state, or "not matched", "not found" or "unknown"
    reason: str
    date: dt.datetime | None = None
    labels: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, object] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # of a delivery: those in the source, or else those that loaded
    loads: list[LoadView] = field(default_factory=list)


def explain(stream: Stream, name: str) -> Explanation:
    try:
        return _explain(stream, name)
    except IngestError as error:
        return Explanation(stream.name, name, "unknown", secrets.redact(str(error)))


def _explain(stream: Stream, name: str) -> Explanation:
    stream.refresh()
    with stream.ledger.view() as state:
        name = stream.intake.whole_name(name)
        file = state.files.get(stream.intake.recorded_key(state, name))
    result = Explanation(stream.name, name, "not found", f"There is no such file in {stream.source.identity}.")
    if file:
        result.overrides, result.loads = file.overrides, [load_view(stream, load) for load in file.loads]
    if reason := stream.intake.why_not(name):
        result.state, result.reason = "not matched", reason
        return result
    # Whether a file is the newest depends on the others.
    selection = Selection(files=(name,) if stream.settings.source.process_all else ())
    present = planning.find(stream, selection, missing_ok=True)
    listed = next((found for found in present if found.entry.path == name), None)
    members = file.load.members if file and file.load and not file.load.unloaded else ()
    result.files = [part.name for part in listed.company.parts] if listed else []
    result.files = result.files or [folder_of(name) + member.name for member in members]
    if match := listed.match if listed else stream.intake.match_of(file or File(name)):
        result.date, result.labels = match.date, dict(match.labels)
    status = next((status for status in file_states(stream, present) if status.name == name), None)
    if status is None and file and file.loads:
        status = recorded_state(name, file, in_source=False)
    if status:
        result.state, result.reason = status.state, status.message or _REASONS.get(status.state, "")
        if status.state == "loaded":
            result.reason = f"The table has {sum(load.rows_kept for load in result.loads):,} row(s) from it."
        result.reason += "" if status.in_source else " It has left the source."
    return result


def saved_options(stream: Stream, names: Iterable[str]) -> list[dict[str, object]]:
    """Each file's own `parse.` keys. A part has those of its delivery."""
    return [file.overrides if (file := record_of(stream, stream.intake.whole_name(name))) else {} for name in names]


def unloaded_among(stream: Stream, names: Iterable[str]) -> int:
    return sum(bool((file := record_of(stream, name)) and file.load and file.load.unloaded) for name in names)


def load_view(stream: Stream, load: Load) -> LoadView:
    with stream.ledger.view() as state:
        held = {path: state.outputs[path] for path in state.outputs.having("load", load.id)}
    paths = {output.partition: path for path, output in held.items() if output.partition in SET_ASIDE}

    def first_rows(kind: str) -> list[SetAside]:
        if path := paths.get(kind):
            with suppress(ConflictError), stream.table.open_output(path, held[path]) as lines:
                return [msgspec.json.decode(line, type=SetAside) for line in islice(lines, SHOWN_ROWS)]
        return []

    outputs = [
        OutputView(path, output.partition, sum(rows for owner, rows in output.shares if owner == load.id), output.size)
        for path, output in sorted(held.items())
        if output.partition not in SET_ASIDE and not output.reserve
    ]
    return LoadView(
        id=load.id,
        run=load.run,
        started=dt.datetime.fromtimestamp(int(load.started), dt.UTC),
        is_unloaded=load.unloaded,
        rows_read=load.rows_written + load.rows_rejected + load.rows_skipped,
        rows_written=load.rows_written,
        rows_rejected=load.rows_rejected,
        rows_skipped=load.rows_skipped,
        rows_kept=sum(output.rows for output in outputs),
        rows_deleting=sum(output.rows_of(load.id) for output in held.values() if output.reserve == DELETIONS),
        replaced=dict(load.replaced),
        replaced_by=load.replaced_by,
        is_accepted=load.accepted,
        copy_of=load.copy_of,
        outputs=outputs,
        parts=load.parts,
        notices=load.notices,
        skipped=first_rows(SKIPPED) or list(load.skipped),
        rejected=first_rows(REJECTS),
        rejects_path=paths.get(REJECTS),
        skipped_path=paths.get(SKIPPED),
        moved_to=load.moved_to[0] if load.moved_to else None,
    )
