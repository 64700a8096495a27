"""The accounts and containers that the streams read from."""

from __future__ import annotations

from dataclasses import dataclass, field
from urllib.parse import quote

from ingest.core import secrets
from ingest.core.settings import SourceSettings
from ingest.errors import IngestError, NotFoundError
from ingest.service.views.roots import account_of
from ingest.storage import parse_location
from ingest.streams.config import Config
from ingest.web.console import Console


@dataclass
class SourceAccount:
    name: str
    containers: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # each one's folders and their streams
    problem: str | None = None
    is_listing: bool = False


def accounts(console: Console) -> list[SourceAccount]:
    """Containers that no stream reads are named, but cannot be opened."""
    found: dict[str, SourceAccount] = {}
    for name, settings in console.config.streams.items():
        location = parse_location(settings.source.url)
        title = account_of(settings.source)
        is_new, account = title not in found, found.setdefault(title, SourceAccount(title))
        account.containers.setdefault(location.container, []).append((location.path, name))
        if is_new and location.kind != "local":
            try:
                containers = console.containers(name)
                account.is_listing = containers is None
                account.containers = {other: [] for other in containers or ()} | account.containers
            except IngestError as error:
                account.problem = secrets.redact(str(error))
    return list(found.values())


def url_beside(source: SourceSettings, typed: str) -> str:
    """Of a container and folder in the same account, or of a local path."""
    location = parse_location(source.url)
    if location.kind == "local" or "://" in typed:
        return typed
    container, _, path = typed.strip("/").partition("/")
    if location.account:
        return f"https://{location.account}.blob.{location.cloud}/{container}/{quote(path)}".rstrip("/")
    return f"{source.url.partition(':')[0]}://{container}/{path}".rstrip("/")


def resolve(config: Config, typed: str) -> tuple[str, str]:
    """The stream and folder for a container, a path below one, or a local folder."""
    path = typed.rpartition("://")[2].strip().strip("/") + "/"
    roots = {}
    for name, settings in config.streams.items():
        location = parse_location(settings.source.url)
        roots[name] = f"{location.container}/{location.path}".strip("/") + "/"
    if holders := [name for name, root in roots.items() if path.startswith(root)]:
        name = max(holders, key=lambda name: len(roots[name]))
        return name, path[len(roots[name]) :]
    for name, root in roots.items():
        if root.startswith(path):
            return name, ""
    raise NotFoundError("No stream reads from there, and the console opens only the streams' sources.")
