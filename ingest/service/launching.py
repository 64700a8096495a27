"""Launches runs and follows them: on a thread under `ingest serve`, and over the queue in Azure."""

from __future__ import annotations

import logging
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from ingest.core import secrets
from ingest.errors import IngestError, NotFoundError
from ingest.service.notifying.outbox import send_due
from ingest.service.queue import fanout
from ingest.service.queue.tasks import RunTask, UnloadTask
from ingest.service.runner import run_stream
from ingest.service.views.runs import RunView, recent_runs
from ingest.streams.changing.unloading import unload
from ingest.streams.history import RunContext, this_process
from ingest.streams.loading.planning import HELD
from ingest.streams.reports import FileReport, Progress, Report
from ingest.streams.stream import Stream
from ingest.table.claims import CLAIM_SECONDS
from ingest.table.ledger.state import KEPT_RUNS

_PAUSE_SECONDS = 0.5  # between two looks at files that another worker holds


class Launcher:
    """Leaves runs to the function app."""

    def start(self, stream: Stream, task: RunTask | UnloadTask) -> RunView:
        fanout.enqueue_task(stream, task)
        return self.run(stream, task.run)

    def runs(self, stream: Stream) -> list[RunView]:
        """Newest first."""
        return recent_runs(stream)

    def run(self, stream: Stream, run_id: str) -> RunView:
        for run in self.runs(stream):
            if run.id == run_id:
                return run
        raise NotFoundError(f"Stream {stream.name!r} has no run {run_id}. It remembers its last {KEPT_RUNS}.")

    def close(self) -> None:
        """The process is stopping."""


class _LiveRun(Progress):
    """A run on this process's thread, which knows better than the ledger how far it has come."""

    def __init__(self, task: RunTask | UnloadTask, stopping: threading.Event) -> None:
        self.task, self._stopping = task, stopping
        self.run = RunContext(task.trigger, task.run, self, started=task.started, is_followed=True)
        self.has_begun = False
        self.report: Report | None = None  # once it has ended
        self.held: list[str] = []  # files that it waits for, as the worker that has them may be dead
        self._so_far = Report()
        self._size = self._finished = self._read = 0
        self._heard_at = float("-inf")

    def planned(self, stream: str, files: int, size: int) -> None:
        self._size += size

    def read(self, name: str, size: int) -> None:
        self._read += size

    def finished(self, files: list[FileReport]) -> None:
        self._finished, self._read = self._finished + sum(file.bytes for file in files), 0

    def should_stop(self) -> bool:
        return self._stopping.is_set()

    def take_turn(self, stream: Stream) -> Report | None:
        """None if it needs another."""
        task, report, self.has_begun = self.task, self._so_far, True
        try:
            if isinstance(task, UnloadTask):
                report.extend(unload(stream, task.selection, self.run))
            elif not self.held:
                report.extend(run_stream(stream, task.selection, self.run, reload=task.reload))
            elif freed := self._await_freed(stream):
                self.held = []
                again = run_stream(stream, replace(task.selection, files=tuple(freed)), self.run)
                others = [file for file in report.files if not (file.name in freed and HELD in file.notices)]
                report.files, report.errors = others + again.files, again.errors
            self.held = [file.name for file in report.files if HELD in file.notices]
            if self.held and not (report.errors or self.should_stop()):
                return None
            report.notices = [*dict.fromkeys(report.notices), *send_due([stream], is_last_chance=True)]
        except IngestError as error:
            report.errors.append(secrets.redact(str(error)))
        except Exception as error:
            logging.getLogger("ingest").error("%s", secrets.redact(traceback.format_exc()))
            report.errors.append(f"An unexpected {type(error).__name__} stopped the work.")
        return report

    def _await_freed(self, stream: Stream) -> set[str]:
        if time.monotonic() > self._heard_at + CLAIM_SECONDS / 3:  # or other processes take it for interrupted
            stream.ledger.commit(lambda state: self.run.update(state, left=len(self.held)))
            self._heard_at = time.monotonic()
        if self._stopping.wait(_PAUSE_SECONDS):
            return set()
        stream.refresh()
        with stream.ledger.view() as state:
            alive = (claim for owner, claim in state.claims.items() if stream.table.staging(owner).is_alive(claim))
            keys = {key for claim in alive for key in claim.keys}
            return {name for name in self.held if stream.intake.key(state, name) not in keys}

    def complete(self, run: RunView, report: Report | None) -> None:
        if report is None:
            run.state, run.left = "running" if self.has_begun else "queued", self.run.left or len(self.held)
            if number := len(self.held):
                run.notices = [
                    f"It waits for {number:,} file{'s' * (number != 1)} that another worker holds. If that worker has "
                    f"stopped, this run takes over within {CLAIM_SECONDS:.0f} seconds."
                ]
            run.seconds = round(time.time() - self.task.started, 2)
            run.progress = min(1, (self._finished + self._read) / self._size) if self._size else None
        elif run.is_active:  # the lake did not take its end
            errors = [*report.errors, *(file.error for file in report.files if file.error)]
            run.state, run.error = "interrupted", next(iter(errors), None)


class ThreadLauncher(Launcher):
    """Does runs in this process, one at a time, as each uses every core."""

    def __init__(self, on_end: Callable[[str], None]) -> None:
        self._on_end, self._live = on_end, list[_LiveRun]()
        self._worker, self._stopping = ThreadPoolExecutor(1, "ingest-console"), threading.Event()
        self._lock = threading.Lock()

    def start(self, stream: Stream, task: RunTask | UnloadTask) -> RunView:
        live = _LiveRun(task, self._stopping)

        def perform() -> None:
            while (report := live.take_turn(stream)) is None:
                with suppress(RuntimeError):  # the process is stopping, so that the next turn is the last
                    self._worker.submit(perform)  # behind the other runs
                    return
            try:
                live.run.close(stream.ledger, report)
            finally:
                self._on_end(stream.name)
                live.report = report

        stream.fit.prove_encryption()
        stream.ledger.commit(lambda state: live.run.update(state, worker=this_process()))
        with self._lock:
            self._live = [old for old in self._live[:-KEPT_RUNS] if not old.report] + self._live[-KEPT_RUNS:] + [live]
        self._worker.submit(perform)
        return self.run(stream, task.run)

    def runs(self, stream: Stream) -> list[RunView]:
        # The live runs are looked at before the ledger, so that one that has ended shows its final counts.
        seen = {live.task.run: (live, live.report) for live in self._live}
        runs = super().runs(stream)
        for run in runs:
            if run.id in seen:
                live, report = seen[run.id]
                live.complete(run, report)
        return runs

    def close(self) -> None:
        self._stopping.set()
        self._worker.shutdown(cancel_futures=True)
