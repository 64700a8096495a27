"""Members that are joined must come out exactly as they would one by one."""

import io
import tarfile
import zipfile

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.errors import ContentError
from ingest.reading import member_groups
from tests.reading.test_together import HEADER, LINES, ODD, PLAIN
from tests.support.reading import read

REJECTING = {"parse.bad_rows": "reject"}


def zip_of(bodies):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number, body in enumerate(bodies):
            archive.writestr(f"{number}.csv", HEADER + body)
    return packed.getvalue()


def tar_of(bodies):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for number, content in enumerate((HEADER + body).encode() for body in bodies):
            info = tarfile.TarInfo(f"{number}.csv")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def outcome(content, keys, known):
    try:
        result = read(content, keys, name="a", known=known)
    except ContentError as error:
        return str(error)
    reading, sink = result.reading, result.sink
    rows = [(origin, row) for origin, table in zip(sink.origins, sink.tables, strict=True) for row in table.to_pylist()]
    return rows, reading.schema, reading.parts, reading.notices, sink.rejected, sink.skipped


def either_way(content, keys=None, known=None):
    """The outcome, and the members that were read by themselves."""
    alone, read_member = set(), member_groups.read_member
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(member_groups, "read_member", lambda *given: alone.add(given[1].name) or read_member(*given))
        joined, names = outcome(content, keys, known), alone - {""}
        patch.setattr(member_groups, "SMALL_BYTES", 0)
        assert joined == outcome(content, keys, known)
    return joined, names


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_plain_members_are_joined_and_keep_their_reports(pack):
    (rows, _, parts, *_), alone = either_way(pack(PLAIN * 8))
    assert alone == {"0.csv"}
    assert [origin for origin, _ in rows] == [part.origin for part in parts] == [f"a/{n}.csv" for n in range(40)]


def test_a_member_with_a_total_is_read_by_itself():
    total = "25.03.2026;;13,75\n25.03.2026;a;11,5\n25.03.2026;b;2,25\n"
    (*_, skipped), alone = either_way(zip_of([*PLAIN, total, *PLAIN]))
    assert alone == {"0.csv", "5.csv"}
    assert [(row.origin, row.line, row.reason) for row in skipped] == [("a/5.csv", 2, "total")]


def test_a_bad_row_has_the_line_in_its_own_member():
    content, known = zip_of([*PLAIN, PLAIN[0] + "25.03.2026;a;much\n", *PLAIN]), read(HEADER + PLAIN[0]).schema
    (*_, rejected, _), _ = either_way(content, REJECTING, known)
    assert [(row.origin, row.line) for row in rejected] == [("a/5.csv", 3)]
    assert "5.csv" in either_way(content, None, known)[0]


def test_a_fault_in_a_held_member_comes_before_damage_further_on():
    content = zip_of([*PLAIN, PLAIN[0] + "25.03.2026;a;1;2\n", "25.03.2026;last;1\n"]).replace(b"last", b"lost")
    assert "5.csv" in either_way(content)[0]


@pytest.mark.parametrize("odd", ODD)
def test_each_oddity(odd):
    either_way(zip_of([*PLAIN[:2], PLAIN[0] + odd, *PLAIN[:2]]), REJECTING)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(LINES.map("".join), min_size=4, max_size=6))
def test_any_mixture(bodies):
    either_way(zip_of(bodies), REJECTING)


@pytest.mark.parametrize("keys", [{}, {"destination.format": "delta"}, {"destination.format": "csv"}])
def test_each_row_names_its_member_in_the_lake(local, keys):
    local.configure({"destination.date_column": "day", **keys})
    local.put("a.zip", zip_of(f"{28 - number % 3}.03.2026;a;{number}\n" for number in range(30)))
    local.run()
    rows = local.read()
    assert sorted(zip(rows["cost"], rows["_source_file"], strict=True)) == [(n, f"a.zip/{n}.csv") for n in range(30)]


@pytest.mark.parametrize("is_zipped", [True, False])
def test_an_output_holds_the_names_of_its_own_sources_only(local, is_zipped):
    local.configure({"destination.date_column": "day", "source.concatenate": not is_zipped})
    bodies = {f"{day}.csv": f"{day}.03.2026;a;1\n" for day in range(13, 29)}
    files = {"a.zip": zip_of(bodies.values())} if is_zipped else {name: HEADER + body for name, body in bodies.items()}
    for name, content in files.items():
        local.put(name, content)
    local.run()
    outputs = [io.BytesIO(local.place.destination_store.read(path)) for path in local.outputs()]
    columns = [pq.ParquetFile(file, read_dictionary=["_source_file"]).read()["_source_file"] for file in outputs]
    assert [len(column.chunk(0).dictionary) for column in columns] == [1] * 16


def test_a_later_member_wins_an_upsert(local):
    local.configure({"destination.format": "delta", "destination.mode": "upsert", "primary_key": ["name"]})
    local.put("a.zip", zip_of(f"25.03.2026;{'ab'[number % 2]};{number}\n" for number in range(12)))
    local.run()
    rows = local.read()
    assert sorted(zip(rows["cost"], rows["_source_file"], strict=True)) == [(10, "a.zip/10.csv"), (11, "a.zip/11.csv")]
