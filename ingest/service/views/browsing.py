"""A source's folders and files, each with its state."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from ingest.errors import ConfigError
from ingest.service.views.status import FileState, departed_files, file_states, recorded_state
from ingest.storage import Entry
from ingest.streams.discovery.deliveries import is_delivery
from ingest.streams.discovery.listing import gather, look_up
from ingest.streams.discovery.matching import glob_to_pattern
from ingest.streams.discovery.selection import Found, Selection
from ingest.streams.stream import Stream

RowState = FileState | Literal["not matched"]
_MOST_LOOKUPS = 100
_MOST_STARS = 6  # each one multiplies the time that a mismatch can take


class FileRow(Struct, gc=False):
    name: str
    state: RowState
    day: dt.date  # by which a date range selects it
    size: int
    rows: int = 0
    message: str | None = None
    in_source: bool = True
    is_waiting: bool = False


class Listing(NamedTuple):
    found: list[Found]
    others: list[Entry]  # which the stream does not take
    folders: list[str]
    began: float = 0  # by the lake's clock
    missed: str | None = None  # if the stream takes no file at all, one that it passes over


def list_source(stream: Stream) -> Listing:
    """Every place where the stream could find a file."""
    matcher, began = stream.matcher, stream.table.store.now()
    if matcher.recursive:
        listing = _sorted_out(stream, stream.source.list(matcher.prefix), [])
    else:
        listing = list_folder(stream, "")
    names = () if listing.found else (entry.path for entry in islice(stream.source.list(), 5000))
    missed = next((_printable(name) for name in names if not stream.intake.why_left_out(name)), None)
    return listing._replace(began=began, missed=missed)


def caught_up(stream: Stream, listing: Listing) -> Listing:
    """With the files that a run has come upon since it was made."""
    versions = {found.entry.path: found.entry.version for found in listing.found}
    with stream.ledger.view() as state:
        recent = [file for _, file in stream.intake.own_files(state) if file.at > listing.began - 2]  # clocks differ
    newer = [
        file
        for file in recent
        if versions.get(file.name) != file.version and not (file.state == "loaded" and file.load and file.load.taken)
    ]
    newer.sort(key=lambda file: file.state == "loaded")  # of which the ledger tells by itself
    added = {found.entry.path: found for found in look_up(stream, [file.name for file in newer[:_MOST_LOOKUPS]])}
    kept = [found for found in listing.found if found.entry.path not in added]
    return listing._replace(found=[*kept, *added.values()]) if added else listing


def is_in_source_listing(stream: Stream, folder: str) -> bool:
    return folder.startswith(stream.matcher.prefix) if stream.matcher.recursive else not folder


def list_folder(stream: Stream, folder: str) -> Listing:
    return _sorted_out(stream, stream.source.list(folder, recursive=False), list(stream.source.folders(folder)))


def _sorted_out(stream: Stream, entries: Iterable[Entry], folders: list[str]) -> Listing:
    listing = Listing([], [], [_printable(folder.rstrip("/")) for folder in folders])
    listing.found.extend(gather(stream, entries := list(entries)))
    taken = {entry for found in listing.found for entry in (*found.files, *found.company.spent)}
    listing.others.extend(entry for entry in entries if entry not in taken)
    return listing


def _printable(name: str) -> str:
    """A local name need not be UTF-8."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def matched_rows(stream: Stream, listing: Listing) -> list[FileRow]:
    """The files that the stream takes, and those that have loaded and left, newest first."""
    states, day = file_states(stream, listing.found), stream.dating.selection_day
    rows = [
        FileRow(
            _printable(x.name),
            x.state,
            day(match.date, entry.modified),
            entry.size,
            x.rows,
            x.message,
            True,
            x.is_waiting,
        )
        for (entry, match, _), x in zip(listing.found, states, strict=True)
    ]
    for file in departed_files(stream, listing.found):
        gone, load = recorded_state(file.name, file, in_source=False), file.loads[-1]
        rows.append(FileRow(gone.name, gone.state, day(load.date, load.modified), load.size, gone.rows, None, False))
    return sorted(rows, key=lambda row: (row.day, row.name), reverse=True)


def unmatched_rows(stream: Stream, listing: Listing) -> list[FileRow]:
    return [
        FileRow(
            _printable(path), "not matched", stream.dating.day(None, modified), size, 0, stream.intake.why_not(path)
        )
        for path, size, modified, _ in sorted(listing.others)
    ]


def search(rows: Iterable[FileRow], folder: str, wildcard: str, dates: Selection, *, loose: bool) -> list[FileRow]:
    """The files in and below `folder`. A wildcard without a `/` goes by the name alone.

    With `loose`, case is ignored, and plain text that is no file's whole name may be a part of one.
    """
    found = [row for row in rows if row.name.startswith(folder) and dates.covers(row.day)]
    if not wildcard:
        return found
    if len(re.findall(r"\*\*?", wildcard)) > _MOST_STARS:
        raise ConfigError(f"A wildcard can hold at most {_MOST_STARS} stars.")
    try:
        pattern = re.compile(glob_to_pattern(wildcard), re.DOTALL | (re.IGNORECASE if loose else 0))
    except re.error:
        raise ConfigError("The wildcard has a brace without its partner.") from None

    def start(row: FileRow) -> int:
        return len(folder) if "/" in wildcard else row.name.rfind("/") + 1

    whole = [row for row in found if pattern.fullmatch(row.name, start(row))]
    if whole or not loose or re.search(r"[*?{]", wildcard):
        return whole
    return [row for row in found if pattern.search(row.name, len(folder))]


def why_none_found(stream: Stream, listing: Listing, dates: Selection) -> list[str]:
    """What in the stream's config may keep a search from finding files."""
    reasons = []
    if listing.folders and not stream.matcher.recursive:
        reasons.append(
            "Subfolders are not searched, as the stream takes no files from them without `source.recursive`."
        )
    by_name = stream.matcher.reads_dates and stream.settings.source.ignore_file_time is not False
    if (dates.start or dates.end) and not by_name:
        reasons.append(
            "Dates go by when a file last changed, as the stream reads none from names. "
            "For that, `source.pattern` needs placeholders such as `%Y-%m-%d`."
        )
    return reasons


def contents(rows: Iterable[FileRow], folder: str) -> tuple[list[FileRow], set[str]]:
    """The files and deliveries directly in `folder`, and the folders there that hold the rest."""
    files, folders, needed = [], set[str](), set[str]()
    for row in rows:
        if row.name.startswith(folder):
            end = row.name.find("/", len(folder))
            if end in (-1, len(row.name) - 1):
                files.append(row)
            else:
                (folders if row.state == "not matched" else needed).add(row.name[:end])
    return files, needed | (folders - {row.name[:-1] for row in files if is_delivery(row.name)})
