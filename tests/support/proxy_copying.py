"""Put Blob From URL, which Azurite lacks."""

from urllib.parse import urlsplit

from tests.support.proxy_http import Request, refusal

_SOURCE_KEY_VERSION = "2026-04-06"
_KEY_HEADERS = ("encryption-key", "encryption-key-sha256", "encryption-algorithm")
_KEPT = ("x-ms-encryption-", "x-ms-blob-type", "if-")


class Copying:
    """Wraps `forward`. The source is read with the credential and key that the request gives for it.

    The request's own signature is not checked: the blob is written with `writer_token`.
    """

    def __init__(self, forward, writer_token):
        self._forward, self._writer_token = forward, writer_token

    def __call__(self, request):
        headers = request.headers
        if not ("x-ms-copy-source" in headers and "x-ms-blob-type" in headers):
            return self._forward(request)
        source, version = urlsplit(headers["x-ms-copy-source"]), {"x-ms-version": "2025-11-05"}
        access = {"authorization": headers.get("x-ms-copy-source-authorization")}
        if headers["x-ms-version"] >= _SOURCE_KEY_VERSION:
            access |= {f"x-ms-{name}": headers.get(f"x-ms-source-{name}") for name in _KEY_HEADERS}
        access = {name: value for name, value in access.items() if value}
        found = self._forward(Request("GET", f"{source.path}?{source.query}".rstrip("?"), version | access))
        if not found.ok:
            return refusal(found.status, "CannotVerifyCopySource")
        kept = {name: value for name, value in headers.items() if name.startswith(_KEPT)}
        kept |= version | {"authorization": f"Bearer {self._writer_token}"}
        return self._forward(Request("PUT", request.target.partition("?")[0], kept, found.body))
