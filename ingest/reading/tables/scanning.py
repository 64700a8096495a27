"""Finds totals words and blanks in a whole column. A few bytes of each value rule out nearly all that have neither."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.reading.tables.words import BALANCE, RULE, SUMMARIES, TOTALS, Word, totals_word
from ingest.schema.buffers import Vector, bytes_of, flags, stacks
from ingest.schema.spelling import PLACEHOLDERS

_WORD, _BLANK, _PADDED = 1, 2, 4
_LONGEST_BLANK = max(map(len, PLACEHOLDERS))
_LOOSELY = (
    rf"(?i)(?:^|\PL)(?:{'|'.join(sorted(TOTALS))})(?:\PL|$)|summe\PL*$|[计計总계]|^\PL*\pL\PL+\pL\PL+\pL(?:\PL|$)"
)


@cache
def _first_bytes() -> Vector:
    """By a value's second and first byte: whether it could start a totals word, or be blank or a placeholder."""
    table = np.zeros((256, 256), np.uint8)
    for words, bit in ((TOTALS, _WORD), (PLACEHOLDERS, _BLANK)):
        for spelt in {spelling.encode() for word in words for spelling in (word, word.title(), word.upper())}:
            table[spelt[1] if len(spelt) > 1 else slice(None), spelt[0]] |= bit
    table[ord(" "), list(b"TGStgs")] |= _WORD
    table[:, list(b" *=\t")] |= _WORD
    table[:, list(b" \t")] |= _PADDED
    table[0xA0, 0xC2] = table[0x80, 0xE3] = _WORD | _PADDED
    table[list(b" -"), ord("-")] |= _PADDED
    return table


@cache
def _last_bytes() -> Vector:
    """By a value's last two bytes, in lower case: the byte before them in a totals word, or 1 for any."""
    table = np.zeros((256, 256), np.uint8)
    for word in TOTALS:
        third, second, last = (byte | 0x20 for byte in word.encode()[-3:])
        table[last, second] = third if table[last, second] in (0, third) else 1
    table[list(b":*")] = 1
    return table


@cache
def _may_start_blank() -> Vector:
    """By a value's first byte."""
    table: Vector = (_first_bytes() & (_BLANK | _PADDED)).any(axis=0)
    return table


@cache
def _blank_texts() -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(["", *PLACEHOLDERS]))


def blanks_of(columns: Mapping[int, pa.Array]) -> dict[int, Vector]:
    """`ColumnScan.blanks` for equally long columns. Short ones are scanned end to end."""
    found: dict[int, Vector] = {}
    for places in stacks(list(columns), max(map(len, columns.values()), default=0)):
        values = columns[places[0]] if len(places) == 1 else pa.concat_arrays([columns[place] for place in places])
        found |= zip(places, ColumnScan(values).blanks().reshape(len(places), -1), strict=True)
    return found


class ColumnScan:
    def __init__(self, values: pa.Array) -> None:
        self._values = values
        self._offsets, self._data = bytes_of(values)

    def _pairs(self, places: Vector) -> Vector:
        """The two bytes from each place on, as one number. Those beyond the data repeat its first or last."""
        if not len(self._data):
            return np.zeros(len(places), np.uint16)
        places = places.astype(np.intp)
        pairs: Vector = self._data.take(places, mode="clip").astype(np.uint16)
        places += 1
        return pairs | self._data.take(places, mode="clip").astype(np.uint16) << 8

    @cached_property
    def _starts(self) -> tuple[Vector, Vector]:
        """The values that start like anything of interest, and like what."""
        signs = _first_bytes().take(self._pairs(self._offsets[:-1]))
        found = np.flatnonzero(signs > 0)
        return found, signs[found]

    def totals_words(self) -> Vector:
        """The places of the values that start or end with one."""
        thirds = _last_bytes().take(self._pairs(self._offsets[1:] - 2) | 0x2020)
        ending = np.flatnonzero(thirds > 0)
        if len(ending) and len(self._data):
            third = self._data.take(self._offsets[ending + 1] - 3, mode="clip") | 0x20
            ending = ending[(thirds[ending] == third) | (thirds[ending] == 1)]
        found, signs = self._starts
        maybe = np.concatenate((found[signs & _WORD > 0], ending))
        if not len(maybe):
            return maybe
        encoded = self._values.take(maybe).dictionary_encode()
        texts = encoded.dictionary
        matches = (
            flags(pc.match_substring_regex(texts, _LOOSELY)).copy() if len(texts) > 300 else np.ones(len(texts), bool)
        )
        matches[matches] = [totals_word(text) >= Word.EDGE for text in texts.filter(matches).to_pylist()]
        return maybe[flags(pa.array(matches).take(encoded.indices))] if matches.any() else maybe[:0]

    def remarks(self) -> Vector:
        """In a column of numbers or dates: the places of rules, and of words such as `Average` or `Opening balance`."""
        pattern = rf"{BALANCE}|^[ *]*(?:{'|'.join(sorted(SUMMARIES))})[ *:]*$|^{RULE}$"
        return np.flatnonzero(flags(pc.match_substring_regex(self._values, pattern)))

    def blanks(self) -> Vector:
        """Which values are missing, spaces or placeholders."""
        is_blank: Vector = self._offsets[1:] == self._offsets[:-1]
        if self._values.null_count:
            is_blank |= flags(self._values.is_null())
        if "_starts" not in vars(self) and not self._has_start_of_blank():
            return is_blank
        found, signs = self._starts
        is_short = self._offsets[found + 1] - self._offsets[found] <= _LONGEST_BLANK
        maybe = found[((signs & _PADDED > 0) | ((signs & _BLANK > 0) & is_short)) & ~is_blank[found]]
        if len(maybe):
            encoded = self._values.take(maybe).dictionary_encode()
            texts = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary))
            is_blank[maybe] = flags(pc.is_in(texts, options=_blank_texts()).take(encoded.indices))
        return is_blank

    def _has_start_of_blank(self) -> bool:
        """Quicker than `_starts`, for the columns that are not searched for words."""
        data = self._data
        return len(data) > 0 and bool(_may_start_blank().take(data.take(self._offsets[:-1], mode="clip")).any())
