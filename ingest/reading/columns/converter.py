"""Types a file's blocks and hands them to the sink.

Blocks are converted under the plan that the first one suggests. When later evidence calls for another plan, the
attempt goes stale: the rest of the file only adds evidence, and then the file is read again under the final plan.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cache, partial

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ingest.errors import ContentError
from ingest.formats.inputs import Locate
from ingest.formats.limits import check_columns
from ingest.formats.records import BadRow
from ingest.reading.columns.bad_rows import error_for, reason_for
from ingest.reading.columns.required import MISSING_KEY, requiring
from ingest.reading.columns.rules import ColumnRules, Findings, TypePlan
from ingest.reading.discretion import Cleared
from ingest.reading.report import PartReport
from ingest.reading.sink import RowSink
from ingest.schema import evidence as kind
from ingest.schema.accounts import SetAside
from ingest.schema.arrow import arrow_schema
from ingest.schema.cells import ColumnCells, Converted, Fault, Hints, Infers, as_texts
from ingest.schema.evidence import NOTHING, Evidence, merge_fields
from ingest.schema.habits import recall, tag_of
from ingest.schema.model import Column, Habits, Memory, Schema, by_key, column_key
from ingest.schema.typed_cells import json_text


class ConvertedBlock(Struct):
    """A block after conversion."""

    prepared: object
    size: int
    misfits: list[tuple[int, str, Fault]]
    placeholders: dict[str, int]
    cells: Mapping[str, ColumnCells] | None
    cleared: Mapping[int, str]  # each misfit less its dropped columns, and with its hashes, if there are such


class Converter:
    def __init__(self, columns: ColumnRules, sink: RowSink, memory: Memory, kin: str) -> None:
        self.memory, self.kin = memory, kin
        self.written: list[Mapping[str, ColumnCells]] | None = None  # set to a list to have this pass's cells kept
        self.columns, self.known, self._known, self._sink = columns, columns.known, by_key(columns.known), sink
        self._rejects = columns.settings.parse.bad_rows == "reject"
        self._constants = {column_key(name): name for name in columns.constants}
        self.forget()

    def forget(self) -> None:
        """Drop all that the file has shown."""
        self.findings = Findings()
        self.latest: TypePlan | None = None
        self._is_planned = False
        self.start()
        self._is_hopeful = True

    def start(self) -> None:
        """Begin a pass over the file."""
        self.plan: TypePlan | None = None
        self.placeholders = Counter[str]()
        self._tables: list[set[str]] = []  # the keys of each member or sheet
        self.written = None if self.written is None else []
        self._is_stale = self._has_begun = self._has_misfits = self._is_hopeful = False
        self._failure: ContentError | None = None
        if self.latest:
            self._adopt(self.latest)

    def finish(self) -> bool:
        """End a pass. False if the file has to be read again."""
        if self._is_hopeful and self.plan and self.latest:
            self._is_stale |= not self.plan.serves(self.latest, self.findings.evidence)
        if self._is_stale:
            return False
        for keys in self._tables:
            self.columns.check_related(keys, self.known)
        if self.latest:
            self.columns.check_dated(self.latest)
            self.columns.check_expected(self.latest, self.known)
        if self._failure:
            raise self._failure
        self._begin()
        return True

    def hints(self, key: str, infers: Infers) -> Hints:
        planned = self.latest.targets.get(key) if self.latest else None
        return self.columns.hints(key, self._known.get(key), planned, infers)

    def introduce(
        self,
        names: Sequence[str],
        unnamed: Iterable[str] = (),
        *,
        point_by_default: bool = True,
        continues: bool = False,
    ) -> None:
        """Add a table's columns. Those in `unnamed` count only if they turn out to have values."""
        findings, optional = self.findings, set(unnamed)
        findings.point_by_default &= point_by_default
        self._is_planned = False
        self._tables.append(set(map(column_key, names)) | (self._tables.pop() if continues else set()))
        for name in (*names, *self._constants.values()):
            key = column_key(name)
            if not self.columns.is_dropped(key):
                if name in optional and key not in findings.names:
                    findings.unnamed.add(key)
                findings.names.setdefault(key, name)
        for key, name in self._constants.items():
            findings.evidence[key] = self._constant(name, 1, self.columns.constants[name]).evidence()

    def _constant(self, name: str, size: int, value: str | float | None) -> ColumnCells:
        return self.columns.constant(name, size, self.hints(column_key(name), "none"), value)

    def observe(self, found: Mapping[str, Evidence]) -> None:
        """Merge a block's evidence."""
        merged = merge_fields(self.findings.evidence, found)
        if self._is_planned and merged == self.findings.evidence:
            return
        check_columns(sum(evidence.places for evidence in merged.values()))
        self.findings.evidence = merged
        self._replan()

    def _replan(self) -> None:
        findings = self.findings
        self.latest, self._is_planned = self.columns.plan(self.known, findings, self.memory, self.kin), True
        hoped = _hoped_for(findings) if self._is_hopeful else None
        likely = self.columns.plan(self.known, hoped, self.memory, self.kin) if hoped else self.latest
        if self.plan is None and not self._has_begun and not self._is_stale:
            self._adopt(likely)
        elif self.plan is None or not self.plan.serves(likely, findings.evidence):
            self._is_stale = True

    def _adopt(self, plan: TypePlan) -> None:
        self.plan = plan
        self._begin()

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._sink.begin(self.plan.schema if self.plan else Schema(self.known))

    @property
    def is_writing(self) -> bool:
        return not self._is_stale and not self._failure

    def convert(
        self, cells: Mapping[str, ColumnCells], size: int, origin: str | pa.DictionaryArray
    ) -> ConvertedBlock | None:
        """Thread-safe. None if there is no plan to convert under."""
        plan = self.plan
        if plan is None or not self.is_writing or not size:
            return None
        fixed = {key: self._constant(name, size, self.columns.constants[name]) for key, name in self._constants.items()}
        given = {key: values for key, values in (*cells.items(), *fixed.items()) if key in plan.targets}
        parts = {key: values.convert(plan.targets[key]) for key, values in given.items()}
        for keyed in self.columns.primary_key:
            parts[keyed] = requiring(parts.get(keyed, Converted(pa.nulls(size))), fault=MISSING_KEY)
        for name, key in self.columns.required.items():
            path = () if key else plan.schema.path(name)
            if (key := path[0].key if path else key) in given:
                parts[key] = requiring(parts[key], path[1:])
            else:
                parts[key if key and not path else name] = requiring(Converted(pa.nulls(size)))
        schema = arrow_schema(plan.schema)
        nulls = cache(partial(pa.nulls, size))  # the columns that a block lacks share their memory
        arrays = [
            self.columns.stored(key, parts[key].values) if key in given else nulls(schema.field(place).type)
            for place, key in enumerate(by_key(plan.schema.columns))
        ]
        if not arrays:
            return None
        table, misfits = pa.Table.from_arrays(arrays, schema=schema), dict[int, tuple[int, str, Fault]]()
        for key, part in parts.items():
            if part.misfits is not None and part.explain:
                for row in np.flatnonzero(part.misfits)[: None if self._rejects else 1].tolist():
                    fault = part.explain(row)
                    if row not in misfits or fault.fails_file:
                        misfits[row] = (row, self.findings.names.get(key, key), fault)
        if misfits:
            table = table.filter(np.isin(np.arange(size), list(misfits), invert=True))
        is_wanted = len(table) and (not misfits or (self._rejects and isinstance(origin, str)))
        placeholders = {key: part.placeholders for key, part in parts.items() if part.placeholders}
        prepared = self._sink.prepare(table, origin) if is_wanted else None
        kept = None if self.written is None else cells
        is_withheld = self._rejects and misfits and self.columns.settings.withholds_values
        cleared = self._cleared(given, list(misfits)) if is_withheld else {}
        size = len(table) if is_wanted else 0
        return ConvertedBlock(prepared, size, list(misfits.values()), placeholders, kept, cleared)

    def _cleared(self, cells: Mapping[str, ColumnCells], rows: list[int]) -> dict[int, str]:
        texts = {
            name: self.columns.stored(key, as_texts(cells[key]).take(rows)).to_pylist()
            for key, name in list(self.findings.names.items())
            if key in cells
        }
        return {
            row: Cleared(json_text({name: own[place] for name, own in texts.items() if own[place] is not None}))
            for place, row in enumerate(rows)
        }

    def write(
        self, typed: ConvertedBlock | None, report: PartReport, locate: Locate, bad: Sequence[BadRow] = ()
    ) -> None:
        """Hand over a block. `bad` are its rows that are wrong whatever the types."""
        if bad and not self._rejects:
            raise error_for(bad[0], report, self.columns)
        if not self.is_writing:
            return
        rows = list(bad)
        for place, column, fault in typed.misfits if typed else ():
            line, text = locate(place)
            rows.append(BadRow(line, typed.cleared.get(place, text) if typed else text, fault, column))
        rows.sort(key=lambda row: row.line)
        if failed := next((row for row in rows if row.fault.fails_file or not self._rejects), None):
            # Not raised yet: a later block may change the plan, so that the value fits.
            self._failure = error_for(failed, report, self.columns)
            return
        if rows:
            self.set_aside([SetAside(report.origin, row.line, row.text, reason_for(row)) for row in rows])
            report.rejected += len(rows)
            self._has_misfits |= len(rows) > len(bad)
        if typed and typed.size:
            report.written += typed.size
            self.placeholders.update(typed.placeholders)
            self._sink.write(typed.prepared)
            if self.written is not None and typed.cells:
                self.written.append(typed.cells)

    def set_aside(self, rows: list[SetAside]) -> None:
        self._begin()
        self._sink.reject(rows)

    def merged_into(self, current: tuple[Column, ...], memory: Memory) -> TypePlan | None:
        """The plan against `current`, unless the rows that were written would have come out otherwise."""
        if self.latest is None:
            return TypePlan(Schema(current), {}, Habits())
        if current == self.known and recall(memory, tag_of(self.kin)) == recall(self.memory, tag_of(self.kin)):
            return self.latest
        if self._has_misfits:
            return None
        for keys in self._tables:
            self.columns.check_related(keys, current)
        later = self.columns.plan(current, self.findings, memory, self.kin)
        if self.columns.settings.checks.new_columns != "add" and not self.known and current:
            return None  # another file was the first load
        names = {column_key(column.name) for column in later.schema.columns}
        return later if len(names) == len(later.schema.columns) and self._leads_to(later, self.findings) else None

    def _leads_to(self, later: TypePlan, findings: Findings) -> bool:
        mine = self.latest.targets if self.latest else {}
        return all(
            mine[key].leads_to(target, findings.evidence.get(key, NOTHING)) for key, target in later.targets.items()
        )

    def folder_cells(self, folders: Mapping[str, str | None]) -> dict[str, pa.Scalar] | None:
        """What a file in these folders gets in their columns, by name. None if it could have come out otherwise."""
        cells = {column_key(name): self._constant(name, 1, folders[one]) for name, one in self.columns.folders.items()}
        found = {key: values.evidence() for key, values in cells.items()}
        part, plan = self.for_part(found, self.memory, self.kin), self.latest
        if not (part and part.latest and plan) or part.latest.schema != plan.schema:
            return None
        converted = {key: values.convert(plan.targets[key]) for key, values in cells.items() if key in plan.targets}
        is_odd = any(one.kinds & (kind.BY_HABIT | kind.MISSING) for one in found.values())
        if is_odd or any(
            one.misfits is not None
            or (one.values.null_count and key in (*self.columns.required.values(), *self.columns.primary_key))
            for key, one in converted.items()
        ):
            return None
        return {
            plan.targets[key].column.name: self.columns.stored(key, one.values)[0] for key, one in converted.items()
        }

    def for_part(self, found: Mapping[str, Evidence], memory: Memory, kin: str) -> Converter | None:
        """As if only the rows with this evidence had been read. None if they would have come out otherwise."""
        part = copy(self)
        part.findings = replace(self.findings, evidence={**self.findings.evidence, **found})
        part.memory, part.kin, part.written = memory, kin, None
        part.latest = self.columns.plan(self.known, part.findings, memory, kin)
        return part if self.latest and self.latest.serves(part.latest, part.findings.evidence) else None


def _hoped_for(findings: Findings) -> Findings | None:
    """The findings once a date has settled day and month the usual way, if none has yet.

    A sorted export gets there only on the 13th. Working on that hope saves a second pass, and never decides the
    result: the pass counts only if the file bears it out.
    """
    evidence = findings.evidence
    if any(found.kinds & (kind.DAY_FIRST | kind.MONTH_FIRST) for found in evidence.values()):
        return None
    hoped = {}
    for key, found in evidence.items():
        if found.kinds & (kind.EITHER_ORDER | kind.SAME_IN_BOTH):
            is_american = found.kinds & kind.SLASHED and findings.point_by_default
            hoped[key] = found._replace(kinds=found.kinds | (kind.MONTH_FIRST if is_american else kind.DAY_FIRST))
    return replace(findings, evidence=evidence | hoped) if hoped else None
