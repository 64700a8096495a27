"""What is measured. To add a workload, add a line to WORKLOADS; `command` lets it enter `ingest` by another door."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from benchmarks.data import Dataset

PEERS = ("duckdb", "polars", "deltalake", "pandas", "dlt")
SIZES = {"tiny": 0.01, "usual": 1, "large": 10}
INGEST = str(Path(sys.executable).with_name("ingest"))
ROOT = Path(__file__).parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ingest-benchmarks")

# What is timed. But for "load", an untimed run has filled the table: "again" then finds nothing new, "recent" and
# "scattered" upsert a file of such keys, and "compact" joins the table's files.
Task = Literal["load", "again", "recent", "scattered", "compact"]
UPSERTS = ("recent", "scattered")


class Job(Struct, kw_only=True):
    """One tool's work on one workload. Peers are also told what `ingest` has to find out for itself."""

    source: str  # a folder or an az:// URL, whose connection string is in AzureWebJobsStorage
    dest: str
    files: int
    saved_as: str
    multiline: bool
    timestamps: list[str]
    output: str
    by_day: bool
    separate: bool
    task: Task
    cores: int


def _settings(job: Job) -> dict[str, str]:
    settings = {"destination.date_column": "day"} if job.by_day else {"destination.partition_by": "none"}
    if job.output != "parquet":
        settings["destination.format"] = job.output
    if not job.separate and not job.by_day:
        settings["source.concatenate"] = "true"
    if job.task in UPSERTS:
        settings |= {"destination.mode": "upsert", "primary_key": "['id']"}
    return settings


def load_command(job: Job) -> list[str]:
    return [INGEST, "load", job.source, job.dest, *(f"--set={key}={value}" for key, value in _settings(job).items())]


