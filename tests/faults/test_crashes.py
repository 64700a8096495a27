"""Kills or stalls a worker before and after each of its storage operations in turn.

`INGEST_EXHAUSTIVE=1` tries every step where the default takes a sample.
"""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from tests.support import places
from tests.support.streams import BY_DAY, DATED, days

EVERY_STEP = bool(os.environ.get("INGEST_EXHAUSTIVE"))
MOVING = {"source.after": "move", "source.move_to": "done"}
KEEPING_DELIVERIES = {"destination.mode": "replace_file"}
RESTATING = DATED | {"destination.mode": "replace_partition"}
CONCATENATING = {"source.concatenate": True, "destination.mode": "replace_file"}
TWO_FILES = {"a.csv": days((1, 1), (2, 2)), "b.csv": days((2, 3))}
TWO_REPORTS = {"ads_2026-03-02.csv": days((1, 1), (2, 2)), "ads_2026-03-03.csv": days((2, 3), (3, 4))}
NEW_A = {"a.csv": days((2, 20), (3, 30))}
MIXED = {"a.csv": "day,id,x\n2026-03-01,1,7\n", "b.csv": "day,id,x,y\n2026-03-02,2,2.5,b\n"}


@dataclass
class Scenario:
    settings: dict
    loaded: dict  # before the worker starts
    arriving: dict
    ids: list  # in the end
    action: Callable = lambda worker: worker.run()
    changed: dict = field(default_factory=dict)  # settings
    file_by_file: bool = False


def reload(worker):
    return worker.run(reload=True)


SCENARIOS = {
    "first load": Scenario({}, {}, TWO_FILES, [1, 2, 3]),
    "replace_file": Scenario({"destination.mode": "replace_file"}, TWO_FILES, NEW_A, [3, 20, 30]),
    "append": Scenario({"destination.mode": "append"}, TWO_FILES, NEW_A, [1, 2, 3, 20, 30]),
    "replace_partition": Scenario(RESTATING, TWO_REPORTS, {"ads_2026-03-04.csv": days((3, 5), (4, 6))}, [1, 3, 5, 6]),
    "in place": Scenario(
        {"destination.mode": "replace_file", "destination.keep_filename": True}, TWO_FILES, NEW_A, [3, 20, 30]
    ),
    "rejects": Scenario({"parse.bad_rows": "reject"}, {}, {"a.csv": days((1, 1)) + "x,y,z\n2026-03-01,2\n"}, [1, 2]),
    "concatenation": Scenario(CONCATENATING, TWO_FILES, NEW_A | {"c.csv": days((3, 4))}, [3, 4, 20, 30]),
    "schema rewrite": Scenario({}, TWO_FILES, {"c.csv": "day,id,note\n2026-03-01,4.5,hi\n"}, [1, 2, 3, 4.5]),
    "reload": Scenario({}, MIXED, {}, [1, 2], reload, file_by_file=True),
    "reload of restated days": Scenario(RESTATING, TWO_REPORTS, {}, [1, 3, 4], reload, file_by_file=True),
    "converting reload": Scenario(
        MOVING, MIXED, {}, [1, 2], reload, {"destination.partition_by": "month", "columns.x.type": "text"}, True
    ),
    "unload": Scenario({}, TWO_FILES, {}, [3], lambda worker: worker.unload("a.csv")),
    "unload from shared outputs": Scenario(CONCATENATING, TWO_FILES, {}, [3], lambda worker: worker.unload("a.csv")),
    "unload of a winner": Scenario(
        RESTATING | MOVING, TWO_REPORTS, {}, [1, 2], lambda worker: (worker.unload("ads_2026-03-03.csv"), worker.run())
    ),
    "move": Scenario(MOVING | KEEPING_DELIVERIES, TWO_FILES, NEW_A | {"c.csv": days((3, 4))}, [1, 2, 3, 4, 20, 30]),
    "delete": Scenario({"source.after": "delete"} | KEEPING_DELIVERIES, TWO_FILES, NEW_A, [1, 2, 3, 20, 30]),
}


def arrange(new_world, scenario, place):
    world = new_world(BY_DAY | scenario.settings, place)
    for name, text in scenario.loaded.items():
        world.put(name, text)
    world.run()
    for name, text in scenario.arriving.items():
        world.put(name, text)
    world.configure(world.settings | scenario.changed)
    return world


def rows_by_file(world):
    files = {}
    for row in world.read().to_pylist():
        # A column may widen on the way, from 7 to 7.0 or "7", and one that is new is null in old rows.
        cells = {name: str(value).removesuffix(".0") for name, value in row.items() if value is not None}
        files.setdefault(row["_source_file"], []).append(cells)
    return files


def outcome(world):
    """All that a user could compare. An output's id comes from its source's location, so it is left out."""
    outputs = [(path.rpartition("/")[0], repr(rows.to_pydict())) for path, rows in world.outputs().items()]
    return sorted(outputs), rows_by_file(world), world.sources(), world.sources("done")


