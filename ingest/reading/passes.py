"""One pass over a file, and what it keeps for the next."""

from __future__ import annotations

from msgspec import Struct, field

from ingest.core.settings import ParseSettings
from ingest.formats.decoding import EncodingHabit
from ingest.reading.columns.converter import Converter
from ingest.reading.report import PartReport, SkippedRows
from ingest.reading.tables.roles import TableFacts


class EarlierPasses(Struct):
    """What they have learnt about one member or sheet."""

    corrections: dict[str, str] = field(default_factory=dict)  # of the format's reader
    keys: list[str] = field(default_factory=list)  # of records, where a late one changes the names
    facts: TableFacts = field(default_factory=TableFacts)

    def after_start_over(self) -> EarlierPasses:
        return EarlierPasses(self.corrections, self.keys, self.facts)


class FilePass(Struct):
    name: str
    converter: Converter
    block_bytes: int
    earlier_passes: dict[str, EarlierPasses]
    skipped: SkippedRows = field(default_factory=SkippedRows)
    reports: list[PartReport] = field(default_factory=list)
    encoding: EncodingHabit = field(default_factory=EncodingHabit)
    has_parts: bool = False  # it is a delivery, whose members' names are whole paths
    is_void: bool = False  # a table's end has overturned a verdict, so nothing that was read counts

    @property
    def parse(self) -> ParseSettings:
        return self.converter.columns.settings.parse

    def open(self, *path: str) -> PartReport:
        """Start the report of a member, or of a sheet in it."""
        member = "/".join(filter(None, path))
        origin = member if self.has_parts else f"{self.name}/{member}" if member else self.name
        self.reports.append(PartReport(origin, member or None, self.skipped))
        return self.reports[-1]

    def earlier(self, member: str | None) -> EarlierPasses:
        return self.earlier_passes.setdefault(member or "", EarlierPasses())
