"""Cuts JSON of any size into blocks of whole records, without parsing them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec import Struct

from ingest.errors import ContentError
from ingest.formats.decoding import TextStream, last_line_end, line_breaks, line_ends, shown
from ingest.formats.json.marks import PlaceSet, quotes_in
from ingest.formats.limits import MAX_JSON_DEPTH, MAX_ROW_BYTES, OVERSIZED_BYTES, check_depth, row_too_long
from ingest.schema.buffers import Vector

MAX_RECORD_VALUES = 1_500_000
_BETWEEN = b" \t\r\n,\x1a\x1e"
_IS_BETWEEN = np.zeros(256, bool)
_IS_BETWEEN[list(_BETWEEN)] = True
_KEY = re.compile(rb'[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*\Z')
_KEY_BYTES = 1024
_OPEN_OBJECT, _CLOSE_OBJECT = b"{}"


class JsonBlock(Struct, dict=True):
    data: bytes
    starts: Vector  # of each record
    ends: Vector
    first_line: int

    @cached_property
    def _line_starts(self) -> Vector:
        return line_breaks(self.data) + 1

    def _line_of(self, index: int) -> int:
        return self.first_line + int(np.searchsorted(self._line_starts, self.starts[index], "right"))

    def locate(self, index: int, lines_in: int = 0) -> tuple[int, str]:
        return self._line_of(index) + lines_in, shown(self.data[self.starts[index] : self.ends[index]])

    @property
    def size(self) -> int:
        return int(self.ends[-1] - self.starts[0]) if len(self) else 0

    @property
    def is_oversized(self) -> bool:
        return self.size > OVERSIZED_BYTES

    def is_braced(self) -> Vector:
        """Which records begin and end as an object does."""
        view = np.frombuffer(self.data, np.uint8)
        braced: Vector = (view[self.starts] == _OPEN_OBJECT) & (view[self.ends - 1] == _CLOSE_OBJECT)
        return braced

    def check_values(self) -> None:
        """Python takes about 200 bytes for each value of a record."""
        for index in np.flatnonzero(self.ends - self.starts > MAX_RECORD_VALUES).tolist():
            if _separators(self.data[self.starts[index] : self.ends[index]]) >= MAX_RECORD_VALUES:
                raise ContentError(
                    f"one record holds more than {MAX_RECORD_VALUES:,} values, which is the limit",
                    line=self._line_of(index),
                    remedy="If it holds the list of records, set parse.records.",
                )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indexes: slice | Vector) -> JsonBlock:
        return JsonBlock(self.data, self.starts[indexes], self.ends[indexes], self.first_line)


def is_json_lines(head: bytes) -> bool:
    """Whether the first line is a whole object, or else a broken one with the next object right below."""
    first, *rest = re.split(rb"[\r\n]+", head, maxsplit=1)
    opens = _brackets(first)[1]
    if np.count_nonzero(opens) * 2 == len(opens):
        return bool(rest)
    return bool(rest) and rest[0].startswith(b"{") and not first.rstrip().endswith((b"[", b",", b":"))


def line_blocks(text: TextStream, block_bytes: int) -> Iterator[JsonBlock]:
    """Every line is a record, so a broken one costs no other."""
    line, size = 1, block_bytes
    while data := text.peek(size):
        end = len(data) if len(data) < size else last_line_end(data, len(data))
        if not end:
            if size >= MAX_ROW_BYTES:
                raise row_too_long(line)
            size *= 2
            continue
        text.skip(end)
        view = np.frombuffer(data, np.uint8, end)
        breaks = line_breaks(data, end)
        starts, ends = np.append(0, breaks + 1), np.append(breaks, end)
        ends -= (ends > starts) & (view.take(ends - 1, mode="clip") == 13)
        has_content = ends > starts
        for index in np.flatnonzero(has_content & _IS_BETWEEN[view.take(starts, mode="clip")]):
            has_content[index] = bool(data[starts[index] : ends[index]].strip(_BETWEEN))
        yield JsonBlock(data, starts[has_content], ends[has_content], line)
        line, size = line + len(breaks), block_bytes


class DocumentScanner:
    """Finds records by their brackets: in the list at `path`, or without one in a top list or at the top itself."""

    def __init__(self, text: TextStream, path: str | None, is_list: bool) -> None:
        self._text, self._path = text, path
        self._level = path.count(".") + 2 if path else int(is_list)  # how many brackets are open around a record
        self._open: list[tuple[int, str | None]] = []  # those brackets, each with its key
        self._depth = 0
        self._is_inside = self._level == 0
        self._has_list = not path
        self._line = 1

    def blocks(self, block_bytes: int) -> Iterator[JsonBlock]:
        size = block_bytes
        while data := self._text.peek(size):
            is_last = len(data) < size
            spans, end = self._scan(data)
            if is_last and not self._depth and not self._is_inside:
                self._check_outside(data, end, len(data))
            if is_last and self._depth:
                raise self._broken(data, end, "the JSON is cut off, or has an unclosed quote or bracket")
            if is_last:
                spans, end = [*spans, *_junk(data, [end], [len(data)])], len(data)
            if spans:
                starts, ends = np.concatenate(spans, axis=1)
                order = np.argsort(starts, kind="stable")
                yield JsonBlock(data, starts[order], ends[order], self._line)
            if not end and size >= MAX_ROW_BYTES:
                raise ContentError(
                    row_too_long(None).problem,
                    line=self._line,
                    remedy="If it holds the list of records, set parse.records.",
                )
            self._text.skip(end)
            self._line, size = self._line + line_ends(data, end), block_bytes if end else size * 2
        if self._depth:
            raise self._broken(b"", 0, "the JSON is cut off")
        if not self._has_list:
            raise ContentError(f"there is no list at parse.records, {self._path!r}", remedy="Correct the path.")

    def _broken(self, data: bytes, place: int, problem: str) -> ContentError:
        place = len(data) - len(data[place:].lstrip(_BETWEEN))
        return ContentError(problem, line=self._line + line_ends(data, place), remedy="Correct the file.")

    def _scan(self, data: bytes) -> tuple[list[Vector], int]:
        """The records' starts and ends, and how much of the data that accounts for."""
        places, opens = _brackets(data)
        after = self._depth + np.cumsum(np.where(opens, 1, -1))
        levels = after + ~opens  # of the container that a bracket opens or closes
        if len(levels) and levels.max() > MAX_JSON_DEPTH + self._level:
            deepest = int(places[(levels > MAX_JSON_DEPTH + self._level).argmax()])
            check_depth(MAX_JSON_DEPTH + 1, self._line + line_ends(data, deepest))
        spans, done, first = list[Vector](), 0, 0
        for event in [*np.flatnonzero(levels <= self._level).tolist(), len(places)]:
            if self._is_inside:
                edges = places[first:event][levels[first:event] == self._level + 1]
                starts, ends = edges[: len(edges) // 2 * 2 : 2], edges[1::2] + 1
                stops = np.append(starts, places[event : event + 1])
                spans += [np.array([starts, ends]), *_junk(data, np.append(done, ends)[: len(stops)], stops)]
                done = int(ends[-1]) if len(ends) else done
            elif event > first:
                done, self._depth = int(places[event - 1]) + 1, int(after[event - 1])
            if event < len(places):
                self._pass_bracket(data, done, int(places[event]), bool(opens[event]))
                done, first, self._depth = int(places[event]) + 1, event + 1, int(after[event])
        return [span for span in spans if span.size], done

    def _check_outside(self, data: bytes, start: int, stop: int) -> None:
        if data[start:stop].strip(_BETWEEN):
            raise self._broken(data, start, "there is text outside the JSON, such as a comment or a code fence")

    def _pass_bracket(self, data: bytes, done: int, place: int, opens: bool) -> None:
        if not self._open:
            self._check_outside(data, done, place)
        if not opens:
            if not self._open or self._open.pop()[0] + 2 != data[place]:
                raise self._broken(data, place, "a bracket in the JSON closes nothing")
            self._is_inside = False
            return
        if not self._path and data[place] == _OPEN_OBJECT:
            raise self._broken(data, place, "an object follows the list of records")
        key = None
        if match := _KEY.search(b"," + data[max(done, place - _KEY_BYTES) : place]):
            with suppress(ValueError):
                key = json.loads(match[1])
        self._open.append((data[place], key))
        path = ".".join(key or "" for _, key in self._open[1:])
        self._is_inside = data[place] != _OPEN_OBJECT and path == (self._path or "")
        if self._is_inside and len(self._open) != self._level:
            raise ContentError("a key in parse.records holds a dot", remedy="Send the list as a file of its own.")
        self._has_list |= self._is_inside


def _brackets(data: bytes) -> tuple[Vector, Vector]:
    """Where the brackets outside strings stand, and which of them open."""
    view = np.frombuffer(data, np.uint8)
    marks = PlaceSet(
        view, lambda piece: ((folded := piece | 0x20) == _OPEN_OBJECT) | (folded == _CLOSE_OBJECT)
    ).places()
    places = marks[~quotes_in(data).is_inside(marks)]
    return places, view[places] | 0x20 == _OPEN_OBJECT


def _separators(data: bytes) -> int:
    """How many commas stand outside strings."""
    commas = PlaceSet(np.frombuffer(data, np.uint8), lambda piece: piece == ord(","))
    return commas.count_outside(quotes_in(data))


def between(starts: Vector, stops: Vector) -> Vector:
    """Every place from each start up to its stop."""
    lengths = stops - starts
    places: Vector = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return places


def _junk(data: bytes, starts: Vector | list[int], stops: Vector | list[int]) -> list[Vector]:
    """Anything else that stands between records is a record too, and will be found bad."""
    first, last = np.asarray(starts), np.asarray(stops)
    places = between(first, last)
    strays = places[~_IS_BETWEEN[np.frombuffer(data, np.uint8)[places]]]
    if not len(strays):
        return []
    gaps = np.searchsorted(first, strays, "right")
    is_first = np.diff(gaps, prepend=-1) > 0
    return [np.array([strays[is_first], strays[np.roll(is_first, -1)] + 1])]
