"""The folders in which a stream may be begun. Each borrows the access and the lake of a stream of its account."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from ingest.core.settings import SECRET_KEYS, SourceSettings, StreamSettings
from ingest.errors import ConfigError, IngestError
from ingest.storage import open_lake, open_source, parse_location
from ingest.streams.config import Config
from ingest.table.templates import INTERNAL

_LENT = {
    "source": (
        *("connection", "sas_token", "region", "endpoint", "access_key_id", "secret_access_key"),
        *("archive_password", "pgp_key", "pgp_passphrase"),
    ),
    "destination": ("connection", "sas_token", "encryption_key", "encryption_scope"),
}
_LISTED = 200


class Folder(NamedTuple):
    folders: list[str]
    files: list[str]  # the first ones


class Root(NamedTuple):
    """A source, or a folder that was opened to the console, with the stream that lends to it."""

    config: Config
    lender: StreamSettings
    source: SourceSettings

    @property
    def identity(self) -> str:
        return open_source(self.source).identity

    def contents(self, folder: str) -> Folder:
        self.url_of(folder)
        source, closed = open_source(self.source), self._closed()

        def is_shown(path: str) -> bool:
            return path.isprintable() and not f"{source.identity}/{path}/".startswith(closed)

        folders = (path.rstrip("/") for path in source.folders(folder))
        files = (entry.path for entry in source.list(folder, recursive=False))
        return Folder(*(sorted(filter(is_shown, islice(paths, _LISTED))) for paths in (folders, files)))

    def url_of(self, folder: str) -> str:
        """Raises `ConfigError` for one that leads elsewhere, as a link may."""
        root, wanted = self.source.url, f"{self.identity}/{folder}"
        address, mark, token = root.partition("?") if parse_location(root).sas_token else (root, "", "")
        url = f"{address.rstrip('/')}/{quote(folder) if address.startswith('http') else folder}".rstrip("/")
        url += mark + token
        is_inside = open_source(replace(self.source, url=url)).identity == wanted.rstrip("/")
        if not is_inside or wanted.startswith(self._closed()):
            raise ConfigError("That folder is not among the sources, and the console opens only those.")
        return url

    def _closed(self) -> tuple[str, ...]:
        """The lakes' own folders, and those that files are moved to."""
        folders = []
        for one in self.config.streams.values():
            with suppress(IngestError):
                folders.append(f"{open_lake(one.destination).identity}/{INTERNAL}/")
                if one.source.move_to:
                    folders.append(open_source(one.source).beside(one.source.move_to).identity + "/")
        return tuple(folders)

    def lent_keys(self) -> dict[str, Any]:
        sides = {"source": self.source, "destination": self.lender.destination}
        given = ((side, key) for side, keys in _LENT.items() for key in keys)
        return {f"{side}.{key}": value for side, key in given if (value := getattr(sides[side], key))}

    def init_command(self, url: str, name: str) -> str:
        """For any folder of the account, which is not looked at. Secrets are left to the environment."""
        lake = self.lender.destination.url
        sides = {"source": self.source.url, "destination": lake}
        keys = self.lent_keys() | {f"{side}.sas_token": "" for side in sides if parse_location(sides[side]).sas_token}
        lake = lake.partition("?")[0] if parse_location(lake).sas_token else lake
        words = ["ingest", "init", url, lake, "--name", name, "--dry-run"]
        for key, value in keys.items():
            is_secret = key.rpartition(".")[2] in SECRET_KEYS
            words += "--set", f"{key}=${{{key.replace('.', '_').upper()}}}" if is_secret else f"{key}={value}"
        return shlex.join(words)


def account_of(source: SourceSettings) -> str:
    """As pages call it."""
    location = parse_location(source.url)
    if location.kind != "azure":
        return "This machine" if location.kind == "local" else source.endpoint or "Amazon S3"
    try:
        return open_source(source).identity.split("/")[2]
    except IngestError:
        return source.connection or "Azure Storage"


def roots(config: Config, opened: Iterable[str]) -> dict[str, Root]:
    """Each source by its first stream's name, and each `opened` folder by its number. No request may add one."""
    found = {name: Root(config, settings, settings.source) for name, settings in config.streams.items()}
    found |= {f"+{number}": _borrowing(config, url) for number, url in enumerate(opened, 1)}
    distinct: dict[str, str] = {}
    for key, root in found.items():
        with suppress(IngestError):  # its stream says why it cannot be opened
            distinct.setdefault(root.identity, key)
    return {key: found[key] for key in distinct.values()}


def _borrowing(config: Config, url: str) -> Root:
    wanted = parse_location(url)
    url = os.path.normpath(config.folder / os.path.expanduser(url)) if wanted.kind == "local" else url
    places = [(parse_location(one.source.url), one) for one in config.streams.values()]
    for place, lender in sorted(places, key=lambda pair: pair[0].container != wanted.container):
        access = {key: getattr(lender.source, key) for key in _LENT["source"]}
        source = replace(SourceSettings(url=url, **access), sas_token=lender.source.sas_token or place.sas_token)
        if place.kind == wanted.kind and account_of(source) == account_of(lender.source):
            return Root(config, lender, source)
    raise ConfigError(f"No stream reads from the account of {url.partition('?')[0]}, so none can lend its access.")