def finish(world, scenario, had_begun):
    """A plain run must complete whatever was committed. A command that had changed nothing is given again."""
    world.let_claims_lapse()
    if not had_begun:
        scenario.action(world.worker())
    world.run()
    world.assert_at_rest()


def log_length(world):
    (stream := world.stream()).refresh()
    with stream.ledger.view() as state:
        return state.sequence


def undisturbed(new_world, scenario, place, monkeypatch):
    """Its outcome, the rows before and after it, and how many steps it takes."""
    if scenario.file_by_file:
        monkeypatch.setattr("ingest.streams.loading.planning.BATCH_BYTES", 1)
    world = arrange(new_world, scenario, place)
    old, worker = rows_by_file(world), world.worker()
    scenario.action(worker)
    world.assert_at_rest()
    assert world.ids() == scenario.ids
    return outcome(world), old, rows_by_file(world), len(worker.gate.steps)


def sweep(new_world, scenario, new_place, stride, monkeypatch, record_property, second_crash=False):
    expected, old, new, total = undisturbed(new_world, scenario, new_place(), monkeypatch)
    steps = range(stride // 2, total, stride)
    for step in steps:
        world = arrange(new_world, scenario, new_place())
        length, victim = log_length(world), world.worker()
        assert victim.crash_during(scenario.action, step)
        where = f"step {step}: {victim.gate.steps[-1]}"
        world.outputs()
        seen = rows_by_file(world)
        for name in {*old, *new, *seen}:
            assert seen.get(name) in (old.get(name), new.get(name)), where
        had_begun = seen != old or (scenario.action is reload and log_length(world) > length)
        if second_crash and had_begun:
            world.let_claims_lapse()
            world.worker().crash_during(lambda worker: worker.run(), 10 + step * 7 % 40)
            world.outputs()
        finish(world, scenario, had_begun)
        assert outcome(world) == expected, where
    record_property("crash_points", len(steps))


@pytest.mark.parametrize("name", SCENARIOS)
def test_on_blobs(new_world, name, monkeypatch, record_property):
    sweep(new_world, SCENARIOS[name], lambda: None, 1, monkeypatch, record_property)


@pytest.mark.parametrize("name", SCENARIOS if EVERY_STEP else ["in place", "schema rewrite", "unload", "move"])
def test_with_a_checkpoint_at_every_turn(new_world, name, tiny_ledger, monkeypatch, record_property):
    sweep(new_world, SCENARIOS[name], lambda: None, 1, monkeypatch, record_property)
    stall(new_world, SCENARIOS[name], monkeypatch, record_property)


@pytest.mark.parametrize("name", SCENARIOS if EVERY_STEP else ["replace_partition", "in place"])
def test_with_outputs_that_go_up_in_parts(new_world, name, monkeypatch, record_property):
    monkeypatch.setattr("ingest.table.blob_staging.LARGE_BYTES", 1)
    monkeypatch.setattr("ingest.table.blob_staging.PENDING_BYTES", 1)
    sweep(new_world, SCENARIOS[name], lambda: None, 1, monkeypatch, record_property)
    stall(new_world, SCENARIOS[name], monkeypatch, record_property)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_worker_that_stalls_until_another_has_taken_over(new_world, name, monkeypatch, record_property):
    stall(new_world, SCENARIOS[name], monkeypatch, record_property)


def stall(new_world, scenario, monkeypatch, record_property, first=0, stride=3):
    expected, _, _, total = undisturbed(new_world, scenario, None, monkeypatch)
    for step in (steps := range(total) if EVERY_STEP else range(first, total, stride)):
        world = arrange(new_world, scenario, None)
        stalled = world.worker().stall_during(scenario.action, step)
        world.let_claims_lapse()
        scenario.action(world.worker())
        stalled.wake()
        world.run()
        world.assert_at_rest()
        assert outcome(world) == expected, f"step {step}"
    record_property("stall_points", len(steps))


@pytest.mark.parametrize("name", SCENARIOS if EVERY_STEP else ["in place", "concatenation", "move"])
def test_the_worker_that_recovers_dies_too(new_world, name, monkeypatch, record_property):
    sweep(new_world, SCENARIOS[name], lambda: None, 1 if EVERY_STEP else 3, monkeypatch, record_property, True)


@pytest.mark.parametrize("name", SCENARIOS)
def test_on_local_folders(new_world, name, tmp_path, monkeypatch, record_property):
    numbers = itertools.count()

    def new_place():
        (folder := tmp_path / str(next(numbers))).mkdir()
        return places.local_place(folder)

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only the process dies here, not the machine
    sweep(new_world, SCENARIOS[name], new_place, 1, monkeypatch, record_property)


@pytest.mark.parametrize("name", SCENARIOS if EVERY_STEP else ["in place", "move"])
def test_on_azurite(new_world, name, azurite, monkeypatch, record_property):
    def new_place():
        place = places.azure_place(azurite)
        container = place.source["url"].removesuffix("/in")
        place.destination["url"] = f"{container}/lake"
        return place

    monkeypatch.setenv(places.CONNECTION, azurite.connection_string())
    sweep(new_world, SCENARIOS[name], new_place, 13, monkeypatch, record_property)
