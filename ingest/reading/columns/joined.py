"""Tells apart what each of several files, read as one, has shown: marks, orders of day and month, and placeholders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ingest.reading.columns.converter import Converter
from ingest.reading.context import FileContext
from ingest.schema import evidence as kind
from ingest.schema.habits import combined, recall, tag_of
from ingest.schema.text_cells import TextCells


class Shown(NamedTuple):
    """By one file, in one column."""

    key: str
    kinds: int
    spread: int
    placeholders: int


def evidence_by_file(
    joined: Converter, counts: Sequence[int], contexts: Sequence[FileContext]
) -> list[tuple[Shown, ...]] | None:
    """None if the files differ in ways that this cannot show."""
    blocks, joined.written = joined.written or [], None
    findings, targets = joined.findings, joined.latest.targets if joined.latest else {}
    kinds = {key: findings.evidence[key].kinds for key in targets if key in findings.evidence}
    years = {context.day and context.day.year for context in contexts}
    if findings.unnamed & targets.keys() or (len(years) > 1 and any(one & kind.SHORT_YEAR for one in kinds.values())):
        return None
    keys = [key for key in kinds if kinds[key] & (kind.BY_HABIT | kind.DOTTED) and key in blocks[0]]
    if _is_usual(joined, [kinds[key] for key in keys], {context.kin for context in contexts}):
        keys = []
    keys += [key for key in blocks[0] if key not in keys and _may_get_notice(joined, key, kinds.get(key, 0))]
    starts, columns = np.cumsum([0, *counts[:-1]]), []
    for key in keys:
        surveys = [cells.survey for block in blocks if isinstance(cells := block[key], TextCells)]
        by_row = np.concatenate([(survey.kinds, survey.spread) for survey in surveys], axis=1)
        nulled = np.add.reduceat(by_row[0] == kind.PLACEHOLDER, starts, dtype=int) * (key in joined.placeholders)
        by_file = np.vstack((np.bitwise_or.reduceat(by_row, starts, axis=1), nulled))
        columns.append([Shown(key, *own) for own in by_file.T.tolist()])
    return list(zip(*columns, strict=True)) or [()] * len(counts)


def _may_get_notice(joined: Converter, key: str, kinds: int) -> bool:
    target = joined.latest.targets.get(key) if joined.latest else None
    is_kept_as_text = target is not None and target.column.type == "text" and not kinds & kind.TEXT
    return key in joined.placeholders or (is_kept_as_text and bool(kinds & (kind.SYMBOL | kind.BY_HABIT)))


def _is_usual(joined: Converter, kinds: list[int], kins: set[str]) -> bool:
    """Whether there are only decimal points between commas, which settle nothing and teach nothing new."""
    if not joined.latest or not joined.findings.point_by_default:
        return False
    if any(one & (kind.COMMA | kind.COMMA_OR_GROUP | kind.DOTTED | kind.SLASHED) for one in kinds):
        return False
    habits = {recall(joined.memory, tag_of(kin)) for kin in kins}
    return all(combined(own, joined.latest.shown) == own and not own.marks & kind.COMMA for own in habits)
