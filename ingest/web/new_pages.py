"""The page on which a stream is begun. It changes nothing."""

from __future__ import annotations

import re
from typing import Annotated

import msgspec
from flask import render_template, request
from msgspec import Meta

from ingest.core import secrets
from ingest.core.settings import ParseSettings
from ingest.errors import ConfigError, IngestError, NotFoundError
from ingest.service.views.new_streams import Markings, suggest
from ingest.service.views.roots import Root, account_of, roots
from ingest.storage import parse_location
from ingest.web import api, places
from ingest.web.access import inside_folder
from ingest.web.console import current
from ingest.web.fields import EVERY_SHEET, parse_fields
from ingest.web.pages import blueprint
from ingest.web.routing import read_query

_REFERS = "refers."  # before a column, as the name of a parameter


class NewStreamQuery(api.Strict, kw_only=True):
    source: str = ""  # a key of `roots`
    folder: str = ""
    elsewhere: Annotated[str, Meta(max_length=1024)] = ""  # a folder of that source's account, which is not opened
    name: Annotated[str, Meta(max_length=60)] = ""
    options: str = "{}"
    key: str = ""  # these three may repeat
    latest: str = ""
    answer: str = ""


@blueprint.get("/new")
def new_stream() -> str:
    console, query = current(), read_query(NewStreamQuery, but=_REFERS)
    known = roots(console.config, console.opened_folders)
    if not query.source or query.elsewhere:
        return _sources_page(known, query)
    if query.source not in known:
        raise NotFoundError("The console has no such source. Choose one under New stream.")
    root, folder, marks = known[query.source], inside_folder(query.folder), _marks(query)
    contents, suggestion, problem = root.contents(folder), None, None
    try:
        if query.name:
            suggestion = suggest(root, folder, query.name, marks)
    except IngestError as error:
        problem = secrets.redact(str(error))
    sheets = [sheet for new in suggestion.streams for sheet in new.sheets] if suggestion else []
    return render_template(
        "new.html",
        query=query,
        name=query.name or _name_for(f"{root.identity}/{folder}"),
        identity=root.identity,
        folder=folder,
        contents=contents,
        problem=problem,
        suggestion=suggestion,
        marks=marks,
        refers=_REFERS,
        groups=parse_fields(ParseSettings(), marks.options, sheets),
        every_sheet=EVERY_SHEET,
    )


def _sources_page(known: dict[str, Root], query: NewStreamQuery) -> str:
    by_account: dict[str, dict[str, Root]] = {}
    for key, root in known.items():
        by_account.setdefault(account_of(root.source), {})[key] = root
    command = problem = None
    try:
        if query.elsewhere and (chosen := known.get(query.source)):
            url = places.url_beside(chosen.source, query.elsewhere)
            command = chosen.init_command(url, _name_for(parse_location(url).path or url))
    except ConfigError as error:
        problem = str(error)
    accounts = places.accounts(current())
    shown = {"accounts": accounts, "roots": by_account, "command": command, "problem": problem}
    return render_template("sources.html", query=query, **shown)


def _marks(query: NewStreamQuery) -> Markings:
    try:
        options = msgspec.json.decode(query.options, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        raise ConfigError("The address is not valid: `options` takes a JSON object.") from None
    given = request.args
    references = {name.removeprefix(_REFERS): x.strip() for name, x in given.items() if name.startswith(_REFERS)}
    return Markings(given.getlist("key"), references, given.getlist("latest"), given.getlist("answer"), options)


def _name_for(path: str) -> str:
    name = "_".join(re.findall(r"[^\W_]+", path.rstrip("/").rpartition("/")[2].lower()))[:50] or "data"
    while name in current().config.streams:
        name += "_new"
    return name
