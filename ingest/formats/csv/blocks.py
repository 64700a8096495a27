"""Cuts delimited text into blocks of whole records, in the one form that Arrow is trusted to parse.

Most blocks are in that form already, which their quotes prove. The others are rewritten record by record.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ingest.formats.csv.quoting import last_record_end
from ingest.formats.decoding import (
    LINE_END,
    UNDECODABLE,
    TextStream,
    is_utf8,
    last_line_end,
    line_breaks,
    line_ends,
    shown,
)
from ingest.formats.inputs import StartOver
from ingest.formats.limits import MAX_ROW_BYTES, MIB, OVERSIZED_BYTES, WIDE_COLUMNS, row_too_long
from ingest.schema.buffers import Vector
from ingest.schema.cells import Fault

_QUOTE_REMEDY = 'Correct the file, or set parse.escape_char or parse.quote_char ("" for none).'
UNCLOSED = Fault("a quote is not closed, or stands unescaped inside a quoted value", _QUOTE_REMEDY)
_WRAPPED = re.compile(rb'="((?:[^"\r\n]|"")*+)"|"=""((?:[^"]|"""")*+)"""')


class Dialect(NamedTuple):
    delimiter: bytes
    quote: bytes = b'"'
    escape: bytes = b""
    is_padded: bool = False


class CsvRecord(NamedTuple):
    fields: list[bytes]
    end: int  # after its line end
    fault: Fault | None = None
    is_open: bool = False  # more text could still close its quote
    is_padded: bool = True


