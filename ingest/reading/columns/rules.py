"""Applies the `columns.` keys: gives a file's columns their names in the stream, and plans their types."""

from __future__ import annotations

import datetime as dt
import difflib
import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from ingest.core.settings import ColumnRule, StreamSettings
from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError, UnsettledError
from ingest.formats.inputs import StartOver
from ingest.formats.limits import check_columns
from ingest.reading.columns.naming import Namer
from ingest.reading.context import FileContext
from ingest.reading.discretion import Cleared
from ingest.schema import evidence as kind
from ingest.schema.cells import Hints, Infers
from ingest.schema.codes import names_code
from ingest.schema.conventions import Conventions
from ingest.schema.evidence import NOTHING, Evidence
from ingest.schema.fields import FieldRules
from ingest.schema.hashing import hash_array, hash_remaining
from ingest.schema.model import EPOCH_DIGITS, Column, Habits, Memory, Schema, by_key, column_key, declared_type
from ingest.schema.resolve import MOMENT_FAMILIES, Resolver, Target
from ingest.schema.text_cells import TextCells


class TypePlan(Struct, frozen=True):
    schema: Schema
    targets: Mapping[str, Target]  # for the file's columns, by key
    shown: Habits  # what the file teaches about its kin

    def serves(self, later: TypePlan, found: Mapping[str, Evidence]) -> bool:
        """Whether rows that were converted under this plan are what `later` would have made of them."""
        return self.schema.shape == later.schema.shape and all(
            key in self.targets and self.targets[key].serves(target, found.get(key, NOTHING))
            for key, target in later.targets.items()
        )


class Findings(Struct):
    """What a file has shown of its columns, by key."""

    names: dict[str, str] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)
    point_by_default: bool = True  # false once a separator other than the comma has left the decimal mark open


