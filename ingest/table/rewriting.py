"""Turns any outputs into any others, in bounded memory, and keeps track of whose rows each holds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from ingest.core.threads import REQUESTS, io_pool, ordered_map
from ingest.errors import ContentError
from ingest.formats import Encoder, Form, decode
from ingest.schema.model import Schema
from ingest.table.columns import conform_stored, stored_schema
from ingest.table.drafting import open_draft
from ingest.table.edit import Edit
from ingest.table.ledger.records import SET_ASIDE, Output
from ingest.table.partitioning.blocks import Numbers
from ingest.table.staging import Draft, Staging
from ingest.table.table import Table

GATHERED_BYTES = 32 << 20
BATCH_OUTPUTS = 500
BATCH_BYTES = 48 << 20
MOST_OPEN = 512  # outputs, each with its encoder
_TINY_BYTES = 128 << 10
_FEW_ROWS = 1000  # in a chunk, below which joining chunks costs less than encoding each


class TargetOutput(NamedTuple):
    """An output to write. Its path may be an input's. A Delta table's files get their own."""

    path: str
    partition: str
    form: Form
    revision: int
    epoch: int
    lineage: bool


Choice = Numbers | NDArray[np.bool_] | None
Route = Callable[[str, pa.Table], Iterable[tuple[TargetOutput, Choice]]]
"""Given an input's path and some of its rows, those that go to each target: positions, a mask, or None for all."""

Shape = Callable[[str, pa.Table, Numbers], Iterable[tuple[TargetOutput, pa.Table, Numbers]]]
"""Given the same and the numbers of the rows' shares, each target's rows, in its columns, with those numbers."""

Recode = Callable[[BinaryIO], Iterable[bytes]]


def batches(outputs: Mapping[str, Output]) -> Iterator[dict[str, Output]]:
    """Of as much as one claim rewrites."""
    batch: dict[str, Output] = {}
    size = 0
    for path, output in outputs.items():
        batch[path], size = output, size + output.size
        if len(batch) >= BATCH_OUTPUTS or size >= BATCH_BYTES:
            yield batch
            batch, size = {}, 0
    yield from [batch] if batch else ()


def live_rows(output: Output, schema: Schema, source: BinaryIO) -> Iterator[tuple[pa.Table, Numbers]]:
    """An output's rows as they were written, less those that await removal, and for each the number of its share."""
    assert output.form
    return live_parts(output, decode(output.form, stored_schema(schema, output.lineage), source))


def _decoded_if_tiny(output: Output, schema: Schema, data: bytes) -> pa.Table | bytes:
    """For thousands of files of a few rows, most of the work is in setting up to read each in batches."""
    if output.is_delta and output.size <= _TINY_BYTES and output.rows <= _FEW_ROWS:
        from pyarrow.parquet import ParquetFile

        with suppress(OSError, ValueError):  # `decode` copes, or says what is wrong
            rows = ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)
            return rows if rows.schema == stored_schema(schema, output.lineage) else data
    return data


def live_parts(output: Output, parts: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, Numbers]]:
    ends = np.array([*accumulate(rows for _, rows in output.shares)])
    is_live = np.array([load is not None for load, _ in output.shares])
    offset, is_plain = 0, len(ends) == 1 and output.shares[0][0] is not None
    for rows in parts:
        offset += rows.num_rows
        if offset > ends[-1] or not rows.num_rows:
            continue
        if is_plain:
            yield rows, np.zeros(rows.num_rows, np.int32)
        else:
            counts = np.diff(ends.clip(offset - rows.num_rows, offset), prepend=offset - rows.num_rows)
            shares = np.arange(len(ends), dtype=np.int32).repeat(counts)
            if is_live[counts > 0].all():
                yield rows, shares
            elif (kept := is_live[shares]).any():
                yield rows.filter(pa.array(kept)), shares[kept]
    if offset != ends[-1]:
        raise ContentError(f"It has {offset:,} rows where the ledger has {ends[-1]:,}, so something else changed it")


def _runs(shares: Numbers) -> Iterable[tuple[int, int]]:
    starts = np.flatnonzero(np.diff(shares, prepend=-1))
    return zip(shares[starts].tolist(), np.diff(starts, append=len(shares)).tolist(), strict=True)


