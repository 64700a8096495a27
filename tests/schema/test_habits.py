"""What earlier files may settle, and for whom."""

import datetime as dt

import msgspec
import pytest

from ingest.errors import UnsettledError
from ingest.reading import FileContext
from ingest.reading.context import kin_of
from ingest.reading.together import read_together
from ingest.schema import evidence as kind
from ingest.schema.habits import MOST_KINS, recall, remember, tag_of
from ingest.schema.model import Column, Habits, Schema
from tests.support.reading import column, read, read_at_any_size, refusal, stream_of

D = dt.date
TODAY = D(2026, 7, 1)
EU, US = FileContext(TODAY, "eu"), FileContext(TODAY, "us")
DATED = {"destination.date_column": "v"}


def in_turn(*files, settings=None):
    """Each file's result, read against what those before it brought."""
    results, known = [], Schema()
    for context, content in files:
        content = column(content) if isinstance(content, list) else content
        results.append(read_at_any_size(content, settings, known=known, context=context))
        known = msgspec.json.decode(msgspec.json.encode(results[-1].schema), type=Schema)
    return results


def values(results):
    return [value for result in results for value in result.under(results[-1].schema)["v"]]


def kinds(result):
    return [notice.kind for notice in result.reading.notices]


@pytest.mark.parametrize(
    ("one", "other", "are_kin"),
    [
        ("a.csv", "b.csv", True),
        ("eu_2026-03-01.csv", "eu_2026-04-13.csv", True),
        ("eu_20260301_0930.csv", "eu_20260413_1015.csv", True),
        ("2026/03/01/eu.csv", "2026/04/13/eu.csv", True),
        ("eu 01.03.2026.csv", "eu 13.04.2026.csv", True),
        ("eu_2026-03-01.csv", "us_2026-03-01.csv", False),
        ("shop1_2026-03.csv", "shop2_2026-03.csv", False),
    ],
)
def test_names_that_carry_dates_tell_kins_apart(one, other, are_kin):
    assert (kin_of(one, {}, None) == kin_of(other, {}, None)) == are_kin
    assert kin_of(one, {"account": "1"}, None) != kin_of(one, {"account": "2"}, None)


@pytest.mark.parametrize(
    ("clear", "open_", "value", "notice"),
    [
        ("13/04/2026", "05/06/2026", D(2026, 6, 5), "borrowed_date_order"),
        ("16-07-57", "26-03-01", D(2001, 3, 26), "borrowed_date_order"),
        ("2,5", "1.204", 1204, "borrowed_decimal_mark"),
    ],
)
def test_only_kin_borrow_and_they_say_so(clear, open_, value, notice):
    first, second, third = in_turn((EU, [clear]), (EU, [open_]), (EU, [clear, open_]))
    assert (second.columns["v"], kinds(second), kinds(third)) == ([value], [notice], [])
    assert first.schema == third.schema
    assert isinstance(refusal(column([open_]), known=first.schema, context=US), UnsettledError)


def test_each_kin_keeps_its_own_order_and_mark():
    dates = in_turn((EU, ["13/04/2026"]), (US, ["04/13/2026"]), (EU, ["05/06/2026"]), (US, ["05/06/2026"]))
    assert values(dates) == [D(2026, 4, 13), D(2026, 4, 13), D(2026, 6, 5), D(2026, 5, 6)]
    assert values(in_turn((EU, ["2,5"]), (US, ["2.5"]), (EU, ["1.204"]), (US, ["1.204"]))) == [2.5, 2.5, 1204, 1.204]


def test_dotted_dates_say_nothing_of_slashed_ones():
    assert "date_format" in str(refusal(column(["05/06/2026"]), known=read(column(["13.04.2026"])).schema))


def test_a_kin_with_a_mark_for_each_column_is_not_settled_by_neighbours():
    results = in_turn((EU, "lat;v\n52.5;2,5\n"), (EU, "lat;v\n52.25;1.204\n"))
    assert values(results) == [2.5, 1204]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["05/06/2026", "13/04/2026"], None),
        (["05/06/2026", "2026-04-13"], None),
        (["05/06/2026", "13/04/2026", "04/14/2026"], None),
        (["05/06/2026", "13/04/2026", "14/04/2026"], [D(2026, 6, 5), D(2026, 4, 13), D(2026, 4, 14)]),
        (["1.204", "2,5"], None),
        (["1.204", "2,5", "3.5"], None),
        (["1.204", "2,5", "3,5"], [1204, 2.5, 3.5]),
    ],
)
def test_stored_text_waits_for_its_own_kin(texts, expected):
    assert values(in_turn(*zip((US, EU, US), ([text] for text in texts), strict=False))) == (expected or texts)


