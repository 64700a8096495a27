"""Tells which column of the stream each of a file's is, and what a new one is called in the lake."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ingest.core.settings import StreamSettings
from ingest.schema.fields import FieldRules
from ingest.schema.model import LINEAGE, Column, ColumnIndex, by_key
from ingest.schema.names import column_key, flat_name, meaning, snake_names, unique_names

LEVEL = "\x1f"  # stands between an object's name and its field's, in a column that was taken out of the object


class Namer:
    """Reading goes by a column's `source`, the name that it would have as written, whatever the lake calls it."""

    def __init__(self, settings: StreamSettings, fields: FieldRules, known: Sequence[Column], *, is_last: bool) -> None:
        self._is_snake, self._is_last = settings.destination.is_snake_case, is_last
        self._configured = set(settings.columns)
        self._reserved = [LINEAGE] if settings.destination.lineage else []
        self._spelt = {column.spelling for column in known} | self._configured
        self._rivals = {column.written: column.spelling for column in known if column.written}
        moved = [
            (one, name) for name, rule in settings.columns.items() if rule.spellings for one in fields.spellings(name)
        ]
        self._spellings = {form(one): name for form in (self._form, column_key) for one, name in moved}
        self._fields = fields
        self._objects = {column.key for column in known if column.fields}  # and all that could hold objects
        self.twins: dict[str, str] = {}  # the key of each new column that got a suffix, and that of its look-alike
        self._flat: set[str] = set()
        self.columns = by_key(known) if is_last else {}  # the known ones, and one without a type for each new one
        self._add([column.spelling for column in known])

    def _form(self, name: str) -> str:
        return meaning(name) if self._is_snake else column_key(name)

    def renamed(self, name: str) -> str:
        """After `columns.NAME.from`."""
        if not self._spellings:
            return name
        return self._spellings.get(column_key(name)) or self._spellings.get(self._form(name), name)

    def name(self, written: Sequence[str], taken: Iterable[str] = (), *, may_nest: bool = False) -> list[str]:
        given = [name.replace(LEVEL, ".").strip() or f"column_{place}" for place, name in enumerate(written, 1)]
        wanted = self._recognized([self._rivals.get(name, name) for name in map(self.renamed, given)])
        self._flat.update(name for name, raw in zip(wanted, written, strict=True) if LEVEL in raw)
        names = unique_names(wanted, [*taken, *self._reserved], self._spelt)
        new = self._add(names)
        spellings = set(names)
        self._objects.update(map(column_key, names) if may_nest else ())
        for name, before in zip(names, wanted, strict=True):
            if name != before and (key := column_key(name)) in new:
                self.twins[key] = column_key(before)
                self.columns[key] = replace(self.columns[key], written="" if before in spellings else before)
        return names

    def _recognized(self, names: list[str]) -> list[str]:
        """In snake case, `OrderID` is the column that came as `order id`, unless the file has that as well."""
        if not self._is_snake or (keys := set(map(column_key, names))) <= self.columns.keys():
            return names
        absent = {meaning(one.spelling): one.spelling for key, one in reversed(self.columns.items()) if key not in keys}
        return [name if column_key(name) in self.columns else absent.pop(meaning(name), name) for name in names]

    def _add(self, names: Sequence[str]) -> set[str]:
        new = [name for name in names if column_key(name) not in self.columns]
        if self._is_snake and new:
            configured = set(map(column_key, self._configured))
            new.sort(key=lambda name: column_key(name) not in configured)
            taken = {column_key(column.name) for column in self.columns.values()}.union(self._reserved)
            added = [
                Column(
                    name,
                    "text",
                    unsettled=True,
                    source=source,
                    has_own_dots="." in source and not self._is_flat(source),
                )
                for source, name in zip(new, snake_names(new, taken), strict=True)
            ]
        else:
            added = [self._as_written(name) for name in new]
        self.columns = self.columns | by_key(added)
        return set(map(column_key, new))

    def _is_flat(self, name: str) -> bool:
        return name in self._flat or name.rpartition("_")[0] in self._flat

    def _as_written(self, name: str) -> Column:
        if self._is_flat(name):
            return Column(flat_name(name), "text", unsettled=True, source=name)
        return Column(name, "text", unsettled=True)

    def blank(self, key: str) -> Column:
        """A column that has no values yet. A transform is given the names as they were written."""
        column = self.columns[key]
        return column if self._is_last else replace(self._as_written(column.spelling), written=column.written)

    def keys_of(self, names: Sequence[str]) -> dict[str, str]:
        """The key of the column that each name from the config means."""
        index, keys = ColumnIndex(self.columns.values() if names else ()), {}
        for name in names:
            found = (self._find(index, spelling) for spelling in (name, *self._fields.spellings(name)[1:]))
            if column := next(filter(None, found), None):
                keys[name] = column.key
        return keys

    def _find(self, index: ColumnIndex, name: str) -> Column | None:
        """`user.id` does not mean the column `user_id` of records that have a `user`."""
        column, (parent, dot, _) = index.find(name), name.partition(".")
        is_inside = dot and (above := index.find(parent)) and above.key in self._objects
        return None if column and is_inside and "." not in column.spelling else column
