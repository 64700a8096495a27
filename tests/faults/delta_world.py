"""A world whose table is a Delta table, every kept version of which delta-rs reads whenever the folder is looked at."""

import csv
import io
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from ingest.service.maintaining import maintain
from ingest.streams.changing import maintenance
from ingest.table.delta import compaction, publisher
from ingest.table.ledger.records import DELETIONS, SET_ASIDE, SUPERSEDED, TOMBSTONES
from tests.faults.world import STAGING, World
from tests.support import delta

NAMING = ("destination.filename", "destination.keep_filename")


def hurry(monkeypatch):
    """Nearly every run compacts and vacuums, and every other version has a checkpoint."""
    monkeypatch.setattr(maintenance, "DUE_FILES", 2)
    monkeypatch.setattr(compaction, "WORTHWHILE_FILES", 2)
    monkeypatch.setattr(publisher, "CHECKPOINT_VERSIONS", 2)


def maintain_table(worker):
    return maintain([worker.stream])[0]


class DeltaWorld(World):
    """`is_whole` says whether some ids are the table after a whole load. `seen` has those of every version so far."""

    def __init__(self, clock, settings, place, history_days):
        self._history_days, self._uploads, self._read = history_days, set(), {}
        self.is_whole, self.seen = self._has_whole_files, set()
        super().__init__(clock, settings, place)

    def configure(self, settings):
        settings = {key: value for key, value in settings.items() if key not in NAMING}
        super().configure(settings | {"destination.format": "delta", "destination.history_days": self._history_days})

    def put(self, name, text):
        self._uploads.add(frozenset(row["id"] for row in csv.DictReader(io.StringIO(text))))
        return super().put(name, text)

    def _has_whole_files(self, ids):
        held = {str(number).removesuffix(".0") for number in ids}
        return len(held) == len(ids) and held == {one for file in self._uploads if file <= held for one in file}

    def _state(self):
        (stream := self.stream()).refresh()
        return stream.ledger.view()

    def versions(self):
        """The rows of each version that is kept."""
        with self._state() as state:
            oldest = state.delta.oldest
        commits, stored = delta.commits(self.lake), {entry.path for entry in self.lake.list("data/")}
        keys = {number: (number, oldest, repr(actions)) for number, actions in commits.items() if number >= oldest}
        assert list(keys) == list(range(oldest, oldest + len(keys)))
        if unread := [key for key in keys.values() if key not in self._read]:
            with delta.on_disk(self.lake) as folder:
                self._read |= {key: self._read_version(folder, key[0]) for key in unread}
        for number, key in keys.items():
            rows, paths = self._read[key]
            ids = tuple(sorted(rows["id"].to_pylist()))
            assert paths <= stored, f"Version {number} names a file that is gone."
            assert self.is_whole(ids), f"Version {number} has {ids}."
            self.seen.add(ids)
        return [self._read[key][0] for key in keys.values()]

    def _read_version(self, folder, number):
        table = DeltaTable(folder, version=number)
        paths = {Path(unquote(uri)).relative_to(folder.parent).as_posix() for uri in table.file_uris()}
        return table.to_pyarrow_table(engine="datafusion"), paths

    def outputs(self):
        """The latest version, by partition, since what its files are depends on when they were compacted."""
        partitions = {}
        for rows in self.versions()[-1:]:
            for row in sorted(rows.to_pylist(), key=lambda row: row["id"]):
                partition = row.pop("partition_day", None) or row.pop("partition_month", None)
                partitions.setdefault(f"{partition}/rows", []).append(row)
        return {partition: pa.Table.from_pylist(rows) for partition, rows in partitions.items()}

    def has_orphans(self):
        with self._state() as state:
            kinds = (*SET_ASIDE, SUPERSEDED, DELETIONS, TOMBSTONES)
            stored = {entry.path for kind in kinds for entry in self.lake.list(f"_ingest/data/{kind}/")}
            stored, known = {*stored, *delta.data_files(self.lake)}, {*state.outputs, *state.delta_files}
            assert stored >= known
            return stored != known or min(delta.commits(self.lake), default=0) < state.delta.oldest

    def assert_at_rest(self):
        """The latest version is the ledger's table, and maintenance leaves nothing of any worker."""
        if self.has_orphans():
            assert maintain_table(self.worker()).errors == []
            assert not self.has_orphans()
        with self._state() as state:
            assert (dict(state.claims), dict(state.intents), state.files.having("redo")) == ({}, {}, [])
            assert state.delta_files.having("pending") == []
        assert [*self.lake.list(STAGING), *self.lake.folders(STAGING)] == []
        published = [row for rows in self.outputs().values() for row in rows.to_pylist()]
        assert sorted(published, key=repr) == sorted(self.read().to_pylist(), key=repr)
