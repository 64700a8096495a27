"""Works out what `ingest convert` would do, and proves on every stored row that it loses nothing."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial, reduce
from operator import or_

import pyarrow as pa
from msgspec.structs import replace

from ingest.core.notices import Notice
from ingest.errors import ConfigError, ContentError
from ingest.formats import open_encoder
from ingest.schema.buffers import single
from ingest.schema.cells import arrow_type
from ingest.schema.conflicts import declared_conflicts, text_around
from ingest.schema.model import LINEAGE, Column, by_key
from ingest.schema.names import meaning
from ingest.streams.changing.relayout import Relayout
from ingest.streams.rules.provenance import column_bits, recipe_of
from ingest.streams.stream import Stream
from ingest.table.columns import stored_schema
from ingest.table.conversion.recasting import Recast, Step
from ingest.table.conversion.retyping import ZonedTimesError, retyped
from ingest.table.delta.schema import require_valid_names
from ingest.table.erasure.purging import unless_overtaken
from ingest.table.ledger.records import SET_ASIDE, TOMBSTONES, Conversion, Load, Output, Revision
from ingest.table.ledger.state import State
from ingest.table.partitioning.days import day_number, pack_days
from ingest.table.rewriting import Rewrite, batches
from ingest.table.upsert import rule as upsert_rule
from ingest.table.upsert.schemes import KEYED, tombstones_of
from ingest.table.upsert.tombstones import key_text

_KEY = re.compile(r'"([^"]+)": ?')
_DATED_BY = "destination.date_column"


def convertible(state: State) -> dict[str, Output]:
    outputs = state.outputs.items()
    return {path: one for path, one in outputs if one.partition not in SET_ASIDE and one.reserve != TOMBSTONES}


class ConversionPlan:
    """For the table's columns and layout as they are in `state`. Each method raises `ConfigError` to refuse it."""

    def __init__(self, stream: Stream, state: State) -> None:
        self._stream, self._facts, self._source = stream, state.facts, state.schema
        self._was_snake_case = state.facts.layout.get("destination.names") == "snake_case"
        self._zoned: set[str] = set()
        self._checked: dict[str, Output] = {}
        self._days: dict[str, set[int]] = {}
        self.keys, self.recast = stream.fit.changed_keys(state), self._recast()
        self._is_mixed = any(state.outputs.having("epoch", epoch) for epoch in range(state.facts.laid_out))
        self._buried = list(self._in_json_text(state))
        self._schemes = {output.partition for output in tombstones_of(state).values()}
        self._require_possible(state)

    @property
    def changes(self) -> list[str]:
        """Empty if the stored rows follow the config."""
        layout = self._stream.fit.layout
        keys = [f"{key}: {self._facts.layout.get(key) or 'unset'} to {layout.get(key) or 'unset'}" for key in self.keys]
        columns = self.recast.changes() or (
            ["columns' spellings"] if self.recast.new.columns != self._source.columns else []
        )
        columns += [f"{name} looked for in JSON text" for name, _, _ in self._buried]
        return keys + columns or ["outputs of an earlier layout"] * self._is_mixed

    def notices(self) -> Iterator[str]:
        hashed = [step for step in self.recast.steps if step.new.hashed != step.old.hashed]
        if typed := [step.path for step in hashed if step.old.type != "text"]:
            yield Notice(
                "hashed_as_stored",
                f"{', '.join(typed)}: how the files spelt these values was not stored, so they are hashed as `ingest "
                "read` spells them. A file that spells one otherwise gives another hash.",
            )
        for column in self.recast.new.columns:
            first, _, suffix = column.key.rpartition("_")
            if suffix.isdecimal() and first in self._stream.fit.hidden and not column.hashed:
                text = f"{column.name} stays in clear. If it holds such values too, drop or hash it, and convert again."
                yield Notice("look_alike_stays", text)

    def is_current(self, state: State) -> bool:
        facts = state.facts
        return (facts.epoch, facts.layout, state.schema.columns) == (
            self._facts.epoch,
            self._facts.layout,
            self._source.columns,
        )

    def check(self) -> None:
        """Read the outputs that have not been read yet. It changes nothing."""
        table = self._stream.table
        with table.ledger.view() as state:
            unchecked = self._unchecked(state)
        for batch in batches(unchecked):
            if not unless_overtaken(table, batch, partial(self._check, batch)):
                return

    def is_checked(self, state: State) -> bool:
        return self.is_current(state) and not self._unchecked(state)

    def begin(self, state: State) -> bool:
        """In a transaction: adopt the config and stop the stream, unless a load has come in since the check."""
        if not self.is_checked(state):
            return False
        if state.erasures.having("pending"):
            raise ConfigError(
                f"An erasure is under way. Let it finish, or run `ingest erase {self._stream.name}` again."
            )
        stream, source, keys = self._stream, state.facts.revision, self.recast.new_keys
        if self._source.columns != state.known.columns or source not in state.revisions:
            state.revisions.put(source := max(state.revisions, default=0) + 1, Revision(self._source))
        stream.fit.adopt(state, afresh=True)
        before = state.facts.columns
        facts, changes = state.facts, tuple(self.recast.changes())
        state.revisions.put(facts.revision, Revision(self.recast.new, "", stream.table.store.now(), changes))
        conversion = Conversion(source, facts.revision, self._was_snake_case)
        facts = replace(facts, conversion=conversion, laid_out=facts.epoch, kept_from="")
        facts = replace(facts, columns=tuple(keys.get(key, key) for key in facts.columns))
        if _DATED_BY in self.keys:  # files now meet in other partitions
            facts = replace(facts, rules={name: {} for name in facts.rules})
        if self.recast.hides:
            facts = replace(facts, concealed=())
        if not stream.settings.transform and all(rule.value is None for rule in stream.settings.columns.values()):
            facts = replace(facts, recipes=facts.recipes | {stream.name: (recipe_of(stream),)})
        state.facts = facts
        places = list(enumerate(before))
        inherited = [  # whoever brought an object has brought the columns that come out of it
            (sum(1 << place for place, key in places if key == origin), int(column_bits(state, frozenset([new])), 16))
            for new, origin in self.recast.origins.items()
        ]
        for key, file in list(state.files.items()):
            if (loads := tuple(_inheriting(self._redated(load), inherited) for load in file.loads)) != file.loads:
                state.files.put(key, replace(file, loads=loads))
        return True

    def _recast(self) -> Recast:
        return Recast(self._source, self._stream.settings, was_snake_case=self._was_snake_case, zoned=self._zoned)

    def _unchecked(self, state: State) -> dict[str, Output]:
        return {path: output for path, output in convertible(state).items() if self._checked.get(path) != output}

    def _redated(self, load: Load) -> Load:
        """A load keeps the days in which other files beat it, unless rows are dated otherwise from now on."""
        if load.expired or load.copy_of:
            return load
        days = pack_days(self._days.get(load.id, ()))
        if _DATED_BY not in self.keys and not self._is_mixed:
            days = load.days | {month: bits | load.days.get(month, 0) for month, bits in days.items()}
        elif load.days and not self._stream.settings.destination.date_column:
            days = pack_days([day_number(self._stream.dating.day(load.date, load.modified))])
        return replace(load, days=days)

    def _require_possible(self, state: State) -> None:
        stream, new, lake = self._stream, self.recast.new, self._stream.settings.destination
        if (state.facts.layout["destination.format"] == "raw") != (stream.form is None):
            raise self._refusal('files that are copied as they are, under `parse.format = "raw"`, have no columns.')
        if stream.form is None:
            return
        if keys := upsert_rule.needs_sources(state.facts.layout, stream.fit.layout, self._source):
            raise self._refusal(f"which rows win goes by `{keys[0]}`, and the lines that lost are not all stored.")
        kept = {
            step.old
            for step in self.recast.steps
            if (step.old.type, step.old.hashed) == (step.new.type, step.new.hashed)
        }
        for name in filter(None, [lake.order_by, *lake.delete_when]):
            if (column := self._source.find(name)) and column not in kept:
                raise self._refusal(f"{name} decides which rows win, so its values must stay as they are.")
        if stream.fit.foreign_tombstones(state):
            raise self._refusal("it knows its expired keys only under the `destination.hash_key` that it had.")
        for old, column, *_ in self._key_steps():
            if old.hashed != column.hashed and not all(scheme.startswith(KEYED) for scheme in self._schemes):
                raise self._refusal(
                    f"keys expired before it had a `destination.hash_key`, so {old.name} must stay clear."
                )
        if conflicts := declared_conflicts(new, stream.settings):
            raise self._refusal(f"{'; '.join(conflicts)}.")
        for number in {output.revision for output in convertible(state).values()}:
            if _differ_in_hashing(state.revisions[number].schema.columns, self._source.columns):
                raise self._refusal("a reload has hashed only some of its rows.")
        if self._source.columns and not new.columns:
            raise self._refusal("no column would be left.")
        if lake.lineage and any(column.name == LINEAGE for column in new.columns):
            raise self._refusal(f"it has a column {LINEAGE} of its own.")
        dated = new.path(lake.date_column or "")
        if lake.date_column and new.columns and not dated:
            raise self._refusal(f"`destination.date_column` names {lake.date_column!r}, which it does not have.")
        if dated and not new.date_path(lake.date_column):
            raise self._refusal(f'`destination.date_column` is stored as {dated[-1].type}. Set its `type` to "date".')
        try:
            if stream.form.is_delta:
                require_valid_names(new, lake.partition_by)
            if new.columns:
                open_encoder(stream.form, stored_schema(new, lake.lineage), io.BytesIO())
        except ContentError as error:
            raise self._refusal(str(error)) from None

    def _check(self, batch: Mapping[str, Output]) -> bool:
        table, form = self._stream.table, self._stream.form
        with table.ledger.view() as state:
            if not self.is_current(state) or any(state.outputs.get(path) != one for path, one in batch.items()):
                return False
            relayout = Relayout(self._stream, state, self.recast, batch, 0)
        relayout.days = self._days
        with closing(Rewrite(table, table.staging("reader"), batch if form else {}).rows()) as parts:
            for path, rows, shares in parts:
                try:
                    for _, part, _ in relayout.shape(path, rows, shares):
                        self._refuse_buried(part)
                        if form and form.quoting == "none":
                            open_encoder(form, part.schema, io.BytesIO()).write(part)
                    self._refuse_respelt_keys(rows)
                except ContentError as error:
                    if not isinstance(error, ZonedTimesError) or error.column in self._zoned:
                        raise self._refusal(f"in {path}, {error}") from None
                    self._zoned.add(error.column or "")
                    self.recast, self._checked = self._recast(), {}
                    return False
        try:
            for path in () if form else batch:
                relayout.copy_of(path)
        except ContentError as error:
            raise self._refusal(str(error)) from None
        self._checked |= batch
        return True

    def _key_steps(self) -> list[Step]:
        """Those of the key's columns, if tombstones have to be found by them."""
        key = [self._source.find(name) for name in self._stream.settings.primary_key] if self._schemes else []
        return [step for step in self.recast.steps if step.old in key]

    def _refuse_respelt_keys(self, rows: pa.Table) -> None:
        """A tombstone has a hash of its key's text, so the stored keys stand in for those that have left."""
        for old, new, *_ in self._key_steps():
            if old.type != new.type and pa.field(old.name, arrow_type(old)) in rows.schema:
                values = single(rows[old.name])
                if key_text(values, old) != key_text(retyped(values, old, new, self._stream.settings), new):
                    problem = "the keys would be spelt otherwise, and the expired or erased ones no longer known"
                    raise ContentError(problem, column=old.name)

    def _in_json_text(self, state: State) -> Iterator[tuple[str, str, str]]:
        """Each field, hidden anew, whose object is stored as text: its name, the column, and its own last name."""
        for name in self._stream.fit.changed_fields(state):
            if path := text_around(self.recast.new, name):
                yield name, path[0].name, meaning(name.rpartition(".")[2])

    def _refuse_buried(self, rows: pa.Table) -> None:
        for name, column, field in self._buried:
            if field in map(meaning, {key for value in rows[column].to_pylist() for key in _KEY.findall(str(value))}):
                problem = f"{name} lies in objects that are stored as JSON text"
                raise ContentError(problem, column=column, remedy="Drop or hash the whole column.")

    def _refusal(self, reason: str) -> ConfigError:
        name = self._stream.name
        return ConfigError(
            f"Stream {name!r} cannot be converted from its stored rows: {reason} Nothing was changed. Change the "
            f"config, or read the source files again with `ingest run {name} --reload`."
        )


def _inheriting(load: Load, inherited: list[tuple[int, int]]) -> Load:
    if load.columns is None or not inherited:
        return load
    bits = int(load.columns, 16)
    return replace(load, columns=f"{reduce(or_, (new for old, new in inherited if bits & old), bits):x}")


def _differ_in_hashing(written: tuple[Column, ...], table: tuple[Column, ...]) -> bool:
    later = by_key(table)
    pairs = ((column, later[key]) for key, column in by_key(written).items() if key in later)
    return any(
        (one.hashed != other.hashed and not one.unsettled) or _differ_in_hashing(one.fields, other.fields)
        for one, other in pairs
    )
