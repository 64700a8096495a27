"""The options that every Azure SDK client is built with: shared connections, and no retries or logs of its own."""

from __future__ import annotations

import io
import logging
import os
import socket
import ssl
from functools import cache, partial
from typing import Any

import requests
import urllib3
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.pipeline.transport import RequestsTransport
from requests.adapters import HTTPAdapter

from ingest.core.secrets import redact_logs
from ingest.errors import StorageError
from ingest.storage import azure_accounts
from ingest.storage.azure_accounts import AzureAccount
from ingest.storage.retries import PassingFault, patience, read_body

# New versions reach Azure's regions and Azurite months after the SDK starts to ask for them.
API_VERSION = "2025-11-05"
_CONNECTIONS = 96  # the request pool and one stream's downloads, at their largest
_COPY_PATIENCE = 10  # the reply to a copy comes only when it is done

redact_logs("urllib3.connectionpool", "urllib3.connection")


def client_options(account: AzureAccount) -> dict[str, Any]:
    credential: object
    if account.sas_token:
        credential = AzureSasCredential(account.sas_token)
    elif account.key:
        credential = AzureNamedKeyCredential(account.name, account.key)
    else:
        credential = azure_accounts.token_credential(account.identity)
    authorities = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    return {
        "credential": credential,
        "transport": _transport(account.endpoint, authorities),
        "api_version": API_VERSION,
        "retry_total": 0,
        "permit_redirects": False,
        "logger": logging.Logger("unused", logging.CRITICAL),  # or every URL and header is logged at INFO
    }


@cache
def _transport(endpoint: str, authorities: str | None) -> RequestsTransport:
    session = _DirectSession(requests.utils.get_environ_proxies(endpoint), authorities or True)
    return RequestsTransport(session=session, session_owner=False, connection_data_block_size=4 << 20)


class _DirectSession(requests.Session):
    """Receives each body whole, as it is stored, and under one deadline, of which the SDK has none.

    It skips cookies, redirects and the environment, which would take a third of a request's time.
    """

    def __init__(self, proxies: dict[str, str], verify: str | bool) -> None:
        super().__init__()
        self._send = partial(HTTPAdapter(pool_maxsize=_CONNECTIONS).send, stream=True, verify=verify, proxies=proxies)

    def request(self, method: Any, url: Any, *_: Any, **given: Any) -> requests.Response:
        request = requests.PreparedRequest()
        request.method, request.url = method, url
        request.prepare_headers({**given["headers"], "Accept-Encoding": "identity"})
        request.prepare_body(given["data"], None)
        timeout = patience.timeout * (_COPY_PATIENCE if "x-ms-copy-source" in request.headers else 1)
        try:
            with self._send(request, timeout=timeout) as response:
                body = read_body(lambda size: response.raw.read1(size, decode_content=False))
            response.raw = io.BytesIO(body)
            return response
        except (OSError, urllib3.exceptions.HTTPError) as error:
            failure = _network_failure(error, urllib3.util.parse_url(url).netloc)
        raise failure  # with no link to the original, whose URL may hold a SAS


def _network_failure(error: BaseException, host: str | None) -> Exception:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    kinds = set(map(type, causes))
    if ssl.SSLCertVerificationError in kinds or type(error) is OSError:  # or the authorities' file is missing
        return StorageError(f"The certificate of {host} is not trusted. Name its authority in REQUESTS_CA_BUNDLE.")
    if socket.gaierror in kinds:
        return PassingFault(f"the name {host} was not found")
    if TimeoutError in kinds:
        return PassingFault(f"{host} did not answer in time")
    return PassingFault(f"the connection to {host} {'was refused' if ConnectionRefusedError in kinds else 'broke'}")
