"""Decides, from the ledger alone, which earlier rows a load replaces, and which of its own lose to newer files."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field

from ingest.streams.stream import Stream
from ingest.table.ledger.records import SET_ASIDE, File, Load
from ingest.table.ledger.state import State
from ingest.table.partitioning.days import partitions_of
from ingest.table.templates import NO_DATE

COMPETING = ("replace_partition", "replace_all")
Scope = tuple[str | None, ...]


class Holder(NamedTuple):
    """A load that has rows in an output."""

    path: str
    key: str
    load: Load


class Contest(NamedTuple):
    """The loads that a load meets in one partition or, with None for that, in its whole scope."""

    partition: str | None
    newer: list[Holder]
    older: list[Holder]
    peers: list[Holder]  # that stay beside it


class Placement(Struct):
    replaced: list[Load] = field(default_factory=list)  # versions of the same file, all of whose rows go
    contests: list[Contest] = field(default_factory=list)
    beaten: set[str] = field(default_factory=set)  # partitions in which it loses to a newer file

    @property
    def evicted(self) -> list[Holder]:
        return [holder for contest in self.contests if not contest.newer for holder in contest.older]


def load_with_same_bytes(stream: Stream, file: File, digest: str, moved: str | None = None) -> Load | None:
    """The load that already stands for these bytes."""
    if moved:
        return next((load for load in file.loads if load.id == moved and load.digest == digest), None)
    # Where versions compete, bytes that come back after others are the newest version.
    loads = [file.load] if stream.mode in (*COMPETING, "upsert") else reversed(file.loads)
    return next((load for load in loads if load and load.digest == digest), None)


def delivery_of(file: File, is_dated: bool) -> int:
    """Once a file was taken away, an undated name brings another delivery rather than a change."""
    previous = file.load
    if previous is None:
        return 0
    return max(load.delivery for load in file.loads) + 1 if previous.taken and not is_dated else previous.delivery


def scope_of(stream: Stream, load: Load) -> Scope:
    return tuple(map(load.labels.get, stream.settings.destination.scope or ()))


def replaces_versions(stream: Stream, load: Load) -> bool:
    return stream.mode in (None, "replace_file") or (stream.mode == "upsert" and load.date is not None)


class Placer:
    """With `only_evicts`, no output is added while it is in use, so it looks through each partition once."""

    def __init__(self, stream: Stream, state: State, *, only_evicts: bool = False) -> None:
        self._stream, self._state, self._only_evicts = stream, state, only_evicts
        self._holders: dict[str | None, dict[Scope, list[Holder]]] = {}

    def place(self, key: str, load: Load, partitions: Collection[str], is_redo: bool) -> Placement:
        file = self._state.files.get(key)
        earlier = file.loads if file else ()
        placement = Placement([other for other in earlier if other.id == load.id])
        if not is_redo:
            versions = [other for other in earlier if other.delivery == load.delivery and other.id != load.id]
            corrected = file.corrected_by(load.digest) if file and self._stream.mode not in COMPETING else None
            placement.replaced += [
                other
                for other in versions
                if replaces_versions(self._stream, load) or other.unloaded or other is corrected
            ]
        arenas: Iterable[str | None] = partitions if self._stream.mode == "replace_partition" else ()
        for partition in [None] if self._stream.mode == "replace_all" else arenas:
            placement.contests.append(contest := self._contest(key, load, partition, earlier, is_redo))
            if contest.newer:
                placement.beaten.update(partitions if partition is None else [partition])
        return placement

    def rank(self, key: str, load: Load) -> tuple[float, str]:
        return self._stream.dating.moment(load.date, load.modified), key

    def _contest(self, key: str, load: Load, partition: str | None, own: Iterable[Load], is_redo: bool) -> Contest:
        contest, rank = Contest(partition, [], [], []), self.rank(key, load)
        for holder in self._undated_rows(key, own) if partition == NO_DATE else self._rivals(load, partition):
            other = holder.load
            if other.id == load.id:
                continue
            if holder.key == key and (partition != NO_DATE or other.delivery == load.delivery):
                (contest.newer if is_redo and other.started > load.started else contest.older).append(holder)
            elif partition == NO_DATE or (load.date and load.date == other.date):
                contest.peers.append(holder)
            else:
                (contest.newer if self.rank(holder.key, other) > rank else contest.older).append(holder)
        return contest

    def _undated_rows(self, key: str, own: Iterable[Load]) -> Iterator[Holder]:
        """There a file competes only with its own versions."""
        for load in own:
            for path in self._state.outputs.having("load", load.id):
                output = self._state.outputs[path]
                if output.partition == NO_DATE and output.epoch >= self._state.facts.laid_out:
                    yield Holder(path, key, load)

    def _rivals(self, load: Load, partition: str | None) -> list[Holder]:
        outputs = self._state.outputs
        if not (self._only_evicts and partition in self._holders):
            by_scope = self._holders[partition] = dict[Scope, list[Holder]]()
            for path in outputs if partition is None else outputs.having("partition", partition):
                output = outputs[path]
                if output.epoch >= self._state.facts.laid_out and output.partition not in SET_ASIDE:
                    for owner in dict.fromkeys(owner for owner, _ in output.shares if owner):
                        holder = Holder(path, *self._state.load(owner))
                        by_scope.setdefault(scope_of(self._stream, holder.load), []).append(holder)
        holders = self._holders[partition].get(scope_of(self._stream, load), [])
        if self._only_evicts:
            holders[:] = filter(self._still_holds, holders)
        return holders

    def _still_holds(self, holder: Holder) -> bool:
        output = self._state.outputs.get(holder.path)
        return output is not None and any(owner == holder.load.id for owner, _ in output.shares)


def partitions_held(state: State, load: Load) -> set[str]:
    outputs = (state.outputs[path] for path in state.outputs.having("load", load.id))
    return {output.partition for output in outputs if output.epoch >= state.facts.laid_out}


def partitions_lacking(stream: Stream, state: State, load: Load) -> set[str]:
    """Those for which its file has rows, and the table has none of them."""
    wanted = partitions_of(load.days, stream.settings.destination.partition_by) if load.days else set()
    return wanted and wanted - partitions_held(state, load)


def recall_beaten(stream: Stream, state: State, vacated: Iterable[tuple[Load, set[str]]]) -> None:
    """These loads have left these partitions, so those that they had beaten there are to be read again."""
    free: dict[Scope, set[str]] = {}
    for load, partitions in vacated:
        free.setdefault(scope_of(stream, load), set()).update(partitions - {NO_DATE, *SET_ASIDE})
    if stream.mode not in COMPETING or not any(free.values()):
        return
    loads = [
        (key, load)
        for key, file in state.files.items()
        for load in file.loads
        if free.get(scope_of(stream, load)) and not (load.unloaded or load.copy_of)
    ]
    for _, load in newest_in_scope(stream, state, loads) if stream.mode == "replace_all" else loads:
        lacking = set() if load.redo else partitions_lacking(stream, state, load)
        if lacking if stream.mode == "replace_all" else lacking & free[scope_of(stream, load)]:
            state.update_load(load.id, redo=True)


def newest_in_scope(stream: Stream, state: State, loads: Iterable[tuple[str, Load]]) -> list[tuple[str, Load]]:
    """The loads that `replace_all` keeps."""
    rank, latest = Placer(stream, state).rank, dict(sorted(loads, key=lambda pair: pair[1].started))
    newest = {scope_of(stream, load): load for _, load in sorted(latest.items(), key=lambda pair: rank(*pair))}
    return [
        (key, load)
        for key, load in latest.items()
        if (top := newest[scope_of(stream, load)]) is load or (load.date and load.date == top.date)
    ]
