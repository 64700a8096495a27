"""Keeps out of a load the rows that the table must not take. They count as skipped, and are not stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.schema.accounts import SetAside
from ingest.schema.model import Schema
from ingest.streams.changing.retention import first_kept
from ingest.streams.loading.attempts import Failure, FileRead
from ingest.streams.stream import Stream
from ingest.table.ledger.records import REJECTS
from ingest.table.partitioning.blocks import Numbers
from ingest.table.partitioning.days import day_number, pack_days, partition_name

if TYPE_CHECKING:
    from ingest.table.erasure.erased import ErasedValues, Sought


def erased_values(stream: Stream, sought: Iterable[Sought] | None = None) -> ErasedValues:
    """By default, all that have been erased from the stream's table."""
    from ingest.reading.columns.naming import Namer
    from ingest.schema.fields import FieldRules
    from ingest.table.erasure.erased import ErasedValues, Sought

    settings = stream.settings
    with stream.ledger.view() as state:
        sought = list(map(Sought, state.erased.values())) if sought is None else sought
    renamed = Namer(settings, FieldRules(settings), (), is_last=True).renamed
    touch = settings.parse.format == "fixed" or settings.parse.widths is not None
    return ErasedValues(sought, settings.destination.hash_key or "", renamed, touch=touch)


class Excluded(Struct):
    """Of one file, or of some of its rows."""

    late: int = 0
    erased: int = 0
    days: set[int] = field(default_factory=set)  # of the erased rows
    rejected: Counter[str] = field(default_factory=Counter)  # erased too, by member or sheet
    skipped: int = 0  # likewise
    rows: pa.Table | None = None  # of some rows only: those that are to leave tombstones in an upsert table

    def add(self, other: Excluded) -> None:
        self.late, self.erased, self.days = self.late + other.late, self.erased + other.erased, self.days | other.days


class Exclusion:
    """For one batch. Safe to share between threads."""

    def __init__(self, stream: Stream) -> None:
        first, self._partition_by = first_kept(stream), stream.settings.destination.partition_by
        self._first_day = day_number(first) if first else None
        self.table, self._key = stream.table, stream.settings.primary_key if stream.mode == "upsert" else ()
        with stream.ledger.view() as state:
            self._erased = erased_values(stream) if state.facts.erasures else None

    def sift(self, rows: pa.Table, schema: Schema, days: Numbers | int) -> tuple[pa.Table, Numbers | int, Excluded]:
        """The rows that stay, and their days."""
        has_late = self._first_day is not None and np.min(days) < self._first_day
        if not has_late and not self._erased:
            return rows, days, Excluded()
        each_day = np.broadcast_to(days, rows.num_rows)
        late = each_day < self._first_day if self._first_day is not None else np.zeros(rows.num_rows, bool)
        erased = self._erased.in_rows(rows, schema) & ~late if self._erased else np.zeros_like(late)
        if (stay := ~(late | erased)).all():
            return rows, days, Excluded()
        excluded = Excluded(int(late.sum()), int(erased.sum()), set(each_day[erased].tolist()))
        if self._key:
            key = Schema(tuple(filter(None, map(schema.find, self._key))))
            needs_none = self._erased.in_rows(rows, key) if self._erased else False  # no row of such a key ever loads
            excluded.rows = rows.filter(pa.array(~(stay | needs_none)))
        return rows.filter(pa.array(stay)), days if isinstance(days, int) else days[stay], excluded

    def sift_set_aside(self, kind: str, rows: list[SetAside], excluded: Excluded) -> list[SetAside]:
        staying = []
        for row in rows:
            if not (self._erased and self._erased.in_text(row.text)):
                staying.append(row)
            elif kind == REJECTS:
                excluded.rejected[row.origin] += 1
            else:
                excluded.skipped += 1
        return staying

    def account(self, read: FileRead, days: set[int], excluded: Excluded) -> None:
        """For a file that has been read to its end, and has rows on these days."""
        reading, rejected = read.reading, excluded.rejected
        if reading is None or not (excluded.late or self._erased):
            return
        read.rows_excluded = excluded.late + excluded.erased
        # As after `erase`, a load has the days of erased rows only in the partitions that it holds.
        held = {partition_name(day, self._partition_by) for day in days}
        read.days = pack_days(days | {day for day in excluded.days if partition_name(day, self._partition_by) in held})
        notices = [notice for notice in reading.notices if not self._is_telling(notice, excluded)]
        if excluded.late:
            text = f"{excluded.late:,} row(s) were left out, as they are past `destination.retention_days`."
            notices.append(Notice("rows_expired", text))
        if count := excluded.erased + rejected.total() + excluded.skipped:
            notices.append(Notice("rows_erased", f"{count:,} row(s) were left out, as they hold an erased value."))
        parts = [
            replace(part, rows_rejected=part.rows_rejected - count, rows_skipped=part.rows_skipped + count)
            for part in reading.parts
            for count in [rejected[part.origin]]
        ]
        counts = reading.rows_rejected - rejected.total(), reading.rows_skipped + rejected.total()
        read.reading = replace(reading, notices=notices, parts=parts, rows_rejected=counts[0], rows_skipped=counts[1])

    def discreet(self, failure: Failure, error: Exception) -> Failure:
        """A message quotes only the start of a long value."""
        texts = failure.message, getattr(error, "value", None) or str(error)
        if self._erased and any(map(self._erased.in_text, texts)):
            failure.message = failure.loggable
        return failure

    def _is_telling(self, notice: str, excluded: Excluded) -> bool:
        may_be_cut = bool(excluded.skipped) and getattr(notice, "kind", "") == "skipped_figures"
        return may_be_cut or (self._erased is not None and self._erased.in_text(notice))
