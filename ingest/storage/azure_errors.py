"""Turns Azure's refusals into messages that say what to do."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import parse_qs

from azure.core.exceptions import AzureError, ClientAuthenticationError, DecodeError

from ingest.errors import AccessError, ConflictError, EncryptionKeyError, NotFoundError, RefusedError, StorageError
from ingest.storage.azure_accounts import AzureAccount
from ingest.storage.retries import PASSING_STATUSES, PassingFault, retrying

T = TypeVar("T")

BLOB_READER = "Storage Blob Data Reader"
BLOB_WRITER = "Storage Blob Data Contributor"
QUEUE_WORKER = "Storage Queue Data Contributor"

_TAKEN = {
    "BlobAlreadyExists",
    "PathAlreadyExists",
    "ContainerAlreadyExists",
    "QueueAlreadyExists",
    "PendingCopyOperation",
}
_ADVICE = {
    "BlobArchived": "it is in the archive tier. Rehydrate it to an online tier first",
    "BlobBeingRehydrated": "it is still on its way back from the archive tier. Try again later",
    "SnapshotsPresent": "it has snapshots, which would go with it. Delete those first",
    "LeaseIdMissing": "another program holds a lease on it",
    "BlobImmutableDueToPolicy": "a retention policy protects it",
    "BlobImmutableDueToLegalHold": "a legal hold protects it",
    "PathConflict": "a file and a folder would have the same name, which a Data Lake account does not allow",
    "DirectoryIsNotEmpty": "it is a folder that holds files",
    "RequestBodyTooLarge": "it is larger than Azure accepts",
    "FeatureNotSupported": "the server lacks a feature that this needs. Azurite, for one, has no customer keys",
}


class ScopeError(StorageError):
    """The encryption scope is missing, disabled, or not the blob's."""


class MissingContainerError(NotFoundError):
    """The container, file system or queue itself does not exist."""


class EmptyRangeError(RefusedError):
    """A read starts at or beyond the end of the blob."""


class MissingPartError(RefusedError):
    """A list of blocks names one that the blob does not have."""


class NotServedError(RefusedError):
    """The server does not implement the request."""


def call(account: AzureAccount, role: str, doing: str, attempt: Callable[[], T]) -> T:
    """Make one SDK call, with retries. `role` is the least that an identity needs for it."""
    return retrying(doing, attempt, lambda error: _translate(error, account, role))


def _translate(error: Exception, account: AzureAccount, role: str) -> Exception | None:
    if not isinstance(error, AzureError):
        return None
    response = getattr(error, "response", None)
    code = response.headers.get("x-ms-error-code", "") if response is not None else ""
    if isinstance(error, ClientAuthenticationError) and not code:
        reason = error.message.strip().partition("\n")[0].rstrip(".")
        return AccessError(
            f"signing in to Azure failed ({reason}). Set `connection` or "
            "`sas_token`, give the app a managed identity, or run `az login`."
        )
    if response is None or isinstance(error, DecodeError):
        return PassingFault(f"the request ended in {type(error).__name__}")
    status = response.status_code
    answer = f"{status} {code}".strip()
    # Codes come before statuses: a 409 may mean a taken name, a missing key or an archived blob.
    if "CustomerSpecifiedEncryption" in code:
        return EncryptionKeyError(
            "it was stored without a customer key, but `encryption_key` is set. Use a new destination for the key."
            if "DoesNotUse" in code
            else "it was stored under a customer key, and `encryption_key` is missing or is another key."
        )
    if "EncryptionScope" in code:
        return ScopeError(
            f"Azure refused the encryption scope ({code}). Check that `encryption_scope` exists, is enabled, "
            "and is allowed in this container."
        )
    if code == "AccountIsDisabled":
        return AccessError(f"the storage account is disabled ({code}).")
    if code in _ADVICE:
        return RefusedError(f"{_ADVICE[code]} ({code}).")
    if status in PASSING_STATUSES or code in ("ContainerBeingDeleted", "QueueBeingDeleted"):
        return PassingFault(f"Azure answered {answer}")
    if status in (401, 403):
        return AccessError(f"{_why_denied(account, role, code)} ({answer}).")
    if code in ("ContainerNotFound", "FilesystemNotFound", "QueueNotFound"):
        return MissingContainerError(f"its {code.removesuffix('NotFound').lower()} does not exist.")
    if status == 404:
        return NotFoundError("it does not exist.")
    if status == 412:
        return ConflictError("it has changed.")
    if code in ("InvalidBlobType", "BlockCountExceedsLimit"):
        return ConflictError("nothing can be appended to it.")
    if code in _TAKEN or status == 204:  # as creating a queue again gives
        return ConflictError("it exists already.")
    kind = MissingPartError if code == "InvalidBlockList" else {416: EmptyRangeError, 501: NotServedError}.get(status)
    return (kind or RefusedError)(f"Azure answered {answer}.")


def _why_denied(account: AzureAccount, role: str, code: str) -> str:
    firewall = ", or the account's firewall does not admit this machine" if code == "AuthorizationFailure" else ""
    if code == "KeyBasedAuthenticationNotPermitted":
        return f"the account {account.name} does not allow keys. Use an identity with the role {role}"
    if account.sas_token:
        with suppress(KeyError, ValueError):
            expiry = dt.datetime.fromisoformat(parse_qs(account.sas_token)["se"][0])
            if expiry.replace(tzinfo=expiry.tzinfo or dt.UTC) < dt.datetime.now(dt.UTC):
                return f"the SAS token expired on {expiry:%Y-%m-%d at %H:%M} UTC. Issue a new one"
        if code.endswith("Mismatch"):
            needs = {BLOB_READER: "read and list", BLOB_WRITER: "read, list, create, write and delete"}
            return f"the SAS token does not allow it. It needs {needs.get(role, 'read, add and process')} permission"
        return f"the SAS token has expired, was revoked, or is not for this place{firewall}"
    if account.key:
        return f"the account key is not that of {account.name}, or this machine's clock is wrong{firewall}"
    if code in ("InvalidAuthenticationInfo", "AuthenticationFailed"):
        return f"the identity's token has expired, or is from another tenant than the account {account.name}"
    return f"the identity needs the role {role} on the account {account.name}{firewall}"
