"""Reads the usual form of xlsx XML with array operations, many times as fast as a parser that calls back for each tag.

Anything that is not plainly of that form raises `IrregularError`, and is left to the real parser.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.archives.streams import ByteStream
from ingest.formats.workbook import limits
from ingest.formats.workbook.grid import Array
from ingest.formats.workbook.package import XmlParser

BLOCK_BYTES = 2 << 20
NUMBER, SHARED, TEXT, ERROR, BOOLEAN, ISO = range(6)
CELL_TYPES = {"n": NUMBER, "": NUMBER, "s": SHARED, "str": TEXT, "inlineStr": TEXT, "e": ERROR, "b": BOOLEAN, "d": ISO}

# Tags are told apart by the two bytes after the "<".
_OTHER, _SPECIAL, _PASSIVE, _ROW, _CELL, _ITEM, _OPEN, _CLOSE, _FORMULA, _FORMULA_END, _INLINE = range(11)
_TAGS = np.zeros(1 << 16, np.uint8)
_TAGS[ord("!") :: 256] = _TAGS[ord("?") :: 256] = _SPECIAL
for _kind, _starts in {
    _PASSIVE: b"/r|/c|/i",
    _ROW: b"ro",
    _CELL: b"c |c>|c/",
    _ITEM: b"si",
    _OPEN: b"v>|v |v/|t>|t |t/",
    _CLOSE: b"/v|/t",
    _FORMULA: b"f>|f |f/",
    _FORMULA_END: b"/f",
    _INLINE: b"is",
}.items():
    _TAGS[np.frombuffer(_starts.replace(b"|", b""), "<u2")] = _kind

_PADDING = b"</r>" * 8  # looking ahead from the last tags stays in bounds
_CELL_START = int.from_bytes(b'<c r="', "little")
_ROW_START = int.from_bytes(b'<row r="', "little")
_ATTRIBUTES = re.compile(rb'((?:\s+[\w:]+="[^"<>&]*")*)\s*/?>\s*')
_ENTITY = re.compile(r"&(?:(\w+);|#(x?)([0-9a-fA-F]{1,8});)?")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class IrregularError(Exception):
    pass


class RawCells(NamedTuple):
    rows: Array
    columns: Array
    types: Array
    styles: Array
    texts: pa.StringArray
    uncalculated: tuple[int, int] | None = None
    unnumbered_rows: int | None = None  # how many the block has, if its rows count from its own start


class _Places(NamedTuple):
    rows: Array
    columns: Array
    rests: Array  # where each cell's other attributes start
    unnumbered_rows: int | None = None


def blocks(stream: ByteStream, container: bytes, item: bytes, parser: XmlParser) -> Iterator[bytes]:
    """Yield the container's content, some whole items at a time. What surrounds it goes to the parser."""
    data = stream.read(max(BLOCK_BYTES, 4096))
    opening = re.search(rb'<(\w{1,20}:|)%s(?:\s+[\w:]+="[^"<]*")*\s*>' % container, data)
    if not opening or re.search(rb"<!|encoding\s*=\s*.(?!utf-?8)", data[: opening.start()], re.IGNORECASE):
        raise IrregularError
    parser.feed(data[: opening.end()])
    prefix, data = opening[1], data[opening.end() :]
    item_end, container_end = b"</%s%s>" % (prefix, item), b"</%s%s>" % (prefix, container)
    while True:
        last_item = data.rfind(item_end)
        cut = last_item + len(item_end) if last_item >= 0 else 0
        end = data.find(container_end, cut)
        block = b"".join((memoryview(data)[: cut if end < 0 else end], _PADDING))
        yield block.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</") if prefix else block
        if end >= 0:
            break
        more = stream.read(BLOCK_BYTES)
        if not more or len(data) - cut > limits.MAX_ITEM_BYTES // 2:
            raise IrregularError
        data = data[cut:] + more
    parser.feed(data[end:])
    parser.parse(stream)


