"""Reads one source file, as often as it takes for every row to be written under the final schema."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import BinaryIO

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.core.settings import StreamSettings
from ingest.errors import ContentError
from ingest.formats.decoding import EncodingHabit
from ingest.formats.inputs import StartOver
from ingest.formats.limits import BLOCK_BYTES
from ingest.reading.columns.converter import Converter
from ingest.reading.columns.folders import folder_values
from ingest.reading.columns.joined import evidence_by_file
from ingest.reading.columns.notices import SHARED_NOTICES, column_notices, unmatched_notices, unstored_matches
from ingest.reading.columns.rules import ColumnRules
from ingest.reading.context import UNKNOWN_FILE, FileContext
from ingest.reading.discretion import Discretion
from ingest.reading.joining import JoinedText
from ingest.reading.member_groups import read_members
from ingest.reading.parts import Parts, members_of
from ingest.reading.passes import EarlierPasses, FilePass
from ingest.reading.report import LISTED_ROWS
from ingest.reading.sink import RowSink
from ingest.reading.transform import Transformer
from ingest.schema.accounts import Part, SetAside
from ingest.schema.habits import combined, recall, remember, tag_of
from ingest.schema.model import Column, Habits, Schema

_MOST_PASSES = 10
_MOST_NOTICES = 30


class Reading(Struct):
    schema: Schema  # the known one, merged with this file
    rows_written: int
    rows_rejected: int
    rows_skipped: int
    notices: list[str]
    skipped: list[SetAside]  # the first few
    parts: list[Part]
    columns: frozenset[str] = frozenset()  # the keys of the table's columns that this file brought
    _converters: list[Converter] = field(default_factory=list)  # into the lake, then into the transform
    _context: FileContext = UNKNOWN_FILE
    _encoding: str | None = None  # that the file showed beyond doubt
    _matched: frozenset[str] = frozenset()  # for `Schema.matched`

    def merged_into(self, current: Schema) -> Schema | None:
        """`current` merged with this file, or None if the file has to be read again against it."""
        current, tag = self._context.recalling(current), tag_of(self._context.kin)
        merged, memory = [current.columns, _inputs(current)], current.memory or ()
        shown = Habits(self._encoding)
        for place, converter in enumerate(self._converters):
            if (plan := converter.merged_into(merged[place], memory)) is None:
                return None
            merged[place], shown = plan.schema.columns, combined(shown, plan.shown)
        matched = tuple(sorted(self._matched.union(current.matched)))
        return replace(
            current, columns=merged[0], inputs=merged[1], memory=remember(memory, tag, shown), matched=matched
        )

    def folder_cells(self, name: str) -> dict[str, pa.Scalar] | None:
        """For files that were joined: what this one has in the folders' columns. None if it needs its own reading."""
        return self._converters[0].folder_cells(folder_values(name))

    def plain_pieces(self, text: JoinedText) -> list[bool]:
        """For files that were joined, with `keeps_cells`: which of them have the rows that they would by themselves."""
        return text.plain_pieces(self.parts[0], self._converters[0])

    def shared_out(self, counts: Sequence[int], contexts: Sequence[FileContext]) -> list[Reading] | None:
        """For files that were joined, with `keeps_cells`: each one's schema and notices, had it been read by itself.

        None if one of them could have come out otherwise. Their counts and parts are left to the caller.
        """
        if not all(getattr(notice, "kind", None) in SHARED_NOTICES for notice in self.notices):
            return None
        joined, readings = self._converters[0], []
        memory, alike = joined.memory, dict[object, Reading]()
        found = evidence_by_file(joined, counts, contexts)
        for own, context in zip(found or (), contexts, strict=False):
            key = own, context.kin
            if key not in alike:
                evidence = {
                    one.key: joined.findings.evidence[one.key]._replace(kinds=one.kinds, spread=one.spread)
                    for one in own
                }
                if (part := joined.for_part(evidence, memory, context.kin)) is None or part.latest is None:
                    return None
                part.placeholders = Counter({one.key: one.placeholders for one in own if one.placeholders})
                learnt = remember(memory, tag_of(context.kin), part.latest.shown)
                schema = replace(self.schema, memory=learnt)
                notices: list[str] = [*unmatched_notices([part], schema.matched), *_capped(column_notices([part]))]
                reading = replace(self, schema=schema, notices=notices, _converters=[part], _context=context)
                if learnt != memory:
                    memory, alike = learnt, {}
                alike[key] = reading
            readings.append(alike[key])
        return readings or None


