"""The config for a folder, with a preview, as `ingest init` works it out and someone has marked it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from ingest.core import secrets
from ingest.core.settings import ParseSettings
from ingest.errors import ConfigError, IngestError
from ingest.schema.model import Schema
from ingest.schema.names import column_key
from ingest.service.views.extracts import cell_text
from ingest.service.views.preview import Preview, preview, sheet_names_in
from ingest.service.views.profile import target_of
from ingest.service.views.proposal import propose
from ingest.service.views.proposal.deciding import Question, StreamProposal
from ingest.service.views.proposal.writing import config_text
from ingest.service.views.roots import Root
from ingest.streams.config import Config, keys, stream_from_settings
from ingest.streams.rules.advice import Keys
from ingest.streams.rules.modes import COMPETING
from ingest.streams.stream import Stream

_SHOWN_ROWS = 10
_CHECKED_ROWS = 2000


class Markings(NamedTuple):
    """All that a request can add to a config. Columns are written `stream.column`, and answers `stream.answer`."""

    keys: Collection[str] = ()  # the columns of primary keys
    references: Mapping[str, str] = {}  # for a column, the one that it is a foreign key to
    latest: Collection[str] = ()  # the streams that keep one row for each key
    answers: Collection[str] = ()  # to the proposal's own questions
    options: Mapping[str, object] = {}  # `parse.` keys


class NewStream(Struct):
    name: str
    files: int
    reasons: list[str]
    questions: list[Question]
    primary_key: list[str] = []
    keeps_latest: bool = False
    key_verdict: str | None = None  # on the first rows of the preview's file
    preview: Preview | None = None  # of its newest file
    sheets: list[str] = []
    problems: list[str] = []


class Suggestion(Struct):
    streams: list[NewStream]
    text: str  # of the config, which names no secret
    notices: list[str]
    targets: list[str]  # the primary keys that a column could refer to


def suggest(root: Root, folder: str, name: str, marks: Markings) -> Suggestion:
    config = root.config
    taken = {one for settings in config.streams.values() for one in (settings.name, settings.table_name)}
    if name in taken:
        raise ConfigError(f"The config has a stream or table {name!r} already. Choose another name.")
    keys.convert(options := keys.checked(marks.options, ("parse",)), ParseSettings, "parse.")
    given = _literal(root.lent_keys() | {f"parse.{key}": value for key, value in options.items()})
    urls = _literal({"source.url": root.url_of(folder), "destination.url": root.lender.destination.url})
    proposal = propose(urls["source.url"], urls["destination.url"], config.folder, given, name)
    for one in proposal.streams:
        one.keys |= {key: _from_config(one.keys[key], config.folder) for key in ("source.url", "destination.url")}
        while one.name in taken:
            one.name += "_new"
    names = dict.fromkeys([*config.streams, *(one.name for one in proposal.streams)], root.lender)
    streams = [
        _MarkedProposal(one, urls | given, marks).marked(Config(names, config.folder)) for one in proposal.streams
    ]
    keyed: list[Any] = [*config.streams.values(), *streams]
    targets = [f"{one.name}.{one.primary_key[0]}" for one in keyed if len(one.primary_key) == 1]
    left_out = [f"No stream takes {', '.join(proposal.left_out)}."] if proposal.left_out else []
    return Suggestion(streams, secrets.redact(config_text(proposal.streams)), proposal.notices + left_out, targets)


def _from_config(url: Any, folder: Path) -> Any:
    """A folder beside the config is written as the config would, so that the two can move together."""
    return os.path.relpath(url, folder) if Path(url).is_relative_to(folder) else url


def _literal(value: Any) -> Any:
    """Neither a name nor an option may read the environment."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_literal, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


class _MarkedProposal:
    """Adds the marks to one proposal."""

    def __init__(self, proposal: StreamProposal, access: Keys, marks: Markings) -> None:
        self._proposal, self._access, self._marks = proposal, access, marks
        self._result = NewStream(proposal.name, proposal.files, list(proposal.reasons), proposal.undecided)

    def marked(self, known: Config) -> NewStream:
        """`known` has the names of the streams that a foreign key may refer to."""
        proposal, result = self._proposal, self._result
        proposal.undecided = [question for question in proposal.undecided if not self._is_answered(question)]
        try:
            self._preview(self._opened())
            self._mark_columns(known)
            self._opened()
        except IngestError as error:
            result.problems.append(secrets.redact(str(error)))
        result.keeps_latest = proposal.keys.get("destination.mode") == "upsert"
        return result

    def _is_answered(self, question: Question) -> bool:
        for reading, answer in question.answers.items():
            if f"{self._proposal.name}.{reading}" in self._marks.answers:
                self._set(answer)
                self._proposal.reasons.append(f"{question.text} The answer that was then chosen: “{reading}”.")
                return True
        return False

    def _set(self, more: Keys) -> None:
        proposal = self._proposal
        proposal.keys = proposal.keys | _literal(more)
        if proposal.keys.get("destination.mode") not in COMPETING:
            proposal.keys.pop("destination.scope", None)

    def _opened(self) -> Stream:
        name, own = self._proposal.name, self._proposal.keys
        settings = {key: value for key, value in own.items() if not key.endswith(".sas_token")} | self._access
        return Stream(stream_from_settings(name, settings), name)

    def _preview(self, stream: Stream) -> None:
        entry = stream.source.stat(self._proposal.newest) if self._proposal.newest else None
        if entry and (match := stream.matcher.match(entry.path)):
            self._result.sheets = sheet_names_in(stream.source, entry)
            with stream.source.open(entry) as data:
                self._result.preview = preview(data, entry.path, stream.settings, Schema(), match.labels, _CHECKED_ROWS)
            self._result.primary_key = list(stream.settings.primary_key)

    def _mark_columns(self, known: Config) -> None:
        marks, result, name = self._marks, self._result, self._proposal.name
        if result.preview is None:
            return
        rows, result.preview.rows = result.preview.rows, result.preview.rows[:_SHOWN_ROWS]
        columns = [column.name for column in result.preview.columns]
        if marked := [column for column in columns if f"{name}.{column}" in marks.keys]:
            self._set({"primary_key": marked})
            result.primary_key = marked
        else:
            result.primary_key = [x for x in columns if column_key(x) in map(column_key, result.primary_key)]
        if result.primary_key:
            result.key_verdict = _verdict(rows, result.primary_key, result.preview.name)
            self._set({"destination.mode": "upsert"} if name in marks.latest else {})
        references = {column: target for column in columns if (target := marks.references.get(f"{name}.{column}"))}
        for column, target in list(references.items()):
            if not (found := target_of(known, target)) or not found[1]:
                result.problems.append(f"{column} cannot refer to {target}. Write a stream, a dot and its column.")
                del references[column]
        self._set({"foreign_keys": references} if references else {})


def _verdict(rows: list[dict[str, Any]], key: list[str], file: str) -> str:
    whole = [row for row in rows if all(row[column] is not None for column in key)]
    repeats = len(whole) - len({tuple(cell_text(row[column]) for column in key) for row in whole})
    counts = {"repeat a key": repeats, "lack one": len(rows) - len(whole)}
    faults = " and ".join(f"{number:,} {fault}" for fault, number in counts.items() if number)
    return f"Of the first {len(rows):,} rows of {file}, {faults or 'each has a key of its own'}."
