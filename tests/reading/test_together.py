"""Small files that are read together must come out exactly as they would one by one."""

import gzip
import io
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.errors import ContentError
from ingest.reading import read_file, together
from ingest.reading.joining import likeness
from ingest.schema.model import Schema
from ingest.streams.config import stream_from_settings
from ingest.streams.loading import batch_reading
from tests.support.reading import MemorySink, read, stream_of

STREAM = stream_from_settings("data", {"source.url": "in", "destination.url": "lake"}).stream("data")
HEADER = "day;name;cost\n"
PLAIN = [
    "25.03.2026;a;1,5\n",
    "04.03.2026;b;2\n",
    "04.04.2026;Köln;1.204\n",
    '05.03.2026;"x; y";\r\n',
    "05.03.2026;it's;3\n",
]
ODD = [
    *("25.03.2026;Total;1,5\n", "25.03.2026;c;1.5\n", "03/25/2026;d;1\n", "25.03.2026;e;N/A\n", "25.03.2026;f;007\n"),
    *(";;1,5\n", "25.03.2026;;3,5\n", "25.03.2026;--;2\n"),
    *("\n", ";;\n", HEADER, "Made by hand\n", ";note;\n", '25.03.2026;"two\nlines";1\n', '25.03.2026;"open;1\n'),
    *(
        "25.03.2026; g; 1\n",
        "25.03.2026;'h';1\n",
        '25.03.2026;"a\\"b";1\n',
        "25.03.2026;i;1\r",
        "25.03.2026;j;1",
        "\x1a",
    ),
]
LINES = st.lists(st.sampled_from(PLAIN * 30 + ODD), min_size=1, max_size=3)


def alone(data, known):
    sink = MemorySink()
    return read_file(io.BytesIO(data), "f.csv", STREAM, known, sink, {}), pa.concat_tables(sink.tables)


KNOWN = alone((HEADER + "".join(PLAIN)).encode(), Schema())[0].schema


def is_read_together(bodies):
    files = [("f.csv", (HEADER + body).encode()) for body in bodies]
    if not all(likeness(*file) for file in files):
        return False
    results, known = together.read_together(files, STREAM, KNOWN, {}) or [None] * len(files), KNOWN
    for (_, data), result in zip(files, results, strict=True):
        if result and result.known == known:
            reading, rows = alone(data, known)
            assert result.rows.to_pylist() == rows.to_pylist()
            for name in ("schema", "rows_written", "rows_skipped", "rows_rejected", "notices"):
                assert getattr(result.reading, name) == getattr(reading, name)
        with suppress(ContentError):  # as in a run, each file knows what those before it have shown
            known = read_file(io.BytesIO(data), "f.csv", STREAM, known, MemorySink(), {}).schema
    return all(results)


def test_plain_files_are_read_together():
    assert is_read_together([*PLAIN, PLAIN[0].strip()])


def test_each_oddity_wherever_it_stands():
    cases = [[PLAIN[0], body, PLAIN[1]] for odd in ODD for body in (odd, PLAIN[0] + odd, odd + PLAIN[2])]
    assert 0 < sum(map(is_read_together, cases)) < len(cases) / 2


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(LINES.map("".join), min_size=2, max_size=4))
def test_any_mixture(bodies):
    is_read_together(bodies)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_run_gives_the_same_lake_either_way(local, monkeypatch, pack):
    for number in range(8):
        local.put(f"{number}.csv", pack((HEADER + "".join(PLAIN[: number + 1])).encode()))
    shared = []
    monkeypatch.setattr(
        together, "read_together", lambda *args, read=together.read_together: shared.append(read(*args)) or shared[-1]
    )
    local.run()
    lake = {path: local.place.destination_store.read(path) for path in local.outputs()}
    assert [sum(map(bool, results)) for results in shared] == [7]
    monkeypatch.setattr(batch_reading, "MOST_MISSES", 0)
    local.run(reload=True)
    assert {path: local.place.destination_store.read(path) for path in local.outputs()} == lake


@pytest.mark.parametrize(
    "body", ["".join(PLAIN[:2]) + ";;3,5\n", "25.03.2026;;13,75\n25.03.2026;a;11,5\n25.03.2026;b;2,25\n"]
)
def test_a_total_without_a_word_is_not_lost_among_other_files(body):
    assert alone((HEADER + body).encode(), KNOWN)[0].rows_skipped == 1
    assert not is_read_together([PLAIN[0], body, PLAIN[1]])


def test_a_damaged_gzip_among_others_fails_alone(local):
    for number in range(8):
        packed = gzip.compress((HEADER + PLAIN[0] * 20 + f"25.03.2026;a;{number}\n").encode())
        local.put(f"{number}.csv.gz", packed[:-8] + b"sums" + packed[-4:] if number == 4 else packed)
    assert [name for name, report in local.run(ok=False).items() if report.error] == ["4.csv.gz"]


def test_a_doubtful_file_leaves_the_others_together():
    files = [("f.csv", (HEADER + body).encode()) for body in (PLAIN[0], "25.03.2026;Colgate Total;1,5\n", PLAIN[1])]
    assert [bool(one) for one in together.read_together(files, STREAM, KNOWN, {})] == [True, False, True]


def test_blanks_and_placeholders_do_not_keep_files_apart():
    bodies = ["25.03.2026;;1,5\n26.03.2026;a;N/A\n", "25.03.2026;b;-\n26.03.2026;;7\n27.03.2026;c;N/A\n", PLAIN[0]]
    assert is_read_together(bodies)


@pytest.mark.parametrize(
    ("text", "later", "is_plain"),
    [
        ("day,rate\n2026-03-01,5%\n", "2026-03-02,7%\n", True),
        ("day,rate\n2026-03-01,none yet\n", "2026-03-02,7%\n", False),  # its notice
        ("day,name,price\n2026-03-01,a,1.50 EUR\n", "2026-03-01,b,2.50 EUR\n" * 2 + "2026-03-01,,5.00 EUR\n", False),
        ("n,sku\n1,A1\n", "2,100\n3,300\n7,Average\n", False),
    ],
)
def test_figures_in_a_column_of_text_count_as_in_their_own_file(text, later, is_plain):
    known, header = read(text).schema, text.partition("\n")[0]
    files = [("r.csv", text.encode()), ("r.csv", f"{header}\n{later}".encode())]
    result = together.read_together(files, stream_of(), known, {})[1]
    assert bool(result) == is_plain
    assert not result or result.reading.notices == read(files[1][1], known=known).reading.notices != []
