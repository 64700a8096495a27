"""Reads a batch's files into staged drafts. Nothing here is visible in the lake."""

from __future__ import annotations

import io
import shutil
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import groupby, repeat
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar, cast

from ingest.core.settings import StreamSettings
from ingest.core.threads import io_pool, ordered_map
from ingest.errors import ConflictError, ContentError, NotFoundError, StorageError
from ingest.schema.model import Schema
from ingest.storage.digests import HashingStream
from ingest.streams.changing.retention import first_kept
from ingest.streams.discovery.selection import DeliveryPart
from ingest.streams.loading.attempts import Attempt, Empty, Failure, FileRead, Repeat, Staged, Stale
from ingest.streams.loading.planning import Job
from ingest.streams.loading.stretches import Fetched as Fetched
from ingest.streams.loading.stretches import read_stretches, text_size
from ingest.streams.reports import Progress
from ingest.streams.rules.checks import count_in_markers
from ingest.streams.rules.modes import load_with_same_bytes
from ingest.streams.rules.namesakes import possible_originals
from ingest.streams.stream import Stream
from ingest.table.claims import ClaimLostError
from ingest.table.ledger.records import File, Load
from ingest.table.partitioning.days import UNDATED, day_number, pack_days, partition_name
from ingest.table.staging import Staging

if TYPE_CHECKING:
    from ingest.reading import FileContext, Reading
    from ingest.reading.together import FileRows
    from ingest.streams.loading.exclusion import Exclusion
    from ingest.streams.loading.kinship import Kinship
    from ingest.streams.loading.sinks import FileSink
    from ingest.table.partitioning.partitioner import Partitioner

T = TypeVar("T", Job, DeliveryPart)
MOST_MISSES = 2
_FEWEST_JOINED = 3
_PREFETCH_BYTES = 2 << 20


class _SmallFile(NamedTuple):
    job: Job
    data: bytes | StorageError | None
    text: bytes = b""
    likeness: object = None  # equal for files that start with the same line and are read with the same settings


