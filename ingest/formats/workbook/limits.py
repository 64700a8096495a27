"""What a workbook may hold. These keep one within a quarter of a 2 GB instance, and within a function's time."""

from __future__ import annotations

from ingest.errors import ContentError

MIB = 1 << 20
MAX_SHEETS = 10_000
MAX_ROWS = 1 << 24
MAX_COLUMNS = 1 << 14
MAX_EXTENT_CELLS = 250_000_000  # rows times columns, from A1 to the last value
MAX_FILLED_CELLS = 100_000_000
MAX_TEXT_BYTES = 2000 * MIB  # of one sheet, and again of the strings that sheets share
MAX_NEARBY_TEXT_BYTES = 200 * MIB  # that one batch of cells takes from those
MAX_BOOK_CELLS, MAX_BOOK_TEXT_BYTES = 20_000_000, 200 * MIB  # where all sheets are read at once
MAX_MERGED_RANGES = 1_000_000
MAX_STYLES = 1_000_000
MAX_PART_BYTES = 4096 * MIB
MAX_UNPACKED_BYTES = 12_288 * MIB
MAX_ITEM_BYTES = 16 * MIB  # one tag, record or cell
MAX_XLS_BYTES = 100 * MIB
FREE_TAGS = 5_000_000  # or binary records, where they have to be read one by one
TAGS_PER_VALUE = 25

SHEET_MEMORY_BYTES = 64 * MIB  # less what shared texts take. The rest waits on disk
SHARED_MEMORY_BYTES = 224 * MIB  # likewise
DISKLESS_BYTES = 256 * MIB  # compressed, if the disk has no room
WINDOW_BYTES = 2 * MIB


class Effort:
    """Keeps the time that a workbook takes in proportion to the values that it holds."""

    def __init__(self) -> None:
        self.values = self._tags = 0

    def spend(self, tags: int) -> None:
        self._tags += tags
        if self._tags > FREE_TAGS + TAGS_PER_VALUE * self.values:
            raise over_limit(f"{FREE_TAGS:,} tags that hold no value")


class Tally:
    """Limits the sheets that are in memory together."""

    def __init__(self, effort: Effort) -> None:
        self._effort, self._cells, self._characters, self._merges = effort, 0, 0, 0

    def count(self, characters: int, cells: int = 1) -> None:
        self._effort.values += 1
        self._cells, self._characters = self._cells + cells, self._characters + cells * characters
        _check(self._cells, MAX_BOOK_CELLS, self._characters, MAX_BOOK_TEXT_BYTES)

    def count_merge(self) -> None:
        self._merges += 1
        if self._merges > MAX_MERGED_RANGES:
            raise over_limit(f"{MAX_MERGED_RANGES:,} merged ranges")


def over_limit(what: str) -> ContentError:
    return ContentError(f"The workbook is over the limit of {what}", remedy="Split it, or save the table as CSV.")


def damaged(detail: str) -> ContentError:
    return ContentError(f"The workbook is damaged: {detail}", remedy="Open it and save it again, or ask for a new one.")


def not_a_workbook(what: str) -> ContentError:
    return ContentError(f"The file is {what}, not a workbook", remedy="Save the table as xlsx or CSV.")


def protected() -> ContentError:
    return ContentError("The workbook is protected by a password", remedy="Save it without the password.")


def check_size(cells: int, text_bytes: int) -> None:
    _check(cells, MAX_FILLED_CELLS, text_bytes, MAX_TEXT_BYTES)


def _check(cells: int, most_cells: int, text_bytes: int, most_bytes: int) -> None:
    if cells > most_cells:
        raise over_limit(f"{most_cells:,} filled cells")
    if text_bytes > most_bytes:
        raise over_limit(f"{most_bytes // MIB:,} MiB of text")
