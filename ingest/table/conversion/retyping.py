"""Gives stored values another type, but only if each of them stays what it was."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ingest.core.settings import StreamSettings
from ingest.core.toml_keys import toml_key
from ingest.errors import ContentError
from ingest.schema import evidence as kind
from ingest.schema.buffers import Vector, flags
from ingest.schema.cells import Converted, Hints, arrow_type
from ingest.schema.model import EPOCH_DIGITS, Column
from ingest.schema.resolve import MOMENT_FAMILIES, NUMBER_FAMILIES, Target
from ingest.schema.text_cells import TextCells
from ingest.schema.typed_cells import cells_of


class ZonedTimesError(ContentError):
    """Text that is to become times has offsets."""


def retyped(values: pa.Array, old: Column, new: Column, settings: StreamSettings, path: str = "") -> pa.Array:
    """Raises `ContentError` for a value that would be lost or changed."""
    path = path or new.name
    if old.type == new.type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), arrow_type(new))
    if old.type == "text" or (old.family in NUMBER_FAMILIES and new.family in MOMENT_FAMILIES):
        converted, changed = _from_text(values.cast(pa.string()), old, new, settings, path)
    else:
        converted = _converted(values, old, new)
        changed = np.zeros(len(values), bool)
        if new.type != "text" and not new.fields:
            back = _converted(converted.values, new, old).values
            changed = flags(pc.fill_null(pc.not_equal(values, back), True)) & flags(values.is_valid())
    if converted.misfits is not None and converted.explain:
        fault = converted.explain(int(converted.misfits.argmax()))
        remedy = fault.remedy.replace("{column}", toml_key("columns", path)) if fault.is_unsettled else None
        raise ContentError(fault.problem, column=path, value=fault.value, remedy=remedy)
    if changed.any():
        value = str(values[int(changed.argmax())])
        raise ContentError(f"a value would not be the same as {new.type}", column=path, value=value)
    return converted.values


def _converted(values: pa.Array, old: Column, new: Column) -> Converted:
    target = replace(Target.for_stored(new, old), mark=".", declared=True)
    return cells_of(values, Hints(new, must_type=new.type != "text")).convert(target)


def _from_text(
    values: pa.Array, old: Column, new: Column, settings: StreamSettings, path: str
) -> tuple[Converted, Vector]:
    """As a load would read it. Also gives the rows that would lose a leading zero, a symbol, or their words."""
    epoch = new.format if new.format in EPOCH_DIGITS else None
    hints = Hints(
        new,
        must_type=True,
        formats=(new.format,) if new.format and not epoch else (),
        epoch=epoch,
        loose_dates=new.family in MOMENT_FAMILIES,
        null_values=settings.parse.null_values,
    )
    cells = TextCells(values, replace(hints, year=new.year or hints.year))
    kinds = cells.survey.kinds
    if new.type == "timestamp" and (kinds & kind.ZONED).any():
        raise ZonedTimesError("times with and without an offset cannot share a column", column=path)
    converted = cells.convert(Target(new, new.decimal, new.order, declared=True))
    # Words such as N/A are null only in a column that has waited for its type.
    lossy = (0 if old.unsettled else kind.PLACEHOLDER) | (kind.CODE | kind.SYMBOL) * (new.family in NUMBER_FAMILIES)
    return converted, kinds & lossy > 0
