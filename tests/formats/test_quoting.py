"""The proof that quotes are regular agrees with a grammar of CSV."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from ingest.formats.csv.quoting import last_record_end

FIELD = rb'(?:"(?:[^"]|"")*+"|[^",\r\n]*+)'
RECORDS = re.compile(rb"(?:%s(?:,%s)*+[\r\n])*+" % (FIELD, FIELD))
REST = re.compile(rb'(?:%s,)*+"(?:[^"]|"")*+' % FIELD)
PIECES = [
    b'"a"',
    b'"a""b"',
    b'"x\ny"',
    b'""',
    b"a",
    b"a" * 61,
    b",",
    b",",
    b",",
    b"\n",
    b"\r\n",
    b'"',
    b'"=""7"""',
    b'"="',
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_the_last_whole_record(pieces):
    data = b"".join(pieces) + b"\n"
    end = RECORDS.match(data).end()
    is_regular = (end == len(data) or REST.fullmatch(data, end)) and b'"=""' not in data
    assert last_record_end(data + b'x"', len(data), b",", b'"') == (end if is_regular else 0)
