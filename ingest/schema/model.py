"""A stream's columns, as the ledger stores them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ingest.schema.names import column_key as column_key
from ingest.schema.names import meaning, snake_names

if TYPE_CHECKING:
    from ingest.core.settings import ColumnRule

LINEAGE = "_source_file"
UTC_TIMESTAMP = "timestamp(UTC)"
MAX_PRECISION = 38
EPOCH_DIGITS = {"epoch_s": 6, "epoch_ms": 3}  # the formats that count from 1970, and their digits short of microseconds
_SIMPLE_TYPES = ("text", "integer", "float", "boolean", "date", "timestamp")
_DECIMAL = re.compile(r"decimal\(\s*(\d{1,3})\s*,\s*(\d{1,3})\s*\)", re.ASCII)


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    fields: tuple[Column, ...] = ()  # a struct's fields, or a list's one item
    unsettled: bool = False  # stored as text until a file shows its type
    seen: int = 0  # the kinds of value that later files must reckon with
    whole: int = 0  # most digits before the mark, in a decimal
    decimal: str | None = None  # the first mark that was settled, under which stored text is converted
    order: str | None = None  # likewise: "dmy" or "mdy"
    format: str | None = None  # the strptime format that settled it
    zone: str | None = None  # where a bare date's midnight lies, among times with an offset
    digits: int = 0  # of every stored integer, if they are known to have equally many
    waiting: str = ""  # the tags of the kins whose values wait as text for a mark or an order
    year: int = 0  # of the first file whose dates waited as text, for their two-digit years
    decodes: bool = False  # bytes are stored in this text column as the text that they spell, not as Base64
    source: str = ""  # the name by which files bring it, if `name` was made from that
    has_own_dots: bool = False  # those in `source` are part of one key, and do not join the levels of a flattened field
    written: str = ""  # the spelling that got a suffix, because a file had it beside a look-alike
    hashed: str = ""  # `hashing.key_mark` of the key under which its values are hashed

    @property
    def spelling(self) -> str:
        return self.source or self.name

    @property
    def key(self) -> str:
        """What identifies the column, whatever the lake calls it."""
        return column_key(self.source or self.name)

    @property
    def members(self) -> tuple[Column, ...]:
        """The fields of a struct, or of the structs in a list."""
        return self.fields[0].members if self.fields and self.family == "list" else self.fields

    @property
    def family(self) -> str:
        """The type without its details, such as `decimal` or `list`."""
        return self.type.partition("<")[0].partition("(")[0]


class Habits(Struct, frozen=True, omit_defaults=True):
    """What the files of one kin have shown, as the kinds in `evidence`. Columns are given by their keys."""

    encoding: str | None = None
    marks: int = 0
    column_marks: tuple[tuple[str, int], ...] = ()  # only once a single file has had both marks
    dotted: tuple[tuple[str, int], ...] = ()  # the order of dates with dots
    slashed: tuple[tuple[str, int], ...] = ()  # and with slashes or hyphens


Memory = tuple[tuple[Habits, str], ...]  # each with the tags of the kins that have them, between spaces


class Schema(Struct, frozen=True, omit_defaults=True):
    columns: tuple[Column, ...] = ()
    inputs: tuple[Column, ...] = ()  # the columns as they reach the stream's transform
    memory: Memory | None = None  # None until a file is read against a schema of ledger format 1
    matched: tuple[str, ...] = ()  # the `columns.` keys that a file has had a column for, though none is stored

    @property
    def shape(self) -> tuple[object, ...]:
        """Equal for two schemas exactly when their Arrow schemas are equal."""
        return _shape(self.columns)

    def find(self, name: str) -> Column | None:
        """The column that a name from a user means, in either spelling."""
        return _index(self.columns).find(name)

    def path(self, name: str) -> tuple[Column, ...]:
        """The same, or for a dotted name the column and the fields that lead to it. Empty if there is none."""
        return _path(self.columns, name) if name else ()

    def date_path(self, name: str | None) -> tuple[Column, ...]:
        """The path to `destination.date_column`. Empty unless it gives each row one date or time."""
        path = self.path(name or "")
        is_single = all(column.family == "struct" for column in path[:-1])
        return path if path and is_single and path[-1].family in ("date", "timestamp") else ()


class ColumnIndex:
    def __init__(self, columns: Iterable[Column]) -> None:
        listed = list(columns)
        made = [column for column in reversed(listed) if column.source]
        self._keyed = {column_key(column.name): column for column in made} | by_key(listed)
        self._meant = {meaning(column.source): column for column in made}
        # `user.id` is the field, also where the column `user_id` came first and left it the suffix.
        fields = [one for one in listed if "." in one.written]
        self._exact = {
            one.written: one for one in fields if "." not in self._keyed.get(column_key(one.written), one).spelling
        }
        self._exact |= {column.source: column for column in made} | {column.name: column for column in listed}

    def find(self, name: str) -> Column | None:
        return self._exact.get(name) or self._keyed.get(column_key(name)) or self._meant.get(meaning(name))


_index = lru_cache(maxsize=32)(ColumnIndex)


def _path(columns: tuple[Column, ...], name: str) -> tuple[Column, ...]:
    index = _index(columns)
    for dot in re.finditer(r"\.", name):
        parent = index.find(name[: dot.start()])
        if parent and (rest := _path(parent.members, name[dot.end() :])):
            return parent, *rest
    return (column,) if (column := index.find(name)) else ()


def _shape(columns: tuple[Column, ...]) -> tuple[object, ...]:
    return tuple((column.name, column.type, _shape(column.fields)) for column in columns)


def by_key(columns: Iterable[Column]) -> dict[str, Column]:
    return {column.key: column for column in columns}


def nested_type(family: str, fields: Sequence[Column]) -> str:
    inner = fields[0].type if family == "list" else ", ".join(f"{field.name}: {field.type}" for field in fields)
    return f"{family}<{inner}>"


def with_names(columns: Sequence[Column], *, is_snake_case: bool) -> tuple[Column, ...]:
    """The columns and their fields under the other `destination.names`. Their keys stay."""
    sources = [column.spelling for column in columns]
    names = snake_names(sources, {LINEAGE}) if is_snake_case else sources
    return tuple(
        replace(
            _with_field_names(column, is_snake_case),
            name=name,
            source=source if is_snake_case else "",
            has_own_dots=is_snake_case and "." in column.name,
        )
        for column, source, name in zip(columns, sources, names, strict=True)
    )


def _with_field_names(column: Column, is_snake_case: bool) -> Column:
    if not column.fields:
        return column
    if column.family == "list":
        fields: tuple[Column, ...] = (_with_field_names(column.fields[0], is_snake_case),)
    else:
        fields = with_names(column.fields, is_snake_case=is_snake_case)
    return replace(column, type=nested_type(column.family, fields), fields=fields)


def with_sources(columns: tuple[Column, ...], others: tuple[Column, ...]) -> tuple[Column, ...]:
    """For columns that are known by their names in the lake alone, as a Delta log gives them."""
    named = {other.name: other for other in others if other.source or other.fields}
    return tuple(
        replace(column, source=other.source, fields=with_sources(column.fields, other.fields))
        if not column.source and (other := named.get(column.name))
        else column
        for column in columns
    )


def decimal_digits(type_name: str) -> tuple[int, int] | None:
    """The precision and scale of a decimal type."""
    match = _DECIMAL.fullmatch(type_name)
    return (int(match[1]), int(match[2])) if match else None


def check_type(text: str) -> None:
    """Raise ValueError unless `text` is a type that a column can declare."""
    digits = decimal_digits(text)
    if digits is None and text not in _SIMPLE_TYPES:
        raise ValueError(f"{text!r} is not a type: use {', '.join(_SIMPLE_TYPES)} or decimal(p,s)")
    if digits and not (1 <= digits[0] <= MAX_PRECISION and digits[1] <= digits[0]):
        raise ValueError(f"{text!r} needs a precision from 1 to {MAX_PRECISION}, and a scale that is no larger")


def declared_type(rule: ColumnRule | None) -> str | None:
    if rule and rule.hash:
        return "text"
    if rule and rule.format in EPOCH_DIGITS:
        return "timestamp"
    return "".join(rule.type.split()) if rule and rule.type else None


def changes(old: Schema, new: Schema) -> list[str]:
    return _changes(old.columns, new.columns, "")


def _changes(old: tuple[Column, ...], new: tuple[Column, ...], prefix: str) -> list[str]:
    earlier, sentences = by_key(old), []
    for column in new:
        before, name = earlier.pop(column.key, None), prefix + column.name
        if before is None:
            sentences.append(f"{name} added ({column.type})")
        elif before.family == column.family == "struct":
            sentences += _changes(before.fields, column.fields, name + ".")
        elif before.type != column.type:
            sentences.append(f"{name}: {before.type} to {column.type}")
    return sentences + [f"{prefix}{column.name} removed" for column in earlier.values()]
