"""Keeps a table quick to read and no larger than it need be. Any worker can do it, and go on where another stopped."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct

from ingest.streams.changing.retention import expire, is_expiry_due
from ingest.streams.loading.upserting import finish_merge
from ingest.streams.stream import Stream
from ingest.table.claims import Claim, ClaimLostError
from ingest.table.delta import compaction
from ingest.table.delta.vacuum import vacuum
from ingest.table.ledger.records import ERASURE_KEY, Maintained
from ingest.table.ledger.state import State
from ingest.table.upkeep import has_outdated, rewrite_outdated

DUE_FILES = 100  # added since the last time
DUE_SHARE = 0.05  # of the table's files, if that is more, since maintenance goes through them all
DUE_SECONDS = 24 * 3600
DUE_SECONDS_WITHOUT_HISTORY = 3600
_KEY = "maintenance"  # claimed like a file, so that one worker does it at a time


class Maintenance(Struct):
    """What one go has done."""

    stream: str
    rows_expired: int = 0
    outputs_compacted: int = 0
    outputs_written: int = 0
    files_deleted: int = 0
    has_more: bool = False  # it was told to stop
    is_held: bool = False  # another worker is at it
    errors: list[str] = []


@dataclass
class _Upkeep:
    stream: Stream
    is_thorough: bool
    should_stop: Callable[[], bool]
    done: Maintenance = field(init=False)

    def __post_init__(self) -> None:
        self.done = Maintenance(self.stream.name)

    @property
    def is_over(self) -> bool:
        return self.done.has_more or self.done.is_held

    def under_claim(self, act: Callable[[Claim], None]) -> None:
        """One piece of bounded work. The claim's end publishes it."""
        self.done.has_more |= self.should_stop()
        if self.is_over:
            return
        self.done.is_held = True
        with suppress(ClaimLostError), Claim(self.stream.table) as claim:
            if claim.take(lambda state: [] if state.is_claimed(_KEY) or state.facts.moved_to else [_KEY]):
                act(claim)
                self.done.is_held = False


def _erase(work: _Upkeep) -> None:
    with work.stream.ledger.view() as state:
        if not _has_stopped_erasure(state):
            return
    from ingest.streams.changing.erasure_sweep import finish_erasures

    if not finish_erasures(work.stream, work.should_stop, patience=0):
        work.done.has_more = work.should_stop()
        work.done.is_held = not work.done.has_more


def _has_stopped_erasure(state: State) -> bool:
    return bool(state.erasures.having("pending")) and not state.is_claimed(ERASURE_KEY) and not state.facts.moved_to


def _expire(work: _Upkeep) -> None:
    expired = expire(work.stream, work.should_stop)
    work.done.rows_expired = expired.rows
    work.done.errors += expired.problems.values()
    work.done.has_more |= expired.is_stopped
    finish_merge(work.stream)


def _compact(work: _Upkeep) -> None:
    def merge(claim: Claim) -> None:
        merged, written = compaction.compact(work.stream.table, claim, groups, work.done.errors)
        work.done.outputs_compacted += merged
        work.done.outputs_written += written

    with work.stream.ledger.view() as state:
        rounds = compaction.plan(state, is_thorough=work.is_thorough) if state.facts.is_delta else []
    for groups in rounds:  # noqa: B007
        work.under_claim(merge)


def _vacuum(work: _Upkeep) -> None:
    def delete(claim: Claim) -> None:
        deleted, is_finished = vacuum(work.stream.table, history_days(work.stream), work.should_stop)
        work.done.files_deleted += deleted
        work.done.has_more |= not is_finished

    with work.stream.ledger.view() as state:
        is_delta = state.facts.is_delta
    if is_delta:
        work.under_claim(delete)


# In order. A step that takes rows out belongs first, so that they are not compacted and their history starts at once.
_STEPS = (_erase, _expire, _compact, _vacuum)


def history_days(stream: Stream) -> int:
    """The longest that any stream of the table asks for."""
    return max(settings.destination.history_days for settings in stream.settings_of_table)


def is_due(stream: Stream, state: State) -> bool:
    delta, last = state.delta, state.maintained
    if is_expiry_due(stream, state) or _has_stopped_erasure(state):
        return True
    if not (state.facts.is_delta and delta.metadata) or state.facts.moved_to or state.is_claimed(_KEY):
        return False
    waited = stream.table.store.now() - (last.at or (delta.metadata.created_time or 0) / 1000)
    longest = DUE_SECONDS if history_days(stream) else DUE_SECONDS_WITHOUT_HISTORY
    return delta.files_added - last.files_added >= max(DUE_FILES, DUE_SHARE * last.outputs) or waited >= longest


def needs_upkeep(stream: Stream) -> bool:
    """Whether `keep_up` has work. It makes no request."""
    with stream.ledger.view() as state:
        return has_outdated(state) or is_due(stream, state)


def keep_up(stream: Stream, should_stop: Callable[[], bool], *, is_asked: bool = False) -> Maintenance:
    """What follows loads: rewrite outdated outputs, then maintain the table if that is due or `is_asked`."""
    work = _Upkeep(stream, is_asked, should_stop)
    work.done.errors, work.done.has_more = rewrite_outdated(stream.table, should_stop)
    with stream.ledger.view() as state:
        if not (is_asked or is_due(stream, state)):
            return work.done
        began, files_added = stream.table.store.now(), state.delta.files_added
    stream.require_own_log()
    for step in _STEPS:
        if not work.is_over:
            step(work)
    if not work.is_over:
        _record(stream, began, files_added)
    return work.done


def _record(stream: Stream, began: float, files_added: int) -> None:
    def record(state: State) -> None:
        if state.facts.is_delta:
            state.maintained = Maintained(began, files_added, outputs)

    with stream.ledger.view() as state:
        outputs = len(state.outputs)
    stream.ledger.commit(record)