class _Block:
    def __init__(self, data: bytes) -> None:
        self.data, self.bytes = data, np.frombuffer(data, np.uint8)
        self.words: Array = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # the eight bytes from each position
        self.tags = np.flatnonzero(self.bytes == ord("<"))
        pairs: Array = np.ndarray(len(data) - 2, "<u2", data, 1, (1,))
        self.kinds = _TAGS.take(pairs[self.tags])

    def slices(self, starts: Array, ends: Array) -> pa.BinaryArray:
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = starts, ends
        if (bounds[1:] < bounds[:-1]).any():
            raise IrregularError
        pieces = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, *map(pa.py_buffer, (bounds, self.data))])
        return pieces.take(pa.array(np.arange(1, len(pieces), 2, dtype=np.int32)))

    def contents(self, opening: Array) -> pa.BinaryArray:
        """What stands between each of these one-letter tags and the next tag."""
        starts = self.tags[opening] + 3
        longer = np.flatnonzero(self.bytes[starts - 1] != ord(">"))
        if len(longer):
            attribute = b'xml:space="preserve">'
            found = self.slices(starts[longer], np.minimum(starts[longer] + len(attribute), len(self.data)))
            if found.unique().to_pylist() != [attribute]:
                raise IrregularError
            starts[longer] += len(attribute)
        return self.slices(starts, self.tags[opening + 1])

    def decoded(self, raw: pa.BinaryArray) -> pa.StringArray:
        try:
            texts = raw.cast(pa.string())
        except pa.ArrowInvalid:
            raise IrregularError from None
        content = raw.buffers()[2].to_pybytes()
        if b"\r" in content:
            texts = pc.replace_substring(pc.replace_substring(texts, "\r\n", "\n"), "\r", "\n")
        if b"&" not in content:
            return texts
        escaped = pc.match_substring(texts, "&")
        plain = [_ENTITY.sub(_character, text) for text in texts.filter(escaped).to_pylist()]
        return pc.replace_with_mask(texts, escaped, pa.array(plain, pa.string()))


def _character(entity: re.Match[str]) -> str:
    try:
        character = _ENTITIES[entity[1]] if entity[1] else chr(int(entity[3] or "", 16 if entity[2] else 10))
        character.encode()
    except (KeyError, ValueError, OverflowError):
        raise IrregularError from None
    return character


def scan_strings(data: bytes) -> pa.StringArray:
    block = _Block(data)
    kinds = block.kinds
    items = np.flatnonzero(kinds == _ITEM)
    closing = np.flatnonzero(kinds == _CLOSE)
    closing = closing[block.bytes[block.tags[closing] + 2] == ord("t")]
    if (kinds == _SPECIAL).any() or (kinds[closing - 1] != _OPEN).any():
        raise IrregularError
    # Only tags with a prefix of their own have a colon this early.
    others = block.words[block.tags[kinds == _OTHER]]
    if (others.view(np.uint8) == ord(":")).any():
        raise IrregularError
    phonetic = block.words[block.tags[np.maximum(closing - 2, 0)]] & 0xFFFFFFFF == int.from_bytes(b"<rPh", "little")
    opening = closing[~phonetic] - 1
    runs = block.decoded(block.contents(opening))
    if len(runs) == len(items) and (opening == items + 1).all():
        return runs
    firsts = np.append(np.searchsorted(opening, items), len(opening)).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(firsts), runs), "")


def scan_cells(data: bytes) -> RawCells:
    block = _Block(data)
    kinds = block.kinds
    if kinds.min() <= _SPECIAL:
        raise IrregularError
    cells = np.flatnonzero(kinds == _CELL)
    inner = cells + 1
    has_formula = kinds[inner] == _FORMULA
    inner += has_formula
    inner += kinds[inner] == _FORMULA_END
    inline = kinds[inner] == _INLINE
    inner += inline
    has_value = (kinds[inner] == _OPEN) & (kinds[inner + 1] == _CLOSE)
    if np.count_nonzero(has_value) != np.count_nonzero(kinds == _CLOSE):
        raise IrregularError

    is_named = len(cells) > 0 and block.words[block.tags[cells[0]]] & 0xFFFFFFFFFFFF == _CELL_START
    if is_named and not (counts := has_value | has_formula).all():
        cells, inner, inline = cells[counts], inner[counts], inline[counts]
        has_value, has_formula = has_value[counts], has_formula[counts]
    rows, columns, rests, unnumbered_rows = (_named_places if is_named else _counted_places)(block, cells)
    types, styles = _types_and_styles(block.slices(rests, block.tags[cells + 1]))
    uncalculated = None
    if has_formula.any():
        unsaved = has_formula & ~(has_value & (block.tags[inner + 1] > block.tags[inner] + 3))
        for first in np.flatnonzero(unsaved & ((types != TEXT) | (kinds[inner] != _OPEN)))[:1]:
            uncalculated = int(rows[first]), int(columns[first])
    types[inline] = TEXT
    if not has_value.all():
        rows, columns, types, styles, inner = (one[has_value] for one in (rows, columns, types, styles, inner))
    return RawCells(rows, columns, types, styles, block.decoded(block.contents(inner)), uncalculated, unnumbered_rows)


