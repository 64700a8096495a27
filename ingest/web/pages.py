"""The console's pages. None of them changes anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from msgspec import Meta

from ingest.core import secrets
from ingest.errors import ConfigError, IngestError, NotFoundError
from ingest.service.files import unload
from ingest.service.views import browsing, extracts
from ingest.service.views.dictionary import dictionary
from ingest.service.views.explain import explain, saved_options
from ingest.service.views.loads import loads
from ingest.service.views.overview import URGENT
from ingest.service.views.runs import run_files
from ingest.streams.config.keys import options_toml
from ingest.streams.discovery.selection import Selection
from ingest.streams.stream import Stream
from ingest.web import api, places, routing
from ingest.web.access import inside_folder, inside_name
from ingest.web.console import API_WAIT, LAKE_WAIT, LONG_LAKE_WAIT, PAGE_WAIT, Profiled, current
from ingest.web.routing import read_query

T = TypeVar("T")
View = Callable[..., ResponseReturnValue]
PAGE_ROWS = 100
PageNumber = Annotated[int, Meta(ge=1)]
blueprint = Blueprint("pages", __name__)


class Paging(api.Strict, kw_only=True):
    page: PageNumber = 1


class FilesPageQuery(api.FileQuery, kw_only=True):
    page: PageNumber = 1
    refresh: bool = False


class FilePageQuery(api.Named, kw_only=True):
    page: PageNumber = 1


class HistoryQuery(Paging, kw_only=True):
    show: Literal["loads", "versions"] = "loads"


class Paged(Generic[T]):
    def __init__(self, items: Sequence[T], number: int, size: int = PAGE_ROWS) -> None:
        self.total, self.last = len(items), max(1, -(-len(items) // size))
        self.number = min(number, self.last)
        self.first = (self.number - 1) * size
        self.items = items[self.first : self.first + size]


def here(**changes: Any) -> str:
    """This page's address, with other parameters."""
    kept = {name: value for name, value in request.args.items() if value and name != "code"}
    return url_for(request.endpoint or "pages.overview", **{**kept, **changes, **(request.view_args or {})})


def stream_page(path: str, method: str = "GET") -> Callable[[View], View]:
    """A page below a stream's address, which is given that stream, opened."""

    def register(view: View) -> View:
        def opened(stream: str, **parts: str) -> ResponseReturnValue:
            return view(current().stream(stream), **parts)

        blueprint.add_url_rule(f"/streams/<stream>{path}", view.__name__, opened, methods=[method])
        return view

    return register


@blueprint.get("/")
def overview() -> str:
    console = current()
    patience = LAKE_WAIT
    if console.is_hosted:  # a poll may reach any instance, so it has to do the whole work
        patience = API_WAIT if "X-Poll" in request.headers else LONG_LAKE_WAIT
    overviews = console.overviews(PAGE_WAIT, patience)
    ranks = {health: rank for rank, health in enumerate(URGENT)}
    overviews.sort(key=lambda one: ranks.get(one.health, len(ranks)))
    urgent = [one for one in overviews if one.health in ranks or one.problem]
    is_unfinished = any(one.is_listing or one.health == "unknown" for one in overviews)
    return render_template("overview.html", overviews=overviews, urgent=urgent, is_unfinished=is_unfinished)


@blueprint.get("/storage")
def storage() -> ResponseReturnValue:
    typed, problem = request.args.get("path", ""), None
    if typed:
        try:
            stream, folder = places.resolve(current().config, typed)
            return redirect(url_for(".files", stream=stream, folder=inside_folder(folder) or None))
        except IngestError as error:
            problem = str(error)
    page = render_template("storage.html", accounts=places.accounts(current()), typed=typed, problem=problem)
    return page, 404 if problem else 200


@blueprint.get("/reference")
def reference() -> str:
    return render_template("reference.html", operations=routing.operations)


