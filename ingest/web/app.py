"""Puts the console together, and turns errors into replies."""

from __future__ import annotations

import logging
import traceback

from flask import Flask, Response, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from ingest.core import secrets
from ingest.errors import ConfigError, ConflictError, ContentError, IngestError, NotFoundError
from ingest.service.telemetry import log, logger
from ingest.web import access, charts, formatting, import_pages, new_pages, pages, routing  # noqa: F401 (for pages)
from ingest.web.access import MAX_UPLOAD_BYTES
from ingest.web.buttons import with_buttons
from ingest.web.console import Console, current

_STATUSES = ((NotFoundError, 404), (ConflictError, 409), (ContentError, 422), (ConfigError, 400), (IngestError, 503))


def create_app(console: Console) -> Flask:
    app = Flask(__name__)
    app.extensions["ingest"] = console
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(formatting.FILTERS)
    app.jinja_env.globals.update(console=console, charts=charts, here=pages.here)
    app.before_request(access.admit)
    app.after_request(access.protect)
    app.register_error_handler(Exception, _explain)
    app.register_blueprint(routing.blueprint)
    app.register_blueprint(pages.blueprint)
    return app


def _explain(error: Exception) -> Response:
    if isinstance(error, RequestEntityTooLarge) and request.method == "PUT":
        status, message = 413, f"An upload holds at most {MAX_UPLOAD_BYTES // 10**6} MB. Use `ingest upload`."
    elif isinstance(error, HTTPException):
        status, message = error.code or 500, error.description or error.name
    elif isinstance(error, IngestError):
        status, message = next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error)
    else:
        status, message = 500, f"An unexpected {type(error).__name__} stopped the request."
        if current().mode == "local":
            logger.error("%s", secrets.redact("".join(traceback.format_exception(error))))
        else:  # an exception's text may hold a cell's value
            log("error", logging.ERROR, stream=None, error=f"{message} ({request.endpoint})")
    message = secrets.redact(message)
    if request.headers.get("Sec-Fetch-Site") == "same-origin":  # a page's script asks
        message = with_buttons(message)
    if request.path.startswith("/api/") and request.headers.get("Sec-Fetch-Mode") != "navigate":  # as a download is
        return routing.as_json(routing.Problem(message), status)
    if status in (401, 403):  # a page would name the streams
        return Response(message, status, mimetype="text/plain")
    return Response(render_template("error.html", status=status, message=message), status)