def _named_places(block: _Block, cells: Array) -> _Places:
    """From tags such as `<c r="AB12"`."""
    at = block.tags[cells]
    if (block.words[at] & 0xFFFFFFFFFFFF != _CELL_START).any():
        raise IrregularError
    at += 6
    columns = np.zeros(len(at), np.int32)
    for _ in range(3):
        letters = block.bytes[at] - np.uint8(ord("A"))
        is_letter = letters < 26
        if not is_letter.any():
            break
        columns = np.where(is_letter, columns * 26 + letters + 1, columns)
        at += is_letter
    rows, ends = _row_numbers(block, at)
    return _Places(rows, columns - 1, ends)


def _counted_places(block: _Block, cells: Array) -> _Places:
    """Some libraries leave the references out, and fill each row from the left."""
    rows = np.flatnonzero(block.kinds == _ROW)
    owners, starts, rests = rows.searchsorted(cells) - 1, block.tags[rows], block.tags[cells] + 2
    if owners.min(initial=0) < 0:
        raise IrregularError
    columns = np.arange(len(cells)) - cells.searchsorted(rows)[owners]
    if not pc.any(pc.match_substring_regex(block.slices(starts, block.tags[rows + 1]), r"\sr\s*=")).as_py():
        return _Places(owners, columns, rests, len(rows))
    if (block.words[starts[owners]] != _ROW_START).any():
        raise IrregularError
    return _Places(_row_numbers(block, starts[owners] + 8)[0], columns, rests)


def _row_numbers(block: _Block, at: Array) -> tuple[Array, Array]:
    """Each from 0, and the place after its closing quote."""
    # Of the bytes that follow, digits have bit 4 set and the quote has not. Keep those up to it.
    words = block.words[at]
    stops = ~words & 0x1010101010101010
    masks = ((stops & -stops) << 4) - 1
    words &= masks
    ends = at + (np.bitwise_count(masks) >> 3)
    changes = np.flatnonzero(np.concatenate(([True], words[1:] != words[:-1]))[: len(words)])
    quotes = ends[changes] - 1
    try:
        numbers = block.slices(at[changes], quotes).cast(pa.int32()).to_numpy()
    except pa.ArrowInvalid:
        raise IrregularError from None
    if (block.bytes[quotes] != ord('"')).any():
        raise IrregularError
    return np.repeat(numbers - 1, np.diff(changes, append=len(words))), ends


def _types_and_styles(rests: pa.BinaryArray) -> tuple[Array, Array]:
    """What follows a cell's reference, such as ` s="3" t="s">`, comes in few spellings."""
    encoded = rests.dictionary_encode()
    spellings = np.array([_type_and_style(rest) for rest in encoded.dictionary.to_pylist()], np.int32).reshape(-1, 2)
    positions = encoded.indices.to_numpy().astype(np.intp)
    return spellings[:, 0].astype(np.int8).take(positions), spellings[:, 1].take(positions)


def _type_and_style(rest: bytes) -> tuple[int, int]:
    match = _ATTRIBUTES.fullmatch(rest)
    if not match:
        raise IrregularError
    attributes = dict(re.findall(r'([\w:]+)="([^"]*)"', match[1].decode("latin-1")))
    style = attributes.get("s") or "0"
    if "r" in attributes or attributes.get("t", "n") not in CELL_TYPES or not re.fullmatch("[0-9]{1,9}", style):
        raise IrregularError
    return CELL_TYPES[attributes.get("t", "n")], int(style)
