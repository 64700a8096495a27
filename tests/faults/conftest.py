import itertools
import os
import time
from concurrent.futures import Future

import pytest

from ingest.core.threads import io_pool
from ingest.service.queue.topology import POISON_QUEUE, WORK_QUEUE
from ingest.storage.queues import open_queue
from ingest.table.folder_staging import FolderStaging
from tests.faults.stores import gated
from tests.faults.world import World
from tests.support import places
from tests.support.ledgers import shrink_ledger


class Clock:
    """Wall-clock time that moves only when it is read or told to, so that a claim lapses without a wait."""

    def __init__(self):
        self._now = time.time()

    def __call__(self):
        self._now += 0.001
        return self._now

    def advance(self, seconds):
        self._now += seconds


def run_at_once(function, *arguments, **options):
    future = Future()
    try:
        future.set_result(function(*arguments, **options))
    except BaseException as error:
        future.set_exception(error)
    return future


def gate_of_staging(staging):
    if gate := getattr(staging.store, "gate", None):
        gate.stagings.add(staging)
    return gate


@pytest.fixture
def queue(place, azurite, monkeypatch):
    """The function app's work queue, empty, as is its poison queue."""
    monkeypatch.setenv("AzureWebJobsStorage", (place.proxy or azurite).connection_string())
    for name in (POISON_QUEUE, WORK_QUEUE):
        (queue := open_queue(name)).create()
        queue._client.clear_messages()
    yield queue
    monkeypatch.setenv("AzureWebJobsStorage", azurite.connection_string())
    for name in (POISON_QUEUE, WORK_QUEUE):
        open_queue(name)._client.clear_messages()


@pytest.fixture
def tiny_ledger(monkeypatch):
    """Nearly every claim ends in a checkpoint, with levels of several pages that are read only when needed."""
    shrink_ledger(monkeypatch)


@pytest.fixture
def new_folder(tmp_path, monkeypatch):
    """Makes local places, whose writes do not wait for the disk."""
    numbers = itertools.count()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def make():
        (folder := tmp_path / str(next(numbers))).mkdir()
        return places.local_place(folder)

    return make


@pytest.fixture
def new_world(monkeypatch):
    """Makes worlds whose workers send their requests one by one, in an order that is the same each time."""
    clock = Clock()
    monkeypatch.setattr(time, "time", clock)
    monkeypatch.setattr(io_pool(), "submit", run_at_once)
    monkeypatch.setattr("ingest.table.upsert.merging.cpu_pool", io_pool)  # a merge makes requests from there too
    for name in ("begin", "keep", "discard", "seal", "clear"):  # these reach the disk without the store
        monkeypatch.setattr(FolderStaging, name, gated(getattr(FolderStaging, name), gate_of_staging))
    return lambda settings=None, place=None: World(clock, settings or {}, place)


@pytest.fixture
def worlds(new_world, monkeypatch):
    """Gives a maker of worlds that keep so many days of history."""
    from tests.faults.delta_world import DeltaWorld, hurry

    hurry(monkeypatch)
    clock = new_world().clock
    return lambda days: lambda settings=None, place=None: DeltaWorld(clock, settings or {}, place, days)