@stream_page("")
def files(stream: Stream) -> ResponseReturnValue:
    console, query = current(), read_query(FilesPageQuery)
    folder = inside_folder(query.folder)
    if query.refresh:
        console.expire_listings(stream.name)
        return redirect(here(refresh=None))
    listed = console.files(stream, PAGE_WAIT, folder)
    rows, folders, status = listed.matched + listed.unmatched, set[str](), 200
    try:
        below = (
            browsing.search(rows, folder, query.wildcard, query.dates, loose=True)
            if query.is_search or folder
            else rows
        )
        reasons = browsing.why_none_found(stream, listed.listing, query.dates) if listed.listing else []
    except ConfigError as error:
        below, reasons, status = [], [str(error)], 400
    if query.is_search or query.state:
        rows = [row for row in below if query.state in (None, row.state)]
    else:
        rows, folders = browsing.contents(below, folder)
        folders.update(listed.listing.folders if listed.listing else ())
    page = Paged([*sorted(folders), *rows], query.page)
    counts = Counter(row.state for row in below)
    pending = sum(row.state == "pending" for row in listed.matched)
    shown = {"page": page, "counts": counts, "pending": pending, "listed": listed, "folder": folder, "reasons": reasons}
    search = {name: value for name in ("folder", "wildcard", "from", "to") if (value := request.args.get(name))}
    return render_template("files.html", stream=stream, query=query, search=search | {"loose": True}, **shown), status


@stream_page("/file")
def file(stream: Stream) -> str:
    query = read_query(FilePageQuery)
    found = explain(stream, inside_name(query.name))
    if found.state == "not found" and not found.loads:
        raise NotFoundError(found.reason)
    page, toml = Paged(found.loads[::-1], query.page, 10), options_toml(found.overrides)
    is_in_source = not found.name.endswith("/") and stream.source.stat(found.name) is not None
    return render_template("file.html", stream=stream, file=found, page=page, toml=toml, is_in_source=is_in_source)


@stream_page("/history")
def history(stream: Stream) -> str:
    query, listed = read_query(HistoryQuery), current().files(stream, PAGE_WAIT)
    has_versions = bool(stream.form and stream.form.is_delta)
    shows_versions = has_versions and query.show == "versions"
    return render_template(
        "history.html",
        stream=stream,
        is_listing=listed.is_listing,
        failed=[row for row in listed.matched if row.state == "failed"],
        waiting=[row for row in listed.matched if row.is_waiting],
        has_versions=has_versions,
        shows_versions=shows_versions,
        page=Paged[object](api.list_versions(stream).versions if shows_versions else loads(stream), query.page, 50),
    )


@stream_page("/undo")
def undo(stream: Stream) -> str:
    name = inside_name(read_query(api.Named).name)
    report = unload(stream, Selection(files=(name,)), dry_run=True)
    return render_template("undo.html", stream=stream, name=name, report=report)


@stream_page("/runs")
def runs(stream: Stream) -> str:
    return render_template(
        "runs.html", stream=stream, page=Paged(current().launcher.runs(stream), read_query(Paging).page)
    )


@stream_page("/runs/<run>")
def run(stream: Stream, run: str) -> str:
    view, worked_on = current().launcher.run(stream, run), run_files(stream, run)
    failed = [file.name for file in worked_on if file.state == "failed" and not file.now]
    page = Paged(worked_on, read_query(Paging).page)
    own = {options_toml(saved) for saved in saved_options(stream, (file.name for file in page.items)) if saved}
    toml = own.pop() if len(own) == 1 else ""
    return render_template("run.html", stream=stream, run=view, page=page, failed=failed, toml=toml)


@stream_page("/extract")
def extract(stream: Stream) -> str:
    return render_template(
        "extract.html", stream=stream, extract=extracts.extract(stream, read_query(api.ExtractQuery).path)
    )


@stream_page("/schema")
def schema(stream: Stream) -> str:
    return render_template("schema.html", stream=stream, dictionary=dictionary(stream))


@stream_page("/profile")
def profile(stream: Stream) -> ResponseReturnValue:
    query = read_query(api.ProfileQuery)
    console, is_poll = current(), "X-Poll" in request.headers
    is_reversed = bool(query.start and query.end and query.start > query.end)
    if console.is_hosted and not (
        is_poll or is_reversed
    ):  # the page's one poll does the work, on whichever instance it reaches
        profiled = Profiled(None, 0, is_current=False, is_running=True)
    else:
        try:
            profiled = console.profile(stream, query.dates, API_WAIT if is_poll else PAGE_WAIT, again=query.again)
        except IngestError as error:
            if not (is_poll or is_reversed):
                raise
            # An error page would make the script reload this one, and ask again without end.
            profiled = Profiled(None, 0, is_current=False, is_running=False, problem=secrets.redact(str(error)))
    if query.again:
        return redirect(here(again=None))
    return render_template("profile.html", stream=stream, query=query, profiled=profiled)
