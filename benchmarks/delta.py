"""Measures how a Delta table bears many files, commits and workers. Every result is read back with delta-rs."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

import ingest
from benchmarks import ledger
from benchmarks.measure import Measurement, measure
from benchmarks.runner import compile_modules
from benchmarks.workloads import CACHE
from ingest.service.runner import load_listed
from ingest.streams.config import load_config
from ingest.streams.history import RunContext
from ingest.streams.stream import Stream
from tests.support.azurite import Azurite

INGEST = [sys.executable, "-m", "ingest"]
_CAP_SECONDS = 600


class Trial:
    """A scratch folder. Of several runs, the quickest is shown, since a busy machine only ever adds time."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options, self.table = folder, options, folder / "lake/data"
        self.config = folder / "streams.toml"

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.options.scale))

    def configure(self, source: Path) -> Stream:
        return _configure(self.config, source, "lake")

    def ingest(self, *arguments: str) -> list[str]:
        return [*INGEST, *arguments, "--config", str(self.config)]

    def compare(
        self, commands: dict[str, list[str]], prepare: Callable[[str], object], check: Callable[[], object]
    ) -> Iterator[str]:
        runs: dict[str, list[Measurement]] = {name: [] for name in commands}
        for _ in range(self.options.repeats):
            for name, command in commands.items():
                prepare(name)
                os.sync()
                with tempfile.TemporaryDirectory() as scratch:
                    runs[name].append(run := measure(command, {}, Path(scratch), _CAP_SECONDS))
                assert not run.exit_status, run.last_message
                check()
        for name, found in runs.items():
            seconds, cpu = min(run.seconds for run in found), min(run.cpu_seconds for run in found)
            yield f"{name}: {seconds:.2f} s, {cpu:.2f} CPU s, {max(run.memory_bytes for run in found) >> 20} MB"


def _configure(config: Path, source: Path | str, lake: Path | str) -> Stream:
    destination = f"destination = {{ url = '{lake}', format = 'delta', date_column = 'day' }}"
    config.write_text(f"[streams.data]\nsource.url = '{source}'\n{destination}\n")
    return Stream(load_config(config), "data")


def scatter(source: str, lake: str) -> None:
    """Loads without compacting, as events do, which leave that to the timer."""
    stream = _configure(Path("streams.toml"), source, lake)
    assert load_listed(stream, stream.source.list(), (), RunContext()).ok


def column(trial: Trial) -> Iterator[str]:
    """One more file into a table of 50,000"""
    (source := trial.folder / "in").mkdir()
    stream, files = trial.configure(source), trial.scaled(50_000)
    days = [pa.scalar(day, pa.date32()).as_py() for day in range(files)]  # one file a day, so that none is compacted
    for start in range(0, files, 5000):
        lines = "".join(f"{day},{number}\n" for number, day in enumerate(days[start : start + 5000], start))
        (source / f"{start}.csv").write_text(f"day,id\n{lines}")
    assert ingest.run(config=stream.config).ok
    added = []

    def deliver(name: str) -> None:
        number = files + len(added)
        header, cell = (f",new_{number}", ",x") if name == "with a new column" else ("", "")
        added.append(source / f"{number}.csv")
        added[-1].write_text(f"day,id{header}\n{days[0]},{number}{cell}\n")

    def check() -> None:
        assert len(DeltaTable(trial.table).file_uris()) == files + len(added)

    commands = dict.fromkeys(["with the same columns", "with a new column"], trial.ingest("run"))
    yield from trial.compare(commands, deliver, check)


def opening(trial: Trial) -> Iterator[str]:
    """Opening a table after 10,000 commits, none of them compacted"""
    (source := trial.folder / "in").mkdir()
    stream, commits = trial.configure(source), trial.scaled(10_000)
    for number in range(commits):
        (source / f"{number}.csv").write_text(f"day,id\n2026-03-{number % 28 + 1:02},{number}\n")
        assert load_listed(stream, [stream.source.stat(f"{number}.csv")], (), RunContext()).ok
    began, cpu = time.perf_counter(), time.process_time()
    table = DeltaTable(trial.table)
    assert (table.version() + 1, len(table.file_uris())) == (commits, commits)
    yield f"delta-rs: {time.perf_counter() - began:.2f} s, {time.process_time() - cpu:.2f} CPU s"


def workers(trial: Trial) -> Iterator[str]:
    """One-file events on Azurite, with 20 ms added to each request"""
    with Azurite() as azurite:
        os.environ["AzureWebJobsStorage"] = azurite.connection_string()  # noqa: SIM112
        azurite.blobs.create_container("bench")
        for count in (1, 16):
            yield f"{count} at a time: {ledger.drain(f'delta-{count}', [0.02] * count, output='delta')}"


WORKLOADS = {workload.__name__: workload for workload in (column, opening, workers)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.delta", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3, help="show the quickest of this many runs (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="of every size; below 1 it only tries out the script")
    parser.add_argument("--cache", type=Path, default=CACHE, metavar="FOLDER", help=f"default: {CACHE}")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}")
    options.cache.mkdir(parents=True, exist_ok=True)
    compile_modules(sys.executable)
    for name in options.workloads or WORKLOADS:
        print(WORKLOADS[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory(dir=options.cache, prefix="run-") as folder:
            for line in WORKLOADS[name](Trial(Path(folder).resolve(), options)):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
