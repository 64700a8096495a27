"""Reads the start of a file as a load would, and keeps what it takes to compare it with others."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from ingest.core.settings import StreamSettings
from ingest.reading import read_file
from ingest.reading.context import FileContext
from ingest.schema.accounts import SetAside
from ingest.schema.evidence import MISSING
from ingest.schema.model import LINEAGE, Schema, column_key
from ingest.storage import Entry, Source

MOST_CELLS = 1_000_000
_MOST_CODES = 8


@dataclass
class Sample:
    """Of one file, or of the files that came together. Nested columns have dotted names."""

    hashes: pl.DataFrame  # of each cell
    days: pl.DataFrame  # of the columns that hold dates or times
    figures: set[str]  # the columns that hold numbers
    times: set[str]  # and times of day
    codes: dict[str, set[str]]  # the values of text columns that have only a few
    unsettled: set[str]
    is_whole: bool

    @classmethod
    def joined(cls, samples: list[Sample], *, is_whole: bool) -> Sample:
        def days_in(name: str) -> pl.Series:
            blank = pl.Series(name, [], pl.Date)
            return pl.concat(x.days[name] if name in x.days else blank.clear(x.hashes.height) for x in samples)

        codes: dict[str, set[str]] = {}
        for name, values in (item for one in samples for item in one.codes.items()):
            codes.setdefault(name, set()).update(values)
        return cls(
            pl.concat([one.hashes for one in samples], how="diagonal"),
            pl.DataFrame(list(map(days_in, dict.fromkeys(name for one in samples for name in one.days.columns)))),
            set().union(*(one.figures for one in samples)),
            set().union(*(one.times for one in samples)),
            codes,
            set().union(*(one.unsettled for one in samples)),
            is_whole and all(one.is_whole for one in samples),
        )


class _EnoughError(Exception):
    pass


@dataclass
class _FirstCells:
    most: int
    schema: Schema = field(default_factory=Schema)
    tables: list[pa.Table] = field(default_factory=list)

    def begin(self, schema: Schema) -> None:
        self.schema, self.tables = schema, []

    def prepare(self, rows: pa.Table, origin: str) -> object:
        return rows

    def write(self, prepared: Any) -> None:
        room = self.most // max(1, prepared.num_columns) - sum(map(len, self.tables))
        self.tables.append(prepared.slice(0, room))
        if len(prepared) > room:
            raise _EnoughError

    def skip(self, rows: list[SetAside]) -> None:
        """They say nothing of how files relate."""

    reject = skip


def take_sample(
    source: Source, entry: Entry, settings: StreamSettings, spellings: dict[str, str], most_cells: int
) -> Sample | None:
    """None for a file without rows. Raises `ContentError` if it would fail.

    `spellings` collects each column's first name by its key, so that all samples agree on it.
    """
    sink, is_whole = _FirstCells(most_cells), True
    context = FileContext(dt.datetime.fromtimestamp(entry.modified, dt.UTC).date())
    try:
        with source.open(entry) as data:
            read_file(data, entry.path, settings, Schema(), sink, settings.labels, context=context)
    except _EnoughError:
        is_whole = False
    if not sum(map(len, sink.tables)):
        return None
    columns = [x for x in _leaves(pl.DataFrame(pa.concat_tables(sink.tables)), "") if x.name != LINEAGE]
    columns = [column.alias(spellings.setdefault(column_key(column.name), column.name)) for column in columns]
    columns = list({column.name: column for column in columns}.values())
    return Sample(
        pl.DataFrame([_comparable(column).hash().alias(column.name) for column in columns]),
        pl.DataFrame([column.cast(pl.Date) for column in columns if column.dtype in (pl.Date, pl.Datetime)]),
        {column.name for column in columns if column.dtype.is_numeric()},
        {column.name for column in columns if column.dtype == pl.Datetime},
        {x.name: set(x.drop_nulls().unique()) for x in columns if x.dtype == pl.String and x.n_unique() <= _MOST_CODES},
        {
            x.name
            for x in columns
            if x.null_count() < len(x) and (known := sink.schema.find(x.name)) and known.unsettled
            if known.seen & ~MISSING
        },
        is_whole,
    )


def _leaves(frame: pl.DataFrame, prefix: str) -> Iterator[pl.Series]:
    for column in frame.iter_columns():
        if column.dtype == pl.Struct:
            yield from _leaves(column.struct.unnest(), f"{prefix}{column.name}.")
        elif not column.dtype.is_nested() and column.dtype != pl.Binary:
            yield column.alias(prefix + column.name)


def _comparable(column: pl.Series) -> pl.Series:
    """A column of whole numbers in one file may have fractions in the next."""
    return column.cast(pl.String).str.strip_suffix(".0") if column.dtype.is_numeric() else column.cast(pl.String)
