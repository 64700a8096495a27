"""Reads a file as a load would, to its end, and keeps only what there is to show."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ingest.core import secrets
from ingest.core.notices import Notice
from ingest.core.settings import StreamSettings
from ingest.errors import ConfigError, ContentError, IngestError
from ingest.formats.workbook import is_workbook
from ingest.reading import read_file
from ingest.reading.context import UNKNOWN_FILE, FileContext
from ingest.schema.accounts import Part, SetAside
from ingest.schema.model import Schema
from ingest.service.files import find_file
from ingest.service.opening import single_stream
from ingest.storage import Entry, Store, open_source
from ingest.streams.changing.reloading import check_overrides
from ingest.streams.config.keys import to_toml
from ingest.streams.discovery.matching import Match
from ingest.streams.loading.kinship import Kinship
from ingest.streams.stream import Stream
from ingest.table.ledger.records import File


class ColumnView(Struct):
    name: str
    type: str


class Preview(Struct):
    name: str
    columns: list[ColumnView]
    rows: list[dict[str, Any]]
    rows_written: int
    rows_rejected: int
    rows_skipped: int
    parts: list[Part]
    notices: list[str]
    skipped: list[SetAside]
    rejected: list[SetAside]
    settings: str  # the TOML that would pin what all parts agree on
    problem: str | None = None  # why a file that was kept raw would fail to load


@dataclass
class _FirstRows:
    most: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[SetAside] = field(default_factory=list)

    def begin(self, schema: Schema) -> None:
        self.rows, self.rejected = [], []

    def prepare(self, rows: pa.Table, origin: str) -> object:
        return rows

    def write(self, prepared: Any) -> None:
        if len(self.rows) < self.most:
            self.rows += map(_spelt_out, prepared.slice(0, self.most - len(self.rows)).to_pylist())

    def skip(self, rows: list[SetAside]) -> None:
        """The reading lists the first of them."""

    def reject(self, rows: list[SetAside]) -> None:
        self.rejected += rows[: max(0, 10 - len(self.rejected))]


def _spelt_out(value: Any) -> Any:
    """JSON has no infinity, and would show it as null."""
    if isinstance(value, dict):
        return {key: _spelt_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelt_out, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def preview(
    source: BinaryIO,
    name: str,
    settings: StreamSettings,
    known: Schema | None = None,
    labels: Mapping[str, str] | None = None,
    rows: int = 20,
    context: FileContext = UNKNOWN_FILE,
) -> Preview:
    """Raises `ContentError` if the file would fail."""
    if settings.parse.format == "raw":
        raise ConfigError('Under `parse.format = "raw"` files are copied as they are, so there is nothing to preview.')
    sink = _FirstRows(rows)
    reading = read_file(source, name, settings, known or Schema(), sink, labels or settings.labels, context=context)
    detected = [part.detected for part in reading.parts] or [{}]
    agreed = {key: value for key, value in detected[0].items() if all(other.get(key) == value for other in detected)}
    columns = [ColumnView(column.name, column.type) for column in reading.schema.columns]
    return Preview(
        name=name,
        columns=columns,
        rows=sink.rows,
        rows_written=reading.rows_written,
        rows_rejected=reading.rows_rejected,
        rows_skipped=reading.rows_skipped,
        parts=reading.parts,
        notices=reading.notices,
        skipped=reading.skipped,
        rejected=sink.rejected,
        settings=to_toml(agreed),
    )


def preview_alone(location: str, keys: Mapping[str, Any], rows: int = 20) -> Preview:
    """Preview a file or URL that belongs to no stream, under these dotted keys."""
    config, name = single_stream(location, "lake", "data", keys)
    settings = config.stream("data")
    source = open_source(settings.source)
    entry = source.stat(name) if name else None
    if entry is None:
        raise ConfigError(f"{location} is not a file.")
    config.make_importable()
    with source.open(entry) as data:
        return preview(data, entry.path, settings, rows=rows)


def preview_in(
    stream: Stream,
    name: str,
    overrides: Mapping[str, object] | None = None,
    *,
    raw: bool = False,
    rows: int = 20,
    is_reviewed: bool = False,
) -> Preview:
    """Preview a file in a stream's source against the stream's columns. One kept raw is shown untransformed.

    `overrides` stand in for the `parse.` keys that were saved for it. If it `is_reviewed`, a raw file is not read a
    second time to see whether it would fail.
    """
    store, entry = find_file(stream, name, raw=raw)
    with stream.ledger.view() as state:
        file = state.files.get(stream.intake.key(state, name))
        is_alone = all(other is file or not other.loads for other in state.files.values())
        known = Schema() if is_alone else state.schema
    if overrides is not None:
        check_overrides(stream, overrides)
        file = File(name, overrides=dict(overrides))
    settings, match = stream.settings_for(file), stream.matcher.match(name)
    stream.config.make_importable()
    labels = {**dict.fromkeys(stream.matcher.label_names, ""), **(match.labels if match else settings.labels)}
    context = Kinship(stream).context(name, match or Match(labels), entry.modified)

    def read(settings: StreamSettings, known: Schema) -> Preview:
        with store.open(entry) as source:
            return preview(source, name, settings, known, labels, rows, context)

    if not raw:
        return read(settings, known)
    private = {name: replace(rule, required=False) for name, rule in settings.columns.items() if rule.drop or rule.hash}
    undated = replace(settings.destination, date_column=None)
    result = read(replace(settings, columns=private, transform=None, destination=undated), Schema())
    if is_reviewed:
        return result
    try:
        read(settings, known)
    except ContentError as error:
        result.problem = secrets.redact(str(error))
        result.notices = [*result.notices, Notice("would_fail", f"It would fail to load: {result.problem}")]
    return result


def first_lines(stream: Stream, name: str, *, raw: bool = False) -> list[str]:
    """How a text file begins, to help in choosing its options. Empty for other files, and if values are withheld."""
    if stream.settings.withholds_values:
        return []
    store, entry = find_file(stream, name, raw=raw)
    data = store.read(entry.path, 0, 4096) if entry.size else b""
    return [] if b"\0" in data else [line[:300].decode(errors="replace") for line in data.splitlines()[:12]]


def sheets_of(stream: Stream, name: str, *, raw: bool = False) -> list[str]:
    """The names of a workbook's sheets. Empty for any other file, and for one that cannot be opened."""
    with suppress(IngestError):
        return sheet_names_in(*find_file(stream, name, raw=raw))
    return []


def sheet_names_in(store: Store, entry: Entry) -> list[str]:
    from ingest.formats.workbook.choice import sheet_names

    with suppress(Exception), store.open(entry) as source:  # the preview says what is wrong with it
        return sheet_names(source) if is_workbook(source.read(4096), entry.path) else []
    return []
