"""A TLS proxy in front of Azurite that adds what Azure has and Azurite lacks, records requests and injects faults.

with Azurite() as azurite, Proxy(azurite, hierarchical=True) as proxy:
    os.environ.update(proxy.environment("LAKE"))
    proxy.inject(proxy_faults.lost_reply, method="PUT", path=r"\\.parquet$")
    ...
    assert all(record.key_hash for record in proxy.writes())

A proxy knows the keys and directories of what went through it, so use each container through one proxy only.
"""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from email.utils import formatdate, parsedate_to_datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

from tests.support.azurite import ACCOUNT, Endpoints, sas_token
from tests.support.proxy_copying import Copying
from tests.support.proxy_encryption import Encryption
from tests.support.proxy_http import Listener, Request, Upstream, certificates, refusal
from tests.support.proxy_namespace import Namespace

SCOPE = "lake-scope"
READER_TOKEN, CONTRIBUTOR_TOKEN = "token-of-a-reader", "token-of-a-contributor"


@dataclass
class Record:
    """One request. `status` is what the proxy answered, or None until then and if it broke the connection."""

    service: str  # "blob" or "queue"
    method: str
    path: str  # container/name, decoded
    query: dict = field(repr=False)
    headers: dict = field(repr=False)
    size: int  # of the request's body
    key_hash: str | None
    scope: str | None
    status: int | None = None


@dataclass
class Rule:
    """What `Proxy.inject` returns. `hits` counts the requests that got the fault."""

    fault: Callable
    matches: Callable
    skip: int
    times: int | None
    hits: int = 0


class TokenCredential:
    """Stands in for a managed identity. The proxy knows `READER_TOKEN` and `CONTRIBUTOR_TOKEN`."""

    def __init__(self, token=CONTRIBUTOR_TOKEN):
        self._token = token

    def get_token(self, *scopes, **options):
        from azure.core.credentials import AccessToken

        return AccessToken(self._token, int(time.time()) + 3600)


class Proxy(Endpoints):
    """Attributes that a test may read or change at any time:

    requests     every `Record`, in order of arrival
    latency      seconds added to each request
    backdate     seconds taken off every modified time, so that fresh files count as settled
    scopes       the encryption scopes that exist
    stored       `container/name` -> `Protection(key_hash, scope)` of each blob that exists
    directories  `container/name` of each directory, if `hierarchical`
    """

    def __init__(self, azurite, *, hierarchical=False, latency=0.0, backdate=0):
        self.requests, self.latency, self.backdate, self.scopes = [], latency, backdate, {SCOPE}
        self._rules, self._lock, self._sas = [], threading.Lock(), sas_token(hours=24 * 7)
        self._upstreams = blobs, queues = Upstream(azurite.blob_port), Upstream(azurite.queue_port)
        blob_service = Encryption(partial(self._to_azurite, blobs), self.scopes)
        self.stored, self.directories = blob_service.stored, set()
        blob_service = Copying(blob_service, CONTRIBUTOR_TOKEN)
        if hierarchical:
            blob_service = Namespace(blob_service, self.stored, self._signed)
            self.directories = blob_service.directories
        self._listeners = [
            Listener(partial(self._answer, "blob", blob_service)),
            Listener(partial(self._answer, "queue", partial(self._to_azurite, queues))),
        ]
        self.blob_endpoint, self.queue_endpoint = (f"https://127.0.0.1:{x.port}/{ACCOUNT}" for x in self._listeners)
        self.ca_file = str(Path(certificates().name, "authority.pem"))

    def environment(self, connection="AzureWebJobsStorage", sas=None):
        """The settings with which this process, or a child, reaches the proxy as `connection`."""
        return {connection: self.connection_string(sas), "REQUESTS_CA_BUNDLE": self.ca_file}

    def client_options(self):
        return {**super().client_options(), "connection_verify": self.ca_file}

    def inject(self, fault, *, method=None, path="", when=None, skip=0, times=1):
        """Apply a fault of `proxy_faults` to matching requests: after the first `skip`, `times` times (None: always).

        `path` is a regular expression sought in `container/name`; `when(request)` narrows the choice further.
        """

        def matches(request):
            return method in (None, request.method) and re.search(path, request.path) and (not when or when(request))

        self._rules.append(rule := Rule(fault, matches, skip, times))
        return rule

    def clear(self):
        """Forget the injected faults and the recorded requests."""
        self._rules.clear()
        self.requests.clear()

    def writes(self):
        """The records of all requests that tried to put content into a blob."""
        return [r for r in self.requests if r.service == "blob" and r.method in ("PUT", "PATCH") and "/" in r.path]

    def stop(self):
        for listener in self._listeners:
            listener.stop()
        for upstream in self._upstreams:
            upstream.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _answer(self, service, forward, request):
        headers = request.headers
        protection = headers.get("x-ms-encryption-key-sha256"), headers.get("x-ms-encryption-scope")
        record = Record(service, request.method, request.path, request.query, headers, len(request.body), *protection)
        self.requests.append(record)
        if self.latency:
            time.sleep(self.latency)
        fault = self._fault_for(request)
        response = fault(request, forward) if fault else forward(request)
        if self.backdate:
            self._backdate(request, response)
        record.status = None if response.delivery == "reset" else response.status
        return response

    def _fault_for(self, request):
        with self._lock:
            for rule in self._rules:
                if rule.hits != rule.times and rule.matches(request):
                    if not rule.skip:
                        rule.hits += 1
                        return rule.fault
                    rule.skip -= 1
        return None

    def _backdate(self, request, response):
        def earlier(date):
            return formatdate(parsedate_to_datetime(date).timestamp() - self.backdate, usegmt=True)

        if "last-modified" in response.headers:
            response.headers["last-modified"] = earlier(response.headers["last-modified"])
        if request.query.get("comp") == "list":
            text = re.sub(r"(?<=<Last-Modified>)[^<]+", lambda date: earlier(date[0]), response.body.decode())
            response.body = text.encode()

    def _signed(self, method, path, query, headers=None, body=b""):
        target = f"/{ACCOUNT}/{quote(path)}?{query}{'&' if query else ''}{self._sas}"
        return Request(method, target, {"x-ms-version": "2025-11-05", **(headers or {})}, body)

    def _to_azurite(self, upstream, request):
        headers = dict(request.headers)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme == "Bearer":
            if token not in (READER_TOKEN, CONTRIBUTOR_TOKEN):
                return refusal(401, "InvalidAuthenticationInfo")
            if token == READER_TOKEN and request.method not in ("GET", "HEAD"):
                return refusal(403, "AuthorizationPermissionMismatch")
            del headers["authorization"]
            request = replace(request, target=f"{request.target}{'&' if request.query else '?'}{self._sas}")
        if "x-ms-copy-source" in headers and scheme != "SharedKey":
            # Azurite checks a signed source by fetching it, and only from its own address.
            headers["x-ms-copy-source"] = re.sub(
                r"^https://[^/]+", f"http://{upstream.host}", headers["x-ms-copy-source"]
            )
        return upstream(replace(request, headers=headers))
