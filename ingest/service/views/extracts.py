"""One output of the lake: its first rows, its bytes, or a copy that is safe to open in a spreadsheet."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice

import msgspec
from msgspec import Struct

from ingest.errors import ConfigError, ConflictError, NotFoundError
from ingest.schema.accounts import SetAside
from ingest.service.views.preview import ColumnView
from ingest.service.views.workbooks import workbook
from ingest.streams.discovery.selection import Selection
from ingest.streams.rows import snapshot_of, undisturbed
from ingest.streams.stream import Stream
from ingest.table.ledger.records import SET_ASIDE, Output
from ingest.table.templates import split_extensions

_FORMULA = re.compile(r"^(?=[ \"]*[=+\-@＝＋－＠]|[\t\r\n])")
# A spreadsheet that is set to another separator begins a cell inside the text. A sign there is harmless, unless the
# line also holds a call, or a link to another program or file.
_INNER_FORMULA = re.compile(r"([;\t\r\n])(?=[ \"]*[=＝])")
_INNER_SIGN = re.compile(r"([;\t\r\n])(?=[ \"]*[+\-@＋－＠])")
_CALL = re.compile(r"[\w.][(（]|[A-Z] +\(|\||['\]]!")
_PIECE_ROWS = 2000


class Extract(Struct):
    path: str
    size: int
    total_rows: int
    files: list[str]  # that its rows came from
    columns: list[ColumnView]  # none for a file that was copied as it is
    rows: list[list[object]]


def find_output(stream: Stream, path: str) -> Output:
    """Only what the ledger lists can be reached."""
    with stream.ledger.view() as state:
        if path not in state.outputs:
            raise NotFoundError(f"Stream {stream.name!r} has no extract {path}. A later load may have replaced it.")
        return state.outputs[path]


def extract(stream: Stream, path: str, most_rows: int = 50) -> Extract:
    def read() -> Extract:
        with stream.ledger.view() as state:
            output = find_output(stream, path)
            files = [state.files[state.load(load)[0]].name for load, _ in output.shares if load]
        result = Extract(path, output.size, output.rows, list(dict.fromkeys(files)), [], [])
        if output.form or output.partition in SET_ASIDE:
            result.columns, rows = _rows(stream, path, output, most_rows)
            result.rows = [list(row) for row in islice(rows, most_rows)]
        return result

    return undisturbed(stream, read)


def stored_bytes(stream: Stream, path: str) -> Iterator[bytes]:
    """Exactly what the lake holds, decrypted."""
    with stream.table.open_output(path, find_output(stream, path)) as source:
        yield from iter(lambda: source.read(1 << 20), b"")


def workbook_bytes(stream: Stream, path: str) -> Iterator[bytes]:
    columns, rows = _rows(stream, path, find_output(stream, path), _PIECE_ROWS)
    return workbook([column.name for column in columns], rows, cell_text)


def inert_csv_bytes(stream: Stream, path: str) -> Iterator[bytes]:
    """CSV in which a text that would be taken for a formula has an apostrophe before it."""
    columns, rows = _rows(stream, path, find_output(stream, path), _PIECE_ROWS)
    lines = chain([[column.name for column in columns]], rows)
    start = codecs.BOM_UTF8
    while piece := list(islice(lines, _PIECE_ROWS)):
        text = io.StringIO()
        csv.writer(text).writerows(map(_inert, piece))
        yield start + text.getvalue().encode()
        start = b""


def workbook_name(stream: Stream, path: str) -> str:
    """An output's own name may say nothing of its rows, as in a Delta table."""
    own = split_extensions(path.rpartition("/")[2])[0]
    return "_".join(filter(None, [stream.name, find_output(stream, path).partition, own])) + ".xlsx"


def csv_name(name: str) -> str:
    return split_extensions(name)[0] + ".csv"


def cell_text(value: object) -> str:
    if isinstance(value, bool | list | dict):
        return msgspec.json.encode(value).decode()
    return f"{value:f}" if isinstance(value, Decimal) else "" if value is None else str(value)


def _inert(row: Sequence[object]) -> Iterator[str]:
    texts = list(map(cell_text, row))
    has_call = any(map(_CALL.search, texts))
    for value, text in zip(row, texts, strict=True):
        if isinstance(value, str | list | dict):
            text = _INNER_FORMULA.sub(r"\1'", _FORMULA.sub("'", text))
            text = _INNER_SIGN.sub(r"\1'", text) if has_call else text
        yield text


def _rows(stream: Stream, path: str, output: Output, step: int) -> tuple[list[ColumnView], Iterable[Sequence[object]]]:
    if output.partition in SET_ASIDE:
        types = {"origin": "text", "line": "integer", "text": "text", "reason": "text"}
        return [ColumnView(*item) for item in types.items()], _rejected(stream, path, output)
    if output.form is None:
        raise ConfigError(f"{path} was copied as it is, so it has no rows. Download it as stored.")
    snapshot = snapshot_of(stream, Selection(), lambda other: other == path)
    if output.rows and not snapshot.partitions:
        raise ConflictError(f"{path} has just been replaced.")
    types = {column.name: column.type for column in snapshot.columns.columns}
    batches = (batch for part in snapshot.parts() for batch in part.to_batches(step))
    rows = (row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
    return [ColumnView(name, types.get(name, "text")) for name in snapshot.schema.names], rows


def _rejected(stream: Stream, path: str, output: Output) -> Iterator[Sequence[object]]:
    with stream.table.open_output(path, output) as lines:
        for line in lines:
            yield msgspec.structs.astuple(msgspec.json.decode(line, type=SetAside))
