"""A review that does not fit in memory goes on in the lake's staging, and leaves nothing there."""

import pytest

from ingest.streams.loading import concatenation, rehearsal_staging
from tests.support.streams import BY_DAY, days

UPSERT = {"destination.format": "delta", "destination.mode": "upsert", "primary_key": ["id"]}


@pytest.mark.parametrize(
    ("place", "settings"), [("local", {}), ("local", UPSERT), ("proxied", UPSERT)], indirect=["place"]
)
def test_it_gives_the_same_figures(bench, visit, monkeypatch, settings):
    bench.put("a.csv", days(*((1 + key % 2, key) for key in range(300))))
    visitor = visit(BY_DAY | settings)
    bench.run()
    visitor.put("fixed.csv", days(*((1 + key % 3, key) for key in range(600))), raw="true")
    stored, token = bench.stored(), visitor.token()
    in_memory = visitor.post("/review", name="a.csv", raw="fixed.csv").json
    assert [one["after"] for one in in_memory["change"]["partitions"]] == [200] * 3 and visitor.token() == token
    monkeypatch.setattr(rehearsal_staging, "MEMORY_BYTES", 100)
    monkeypatch.setattr(concatenation, "MEMORY_BYTES", 0)
    assert visitor.post("/review", name="a.csv", raw="fixed.csv").json == in_memory
    assert bench.stored() == stored and visitor.token() != token
