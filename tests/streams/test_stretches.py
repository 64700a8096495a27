"""Stretches of small files that are read side by side must load as they would in order."""

import pytest

from ingest.service.runner import run_streams
from ingest.streams.discovery.selection import Selection
from ingest.streams.loading import stretches
from ingest.streams.reports import Progress

FILES = 100


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_FILES", 16)
    monkeypatch.setattr(stretches, "CORES", 2)


def deliver(bench, odd):
    for number in range(FILES):
        bench.put(f"{number:03}.csv", odd.get(number, f"id,n\n{1000 + number},5\n"))


@pytest.mark.parametrize("keys", [{}, {"source.concatenate": True}, {"destination.format": "delta"}])
def test_a_new_column_reaches_the_files_that_were_read_ahead(bench, keys):
    bench.configure(keys)
    deliver(bench, {40: "id,n,note\n1040,5,new\n", 70: "id,n\n1070\n1070,5\n"})
    reports = bench.run(ok=False)
    assert [name for name, report in reports.items() if report.status != "loaded"] == ["070.csv"]
    lacking = [int(name[:3]) for name, report in reports.items() if "lacks columns" in "".join(report.notices)]
    assert lacking == [number for number in range(41, FILES) if number != 70]
    assert sorted(bench.read()["id"]) == [1000 + number for number in range(FILES) if number != 70]


def test_a_run_that_stops_has_loaded_the_first_files_and_no_others(local):
    class StopAtHalf(Progress):
        is_past = False

        def read(self, name, size):
            self.is_past |= name == "050.csv"

        def should_stop(self):
            return self.is_past

    deliver(local, {})
    run_streams([local.stream()], Selection(), StopAtHalf())
    loaded = sorted(local.read()["id"])
    assert loaded == list(range(1000, 1000 + len(loaded))) and 0 < len(loaded) < FILES
    local.run()
    assert sorted(local.read()["id"]) == list(range(1000, 1000 + FILES))
