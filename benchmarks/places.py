"""Where a run reads and writes: local folders, or Azurite behind a slow link."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

from deltalake import DeltaTable

from benchmarks.relay import Relay, Traffic
from tests.support.azurite import ACCOUNT, Azurite, Endpoints

_TRANSFERS = 8


class Link(NamedTuple):
    round_trip_seconds: float
    bytes_per_second: float  # each way


class LocalPlace:
    def __init__(self, folder: Path) -> None:
        (folder / "in").mkdir()
        self.source, self.dest = str(folder / "in"), str(folder / "lake")
        self.environment: dict[str, str] = {}

    def deliver(self, files: Path) -> None:
        for path in files.iterdir():
            os.link(path, Path(self.source, path.name))

    def traffic(self) -> Traffic | None:
        return None

    def outputs(self) -> list[Path]:
        return _outputs(Path(self.dest))


class AzuritePlace(Endpoints):
    def __init__(self, folder: Path, azurite: Azurite, blobs: Relay, queues: Relay) -> None:
        self._copies, self._relays = folder / "lake", (blobs, queues)
        self._landing, self._lake = (azurite.blobs.create_container(name) for name in ("landing", "lake"))
        self.blob_endpoint, self.queue_endpoint = (f"http://127.0.0.1:{one.port}/{ACCOUNT}" for one in self._relays)
        self.source, self.dest = "az://landing/in", "az://lake/out"
        self.environment = {"AzureWebJobsStorage": self.connection_string()}

    def deliver(self, files: Path) -> None:
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(self._upload, files.iterdir()))

    def traffic(self) -> Traffic | None:
        return Traffic(*map(sum, zip(*(relay.traffic() for relay in self._relays), strict=True)))

    def outputs(self) -> list[Path]:
        """Local copies, made past the link."""
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(self._download, (name for name in self._lake.list_blob_names() if _is_data(PurePath(name)))))
        return _outputs(self._copies)

    def _upload(self, path: Path) -> None:
        self._landing.upload_blob(f"in/{path.name}", path.read_bytes())

    def _download(self, name: str) -> None:
        path = self._copies / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._lake.download_blob(name).readall())


Place = LocalPlace | AzuritePlace


@contextmanager
def open_place(folder: Path, link: Link | None) -> Iterator[Place]:
    if link is None:
        yield LocalPlace(folder)
        return
    # A new Azurite for each run, since it slows down as it fills.
    with Azurite() as azurite, Relay(azurite.blob_port, *link) as blobs, Relay(azurite.queue_port, *link) as queues:
        yield AzuritePlace(folder, azurite, blobs, queues)


def _outputs(lake: Path) -> list[Path]:
    if log := next(lake.rglob("_delta_log"), None):
        return sorted(map(Path, DeltaTable(log.parent).file_uris()))
    return sorted(path for path in lake.rglob("*") if path.is_file() and _is_data(path.relative_to(lake)))


def _is_data(name: PurePath) -> bool:
    """Not the ledger of `ingest`, nor dlt's state and marker files."""
    return not any(part.startswith(("_ingest", "_dlt")) for part in name.parts) and name.name != "init"
