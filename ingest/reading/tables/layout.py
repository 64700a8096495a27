"""Finds a table's names and width among its first rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise

from msgspec import Struct, field

from ingest.core.notices import Notice
from ingest.core.settings import ParseSettings
from ingest.errors import ContentError
from ingest.formats.grids import FIGURE, Row, TableShape
from ingest.reading.tables.header import is_header_row, is_units
from ingest.reading.tables.preamble import table_start
from ingest.reading.tables.roles import VOTING_ROWS, ColumnRoles, typed_columns
from ingest.reading.tables.words import Word, ends_in_colon, is_rule, totals_word
from ingest.schema import evidence as kind
from ingest.schema.model import column_key
from ingest.schema.spelling import kinds_of


class Layout(Struct, dict=True):
    names: list[str]  # as written; blank where there is none
    body: list[Row]  # the sample's rows below the header
    skipped: list[tuple[Row, str]] = field(default_factory=list)
    headers: list[Row] = field(default_factory=list)  # every row of the header, units included
    notices: list[Notice] = field(default_factory=list)
    fields: int = 0  # that a row has to have
    row_fields: tuple[int, ...] = ()  # the numbers that will do, the usual one first
    null_values: Collection[str] = ()

    @property
    def top(self) -> int:
        return (self.headers or self.body)[0].line

    @property
    def shape(self) -> TableShape:
        after = max((row.line for row in (*self.headers, *(row for row, _ in self.skipped))), default=0)
        return TableShape(self.headers, self.top, after, len(self.names), self.row_fields, self.roles.typed)

    @property
    def named_width(self) -> int:
        return max((place for place, name in enumerate(self.names, 1) if name.strip()), default=len(self.names))

    def is_header(self, row: Row) -> bool:
        return any(row.keys == header.keys for header in self.headers) and kind.TEXT in row.kinds

    @cached_property
    def opening(self) -> list[Row]:
        """The first rows, up to the first gap below one that fills several cells."""
        for place, row in enumerate(self.body[:VOTING_ROWS]):
            if place and row.gap and any(other.filled > 1 or len(self.names) == 1 for other in self.body[:place]):
                return self.body[:place]
        return self.body[:VOTING_ROWS]

    @cached_property
    def is_double_spaced(self) -> bool:
        return len(self.body) > 1 and all(row.gap for row in self.body[bool(not self.headers) : 4])

    @cached_property
    def roles(self) -> ColumnRoles:
        rows = self.body[:VOTING_ROWS] if self.is_double_spaced else self.opening
        return ColumnRoles(self.names, [row for row in rows if not self.is_header(row)], self.null_values)


def find_layout(rows: list[Row], parse: ParseSettings, *, has_widths: bool) -> Layout:
    """`rows` are the first that are not empty. In a workbook, they have no width of their own."""
    start = table_start(rows, has_widths=has_widths) if parse.row_offset is None else 0
    if parse.header is False and parse.row_offset is None:
        start = next(
            (
                place
                for place, row in enumerate(rows[:start])
                if row.filled > 1
                and not ends_in_colon(row.first_cell)
                and len(row.cells) == len(rows[start].cells)
                and has_widths
            ),
            start,
        )
    if is_header_row(rows[start], rows[start + 1 :]) if parse.header is None else parse.header:
        layout = _around_header(rows, start)
    else:
        width = _usual_width(rows[start:]) or len(rows[start].cells)
        layout = Layout([""] * width, rows[start:], [(row, "title") for row in rows[:start]])
        if parse.header is None and not parse.column_names:
            text = f"Line {rows[start].line} is typed like the rows below it, so the file was read as having no header."
            layout.notices.append(Notice("no_header", f"{text} parse.header and parse.column_names settle it."))
    if parse.column_names:
        _rename(layout, list(parse.column_names), has_widths)
    layout.fields, layout.null_values = len(layout.names), parse.null_values
    layout.row_fields = _fit_fields(layout, parse) if has_widths else (layout.fields,)
    return layout


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of fields above one, or 0."""
    common = Counter(len(row.cells) for row in rows[:VOTING_ROWS] if len(row.cells) > 1).most_common(1)
    return common[0][0] if common else 0


def _rename(layout: Layout, given: list[str], has_widths: bool) -> None:
    written = layout.named_width if "".join(layout.names).strip() else 0
    if layout.headers and not written <= len(given) <= len(layout.names):
        problem = f"parse.column_names has {len(given)} names, but the header has {written}"
        raise ContentError(problem, line=layout.headers[0].line, remedy="Give one name for each column.")
    layout.names, layout.notices = given + ([] if has_widths else [""] * (len(layout.names) - len(given))), []


def _fit_fields(layout: Layout, parse: ParseSettings) -> tuple[int, ...]:
    """Allows for rows that all differ from the header in the same way."""
    written = len(layout.names)
    rows = [row for row in layout.opening if len(row.cells) > 1 and not ends_in_colon(row.first_cell)]
    rows = [row for row in rows if totals_word(row.first_cell) < Word.BARE]
    usual = _usual_width(rows) or written
    is_even = all(len(row.cells) == usual for row in rows) and bool(layout.headers)
    if usual < written and not "".join(layout.names[usual:]).strip() and layout.headers:
        del layout.names[usual:]
        layout.fields = usual
    elif usual < written and is_even and parse.short_rows == "bad" and not rows[0].is_cut:
        layout.fields = usual
        return (usual,)
    elif usual == written + 1 and is_even and not parse.column_names and _has_row_names(layout.headers[-1], rows):
        layout.names.insert(0, "")
        layout.fields = usual
        return (usual,)
    elif usual != written + 1 or rows[0].cells[-1].strip():
        usual = written
    return usual, written


