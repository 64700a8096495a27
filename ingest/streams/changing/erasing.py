"""`ingest erase`: checks what is asked, makes it last, has it swept out, and says what is beyond reach."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.errors import ConfigError, ContentError
from ingest.schema.cells import Hints
from ingest.schema.fields import FieldRules
from ingest.schema.hashing import key_mark
from ingest.schema.model import LINEAGE, Column
from ingest.schema.resolve import Target
from ingest.schema.text_cells import TextCells
from ingest.streams.changing.erasure_sweep import Erasing, Sweep, unfinished
from ingest.streams.discovery.relocating import locate
from ingest.streams.stream import Stream
from ingest.table.claims import Claim
from ingest.table.erasure.erased import Sought, spelt
from ingest.table.erasure.purging import PATIENCE_SECONDS
from ingest.table.ledger.encoding import new_token
from ingest.table.ledger.records import ERASURE_KEY, SUPERSEDED, ClaimRecord, Erasure, File, Load
from ingest.table.ledger.state import State
from ingest.table.recovery import recover
from ingest.table.upsert.tombstones import require_settled


def erase(
    stream: Stream, where: Mapping[str, Collection[str]], *, dry_run: bool = False, patience: float = PATIENCE_SECONDS
) -> Erasing:
    """Every row that has one of a column's values. Raises `ConfigError` before any change, and quotes no value."""
    stream.refresh()
    stream.require_own_log()
    notices: list[str] = []
    with stream.ledger.view() as state:
        _require_possible(stream, state)
        sought = {one.id: one for one in (_sought(stream, state, *item, notices) for item in where.items())}
    if dry_run:
        sweep = Sweep(stream, sought, dry_run=True)
        sweep.run(lambda: False, patience)
    else:
        recover(stream.table)
        stream.fit.prove_encryption()
        with Claim(stream.table) as claim:
            claim.open(lambda state: ClaimRecord(0, (ERASURE_KEY,), (claim.id,)))
            sweep = Sweep(stream, stream.ledger.commit(partial(_begin, stream, sought)))
            sweep.run(lambda: False, patience)
    sweep.done.sources = _sources(stream, sweep.loads)
    sweep.done.notices = [*notices, *_beyond_reach(stream, sweep, where)]
    return sweep.done


def _require_possible(stream: Stream, state: State) -> None:
    name = stream.name
    if stream.form is None or state.facts.layout.get("destination.format") == "raw":
        raise ConfigError(
            f"Stream {name!r} copies files as they are, so it has no rows. `ingest unload` takes a file out."
        )
    if not stream.settings.destination.hash_key:
        raise ConfigError(
            f"Stream {name!r} needs a `destination.hash_key`, such as `openssl rand -hex 32` makes, under which to "
            "remember what is erased. Give the same one to every worker."
        )
    if state.facts.conversion:
        raise ConfigError(f"Let `ingest convert {name}` finish first.")
    stream.fit.require_here(state)
    stream.fit.require_erasures(state)


def _sought(stream: Stream, state: State, name: str, values: Collection[str], notices: list[str]) -> Sought:
    key, rules = stream.settings.destination.hash_key or "", FieldRules(stream.settings)
    schemas = [state.schema, *(state.revisions[number].schema for number in sorted(state.revisions, reverse=True))]
    path = next(filter(None, (schema.path(name) for schema in schemas)), ())
    if not all(values):
        raise ConfigError(f"An empty value of {name!r} cannot be erased.")
    if name == LINEAGE and not path:
        raise ConfigError("`ingest unload` takes out the rows of a file.")
    if stream.fit.drops(name):
        raise ConfigError(f"Stream {stream.name!r} drops {name!r}, so no row can be found by it.")
    if stream.fit.only_orders(name):
        raise ConfigError(
            f"{name!r} is `destination.order_by`, which has to be kept of an erased row, or an older one would take "
            "its place. Erase those rows by their key."
        )
    if stream.mode == "upsert" and not stream.fit.is_key(name):
        try:
            require_settled(list(filter(None, map(state.schema.find, stream.settings.primary_key))))
        except ContentError as error:
            raise ConfigError(str(error)) from None
    if not path and state.schema.columns:
        known = ", ".join(column.name for column in state.schema.columns[:30])
        raise ConfigError(f"Stream {stream.name!r} has no column {name!r}. It has: {known}.")
    if path and path[-1].hashed not in ("", key_mark(key)):
        raise ConfigError(f"{name!r} was hashed under another `destination.hash_key`. Restore that.")
    if path and path[-1].members:
        raise ConfigError(
            f"{name!r} holds objects. Name one of their fields, such as {name}.{path[-1].members[0].name}."
        )
    spelling = ".".join(column.spelling for column in path) or name
    configured = (key for key in stream.settings.columns if path and state.schema.path(key) == path)
    names = dict.fromkeys([spelling, *(one for key in configured for one in rules.spellings(key))])
    return Sought.of(list(names), {*values, *(_as_stored(values, path[-1], notices) if path else ())}, key)


