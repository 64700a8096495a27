"""Reads a delivery's parts as the members of one file. A large one is read in groups, whose drafts are kept."""

from __future__ import annotations

import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import BinaryIO, cast

from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.errors import ContentError, UnsettledError
from ingest.reading import Reading, read_file
from ingest.schema.habits import recall, remember, tag_of
from ingest.schema.model import Column, Schema
from ingest.storage.digests import HashingStream, digest_of
from ingest.streams.discovery import listing
from ingest.streams.discovery.deliveries import joined_digest
from ingest.streams.discovery.selection import DeliveryPart
from ingest.streams.history import RunContext
from ingest.streams.loading.attempts import Attempt, Empty, FileRead, Paused, Staged, Stale
from ingest.streams.loading.batch_reading import BatchReader, Fetched, prefetched
from ingest.streams.loading.delivery_progress import Receipt, SavedWork
from ingest.streams.loading.planning import Job
from ingest.streams.reports import Progress
from ingest.streams.stream import Stream
from ingest.table.claims import Claim
from ingest.table.ledger.records import File, LoadedPart
from ingest.table.partitioning.days import day_number
from ingest.table.sealed_drafts import SealedDraft
from ingest.table.staging import Staging

GROUP_BYTES = 32 << 20
SAVE_SECONDS = 10.0
PAUSE_SECONDS = 300.0  # after which a function leaves the rest to the next one
_MOST_NOTICES = 60


class _GroupedReading(Reading):
    """Of parts that were read apart, so that only the very columns that they were read against will do."""

    known: Schema | None = None

    def merged_into(self, current: Schema) -> Schema | None:
        if self.known is None or current.columns not in (self.known.columns, self.schema.columns):
            return None
        tag = tag_of(self._context.kin)
        memory = remember(self._context.recalling(current).memory or (), tag, recall(self.schema.memory, tag))
        return replace(self.schema, memory=memory, matched=tuple(sorted({*self.schema.matched, *current.matched})))


