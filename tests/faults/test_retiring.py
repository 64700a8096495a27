"""A worker is killed, or stalls, while it expires or erases the winners of an upsert table."""

from itertools import count

import pytest

from ingest.streams.changing.converting import convert
from ingest.streams.changing.erasing import erase
from ingest.streams.changing.retention import expire
from ingest.table.upkeep import rewrite_outdated
from tests.faults.test_erasures import STRIDE
from tests.support import delta
from tests.support.upsert import name
from tests.table.upsert.test_retiring import ENDING, ENDING_FEED, KEEPING, owned

ENDS = {
    "expiry": (KEEPING, lambda worker: (worker.stream.refresh(), expire(worker.stream))),
    "erasure": ({}, lambda worker: erase(worker.stream, {"who": ["anna"]}, patience=0)),
}


def prepared(new_world, settings):
    made = new_world(ENDING)
    for file in ENDING_FEED.items():
        made.put(*file)
    made.run()
    made.configure(ENDING | settings)
    return made


def values(made):
    return {row["v"] for row in delta.rows(made.lake)}


@pytest.mark.parametrize("kind", ENDS)
def test_no_crash_brings_an_older_row_back(new_world, kind, monkeypatch):
    monkeypatch.setattr("ingest.streams.changing.erasure_sweep.LOADS_AT_ONCE", 1)
    monkeypatch.setattr("ingest.table.rewriting.BATCH_OUTPUTS", 1)
    settings, end = ENDS[kind]
    for step in count(1, STRIDE):
        made = prepared(new_world, settings)
        if not made.worker().crash_during(end, step):
            break
        made.let_claims_lapse()
        stream = made.worker().stream
        stream.refresh()
        assert rewrite_outdated(stream.table) == ([], False)
        assert {31, 40} <= values(made) <= {12, 31, 40, 51}
        end(made.worker())
        made.run()
        assert values(made) == {31, 40}
    assert step > 30


@pytest.mark.parametrize("kind", ENDS)
def test_loads_and_an_unload_meanwhile(new_world, kind):
    settings, end = ENDS[kind]
    for step in count(1, STRIDE // 2 + 1):
        made = prepared(new_world, settings)
        stalled = made.worker().stall_during(end, step)
        if stalled.is_over:
            break
        made.put(name(4), owned((4, "anna", 41), (2, "bob", 22)))
        made.put("c_2026-03-01.csv", owned((5, "bob", 50), (3, "bob", 29)))
        made.run()
        made.worker().unload(name(3))
        stalled.wake()
        made.run()
        assert values(made) == {22, 50}, step
    assert step > 20


def test_an_unload_beside_the_merge_that_met_its_tombstones(new_world):
    for step in count(1, STRIDE // 3 + 1):
        made = prepared(new_world, KEEPING)
        made.run()
        entry = made.put("c_2026-03-01.csv", owned((5, "bob", 50)))
        stalled = made.worker().stall_during(lambda worker, entry=entry: worker.event(entry), step)
        if stalled.is_over:
            break
        made.worker().unload(name(3))
        stalled.wake()
        made.run()
        assert values(made) == {40, 50}, step
    assert step > 20


def test_expiry_waits_for_a_conversion(new_world, monkeypatch):
    monkeypatch.setattr("ingest.table.rewriting.BATCH_OUTPUTS", 1)
    waits = 0
    for step in count(1, STRIDE):
        made = prepared(new_world, KEEPING | {"destination.partition_by": "month"})
        if not made.worker().crash_during(lambda worker: convert(worker.stream), step):
            break
        made.let_claims_lapse()
        (stream := made.worker().stream).refresh()
        with stream.ledger.view() as state:
            is_converting = state.facts.conversion
        if is_converting:
            waits += 1
            assert (expire(stream).rows, values(made)) == (0, {12, 31, 40, 51})
        convert(made.worker().stream)
        made.run()
        assert values(made) == {31, 40}
    assert waits > 2
