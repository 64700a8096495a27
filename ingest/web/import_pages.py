"""The pages on which a file is uploaded, tried with options and reviewed. None changes anything."""

from __future__ import annotations

from contextlib import suppress

from flask import render_template, request

from ingest.core import secrets
from ingest.errors import ConfigError, IngestError
from ingest.service.files import FOR_REVIEW, raw_files
from ingest.service.views import browsing
from ingest.service.views.explain import saved_options, unloaded_among
from ingest.service.views.preview import first_lines, preview_in, sheets_of
from ingest.streams.config.keys import options_toml
from ingest.streams.stream import Stream
from ingest.web import api
from ingest.web.access import MAX_UPLOAD_BYTES, inside, inside_folder, inside_name
from ingest.web.console import API_WAIT, current
from ingest.web.fields import EVERY_SHEET, parse_fields
from ingest.web.pages import Paged, Paging, stream_page
from ingest.web.routing import read_body, read_query


class UploadQuery(Paging, kw_only=True):
    folder: str = ""
    replace: str = ""  # a file of the stream


class OptionsQuery(api.Search, kw_only=True):
    file: str = ""
    raw: bool = False
    target: str = ""  # the name that a raw file is to have
    ticked: bool = False  # the browser holds more names than an address could


class LivePreview(api.PreviewRequest, kw_only=True):
    target: str | None = None


@stream_page("/upload")
def upload(stream: Stream) -> str:
    query = read_query(UploadQuery)
    shown = {"folder": inside_folder(query.folder), "replaced": query.replace and inside(query.replace)}
    page = Paged(raw_files(stream), query.page)
    return render_template(
        "upload.html", stream=stream, page=page, limit=MAX_UPLOAD_BYTES, for_review=FOR_REVIEW, **shown
    )


@stream_page("/options")
def options(stream: Stream) -> str:
    query = read_query(OptionsQuery)
    names, left_out = [inside_name(name) for name in request.args.getlist("file")], 0
    if not names and query.is_search:
        rows = browsing.search(
            current().files(stream, API_WAIT).matched,
            inside_folder(query.folder),
            query.wildcard,
            query.dates,
            loose=True,
        )
        names = [row.name for row in rows if row.state != "unloaded"]
        if not names and rows:
            raise ConfigError("All of these files were unloaded. Tick those that are to load again.")
        left_out = len(rows) - len(names)
    return _options_page(stream, names, query, left_out)


@stream_page("/ticked", "POST")
def ticked(stream: Stream) -> str:
    return _options_page(stream, list(map(inside_name, read_body(api.Names).files)), OptionsQuery(), 0)


def _options_page(stream: Stream, names: list[str], query: OptionsQuery, left_out: int) -> str:
    if not names:
        raise ConfigError("Choose at least one file whose options to set.")
    is_one_raw = query.raw and len(names) == 1
    own_name = names[0].removeprefix(FOR_REVIEW).partition("/")[2] if names[0].startswith(FOR_REVIEW) else names[0]
    targets = [inside(query.target or own_name)] if is_one_raw else names
    saved = saved_options(stream, targets)
    return render_template(
        "options.html",
        stream=stream,
        names=names,
        raw=query.raw,
        target=targets[0] if is_one_raw else None,
        prospect=api.list_prospects(stream, api.Names(files=targets))[0] if is_one_raw else None,
        groups=parse_fields(stream.settings.parse, saved[0], sheets_of(stream, names[0], raw=query.raw)),
        every_sheet=EVERY_SHEET,
        saved=saved[0],
        differ=any(one != saved[0] for one in saved),
        unloaded=0 if query.raw else unloaded_among(stream, names),
        left_out=left_out,
        refusal=next(filter(None, map(stream.intake.why_not, targets)), None),
    )


@stream_page("/options", "POST")
def preview(stream: Stream) -> str:
    """The live part of the options page."""
    body = read_body(LivePreview)
    name, result, review, problem, lines = inside_name(body.name), None, None, None, []
    options = body.options if stream.form else None
    wanted = api.ReviewRequest(name=body.target or name, raw=name if body.raw else None, options=options)
    try:
        is_taken = not stream.intake.why_not(wanted.name)
        if stream.form or not is_taken:  # files that are copied as they are have a review, and no preview
            result = preview_in(stream, name, body.options, raw=body.raw, is_reviewed=is_taken)
            problem = result.problem
        if is_taken:
            review = api.review(stream, wanted)
            problem = review.change.problem
    except IngestError as error:
        problem = secrets.redact(str(error))
    with suppress(IngestError):
        lines = first_lines(stream, name, raw=body.raw)
    shown = {"preview": result, "review": review, "problem": problem, "lines": lines, "raw": body.raw}
    return render_template(
        "preview.html", stream=stream, name=wanted.name, toml=options_toml(body.options or {}), **shown
    )
