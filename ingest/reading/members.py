"""Reads what a format yields for one member: finds the table in a grid, and takes records as they come."""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from ingest.archives import Member
from ingest.formats.count_lines import CountLine, CountLines
from ingest.formats.grids import GridReader
from ingest.formats.inputs import Input
from ingest.formats.records import RecordReader
from ingest.reading.passes import FilePass
from ingest.reading.report import COUNT_LINE, PartReport, blaming
from ingest.reading.tables.body import BodyReader
from ingest.reading.tables.layout import find_layout


def read_member(file_pass: FilePass, member: Member) -> None:
    if not member.head:
        file_pass.open(member.name)
        return
    corrections = file_pass.earlier(member.name).corrections
    given = Input(
        member.name or file_pass.name, member, file_pass.parse, file_pass.block_bytes, corrections, file_pass.encoding
    )
    if pattern := file_pass.converter.columns.settings.checks.row_count:
        given.count_lines = CountLines(pattern, file_pass.parse.footer_rows)
    for content in given.contents():
        report = file_pass.open(member.name, content.sheet)
        with blaming(report.member):
            if isinstance(content, GridReader):
                _read_grid(file_pass, report, content)
            elif isinstance(content, RecordReader):
                _read_records(file_pass, report, content)
        if given.count_lines:
            _note_counts(report, given.count_lines.taken())
        report.detected = content.detected
        report.notice_skipped_figures()
        for notice in content.notices:
            report.notice(notice)


def _note_counts(report: PartReport, lines: list[CountLine]) -> None:
    report.stated, report.counted = tuple(line.number for line in lines), report.written + report.rejected
    for line in lines:
        if line.is_removed:
            report.skip(line.line, line.text, COUNT_LINE)


def _read_grid(file_pass: FilePass, report: PartReport, grid: GridReader[Any]) -> None:
    for skipped in grid.above():
        report.skip(*skipped)
    if not (rows := grid.first_rows()):
        return
    layout = find_layout(rows, file_pass.parse, has_widths=grid.has_widths)
    if grid.drop_margin(top := layout.top):
        titles = [(row, reason) for row, reason in layout.skipped if row.line < top]
        layout = find_layout(grid.first_rows(), replace(file_pass.parse, row_offset=top - 1), has_widths=False)
        layout.skipped[:0] = titles
    if file_pass.parse.payload:
        from ingest.reading.payloads import PayloadReader
        from ingest.reading.record_blocks import read_records

        for row, reason in layout.skipped:
            report.skip(row.line, row.text, reason, row.cells)
        read_records(file_pass, report, PayloadReader.of_grid(grid, layout), 0)
        return
    BodyReader(file_pass, report, layout, point_by_default=grid.point_by_default).read(
        grid.blocks(layout.shape), grid.parse
    )


def _read_records(file_pass: FilePass, report: PartReport, reader: RecordReader[Any]) -> None:
    from ingest.reading.payloads import PayloadReader
    from ingest.reading.record_blocks import read_records

    reader = PayloadReader.of_records(reader) if file_pass.parse.payload else reader
    read_records(file_pass, report, reader, file_pass.parse.row_offset or 0)
