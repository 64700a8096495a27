"""Random histories of an upsert table that expires and erases rows, against a model that keeps every row.

`INGEST_EXAMPLES` sets the number of seeds.
"""

import datetime as dt
import os
import random
from typing import NamedTuple

import pytest

from ingest.streams.changing.converting import convert
from ingest.streams.changing.erasing import erase
from tests.faults.delta_world import maintain_table
from tests.support import delta
from tests.support.privacy import HASH_KEY, holding
from tests.support.upsert import BY_DAY, name

DAY, KEPT_DAYS = 24 * 3600, 6
KEYS, OWNERS = range(1001, 1006), [f"owner-{letter}@example.com" for letter in "abcdef"]


class Row(NamedTuple):
    id: float
    part: str
    day: dt.date
    who: str
    at: int | None
    op: str
    v: int  # tells rows apart


class History:
    def __init__(self, new_world, seed):
        self.random, self.files, self.rows_made = random.Random(seed), {}, 0
        self.erased, self.is_ordered, self.has_parts = set(), seed % 2, seed % 3 == 0
        # Keys that expire before there is a `hash_key` cannot be hashed, nor can those that files spell in two ways.
        self.may_hash = seed % 4 < 2
        settings = BY_DAY | {"destination.history_days": 0} | (HASH_KEY if self.may_hash else {})
        settings |= {"destination.order_by": "at", "columns.at.type": "integer"} if self.is_ordered else {}
        self.world = new_world(settings | ({"primary_key": ["part", "id"]} if self.has_parts else {}))
        self.world.clock.advance(-self.world.clock() % DAY + 1)  # so that no step passes midnight
        self.load()

    @property
    def today(self):
        return dt.datetime.fromtimestamp(self.world.lake.now(), dt.UTC).date()

    def expected(self):
        rows = [row for _, file in sorted(self.files.items()) for row in file]
        rows.sort(key=lambda row: self.is_ordered and (-1 if row.at is None else row.at))
        winners = {(row.id, self.has_parts and row.part): row for row in rows}.values()
        first = self.today - dt.timedelta(self.world.settings.get("destination.retention_days", 9999))
        kept = (row for row in winners if row.day >= first and self.erased.isdisjoint([row.id, row.who]))
        return sorted(row.v for row in kept if row.op == "U")

    def configure(self, settings):
        self.world.configure(self.world.settings | settings)

    def do(self, action):
        """Every other time, a first worker dies on the way."""
        if self.random.random() < 0.5:
            self.world.worker().crash_during(action, self.random.randint(1, 70))
            self.world.let_claims_lapse()
        action(self.world.worker())

    def row(self):
        choose, self.rows_made = self.random.choice, self.rows_made + 1
        key = choose(KEYS) + 0.5 * (not self.may_hash and self.random.random() < 0.03)
        day = self.today - dt.timedelta(self.random.randrange(2 * KEPT_DAYS - 3))
        key = key if key % 1 else int(key)
        return Row(key, choose("xy"), day, choose(OWNERS), choose([None, 8, 9, 10]), choose("UUUUD"), self.rows_made)

    def load(self):
        """A new, late or changed file."""
        file, rows = name(self.random.randint(1, 7)), [self.row() for _ in range(self.random.randint(1, 6))]
        lines = [Row._fields, *(["" if value is None else value for value in row] for row in rows)]
        self.world.put(file, "".join(",".join(map(str, line)) + "\n" for line in lines))
        self.files[file] = rows
        self.do(lambda worker: worker.run())

    def unload(self):
        if len(self.files) > 1:
            del self.files[file := self.random.choice(sorted(self.files))]
            self.world.source.delete(file)
            self.do(lambda worker: worker.unload(file))

    def reload(self):
        files = self.random.choice([(), [self.random.choice(sorted(self.files))]])
        self.do(lambda worker: worker.run(files, reload=True))

    def erase(self):
        column, value = self.random.choice([("id", self.random.choice(KEYS)), *(("who", who) for who in OWNERS)])
        self.configure(HASH_KEY)
        self.erased.add(value)
        self.do(lambda worker: erase(worker.stream, {column: [str(value)]}, patience=0))

    def expire(self):
        self.configure({"destination.retention_days": KEPT_DAYS})
        self.world.clock.advance(self.random.randint(0, 2) * DAY)
        self.do(maintain_table)

    def convert(self):
        change = {"columns.id.hash": True} if self.may_hash else {"columns.id.type": "float"}
        self.configure(self.random.choice([change, {"destination.lineage": self.random.random() < 0.5}]))
        self.do(lambda worker: convert(worker.stream, patience=0))


@pytest.mark.parametrize("seed", range(int(os.environ.get("INGEST_EXAMPLES", 8))))
def test_the_table_is_every_row_merged_less_the_expired_and_erased_winners(new_world, seed, monkeypatch):
    if seed % 5 == 2:
        monkeypatch.setattr("ingest.table.upsert.ranking.MEMORY_BYTES", 1)
    history, steps = History(new_world, seed), []
    for _ in range(25):
        steps += history.random.choices(
            ["load", "unload", "reload", "erase", "expire", "convert"], [10, 2, 2, 1.5, 3, 1]
        )
        getattr(history, steps[-1])()
        history.world.run()
        assert delta.values(history.world.lake, "v") == history.expected(), steps
    assert holding(history.world.lake, *(history.erased & set(OWNERS))) == []
