import datetime as dt

import pytest

from tests.support.privacy import HASH_KEY
from tests.support.upsert import UPSERT

pytestmark = pytest.mark.parametrize("place", ["local"], indirect=True)
EXPIRING = UPSERT | HASH_KEY | {"destination.date_column": "day", "destination.retention_days": 7}


def test_a_review_counts_the_rows_that_expired_ones_beat(bench, visit):
    today = dt.date.today()
    bench.put("a.csv", f"day,id,v\n{today},1,5\n{today},2,5\n2001-01-01,3,5\n")
    visitor = visit(EXPIRING | {"destination.order_by": "v"})
    bench.run()
    visitor.put("b.csv", f"day,id,v\n2001-01-01,1,6\n{today},3,4\n", raw="true")
    change = visitor.post("/review", name="b.csv", raw="b.csv").json["change"]
    assert (change["replaced"], [one["after"] for one in change["partitions"]]) == ({"a.csv": 1}, [1])
    visitor.run("/correct", name="b.csv", raw="b.csv")
    assert bench.read()["id"].tolist() == [2]
