"""Makes columns of the stored fields that `parse.flatten`, or a column's `from`, takes out of their objects."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from ingest.core.settings import StreamSettings
from ingest.schema.fields import FieldRules
from ingest.schema.model import Column, nested_type
from ingest.schema.names import flat_name, snake_case

Path = tuple[Column, ...]


def as_flattened(column: Column) -> Column:
    """Under the name that a load gives to a field, for one that is named by its dotted path."""
    return replace(column, name=flat_name(column.name), source=column.name)


def lifted(columns: Path, settings: StreamSettings, *, is_snake_case: bool) -> list[tuple[Column, Path]]:
    """Each column as a load would name it, with the path to its values. An object lacks the fields that have left."""
    rules = FieldRules(settings)

    def parts(path: Path, place: str, is_column: bool) -> Iterator[tuple[Column, Path]]:
        """What stays in this place comes first, if anything does."""
        column, staying, leaving = path[-1], list[Column](), list[tuple[Column, Path]]()
        spreads = is_column and settings.parse.flatten and not rules.keep_whole(place)
        for field in column.fields if column.family == "struct" and not settings.transform else ():
            inner, leaves = f"{place}.{field.spelling}", spreads or rules.new_name(place, field.spelling) is None
            for part, source in parts((*path, field), inner, leaves):
                if len(source) > len(path) + 1:
                    leaving.append((part, source))
                elif leaves:
                    name = snake_case(inner) if is_snake_case else flat_name(inner)
                    leaving.append((replace(part, name=name, source=inner, has_own_dots=False), source))
                else:
                    staying.append(part)
        if not leaving:
            yield column, path
        elif staying:
            yield replace(column, type=nested_type("struct", staying), fields=tuple(staying)), path
        yield from leaving

    return [part for column in columns for part in parts((column,), column.spelling, True)]