def read_file(
    source: BinaryIO | Parts,
    name: str,
    settings: StreamSettings,
    known: Schema,
    sink: RowSink,
    labels: Mapping[str, str],
    *,
    context: FileContext = UNKNOWN_FILE,
    block_bytes: int = BLOCK_BYTES,
    keeps_cells: bool = False,
) -> Reading:
    """Give the file's rows to `sink`. Raises ContentError for anything that is wrong with the file."""
    earlier_passes: dict[str, EarlierPasses] = {}
    known, discretion = context.recalling(known), Discretion(settings)
    sink, rules = discretion.sink(sink), partial(ColumnRules, settings, labels, folder_values(name), context)
    while True:
        converters, transformer = _converters(settings, known, sink, rules, context, earlier_passes)
        converters[0].written = [] if keeps_cells else None
        try:
            with discretion.errors():
                file_pass = _read(source, name, converters, transformer, block_bytes, earlier_passes)
                for rows in file_pass.skipped.batches():
                    sink.skip(rows)
                reading = _reading(file_pass, converters, known, context)
            reading.notices, reading.skipped = discretion.notices(reading.notices), discretion.rows(reading.skipped)
            return reading
        except StartOver:
            earlier_passes = {origin: one.after_start_over() for origin, one in earlier_passes.items()}


def _inputs(schema: Schema) -> tuple[Column, ...]:
    """They mean nothing once the table has lost all its columns."""
    return schema.inputs if schema.columns else ()


def _converters(
    settings: StreamSettings,
    known: Schema,
    sink: RowSink,
    rules: Callable[..., ColumnRules],
    context: FileContext,
    earlier_passes: dict[str, EarlierPasses],
) -> tuple[list[Converter], Transformer | None]:
    memory = known.memory or ()
    last = Converter(rules(known.columns, is_first=not settings.transform, is_last=True), sink, memory, context.kin)
    if not settings.transform:
        return [last], None
    transformer = Transformer(settings.transform, last, earlier_passes)
    first = Converter(rules(_inputs(known), is_first=True, is_last=False), transformer, memory, context.kin)
    return [last, first], transformer


def _read(
    source: BinaryIO | Parts,
    name: str,
    converters: list[Converter],
    transformer: Transformer | None,
    block_bytes: int,
    earlier_passes: dict[str, EarlierPasses],
) -> FilePass:
    """The pass that counts."""
    first = converters[-1]
    settings, encoding = first.columns.settings, recall(first.memory, tag_of(first.kin)).encoding
    for _ in range(_MOST_PASSES):
        file_pass = FilePass(name, first, block_bytes, earlier_passes, encoding=EncodingHabit(encoding))
        file_pass.has_parts = callable(source)
        with closing(members_of(source, name, settings.source)) as found:
            read_members(file_pass, found)
        if file_pass.is_void:
            raise StartOver
        if transformer.finish(file_pass.converter) if transformer else file_pass.converter.finish():
            if transformer:
                transformer.amend(file_pass.reports)
            return file_pass
        for converter in converters:
            converter.start()
    raise ContentError("the columns' types changed with each reading", remedy="Declare them, with columns.NAME.type.")


def _capped(notices: Sequence[str]) -> Sequence[str]:
    if len(notices) <= _MOST_NOTICES:
        return notices
    more = Notice("more_notices", f"{len(notices) - _MOST_NOTICES:,} more notices are left out.")
    return [*notices[:_MOST_NOTICES], more]


def _reading(file_pass: FilePass, converters: list[Converter], known: Schema, context: FileContext) -> Reading:
    parts = [report.part() for report in file_pass.reports]
    notices = [notice for report in file_pass.reports for notice in report.notices]
    matched = frozenset(unstored_matches(converters))
    unmatched = unmatched_notices(converters, matched.union(known.matched))
    notices = [*_capped(notices), *unmatched, *_capped(column_notices(converters))]
    reading = Reading(
        known,
        sum(part.rows_written for part in parts),
        sum(part.rows_rejected for part in parts),
        sum(part.rows_skipped for part in parts),
        notices,
        [row for report in file_pass.reports for row in report.listed][:LISTED_ROWS],
        parts,
        frozenset(converters[0].latest.targets if converters[0].latest else ()),
        converters,
        context,
        file_pass.encoding.shown,
        matched,
    )
    reading.schema = reading.merged_into(known) or known
    return reading
