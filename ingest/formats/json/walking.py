"""Finds the values of a block's records, by walking through all records side by side, a key at a time.

One record shows what comes next, and every record that has the same bytes there takes the step with it. So each byte
outside a value is compared with valid JSON, and the steps are few as long as the records are alike.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct, field

from ingest.formats.decoding import is_utf8
from ingest.formats.json.blocks import JsonBlock
from ingest.formats.json.marks import QUOTE, PlaceSet, quotes_in
from ingest.schema.buffers import Vector

# With QUOTE, the kinds of value, by their first byte. Numbers, true and false are bare, and so is all that is no value.
OBJECT, LIST, NULL, BARE = b"{[n0"
_KINDS = bytes(byte if byte in (OBJECT, LIST, NULL, QUOTE) else BARE for byte in range(256))

_SPACE = rb"[ \t\r\n]*+"
_KEY = rb'("(?:[^"\\]|\\.)*+")' + _SPACE + b":" + _SPACE
# What may follow the bracket, and what may follow a value. The group is absent at the closing bracket.
_FIRST_KEY, _NEXT_KEY = (re.compile(_SPACE + b"(?:}|" + comma + _SPACE + _KEY + b")") for comma in (b"", b","))
_FIRST_ITEM, _NEXT_ITEM = (re.compile(_SPACE + rb"(?:\]|(" + comma + b")" + _SPACE + b")") for comma in (b"", b","))
_LATER_VALUE = re.compile(rb',\s*["\d-]')
_NULL = re.compile(b"()null")

_GLANCE_BYTES = 16_384
_MOST_DEPTH = 30


class Unwalkable(Exception):
    """The JSON is not valid, or only a parser can tell."""


class TooVaried(Unwalkable):
    """The records are too few or too unlike each other for the walk to pay."""


class Spans(NamedTuple):
    """Values of one kind, in the order of the block."""

    kind: int
    slots: Vector
    starts: Vector
    ends: Vector


class Node(Struct):
    """The values at one path. Each has a slot: the number of its record, or of the list item that it lies in."""

    spans: list[Spans] = field(default_factory=list)
    fields: dict[str, Node] = field(default_factory=dict)
    items: Node | None = None
    owners: list[Vector] = field(default_factory=list)  # the slot of each item's list
    is_item: bool = False


class _Party(NamedTuple):
    """Some of the objects or lists that are being walked through, always in their order."""

    members: Vector
    places: Vector
    firsts: bytes  # the byte at each place


class Walk:
    def __init__(self, block: JsonBlock, step_bytes: int) -> None:
        """It takes no more than a step for each `step_bytes` of the block."""
        # Each comparison looks at one more byte.
        self._data = block.data if block.ends[-1] < len(block.data) else block.data + b"\n"
        self._block, self._view = block, np.frombuffer(self._data, np.uint8)
        self._steps_left = block.size // step_bytes

    @cached_property
    def _quotes(self) -> PlaceSet:
        return quotes_in(self._data)

    @cached_property
    def _field_stops(self) -> PlaceSet:
        """All that can end a bare value in an object, and the plus sign, which therefore makes one unwalkable."""
        return PlaceSet(self._view, lambda piece: piece - ord("-") > ord("z") - ord("-"))

    @cached_property
    def _item_stops(self) -> PlaceSet:
        return PlaceSet(self._view, lambda piece: (piece < ord("-")) | (piece == ord("]")))

    def records(self) -> Node:
        starts, ends, root = self._block.starts, self._block.ends, Node()
        glance = self._data[starts[0] : min(ends[0], starts[0] + _GLANCE_BYTES)]
        if 2 * len(_LATER_VALUE.findall(glance)) >= self._steps_left:
            raise TooVaried
        try:
            if (self._view.take(starts) != OBJECT).any() or not is_utf8(self._data, int(ends[-1])):
                raise Unwalkable
            if (self._objects(root, np.arange(len(starts)), starts, 1) != ends).any():
                raise Unwalkable
        except IndexError as error:  # a value runs off the end of the block
            raise Unwalkable from error
        return root

    def _step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise TooVaried

    def _values(self, node: Node, slots: Vector, party: _Party, depth: int) -> Vector:
        """Walks over the value at each place, and gives its end."""
        kinds, starts = party.firsts.translate(_KINDS), party.places
        if kinds == kinds[:1] * len(kinds):
            return self._alike(node, kinds[0], slots, starts, depth)
        ends = np.empty_like(starts)
        for kind in filter(kinds.__contains__, (QUOTE, BARE, NULL, OBJECT, LIST)):
            chosen = np.flatnonzero(np.frombuffer(kinds, np.uint8) == kind)
            ends[chosen] = self._alike(node, kind, slots[chosen], starts[chosen], depth)
        return ends

    def _alike(self, node: Node, kind: int, slots: Vector, starts: Vector, depth: int) -> Vector:
        self._step()
        if kind == QUOTE:
            ends = self._quotes.next(starts + 1) + 1
        elif kind == BARE:
            ends = (self._item_stops if node.is_item else self._field_stops).next(starts)
        elif kind == NULL:
            ((_, (_, ends, _)),) = self._parties(_NULL, slots, starts)
        elif depth < _MOST_DEPTH:
            ends = (self._objects if kind == OBJECT else self._lists)(node, slots, starts, depth + 1)
        else:
            raise TooVaried
        node.spans.append(Spans(kind, slots, starts, ends))
        return ends

    def _objects(self, node: Node, slots: Vector, starts: Vector, depth: int) -> Vector:
        ends, waiting = np.empty_like(starts), dict[bytes, list[_Party]]()
        members, places, pattern = np.arange(len(starts)), starts + 1, _FIRST_KEY
        while True:
            for key, party in self._parties(pattern, members, places):
                if key is None:
                    ends[party.members] = party.places
                else:
                    waiting.setdefault(key, []).append(party)
            if not waiting:
                return ends
            key = self._earliest(waiting)
            party, inner = _merged(waiting.pop(key)), node.fields.setdefault(_name(key), Node())
            members, pattern = party.members, _NEXT_KEY
            places = self._values(inner, slots if len(members) == len(slots) else slots[members], party, depth)

    def _earliest(self, waiting: dict[bytes, list[_Party]]) -> bytes:
        """The key that the fewest others still have ahead of them, so that records which have parted meet again."""
        if len(waiting) == 1:
            return next(iter(waiting))
        ends, places = self._block.ends, [parties[0].places[0] for parties in waiting.values()]
        rests = [self._data[place : ends[np.searchsorted(ends, place)]] for place in places]
        return min(waiting, key=lambda key: sum(key in rest for rest in rests))

    def _lists(self, node: Node, slots: Vector, starts: Vector, depth: int) -> Vector:
        ends = np.empty_like(starts)
        members, places, pattern = np.arange(len(starts)), starts + 1, _FIRST_ITEM
        while True:
            waiting = []
            for comma, party in self._parties(pattern, members, places):
                if comma is None:
                    ends[party.members] = party.places
                else:
                    waiting.append(party)
            if not waiting:
                return ends
            party, first, node.items = _merged(waiting), sum(map(len, node.owners)), node.items or Node(is_item=True)
            members, pattern = party.members, _NEXT_ITEM
            node.owners.append(slots[members])
            places = self._values(node.items, np.arange(first, first + len(members)), party, depth)

    def _parties(
        self, pattern: re.Pattern[bytes], members: Vector, places: Vector
    ) -> Iterator[tuple[bytes | None, _Party]]:
        """Parts the members by the text at their places. Yields its group, and those who have stepped over it."""
        while len(members):
            self._step()
            if not (match := pattern.match(self._data, places[0])):
                raise Unwalkable
            text, windows = match[0] + b"\0", self._windows(len(match[0]) + 1)
            is_near_end = places[-1] >= len(windows)
            found = windows[np.minimum(places, len(windows) - 1) if is_near_end else places]
            following = found.view(np.uint8)[len(text) - 1 :: len(text)]
            firsts, following[:] = following.tobytes(), 0
            may_be_empty = pattern is _FIRST_ITEM and match[1] is not None and b"]" in firsts
            if not is_near_end and not may_be_empty and found.tobytes() == text * len(places):
                yield match[1], _Party(members, places + len(match[0]), firsts)
                return
            has_it, following = (found == text) & (places < len(windows)), np.frombuffer(firsts, np.uint8)
            if may_be_empty:
                has_it &= following != ord("]")
            chosen, others = np.flatnonzero(has_it), np.flatnonzero(~has_it)
            yield match[1], _Party(members[chosen], places[chosen] + len(match[0]), following[chosen].tobytes())
            members, places = members[others], places[others]

    def _windows(self, size: int) -> Vector:
        """The next `size` bytes at each place."""
        return np.ndarray(len(self._data) - size + 1, f"S{size}", self._data, strides=(1,))


def _merged(parties: list[_Party]) -> _Party:
    if len(parties) == 1:
        return parties[0]
    members, places, firsts = zip(*parties, strict=True)
    order = np.argsort(everyone := np.concatenate(members), kind="stable")
    following = np.frombuffer(b"".join(firsts), np.uint8)
    return _Party(everyone[order], np.concatenate(places)[order], following[order].tobytes())


def _name(key: bytes) -> str:
    try:
        return msgspec.json.decode(key, type=str)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Unwalkable from error
