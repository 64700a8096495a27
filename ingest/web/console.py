"""What one console holds between requests: its streams' last listings and profiles, and the runs that it launched.

In Azure any instance may get the next request. There it holds only what the ledger shows to be current.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from flask import current_app
from msgspec.structs import replace

from ingest.core import secrets
from ingest.errors import IngestError, NotFoundError, StorageError
from ingest.service.launching import Launcher, ThreadLauncher
from ingest.service.views import browsing
from ingest.service.views.browsing import FileRow, Listing
from ingest.service.views.overview import Overview, overview
from ingest.service.views.profile import Profile, profile, target_of
from ingest.service.views.status import change_token
from ingest.storage import open_source
from ingest.streams.config import Config
from ingest.streams.discovery.selection import Selection
from ingest.streams.stream import Stream
from ingest.web.background import Answer, Answers, Background, Foreground
from ingest.web.gathering import Gatherer

Mode = Literal["local", "key", "entra"]
PAGE_WAIT = 0.12
API_WAIT = 200.0  # Azure cuts a request off at 230 seconds
_QUICK_PROFILE_SECONDS = 5
LAKE_WAIT = 2.0  # for the overview of one stream, before the others are shown without it
LONG_LAKE_WAIT = 20.0  # for the API, and in Azure, where a page waits for its listings
_SILENT = "Its storage has not answered yet."
_TOO_SLOW = "That profile takes longer than Azure lets a request last. Choose fewer dates, or use `ingest profile`."


@dataclass
class Files:
    listing: Listing | None = None  # None until the first one is ready
    matched: list[FileRow] = field(default_factory=list)
    unmatched: list[FileRow] = field(default_factory=list)
    listed_at: float = 0
    is_listing: bool = False


class _Matched(NamedTuple):
    listed: Listing
    token: str
    caught_up: Listing
    rows: list[FileRow]


@dataclass
class Profiled:
    profile: Profile | None
    at: float
    is_current: bool
    is_running: bool
    problem: str | None = None


class Console:
    def __init__(self, config: Config, mode: Mode) -> None:
        self.config, self.mode = config, mode
        self.is_hosted = mode != "local"
        self.opened_folders = [x.strip() for x in os.environ.get("INGEST_CONSOLE_FOLDERS", "").split(",") if x.strip()]
        self.launcher = Launcher() if self.is_hosted else ThreadLauncher(self.expire_listings)
        self._listings: Answers[tuple[Listing, list[FileRow]]] = Foreground()
        self._containers: Answers[list[str]] = Foreground()
        if not self.is_hosted:
            self._listings = Background(kept=len(config.streams) + 16, workers=8)
            self._containers = Background(kept=len(config.streams), workers=8)
        self._profiles: Background[tuple[Profile, list[str]]] = Background(kept=16, workers=1)
        self._matched: dict[str, _Matched] = {}
        self._expired: dict[str, float] = {}
        self._overviews: Gatherer[Overview] = Gatherer()

    def stream(self, name: str) -> Stream:
        """Up to date with its ledger."""
        if name not in self.config.streams:
            raise NotFoundError(f"There is no stream {name!r}.")
        stream = Stream(self.config, name)
        stream.refresh()
        return stream

    def warm_up(self) -> None:
        """Read the ledgers and begin the listings, so that the first page is quick. Slow storage is not waited for."""
        Gatherer[Overview]().gather(self.config.streams, lambda name: self.overview(name, PAGE_WAIT), LAKE_WAIT)

    def expire_listings(self, stream: str) -> None:
        self._expired[stream] = time.time()

    def files(self, stream: Stream, wait: float, folder: str = "") -> Files:
        """States come from the ledger as it is now. A slow source is listed at most a tenth of the time."""
        files = self._listed(stream, None, lambda: browsing.list_source(stream), wait)
        if files.listing:
            last, token = self._matched.get(stream.name), change_token(stream)
            if last is None or last.listed is not files.listing or last.token != token:
                listing = browsing.caught_up(stream, files.listing)
                last = _Matched(files.listing, token, listing, browsing.matched_rows(stream, listing))
                self._matched[stream.name] = last
            files.listing, files.matched = last.caught_up, last.rows
        if files.listing is None or browsing.is_in_source_listing(stream, folder):
            return files
        inner = self._listed(stream, folder, lambda: browsing.list_folder(stream, folder), wait)
        inner.matched, inner.is_listing = files.matched, inner.is_listing or files.is_listing
        return inner

    def _listed(self, stream: Stream, folder: str | None, compute: Callable[[], Listing], wait: float) -> Files:
        def listed() -> tuple[Listing, list[FileRow]]:
            listing = compute()
            return listing, browsing.unmatched_rows(stream, listing)

        def is_stale(last: Answer[tuple[Listing, list[FileRow]]]) -> bool:
            rest = min(10 * last.seconds, last.seconds + 60) if last.seconds > PAGE_WAIT / 2 else 0
            return last.began < self._expired.get(stream.name, 0) or time.time() > last.began + rest

        answer, is_listing = self._listings.get((stream.name, folder), listed, is_stale, wait)
        if answer is None:
            return Files(is_listing=True)
        return Files(answer.value[0], [], answer.value[1], answer.began, is_listing)

    def overview(self, name: str, wait: float) -> Overview:
        try:
            stream = self.stream(name)
            files = self.files(stream, wait)
            return replace(overview(stream, files.listing, files.matched), is_listing=files.is_listing)
        except IngestError as error:
            description = self.config.stream(name).description
            return Overview(name, description, health="stopped", problem=secrets.redact(str(error)))

    def overviews(self, wait: float, patience: float) -> list[Overview]:
        """`wait` is for listings. A stream whose storage has not answered within `patience` is `unknown`."""
        made = self._overviews.gather(self.config.streams, lambda name: self.overview(name, wait), patience)
        return [
            one or Overview(name, self.config.stream(name).description, problem=_SILENT) for name, one in made.items()
        ]

    def containers(self, stream: str) -> list[str] | None:
        """Those in the account of this stream's source, or None while they are being listed."""
        source = self.config.stream(stream).source
        answer, _ = self._containers.get(
            stream,
            lambda: sorted(open_source(source).containers()),
            lambda last: time.time() > last.began + 10,
            PAGE_WAIT,
        )
        return answer.value if answer else None

    def profile(self, stream: Stream, dates: Selection, wait: float, *, again: bool = False) -> Profiled:
        """Locally a slow profile is kept, even after the table has changed, until it is asked for `again`.

        Hosted, it is current or an error, as nobody can come back for it.
        """
        targets = (target_of(self.config, reference) for reference in stream.settings.foreign_keys.values())
        tokens = [change_token(stream), *(change_token(self.stream(target[0])) for target in targets if target)]

        def compute() -> tuple[Profile, list[str]]:
            return profile(stream, dates), tokens

        def is_stale(last: Answer[tuple[Profile, list[str]]]) -> bool:
            return last.value[1] != tokens and (again or last.seconds < _QUICK_PROFILE_SECONDS)

        key = (stream.name, dates, *(tokens if self.is_hosted else ()))
        answer, is_running = self._profiles.get(key, compute, is_stale, wait)
        if answer is None and self.is_hosted:
            raise StorageError(_TOO_SLOW)
        if answer is None:
            return Profiled(None, 0, False, True)
        return Profiled(answer.value[0], answer.began, answer.value[1] == tokens, is_running)


def current() -> Console:
    console: Console = current_app.extensions["ingest"]
    return console
