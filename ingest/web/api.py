"""The JSON API. The pages' buttons call it too."""

from __future__ import annotations

import datetime as dt
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Literal
from urllib.parse import quote

from flask import Response, abort, request
from msgspec import Meta, Struct

from ingest.core.settings import about
from ingest.errors import StorageError
from ingest.service import correcting, starting
from ingest.service.correcting import Candidate, Review
from ingest.service.files import upload as upload_file
from ingest.service.starting import FileFilter
from ingest.service.views import browsing, extracts
from ingest.service.views.arrivals import Prospect, prospects
from ingest.service.views.browsing import FileRow, RowState
from ingest.service.views.dictionary import Dictionary, dictionary
from ingest.service.views.explain import Explanation, explain
from ingest.service.views.extracts import Extract
from ingest.service.views.history import History, history
from ingest.service.views.loads import LoadRow, loads
from ingest.service.views.overview import Overview
from ingest.service.views.preview import Preview, preview_in
from ingest.service.views.profile import Profile
from ingest.service.views.runs import RunFile, RunView, run_files
from ingest.service.views.workbooks import MEDIA_TYPE
from ingest.streams.discovery.selection import Selection
from ingest.streams.stream import Stream
from ingest.web.access import inside, inside_folder, inside_name
from ingest.web.console import API_WAIT, LONG_LAKE_WAIT, current
from ingest.web.routing import openapi, route

Wildcard = Annotated[str, Meta(max_length=200, description="`*`, `**`, `?` and `{a,b}`. With a `/`, it matches paths.")]
Options = Annotated[dict[str, object], about("`parse.` keys, without that prefix.")]
MAX_HOSTED_DOWNLOAD_BYTES = 100_000_000  # the Functions host holds a whole reply in memory
_STILL_WORKING = "That is taking a while, and carries on. Ask again."