class PartsReader(BatchReader):
    """Reads the parts that it is given, and keeps nothing for a later run."""

    def __init__(self, stream: Stream, staging: Staging, schema: Schema, progress: Progress) -> None:
        super().__init__(stream, staging, schema, progress)
        self._digests: dict[str, str] = {}
        self._pause_at = float("inf")

    def _is_as_listed(self, job: Job) -> bool:
        return True

    def _saved_work(self, job: Job) -> SavedWork | None:
        return None

    def fetch(self, jobs: Iterable[Job]) -> Generator[Fetched]:
        yield from ((job, None) for job in jobs)

    def read(self, job: Job, file: File | None, data: object, rows: object) -> Attempt:
        known, parts = self.schema, job.company.parts
        groups = self._groups_of(job, self._modified(job, file))
        try:
            attempt = self._read_apart(job, file, groups) if groups[1:] else self._read_whole(job, file, *groups[0])
            if not isinstance(attempt, Paused) and not job.moved and not self._is_as_listed(job):
                attempt = Stale(job)
        finally:
            brought, self.schema = self.schema, known
        if not isinstance(attempt, FileRead):
            return attempt
        self.schema = brought
        attempt.members = tuple(
            LoadedPart(part.name.rpartition("/")[2], part.entry.size, self._digests[part.name]) for part in parts
        )
        attempt.digest = self._digest(parts)
        return attempt

    def _digest(self, parts: Sequence[DeliveryPart]) -> str:
        return joined_digest({part.name: self._digests[part.name] for part in parts})

    def _modified(self, job: Job, file: File | None) -> float:
        """Rows that are read again keep their day, although a move or a copy has given the parts new times."""
        for load in file.loads if file else ():
            if load.redo and (load.id == job.moved or (not job.moved and load.size == job.entry.size)):
                if job.moved or load.modified == job.entry.modified:
                    return load.modified
                self._digests |= {part.name: digest_of(part.store, part.entry) for part in job.company.parts}
                if self._digest(job.company.parts) == load.digest:
                    return load.modified
        return job.entry.modified

    def _groups_of(self, job: Job, modified: float) -> list[tuple[list[DeliveryPart], int]]:
        """Neighbours that get the same constants, with the day of those rows that have no date of their own."""
        has_constants = any(rule.value is not None for rule in self.stream.settings.columns.values())
        if self.stream.mode == "upsert":  # a later line beats an earlier one, and lines are known only in one reading
            if has_constants and any(part.match.labels != job.match.labels for part in job.company.parts):
                raise ContentError("Under `upsert`, the parts of a delivery must agree on the labels of constants")
            return [(list(job.company.parts), day_number(self.stream.dating.day(job.match.date, modified)))]
        groups: list[tuple[list[DeliveryPart], int]] = []
        size, likeness = 0, None
        for part in job.company.parts:
            day = day_number(self.stream.dating.day(part.match.date or job.match.date, modified))
            own = None if self.stream.settings.destination.date_column else day, has_constants and part.match.labels
            if own != likeness or size + part.entry.size > GROUP_BYTES:
                groups.append(([], day))
                size = 0
            groups[-1][0].append(part)
            size, likeness = size + part.entry.size, own
        return groups

    def _open_each(self, job: Job, parts: Sequence[DeliveryPart]) -> Generator[tuple[str, BinaryIO]]:
        """The parts are read once for each pass, and their bytes count as progress in the first."""
        with closing(prefetched(self.stream, parts)) as fetched:
            for part, data in fetched:
                advanced: Callable[[int], None] = partial(self.progress.read, job.name)
                with self.open(part, data) as opened:
                    is_new = part.name not in self._digests
                    source = HashingStream(opened, part.entry.size, advanced if is_new else lambda size: None)
                    yield part.name, cast(BinaryIO, source)
                    self._digests[part.name] = source.digest()

    def _read_whole(self, job: Job, file: File | None, parts: list[DeliveryPart], day: int) -> Attempt:
        settings, labels = self.stream.settings_for(file), parts[0].match.labels
        sources = partial(self._open_each, job, parts)
        return self.stage(
            job,
            day,
            lambda sink: read_file(sources, job.name, settings, self.schema, sink, labels, context=self.context(job)),
            lambda: "",
        )

    def _read_apart(self, job: Job, file: File | None, groups: list[tuple[list[DeliveryPart], int]]) -> Attempt:
        """Each group is read against the columns that those before it brought, and again if later ones change them."""
        known, work = self.schema, self._saved_work(job)
        history = work.resume(known) if work else []
        receipts, saved, saved_at = {one.first_part: one for one in history}, len(history), time.monotonic()
        self.schema = history[-1].schema if history else known
        for one in history:
            self._digests |= one.digests
        excused: set[object] = set()
        while due := self._due(groups, receipts):
            while due:
                parts, day = group = due.popleft()
                try:
                    history.append(self._receipt(job, file, parts, day, known))
                except ContentError as error:
                    if not self._may_yet_fit(error, known, parts[0].name, excused):
                        raise
                    due.insert(len(due) if isinstance(error, UnsettledError) else 0, group)
                    continue
                receipts[parts[0].name] = history[-1]
                now = time.monotonic()
                must_stop = bool(due) and (self.progress.should_stop() or now >= self._pause_at)
                if work and (must_stop or now >= saved_at + SAVE_SECONDS):
                    work.save(history[saved:])
                    saved, saved_at = len(history), time.monotonic()
                if must_stop:
                    return Paused(job, sum(len(one.digests) for one in receipts.values()))
        return self._joined(job, known, [receipts[parts[0].name] for parts, _ in groups], history)

    def _due(
        self, groups: list[tuple[list[DeliveryPart], int]], receipts: dict[str, Receipt]
    ) -> deque[tuple[list[DeliveryPart], int]]:
        shape, written = self.schema.shape, {name: one.schema.shape for name, one in receipts.items() if one.partitions}
        unread = deque(group for group in groups if group[0][0].name not in receipts)
        return unread or deque(group for group in groups if written.get(group[0][0].name, shape) != shape)

    def _may_yet_fit(self, error: ContentError, known: Schema, group: str, excused: set[object]) -> bool:
        """As within one file, later parts may settle a doubt, or show that a new column has another type."""
        column = self.schema.find(error.column or "")
        stored = known.find(error.column or "")
        if isinstance(error, UnsettledError):
            excuse: object = group
        elif column and not column.unsettled and (stored is None or stored.unsettled):
            blank = Column(column.name, "text", unsettled=True, source=column.source, written=column.written)
            excuse, fresh = (column.key,), stored or blank
            columns = tuple(fresh if other is column else other for other in self.schema.columns)
            self.schema = replace(self.schema, columns=columns)
        else:
            return False
        is_first = excuse not in excused
        excused.add(excuse)
        return is_first

    def _receipt(self, job: Job, file: File | None, parts: list[DeliveryPart], day: int, known: Schema) -> Receipt:
        read = self._read_whole(job, file, parts, day)
        assert isinstance(read, FileRead | Empty) and read.reading
        reading, digests = read.reading, {part.name: self._digests[part.name] for part in parts}
        receipt = Receipt(parts[0].name, digests, known, self.schema, reading.parts)
        if isinstance(read, Empty):
            return receipt
        self.staging.seal(read.drafts)
        return replace(
            receipt,
            columns=reading.columns,
            notices=[(getattr(notice, "kind", ""), str(notice)) for notice in reading.notices],
            days=read.days,
            has_undated_rows=read.has_undated_rows,
            rows_excluded=read.rows_excluded,
            partitions={at: (SealedDraft.of(staged.draft), staged.rows) for at, staged in read.partitions.items()},
            set_aside={kind: SealedDraft.of(draft) for kind, draft in read.set_aside.items()},
        )

    def _joined(self, job: Job, known: Schema, receipts: list[Receipt], history: list[Receipt]) -> Attempt:
        parts = [part for receipt in receipts for part in receipt.parts]
        notices = list(dict.fromkeys(notice for receipt in history for notice in receipt.notices))
        reading = _GroupedReading(
            self.schema,
            sum(part.rows_written for part in parts),
            sum(part.rows_rejected for part in parts),
            sum(part.rows_skipped for part in parts),
            [Notice(*notice) for notice in notices[:_MOST_NOTICES]],
            [],
            parts,
            frozenset().union(*(receipt.columns for receipt in receipts)),
            _context=self.context(job),
            known=known,
        )
        if not reading.rows_written and not reading.rows_rejected:
            return Empty(job, reading)
        read = FileRead(job, "", known, reading, {}, is_sealed=True)
        pieces: dict[str, list[Staged]] = {}
        for receipt in receipts:
            read.days |= {month: bits | read.days.get(month, 0) for month, bits in receipt.days.items()}
            read.has_undated_rows |= receipt.has_undated_rows
            read.rows_excluded += receipt.rows_excluded
            for partition, (sealed, rows) in receipt.partitions.items():
                pieces.setdefault(partition, []).append(Staged(sealed.draft(self.staging), rows))
            for kind, sealed in receipt.set_aside.items():
                read.set_aside[kind] = draft = read.set_aside.get(kind) or self.staging.draft()
                with self.staging.open(sealed.extents) as lines:
                    shutil.copyfileobj(lines, draft, 4 << 20)
        self.staging.seal(read.set_aside.values())
        read.partitions = {partition: self._side_by_side(some) for partition, some in sorted(pieces.items())}
        return read

    def _side_by_side(self, pieces: list[Staged]) -> Staged:
        """A Delta draft is a list of files anyway. A plain folder gets an output for each piece."""
        whole = self.staging.draft()
        whole.files = [file for piece in pieces for file in piece.draft.files]
        return Staged(whole, sum(piece.rows for piece in pieces), () if whole.files else tuple(pieces))


class DeliveryReader(PartsReader):
    def __init__(self, stream: Stream, claim: Claim, schema: Schema, run: RunContext) -> None:
        super().__init__(stream, claim.staging, schema, run.progress)
        self._claim = claim
        if run.unattended:
            self._pause_at = time.monotonic() + PAUSE_SECONDS

    def _is_as_listed(self, job: Job) -> bool:
        """A part may have come since, or the listing may have been made while `after` was taking the parts."""
        return [found.entry.version for found in listing.look_up(self.stream, [job.name])] == [job.entry.version]

    def _saved_work(self, job: Job) -> SavedWork:
        return SavedWork(self.stream, self._claim, job)
