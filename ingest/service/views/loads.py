"""A stream's loads, newest first."""

from __future__ import annotations

import datetime as dt

from msgspec import Struct

from ingest.streams.stream import Stream


class LoadRow(Struct, gc=False):
    id: str
    name: str
    started: dt.datetime
    rows_written: int
    rows_kept: int  # in the table now
    replaced: dict[str, int]  # rows, by the file that they were from
    replaced_by: tuple[str, ...]
    is_accepted: bool
    is_unloaded: bool


def loads(stream: Stream) -> list[LoadRow]:
    """A version that another has replaced whole is forgotten, but for its count in that one's `replaced`."""
    with stream.ledger.view() as state:
        own = [(file.name, load) for _, file in stream.intake.own_files(state) for load in file.loads]
    return [
        LoadRow(
            load.id,
            name,
            dt.datetime.fromtimestamp(int(load.started), dt.UTC),
            load.rows_written,
            load.rows_kept,
            dict(load.replaced),
            load.replaced_by,
            load.accepted,
            load.unloaded,
        )
        for name, load in sorted(own, key=lambda pair: (pair[1].started, pair[0]), reverse=True)
        if not load.copy_of
    ]