class BatchReader:
    """Carries the schema from file to file, so that each is read against what the ones before it brought."""

    def __init__(self, stream: Stream, staging: Staging, schema: Schema, progress: Progress) -> None:
        self.stream, self.staging, self.schema, self.progress = stream, staging, schema, progress
        self._misses = deque[bool](maxlen=MOST_MISSES)  # of the last groups: whether most were read one by one

    def extract(self, jobs: Iterable[Job]) -> Iterator[Attempt]:
        may_overlap = not self.stream.settings.transform  # users' code may count on one file at a time
        with closing(self.fetch(jobs)) as fetched:
            yield from read_stretches(self, fetched, may_overlap=may_overlap)

    def fetch(self, jobs: Iterable[Job]) -> Generator[Fetched]:
        return prefetched(self.stream, jobs)

    def in_order(self, stretch: list[Fetched]) -> Iterator[Attempt]:
        files = [self._with_text(job, data, is_alone=len(stretch) < _FEWEST_JOINED) for job, data in stretch]
        for likeness, group in groupby(files, lambda file: file.likeness):
            for file, rows in self._with_rows(list(group)) if likeness else zip(group, repeat(None)):
                if self.progress.should_stop():
                    return
                began = time.perf_counter()
                attempt = self._attempt(file.job, file.data, rows if rows and rows.known == self.schema else None)
                attempt.seconds = time.perf_counter() - began
                yield attempt

    def discard(self, attempt: Attempt) -> None:
        for draft in attempt.drafts if isinstance(attempt, FileRead) else ():
            self.staging.discard(draft)

    def _with_text(self, job: Job, data: bytes | StorageError | None, *, is_alone: bool) -> _SmallFile:
        if is_alone or not self.stream.form or not isinstance(data, bytes) or sum(self._misses) >= MOST_MISSES:
            return _SmallFile(job, data)
        from ingest.reading.joining import likeness, may_join, text_of

        settings, file = self.stream.settings, self._file(job)
        text = text_of(data, text_size(data)) if may_join(settings) and not (file and file.overrides) else b""
        has_constants, own = any(rule.value is not None for rule in settings.columns.values()), likeness(job.name, text)
        return _SmallFile(job, data, text, own and (own, has_constants and job.match.labels))

    def _with_rows(self, group: list[_SmallFile]) -> Iterator[tuple[_SmallFile, FileRows | None]]:
        """Each is to be read before the next is asked for. A file that changes the columns is found by halving."""
        from ingest.reading.together import read_together

        rows_read: Sequence[FileRows | None] | None = [None] * len(group)
        if len(group) >= _FEWEST_JOINED and sum(self._misses) < MOST_MISSES:
            files = [(file.job.name, file.text) for file in group]
            with suppress(Exception):  # reading them one by one tells whose fault it is
                labels, contexts = group[0].job.match.labels, [self.context(file.job) for file in group]
                rows_read = read_together(files, self.stream.settings, self.schema, labels, contexts)
            if rows_read is not None:
                self._misses.append(sum(one is None for one in rows_read) * 2 > len(group))
        if rows_read is None:
            yield from self._with_rows(group[: len(group) // 2])
            yield from self._with_rows(group[len(group) // 2 :])
        else:
            yield from zip(group, rows_read, strict=True)

    @cached_property
    def _kinship(self) -> Kinship:
        from ingest.streams.loading.kinship import Kinship

        return Kinship(self.stream)

    @cached_property
    def exclusion(self) -> Exclusion:
        from ingest.streams.loading.exclusion import Exclusion

        return Exclusion(self.stream)

    def context(self, job: Job) -> FileContext:
        return self._kinship.context(job.name, job.match, job.entry.modified)

    def _file(self, job: Job) -> File | None:
        with self.stream.ledger.view() as state:
            return state.files.get(job.key)

    def _attempt(self, job: Job, data: bytes | StorageError | None, rows_read: FileRows | None) -> Attempt:
        try:
            if job.match.problem:
                raise ContentError(job.match.problem)
            marker_count = count_in_markers(self.stream.settings.checks.row_count, job)
            attempt = self.read(job, self._file(job), data, rows_read) if job.entry.size else Empty(job)
            attempt.marker_count = marker_count
            return attempt
        except (ConflictError, NotFoundError):
            return Stale(job)
        except ClaimLostError:
            raise
        except Exception as error:  # whatever one file does, the others still load
            failure = Failure.of(job, error, runs_user_code=self.stream.settings.transform is not None)
            return self.exclusion.discreet(failure, error)

    def open(self, wanted: Job | DeliveryPart, data: bytes | StorageError | None) -> BinaryIO:
        if isinstance(data, StorageError):
            raise data
        return wanted.store.open(wanted.entry) if data is None else io.BytesIO(data)

    def read(self, job: Job, file: File | None, data: bytes | StorageError | None, rows: FileRows | None) -> Attempt:
        with self.open(job, data) as opened:
            source = HashingStream(opened, job.entry.size, lambda size: self.progress.read(job.name, size))
            return self._read(job, file, source, rows)

    def _read(self, job: Job, file: File | None, source: HashingStream, rows_read: FileRows | None) -> Attempt:
        earlier: Load | None = None
        if file and any(load.size == job.entry.size for load in file.loads):
            earlier = load_with_same_bytes(self.stream, file, source.digest(), job.moved)
            if earlier and not earlier.redo:
                return Repeat(job, source.digest())
        with self.stream.ledger.view() as state:
            originals = [] if earlier else possible_originals(self.stream, state, job)
        if any(load.digest == source.digest() for _, load in originals):
            return Repeat(job, source.digest())
        if job.moved and not earlier:
            return Stale(job)
        day = day_number(self.stream.dating.day(job.match.date, earlier.modified if earlier else job.entry.modified))
        if self.stream.form is None:
            if (first := first_kept(self.stream)) and day < day_number(first):
                return FileRead(job, source.digest(), self.schema, None, {})
            return self._copy(job, source, day)
        return self._parse(job, self.stream.settings_for(file), source, day, rows_read)

    def _copy(self, job: Job, source: HashingStream, day: int) -> FileRead:
        draft = self.staging.draft()
        source.seek(0)
        shutil.copyfileobj(source, draft, 4 << 20)
        partitions = {partition_name(day, self.stream.settings.destination.partition_by): Staged(draft, 0)}
        return FileRead(job, source.digest(), self.schema, None, pack_days([day]), self.limited(partitions))

    def _parse(
        self, job: Job, settings: StreamSettings, source: HashingStream, day: int, rows_read: FileRows | None
    ) -> Attempt:
        from ingest.reading import read_file

        def read(sink: FileSink) -> Reading:
            if rows_read:
                sink.begin(rows_read.reading.schema)
                sink.write(sink.prepare(rows_read.rows, job.name, rows_read.row_bytes))
                return rows_read.reading
            source.seek(0)
            labels, context = job.match.labels, self.context(job)
            return read_file(cast(BinaryIO, source), job.name, settings, self.schema, sink, labels, context=context)

        return self.stage(job, day, read, source.digest)

    def stage(self, job: Job, day: int, read: Callable[[FileSink], Reading], digest: Callable[[], str]) -> Attempt:
        """`day` is that of rows without a date of their own."""
        sink = self.sink(day)
        try:
            reading = read(sink)
            if not reading.rows_written and not reading.rows_rejected:
                sink.discard()
                return Empty(job, reading)
            extract = FileRead(job, digest(), self.schema, reading, pack_days(sink.days), set_aside=sink.set_aside)
            extract.has_undated_rows = UNDATED in sink.days
            self.exclusion.account(extract, sink.days, sink.excluded)
            self.collect(extract, sink)
        except BaseException:
            sink.discard()
            raise
        self.schema = reading.schema
        return extract

    def sink(self, day: int) -> FileSink:
        from ingest.streams.loading.sinks import PartitionSink

        assert self.stream.form
        if self.stream.mode == "upsert":
            from ingest.streams.loading.upsert_sink import UpsertSink

            return UpsertSink(self.stream.settings, self.stream.form, self.staging, day, self.exclusion)
        return PartitionSink(self.stream.settings, self.stream.form, self.staging, day, self.exclusion)

    def collect(self, extract: FileRead, sink: FileSink) -> None:
        """Take over the rows of a file that has been read whole."""
        if partitioner := sink.finish(extract):
            extract.partitions = self.finish(partitioner)

    def finish(self, partitioner: Partitioner) -> dict[str, Staged]:
        partition_by, written = self.stream.settings.destination.partition_by, partitioner.finish()
        return self.limited(
            {partition_name(key, partition_by): Staged(one.draft, one.rows) for key, one in written.items()}
        )

    def limited(self, partitions: dict[str, Staged]) -> dict[str, Staged]:
        largest = self.staging.store.largest_write
        if any(staged.draft.size > largest for staged in partitions.values()):
            remedy = "Split it with `destination.date_column` and `destination.partition_by`."
            raise ContentError(f"One output would be larger than {largest >> 20:,} MiB", remedy=remedy)
        return partitions


def prefetched(stream: Stream, wanted: Iterable[T]) -> Generator[tuple[T, bytes | StorageError | None]]:
    """Each with its bytes, if they are few."""
    if stream.source.width == 1:
        return (_prefetch(one) for one in wanted)
    return ordered_map(_prefetch, wanted, io_pool(), stream.settings.source.threads)


def _prefetch(job: T) -> tuple[T, bytes | StorageError | None]:
    if not 0 < job.entry.size <= _PREFETCH_BYTES:
        return job, None
    try:
        return job, job.store.read(job.entry.path, version=job.entry.version)
    except StorageError as error:
        return job, error