class Strict(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Dates(Strict, kw_only=True, rename={"start": "from", "end": "to"}):
    start: Annotated[dt.date | None, about("The first day.")] = None
    end: Annotated[dt.date | None, about("The last day.")] = None

    @property
    def dates(self) -> Selection:
        return Selection(self.start, self.end)


class Search(Dates, kw_only=True):
    folder: Annotated[str, about("A folder inside the source.")] = ""
    wildcard: Wildcard = ""
    loose: Annotated[bool, about("Match as the pages do: in any case, and plain text as a part of a name.")] = False

    @property
    def is_search(self) -> bool:
        return bool(self.wildcard or self.start or self.end)


class Choice(Search, kw_only=True):
    """The files that meet every condition given."""

    files: Annotated[list[str], Meta(min_length=1, description="Paths inside the source.")] | None = None

    @property
    def wanted(self) -> FileFilter:
        selection = Selection(self.start, self.end, tuple(map(inside_name, self.files or ())))
        return FileFilter(selection, inside_folder(self.folder), self.wildcard, self.loose)


class FileQuery(Search, kw_only=True):
    state: RowState | None = None


class Named(Strict, kw_only=True):
    name: Annotated[str, about("The file's path inside the source.")]


class Names(Strict, kw_only=True):
    files: Annotated[list[str], Meta(min_length=1, description="Paths inside the source.")]


class Removal(Named, kw_only=True):
    raw: Annotated[bool, about("It was kept raw.")] = False


class Upload(Named, kw_only=True):
    raw: Annotated[bool, about("Keep it for preview, out of the source and the table.")] = False
    overwrite: Annotated[bool, about("Replace another file of this name, rather than answer 409.")] = False


class Uploaded(Struct):
    name: str
    size: int


class FetchRequest(Choice, kw_only=True):
    """The files that meet every condition given. With none, whatever is pending."""

    reload: Annotated[bool, about("Load them again, replacing their rows.")] = False


class ImportRequest(Names, kw_only=True):
    options: Options | None = None
    raw: Annotated[bool, about("The files were kept raw. Copy them into the source.")] = False


class PreviewRequest(Named, kw_only=True):
    options: Options | None = None
    raw: bool = False


class ReviewRequest(Named, kw_only=True):
    raw: Annotated[str | None, about("The file kept raw that is to have this name. Unset: the one that has it.")] = None
    options: Options | None = None

    @property
    def candidate(self) -> Candidate:
        if self.raw is not None:
            return Candidate(inside(self.name), inside(self.raw), self.options)
        return Candidate(inside_name(self.name), None, self.options)


class CorrectionRequest(ReviewRequest, kw_only=True):
    overwrite: Annotated[bool, about("Replace the file of this name and its rows, rather than answer 409.")] = False
    accept: Annotated[bool, about("Load it although a guard or a check objects.")] = False
    basis: Annotated[str | None, about("From the review. If a file has changed since, the answer is 409.")] = None


class ExtractQuery(Strict, kw_only=True):
    path: Annotated[str, about("An output's path, as a file's loads give it.")]


class DownloadQuery(ExtractQuery, kw_only=True):
    format: Annotated[
        Literal["stored", "xlsx", "spreadsheet"],
        about("Its exact bytes; a workbook with every text unchanged; or CSV with apostrophes against formulas."),
    ] = "stored"


class ProfileQuery(Dates, kw_only=True):
    again: Annotated[bool, about("Renew a profile that is not current, however long it took.")] = False


class ProfileReply(Struct):
    profile: Profile
    is_current: bool


@route("GET", "/streams")
def list_streams() -> list[Overview]:
    """Every stream's health, rows over time and deliveries. One that takes over 20 seconds is `unknown`."""
    return current().overviews(API_WAIT, LONG_LAKE_WAIT)


@route("GET", "/streams/<stream>")
def get_stream(stream: Stream) -> Overview:
    """One stream's health, rows over time and deliveries."""
    return current().overview(stream.name, API_WAIT)


@route("POST", "/streams/<stream>/fetch", 202)
def fetch(stream: Stream, body: FetchRequest) -> RunView:
    """Start loading files, chosen by date, wildcard or name. Follow the run at the reply's `Location`."""
    return starting.start_run(current().launcher, stream, body.wanted, reload=body.reload)


@route("GET", "/streams/<stream>/runs")
def list_runs(stream: Stream) -> list[RunView]:
    """Recent runs, newest first."""
    return current().launcher.runs(stream)


@route("GET", "/streams/<stream>/runs/<run>")
def get_run(stream: Stream, run: str) -> RunView:
    """A run's progress. It is over once `state` is `succeeded`, `failed` or `interrupted`."""
    return current().launcher.run(stream, run)


@route("GET", "/streams/<stream>/runs/<run>/files")
def list_run_files(stream: Stream, run: str) -> list[RunFile]:
    """The files that a run worked on, with their errors."""
    return run_files(stream, current().launcher.run(stream, run).id)


@route("GET", "/streams/<stream>/files")
def list_files(stream: Stream, query: FileQuery) -> list[FileRow]:
    """The source's files, each with its state."""
    folder = inside_folder(query.folder)
    files = current().files(stream, API_WAIT, folder)
    if files.listing is None:
        raise StorageError(_STILL_WORKING)
    rows = browsing.search(files.matched + files.unmatched, folder, query.wildcard, query.dates, loose=query.loose)
    return [row for row in rows if query.state in (None, row.state)]


@route("PUT", "/streams/<stream>/file", 201)
def upload(stream: Stream, query: Upload) -> Uploaded:
    """Store the request's body as a file, for a fetch to load."""
    data = request.get_data(cache=False)
    upload_file(stream, inside(query.name), io.BytesIO(data), raw=query.raw, overwrite=query.overwrite)
    current().expire_listings(stream.name)
    return Uploaded(query.name, len(data))


@route("DELETE", "/streams/<stream>/file")
def remove(stream: Stream, query: Removal) -> Named:
    """Delete a file that was kept raw, or one in the source. One that has loaded gives 409 until it is unloaded."""
    correcting.remove(stream, inside(query.name), raw=query.raw)
    current().expire_listings(stream.name)
    return Named(name=query.name)


@route("POST", "/streams/<stream>/prospects")
def list_prospects(stream: Stream, body: Names) -> list[Prospect]:
    """For each name, whether an upload would add rows, and which files it may be a correction of."""
    files = current().files(stream, API_WAIT)
    if files.listing is None:
        raise StorageError(_STILL_WORKING)
    return prospects(stream, files.matched, map(inside, body.files))


@route("POST", "/streams/<stream>/review")
def review(stream: Stream, body: ReviewRequest) -> Review:
    """Say which rows loading one file would add and replace, or why it would fail, and change nothing."""
    return correcting.review(stream, body.candidate)


@route("POST", "/streams/<stream>/correct", 202)
def correct(stream: Stream, body: CorrectionRequest) -> RunView:
    """Load one file as its review says. If it would fail, the answer is 422 and nothing is overwritten."""
    choices = {"overwrite": body.overwrite, "accept": body.accept}
    return starting.start_correction(current().launcher, stream, body.candidate, basis=body.basis, **choices)


@route("GET", "/streams/<stream>/loads")
def list_loads(stream: Stream) -> list[LoadRow]:
    """The loads, newest first, each with what it replaced."""
    return loads(stream)


@route("GET", "/streams/<stream>/versions")
def list_versions(stream: Stream) -> History:
    """A Delta table's versions, newest first."""
    return history(stream)


@route("GET", "/streams/<stream>/file")
def explain_file(stream: Stream, query: Named) -> Explanation:
    """Why a file was or was not loaded, its extracts, and its first skipped and rejected rows."""
    return explain(stream, inside_name(query.name))


@route("POST", "/streams/<stream>/preview")
def preview(stream: Stream, body: PreviewRequest) -> Preview:
    """Read a file as a load would, and write nothing. A file that would fail gives 422."""
    result = preview_in(stream, inside_name(body.name), body.options, raw=body.raw)
    if result.problem:
        abort(422, result.problem)
    return result


@route("POST", "/streams/<stream>/import", 202)
def import_files(stream: Stream, body: ImportRequest) -> RunView:
    """Load files again, whatever became of them. `options` are kept for them, and every later run honours them."""
    return starting.start_retry(
        current().launcher, stream, list(map(inside_name, body.files)), body.options, raw=body.raw
    )


@route("POST", "/streams/<stream>/unload", 202)
def unload(stream: Stream, body: Choice) -> RunView:
    """Take files' rows out of the lake."""
    return starting.start_unload(current().launcher, stream, body.wanted)


@route("GET", "/streams/<stream>/extract")
def get_extract(stream: Stream, query: ExtractQuery) -> Extract:
    """The first rows of an output."""
    return extracts.extract(stream, query.path)


@route("GET", "/streams/<stream>/download")
def download(stream: Stream, query: DownloadQuery) -> Response:
    """An output, decrypted."""
    name = query.path.rpartition("/")[2]
    if query.format == "stored":
        pieces, kind = extracts.stored_bytes(stream, query.path), "application/octet-stream"
    elif query.format == "xlsx":
        pieces, kind = extracts.workbook_bytes(stream, query.path), MEDIA_TYPE
        name = extracts.workbook_name(stream, query.path)
    else:
        pieces, kind, name = extracts.inert_csv_bytes(stream, query.path), "text/csv", extracts.csv_name(name)
    first = next(pieces, b"")  # so that a failure is still an error page
    pieces = chain([first], pieces)
    response = Response(_whole(pieces) if current().is_hosted else pieces, mimetype=kind)
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    response.headers["Content-Disposition"] = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, '')}"
    return response


def _whole(pieces: Iterator[bytes]) -> bytes:
    whole = io.BytesIO()
    for piece in pieces:
        whole.write(piece)
        if whole.tell() > MAX_HOSTED_DOWNLOAD_BYTES:
            limit = f"{MAX_HOSTED_DOWNLOAD_BYTES // 10**6} MB"
            abort(413, f"In Azure a download holds at most {limit}. Use `ingest read` or `ingest serve`.")
    return whole.getvalue()


@route("GET", "/streams/<stream>/schema")
def get_schema(stream: Stream) -> Dictionary:
    """The data dictionary and the history of its changes."""
    return dictionary(stream)


@route("GET", "/streams/<stream>/profile")
def get_profile(stream: Stream, query: ProfileQuery) -> ProfileReply:
    """Column statistics and key checks for the rows in these dates. A 503 says what to do about a large table."""
    profiled = current().profile(stream, query.dates, API_WAIT, again=query.again)
    if profiled.profile is None:
        raise StorageError(_STILL_WORKING)
    return ProfileReply(profiled.profile, profiled.is_current)


@route("GET", "/openapi.json")
def describe() -> dict[str, Any]:
    """This description."""
    return openapi()
