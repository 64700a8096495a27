"""Runs the tools of one workload in turn, and judges their outputs."""

from __future__ import annotations

import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from benchmarks.checksums import Expected
from benchmarks.data import Dataset
from benchmarks.measure import Measurement, measure
from benchmarks.peers.job import CANNOT
from benchmarks.places import Link, Place, open_place
from benchmarks.relay import Traffic
from benchmarks.workloads import ROOT, SIZES, UPSERTS, Job, Workload, scattering_command
from ingest.core.threads import CORES

_FIRST_LOAD_CAP_SECONDS = 600


@dataclass
class Result:
    tool: str
    state: Literal["ok", "capped", "cannot", "crashed", "wrong"] = "ok"
    reason: str = ""
    runs: list[Measurement] = field(default_factory=list)
    output_bytes: int | None = None
    traffic: Traffic | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)


@dataclass
class Comparison:
    workload: Workload
    size: str
    input_bytes: int
    ingest: Result | None
    peers: list[Result]


@dataclass
class Runner:
    cache: Path
    tools: list[str]
    peer_python: str
    repeats: int
    cap_seconds: float
    link: Link

    def compare(self, workload: Workload, size: str) -> Comparison:
        data = _scaled(workload.data, size) if workload.data else None
        source, expected = data.prepare(self.cache) if data else (self.cache, None)
        results = {tool: Result(tool) for tool in ("ingest", *workload.peers) if tool in self.tools}
        # Tools take turns, so that a slow spell of the machine falls on all of them.
        for repeat in range(self.repeats):
            for result in results.values():
                if result.state == "ok" and not (repeat and result.tool == "dlt"):
                    with tempfile.TemporaryDirectory(dir=self.cache, prefix="run-") as folder:
                        self._run(workload, data or Dataset(), source, expected, result, Path(folder))
        input_bytes = sum(path.stat().st_size for path in source.iterdir()) if data else 0
        return Comparison(workload, size, input_bytes, results.pop("ingest", None), list(results.values()))

    def _run(
        self, workload: Workload, data: Dataset, source: Path, expected: Expected | None, result: Result, folder: Path
    ) -> None:
        scratch = folder / "scratch"
        scratch.mkdir()
        with open_place(folder, self.link if workload.azurite else None) as place:
            if expected:
                place.deliver(source)
            job = _job(workload, data, expected, place)
            command = self._command(result.tool, workload, job)
            if job.task != "load":
                first = scattering_command(job) if job.task == "compact" else command
                if _failed(result, measure(first, place.environment, scratch, _FIRST_LOAD_CAP_SECONDS)):
                    return
            if job.task in UPSERTS:
                changes, expected = data.prepare_changes(self.cache, job.task)
                os.utime(changes / "later.csv")
                place.deliver(changes)
            before = _versions(place.outputs()) if job.task == "again" else None
            os.sync()  # so that no tool waits for the writes of the one before
            result.runs.append(measure(command, place.environment, scratch, self.cap_seconds * workload.cap_factor))
            if _failed(result, result.runs[-1]) or not expected or len(result.runs) > 1:
                return
            result.traffic, outputs = place.traffic(), place.outputs()
            result.output_bytes = sum(path.stat().st_size for path in outputs)
            fault = expected.fault(outputs, job.output, job.by_day and result.tool != "dlt")
            if before is not None and before != _versions(outputs):
                fault = fault or "the second run wrote outputs"
            if job.task == "load" and job.separate and len(outputs) != job.files:
                fault = fault or f"{len(outputs):,} outputs for {job.files:,} files"
            if job.task == "compact" and len(outputs) > data.days:
                fault = fault or f"{len(outputs):,} outputs for {data.days:,} days"
            if fault:
                result.state, result.reason = "wrong", fault

    def _command(self, tool: str, workload: Workload, job: Job) -> list[str]:
        if tool == "ingest":
            return workload.command(job)
        script = Path(__file__).with_name("peers") / f"with_{tool}.py"
        return [self.peer_python, str(script), msgspec.json.encode(job).decode()]


def compile_modules(python: str) -> None:
    """As pip does on installing. An editable install, or one by uv, would otherwise compile on the clock."""
    script = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = subprocess.check_output([python, "-c", script], text=True).strip()
    subprocess.run([python, "-W", "ignore", "-m", "compileall", "-qq", packages, ROOT / "ingest"])


def _scaled(data: Dataset, size: str) -> Dataset:
    """Large has more rows in as many files. Tiny has fewer files too."""
    factor = SIZES[size]
    return replace(data, rows=max(1, round(data.rows * factor)), files=max(1, round(data.files * min(factor, 1))))


def _job(workload: Workload, data: Dataset, expected: Expected | None, place: Place) -> Job:
    by_day = data.files == 1 or workload.task == "compact"
    return Job(
        source=place.source,
        dest=place.dest,
        files=data.files,
        saved_as=data.saved_as,
        multiline=data.shape == "quoted",
        timestamps=[name for name, kind in (expected.types if expected else {}).items() if kind == "TIMESTAMP"],
        output=workload.output,
        by_day=by_day,
        separate=not by_day and not workload.concatenate,
        task=workload.task,
        cores=CORES,
    )


def _failed(result: Result, run: Measurement) -> bool:
    if run.capped:
        result.state, result.reason, result.runs = "capped", f"stopped after {run.seconds:.0f} s", [run]
    elif run.exit_status:
        result.state = "cannot" if run.exit_status == CANNOT else "crashed"
        result.reason = run.last_message[:200] or f"exit status {run.exit_status}"
    return result.state != "ok"


def _versions(outputs: list[Path]) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in outputs}
