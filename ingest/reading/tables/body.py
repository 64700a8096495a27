"""Reads the rows below a header, and has those judged that may not be data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import TypeVar

import numpy as np

from ingest.core.notices import Notice
from ingest.errors import ContentError
from ingest.formats.grids import Row, RowBatch
from ingest.formats.records import BadRow
from ingest.reading.ordering import each_in_order
from ingest.reading.passes import FilePass
from ingest.reading.report import PartReport
from ingest.reading.tables.layout import Layout
from ingest.reading.tables.notes import NoteRules
from ingest.reading.tables.roles import TableFacts
from ingest.reading.tables.screening import RowScreen, ScreenedRows
from ingest.reading.tables.sums import Sums
from ingest.reading.tables.verdicts import RowJudge
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector
from ingest.schema.evidence import Evidence
from ingest.schema.model import column_key
from ingest.schema.text_cells import TextCells

T = TypeVar("T")
_JUDGED_AT_ONCE = 2, 2048  # at first and at most. A verdict can clear many suspects, and each takes memory.
_MOST_REVISIONS = 8


class BodyReader:
    def __init__(self, file_pass: FilePass, report: PartReport, layout: Layout, *, point_by_default: bool) -> None:
        self._pass, self._converter, self._parse = file_pass, file_pass.converter, file_pass.parse
        self._report, self._layout, self._point_by_default = report, layout, point_by_default
        self._names = self._converter.columns.name(layout.names)
        self._keys = [column_key(name) for name in self._names]
        self._hints = [self._converter.hints(key, "all") for key in self._keys]
        self._earlier = file_pass.earlier(report.member)
        self._facts = deepcopy(self._earlier.facts)
        notes = NoteRules(layout, pads=self._parse.short_rows == "pad")
        declared = {place for place, hints in enumerate(self._hints) if not hints.is_open}
        self._judge = RowJudge(layout, self._parse, notes, self._facts, declared)
        self._screen = RowScreen(layout, self._hints, self._parse, notes, self._judge.watched)
        self._held: list[Row] = []
        self._blanks = 0
        self._has_rows = False

    def read(self, blocks: Iterable[T], parse: Callable[[T], RowBatch]) -> None:
        for row, reason in self._layout.skipped:
            self._report.skip(row.line, row.text, reason, row.cells)
        each_in_order(blocks, lambda block: self._work(parse(block)), self._take)
        for rows in self._judge.closing_runs(self._held):
            self._release(rows)
        if facts := self._judge.revised_facts():
            self._read_again(facts)
        elif self._has_rows:
            self._add_notices()

    def _read_again(self, facts: TableFacts) -> None:
        facts.revisions = self._earlier.facts.revisions + 1
        if facts.revisions > _MOST_REVISIONS:
            remedy = "If there are none, set parse.footer_rows = 0. Otherwise have them left out of the file."
            raise ContentError("the totals cannot be told from the data", remedy=remedy)
        self._earlier.facts, self._pass.is_void = facts, True

    def _work(self, batch: RowBatch) -> ScreenedRows:
        screened = self._screen.screen(batch)
        for cells in screened.cells:
            cells.evidence()
        if self._has_rows:
            size = len(screened.cells[0].values)
            screened.converted = self._converter.convert(self._by_key(screened.cells), size, self._report.origin)
        return screened

    def _by_key(self, cells: list[TextCells]) -> dict[str, TextCells]:
        return dict(zip(self._keys, cells, strict=True))

    def _evidence(self, cells: list[TextCells]) -> dict[str, Evidence]:
        is_dropped = self._converter.columns.is_dropped
        return {key: column.evidence() for key, column in self._by_key(cells).items() if not is_dropped(key)}

    def _take(self, screened: ScreenedRows) -> None:
        """Rows at a block's end wait until it is known whether they close the file."""
        if len(screened.rows):
            screened.gaps[0] += self._blanks
            self._release(self._held)
            self._held = []
            self._settle(screened)
        elif screened.tail:
            screened.tail[0].gap += self._blanks
        self._blanks = screened.trailing + (0 if len(screened.rows) or screened.tail else self._blanks)
        self._held += screened.tail
        excess = max(len(self._held) - self._screen.tail_rows, 0)
        self._release(self._held[:excess])
        del self._held[:excess]

    def _release(self, rows: list[Row]) -> None:
        if rows:
            self._settle(self._screen.screen(RowBatch.of(rows, len(self._keys))))

    def _settle(self, screened: ScreenedRows) -> None:
        plain = screened.cells
        self._facts.worded |= {place for place in self._layout.roles.typed if plain[place].evidence().kinds & kind.TEXT}
        is_data, bad = self._judge_rows(screened)
        rows, converted = screened.rows[is_data], screened.converted
        if (is_data == screened.marked).any():
            plain, converted = self._screen.cells(screened.batch, rows), None
        if len(rows):
            self._introduce()
            self._converter.observe(self._evidence(plain))
            converted = converted or self._converter.convert(self._by_key(plain), len(rows), self._report.origin)
        self._converter.write(converted, self._report, lambda row: screened.batch.locate(int(rows[row])), bad)

    def _judge_rows(self, screened: ScreenedRows) -> tuple[Vector, list[BadRow]]:
        """Which rows are data, and the bad ones. The others are skipped."""
        is_data, bad, size = np.ones(len(screened.rows), bool), list[BadRow](), len(screened.rows)
        done, count = 0, _JUDGED_AT_ONCE[0]
        while done < size:
            places = screened.suspects(self._judge.watched(), self._judge.names(), done)[:count].tolist()
            cuts = [done, *(cut for place in places for cut in (place, place + 1))] if places else [done, size]
            sums = [screened.sums] if screened.sums else Sums.between(screened.figures, cuts)
            if not places:
                self._judge.meet_data(sums[0])
            rows = screened.batch.take(screened.rows[places].tolist())
            for place, row, above, own in zip(places, rows, sums[::2], sums[1::2], strict=False):
                row.gap = int(screened.gaps[place])
                self._judge.meet_data(above)
                verdict = self._judge.verdict(row, own, is_marked=bool(screened.marked[place]))
                is_data[place] = verdict is None
                if isinstance(verdict, str):
                    self._report.skip(row.line, row.text, verdict, row.cells)
                elif verdict:
                    bad.append(BadRow(row.line, row.text, verdict))
            done, count = cuts[-1], min(count * 4, _JUDGED_AT_ONCE[1])
        return is_data, bad

    def _introduce(self) -> None:
        if not self._has_rows:
            self._converter.columns.check_present(self._names)
            unnamed = [
                name for name, written in zip(self._names, self._layout.names, strict=True) if not written.strip()
            ]
            self._converter.introduce(self._names, unnamed, point_by_default=self._point_by_default)
            self._has_rows = True

    def _add_notices(self) -> None:
        for notice in (*self._layout.notices, *self._judge.notices()):
            self._report.notice(notice)
        plan = self._converter.latest
        for place in sorted(self._facts.worded):
            target = plan.targets.get(self._keys[place]) if plan and self._parse.types == "auto" else None
            known = self._hints[place].known
            if target and not target.declared and target.column.type == "text" and (not known or known.unsettled):
                text = (
                    f"Column {self._names[place]!r} is text, because some of its values are not numbers or dates. "
                    "To find them, set its type; if they mean null, add them to parse.null_values."
                )
                self._report.notice(Notice("text_among_figures", text))
