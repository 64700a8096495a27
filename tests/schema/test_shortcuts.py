"""Columns that are read together, or once for each distinct value, come out as each value would by itself."""

import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.schema.buffers import with_byte
from ingest.schema.cells import Hints
from ingest.schema.model import Column
from ingest.schema.plain import read_plain, read_short_numbers
from ingest.schema.resolve import Target
from ingest.schema.text_cells import TextCells

WHOLE = [None, "0", "7", "12", "34", "-5", "-12", "1234567890123456789"]
POINTED = [*WHOLE[:6], "1.5", "1.204", "0.204", "-1.204", "12.25", "0.10000000000000001"]
ODD = ["007", "1.", ".5", "-", "1.2.3", "1e5", "x", "2026-03-01", "1/2", "99999999999999999999", ""]
COLUMN = st.sampled_from([WHOLE, POINTED, ["12", "34"], ["1.204"], POINTED * 3 + ODD]).flatmap(
    lambda values: st.lists(st.sampled_from(values), min_size=3, max_size=3)
)


@settings(max_examples=300)
@given(st.lists(COLUMN, min_size=2, max_size=6))
def test_numbers_read_end_to_end(columns):
    arrays = [pa.array(["x", *column], pa.string()).slice(1) for column in columns]
    for place, plain in read_short_numbers(arrays).items():
        assert plain == read_plain(arrays[place])


def test_ordinary_columns_are_read_end_to_end():
    columns = [["1", "22"], ["a", "b"], ["1.5", "2"], ["3", None], ["2026-03-01", "2026-03-02"], ["0.25", "1.204"]]
    assert set(read_short_numbers(list(map(pa.array, columns)))) == {0, 2, 3, 5}


@pytest.mark.parametrize("odd", ["2026-03-31", "2027-12-09", "2026-02-30", "0026-03-01", "2026-03-0x"])
def test_runs_of_iso_dates(odd):
    texts = ["2026-03-01"] * 3000 + [odd] + ["2026-03-02"] * 3000
    few, many = read_plain(pa.array([texts[0], odd, texts[-1]])), read_plain(pa.array(texts))
    assert (few is None) == (many is None)
    assert many is None or many.values.cast(pa.string()).to_pylist() == texts


@pytest.mark.parametrize("odd", ["13.03.2026", None, "n/a", "31.02.2026", "03.13.2026", "soon"])
def test_dates_that_repeat(odd):
    few = ["01.03.2026", "02.03.2026", odd]
    places = [0, *random.Random(0).choices(range(3), k=2000)]
    hints, target = Hints(dates_rows=True), Target(Column("day", "date"), order="dmy")
    each, every = TextCells(pa.array(few), hints), TextCells(pa.array(few).take(places), hints)
    assert every.evidence() == each.evidence()
    expected, found = each.convert(target), every.convert(target)
    assert found.values == expected.values.take(places)
    assert found.placeholders == expected.placeholders * places.count(2)
    assert (found.misfits is None) == (expected.misfits is None)
    assert found.misfits is None or found.misfits.tolist() == expected.misfits[places].tolist()


def test_a_byte_is_replaced_in_a_slice_with_nulls():
    values = pa.array(["x,", None, "1,5", None, "2", "é,"]).slice(1)
    assert with_byte(values, ord(","), ord(".")).to_pylist() == [None, "1.5", None, "2", "é."]