@dataclass
class Rewritten:
    """An output that is being written, and whose rows it has so far."""

    draft: Draft
    encoder: Encoder | None
    gathered: list[pa.Table] = field(default_factory=list)
    shares: list[tuple[str | None, int]] = field(default_factory=list)

    def add(self, rows: pa.Table, shares: Numbers, origin: Output) -> None:
        self.gathered.append(rows)
        for number, count in [(0, len(shares))] if len(origin.shares) == 1 else _runs(shares):
            load = origin.shares[number][0]
            earlier = self.shares.pop()[1] if self.shares and self.shares[-1][0] == load else 0
            self.shares.append((load, earlier + count))

    def flush(self) -> None:
        if self.gathered and self.encoder:
            rows = pa.concat_tables(self.gathered)
            is_scattered = rows.num_rows < _FEW_ROWS * len(self.gathered)
            self.encoder.write(rows.combine_chunks() if is_scattered else rows)
            self.gathered = []

    def close(self) -> None:
        self.flush()
        if self.encoder:
            self.encoder.close()
            self.encoder = None

    def entry(self, target: TargetOutput) -> tuple[str, Output, Draft]:
        draft, details = self.draft, target._asdict()
        return details.pop("path"), Output(draft.digest, draft.size, shares=tuple(self.shares), **details), draft


