"""CSV in UTF-8, with a header. Null is an empty field, and empty text is a pair of quotes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.errors import ContentError
from ingest.formats import ByteSink, Form
from ingest.formats.json.writer import parse_nested, spell_nested
from ingest.formats.writing.lines import LineEncoder, blocks
from ingest.formats.writing.text import characters, concatenate, is_number, literal, parse, spell
from ingest.schema.buffers import Vector, bytes_of, flags

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}
_BYTE_ORDER_MARK = "\ufeff"


class _Dialect:
    def __init__(self, form: Form, names: list[str]) -> None:
        self._quoting, self._separator, self._names = form.quoting, _SEPARATORS[form.separator], names
        self._special = f'["\r\n{self._separator}]'

    def header(self) -> str:
        return self._separator.join(map(self._heading, self._names)) + "\n"

    def render(self, columns: list[pa.Array]) -> pa.Array:
        cells = [self._cells(name, column) for name, column in zip(self._names, columns, strict=True)]
        if len(cells) == 1 and self._quoting != "none" and not pa.types.is_string(columns[0].type):
            cells[0] = cells[0].fill_null(literal('""'))  # some readers skip blank lines
        cells[-1] = concatenate(cells[-1], "\n", null="")
        return concatenate(*cells, separator=self._separator, null="")

    def _heading(self, name: str) -> str:
        needs_quotes = not name or name.startswith(_BYTE_ORDER_MARK) or re.search(self._special, name)
        if needs_quotes and self._quoting == "none":
            raise _unquotable("the column's name", name, name)
        return '"' + name.replace('"', '""') + '"' if needs_quotes or self._quoting in ("all", "nonnumeric") else name

    def _cells(self, name: str, values: pa.Array) -> pa.Array:
        kind = values.type
        nested = pa.types.is_nested(kind)
        texts = spell_nested(values) if nested else spell(values)
        is_text = nested or pa.types.is_string(kind)
        special = self._special_rows(texts) if is_text else None
        if self._quoting == "none":
            if special is not None:
                raise _unquotable("a value", name, texts[int(special.argmax())].as_py())
            return texts
        if self._quoting == "all" or (self._quoting == "nonnumeric" and not is_number(kind)):
            return _quote(texts)
        if not is_text:
            return texts
        needs_quotes = np.diff(bytes_of(texts)[0]) == 0
        if texts.null_count:
            needs_quotes &= flags(texts.is_valid())
        if special is not None:
            needs_quotes |= special
        if not needs_quotes.any():
            return texts
        if needs_quotes.all():
            return _quote(texts)
        chosen = pa.array(needs_quotes)
        return pc.replace_with_mask(texts, chosen, _quote(texts.filter(chosen)))

    def _special_rows(self, texts: pa.Array) -> Vector | None:
        """Those that hold a quote, a separator or a line break, if any do."""
        offsets, data = bytes_of(texts)
        is_special = (data == ord('"')) | (data == ord(self._separator))
        if data.min(initial=255) <= ord("\r"):
            is_special |= (data == ord("\r")) | (data == ord("\n"))
        if not is_special.any():
            return None
        rows: Vector = np.logical_or.reduceat(np.append(is_special, False), offsets[:-1]) & (np.diff(offsets) > 0)
        rows &= flags(texts.is_valid())  # a null may hide bytes
        return rows if rows.any() else None


def open_encoder(form: Form, schema: pa.Schema, out: ByteSink) -> LineEncoder:
    dialect = _Dialect(form, schema.names)
    return LineEncoder(form, out, dialect.render, dialect.header())


def decode(form: Form, schema: pa.Schema, source: BinaryIO) -> Iterator[pa.Table]:
    from pyarrow import csv

    header = _Dialect(form, schema.names).header().encode()
    parsing = csv.ParseOptions(delimiter=_SEPARATORS[form.separator], newlines_in_values=True, ignore_empty_lines=False)
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(schema.names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    for index, block in enumerate(blocks(form, source, quote=b'"')):
        # Each block is parsed whole, as a file of its own: Arrow's streaming reader limits the size of a row.
        data = header + block if index else block
        reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1)
        texts = csv.read_csv(pa.py_buffer(data), reading, parsing, converting)
        if texts.num_rows:
            columns = [_parse(texts[field.name].combine_chunks(), field.type) for field in schema]
            yield pa.Table.from_arrays(columns, schema=schema)


def _parse(texts: pa.Array, kind: pa.DataType) -> pa.Array:
    if not pa.types.is_string(kind):
        texts = pc.if_else(pc.equal(texts, literal("")), literal(None), texts)
    return parse_nested(texts, kind) if pa.types.is_nested(kind) else parse(texts, kind)


def _quote(texts: pa.Array) -> pa.Array:
    has_quotes = (characters(texts) == ord('"')).any()
    return concatenate('"', pc.replace_substring(texts, '"', '""') if has_quotes else texts, '"')


def _unquotable(subject: str, column: str, value: str) -> ContentError:
    return ContentError(
        f"{subject} needs quotes",
        column=column,
        value=value,
        remedy='Change destination.quoting from "none" to "minimal".',
    )
