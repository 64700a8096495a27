"""Any text file as a stream of UTF-8. Bytes outside the file's encoding come out as invalid UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ingest.core.notices import Notice
from ingest.errors import ContentError
from ingest.schema.buffers import Vector
from ingest.schema.cells import Fault

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_COMMON = (
    *("utf-8", "utf-16-le", "utf-16-be", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "gb18030", "big5", "cp949", "mac-roman", "cp850"),
)
# The detector always sees this much from the first byte that is not ASCII, wherever blocks begin and end.
_WINDOW_BYTES = 1 << 16
_CONTEXT_BYTES = 16
_SURE = 0.03  # the detector's confidence is this low for names and short values, even where it is right
_CACHE_BYTES = 1 << 18
LINE_END = re.compile(rb"\r\n?|\n")
UNDECODABLE = Fault("the line has bytes outside the file's encoding", "Correct the file, or set parse.encoding.")

codecs.register_error("ingest-mark", lambda error: ("\udcff", error.end))


class EncodingHabit(Struct):
    known: str | None = None  # what earlier files of the same kin have shown, where they were not Unicode
    shown: str | None = None  # and what this one shows


class TextStream:
    def __init__(self, stream: BinaryIO, head: bytes, encoding: str | None, habit: EncodingHabit) -> None:
        self._habit = habit
        self._stream, self._ahead, self._is_spent = stream, b"", False
        self._recent = b""
        self._is_guessed = False
        self._pipe: Callable[[bytes, bool], bytes] = lambda data, is_last: data
        self._decoder: codecs.IncrementalDecoder | None = None
        self.encoding: str | None = None  # until a byte beyond ASCII has been read
        encoding = next((name for bom, name in _BOMS if head.startswith(bom)), encoding)
        if encoding or head.count(0, 0, 1024) * 8 > len(head[:1024]):
            self._use(encoding or _detect(head, habit))
        self.skip(3 * (self.peek(3) == codecs.BOM_UTF8))

    def _use(self, encoding: str) -> None:
        try:
            self.encoding = codecs.lookup(encoding).name
            "".encode(encoding)
        except LookupError:
            raise ContentError(f"{encoding!r} is not an encoding", remedy="Correct parse.encoding.") from None
        if not self.encoding.startswith("utf-8"):
            self._decoder = codecs.getincrementaldecoder(encoding)("ingest-mark")

    def _take(self, size: int) -> bytes:
        pieces = []
        while size > 0 and not self._is_spent:
            pieces.append(self._stream.read(size))
            size -= len(pieces[-1])
            self._is_spent = not pieces[-1]
        return b"".join(filter(None, pieces))

    def _next(self, size: int) -> bytes:
        data = self._take(size)
        if self.encoding is None and not data.isascii():
            first = int((np.frombuffer(data, np.uint8) > 127).argmax())
            data += self._take(first + _WINDOW_BYTES - len(data))
            self._use(
                _detect(
                    (self._recent + data[:first])[-_CONTEXT_BYTES:] + data[first : first + _WINDOW_BYTES], self._habit
                )
            )
            self._is_guessed = self._decoder is not None
        elif self.encoding is None:
            self._recent = (self._recent + data[-_CONTEXT_BYTES:])[-_CONTEXT_BYTES:]
        if self._decoder is None:
            return data
        try:
            return self._decoder.decode(data, self._is_spent).encode("utf-8", "surrogatepass")
        except UnicodeError as error:
            raise ContentError(f"the file is not {self.encoding} text", remedy="Correct parse.encoding.") from error

    def pipe(self, change: Callable[[bytes, bool], bytes]) -> None:
        """Pass all that is unread through a function, which is also told when the text ends."""
        self._pipe, self._ahead = change, change(self._ahead, self._is_spent)

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer at the end, which `read` will still give."""
        while len(self._ahead) < size and not self._is_spent:
            self._ahead += self._pipe(self._next(max(size - len(self._ahead), 4096)), self._is_spent)
        return self._ahead[:size]

    def skip(self, size: int) -> None:
        self._ahead = self._ahead[size:]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(size)
        return data

    @property
    def notices(self) -> list[str]:
        notice = f"It is not UTF-8, and was read as {self.encoding}. If letters look wrong, set parse.encoding."
        return [Notice("guessed_encoding", notice)] if self._is_guessed else []

    def has_more_than(self, size: int) -> bool:
        return len(self.peek(size + 1)) > size


def _detect(sample: bytes, habit: EncodingHabit) -> str:
    if 0 not in sample[:2]:
        text = codecs.utf_8_decode(sample, "replace", len(sample) < _WINDOW_BYTES)[0]
        damaged = text.count("\ufffd") - sample.count("\ufffd".encode())
        # A few damaged bytes are bad rows of a UTF-8 file. Another encoding would garble all its other letters.
        if sample.count(0) * 8 <= len(sample) and damaged * 2 <= len(text) - len(text.encode("ascii", "ignore")):
            return "utf-8"
    import chardet

    # Rows of plain ASCII would outweigh the few values that tell encodings apart.
    values = b" ".join(value for value in re.split(rb'[\r\n\t,;"]', sample) if not value.isascii())
    found = chardet.detect_all(sample if 0 in sample else values, ignore_threshold=True, include_encodings=_COMMON)
    scores = {codecs.lookup(one["encoding"] or "utf-8").name: one["confidence"] for one in reversed(found)}
    best, usual = max(reversed(scores), key=scores.__getitem__), habit.known or "cp1252"
    # The fewer different letters there are to go by, the further another encoding has to lead the usual one.
    lead = 1.2 + 5 / max(sum(byte > 127 for byte in set(sample)), 1)
    if not best.startswith("utf") and scores[best] >= max(_SURE, lead * scores.get(usual, 0)):
        habit.shown = best
        return best
    return best if best.startswith("utf-16") or "\ufffd" in sample.decode(usual, "replace")[:-1] else usual


def is_utf8(data: bytes, size: int | None = None) -> bool:
    """Of all of the data, or of its first `size` bytes."""
    if data.isascii():
        return True
    offsets = pa.py_buffer(np.array([0, len(data) if size is None else size], np.int32))
    try:
        pa.StringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def line_ends(data: bytes, size: int) -> int:
    """How many lines end in the first `size` bytes."""
    view, count = np.frombuffer(data, np.uint8, size), 0
    for start in range(0, size, _CACHE_BYTES):
        piece = view[start : start + _CACHE_BYTES + 1]
        feeds = piece == 10
        count += int(np.count_nonzero(feeds[:_CACHE_BYTES]))
        if data.find(b"\r", start, start + len(piece)) >= 0:
            count += int(np.count_nonzero((piece[:-1] == 13) > feeds[1:]))
    return count + (data[size - 1 : size] == b"\r")


def line_breaks(data: bytes, size: int | None = None) -> Vector:
    """Where the last byte of each line end stands."""
    view = np.frombuffer(data, np.uint8)[:size]
    places = np.flatnonzero(view < 14)
    found, following = view[places], view.take(places + 1, mode="clip")
    breaks: Vector = places[(found == 10) | ((found == 13) & (following != 10))]
    return breaks


def last_line_end(data: bytes, limit: int) -> int:
    """The place after the last line end before `limit`, or 0. A final CR may be half of one, so it is passed over."""
    feed = data.rfind(b"\n", 0, limit)
    return max(feed, data.rfind(b"\r", feed + 1, min(limit, len(data) - 1))) + 1


def shown(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace").rstrip("\r\n")