class RecordSplitter:
    """Reads one record at a time, in any dialect."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        delimiter, quote, escape = (re.escape(part) for part in dialect[:3])
        escaped = rb"|%s[\s\S]?" % escape if escape else b""
        ordinary = rb"[^%s\r\n%s]++" % (delimiter, escape)
        if len(dialect.delimiter) > 1:
            ordinary = rb"(?:(?!%s)[^\r\n%s])++" % (delimiter, escape)
        self._bare = re.compile(rb"(?:%s%s)*+" % (ordinary, escaped))
        inside = rb"(?:[^%s%s]++|%s%s%s)*+" % (quote, escape, quote, quote, escaped)
        self._quoted = re.compile(rb"%s(%s)%s" % (quote, inside, quote)) if quote else None
        self._spaces = re.compile(b"" if dialect.delimiter == b" " and not dialect.is_padded else b" *+")
        self._escaped = rb"%s(%s|%s|%s|[\r\n])" % (escape, escape, delimiter, quote or escape)

    def record(self, data: bytes, start: int) -> CsvRecord:
        delimiter, quote, escape, is_padded = self.dialect
        line_end = LINE_END.search(data, start)
        line = data[start : line_end.start() if line_end else None]
        if not (quote and quote in line) and not (escape and escape in line):
            fields, end = line.split(delimiter), line_end.end() if line_end else len(data)
            pads = all(field.startswith(b" ") for field in fields[1:] if field)
            return CsvRecord(
                fields[:1] + [f.lstrip(b" ") for f in fields[1:]] if is_padded else fields, end, None, False, pads
            )
        fields, place, pads = [], start, True
        while True:
            if fields:
                pads = pads and (data[place : place + 1] in b" \r\n" + quote or data.startswith(delimiter, place))
                place = self._after(self._spaces, data, place) if is_padded else place
            value, end = self._unwrapped(data, place) or self._field(data, place)
            if value is None:
                line_end = LINE_END.search(data, place)
                return CsvRecord([], line_end.end() if line_end else len(data), UNCLOSED, end < 0)
            fields.append(value)
            if not data.startswith(delimiter, end):
                return CsvRecord(fields, self._after(LINE_END, data, end), None, False, pads)
            place = end + len(delimiter)

    @staticmethod
    def _after(pattern: re.Pattern[bytes], data: bytes, place: int) -> int:
        match = pattern.match(data, place)
        return match.end() if match else place

    def _unwrapped(self, data: bytes, start: int) -> tuple[bytes, int] | None:
        """`="02134"`, bare or in quotes of its own, is how exports keep Excel from changing a value."""
        if not data.startswith((b'="', b'"="'), start) or self.dialect.quote != b'"':
            return None
        match = _WRAPPED.match(data, start)
        if not match or not (
            data[match.end() : match.end() + 1] in b"\r\n" or data.startswith(self.dialect.delimiter, match.end())
        ):
            return None
        return (match[2].replace(b'""', b'"') if match[1] is None else match[1]).replace(b'""', b'"'), match.end()

    def _field(self, data: bytes, start: int) -> tuple[bytes | None, int]:
        """The value and where it ends. No value if its quotes are broken, with an end of -1 if they never close."""
        delimiter, quote, escape, _ = self.dialect
        if self._quoted and data.startswith(quote, start):
            match = self._quoted.match(data, start)
            if not match:
                return None, -1
            end = self._after(self._spaces, data, match.end())
            if data[end : end + 1] in b"\r\n" or data.startswith(delimiter, end):
                if escape and escape in match[1]:
                    return re.sub(rb"%s|%s(%s)" % (self._escaped, *[re.escape(quote)] * 2), rb"\1\2", match[1]), end
                return match[1].replace(quote * 2, quote), end
            # As in `"Big" sale`, the quotes are part of the text, unless they could be meant to protect any of it.
            end = self._after(self._bare, data, start)
            if end < match.end() or data.count(quote, start, end) != 2 or (escape or b"\\") + quote in match[0]:
                return None, end
        end = self._after(self._bare, data, start)
        return re.sub(self._escaped, rb"\1", data[start:end]) if escape else data[start:end], end


splitter_for = lru_cache(maxsize=64)(RecordSplitter)


class CsvBlock(Struct, dict=True):
    source: bytes  # as written; only its first `size` bytes belong to the block
    size: int
    first_line: int
    dialect: Dialect  # the source's
    rewritten: bytes | None = None
    starts: list[int] | None = None  # of the records in the source
    faults: dict[int, Fault] = field(default_factory=dict)  # by record; `rewritten` has an empty line for each
    lines: int = 0
    has_quotes: bool = True

    @property
    def is_oversized(self) -> bool:
        return len(self.source) > OVERSIZED_BYTES

    @cached_property
    def _places(self) -> tuple[Vector, Vector]:
        """Where each record starts, and on which line."""
        view = np.frombuffer(self.source, np.uint8, self.size)
        ends = starts = line_breaks(self.source, self.size) + 1
        if self.starts is None and self.dialect.quote:
            starts = ends[np.searchsorted(np.flatnonzero(view == self.dialect.quote[0]), ends) % 2 == 0]
        starts = np.array(self.starts) if self.starts is not None else np.concatenate(([0], starts))
        return np.append(starts, self.size), np.searchsorted(ends, starts, "right") + self.first_line

    def locate(self, index: int) -> tuple[int, str]:
        starts, lines = self._places
        return int(lines[index]), shown(self.source[starts[index] : starts[index + 1]])


class BlockCutter:
    """`doubts` names the detected parts of the dialect that the rest of the file may still overturn."""

    def __init__(
        self, text: TextStream, dialect: Dialect, width: int, corrections: dict[str, str], doubts: set[str]
    ) -> None:
        self._text, self._dialect, self._width, self._doubts = text, dialect, width, doubts
        self._corrections = corrections
        self._splitter = splitter_for(dialect)
        self.form = dialect if is_arrow_dialect(dialect) else Dialect(b",")
        delimiter, quote = re.escape(self.form.delimiter), re.escape(self.form.quote)
        one = rb"[^%s\r\n%s][^%s\r\n]*+" % (delimiter, quote, delimiter)
        one += rb"|%s[^%s]*+(?:%s%s[^%s]*+)*+%s" % ((quote,) * 6) if quote else b""
        one = rb'(?!"?=")(?:%s)' % one
        self._in_form = re.compile(rb"((?:%s)?+(?:%s(?:%s)?+)*+)(?:\r\n?|\n|\Z)" % (one, delimiter, one))

    def blocks(self, line: int, block_bytes: int, block_lines: int) -> Iterator[CsvBlock]:
        """Lines are bounded too, since short ones in a wide table take far more room as cells than as text."""
        size, most_lines = block_bytes, block_lines
        block_bytes += block_bytes // 2 * (self._width > WIDE_COLUMNS)
        while data := self._text.peek(size):
            is_last = len(data) < size
            blanks = len(data) - len(data.lstrip(b"\r\n")) if data[0] in b"\r\n" else 0
            if blanks > block_lines:
                passed = last_line_end(data, blanks - 2)
                line += line_ends(self._text.read(passed), passed)
                continue
            lines = line_ends(data, len(data))
            is_cut_short = lines > most_lines + 1
            while lines > most_lines + 1:
                # Counting lines is much quicker than finding them, and most are about equally long.
                end = last_line_end(data, len(data) * most_lines // (lines + lines // 50))
                data, is_last = data[: end if end > most_lines else line_breaks(data)[most_lines] + 1], False
                lines = line_ends(data, len(data))
            block = self._cut(data.removesuffix(b"\x1a") if is_last else data, line, is_last)
            self._text.skip(len(data) if is_last else block.size)
            if block.size:
                rest = data[block.size :]
                lines -= line_ends(rest, len(rest))
                block.lines = lines + (data[block.size - 1] not in b"\r\n")
                line, size, most_lines = line + lines, block_bytes, block_lines
                yield block
            elif is_cut_short:
                most_lines *= 2
            elif size >= MAX_ROW_BYTES:
                raise row_too_long(line)
            else:
                size *= 2

    def _cut(self, data: bytes, line: int, is_last: bool) -> CsvBlock:
        size = len(data) if is_last else last_line_end(data, len(data))
        delimiter, quote, escape, is_padded = self._dialect
        has_quotes = bool(quote) and data.find(quote, 0, size) >= 0
        is_clean = is_utf8(data, size)
        is_regular = is_clean and self.form == self._dialect and not (escape and escape in data)
        if is_regular and not is_padded:
            end = last_record_end(data, size, delimiter, quote) if has_quotes else size
            if end == size or (end and not is_last):
                return CsvBlock(data, end, line, self._dialect, has_quotes=has_quotes)
        elif is_regular and not has_quotes and not re.search(rb"%s[^ \r\n%s]" % ((re.escape(delimiter),) * 2), data):
            unpadded = data[:size]
            while delimiter + b" " in unpadded:
                unpadded = re.sub(
                    rb"(?<=%s) +" % re.escape(delimiter), b"", unpadded.replace(delimiter + b" ", delimiter)
                )
            return CsvBlock(data, size, line, self._dialect, unpadded)
        return self._rewrite(data[:size], line, is_last, is_regular and not is_padded)

    def _rewrite(self, data: bytes, line: int, is_last: bool, may_keep: bool) -> CsvBlock:
        pieces, starts, faults, place = list[bytes](), [], {}, 0
        while place < len(data):
            if may_keep and (match := self._in_form.match(data, place)):
                piece, end = match[1], match.end()
            else:
                record = self._splitter.record(data, place)
                may_go_on = record.is_open or (self._dialect.escape and record.end == len(data))
                if may_go_on and not is_last and len(data) - place < MAX_ROW_BYTES - MIB:
                    break
                self._check_dialect(record, data[place : record.end])
                piece, end = self.form.delimiter.join(map(self._in_quotes, record.fields)), record.end
                if fault := record.fault or (None if is_utf8(piece) else UNDECODABLE):
                    piece, faults[len(pieces)] = b"", fault
            pieces.append(piece)
            starts.append(place)
            place = end
        return CsvBlock(data, place, line, self._dialect, b"\n".join([*pieces, b""]), starts, faults)

    def _in_quotes(self, value: bytes) -> bytes:
        quote = self.form.quote
        return quote + value.replace(quote, quote * 2) + quote if quote else value

    def _check_dialect(self, record: CsvRecord, text: bytes) -> None:
        if record.fault and "escape" in self._doubts and (self._dialect.escape or b"\\" + self._dialect.quote in text):
            # Backslashes get one chance to explain every broken quote.
            self._corrections["escape"] = "" if self._dialect.escape else "\\"
            raise StartOver
        if "padding" in self._doubts and not record.is_padded and len(record.fields) == self._width:
            self._corrections["padding"] = ""
            raise StartOver


def is_arrow_dialect(dialect: Dialect) -> bool:
    can_split = len(dialect.delimiter) == 1 and dialect.delimiter not in b"\0\r\n"
    return can_split and (bool(dialect.quote) or not dialect.escape)
