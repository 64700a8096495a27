"""A stream, opened: its settings, its source and its table."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from ingest.core.settings import DestinationSettings, ParseSettings, StreamSettings
from ingest.errors import ConfigError, EncryptionKeyError, IngestError
from ingest.formats import Form
from ingest.storage import Source, open_lake, open_source
from ingest.streams.config import Config
from ingest.streams.discovery.intake import Intake
from ingest.streams.discovery.matching import Matcher
from ingest.streams.discovery.selection import Dating
from ingest.streams.fit import Fit
from ingest.table.delta.publisher import require_own_log
from ingest.table.ledger.records import File
from ingest.table.table import Table
from ingest.table.templates import Templates
from ingest.table.upsert.lending import lent_to


@lru_cache(maxsize=64)
def _shared_table(store_identity: str, name: str, destination: DestinationSettings) -> Table:
    """A warm process keeps each ledger in memory, and reads only what is new."""
    return Table(open_lake(destination), name)


class Stream:
    def __init__(self, config: Config, name: str, *, source: Source | None = None, table: Table | None = None) -> None:
        self.config, self.name = config, name
        self.settings = settings = config.stream(name)
        destination = settings.destination
        self.source = source or open_source(settings.source)
        self.table = table or _shared_table(open_lake(destination).identity, settings.table_name, destination)
        self.ledger = self.table.ledger
        lent_to(self.table).hash_keys.update(filter(None, [destination.hash_key]))
        self.matcher, self.templates = Matcher(settings), Templates(settings)
        self.dating = Dating(settings, self.matcher)
        self.intake = Intake(config, settings, self.source, self.matcher, self.table.store.identity)
        self.fit = Fit(settings, self.templates, self.table)
        is_raw = settings.parse.format == "raw"
        form = Form(destination.format, destination.separator, destination.quoting, destination.compression)
        self.form = None if is_raw else form
        self.mode = destination.mode or ("append" if "loaded" in self.templates.fields else None)
        self.foreign_outputs: set[str] = set()
        self.intake.refuse_feedback(self.templates)

    def refresh(self) -> None:
        """Catch up with the ledger. Raises `ConfigError` if the key is not the one that the table began with."""
        try:
            self.ledger.catch_up()
        except EncryptionKeyError as error:
            raise self.fit.wrong_key() from error
        with self.ledger.view() as state:
            self.fit.require_key(state)

    def refresh_for_loading(self, *, reload: bool = False) -> None:
        """`refresh`, and refuse a config that no longer fits the lake, unless a reload is to convert it."""
        self.refresh()
        if not reload:
            with self.ledger.view() as state:
                self.fit.require(state)
        self.require_own_log()

    def require_own_log(self) -> None:
        """Raises `StorageError` if another program has changed the stream's Delta table."""
        if self.form and self.form.is_delta:
            require_own_log(self.table)

    @property
    def settings_of_table(self) -> list[StreamSettings]:
        """Those of every stream that loads into this one's table."""
        own = self.settings.table_name, self.settings.destination.url
        return [other for other in self.config.streams.values() if (other.table_name, other.destination.url) == own]

    def sibling(self, name: str) -> Stream:
        return self if name == self.name else Stream(self.config, name)

    def require_usable(self) -> None:
        """Refuse what only this machine can show to be wrong in the config, rather than fail each file on it."""
        for side, store in (("source", self.source), ("destination", self.table.store)):
            if store.is_local and os.path.isfile(store.identity):
                raise ConfigError(f"Stream {self.name!r}: `{side}.url` takes a folder, and {store.identity} is a file.")
        if self.settings.transform:
            from importlib.util import find_spec

            self.config.make_importable()
            package = self.settings.transform.partition(":")[0].partition(".")[0]
            if package not in sys.modules and not (package and find_spec(package)):
                raise ConfigError(f"Stream {self.name!r}: `transform` names {package!r}, and there is no such module.")

    def require_transform(self) -> None:
        """This imports pandas, so it waits until there is a file to load."""
        if self.settings.transform:
            from ingest.reading.transform import load_transform

            self.config.make_importable()
            load_transform(self.settings.transform)

    def note_foreign_outputs(self) -> None:
        """Learn the paths of tables that share a folder with this one. Equal bytes would pass for our own there."""
        self.foreign_outputs = set()
        if "stream" in self.templates.fields:
            return
        for settings in self.config.streams.values():
            if settings.table_name != self.settings.table_name and "stream" not in Templates(settings).fields:
                with suppress(IngestError):  # that stream's own run reports it
                    if open_lake(settings.destination).identity == self.table.store.identity:
                        other = self.sibling(settings.name)
                        other.refresh()
                        with other.ledger.view() as state:
                            self.foreign_outputs.update(state.outputs)

    def settings_for(self, file: File | None) -> StreamSettings:
        """The stream's settings, with the `parse.` keys that were saved for this file."""
        if file is None or not file.overrides:
            return self.settings
        parse = msgspec.convert({**msgspec.to_builtins(self.settings.parse), **file.overrides}, ParseSettings)
        return replace(self.settings, parse=parse)
