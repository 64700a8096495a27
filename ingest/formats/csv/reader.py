"""Reads CSV and its relatives."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ingest.core.startup import tune_reading
from ingest.errors import ContentError
from ingest.formats.csv.blocks import BlockCutter, CsvBlock, Dialect, splitter_for
from ingest.formats.csv.dialect import NO_DELIMITER, DialectSample, take_sample
from ingest.formats.csv.stray_quotes import refuse_swallowed_rows
from ingest.formats.decoding import LINE_END, UNDECODABLE, is_utf8, shown
from ingest.formats.grids import GridReader, Row, RowBatch, TableShape, as_columns
from ingest.formats.inputs import RAW_REMEDY, Input
from ingest.formats.limits import BLOCK_CELLS, BLOCK_ROWS, BLOCK_ROWS_IF_REJECTING, MAX_ROW_BYTES, MIB, row_too_long
from ingest.schema.buffers import flags, single
from ingest.schema.cells import Fault

_MARKUP = re.compile(rb"\s*<(?:\?xml|!doctype|html|head|body|table|error)\b", re.IGNORECASE)
_SEP_LINE = re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n?|\n|\Z)', re.IGNORECASE)

tune_reading()


def read(given: Input) -> Iterator[CsvGrid]:
    if given.parse.format == "auto" and _MARKUP.match(given.text_start):
        raise ContentError("the file is a web page, which is not a format for tables", remedy=RAW_REMEDY)
    yield CsvGrid(given)


class CsvGrid(GridReader[CsvBlock]):
    def __init__(self, given: Input) -> None:
        super().__init__(given)
        self._text, self._settings = given.text, given.parse
        self._announced = _SEP_LINE.match(given.text_start)
        self._offset = max(given.parse.row_offset or 0, bool(self._announced))

    def above(self) -> Iterator[tuple[int, str, str]]:
        """Lines are taken as an editor shows them, whatever quotes they hold."""
        for line in range(1, self._offset + 1):
            size = 256
            while len(data := self._text.peek(size)) == size and not LINE_END.search(data[:-1]):
                size *= 8
                if size > MAX_ROW_BYTES * 8:
                    raise row_too_long(line)
            if not data:
                break
            end = LINE_END.search(data)
            content = self._text.read(end.end() if end else len(data))
            if content.strip(b' \t\r\n,;|"'):
                yield line, shown(content), "sep= line" if self._announced and line == 1 else "above parse.row_offset"

    def first_rows(self) -> list[Row]:
        delimiter = self._settings.delimiter or (self._announced[1].decode("latin-1") if self._announced else None)
        sample = self._sample = take_sample(self._text, self._settings, self.given.corrections, delimiter)
        rows, self._ends = _rows_of(sample, self._offset + 1, self._settings.column_offset or 0)
        self._rows = rows
        self.point_by_default = sample.dialect.delimiter in (b",", NO_DELIMITER)
        if not rows and any(any(record.fields) for record in sample.filled):
            raise ContentError("parse.column_offset leaves no column", remedy="Lower it, or set parse.delimiter.")
        if not rows and self._text.has_more_than(sample.records[-1].end + 1 if sample.records else 1):
            raise ContentError("no table starts among the first rows", remedy="Set parse.row_offset.")
        return rows

    def blocks(self, shape: TableShape) -> Iterator[CsvBlock]:
        parse, dialect, corrections = self._settings, self._sample.dialect, self.given.corrections
        for header in shape.headers:
            if not is_utf8(self._sample.data[slice(*self._ends[header.line][:2])]):
                raise ContentError(UNDECODABLE.problem, line=header.line, remedy=UNDECODABLE.remedy)
        self._forget_sample(shape.after)
        _, end, line = self._ends.get(shape.after, (0, 0, self._offset + 1))
        self._text.skip(end)
        self._typed = [place + (parse.column_offset or 0) for place in shape.typed]
        parser = self._parser = _Parser(shape, parse.column_offset or 0)
        doubts = {"escape"} if parse.escape_char is None and corrections.get("escape") != "" else set()
        doubts |= {"padding"} if parse.skip_initial_space is None and dialect.is_padded else set()
        self._cutter = BlockCutter(self._text, dialect, parser.fields, corrections, doubts)
        most_rows = BLOCK_ROWS_IF_REJECTING if parse.bad_rows == "reject" else BLOCK_ROWS
        yield from self._cutter.blocks(line, self.given.block_bytes, min(BLOCK_CELLS // parser.fields, most_rows))
        self.notices += self._text.notices
        self.detected |= {
            "parse.encoding": self._text.encoding or "utf-8",
            **({"parse.delimiter": dialect.delimiter.decode()} if dialect.delimiter != NO_DELIMITER else {}),
            "parse.quote_char": dialect.quote.decode(),
            "parse.escape_char": dialect.escape.decode(),
            "parse.skip_initial_space": dialect.is_padded,
            "parse.row_offset": shape.top - 1,
            "parse.header": bool(shape.headers),
        }

    def _forget_sample(self, after: int) -> None:
        """The body's rows are read anew, and of a very long one the start is enough to compare others with."""
        self._sample = DialectSample(self._sample.dialect, b"", [])
        for row in self._rows:
            if row.line > after and len(row.text) > MIB:
                row.text, row.cells[:] = row.text[:MIB], [cell[:MIB] for cell in row.cells]

    def parse(self, block: CsvBlock) -> RowBatch:
        batch = self._parser.parse(block, self._cutter.form)
        if self._settings.quote_char is None and len(batch) < block.lines:
            refuse_swallowed_rows(batch, block.dialect, self._parser.fields, self._typed)
        return batch


