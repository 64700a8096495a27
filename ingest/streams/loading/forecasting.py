"""Works out what merging a rehearsed load would do to an upsert table, and rewrites nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

from ingest.streams.loading.rehearsal_staging import RehearsalStaging
from ingest.table.claims import Claim
from ingest.table.ledger.records import Output
from ingest.table.ledger.state import State
from ingest.table.table import Table
from ingest.table.upsert.merging import Merge
from ingest.table.upsert.moves import PLACES, Moves


class _RehearsedTable(Table):
    """A table, with the files that a rehearsal would add."""

    def __init__(self, table: Table, staging: RehearsalStaging, state: State) -> None:
        vars(self).update(vars(table))
        self._staging = staging
        self._added = {path: intent.staged for path, intent in state.intents_of("").items() if intent.digest}
        self._added |= {path: tuple(file.extents) for path, file in staging.files.items()}

    def fetch_small(self, path: str, output: Output) -> bytes | None:
        return None if path in self._added else super().fetch_small(path, output)

    def open_output(self, path: str, output: Output) -> BinaryIO:
        return self._staging.open(self._added[path]) if path in self._added else super().open_output(path, output)


class MergeForecast(Merge):
    """Of the table as a transaction has it. `decide` reads the keys, and so comes after that has been undone."""

    def __init__(self, table: Table, staging: RehearsalStaging, state: State) -> None:
        super().__init__(_RehearsedTable(table, staging, state), Claim(table), state)
        self._staging, self.moves = staging, Moves(list(self.outputs.values()), list(self._loads))

    def decide(self) -> None:
        self._decide(self._staging, self.moves)

    def rows_in_table(self) -> Iterator[tuple[str, Output, int]]:
        """Each output, with the number of its rows that readers would see."""
        for number, (path, output) in enumerate(self.outputs.items()):
            if self.moves.has_any(number):
                yield path, output, int((self.moves.places(number) == PLACES.index("")).sum())
            else:
                yield path, output, output.rows * output.is_in_table
