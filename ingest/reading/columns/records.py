"""Names and types blocks of records, whose columns may change from block to block."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from ingest.core.notices import Notice
from ingest.errors import ContentError
from ingest.formats.inputs import StartOver
from ingest.formats.limits import MAX_CELLS_A_VALUE, MAX_SPARSE_KEYS
from ingest.formats.python_values import SparseValues
from ingest.formats.records import RecordBlock, floats_in
from ingest.reading.columns.converter import ConvertedBlock, Converter
from ingest.reading.columns.reshaping import SpellingNeeded
from ingest.reading.passes import EarlierPasses
from ingest.reading.report import PartReport
from ingest.schema.cells import ColumnCells, Infers
from ingest.schema.evidence import Evidence
from ingest.schema.model import Column, column_key
from ingest.schema.resolve import Target

_MOST_SPARSE_CELLS = 150_000_000
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?\Z")


class BlockProgress(Struct):
    """How far a block has got."""

    block: RecordBlock
    cells: dict[str, ColumnCells] | None = None
    evidence: dict[str, Evidence] = field(default_factory=dict)
    typed: ConvertedBlock | None = None


class RecordTable:
    def __init__(
        self, converter: Converter, report: PartReport, earlier: EarlierPasses, infers: Infers = "none"
    ) -> None:
        self._converter, self.report, self._earlier, self._infers = converter, report, earlier, infers
        self.names: dict[str, str] = {}  # the file's to the stream's
        self.count = 0  # of the records so far
        self._values = 0  # in them, if only rare keys are taken to be absent anywhere
        self._null_numbers = [float(one) for one in converter.columns.settings.parse.null_values if _NUMBER.match(one)]

    def work(self, block: RecordBlock) -> BlockProgress:
        """Thread-safe. A block with new columns is left to `take`. Raises SpellingNeeded."""
        respelt = (raw.values for raw in block.columns.values() if raw.is_respelt)
        if self._null_numbers and any(map(self._may_be_null, respelt)):
            raise SpellingNeeded
        progress, names = BlockProgress(block), self.names
        if block.size and names and block.columns.keys() <= names.keys():
            self._examine(progress)
            self._convert(progress)
        return progress

    def _may_be_null(self, values: pa.Array) -> bool:
        """`parse.null_values` go by the spelling, and `-999.0` is not `-999`."""
        return any(np.isin(leaf.to_numpy(zero_copy_only=False), self._null_numbers).any() for leaf in floats_in(values))

    def _examine(self, progress: BlockProgress) -> None:
        cells = {}
        for written, raw in progress.block.columns.items():
            key = column_key(self.names[written])
            if not self._converter.columns.is_dropped(key):
                cells[key] = raw.cells(raw.values, self._converter.hints(key, raw.infers or self._infers))
        progress.cells, progress.evidence = cells, {key: column.evidence() for key, column in cells.items()}

    def _convert(self, progress: BlockProgress) -> None:
        progress.typed = self._converter.convert(progress.cells or {}, progress.block.size, self.report.origin)

    def observe(self, progress: BlockProgress) -> None:
        if progress.block.size:
            self._introduce(progress.block.columns)
            if progress.cells is None:
                self._examine(progress)
            self._converter.observe(progress.evidence)

    def take(self, progress: BlockProgress) -> None:
        self.observe(progress)
        if progress.typed is None:
            self._convert(progress)
        block, first = progress.block, self.count + 1
        self.count += block.size + len(block.empty)
        self._check_density(block)
        for line, text in block.empty:
            self.report.skip(line, text, "no record in parse.payload", [""])
        locate = block.locate or (lambda row: (first + row, block.text_of(row)))
        self._converter.write(progress.typed, self.report, locate, block.bad)

    def _check_density(self, block: RecordBlock) -> None:
        """Outputs have a cell for every key in every row, which a small file must not make billions of."""
        columns = (raw.values for raw in block.columns.values())
        self._values += sum(len(one.rows) if isinstance(one, SparseValues) else block.size for one in columns)
        cells = self.count * len(self.names)
        if len(self.names) > MAX_SPARSE_KEYS and cells > max(_MOST_SPARSE_CELLS, self._values * MAX_CELLS_A_VALUE):
            raise ContentError(
                f"the records have more than {MAX_SPARSE_KEYS:,} different keys, and few each, so the keys are data",
                remedy='Send them as values, or in an object whose columns.NAME.type is "text".',
            )

    def needs_spelling(self, block: RecordBlock) -> bool:
        """Whether respelt numbers or nested values are to become text, which has to be as they were written."""
        plan, names = self._converter.plan, self.names
        if not block.is_respelt or not self._converter.is_writing:
            return False
        respelt = [
            (names[name], raw.values.type) for name, raw in block.columns.items() if raw.is_respelt and name in names
        ]
        return not plan or not all(_is_direct(parsed, plan.targets.get(column_key(name))) for name, parsed in respelt)

    def finish(self) -> None:
        """Unlike those of a typed format, these records may bring their keys one by one."""
        if self._infers == "none" or not self.count:
            return
        self._converter.columns.check_present(list(self.names.values()))
        plan, parse = self._converter.latest, self._converter.columns.settings.parse
        if not (self.names and plan and plan.schema.columns) and not self.report.written:
            self.report.skipped = max(self.report.skipped, self.count)
        if self.count == 1 and plan and not (parse.records or parse.payload):
            for path in _record_lists([target.column for target in plan.targets.values()])[:1]:
                self.report.notice(
                    Notice(
                        "one_record",
                        f'The file is one record. For a row from each of {path}, set parse.records to "{path}".',
                    )
                )

    def _introduce(self, written: Iterable[str]) -> None:
        if not (new := [name for name in written if name not in self.names]):
            return
        every = list(dict.fromkeys([*self._earlier.keys, *self.names, *new]))
        names = dict(zip(every, self._converter.columns.name(every, may_nest=True), strict=True))
        if any(names[name] != given for name, given in self.names.items()):
            # A late key has the better claim to a name that its look-alike was given.
            self._earlier.keys = every
            raise StartOver
        if self._infers == "none":
            self._converter.columns.check_present(list(names.values()))
        added = [names[name] for name in new]
        # A key that is null so far may yet hold an object, and then has no column of its own.
        rules = self._converter.columns
        optional = [name for name in added if column_key(name) not in rules.named] if rules.flattens else ()
        self._converter.introduce(added, optional, continues=bool(self.names))
        self.names = self.names | {name: names[name] for name in new}


def _is_direct(parsed: pa.DataType, target: Target | None) -> bool:
    if target is None:
        return True
    family = target.column.family
    if pa.types.is_struct(parsed):
        return family == "struct" and all(_is_direct(field.type, target.children.get(field.name)) for field in parsed)
    if pa.types.is_list(parsed):
        return family == "list" and _is_direct(parsed.value_type, target.children["item"])
    return parsed != pa.float64() or family == "float" or (target.declared and family != "text")


def _record_lists(columns: list[Column]) -> list[str]:
    paths = [column.spelling for column in columns if column.type.startswith("list<struct")]
    structs = [column for column in columns if column.family == "struct"]
    return paths + [f"{column.spelling}.{path}" for column in structs for path in _record_lists(list(column.fields))]