def _rows_of(sample: DialectSample, line: int, offset: int) -> tuple[list[Row], dict[int, tuple[int, int, int]]]:
    """The rows that are not empty. By their lines: their first byte, their end, and the line after."""
    rows, ends, start, gap = [], {}, 0, 0
    for record in sample.records:
        written = sample.data[start : record.end]
        cells = [field.decode("utf-8", "replace") for field in record.fields[offset:]]
        row = Row(line, shown(written), [""] if record.fault else cells, fault=record.fault, gap=gap)
        row.is_cut = not written.endswith((b"\n", b"\r"))
        line += written.count(b"\n") + written.count(b"\r") - written.count(b"\r\n")
        ends[row.line], start = (start, record.end, line), record.end
        if record.fault or any(map(str.strip, cells)):
            rows.append(row)
            gap = 0
        else:
            gap += 1
    return rows, ends


class _Parser:
    """Parses blocks with Arrow, keeping a row for every record."""

    def __init__(self, shape: TableShape, offset: int) -> None:
        self._offset, self._width, self.fields = offset, shape.width, offset + shape.fields[0]
        self._widths = shape.fields
        self._names = [str(place) for place in range(self.fields)]
        self._convert = csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(self._names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )

    def parse(self, block: CsvBlock, form: Dialect) -> RowBatch:
        data = pa.py_buffer(block.source)[: block.size] if block.rewritten is None else pa.py_buffer(block.rewritten)
        uneven: dict[int, list[str]] = {}

        def keep(row: csv.InvalidRow) -> str:
            fields = splitter_for(Dialect(form.delimiter, form.quote)).record(row.text.encode(), 0).fields
            uneven[row.number - 1] = [field.decode() for field in fields[self._offset :]]
            return "skip"

        # Arrow drops a byte order mark at the start of its input, which here can be any line of the file.
        is_led = data[:3].to_pybytes() == b"\xef\xbb\xbf" or data[-1] not in b"\r\n"
        table = csv.read_csv(
            pa.py_buffer(b"\n".join([b"", data.to_pybytes().removesuffix(b"\n"), b""])) if is_led else data,
            csv.ReadOptions(use_threads=False, block_size=len(data) + 8, column_names=self._names),
            csv.ParseOptions(
                delimiter=form.delimiter.decode(),
                quote_char=(block.has_quotes and form.quote.decode()) or False,
                newlines_in_values=False,
                ignore_empty_lines=False,
                invalid_row_handler=keep,
            ),
            self._convert,
        )
        if is_led:
            table, uneven = table.slice(1), {index - 1: cells for index, cells in uneven.items()}
        columns = [single(column) for column in table.columns[self._offset :]]
        if uneven:
            is_uneven = np.zeros(len(table) + len(uneven), bool)
            is_uneven[list(uneven)] = True
            order = np.argsort(np.argsort(is_uneven, kind="stable"))
            extra = as_columns(list(uneven.values()), len(columns))
            columns = [pa.concat_arrays(pair).take(order) for pair in zip(columns, extra, strict=True)]
        odd: dict[int, list[str] | Fault] = {
            index: cells
            for index, cells in uneven.items()
            if len(cells) not in self._widths or "".join(cells[self._width :]).strip()
        }
        columns += [pa.nulls(len(columns[0]), pa.string())] * (self._width - len(columns))
        if len(columns) > self._width and columns[-1].null_count < len(columns[-1]):
            for index in np.flatnonzero(flags(pc.invert(pc.utf8_is_space(columns[-1])))).tolist():
                odd.setdefault(index, [column[index].as_py() or "" for column in columns])
        return RowBatch(columns[: self._width], block.locate, odd=odd | block.faults)
