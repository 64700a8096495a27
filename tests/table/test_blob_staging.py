"""Large outputs travel to Azure once, whatever the credential, and arrive even where Azure will not copy them."""

import random

import pytest

from ingest.core import scratch
from ingest.storage import azure_accounts
from ingest.table import blob_staging
from ingest.table.partitioning import partitioner
from tests.support import places, proxy_faults
from tests.support.azurite import ACCOUNT, sas_token
from tests.support.proxy import SCOPE, TokenCredential
from tests.support.proxy_http import refusal
from tests.support.streams import BY_DAY, Bench

ROWS = 30_000


def export(days=2, seed=0):
    noise = random.Random(seed)
    rows = (f"2026-03-{number % days + 1:02},{number},x{noise.randbytes(16).hex()}\n" for number in range(ROWS))
    return "day,id,note\n" + "".join(rows)


@pytest.fixture
def on_proxy(proxy, tmp_path, monkeypatch):
    def make(destination=None, environment=None):
        place = places.proxied_place(proxy)
        if destination is not None:
            del place.destination["encryption_key"]
            place.destination |= destination
        for name, value in (environment or place.environment).items():
            monkeypatch.setenv(name, value)
        bench = Bench(place, tmp_path)
        bench.configure(BY_DAY | {"destination.mode": "replace_file"})
        return bench

    return make


def load(bench, text):
    """The bytes that the load sent for each one that it stored, and its reads from staging."""
    bench.put("a.csv", text)
    bench.place.proxy.requests.clear()
    bench.run()
    requests, lake = list(bench.place.proxy.requests), bench.place.destination_store
    assert sorted(bench.values()) == list(range(ROWS))
    assert bench.stored("_ingest/data/staging/") == []
    assert sum(bench.parquet(path).num_rows for path in bench.outputs()) == ROWS
    stored = sum(lake.stat(path).size for path in bench.outputs())
    reads = [one for one in requests if one.method == "GET" and "/staging/" in one.path]
    return sum(one.size for one in requests) / stored, reads


@pytest.mark.parametrize("access", ["customer key", "scope", "sas", "identity"])
def test_each_byte_goes_up_once(on_proxy, proxy, monkeypatch, access):
    monkeypatch.setattr(azure_accounts, "token_credential", lambda identity: TokenCredential())
    identity = {f"{places.CONNECTION}__blobServiceUri": proxy.blob_endpoint}
    bench = {
        "customer key": lambda: on_proxy(),
        "scope": lambda: on_proxy({"encryption_scope": SCOPE}),
        "sas": lambda: on_proxy({}, proxy.environment(places.CONNECTION, sas_token())),
        "identity": lambda: on_proxy({}, identity | {f"{places.CONNECTION}__accountName": ACCOUNT}),
    }[access]()
    for seed in range(2):  # the second replaces the first's outputs
        sent, reads = load(bench, export(seed=seed))
        assert 1 <= sent < 1.05 and not reads
    protections = {one for path, one in proxy.stored.items() if path.startswith("lake")}
    assert len(protections) == 1 and any(*protections) == (access in ("customer key", "scope"))


def test_outputs_go_up_in_parts_while_they_are_written(on_proxy, proxy, monkeypatch):
    monkeypatch.setattr(blob_staging, "PENDING_BYTES", 1)
    bench = on_proxy()
    proxy.inject(proxy_faults.lost_reply, method="PUT", path="/staging/", times=5)
    assert not load(bench, export())[1]
    assert {"block", "blocklist"} <= {one.query.get("comp") for one in proxy.writes()}


@pytest.mark.parametrize(
    ("status", "code"), [(403, "CannotVerifyCopySource"), (404, "CannotVerifyCopySource"), (501, "APINotImplemented")]
)
def test_outputs_are_sent_again_where_azure_will_not_copy(on_proxy, proxy, status, code):
    bench = on_proxy()
    proxy.inject(lambda *_: refusal(status, code), when=lambda one: "x-ms-copy-source" in one.headers, times=None)
    assert 2 <= load(bench, export())[0] < 2.05


def test_small_outputs_are_read_back_by_the_segment(on_proxy, monkeypatch):
    monkeypatch.setattr(blob_staging, "PENDING_BYTES", 300_000)
    monkeypatch.setattr(blob_staging, "CACHE_BYTES", 700_000)
    monkeypatch.setattr("ingest.storage.azure.AzureStore.width", 1)
    assert 0 < len(load(on_proxy(), export(days=30))[1]) <= 10


@pytest.mark.parametrize("place", ["azure"], indirect=True)
def test_azurite_copies_too(bench, azurite):
    bench.configure(BY_DAY)
    bench.put("a.csv", export())
    bench.run()
    lake = azurite.blobs.get_container_client(bench.place.destination["url"].split("/")[2])
    copies = [lake.get_blob_client(f"raw/{path}").get_blob_properties().copy for path in bench.outputs()]
    assert [(copy.status, "?" in copy.source) for copy in copies] == [("success", False)] * 2
    assert sorted(bench.values()) == list(range(ROWS))


@pytest.mark.parametrize("has_room", [True, False])
def test_rows_spill_to_local_disk_while_it_has_room(on_proxy, monkeypatch, has_room):
    monkeypatch.setattr(partitioner, "MEMORY_BYTES", 1)
    monkeypatch.setattr(partitioner, "MOST_OPEN", 1)
    monkeypatch.setattr(scratch, "RESERVED_BYTES", 0 if has_room else 1 << 60)
    sent, _ = load(on_proxy(), export())
    assert sent < 1.05 if has_room else sent > 1.5


def test_what_is_spilled_is_unreadable_on_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "RESERVED_BYTES", 0)
    monkeypatch.setattr(scratch.tempfile, "TemporaryFile", lambda **options: (tmp_path / "s").open("w+b", **options))
    file = scratch.ScratchFile()
    slots = [file.put(memoryview(b"anne@example.com" * 100)) for _ in range(2)]
    assert [file.get(*slot) for slot in slots] == [b"anne@example.com" * 100] * 2
    stored = (tmp_path / "s").read_bytes()
    assert b"anne" not in stored and stored[:100] != stored[slots[1][0] :][:100]
    file.close()