class Rewrite:
    """`write` stages the new outputs, and `record` swaps them for the inputs, unless one of those has changed."""

    def __init__(self, table: Table, staging: Staging, inputs: Mapping[str, Output]) -> None:
        self._table, self._staging, self._inputs = table, staging, inputs
        self._outputs: dict[TargetOutput, Rewritten] = {}
        self._copies: dict[str, tuple[str, Output, Draft]] = {}
        self.reading = ""  # the input that it has come to

    @property
    def drafts(self) -> list[Draft]:
        return [output.draft for output in self._outputs.values()] + [draft for *_, draft in self._copies.values()]

    @property
    def written(self) -> dict[TargetOutput, Draft]:
        return {target: output.draft for target, output in self._outputs.items()}

    def write(self, route: Route) -> None:
        """Rows keep their order, and take on their target's columns. Those that go nowhere are dropped."""

        def shape(path: str, rows: pa.Table, shares: Numbers) -> Iterator[tuple[TargetOutput, pa.Table, Numbers]]:
            written = self._inputs[path].revision
            for target, choice in route(path, rows):
                part, owners = self._chosen(rows, choice), shares if choice is None else shares[choice]
                if part.num_rows and target.revision != written:
                    part = conform_stored(part, self._schemas[written], self._schemas[target.revision])
                yield target, part, owners

        self.write_shaped(shape, sys.maxsize)

    def write_shaped(self, shape: Shape, most_open: int = MOST_OPEN) -> None:
        """With more targets than `most_open`, the inputs are read again for each so many, and must be shaped alike."""
        with self._discarding():
            while self._write_some(shape, most_open):
                pass

    def write_bytes(self, path: str, recode: Recode, new_path: str = "", **changes: Any) -> None:
        """For an input that is no table. Rows that were set aside are a line each, and may all go.

        `changes` apply to its record.
        """
        origin, draft, lines = self._inputs[path], self._staging.draft(), 0
        self._copies[path] = path, origin, draft
        with self._discarding(), self._table.read_output(path, origin) as source:
            for piece in recode(source):
                draft.write(piece)
                lines += piece.count(b"\n")
        shares = ((origin.shares[0][0], lines),) if origin.partition in SET_ASIDE else origin.shares
        output = replace(origin, digest=draft.digest, size=draft.size, shares=shares, **changes)
        self._copies[path] = new_path or path, output, draft

    def rows(
        self, needed: Callable[[Schema], Collection[str]] | None = None
    ) -> Generator[tuple[str, pa.Table, Numbers]]:
        """The inputs' rows in bounded parts, each with its input's path and the numbers of its rows' shares.

        The parts may lack the columns that are not `needed`.
        """
        return self._read(self._schemas, needed)

    def record(self, edit: Edit, *, is_rearranged: bool = False) -> bool:
        """In a transaction, once the drafts are sealed. Returns whether the inputs were unchanged.

        `is_rearranged` says that the rows are the same as before, so that readers of changes can pass over them.
        """
        state = edit.state
        if any(state.outputs.get(path) != output for path, output in self._inputs.items()):
            return False
        if state.facts.conversion and any(target.epoch != state.facts.epoch for target in self._outputs):
            return False  # rows of the old layout are left to the conversion
        written = [(path, output, draft) for path, output, draft in self._copies.values() if draft.size]
        written += [one.entry(target) for target, one in self._outputs.items()]
        reused = {path for path, output, _ in written if path in self._inputs and not output.is_delta}
        for path in self._inputs.keys() - reused:
            edit.remove(path, is_rearranged=is_rearranged)
        for path, output, draft in written:
            own = path if path in reused else edit.free_path(path, draft.digest[:8])
            reused.discard(path)
            edit.add(own, output, draft, is_rearranged=is_rearranged)
        return True

    @cached_property
    def _schemas(self) -> dict[int, Schema]:
        with self._table.ledger.view() as state:
            return {number: revision.schema for number, revision in state.revisions.items()}

    @contextmanager
    def _discarding(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for draft in self.drafts:
                self._staging.discard(draft)
            raise

    def _write_some(self, shape: Shape, most_open: int) -> bool:
        """Returns whether targets are left."""
        done, size, has_more = set(self._outputs), 0, False
        with closing(self.rows()) as parts:
            for path, rows, shares in parts:
                for target, part, owners in shape(path, rows, shares):
                    if target not in self._outputs and len(self._outputs) - len(done) >= most_open:
                        has_more = True
                    elif part.num_rows and target not in done:
                        self._open(target, self._schemas[target.revision]).add(part, owners, self._inputs[path])
                if (size := size + rows.get_total_buffer_size()) >= GATHERED_BYTES:
                    size = 0
                    self._flush()
        for output in self._outputs.values():
            output.close()
        return has_more

    def _read(
        self, schemas: Mapping[int, Schema], needed: Callable[[Schema], Collection[str]] | None
    ) -> Generator[tuple[str, pa.Table, Numbers]]:
        """Small remote inputs are fetched side by side. Local ones gain nothing from threads."""
        table, paths = self._table, list(self._inputs)

        def fetch(path: str) -> pa.Table | bytes | None:
            origin = self._inputs[path]
            data = table.fetch_small(path, origin)
            return _decoded_if_tiny(origin, schemas[origin.revision], data) if data else None

        is_remote = table.store.width > 1 and len(paths) > 1
        fetched = ordered_map(fetch, paths, io_pool(), 2 * REQUESTS) if is_remote else (fetch(path) for path in paths)
        with closing(fetched):
            for path, data in zip(paths, fetched, strict=True):
                self.reading, origin = path, self._inputs[path]
                if isinstance(data, pa.Table):
                    yield from ((path, *part) for part in live_parts(origin, [data]))
                    continue
                with pa.BufferReader(data) if data else table.open_output(path, origin) as source:
                    schema = schemas[origin.revision]
                    if needed and origin.form and origin.form.file_format == "parquet":
                        from ingest.formats.parquet.writer import decode_columns

                        parts = live_parts(origin, decode_columns(needed(schema), source))
                    else:
                        parts = live_rows(origin, schema, source)
                    yield from ((path, *part) for part in parts)

    def _chosen(self, rows: pa.Table, choice: Choice) -> pa.Table:
        if choice is None:
            return rows
        return rows.filter(pa.array(choice)) if choice.dtype == bool else rows.take(choice)

    def _columns(self, schema: Schema, lineage: bool) -> pa.Schema:
        return stored_schema(schema, lineage)

    def _open(self, target: TargetOutput, schema: Schema) -> Rewritten:
        if target not in self._outputs:
            columns = self._columns(schema, target.lineage)
            self._outputs[target] = Rewritten(*open_draft(self._staging, target.form, columns, target.partition))
        return self._outputs[target]

    def _flush(self) -> None:
        for output in self._outputs.values():
            output.flush()
