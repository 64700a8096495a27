"""Has Azure make one blob of another's bytes, all at once, so that they need not be sent again."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from azure.storage.blob import BlobClient, generate_blob_sas

from ingest.errors import ConflictError, NotFoundError, StorageError
from ingest.storage import azure_accounts
from ingest.storage.azure_accounts import AzureAccount
from ingest.storage.azure_errors import NotServedError

_SCOPE = "https://storage.azure.com/.default"
_SOURCE_KEY_VERSION = "2026-04-06"  # the first that reads a source under a customer key
_SIGNED_SECONDS = 3600
_REFUSED_SECONDS = 600


def url_of(account: AzureAccount, container: str, name: str, sas_token: str | None = None) -> str:
    return f"{account.endpoint}/{container}/{quote(name)}" + (f"?{sas_token}" if sas_token else "")


class Copier:
    """For one container, of which it remembers what it will not do."""

    def __init__(self, account: AzureAccount, container: str) -> None:
        self._account, self._container = account, container
        self._is_emulated = False
        self._refused_until = 0.0

    def copy(
        self,
        name: str,
        target: BlobClient,
        options: dict[str, Any],
        call: Callable[[Callable[[], object]], object],
        now: float,
    ) -> bool:
        """`options` are those of an upload, and `call` makes a request. Raises only `ConflictError`."""
        is_emulated = self._is_emulated
        if now < self._refused_until or (is_emulated and options["cpk"]):
            return False
        try:
            call(lambda: self._emulate(name, target, options) if is_emulated else self._put(name, target, options, now))
        except NotFoundError:
            return False
        except ConflictError:
            raise
        except StorageError as error:
            if isinstance(error, NotServedError) and not is_emulated:
                self._is_emulated = True
                return self.copy(name, target, options, call, now)
            self._refused_until = now + _REFUSED_SECONDS  # a firewall or a policy on signatures can forbid it
            return False
        return True

    def _put(self, name: str, target: BlobClient, options: dict[str, Any], now: float) -> object:
        """Azure reads the source as any client would, so that needs a credential of its own."""
        account, sas_token, access = self._account, self._account.sas_token, dict[str, Any]()
        if not sas_token and account.key:
            expiry = dt.datetime.fromtimestamp(now + _SIGNED_SECONDS, dt.UTC)
            sas_token = generate_blob_sas(
                account.name, self._container, name, account_key=account.key, permission="r", expiry=expiry
            )
        elif not sas_token:
            token = azure_accounts.token_credential(account.identity).get_token(_SCOPE).token
            access["source_authorization"] = f"Bearer {token}"
        if options["cpk"]:
            access |= {"source_cpk": options["cpk"], "raw_request_hook": _ask_for_source_keys}
        url = url_of(account, self._container, name, sas_token)
        return target.upload_blob_from_url(url, overwrite=True, **options, **access)

    def _emulate(self, name: str, target: BlobClient, options: dict[str, Any]) -> object:
        """Azurite has only this older request, which on Azure is not promised to happen all at once."""
        options = {key: value for key, value in options.items() if key != "cpk"}
        return target.start_copy_from_url(url_of(self._account, self._container, name), requires_sync=True, **options)


def _ask_for_source_keys(request: Any) -> None:
    request.http_request.headers["x-ms-version"] = _SOURCE_KEY_VERSION
