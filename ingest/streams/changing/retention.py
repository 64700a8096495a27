"""Takes the partitions that are past `destination.retention_days` out of the table, and their files' details too."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from ingest.core.schedule import zone_of
from ingest.errors import ConflictError, ContentError, NotFoundError
from ingest.streams.stream import Stream
from ingest.table.claims import Claim, ClaimLostError, transact
from ingest.table.edit import Edit
from ingest.table.ledger.records import SET_ASIDE, TOMBSTONES, ClaimRecord, Load, Output
from ingest.table.ledger.state import State
from ingest.table.templates import NO_DATE
from ingest.table.upkeep import why_not_rewritten
from ingest.table.upsert.rule import is_upsert
from ingest.table.upsert.schemes import scheme_under

RECORDS_AT_ONCE = 2000


def first_kept(stream: Stream) -> dt.date | None:
    """The first day of the oldest partition that stays, by the longest that any stream of the table asks for."""
    periods = [settings.destination.retention_days for settings in stream.settings_of_table]
    if None in periods:
        return None
    today = dt.datetime.fromtimestamp(stream.table.store.now(), zone_of(stream.settings)).date()
    first = today - dt.timedelta(max(filter(None, periods)))
    return first.replace(day=1) if stream.settings.destination.partition_by == "month" else first


def is_expiry_due(stream: Stream, state: State) -> bool:
    """Once a day, and never while the config says otherwise than the table how its rows are dated."""
    first = first_kept(stream)
    return first is not None and state.facts.kept_from != first.isoformat() and _fits(stream, state)


def _fits(stream: Stream, state: State) -> bool:
    facts = state.facts
    return bool(facts.layout) and not (facts.moved_to or stream.fit.conversions(state))


def expire_if_due(stream: Stream, should_stop: Callable[[], bool] = lambda: False) -> None:
    """Before loads, so that a new version is not held against rows of the old one that are about to leave.

    What cannot be done holds up no load, which may be its cure. The upkeep after them reports it.
    """
    with stream.ledger.view() as state:
        is_due = is_expiry_due(stream, state)
    if is_due:
        expire(stream, should_stop)


class Expired(Struct):
    rows: int = 0  # that left the table
    is_stopped: bool = False
    problems: dict[str, str] = field(default_factory=dict)  # by the path of an output that has to stay


def expire(stream: Stream, should_stop: Callable[[], bool] = lambda: False) -> Expired:
    """It can be stopped, killed or repeated at any point."""
    if (first := first_kept(stream)) is None:
        return Expired()
    expiry = _Expiry(stream, first)
    for step in expiry.steps():
        if should_stop():
            expiry.done.is_stopped = True
            return expiry.done
        step()
    if not expiry.done.problems:
        stream.ledger.commit(expiry.finish)
    stream.ledger.forget_if_asked()
    return expiry.done


class _Expiry:
    def __init__(self, stream: Stream, first: dt.date) -> None:
        self._stream, self._first, self._day = stream, first, first.isoformat()
        self.done = Expired()

    def steps(self) -> Iterator[Callable[[], object]]:
        """Each is of bounded work, and is to be taken before the next is asked for."""
        while True:
            with self._stream.ledger.view() as state:
                outputs, is_keyed = self._old_outputs(state), is_upsert(state.facts.layout)
            if not outputs:
                break
            if is_keyed:
                from ingest.table.rewriting import batches

                yield from (partial(self._retire, batch) for batch in batches(outputs))
            else:
                yield from (partial(self._remove_all, paths) for paths in _slices(list(outputs)))
        with self._stream.ledger.view() as state:
            keys = self._old_files(state) if _fits(self._stream, state) else []
        yield from (partial(transact, self._stream.table, partial(self._shrink, some)) for some in _slices(keys))

    def _old_outputs(self, state: State) -> dict[str, Output]:
        outputs = state.outputs.items() if _fits(self._stream, state) else ()
        return {path: one for path, one in outputs if self._is_old(state, one) and path not in self.done.problems}

    def _old_files(self, state: State) -> list[str]:
        files = state.files.items()
        return [key for key, file in files if any(self._trimmed(state, load) != load for load in file.loads)]

    def _remove_all(self, paths: Sequence[str]) -> None:
        def remove(edit: Edit) -> int:
            state = edit.state
            outputs = {path: state.outputs.get(path) for path in paths} if _fits(self._stream, state) else {}
            old = {path: output for path, output in outputs.items() if output and self._is_old(state, output)}
            for path in old:
                edit.remove(path)
            return _count_out(state, old.values())

        self.done.rows += transact(self._stream.table, remove)

    def _retire(self, outputs: Mapping[str, Output]) -> None:
        """In an upsert table, where the rows leave tombstones."""
        from ingest.table.upsert.retiring import Retirement

        def record(edit: Edit) -> int:
            ready = retirements.items() if _fits(self._stream, edit.state) else ()
            done = [path for path, retirement in ready if retirement.record(edit, partial(_take_out, path))]
            return _count_out(edit.state, [outputs[path] for path in done])

        table, scheme = self._stream.table, scheme_under(self._stream.settings.destination.hash_key)
        retirements: dict[str, Retirement] = {}
        with suppress(ClaimLostError), Claim(table) as claim:
            claim.open(lambda state: ClaimRecord(0, (), (claim.id,)))
            with table.ledger.view() as state:
                self._stream.fit.require_erasures(state)
            for path, output in outputs.items():
                try:
                    (retirement := Retirement(table, claim.staging, path, output, scheme)).add_all()
                    retirements[path] = retirement
                except (ConflictError, NotFoundError, ContentError, OSError, ValueError) as error:
                    if reason := why_not_rewritten(table, {path: output}, error):
                        self.done.problems[path] = f"{path} has expired, but stays until its keys are read. {reason}"
            claim.staging.seal([draft for retirement in retirements.values() for draft in retirement.finish()])
            self.done.rows += claim.commit(record)
        table.ledger.catch_up()

    def _shrink(self, keys: Sequence[str], edit: Edit) -> None:
        state = edit.state
        for key in keys if _fits(self._stream, state) else ():
            for load in state.files[key].loads if key in state.files else ():
                if (trimmed := self._trimmed(state, load)).expired and not load.expired:
                    _evict_all_but_tombstones(edit, load.id)
                    state.ask_to_forget()
                file = state.files[key]
                loads = tuple(trimmed if other.id == load.id else other for other in file.loads)
                state.files.put(key, replace(file, loads=loads))

    def finish(self, state: State) -> None:
        if _fits(self._stream, state):
            state.facts = replace(state.facts, kept_from=self._day)

    def _is_old(self, state: State, output: Output) -> bool:
        partition = output.partition
        is_dated = partition not in ("", NO_DATE, *SET_ASIDE) and output.epoch >= state.facts.laid_out
        return is_dated and output.reserve != TOMBSTONES and partition < self._day[: len(partition)]

    def _trimmed(self, state: State, load: Load) -> Load:
        """Without its old days, so that nothing recalls it for them. With none left, only what tells its bytes."""
        if load.expired:
            return load
        month, later = self._day[:7], -1 << self._first.day - 1
        masked = ((at, bits & later if at == month else bits) for at, bits in load.days.items() if at >= month)
        days = {at: bits for at, bits in masked if bits}
        is_over = not days and (load.days or self._stream.dating.day(load.date, load.modified) < self._first)
        paths = state.outputs.having("load", load.id) if is_over else ()
        held = (output for output in map(state.outputs.__getitem__, paths) if output.reserve != TOMBSTONES)
        if not is_over or any(output.partition not in SET_ASIDE for output in held):
            return replace(load, days=days)
        cleared = replace(load, days={}, parts=(), skipped=(), notices=(), replaced=(), replaced_by=(), recipe="")
        return replace(cleared, expired=True, redo=False, rows_lost=load.rows_written)


def _slices(keys: list[str]) -> list[list[str]]:
    return [keys[start : start + RECORDS_AT_ONCE] for start in range(0, len(keys), RECORDS_AT_ONCE)]


def _take_out(path: str, edit: Edit) -> bool:
    edit.remove(path)
    return True


def _count_out(state: State, outputs: Collection[Output]) -> int:
    lost = Counter[str]()
    for output in outputs:
        for load_id, rows in output.shares:
            if load_id and not output.reserve:
                lost[load_id] += rows
    for load_id, rows in lost.items():
        state.count_lost(load_id, rows)
    return lost.total()


def _evict_all_but_tombstones(edit: Edit, load_id: str) -> None:
    """That is, its rejected and skipped rows, and those that history keeps for `unload`."""
    state = edit.state
    if not is_upsert(state.facts.layout):
        return edit.evict_load(load_id)
    for path in state.outputs.having("load", load_id):
        if state.outputs[path].reserve != TOMBSTONES:
            edit.evict(path, load_id)
    return None
