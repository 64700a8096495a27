"""A large file of flat records is read by Polars, and has to come out as its small parts do."""

import io
import random
import uuid

import fastavro
import pytest

from ingest.errors import ContentError
from tests.support.reading import read

REJECT = {"parse.bad_rows": "reject"}


def logical(stored, name, **more):
    return {"type": stored, "logicalType": name, **more}


KINDS = {
    "text": ("string", lambda chance: "é" * chance.randrange(400)),
    "bytes": (["null", "bytes"], lambda chance: b"\xff" + chance.randbytes(3)),
    "int": (["int", "null"], lambda chance: chance.randint(-(2**31), 2**31 - 1)),
    "long": ("long", lambda chance: chance.randint(-(2**63), 2**63 - 1)),
    "float": (["null", "float"], lambda chance: chance.random()),
    "double": ("double", lambda chance: chance.random()),
    "flag": (["boolean", "null"], lambda chance: chance.random() < 0.5),
    "never": (["null", "long"], lambda chance: None),
    "day": (["null", logical("int", "date")], lambda chance: chance.randint(-700_000, 2_000_000)),
    "far": (logical("int", "date"), lambda chance: 2**31 - 1 if chance.random() < 0.01 else 1),
    "utc": (logical("long", "timestamp-millis"), lambda chance: chance.randint(-(10**13), 10**13)),
    "local": (["null", logical("long", "local-timestamp-micros")], lambda chance: chance.randint(-(10**16), 10**16)),
    "time": (logical("int", "time-millis"), lambda chance: chance.randrange(86_400_000)),
    "money": (["null", logical("bytes", "decimal", precision=9, scale=2)], lambda chance: chance.randbytes(3)),
    "uuid": (logical("string", "uuid"), lambda chance: str(uuid.UUID(bytes=chance.randbytes(16)))),
}


def avro(count, **options):
    chance, file = random.Random(0), io.BytesIO()
    fields = [{"name": name, "type": kind} for name, (kind, _) in KINDS.items()]
    records = [
        {
            name: None if "null" in kind and chance.random() < 0.2 else make(chance)
            for name, (kind, make) in KINDS.items()
        }
        for _ in range(count)
    ]
    fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, records, **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{"codec": "deflate"}, {"metadata": {"org.apache.spark.version": "2.4.8"}}])
def test_it_begins_as_a_small_one(options):
    small, large = read(avro(1000, **options), REJECT), read(avro(3000, **options), REJECT)
    assert large.types == small.types
    assert large.table[: len(small.table)] == small.table
    assert large.sink.rejected[: len(small.sink.rejected)] == small.sink.rejected != []
    assert len(large.table) + len(large.sink.rejected) == 3000


@pytest.mark.parametrize(("offset", "byte"), [(3, 0x10), (0, 0x04)], ids=["a number ends early", "no such branch"])
def test_damaged_records_are_refused(offset, byte):
    file, fields = io.BytesIO(), [{"name": name, "type": ["null", "long"]} for name in "abc"]
    fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, [dict.fromkeys("abc", 2**60)] * 50_000)
    data = bytearray(file.getvalue())
    data[data.index(b"\x02\x80", len(data) // 2) + offset] = byte
    with pytest.raises(ContentError, match="cannot be read"):
        read(bytes(data))