def _has_row_names(header: Row, rows: list[Row]) -> bool:
    """As R writes a table: names and texts in quotes, so that only a number's comma could have made the extra field."""
    if not all(header.quoted) or not all(row.quoted[0] for row in rows) or not any(row.cells[-1] for row in rows):
        return False
    bare = [[None if quoted else cell for cell, quoted in zip(row.cells, row.quoted, strict=True)] for row in rows]
    if any(cell and kinds_of(cell) == kind.TEXT for cells in bare for cell in cells):
        return False
    is_numbered = [row.cells[0] for row in rows] == [str(number + 1) for number in range(len(rows))]
    is_by_commas = '","' in header.text or len(header.cells) == 1
    has_points = any(kinds_of(cell) & kind.POINT for cells in bare for cell in cells if cell)
    joined = ([kinds_of(f"{left},{right}") for left, right in pairwise(cells) if left and right] for cells in bare)
    could_be_split = all(
        any(one & kind.NUMBER and not (has_points and one & kind.COMMA) for one in row) for row in joined
    )
    return is_numbered or not (is_by_commas and could_be_split)


def _around_header(rows: list[Row], place: int) -> Layout:
    header = rows[place]
    if header.fault:
        raise ContentError(
            header.fault.problem,
            line=header.line,
            remedy=f"{header.fault.remedy} If the line is a title, set parse.row_offset.",
        )
    layout = Layout(list(header.cells), rows[place + 1 :], [(row, "title") for row in rows[:place]], [header])
    above = rows[place - 1] if place and not header.gap else None
    if (
        above
        and above.filled > 1
        and len(above.cells) == len(header.cells)
        and _needs_groups(header.cells, above.cells)
    ):
        layout.names, layout.headers = _joined(above.cells, header.cells), [above, header]
        layout.skipped.pop()
    if layout.body and is_rule(layout.body[0].cells):
        layout.skipped.append((layout.body[0], "rule"))
        layout.headers.append(layout.body.pop(0))
    for _ in range(2):
        if not _extend_header(layout):
            break
    _skip_details(layout)
    return layout


def _extend_header(layout: Layout) -> bool:
    """Take in the row below the header, if it holds units or the names within groups."""
    if len(layout.body) < 2 or layout.body[0].has_figures or len(layout.body[0].cells) > len(layout.names) + 1:
        return False
    row, typed = layout.body[0], typed_columns(layout.body[1:])
    if layout.is_header(row):
        return False
    heads_all = bool(typed) and all(
        place >= len(row.cells) or row.kinds[place] & (kind.TEXT | kind.BLANK) for place in typed
    )
    unnamed = [place for place in typed if place < len(layout.names) and not layout.names[place].strip()]
    named = [column_key(name) for name in layout.names if name.strip()]
    is_dated = any(kinds & kind.MOMENT for below in layout.body[1:3] for kinds in below.kinds)
    if is_units(row, typed):
        layout.skipped.append((row, "units"))
    elif len(layout.headers) > 1 and row.filled == 1 and row.cells[0] and (0 in typed or not layout.names[0].strip()):
        layout.names[0] = row.cells[0]  # pandas gives the name of its index a row of its own
    elif is_dated and row.words_in(typed) == len(typed) > 1 and len(set(named)) == len(named) and not unnamed:
        layout.skipped.append((row, "second header"))
    elif heads_all and row.words_in(typed) > 1 and (row.words_in(unnamed) or len(set(named)) < len(named)):
        below = (row.cells + [""] * len(layout.names))[: len(layout.names)]
        is_enough = not _needs_groups(below, layout.names)
        layout.names = below if is_enough else _joined(layout.names, below)
    else:
        if heads_all and row.words_in(typed) > 1:
            text = (
                f"Line {row.line} was read as data, but could be part of the header. If it is, set parse.row_offset "
                "past it, parse.header to false and parse.column_names."
            )
            layout.notices.append(Notice("possible_header", text))
        return False
    layout.headers.append(layout.body.pop(0))
    return True


def _skip_details(layout: Layout) -> None:
    """A time series may be described between its header and its first date, as in `Unit,USD`."""
    count = next((place for place, row in enumerate(layout.body) if row.kinds[0] & FIGURE), 0)
    details = layout.body[:count]
    is_series = count > 2 and all(row.kinds[0] & kind.MOMENT for row in layout.body[count : count + 3])
    if is_series and sum(row.has_figures for row in details) * 3 <= count <= VOTING_ROWS:
        layout.skipped += [(row, "detail") for row in details]
        del layout.body[:count]


def _needs_groups(names: list[str], groups: list[str]) -> bool:
    keys = [column_key(name) for name in names if name.strip()]
    return len(set(keys)) < len(keys) or any(g.strip() and not n.strip() for n, g in zip(names, groups, strict=True))


def _joined(groups: list[str], names: list[str]) -> list[str]:
    """A name that repeats gets its group in front. A group's name reaches right, to the next one."""
    counts, joined, current = Counter(map(column_key, names)), [], ""
    for group, name in zip(map(str.strip, groups), map(str.strip, names), strict=True):
        current = group or current
        joined.append(f"{current} {name}".strip() if name and counts[column_key(name)] > 1 else name or group)
    return joined
