"""Asks for loads to be done again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ingest.core.settings import ParseSettings
from ingest.core.threads import each
from ingest.errors import ConfigError
from ingest.streams.config import keys
from ingest.streams.config.validation import validate
from ingest.streams.discovery.relocating import digest_found, locate
from ingest.streams.discovery.selection import Found, Selection
from ingest.streams.loading.planning import is_selected
from ingest.streams.rules.modes import replaces_versions
from ingest.streams.stream import Stream
from ingest.table.claims import transact
from ingest.table.edit import Edit
from ingest.table.ledger.records import File, Load
from ingest.table.ledger.state import State
from ingest.table.upsert.rule import needs_sources
from ingest.table.upsert.schemes import tombstones_of


class ChosenLoad(NamedTuple):
    name: str
    file: File
    load: Load


def chosen_loads(stream: Stream, state: State, selection: Selection) -> list[ChosenLoad]:
    """A file that is named is also found in a folder that the source has left."""
    keys = (stream.intake.recorded_key(state, name) for name in dict.fromkeys(selection.files))
    named = ((key, file) for key in keys if (file := state.files.get(key)))
    return [
        ChosenLoad(name, file, load)
        for key, file in (named if selection.files else stream.intake.own_files(state))
        if (name := stream.intake.path_of(state, key) or file.name)
        for load in file.loads
        if is_selected(stream, name, load, selection)
    ]


def begin_reload(stream: Stream, selection: Selection, present: list[Found], *, dry_run: bool = False) -> None:
    """Mark the selected loads as pending, all at once, so that any later run finishes the reload.

    Raises `ConfigError`, having changed nothing, if a source that it needs is gone.
    """
    found = {one.entry.path: one for one in present if not one.is_remnant}
    listed = {name: one.entry for name, one in found.items()}
    with stream.ledger.view() as state:
        chosen = [one for one in chosen_loads(stream, state, selection) if stream.intake.match_of(one.file)]
        chosen = [
            one
            for one in chosen
            if not one.load.copy_of and one.file == state.files.get(stream.intake.key(state, one.name))
        ]
        is_converting = bool(state.outputs and stream.fit.conversions(state))
        renews_tombstones = is_converting and stream.mode == "upsert"
        chosen = [one for one in chosen if selection.files or renews_tombstones or not one.load.expired]
        has_stale_tombstones = bool(_stale_tombstones(stream, state))
        stream.fit.require_erasures(state)
        holding = state.holders()
        names = {load.id: file.name for file in state.files.values() for load in file.loads}

    def is_at_hand(one: ChosenLoad) -> bool:
        entry = listed.get(one.name)
        if entry and one.load.id == one.file.current:
            if one.file.state == "loaded" and one.file.version == entry.version:
                return True
            if replaces_versions(stream, one.load) and not one.load.taken:
                return True  # whatever is there now replaces it
        if entry and entry.size == one.load.size and digest_found(stream, found[one.name]) == one.load.digest:
            return True
        return locate(stream, one.name, one.load) is not None

    at_hand = {one.load.id for one, is_there in zip(chosen, each(is_at_hand, chosen), strict=True) if is_there}
    # An earlier version that its own file has overwritten can stay as it is, unless the whole table is converted.
    needed = holding if is_converting else {one.load.id for one in chosen if one.name not in listed} & holding
    if missing := sorted({names[load] for load in needed - at_hand}):
        raise ConfigError(_cannot_reload(stream, missing, is_converting, selection))
    if dry_run or not names:
        return

    def mark(state: State) -> None:
        for load_id in at_hand:
            if state.files.having("load", load_id):
                state.update_load(load_id, redo=True)
        stream.fit.adopt(state, afresh=state.holders() <= at_hand and (is_converting or not selection.files))
        retry_failures(state)

    def drop_and_mark(edit: Edit) -> None:
        for path in _stale_tombstones(stream, edit.state):
            edit.remove(path)
        mark(edit.state)

    if has_stale_tombstones:
        transact(stream.table, drop_and_mark)
    else:
        stream.ledger.commit(mark)


def _stale_tombstones(stream: Stream, state: State) -> list[str]:
    """Those that mean nothing under the config."""
    if needs_sources(state.facts.layout, stream.fit.layout, state.known):
        return list(tombstones_of(state))
    return stream.fit.foreign_tombstones(state)


def _cannot_reload(stream: Stream, missing: list[str], is_converting: bool, selection: Selection) -> str:
    shown = ", ".join(missing[:5]) + (f" and {len(missing) - 5:,} more" if len(missing) > 5 else "")
    if is_converting and not selection.is_everything:
        return f"Stream {stream.name!r} must be converted whole: give --reload without --file, --from or --to."
    other_way = "undo the change to the config" if is_converting else "choose other files with --file or --from"
    return (
        f"Stream {stream.name!r} cannot be reloaded, as these sources are gone or were overwritten: {shown}. "
        f"Nothing was changed. Put them back, `ingest unload` them, or {other_way}."
    )


def retry_failures(state: State) -> None:
    state.facts = replace(state.facts, retries=state.facts.retries + 1)
    for key in [key for key, file in state.files.items() if file.deaths]:
        state.files.put(key, replace(state.files[key], deaths=0))


def give_up(stream: Stream, load_ids: Iterable[str]) -> list[str]:
    """Stop waiting to redo loads whose sources have gone. Their rows stay as they are."""

    def clear(state: State) -> list[str]:
        names = []
        for load_id in load_ids:
            for key in state.files.having("load", load_id):
                if not state.is_claimed(key) and state.load(load_id)[1].redo:
                    state.update_load(load_id, redo=False)
                    names.append(state.files[key].name)
        return names

    return [f"A version of {name} was to be loaded again, but is gone." for name in stream.ledger.commit(clear)]


def retry(stream: Stream, names: Iterable[str], overrides: Mapping[str, object] | None = None) -> None:
    """Make these files pending, whatever became of them. `overrides` become their own `parse.` keys."""
    if overrides is not None:
        check_overrides(stream, overrides)
    paths = list(names)
    stream.fit.prove_encryption()
    stream.ledger.commit(lambda state: make_pending(stream, state, paths, overrides))


def make_pending(stream: Stream, state: State, paths: Iterable[str], overrides: Mapping[str, object] | None) -> None:
    """The transaction of `retry`."""
    stream.fit.adopt(state)
    for path in paths:
        key = stream.intake.key(state, path)
        file = replace(state.files.get(key) or File(path), context=None, deaths=0)
        state.files.put(key, file if overrides is None else replace(file, overrides=dict(overrides)))
        if file.current and file.state == "loaded" and not (file.load and file.load.copy_of):
            state.update_load(file.current, redo=True)
    redone = state.awaiting_redo()
    if state.outputs and all(load in redone for output in state.outputs.values() for load, _ in output.shares):
        stream.fit.adopt(state, afresh=True)  # or columns that were misread would stay for ever


def accept_files(stream: Stream, names: Iterable[str], present: Iterable[Found]) -> None:
    """Exempt these files from guards and checks: the version in the source or, if that is nothing new, their loads."""
    versions = {found.entry.path: found.entry.version for found in present}
    stream.fit.prove_encryption()

    def mark(state: State) -> None:
        for name in names:
            file = state.files.get(key := stream.intake.key(state, name)) or File(name)
            if name in versions and (file.version, file.state) != (versions[name], "loaded"):
                state.files.put(key, replace(file, accepted=versions[name], context=None))
            else:
                state.files.put(key, replace(file, loads=tuple(replace(load, accepted=True) for load in file.loads)))

    stream.ledger.commit(mark)


def check_overrides(stream: Stream, overrides: Mapping[str, object]) -> None:
    keys.checked({"parse": dict(overrides)})
    if "raw" in (overrides.get("format"), stream.settings.parse.format):
        raise ConfigError('`parse.format = "raw"` applies to a whole stream, not to single files.')
    keys.convert(overrides, ParseSettings, "parse.")
    validate(stream.settings_for(File("", overrides=dict(overrides))))
