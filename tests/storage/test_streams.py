import io
import random
import zipfile

import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from ingest.errors import StorageError
from ingest.storage.digests import HashingStream
from ingest.storage.streams import FIRST_BLOCK, LARGEST_BLOCK, WHOLE_FILE, RangedStream

DATA = random.Random(0).randbytes(WHOLE_FILE * 2 + 1)
MB = 1 << 20


def recorded(data, threads=8):
    fetched = []

    def fetch(start, length):
        fetched.append((start, length))
        return data[start : start + length]

    return RangedStream(len(data), fetch, threads), fetched


@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 1, -1, FIRST_BLOCK, -MB, MB, 3 * MB]), st.integers(0, MB)), max_size=12),
    st.sampled_from([1, 3, 64]),
    st.booleans(),
)
def test_reads_like_a_file(steps, threads, is_expected):
    with recorded(DATA, threads)[0] as stream:
        if is_expected:
            stream.expect_whole()
        for jump, size in steps:
            start = stream.seek(max(stream.tell() + jump, 0))
            same = stream.read(size) == DATA[start : start + size]
            assert same


def test_a_small_file_is_one_request():
    stream, fetched = recorded(DATA[:MB])
    for position in (MB - 8, 0, 500):
        stream.seek(position)
        stream.read(100)
    assert fetched == [(0, MB)]


@pytest.mark.parametrize("threads", [1, 8, 64])
def test_a_sequential_reader_gets_each_byte_once_within_the_window(threads):
    stream, fetched = recorded(bytes(100 * MB), threads)
    while stream.read(MB):
        assert max(start + length for start, length in fetched) <= stream.tell() + 18 * MB
    assert sum(length for _, length in fetched) == 100 * MB


def test_one_member_of_a_zip_costs_little_more_than_its_size():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in (("a", DATA), ("small", b"rows"), ("b", DATA)):
            archive.writestr(name, content)
    stream, fetched = recorded(packed.getvalue())
    assert zipfile.ZipFile(stream).read("small") == b"rows"
    assert sum(length for _, length in fetched) < 2 * FIRST_BLOCK


def test_a_failed_range_fails_every_read_of_it():
    def fetch(start, length):
        raise StorageError("gone")

    stream = RangedStream(len(DATA), fetch, 2)
    for _ in range(2):
        with pytest.raises(StorageError):
            stream.read(10)


def test_a_file_that_is_hashed_is_ordered_at_once_and_comes_down_once():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in "abcde":
            archive.writestr(name, DATA)
    stream, fetched = recorded(data := packed.getvalue())
    hashing = HashingStream(stream, len(data))
    assert hashing.read(2) == b"PK"
    with zipfile.ZipFile(hashing) as archive:
        same = all(archive.read(name) == DATA for name in "abcde")
    assert same and hashing.digest() == xxhash.xxh3_128_hexdigest(data)
    assert min(fetched) == (0, LARGEST_BLOCK)
    assert sum(length for _, length in fetched) < len(data) + 2 * FIRST_BLOCK
