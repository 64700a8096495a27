"""Reads a file's members in order. Small neighbours are joined, where each gets the report that it would by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from ingest.archives import Member
from ingest.errors import ContentError
from ingest.formats.inputs import StartOver
from ingest.formats.limits import MIB
from ingest.reading.columns.converter import Converter
from ingest.reading.joining import JoinedRows, JoinedText, join, likeness, may_join
from ingest.reading.members import read_member
from ingest.reading.passes import FilePass
from ingest.reading.report import PartReport, blaming
from ingest.schema.text_cells import TextCells

SMALL_BYTES = MIB // 4
_GROUP_BYTES = 2 * MIB
_FEWEST = 3  # that are worth joining
_GROUP_SIZES = 16, 1024  # after a group that could not be joined, and at most


class _Held(NamedTuple):
    name: str
    content: bytes


def read_members(file_pass: FilePass, members: Iterable[Member]) -> None:
    reader = _GroupReader(file_pass)
    for one in _grouped(members, reader) if may_join(file_pass.converter.columns.settings) else members:
        if isinstance(one, Member):
            reader.read_alone(one)
        else:
            reader.read(one)


def _grouped(members: Iterable[Member], reader: _GroupReader) -> Iterator[Member | list[_Held]]:
    """The first of each likeness comes by itself, and so brings the columns."""
    group, size, last = list[_Held](), 0, None
    try:
        for member in members:
            with blaming(member.name):
                content = member.content(SMALL_BYTES) if member.name else None
            own = content and likeness(member.name, content)
            if group and (own != last or size >= _GROUP_BYTES or len(group) >= reader.most_members):
                yield group
                group, size = [], 0
            if content and own and own == last:
                group.append(_Held(member.name, content))
                size += len(content)
            else:
                yield member
            last = own
    except ContentError:
        yield group  # whose own faults come first
        raise
    yield group


class _GroupReader:
    def __init__(self, file_pass: FilePass) -> None:
        self._pass, self._converter = file_pass, file_pass.converter
        self.most_members, self._misses, self._passed_over = _GROUP_SIZES[0], 0, 0

    def read_alone(self, member: Member) -> None:
        with blaming(member.name):
            read_member(self._pass, member)

    def read(self, group: list[_Held]) -> None:
        are_plain = [False] * len(group)
        if len(group) >= _FEWEST and self._is_worth_a_trial():
            are_plain = self._read_joined(group)
            self._misses = 0 if any(are_plain) else self._misses + 1
            self.most_members = _GROUP_SIZES[0] if self._misses else min(2 * self.most_members, _GROUP_SIZES[1])
        if all(are_plain):
            return
        for is_plain, pairs in groupby(zip(are_plain, group, strict=True), lambda pair: pair[0]):
            run = [held for _, held in pairs]
            if not (is_plain and len(run) >= _FEWEST and all(self._read_joined(run))):
                for held in run:
                    self.read_alone(Member.of(*held))

    def _is_worth_a_trial(self) -> bool:
        """After a member of delimited text, and ever more seldom while trials fail."""
        self._passed_over += 1
        last = self._pass.reports[-1:]
        if self._passed_over <= self._misses or not last or "parse.delimiter" not in last[0].detected:
            return False
        self._passed_over = 0
        return True

    def _read_joined(self, group: list[_Held]) -> list[bool]:
        """Which members are plain. They have been read only if all are."""
        text, converter = join([held.content for held in group]), self._converter
        # A trial finds the cells, and leaves the file's own converter as it is.
        trial = Converter(converter.columns, JoinedRows(), converter.memory, converter.kin)
        trial.latest, trial.written = converter.latest, []
        trial_pass = FilePass(group[0].name, trial, len(text.data) + 1, {})
        try:
            read_member(trial_pass, Member.of("", text.data))
        except (ContentError, StartOver):
            return [False] * len(group)
        report, found = trial_pass.reports[0], converter.findings
        is_known = trial.findings.names.keys() <= found.names.keys()
        is_known &= trial.findings.point_by_default >= found.point_by_default
        if trial_pass.is_void or report.notices or report.skipped or not is_known:
            return [False] * len(group)
        are_plain = text.plain_pieces(report.part(), trial)
        return are_plain if not all(are_plain) or self._take(group, text, trial, report) else [False] * len(group)

    def _take(self, group: list[_Held], text: JoinedText, trial: Converter, whole: PartReport) -> bool:
        """False if a value does not fit the file's columns, as it needs the line in its own member."""
        converter, first = self._converter, len(self._pass.reports)
        reports = [self._pass.open(held.name) for held in group]
        owners = pa.array(np.arange(len(group), dtype=np.int32).repeat(text.counts))
        origins = pa.DictionaryArray.from_arrays(owners, pa.array([report.origin for report in reports], pa.string()))
        converter.observe(trial.findings.evidence)
        blocks = []
        for cells in trial.written or ():
            size = len(cast(TextCells, next(iter(cells.values()))).values)
            blocks.append(converter.convert(cells, size, origins[:size]))
            origins = origins[size:]
        if any(block and block.misfits for block in blocks):
            del self._pass.reports[first:]
            return False
        for block in blocks:
            converter.write(block, whole, lambda row: (0, ""))
        for report, count in zip(reports, text.counts, strict=True):
            report.written, report.detected = count, whole.detected
        return True