def trigger_command(job: Job) -> list[str]:
    settings = {"source.url": job.source, "destination.url": job.dest, **_settings(job)}
    return ["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "benchmarks.triggers", json.dumps(settings)]


def scattering_command(job: Job) -> list[str]:
    """Leaves a Delta table of small files, and its streams.toml in the working folder."""
    script = "import sys, benchmarks.delta as delta; delta.scatter(*sys.argv[1:])"
    return ["env", f"PYTHONPATH={ROOT}", sys.executable, "-c", script, job.source, job.dest]


@dataclass(frozen=True)
class Workload:
    name: str
    data: Dataset | None = field(default_factory=Dataset)  # at the usual size; None: nothing is read or checked
    output: str = "parquet"
    concatenate: bool = False
    task: Task = "load"
    azurite: bool = False  # from blob to blob over a slow link, or else between local folders
    peers: tuple[str, ...] = ("duckdb", "polars", "pandas", "dlt")
    scales: bool = True  # False: it has only the usual size
    scored: bool = True  # counts in the geometric mean
    cap_factor: int = 1
    command: Callable[[Job], list[str]] = load_command


def _start_up(name: str, *command: str) -> Workload:
    return Workload(name, None, peers=(), scales=False, scored=False, command=lambda job: list(command))


def _memory(name: str, data: Dataset) -> Workload:
    return Workload(f"memory-{name}", data, peers=(), scales=False, scored=False, cap_factor=10)


_IMPORT_APP = f"""
import os, sys
sys.path[0], os.environ["INGEST_CONFIG"] = {str(ROOT)!r}, "benchmarks/streams.toml"
import function_app
"""
_PARTITIONING = ("duckdb", "polars", "pandas")  # dlt does not, so it would only repeat its other runs
_DELTA = ("polars", "deltalake")
_REMOTE = (*_DELTA, "dlt")
SHUFFLED = Dataset(shuffled=True)
SMALL_FILES = Dataset(files=1000)
ONE_ROW = Workload("start-one-row", Dataset(rows=1), scales=False, scored=False)

WORKLOADS = [
    Workload("csv-sorted"),
    Workload("csv-shuffled", SHUFFLED),
    Workload("csv-gzip", Dataset(saved_as="csv.gz")),
    Workload("csv-zip", Dataset(saved_as="zip")),
    Workload("csv-narrow", Dataset("narrow", rows=1_050_000)),
    Workload("csv-wide", Dataset("wide", rows=10_500)),
    Workload("csv-quoted", Dataset("quoted", rows=195_000)),
    Workload("csv-european", Dataset(saved_as="european")),
    Workload("3000-days-sorted", Dataset(days=3000), peers=_PARTITIONING),
    Workload("3000-days-shuffled", Dataset(days=3000, shuffled=True), peers=_PARTITIONING),
    *(
        Workload(f"to-{name.replace('+', '-')}", output=name)
        for name in ("avro", "csv", "csv+gzip", "json", "json+gzip")
    ),
    Workload("json-lines", Dataset(saved_as="jsonl", rows=105_000)),
    Workload("xlsx", Dataset(saved_as="xlsx", rows=20_000)),
    Workload("small-files", SMALL_FILES),
    Workload("small-files-concatenated", SMALL_FILES, concatenate=True),
    Workload("delta-sorted", output="delta", peers=_DELTA),
    Workload("delta-shuffled", SHUFFLED, output="delta", peers=_DELTA),
    Workload(
        "delta-compact",
        Dataset(rows=500_000, days=10, files=5000),
        output="delta",
        task="compact",
        peers=("deltalake",),
        scales=False,
        command=lambda job: [INGEST, "maintain"],
    ),
    *(Workload(f"upsert-{keys}", output="delta", task=keys, peers=("deltalake",)) for keys in UPSERTS),
    # Of the peers, only dlt remembers what it has loaded.
    Workload("unchanged", Dataset(rows=10_000, files=10_000), task="again", peers=("dlt",), scales=False),
    Workload("azurite-csv", azurite=True, peers=_REMOTE, cap_factor=3),
    Workload("azurite-csv-shuffled", SHUFFLED, azurite=True, peers=_DELTA, cap_factor=3),
    Workload("azurite-delta", output="delta", azurite=True, peers=_DELTA, cap_factor=3),
    Workload("azurite-delta-shuffled", SHUFFLED, output="delta", azurite=True, peers=_DELTA, cap_factor=3),
    Workload("azurite-small-files", SMALL_FILES, azurite=True, peers=_REMOTE, scales=False, cap_factor=3),
    *(
        Workload(name, data, azurite=True, peers=_REMOTE, scales=data.files == 1, cap_factor=3, command=trigger_command)
        for name, data in (("triggers-csv", Dataset()), ("triggers-small-files", SMALL_FILES))
    ),
    _memory("300mb", Dataset(rows=1_900_000, shuffled=True)),
    _memory("3gb", Dataset(rows=19_000_000, shuffled=True)),
    _memory("parquet-1000-floats", Dataset("floats", "parquet", rows=100_000)),
    _memory("parquet-long-texts-last", Dataset("long-texts-last", "parquet", rows=300_000)),
    _memory("2000-columns-35mb", Dataset("wider", rows=3000, shuffled=True)),
    _memory("2000-columns-350mb", Dataset("wider", rows=30_000, shuffled=True)),
    _memory("rows-of-60mib", Dataset("huge-rows", rows=5)),
    _memory("json-5000-keys", Dataset("bare", "keys", rows=10_000)),
    _memory("xlsx-repeated-texts", Dataset("repeated-texts", "large.xlsx", rows=1_000_000)),
    _memory("xlsx-distinct-texts", Dataset("distinct-texts", "large.xlsx", rows=1_000_000)),
    _memory("zip-20000-members", Dataset(saved_as="members", rows=200_000)),
    _start_up("start-help", INGEST, "--help"),
    ONE_ROW,
    _start_up("start-function-app", sys.executable, "-c", _IMPORT_APP),
]