def _as_stored(values: Collection[str], column: Column, notices: list[str]) -> list[str]:
    """`007` as `7`, in a column of integers."""
    while column.family == "list":
        column = column.fields[0]
    hints = Hints(column, must_type=True, formats=(column.format,) if column.format else ())
    target = Target(column, column.decimal or ".", column.order, declared=True)
    stored = TextCells(pa.array(list(values), pa.string()), hints).convert(target).values
    if stored.null_count:
        text = f"{stored.null_count:,} value(s) do not read as {column.type}, so no row of the table has them."
        notices.append(Notice("values_misfit", text))
    return list(spelt(stored).drop_null().to_pylist())


def _begin(stream: Stream, sought: Mapping[str, Sought], state: State) -> dict[str, Sought]:
    """From here on no load brings the values. Returns all that is to be swept out."""
    _require_possible(stream, state)
    if not state.facts.layout:
        stream.fit.adopt(state)
    for key, one in sought.items():
        earlier = state.erasures.get(key)
        if earlier is None:
            state.erased.put(key, one.record)
            facts = state.facts
            state.facts = replace(facts, erasures=facts.erasures + 1, retries=facts.retries + 1)
        if not (earlier and earlier.is_pending):
            state.erasures.put(key, Erasure(new_token(), is_pending=True, loads=earlier.loads if earlier else ()))
    return unfinished(state) | dict(sought)


def _sources(stream: Stream, load_ids: Collection[str]) -> list[str]:
    """Where the files of these loads, and their copies, are now."""
    with stream.ledger.view() as state:
        files = list(state.files.items())
        paths = {key: stream.intake.path_of(state, key) for key, _ in files}
    digests = {load.digest for _, file in files for load in file.loads if load.id in load_ids}

    def place(key: str, file: File, load: Load) -> str | None:
        if moved := locate(stream, file.name, load):
            return f"{moved[0].identity}/{load.moved_to[1] if load.members and load.moved_to else moved[1].entry.path}"
        path = paths[key]
        is_there = load.id == file.current and not load.taken
        return key if is_there and (path is None or load.members or stream.source.stat(path)) else None

    places = (place(key, file, load) for key, file in files for load in file.loads if load.digest in digests)
    return sorted(set(filter(None, places)))


def _beyond_reach(stream: Stream, sweep: Sweep, columns: Collection[str]) -> Iterator[str]:
    with stream.ledger.view() as state:
        files = list(state.files.values())
        has_superseded = any(output.reserve == SUPERSEDED for output in state.outputs.values())
    unread = sum(
        file.state == "failed" or bool(file.load and (file.load.unloaded or file.load.expired or file.load.replaced_by))
        for file in files
    )
    more = f" {unread:,} file(s) that failed, or whose rows have left the table, may hold such rows too." * bool(unread)
    yield Notice("sources_stay", f"Source files are neither searched nor changed.{more}")
    if named := sum(sweep.values.in_text(file.name) for file in files):
        yield Notice(
            "names_stay", f"The names of {named:,} file(s) hold such a value, and stay in paths and the ledger."
        )
    if unsure := sweep.raw.unreadable:
        text = f"These raw uploads could be searched only as plain text: {', '.join(unsure)}."
        yield Notice("raw_uploads_unread", text)
    if has_superseded and sweep.loads and not all(map(stream.fit.is_key, columns)):
        text = (
            "A key whose newest row is erased leaves the table. Its older rows that lack the value stay in "
            f"{stream.table.folder}/{SUPERSEDED}, and come back if that row's file is unloaded. Erase by the key to "
            "remove them too."
        )
        yield Notice("older_rows_left", text)
    copies = (
        "backups and snapshots" if stream.table.store.is_local else "soft-deleted blobs, blob versions and snapshots"
    )
    yield Notice("copies_stay", f"Storage's own copies, such as {copies}, keep the rows until they end.")
