"""Keeps the ledger's list of recent runs."""

from __future__ import annotations

import os
import platform
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from ingest.errors import StorageError
from ingest.storage.digests import fingerprint
from ingest.streams.reports import FileReport, Progress, Report
from ingest.table.ledger.ledger import Ledger
from ingest.table.ledger.records import Run, RunUpdate
from ingest.table.ledger.state import KEPT_FAILURES, State

_KEPT_NAMES = 100
_KEPT_CHARACTERS = 300


def this_process() -> str:
    return f"{fingerprint(platform.node())[:8]}:{os.getpid()}"


def has_exited(process: str) -> bool:
    """False for a process of another machine, of which nothing is known."""
    machine, _, number = process.partition(":")
    try:
        if machine == this_process().partition(":")[0]:
            os.kill(int(number), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def end_claims_of_exited(ledger: Ledger) -> None:
    """Spares the next run the wait for them to lapse. Were such a worker alive after all, it could no longer commit."""

    def orphaned(state: State) -> list[str]:
        runs = (run for run in state.runs.values() if run.worker and run.claim in state.claims)
        return [run.claim for run in runs if state.claims[run.claim].until and has_exited(run.worker)]

    def end(state: State) -> None:
        for claim in orphaned(state):
            state.claims.put(claim, replace(state.claims[claim], until=0))

    with ledger.view() as state:
        has_orphans = bool(orphaned(state))
    if has_orphans:
        ledger.commit(end)


def _new_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


@dataclass
class RunContext:
    """One run, which may be spread over many workers."""

    trigger: str = "command"
    id: str = field(default_factory=_new_id)
    progress: Progress = field(default_factory=Progress)
    unattended: bool = False  # in the function app, where a time limit can stop a load
    started: float = field(default_factory=time.time)
    is_followed: bool = False  # whoever launched it has entered it, and closes it
    left: int = 0  # files that were planned, and are not done with
    _failed: set[str] = field(default_factory=set, init=False)

    def update(self, state: State, **changes: Any) -> None:
        """In a transaction: enter the run, with these fields of a `RunUpdate`."""
        state.update_run(self.id, RunUpdate(self.trigger, self.started, time.time(), **changes))

    def record(self, state: State) -> Run:
        return state.runs.get(self.id) or Run(self.trigger, self.started, self.started)

    def claiming(self, state: State, claim: str, chosen: Iterable[str]) -> list[str]:
        """In the transaction that claims these keys. The claim shows others that the run lives."""
        keys, record = list(dict.fromkeys(chosen)), self.record(state)
        if keys and (record.worker or record.batches):
            self.update(state, claim=claim, left=None if self.unattended else self.left)
        return keys

    def count(self, state: State, reports: Iterable[FileReport]) -> None:
        """In a batch's transaction. The last one ends the run, so that a run seldom needs an entry to close it."""
        files = list(reports)
        known = self.record(state).failures
        changes = _failures(file for file in files if file.name not in self._failed)
        changes |= {name: sum(file.status == name for file in files) for name in ("loaded", "skipped")}
        changes["recovered"] = tuple(
            file.name for file in files if file.status != "failed" and (file.name in self._failed or file.name in known)
        )
        if not self.unattended:
            left = max(0, self.left - len(files))
            changes |= {"left": left, "worker": this_process() if left or self.is_followed else ""}
        self.update(state, rows=sum(file.rows_written for file in files), **changes)

    def finished(self, reports: Collection[FileReport]) -> None:
        """After a batch."""
        self.left -= len(reports)
        self._failed.update(file.name for file in reports if file.status == "failed")

    def earlier_failures(self, reports: Iterable[FileReport]) -> dict[str, Any]:
        """As fields of a `RunUpdate`. A run that someone asked for fails on them too, though it did not read them."""
        is_asked_for = self.trigger in ("command", "console")
        return _failures(file for file in reports if file.seconds is None and (is_asked_for or file.is_deferred))

    def close(self, ledger: Ledger, report: Report, *, is_part: bool = False) -> None:
        """Add what the batches' transactions did not know. A run that was never entered writes nothing."""
        changes = self.earlier_failures(report.files) | {"error": " ".join(report.errors[:3]) or None}
        if names := tuple(file.name for file in report.files if file.status == "unloaded"):
            changes |= {"unloaded": len(names), "unloaded_names": names[:_KEPT_NAMES]}
        if self.trigger in ("console", "unload") and not is_part:
            changes["notices"] = tuple(map(str, _notices(report, comes_back=self.unattended)))
        with ledger.view() as state:
            record = state.runs.get(self.id)
        put_off = 0 if self.unattended else sum(x.status == "skipped" and x.is_deferred for x in report.files)
        if record and (record.worker or put_off or any(changes.values())):
            if not self.unattended:
                pending = sum(file.status == "pending" for file in report.files) if report.files else self.left
                changes |= {"left": min(self.left, pending) + put_off, "worker": ""}
            try:
                ledger.commit(lambda state: self.update(state, **changes))
            except StorageError:
                if self.unattended:  # its message comes back, while any other run reads as interrupted
                    raise


def _failures(reports: Iterable[FileReport]) -> dict[str, Any]:
    failed = [file for file in reports if file.status == "failed"]
    reasons = {file.name: (file.loggable_error or "")[:_KEPT_CHARACTERS] for file in failed[:KEPT_FAILURES]}
    return {"failed": len(failed), "failures": reasons}


def _notices(report: Report, *, comes_back: bool) -> Iterator[str]:
    """A run that `comes_back` for the files that it puts off has nothing to say of them yet."""
    yield from report.notices
    files = [file for file in report.files if not (comes_back and file.is_deferred)]
    if number := sum(file.status == "unchanged" for file in files):
        yield f"{number:,} file{'s' * (number != 1)} had loaded before."
    left = Counter(x.notices[0] for x in files if x.status == "skipped" and x.seconds is None and x.notices)
    yield from (f"{number:,} left alone: {reason}" for reason, number in left.most_common(5))
