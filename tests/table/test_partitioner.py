"""However rows are scattered and whatever fits in memory, each partition gets its rows, in their order."""

import io
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.formats import Form
from ingest.storage.local import LocalStore
from ingest.streams.loading import concatenation
from ingest.table import blob_staging
from ingest.table.folder_staging import FolderStaging
from ingest.table.partitioning import partitioner
from ingest.table.partitioning.blocks import sort_rows
from tests.faults.stores import MemoryStore
from tests.support.streams import BY_DAY, days

OWNERS = itertools.count()
BLOCKS = st.lists(st.lists(st.integers(-3, 12) | st.just(3_000_000), min_size=1, max_size=30), max_size=12)


@settings(max_examples=120)
@given(BLOCKS, st.booleans(), st.lists(st.sampled_from([1, 100, 400, 10**6]), min_size=8, max_size=8), st.booleans())
def test_rows_arrive_in_order(tmp_path_factory, blocks, is_sorted, sizes, is_packed):
    if is_sorted:
        ordered = iter(sorted(itertools.chain(*blocks)))
        blocks = [[next(ordered) for _ in block] for block in blocks]
    kind, store = (FolderStaging, LocalStore(tmp_path_factory.getbasetemp()))
    if is_packed:
        kind, store = blob_staging.BlobStaging, MemoryStore({}, "lake")
    staging = kind(store, "staging", str(next(OWNERS)), placing=None)
    staging.begin()
    with pytest.MonkeyPatch.context() as patch:
        names = "MEMORY_BYTES", "ORDERED_BYTES", "ROW_GROUP_BYTES", "_TASK_BYTES", "_SLOT_BYTES"
        for name, size in zip(names, sizes, strict=False):
            patch.setattr(partitioner, name, size)
        patch.setattr(blob_staging, "PENDING_BYTES", sizes[5] * 10)
        patch.setattr(blob_staging, "LARGE_BYTES", sizes[6])
        patch.setattr(partitioner, "MOST_CHUNKS", sizes[7] // 10)
        patch.setattr(blob_staging, "CACHE_BYTES", 3000)
        sink, numbers = partitioner.Partitioner(Form(), pa.schema({"row": pa.int64()}), staging), itertools.count()
        for keys in blocks:
            sink.add(sort_rows(pa.table({"row": [next(numbers) for _ in keys]}), np.array(keys, np.int32)))
        written = sink.finish()
        staging.seal(one.draft for one in written.values())
    every_key = list(itertools.chain(*blocks))
    assert list(written) == sorted(set(every_key))
    for key, one in written.items():
        rows = pq.read_table(io.BytesIO(staging.open(one.draft.extents).read()))["row"].to_pylist()
        assert rows == [row for row, other in enumerate(every_key) if other == key]
        assert one.rows == len(rows)
    staging.clear()
    staging.end()


def write_blocks(form, blocks, columns=1):
    staging = blob_staging.BlobStaging(MemoryStore({}, "lake"), "staging", "owner", lambda day, n: f"{day}/{n}")
    staging.begin()
    schema = pa.schema({f"c{place}": pa.int64() for place in range(columns)})
    sink = partitioner.Partitioner(form, schema, staging)
    for keys in blocks:
        sink.add(sort_rows(pa.table([keys] * columns, schema), np.array(keys, np.int32)))
    return staging, sink


def test_open_files_do_not_gather_row_groups_without_end(monkeypatch):
    for name, value in {"MEMORY_BYTES": 4000, "ROW_GROUP_BYTES": 1, "MOST_CHUNKS": 100}.items():
        monkeypatch.setattr(partitioner, name, value)
    staging, sink = write_blocks(Form(), [[0, 1, 2, 3, 4] * 10] * 20, columns=10)
    drafts = [written.draft for written in sink.finish().values()]
    staging.seal(drafts)
    files = [pq.ParquetFile(io.BytesIO(staging.open(draft.extents).read())).metadata for draft in drafts]
    assert [(file.num_rows, file.num_row_groups) for file in files] == [(200, 3)] * 5


def test_a_delta_file_is_sent_once_sorted_rows_have_left_its_day(monkeypatch):
    for name, value in {"ORDERED_BYTES": 80, "ROW_GROUP_BYTES": 1}.items():
        monkeypatch.setattr(partitioner, name, value)
    staging, sink = write_blocks(Form("delta"), [[0] * 10, [0] * 5 + [1] * 5, [1] * 10, [2] * 10, [3] * 10, [4] * 10])
    assert {"0", "1"} <= {path.partition("/")[0] for path in staging.placed}
    assert [(one.rows, len(one.draft.files)) for one in sink.finish().values()] == [(15, 1), (15, 1), *[(10, 1)] * 3]


def test_too_many_partitions_are_refused(local, monkeypatch):
    monkeypatch.setattr(partitioner, "MAX_PARTITIONS", 2)
    local.configure(BY_DAY)
    local.put("a.csv", days((1, 1), (2, 2), (3, 3)))
    assert "partition_by" in local.run(ok=False)["a.csv"].error
    assert local.outputs() == local.stored("_ingest/data/staging/") == []


@pytest.mark.parametrize("place", ["local", "azure"], indirect=True)
def test_concatenating_more_than_fits_in_memory(bench, monkeypatch):
    monkeypatch.setattr(concatenation, "MEMORY_BYTES", 1000)
    by_account = {"source.pattern": r"(?P<account>.)\d\.csv", "destination.folder": "{account}/{date}"}
    bench.configure(BY_DAY | by_account | {"source.concatenate": True, "source.sort": "filename"})
    for name, number in [("a1", 1.5), ("a2", 2), ("a3", 3), ("b1", 4)]:
        bench.put(f"{name}.csv", days((2, number), (1, -number)))
    bench.run()
    assert [bench.parquet(path)["id"].to_pylist() for path in bench.outputs()] == [
        [-1.5, -2, -3],
        [1.5, 2, 3],
        [-4],
        [4],
    ]


def test_columns_that_change_after_encoding_has_begun(local, monkeypatch):
    monkeypatch.setattr(concatenation, "MEMORY_BYTES", 1)
    local.configure({"source.concatenate": True, "source.sort": "filename"})
    for name, text in [("a", "id\n1"), ("b", "id\n2"), ("c", "id,more\n3,x"), ("d", "id\n4")]:
        local.put(f"{name}.csv", f"{text}\n")
    local.run()
    assert sorted(local.parquet(path)["id"].to_pylist() for path in local.outputs()) == [[1, 2], [3, 4]]
    assert {local.parquet(path).schema.field("more").type for path in local.outputs()} == {pa.string()}
    for name, number in [("e", 5), ("f", 6.5)]:
        local.put(f"{name}.csv", f"id\n{number}\n")
    local.run()
    assert local.values() == [1, 2, 3, 4, 5, 6.5]
    assert {local.parquet(path).schema.field("id").type for path in local.outputs()} == {pa.float64()}


def test_a_value_that_needs_quotes_fails_its_own_file_only(local):
    local.configure({"source.concatenate": True, "destination.format": "csv", "destination.quoting": "none"})
    local.put("a.csv", 'id,note\n1,"x,y"\n')
    local.put("b.csv", "id,note\n2,z\n")
    assert local.statuses(ok=False) == {"a.csv": "failed", "b.csv": "loaded"}


def test_very_long_rows_among_ordinary_ones_arrive_whole(local):
    notes = ["é" * (9 << 19), *(f"note {number}" for number in range(300)), "x" * (9 << 20), "last"]
    local.configure(BY_DAY)
    local.put("a.csv", "day,id,note\n" + "".join(f"2026-03-0{n % 2 + 1},{n},{note}\n" for n, note in enumerate(notes)))
    local.run()
    rows = pa.concat_tables(map(local.parquet, local.outputs())).sort_by("id")
    assert rows["note"].to_pylist() == notes
