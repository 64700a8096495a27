"""Who may ask, which paths they may name, and how much they may send."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from pathlib import Path

from flask import Response, abort, render_template, request

from ingest.core.paths import stays_inside
from ingest.errors import ConfigError
from ingest.streams.discovery.deliveries import ROOT, is_delivery
from ingest.web.console import current

MAX_UPLOAD_BYTES = 200_000_000  # below the host's own limit, which infra/modules/app.bicep sets
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; script-src {}; style-src {}; img-src 'self' data:; connect-src 'self'; worker-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_KEY_STYLE = "body { max-width: 40em; margin: 30vh auto; padding: 24px; font: 16px/1.5 system-ui; text-align: center }"
_HEADERS = {
    "Content-Security-Policy": _POLICY.format("'self'", "'self'"),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "strict-origin",  # an address may hold a file's name or a function key
    "X-Content-Type-Options": "nosniff",
}


def admit() -> Response | None:
    mode, headers = current().mode, request.headers
    if mode == "local" and not _LOOPBACK.fullmatch(headers.get("Host", "")):
        abort(403, "The console answers only to localhost and 127.0.0.1.")
    if mode == "entra":
        # Unless the platform signs callers in, anyone could send the header.
        if os.environ.get("WEBSITE_AUTH_ENABLED", "").lower() != "true":
            abort(403, "The console is closed: INGEST_CONSOLE_AUTH is entra, but the app's authentication is off.")
        if not headers.get("X-MS-CLIENT-PRINCIPAL-ID"):
            abort(401, "Sign in to use the console.")
    is_visit = request.method == "GET" and headers.get("Sec-Fetch-Mode") == "navigate"
    is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    origin = headers.get("Origin")
    if not is_visit and (is_foreign or (origin is not None and origin.partition("://")[2] != request.host)):
        abort(403, "The console does not answer requests from other sites.")
    if mode == "key" and "code" in request.args and request.blueprint == "pages":
        return _key_page()
    return None


def _key_page() -> Response:
    """Its script and style are inline, as the host would refuse a request for them that lacks the key."""
    script = (Path(__file__).parent / "static/keep-key.js").read_text(encoding="utf-8")
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (script, _KEY_STYLE))
    policy = _POLICY.format(*(f"'sha256-{digest}'" for digest in digests))
    page = render_template("key.html", script=script, style=_KEY_STYLE)
    return Response(page, headers={"Content-Security-Policy": policy})


def protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def inside(path: str) -> str:
    """The path, if it cannot lead out of a store. Azure takes a backslash for a slash."""
    if len(path) > 1024 or not stays_inside(path.replace("\\", "/")):
        raise ConfigError(f"{path[:200]!r} is not a path inside the stream's source.")
    return path


def inside_name(name: str) -> str:
    """Of a file, or of a delivery, which goes by its folder."""
    return name if name == ROOT else inside_folder(name) if is_delivery(name) else inside(name)


def inside_folder(folder: str) -> str:
    """Empty, or ending in a slash."""
    return inside(folder.removesuffix("/")) + "/" if folder else ""
