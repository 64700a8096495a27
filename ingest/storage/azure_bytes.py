"""The requests that carry a blob's bytes. They go through the SDK's pipeline, which signs them, and past its clients,
which take longer over a request than a small file takes to load.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import ContainerClient, CustomerProvidedEncryptionKey

from ingest.storage.azure_transport import API_VERSION
from ingest.storage.base import ABSENT, ANYTHING


class Reply(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


class BlobBytes:
    """For one container, under one key or scope. Refusals are raised as the SDK's clients raise them."""

    def __init__(self, client: ContainerClient, key: CustomerProvidedEncryptionKey | None, scope: str | None) -> None:
        self._pipeline, self._url = client._pipeline, client.url
        self._reading = {"x-ms-version": API_VERSION}
        if key:
            self._reading |= {
                "x-ms-encryption-key": key.key_value,
                "x-ms-encryption-key-sha256": key.key_hash,
                "x-ms-encryption-algorithm": key.algorithm,
            }
        self._writing = self._reading | ({"x-ms-encryption-scope": scope} if scope else {})

    def get(self, name: str, start: int, length: int | None, version: str | None) -> Reply:
        wanted = {"x-ms-range": f"bytes={start}-{'' if length is None else start + length - 1}"}
        return self._send("GET", name, self._reading | wanted | _expecting(version))

    def put(self, name: str, data: bytes | BinaryIO, size: int, expect: str) -> Reply:
        """In one request, however large."""
        headers = {"x-ms-blob-type": "BlockBlob", **_expecting(expect)}
        if isinstance(data, bytes | bytearray | memoryview):
            return self._write(name, "", bytes(data), headers)
        return self._write(name, "", _Streamed(data, size) if size else b"", headers)  # or it would go out in chunks

    def append(self, name: str, data: bytes) -> Reply:
        return self._write(name, "?comp=appendblock", data)

    def put_block(self, name: str, number: int, data: bytes) -> Reply:
        return self._write(name, f"?comp=block&blockid={_block_id(number)}", data)

    def put_block_list(self, name: str, count: int) -> Reply:
        blocks = "".join(f"<Latest>{_block_id(number)}</Latest>" for number in range(count))
        listed = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'
        return self._write(name, "?comp=blocklist", listed.encode(), {"Content-Type": "application/xml"})

    def _write(self, name: str, query: str, body: bytes | _Streamed, headers: dict[str, str] | None = None) -> Reply:
        described = {"Content-Type": "application/octet-stream", "Content-Length": str(len(body))}
        return self._send("PUT", name, self._writing | described | (headers or {}), query, body)

    def _send(self, method: str, name: str, headers: dict[str, str], query: str = "", body: Any = None) -> Reply:
        request = HttpRequest(method, f"{self._url}/{quote(name, safe='~/')}{query}", headers, data=body)
        response = self._pipeline.run(request, stream=True).http_response
        if response.status_code >= 300:
            raise HttpResponseError(response=response)
        return Reply(response.headers, response.internal_response.raw.getvalue())


def _block_id(number: int) -> str:
    """All of a blob's have to be equally long. Six digits give no character that a URL would have to escape."""
    return base64.b64encode(b"%06d" % number).decode()


def _expecting(expect: str | None) -> dict[str, str]:
    if expect in (None, ANYTHING):
        return {}
    return {"If-None-Match": "*"} if expect == ABSENT else {"If-Match": f'"{expect}"'}


class _Streamed:
    """Starts anew for each attempt."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size = stream, size

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        self._stream.seek(0)
        return iter(partial(self._stream.read, 1 << 20), b"")
