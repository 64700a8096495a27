"""Reads a member's records, block by block, into the table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ingest.formats.python_values import TooSparse
from ingest.formats.records import RecordBlock, RecordReader
from ingest.reading.columns.records import BlockProgress, RecordTable
from ingest.reading.columns.reshaping import SpellingNeeded, reshaped
from ingest.reading.ordering import each_in_order
from ingest.reading.passes import FilePass
from ingest.reading.report import PartReport


def read_records(file_pass: FilePass, report: PartReport, reader: RecordReader[Any], offset: int) -> None:
    table = RecordTable(file_pass.converter, report, file_pass.earlier(report.member), reader.infers)

    def as_written(block: Any) -> RecordBlock:
        return reshaped(reader.parse_as_written(block), file_pass.converter.columns)

    def work(block: Any) -> tuple[Any, BlockProgress | None]:
        try:
            with suppress(SpellingNeeded):
                records = reshaped(reader.parse(block), file_pass.converter.columns)
                if not (table.names and table.needs_spelling(records)):
                    return block, table.work(records)
            return block, table.work(as_written(block))
        except TooSparse:
            return block, None

    def take(worked: tuple[Any, BlockProgress | None]) -> None:
        block, progress = worked
        try:
            if progress is None:
                raise TooSparse
            if progress.block.is_respelt and progress.typed is None:
                table.observe(progress)
                if table.needs_spelling(progress.block):
                    progress = BlockProgress(as_written(block))
            table.take(progress)
            reader.learn(progress.block)
        except TooSparse:
            if (half := len(block) // 2) == 0:
                raise
            take(work(block[:half]))
            take(work(block[half:]))

    def blocks() -> Iterator[Any]:
        above = 0
        for block in reader.blocks():
            for skipped in reader.outside():
                report.skip(*skipped)
            if count := min(max(offset - above, 0), len(block)):
                _skip_records(report, reader.parse_as_written(block[:count]), table.count)
                table.count, above = table.count + count, above + count
            if not count or len(block) > count:
                yield block[count:] if count else block

    each_in_order(blocks(), work, take)
    if table.count > report.skipped:
        table.finish()


def _skip_records(report: PartReport, records: RecordBlock, before: int) -> None:
    locate = records.locate or (lambda row: (before + row + 1, records.text_of(row)))
    for line, text in sorted([*map(locate, range(records.size)), *(row[:2] for row in records.bad), *records.empty]):
        report.skip(line, text, "above parse.row_offset")
