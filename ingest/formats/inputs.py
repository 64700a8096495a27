"""What a format's reader is given, and what all that it yields has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from typing import BinaryIO

from msgspec import Struct

from ingest.archives import Member
from ingest.core.settings import ParseSettings
from ingest.errors import ContentError
from ingest.formats.count_lines import CountLines
from ingest.formats.decoding import EncodingHabit, TextStream
from ingest.formats.limits import MAX_BUFFERED_BYTES
from ingest.formats.registry import FORMATS, misplaced_keys

Locate = Callable[[int], tuple[int, str]]  # a row's index to its line and text
RAW_REMEDY = 'Leave it out with source.pattern or source.archive_pattern, or set parse.format, "raw" to copy it.'
_START_BYTES = 4096
_CONTROL = bytes([*range(9), 11, 12, *range(14, 26), *range(28, 31)]).replace(b"\1", b"")


class StartOver(Exception):
    """The dialect or the names were wrong, so nothing that was read counts. The correction has been noted."""


class Content:
    """A member's or sheet's GridReader or RecordReader. What it notes is looked at after its last row."""

    def __init__(self, given: Input, sheet: str = "") -> None:
        self.given, self.sheet = given, sheet
        self.detected: dict[str, object] = {}  # the settings that would pin how it was read
        self.notices: list[str] = []


class Input(Struct, dict=True):
    """One member of a source file."""

    name: str
    member: Member
    parse: ParseSettings
    block_bytes: int
    corrections: dict[str, str]  # the reader's own notes, which outlast a StartOver
    encoding: EncodingHabit
    count_lines: CountLines | None = None

    @property
    def head(self) -> bytes:
        return self.member.head

    def read_bytes(self, size: int) -> bytes:
        """For a format that finds its own encoding."""
        data = self.member.stream.read(size)
        return self.count_lines.watch(data, len(data) < size) if self.count_lines else data

    def seekable(self) -> BinaryIO:
        return self.member.seekable(MAX_BUFFERED_BYTES)

    @cached_property
    def text(self) -> TextStream:
        """Raises ContentError if the member is binary."""
        text = TextStream(self.member.stream, self.head, self.parse.encoding, self.encoding)
        start = text.peek(_START_BYTES)
        controls = len(start) - len(start.translate(None, _CONTROL))
        padding = start.count(0) if b"\n" in start and start[0] and controls == start.count(0) else 0
        if (controls - padding) * 25 > len(start) + 25 or self.head.startswith((b"%PDF-", b"\x89PNG", b"\xff\xd8\xff")):
            raise ContentError("the file is binary, and in no format that can be read as a table", remedy=RAW_REMEDY)
        return text

    @property
    def text_start(self) -> bytes:
        return self.text.peek(_START_BYTES)

    def contents(self) -> Iterator[Content]:
        """Each has to be read to its end before the next is asked for."""
        name: str = self.parse.format
        if name == "auto":
            name = next(name for name, entry in FORMATS.items() if entry.recognises(self))
        if keys := misplaced_keys(self.parse, name):
            remedy = "Remove that from the config, or give files of this format a stream of their own."
            raise ContentError(
                f"the file's format is {name}, to which {' and '.join(keys)} cannot apply", remedy=remedy
            )
        if self.count_lines and "encoding" in FORMATS[name].keys and (name != "xml" or self.parse.encoding):
            self.text.pipe(self.count_lines.watch if "records" in FORMATS[name].keys else self.count_lines.blank)
        for content in import_module(f"ingest.formats.{FORMATS[name].reader}").read(self):
            content.detected = {"parse.format": name} | content.detected
            yield content
