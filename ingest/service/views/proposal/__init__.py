"""Looks at a source's files, and proposes the config that they need. It changes nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ingest.core import secrets
from ingest.core.settings import SECRET_KEYS, StreamSettings
from ingest.errors import ConfigError, ContentError, RefusedError
from ingest.service.opening import single_stream
from ingest.service.views.proposal.deciding import Decider, Question, StreamProposal
from ingest.service.views.proposal.grouping import group, sort_out
from ingest.service.views.proposal.sampling import MOST_CELLS, Sample, take_sample
from ingest.service.views.proposal.writing import config_text
from ingest.storage import Entry, Source, open_source, parse_location
from ingest.streams.config import Config, build_stream, references
from ingest.streams.config.keys import nest
from ingest.streams.discovery.matching import Matcher
from ingest.streams.discovery.name_shapes import series_of
from ingest.streams.rules.advice import Keys
from ingest.streams.stream import Stream

MOST_NAMES = 20_000
MOST_STREAMS = 12
LARGEST_BYTES = 256 << 20  # of a file that is sampled: an archive or a workbook may have to be fetched whole
_GLANCE_CELLS = 20_000
_LISTED = 20
_CAPTURE_COLUMNS = {"SequenceNumber", "EnqueuedTimeUtc", "Body"}  # of Event Hubs
_CHOOSING_KEYS = ("source.pattern", "source.glob")
# They need labels or a layout that is not known until the files have been read.
_LATER_KEYS = re.compile(r"expect|columns\..*\.value|destination\.(?!hash_key|date_column|connection|sas_token)")


class Proposal(Struct):
    streams: list[StreamProposal]
    text: str  # of the config
    left_out: list[str]  # the first files that no stream takes, markers aside
    notices: list[str]


def propose(source: str, destination: str, folder: Path, keys: Mapping[str, Any], name: str | None = None) -> Proposal:
    """For a config in `folder`. `keys` win over what the files suggest; a pattern or glob only chooses among them."""
    reading_keys = {key: value for key, value in keys.items() if not _LATER_KEYS.match(key)}
    config, file = single_stream(source, destination, "data", reading_keys)
    if file:
        raise ConfigError(f"Give the folder that holds {file}, so that its files can be compared.")
    config.make_importable()
    base = config.stream("data")
    store = open_source(base.source)
    listed = list(islice(store.list(), MOST_NAMES + 1))
    notices = [f"Only the first {MOST_NAMES:,} names were looked at."] * (len(listed) > MOST_NAMES)
    found = sort_out(listed[:MOST_NAMES])
    is_chosen = any(key in keys for key in _CHOOSING_KEYS)
    matcher, lake = Matcher(base), os.path.realpath(base.destination.url) + "/"
    data = [x for x in found.data if not f"{store.identity}/{x.path}".startswith(lake)]
    data = [entry for entry in data if not is_chosen or matcher.match(entry.path)]
    if not data:
        raise ConfigError(f"There is no data file in {store.identity}. `ingest init` alone writes a starter config.")
    groups = group(data, lambda entry: _Reader(store, base).columns(entry))
    if len(groups) > MOST_STREAMS:
        notices.append(f"The files would make {len(groups):,} streams. Only the largest {MOST_STREAMS} are written.")
    given = _places(source, destination, folder) | {key: x for key, x in keys.items() if key not in _CHOOSING_KEYS}
    streams: list[StreamProposal] = []
    everything = [*(entry.path for entry in found.data), *found.others, *found.changed_copies]
    for files in groups[:MOST_STREAMS]:
        own = {entry.path for entry in files}
        title = (name or "data") if len(groups) == 1 else _name_for(files, name, [one.name for one in streams])
        streams.append(stream := StreamProposal(title, len(files)))
        decider = Decider(stream, files, base)
        decider.read_names(found.markers, [path for path in everything if path not in own])
        reader = _reader_for(stream, files, store, base)
        decider.read_rows(reader.sample)
        stream.undecided += reader.questions()
        literal = {key: x.replace("${", "$${") if isinstance(x, str) else x for key, x in stream.keys.items()}
        stream.keys = literal | {"destination.format": "delta"} | given
    opened = Config({one.name: build_stream(one.name, nest(one.keys), folder) for one in streams}, folder)
    takers = [Stream(opened, one.name) for one in streams]  # which refuses a lake inside the source
    left_out = [path for path in everything if all(one.intake.why_not(path) for one in takers)]
    for stream, taker, files in zip(streams, takers, groups, strict=False):
        stream.newest = _newest(taker, files)
    for copy in found.changed_copies[:3]:
        text = f"{copy} is named like a copy or a version of another file. If it is the right one, give it that name."
        streams[0].undecided.append(Question(text))
    for stream in streams:
        notices += _hide_secrets(stream.keys)
    return Proposal(streams, config_text(streams), left_out[:_LISTED], list(dict.fromkeys(notices)))


class _Reader:
    """Remembers why files could not be read."""

    def __init__(self, store: Source, settings: StreamSettings) -> None:
        self._store, self._settings = store, settings
        self._failures: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    def columns(self, entry: Entry) -> list[str] | None:
        sample = self.sample(entry, _GLANCE_CELLS)
        return sample.hashes.columns if sample else None

    def sample(self, entry: Entry, most_cells: int = MOST_CELLS) -> Sample | None:
        try:
            if entry.size > LARGEST_BYTES:
                raise ContentError(f"It is larger than the {LARGEST_BYTES >> 20} MiB that are sampled")
            return take_sample(self._store, entry, self._settings, self._spellings, most_cells) if entry.size else None
        except (ContentError, RefusedError) as error:
            # The config that quotes it may be shared, so it holds no cell.
            reason = error.without_values if isinstance(error, ContentError) else str(error)
            self._failures.setdefault(secrets.redact(reason.removeprefix(entry.path).lstrip(",: ")), entry.path)
            return None

    def questions(self) -> list[Question]:
        return [
            Question(f"{path} could not be read, so its rows had no say. {reason} Give keys with --set, and try again.")
            for reason, path in islice(self._failures.items(), 3)
        ]


def _reader_for(stream: StreamProposal, files: list[Entry], store: Source, base: StreamSettings) -> _Reader:
    reader = _Reader(store, base)
    if not _CAPTURE_COLUMNS.issubset(reader.columns(max(files, key=lambda entry: entry.size)) or ()):
        return reader
    stream.keys["parse.payload"] = "Body"
    stream.reasons.append("These are files of Event Hubs Capture, whose Body holds the records.")
    return _Reader(store, replace(base, parse=replace(base.parse, payload="Body")))


def _newest(stream: Stream, files: list[Entry]) -> str | None:
    taken = filter(None, (stream.intake.found(entry) for entry in files if 0 < entry.size <= LARGEST_BYTES))
    ranks = (stream.dating.recency(entry.path, match.date, entry.modified) for entry, match, _ in taken)
    return max(ranks, default=(0, None))[1]


def _places(source: str, destination: str, folder: Path) -> Keys:
    """Relative folders start at the config's own."""
    keys: Keys = {}
    for side, url in (("source", source), ("destination", destination)):
        if token := parse_location(url).sas_token:
            url, keys[f"{side}.sas_token"] = url.partition("?")[0], token
        elif "://" not in url and not url.startswith(("/", "~", "$")):
            url = os.path.relpath(url, folder)
        keys[f"{side}.url"] = url
    return keys


def _name_for(files: list[Entry], prefix: str | None, taken: list[str]) -> str:
    words = [re.findall(r"[^\W\d_]+", series_of(entry.path).lower()) for entry in files[:: -(-len(files) // 100)]]
    shared = [word for word in dict.fromkeys(words[0]) if all(word in other for other in words)]
    name = "_".join(filter(None, [prefix, *shared[:3]]))[:60].strip("_") or "data"
    return next(x for x in (name, *(f"{name}_{number}" for number in range(2, MOST_STREAMS + 2))) if x not in taken)


def _hide_secrets(keys: Keys) -> list[str]:
    """Puts a reference in the place of each, and says what to set."""
    notices = []
    for key, value in keys.items():
        if key.rpartition(".")[2] in SECRET_KEYS and not all(
            map(references, value if isinstance(value, list) else [value])
        ):
            setting = key.replace(".", "_").upper()
            keys[key] = f"${{{setting}}}"
            notices.append(f"`{key}` is a secret, so the config reads it from the environment. Set {setting}.")
    return notices
