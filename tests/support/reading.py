"""Reads bytes as a stream would, into memory."""

import io
import re
import zipfile
from dataclasses import dataclass
from itertools import groupby

import msgspec
import pyarrow as pa
import pytest

from ingest.core.settings import StreamSettings
from ingest.errors import ContentError
from ingest.reading import Reading, read_file
from ingest.schema.arrow import arrow_schema, conform
from ingest.schema.model import Schema


class MemorySink:
    def __init__(self):
        self.attempts = 0

    def begin(self, schema):
        self.schema, self.tables, self.origins, self.rejected = schema, [], [], []
        self.skipped = []
        self.attempts += 1

    def prepare(self, rows, origin):
        assert rows.schema == arrow_schema(self.schema)
        rows.validate(full=True)
        return rows, origin

    def write(self, prepared):
        rows, origin = prepared
        start = 0
        for name, own in groupby([origin] * len(rows) if isinstance(origin, str) else origin.to_pylist()):
            self.tables.append(rows.slice(start, count := len(list(own))))
            self.origins.append(name)
            start += count

    def reject(self, rows):
        self.rejected += rows

    def skip(self, rows):
        self.skipped += rows


@dataclass
class Result:
    reading: Reading
    sink: MemorySink

    @property
    def schema(self):
        return self.reading.schema

    @property
    def table(self):
        return pa.concat_tables([arrow_schema(self.schema).empty_table(), *self.sink.tables])

    @property
    def columns(self):
        return self.table.to_pydict()

    @property
    def types(self):
        return {column.name: column.type for column in self.schema.columns}

    @property
    def skipped(self):
        return [(row.line, row.reason) for row in self.reading.skipped]

    def under(self, later):
        return conform(self.table, self.schema, later).to_pydict()


def stream_of(settings=None):
    """From dotted keys, as `--set` takes them."""
    tree = {"name": "data", "source": {"url": "in"}, "destination": {"url": "lake"}}
    for key, value in (settings or {}).items():
        *path, last = [part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', key)]
        branch = tree
        for name in path:
            branch = branch.setdefault(name, {})
        branch[last] = value
    return msgspec.convert(tree, StreamSettings)


def read(content, settings=None, *, known=None, name="r.csv", labels=None, **options):
    sink, data = MemorySink(), content.encode() if isinstance(content, str) else content
    reading = read_file(io.BytesIO(data), name, stream_of(settings), known or Schema(), sink, labels or {}, **options)
    assert sink.schema.shape == reading.schema.shape
    assert (reading.rows_written, reading.rows_rejected) == (sum(map(len, sink.tables)), len(sink.rejected))
    return Result(reading, sink)


def read_at_any_size(content, settings=None, *, sizes=(1, 23), **options):
    """Read it whole, and check that small blocks give the same."""
    whole = read(content, settings, **options)
    for size in sizes:
        cut = read(content, settings, block_bytes=size, **options)
        assert (cut.types, cut.columns) == (whole.types, whole.columns)
        assert (cut.reading.skipped, cut.sink.rejected) == (whole.reading.skipped, whole.sink.rejected)
    return whole


def refusal(content, settings=None, *, sizes=(1, 23), **options):
    """The error, which small blocks have to give for the same line."""
    errors = []
    for size in (1 << 22, *sizes):
        with pytest.raises(ContentError) as caught:
            read(content, settings, block_bytes=size, **options)
        errors.append(caught.value)
    assert len({error.line for error in errors}) == 1
    return errors[0]


def column(texts):
    """A file whose column `v` has these texts. Its separator says nothing about decimal marks."""
    return "k\tv\n" + "".join(f"row {place}\t{text}\n" for place, text in enumerate(texts))


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