def test_consecutive_days_the_other_way_round_fail():
    known = read(column(["13/04/2026"]), DATED).schema
    assert "consecutive" in str(refusal(column(["05/06/2026", "05/07/2026", "05/08/2026"]), DATED, known=known))
    assert read(column(["05/06/2026", "06/06/2026"]), DATED, known=known).columns["v"] == [D(2026, 6, 5), D(2026, 6, 6)]
    monthly = column(["01/02/2026", "01/03/2026"])
    for settings in ({}, DATED | {"parse.date_format": "%d/%m/%Y"}):
        assert read(monthly, settings, known=known).columns["v"] == [D(2026, 2, 1), D(2026, 3, 1)]


def test_an_encoding_is_remembered_for_its_kin():
    clear, short = "v\nKraków Gdańsk Wrocław\nŁódź Poznań Białystok\n".encode("cp1250"), b"v\n\xa35\n"
    assert values(in_turn((EU, clear), (EU, short), (US, short)))[2:] == ["Ł5", "£5"]


def test_format_1_memory_passes_only_to_the_table_s_one_kin():
    old = Schema((Column("k", "text"), Column("v", "date", seen=kind.SLASHED, order="dmy")))
    content = column(["05/06/2026"])
    assert read(content, known=old, context=EU._replace(is_only_kin=True)).columns["v"] == [D(2026, 6, 5)]
    assert "date_format" in str(refusal(content, known=old, context=US))
    assert read(column(["04/13/2026"]), known=old, context=US).columns["v"] == [D(2026, 4, 13)]
    seen = kind.DATE | kind.LOCAL | kind.SLASHED | kind.EITHER_ORDER
    waiting = Schema((Column("v", "text", unsettled=True, seen=seen),))
    assert read(column(["13/04/2026"]), known=waiting, context=EU).types["v"] == "text"
    assert read(column(["13/04/2026"]), known=waiting, context=EU._replace(is_only_kin=True)).types["v"] == "date"


def test_memory_stays_small():
    shown = Habits(marks=kind.COMMA, dotted=(("day", kind.DAY_FIRST),))
    full = ((shown, " ".join(tag_of(str(number)) for number in range(MOST_KINS))),)
    assert remember(full, tag_of("7"), shown) is full
    later = remember(full, tag_of("new"), shown)
    assert len(msgspec.json.encode(later)) == len(msgspec.json.encode(full)) < 41_000
    assert (recall(later, tag_of("new")), recall(later, tag_of("0"))) == (shown, Habits())


def test_files_that_are_read_together_do_not_settle_another_kin():
    known = read(column(["13/04/2026"]), context=EU).schema

    def together(*files):
        named = [("f.csv", column([text]).encode()) for _, text in files]
        return read_together(named, stream_of(), known, {}, [context for context, _ in files])

    assert together((EU, "14/04/2026"), (US, "05/06/2026")) == [None, None]
    results = together((EU, "05/06/2026"), (US, "14/04/2026"), (US, "05/06/2026"))
    assert [len(one.reading.notices) for one in results] == [1, 0, 1]
    assert recall(results[-1].reading.schema.memory, tag_of("us")) == recall(known.memory, tag_of("eu"))


def test_partners_in_one_stream(local):
    for name, day in (("eu_2026-04-13", "13/04/2026"), ("us_2026-05-06", "05/06/2026")):
        local.put(f"{name}.csv", f"day,partner\n{day},{name[:2]}\n")
    assert "date_format" in local.run(ok=False)["us_2026-05-06.csv"].error
    local.put("us_2026-05-13.csv", "day,partner\n05/13/2026,us\n")
    local.run(ok=False)
    local.run()
    assert local.values("day") == [D(2026, 4, 13), D(2026, 5, 6), D(2026, 5, 13)]
