"""Chooses one stream's keys from its files' names and from samples of them, and notes why, or why it cannot."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Collection, Sequence
from itertools import combinations, pairwise

from msgspec import Struct

from ingest.core.settings import SourceSettings, StreamSettings
from ingest.service.views.proposal import overlap
from ingest.service.views.proposal.grouping import marker_of
from ingest.service.views.proposal.overlap import Delivery, Relation
from ingest.service.views.proposal.sampling import Sample
from ingest.storage import Entry
from ingest.streams.discovery.matching import Matcher
from ingest.streams.discovery.name_shapes import Shape, shape_of
from ingest.streams.rules.advice import Keys

MOST_SERIES, MOST_DELIVERIES, MOST_PARTS = 3, 4, 8  # that are read: of a stream, of a series, of a delivery
_ALL_COUNT: Keys = {"destination.mode": "replace_file"}
Reader = Callable[[Entry], Sample | None]


class Question(Struct):
    text: str
    answers: dict[str, Keys] = {}  # the keys that each calls for


class StreamProposal(Struct):
    name: str
    files: int
    keys: Keys = {}
    reasons: list[str] = []
    undecided: list[Question] = []
    optional: Keys = {}  # that would fit, but that nobody asked for
    newest: str | None = None  # of its files that are small enough to sample


class Decider:
    def __init__(self, proposal: StreamProposal, files: Sequence[Entry], base: StreamSettings) -> None:
        self._proposal, self._files, self._base = proposal, files, base
        self._shape, self._in_folders = Shape(), False

    def read_names(self, markers: Collection[str], others: Sequence[str]) -> None:
        """`others` are the source's files that this stream must not take."""
        paths, marker = [entry.path for entry in self._files], marker_of(self._files, markers)
        if marker:
            self._decide({"source.wait_for": marker}, f"Files come with a marker, so each waits for its {marker}.")
        if marker and "{" not in marker and all("/" in path for path in paths):
            self._in_folders = True
            self._decide({"source.delivery": "folder"}, "The files of a folder load together, whole or not at all.")
        for is_strict in (False, True):
            shape = self._shape = shape_of(paths, in_folders=self._in_folders, is_strict=is_strict)
            if not any(map(self._matcher(shape.keys).match, others)):
                break
        self._proposal.keys = shape.keys | self._proposal.keys
        if is_strict and shape.labels:
            self._ask("To keep other files out, the pattern lists the series that were seen. A new one must be added.")
        for label, values in shape.labels:
            shown = ", ".join(values[:3]) + f" and {len(values) - 3:,} more" * (len(values) > 3)
            self._proposal.reasons.append(f"The label `{label}` tells series of files apart: {shown}.")
        if shape.unread_date:
            self._ask(
                f"{shape.unread_date} in a name looks like a date, but its spelling is not certain. Put `%Y`, `%m` and "
                "`%d` in its place in the pattern. Until then, files go by their modified time."
            )

    def read_rows(self, read: Reader) -> None:
        deliveries = self._sample(read)
        if not deliveries:
            return
        samples = [one.sample for one in deliveries]
        candidates = overlap.date_columns(deliveries)
        column = self._base.destination.date_column or next(iter(candidates), None)
        if unsettled := sorted(set.intersection(*(one.unsettled for one in samples))):
            self._ask(
                f"The values of {', '.join(unsettled)} can be read in two ways. Set `parse.date_format` or "
                "`parse.decimal` with --set, and try again."
            )
        if self._takes_changes(samples):
            return
        pairs = [(old, new) for old, new in pairwise(deliveries) if old.series == new.series]
        relations = {overlap.relate(old.sample, new.sample, column): (old.name, new.name) for old, new in pairs}
        if column and "snapshot" not in relations:
            self._date_by(column, candidates, samples, can_coarsen="restates" not in relations)
        has_periods = self._shape.has_runs and self._shape.by_period and "other_rows" not in relations
        if has_periods and not self._restates_other_periods(pairs, column):
            self._replace_periods()
        elif not pairs:
            doubt = "No series has two files yet, so nothing shows whether later files restate earlier ones."
            self._ask(doubt, {"If they do": self._replacing(column)})
        else:
            self._choose_mode(relations, column, samples)
            if twins := [(old.name, new.name) for old, new in pairs if has_periods and old.day == new.day]:
                self._ask(f"{' and '.join(twins[0])} both count if their names carry the same date and time.")
        self._compare_series(deliveries, column)
        self._doubt_numbers()

    def _doubt_numbers(self) -> None:
        """Digits in a name can be an account, a time or neither, which decides whether their files compete."""
        shape = self._shape
        for digits, meaning in ((shape.serial, "to mean nothing"), (shape.bare_time, "for times of day")):
            if digits and "destination.scope" in self._proposal.keys:
                self._ask(
                    f"Numbers such as {digits} in the names were taken {meaning}. If they are accounts, make them a "
                    "named group of the pattern, and put that in `destination.scope`."
                )
        for label, values in shape.labels:
            if all(len(value) == 2 and value.isdigit() and value < "24" for value in values):
                self._ask(f"The files of each `{label}` all count. If it is the hour, put `%H` in its place.")

    def _restates_other_periods(self, pairs: list[tuple[Delivery, Delivery]], column: str | None) -> bool:
        period = self._matcher(self._shape.by_period).match
        return any(
            (before := period(old.name))
            and (after := period(new.name))
            and before.labels != after.labels
            and overlap.relate(old.sample, new.sample, column) == "restates"
            for old, new in pairs
        )

    def _matcher(self, keys: Keys) -> Matcher:
        named = {key.removeprefix("source."): str(value) for key, value in keys.items()}
        source = SourceSettings(
            url="", pattern=named["pattern"], date_match=named.get("date_match"), date_pattern=named.get("date_pattern")
        )
        return Matcher(StreamSettings(name="", source=source, destination=self._base.destination))

    def _sample(self, read: Reader) -> list[Delivery]:
        """The latest deliveries of the longest series, oldest first."""
        matcher = self._matcher(self._shape.keys)
        series: dict[tuple[str, ...], dict[tuple[dt.datetime | None, str], list[Entry]]] = {}
        for entry in self._files:
            if match := matcher.match(entry.path):
                own = entry.path.rpartition("/")[0] if self._in_folders else "" if match.date else entry.path
                key = match.date, "" if self._shape.has_parts and not self._in_folders else own
                series.setdefault(tuple(match.labels.values()), {}).setdefault(key, []).append(entry)
        self._suggest_expecting({date.date() for one in series.values() for date, _ in one if date})
        deliveries = []
        for labels, found in sorted(series.items(), key=lambda item: -len(item[1]))[:MOST_SERIES]:
            ordered = sorted(found, key=lambda key: (key[0] or dt.datetime.min, found[key][0].modified, key[1]))
            for key in ordered[-MOST_DELIVERIES:]:
                if samples := list(filter(None, map(read, found[key][:MOST_PARTS]))):
                    sample = Sample.joined(samples, is_whole=len(found[key]) <= MOST_PARTS)
                    deliveries.append(Delivery(found[key][0].path, labels, key[0] and key[0].date(), sample))
        return deliveries

    def _suggest_expecting(self, days: set[dt.date]) -> None:
        steps = sorted((new - old).days for old, new in pairwise(sorted(days)))
        if len(steps) >= 2 and (usual := steps[len(steps) // 2]) in (1, 28, 29, 30, 31):
            skips_weekends = 3 in steps and all(day.weekday() < 5 for day in days)
            self._proposal.optional["expect"] = "month" if usual > 1 else "weekday" if skips_weekends else "day"
            self._proposal.optional |= {"expect_per": self._labels} if self._labels else {}

    @property
    def _labels(self) -> list[str]:
        return [one.label for one in self._shape.labels]

    def _date_by(self, column: str, candidates: list[str], samples: list[Sample], *, can_coarsen: bool) -> None:
        self._decide({"destination.date_column": column}, f"{column} dates the rows.")
        if len(candidates) > 1 and not self._base.destination.date_column:
            others: dict[str, Keys] = {f"If {x} does": {"destination.date_column": x} for x in candidates[1:4]}
            self._ask(f"Several columns could date the rows, and {column} was taken.", others)
        if can_coarsen and any(overlap.days_covered(one, column) > overlap.LONGEST_DAYS for one in samples):
            self._decide(
                {"destination.partition_by": "month"}, "A file covers more than a year, so outputs are months."
            )

    def _takes_changes(self, samples: list[Sample]) -> bool:
        change, key = overlap.change_column(samples), overlap.identifier(samples, is_unique=False)
        if not (change and key):
            return False
        keys = _upserting(key, samples[-1])
        keys |= {"destination.delete_when": {change[0]: change[1]}} if change[1] else {}
        self._decide(keys, f"{change[0]} marks rows as changes, so the table keeps the latest for each {key}.")
        self._ask(f"{key} was taken for the key by its name. If a row needs more columns to identify it, add them.")
        if not change[1]:
            self._ask(f"No row of the sample is a deletion. Give the {change[0]} of one in `destination.delete_when`.")
        return True

    def _replace_periods(self) -> None:
        keys: Keys = {"destination.mode": "replace_all", "destination.scope": [*self._labels, "period"]}
        self._proposal.keys = {key: x for key, x in self._proposal.keys.items() if key not in self._shape.keys}
        self._proposal.keys = self._shape.by_period | self._proposal.keys
        self._decide(keys, "Each run has a folder of its own within its period, so the newest replaces the others.")
        self._ask("That rests on the folders' names.", {"If each folder holds different rows": _ALL_COUNT})

    def _compare_series(self, deliveries: list[Delivery], column: str | None) -> None:
        """What seem to be accounts may be versions of one file, or its copies in another folder."""
        for old, new in combinations(deliveries, 2):
            if old.series != new.series and old.day == new.day and overlap.repeats_rows(old.sample, new.sample):
                newest = self._replacing(column) | {"destination.scope": []}
                self._ask(
                    f"{new.name} repeats rows of {old.name}, and as it stands both count. If one is a copy, narrow the "
                    "pattern to leave it out.",
                    {} if new.day else {"If the file that was modified last replaces the others": newest},
                )
                return

    def _replacing(self, column: str | None) -> Keys:
        return {"destination.mode": "replace_partition" if column else "replace_all", "destination.scope": self._labels}

    def _choose_mode(self, found: dict[Relation, tuple[str, str]], column: str | None, samples: list[Sample]) -> None:
        def said(relation: Relation, verb: str) -> str:
            return f"{found[relation][1]} {verb} {found[relation][0]}"

        kinds = found.keys() - {"apart"}
        if not kinds:
            self._proposal.reasons.append("The files that were compared do not overlap, so all of them count.")
        elif "snapshot" in kinds and found.keys() <= {"snapshot", "restates", "same_keys"}:
            self._decide(
                self._replacing(None), f"{said('snapshot', 'repeats most rows of')}, so the newest replaces it."
            )
            self._ask("The files were taken for snapshots.", {"If each day's rows should stay": _ALL_COUNT})
        elif "restates" in kinds and kinds <= {"restates", "unclear"}:
            self._decide(
                self._replacing(column), f"{said('restates', 'restates days of')}, so the newest wins each day."
            )
        elif kinds == {"other_rows"}:
            self._decide(_ALL_COUNT, f"{said('other_rows', 'shares days but no row with')}, so all files count.")
        else:
            answers = {"If all rows count": _ALL_COUNT, "If the newer file restates the older": self._replacing(column)}
            if key := overlap.identifier(samples):
                answers[f"If only the latest row of each {key} counts"] = _upserting(key, samples[-1])
            outcome = "A run fails such files until this is settled." if column else "As it stands, all rows count."
            self._ask(f"{said(min(kinds), 'overlaps')}, and the rows do not show how. {outcome}", answers)

    def _decide(self, keys: Keys, reason: str) -> None:
        self._proposal.keys |= keys
        self._proposal.reasons.append(reason)

    def _ask(self, text: str, answers: dict[str, Keys] | None = None) -> None:
        self._proposal.undecided.append(Question(text, answers or {}))


def _upserting(key: str, sample: Sample) -> Keys:
    order = overlap.change_time(sample)
    return {"destination.mode": "upsert", "primary_key": [key]} | ({"destination.order_by": order} if order else {})