class ColumnRules:
    """A stream's rules for one step of reading: into the lake, into the transform, or out of it."""

    def __init__(
        self,
        settings: StreamSettings,
        labels: Mapping[str, str],
        folders: dict[str, str | None],
        context: FileContext,
        known: tuple[Column, ...],
        *,
        is_first: bool,
        is_last: bool,
    ) -> None:
        self.settings, self.known, self.is_first, self._is_last = settings, known, is_first, is_last
        self.keeps_text = settings.parse.types == "text" and is_first  # a transform's result has its own types
        self._year = (context.day or dt.datetime.now(dt.UTC)).year
        self._names: dict[str, str] = {}  # by key
        self.fields, self.flattens = FieldRules(settings), settings.parse.flatten and is_first
        self._namer = Namer(settings, self.fields, known, is_last=is_last)
        self.renamed = self._namer.renamed
        self._known = by_key(known)
        self.matched: set[str] = set()  # the config's names for which the file has had a column or field
        self._date_column = settings.destination.date_column if is_last else None
        self.rules: dict[str, ColumnRule] = {}  # by key, for the columns that have been named
        self.configured: dict[str, str] = {}  # their names in the config
        self.dated: str | None = None
        values = {
            name: _filled(rule.value, labels)
            for name, rule in settings.columns.items()
            if rule.value is not None and is_first and not rule.drop
        }
        self.constants: dict[str, str | float | None] = dict(
            zip(self._namer.name(list(values)), values.values(), strict=True)
        )
        self._declared = list(self.constants)
        self._folders = folders if is_first else {}  # shared by the file's readings
        fixed = set(map(column_key, self.constants))
        given = [name for name in self._folders if column_key(self.renamed(name)) not in fixed]
        self.folders = dict(zip(self._namer.name(given, self.constants), given, strict=True))
        self.constants |= {name: folders[folder] for name, folder in self.folders.items()}
        self._bind(self.constants)

    def name(self, written: Sequence[str], *, may_nest: bool = False) -> list[str]:
        """The stream's names for a file's columns. Raises StartOver if one of them takes a folder's place."""
        check_columns(len(written))
        names = self._namer.name(written, self._declared, may_nest=may_nest)
        self._names = {column_key(name): name for name in names} | self._names
        if displaced := [folder for name, folder in self.folders.items() if column_key(name) in self._names]:
            for folder in displaced:
                del self._folders[folder]
            raise StartOver
        self._bind(names)
        return names

    def _bind(self, names: Iterable[str]) -> None:
        """Give each rule to its column. Other threads are reading these, so each is replaced whole."""
        columns, dated = self.settings.columns, self._date_column
        lake = self.settings.destination
        key_names = self.settings.primary_key if lake.mode == "upsert" and self._is_last else ()
        order_by = lake.order_by if self._is_last else None
        keys = self._namer.keys_of(
            [*columns, *self.settings.primary_key, *(lake.delete_when or ()), *filter(None, [dated, order_by])]
        )
        self.named = set(keys.values())  # by any key of the config
        self.primary_key = {keys.get(name, column_key(name)): name for name in key_names}
        self._ordered_by = order_by and keys.get(order_by, column_key(order_by))
        self.configured = {keys[name]: name for name in columns if name in keys} | self.configured
        self.matched.update(self.configured[key] for key in map(column_key, names) if key in self.configured)
        rules = {key: columns[name] for key, name in self.configured.items()}
        # A second `email` is as personal as the first.
        twins = {key: rules[first] for key, first in self._namer.twins.items() if first in rules}
        hashed = {key: ColumnRule(hash=True) for key, column in self._known.items() if column.hashed}
        private = {key: ColumnRule(drop=rule.drop, hash=rule.hash) for key, rule in twins.items()}
        self.rules = private | (hashed if self.settings.destination.hash_key else {}) | rules
        self.dated = keys.get(dated or "")
        self.required = {name: keys.get(name) for name, rule in columns.items() if rule.required and self.is_first}

    def spreads(self, place: str) -> bool:
        """Whether the objects here become columns. XML cannot tell one object from a list, but the table can."""
        known = self._known.get(column_key(place))
        return self.flattens and not self.fields.keep_whole(place) and not (known and known.family == "list")

    def hashes(self, texts: pa.Array) -> pa.Array:
        return (hash_array if self.is_first else hash_remaining)(texts, self.settings.destination.hash_key or "")

    def is_hashed(self, key: str) -> bool:
        return key in self.rules and self.rules[key].hash

    def stored(self, key: str, values: pa.Array) -> pa.Array:
        return self.hashes(values) if self.is_hashed(key) else values

    def is_dropped(self, key: str) -> bool:
        if key in self.rules and self.rules[key].drop:
            return True
        return self.settings.checks.new_columns == "ignore" and self.is_unexpected(key, self._known)

    def is_unexpected(self, key: str, known: Container[str]) -> bool:
        """Whether `checks.new_columns` applies to it, given the keys of the table's columns."""
        if not self._is_last or key in known or key in self.named:
            return False
        return bool(known or self._lists_columns) and not self.fields.reach_into(self._names.get(key, key))

    @cached_property
    def _lists_columns(self) -> bool:
        return any(not rule.drop and rule.value is None for rule in self.settings.columns.values())

    def hints(self, key: str, known: Column | None, planned: Target | None, infers: Infers) -> Hints:
        counts = any("decimal(" in column.type for column in (known, planned and planned.column) if column)
        name = known.spelling if known else self._names.get(key, key)
        plain = Hints(
            known,
            null_values=self.settings.parse.null_values,
            count_digits=counts,
            infers=infers,
            year=self._year,
            is_code=names_code(name),
            path=name,
            for_field=None if self.fields.is_empty else self._for_field,
        )
        rule, dated = self.rules.get(key), key == self.dated
        is_declared = rule or dated or self.keeps_text or self.settings.parse.date_format
        return self._declaring(plain, rule, dated=dated) if is_declared else plain

    def _for_field(self, hints: Hints) -> Hints:
        rule, dated = self.fields.rule_at(hints.path), self._is_last and self.fields.is_dated(hints.path)
        return self._declaring(hints, rule, dated=dated) if rule or dated else hints

    def _declaring(self, hints: Hints, rule: ColumnRule | None, *, dated: bool) -> Hints:
        declared, own_format = (declared_type(rule), rule.format) if rule else (None, None)
        epoch = own_format if own_format in EPOCH_DIGITS else None
        date_format = None if epoch else own_format or self.settings.parse.date_format
        return replace(
            hints,
            must_type=bool(declared not in (None, "text") or own_format or dated),
            must_be_text=declared == "text" or (self.keeps_text and not declared) or hints.must_be_text,
            formats=(date_format,) if date_format and declared in (None, *MOMENT_FAMILIES) else (),
            epoch=epoch,
            loose_dates=not own_format and (dated or declared in MOMENT_FAMILIES),
            count_digits=hints.count_digits and not declared,
            dates_rows=dated,
            is_code=hints.is_code and not declared,
        )

    def constant(self, name: str, size: int, hints: Hints, value: str | float | None) -> TextCells:
        if name in self.folders:
            return TextCells(pa.repeat(pa.scalar(value, pa.string()), size), replace(hints, infers="all"))
        values = pa.repeat(pa.scalar(value if isinstance(value, str) else json.dumps(value)), size)
        return TextCells(values, hints, None if isinstance(value, str) else values.is_valid().to_numpy(False))

    def plan(self, known: tuple[Column, ...], findings: Findings, memory: Memory, kin: str) -> TypePlan:
        columns, targets = by_key(known), {}
        conventions = Conventions(findings.evidence, findings.point_by_default, memory, kin)
        resolver = Resolver(
            self.settings, self.fields, conventions, self._year, keeps_text=self.keeps_text, is_last=self._is_last
        )
        constants = set(map(column_key, self.constants))
        for key in sorted(findings.names, key=constants.__contains__):
            found = findings.evidence.get(key, NOTHING)
            if key not in findings.unnamed or found.kinds & ~kind.BLANK:
                base = columns.get(key) or self._namer.blank(key)
                targets[key] = resolver.target(base, found, self.rules.get(key), dated=key == self.dated)
                columns[key] = targets[key].column
        return TypePlan(Schema(tuple(columns.values())), targets, conventions.shown)

    def check_present(self, names: Sequence[str]) -> None:
        """Refuse a table with rows that lacks a column which the config depends on."""
        keys = {column_key(name): name for name in (*names, *self.constants)}
        needs = [(name, key, toml_key("columns", name, "required")) for name, key in self.required.items()]
        if self._date_column:
            needs.append((self._date_column, self.dated, "destination.date_column"))
        for key, name in self.primary_key.items():
            if key not in keys:
                raise _missing(name, keys, "primary_key")
        if self._ordered_by and self._ordered_by not in keys:
            raise _missing(self.settings.destination.order_by or "", keys, "destination.order_by")
        for name, bound, setting in needs:
            if bound not in keys and not ("." in name and any(map(self.fields.reach_into, names))):
                raise _missing(name, keys, setting)

    def check_related(self, keys: set[str], known: Iterable[Column]) -> None:
        """Refuse a table that has nothing to do with the stream's, such as a README."""
        expected = by_key(known).keys() - set(map(column_key, self.constants))
        if self.is_first and expected and keys and keys.isdisjoint([*expected, *self.configured]):
            # It is tried again when the table's columns change: the stray file may be the one that came first.
            raise UnsettledError(
                "the file shares no column with the table; its first is",
                value=next(name for key, name in self._names.items() if key in keys),
                remedy="If it is no data, leave it out with source.pattern or source.archive_pattern. If the columns "
                "were renamed, list the new names in columns.NAME.from. If the table holds a stray file, unload that.",
            )

    def check_dated(self, plan: TypePlan) -> None:
        if not (name := self._date_column) or not plan.targets:
            return
        targets, path = plan.targets, plan.schema.path(name)
        for column in path:
            brought = {target.column.key: target for target in targets.values()}
            if column.key not in brought:
                raise _missing(name, {}, "destination.date_column")
            if column.family == "list":
                break
            targets = brought[column.key].children
        if not path:
            raise _missing(name, {}, "destination.date_column")
        if column.family not in MOMENT_FAMILIES:
            raise ContentError(
                f"destination.date_column has to hold dates, but its type is {column.family}",
                column=column.name,
                remedy='Choose another column, or set its type to "date" and run with --reload.',
            )

    def check_expected(self, plan: TypePlan, known: Iterable[Column]) -> None:
        keys = by_key(known) if self.settings.checks.new_columns == "fail" else None
        new = [
            one.column.spelling
            for key, one in plan.targets.items()
            if keys is not None and self.is_unexpected(key, keys)
        ]
        if new:
            raise ContentError(
                'checks.new_columns is "fail", and the file has new columns',
                value=Cleared(", ".join(new)),
                remedy="To let them in, name each under columns., with its type or a description.",
            )


def _filled(value: str | float, labels: Mapping[str, str]) -> str | float:
    if not isinstance(value, str):
        return value
    return re.sub(r"\{(\w+)\}", lambda match: labels.get(match[1], match[0]), value)


def _missing(name: str, keys: Mapping[str, str], setting: str) -> ContentError:
    nearest = difflib.get_close_matches(column_key(name), keys, 1, 0)
    return ContentError(
        f"{setting} needs a column {name!r}, which the file lacks{'; the nearest is' if nearest else ''}",
        value=keys[nearest[0]] if nearest else None,
        remedy=f"Correct the name, or list the file's spelling in {toml_key('columns', name)}.from.",
    )
