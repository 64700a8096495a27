"""The harness tells a wrong or unfinished run from a right one."""

import datetime as dt
import http.client
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from benchmarks import report
from benchmarks.checksums import Expected
from benchmarks.measure import Measurement, measure
from benchmarks.relay import Relay
from benchmarks.runner import Comparison, Result
from benchmarks.workloads import Workload

ROWS = pl.DataFrame({"day": [dt.date(2026, 3, 1)] * 2, "id": [1, 2], "cost": [0.5, 1.25]})


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        (ROWS.reverse(), None),
        (ROWS[:1], "1 rows instead of 2"),
        (ROWS.with_columns(pl.col("cost").reverse()), "other values in cost"),
        (ROWS.with_columns(pl.col("cost").cast(pl.String)), "another type for cost"),
    ],
)
def test_outputs_are_judged(written, fault, tmp_path):
    written.write_parquet(path := tmp_path / "out.parquet")
    assert Expected.of([ROWS[:1], ROWS[1:]]).fault([path], "parquet", by_day=False) == fault


def test_partitions_are_judged(tmp_path):
    ROWS.write_parquet(path := tmp_path / "partition_day=2026-03-02/out.parquet", mkdir=True)
    assert Expected.of([ROWS]).fault([path], "parquet", by_day=True) == "rows in the wrong partition"


def test_a_run_is_measured_apart_from_the_harness_and_capped(tmp_path):
    script = "import tempfile, time; f = tempfile.TemporaryFile(); f.write(bytes(10**6)); f.flush(); time.sleep(60)"
    run = measure([sys.executable, "-S", "-c", script], {}, tmp_path, cap_seconds=1.5)
    assert run.capped and run.disk_bytes == 10**6 and run.memory_bytes < 40e6


def test_the_relay_passes_on_and_counts_requests_and_bytes():
    class Doubling(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["content-length"])) * 2
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Doubling) as server, Relay(server.server_port, 0, 1e9) as relay:
        threading.Thread(target=server.handle_request).start()
        connection, body = http.client.HTTPConnection("127.0.0.1", relay.port), bytes(range(250)) * 8000
        for _ in range(3):
            connection.request("PUT", "/", body)
            assert connection.getresponse().read() == body * 2
        connection.close()
        assert relay.traffic() == pytest.approx((3, 6e6, 12e6), abs=0.5, rel=1e-3)


def test_only_right_answers_and_lower_bounds_give_ratios():
    def result(tool, seconds, state="ok"):
        return Result(tool, state, runs=[Measurement(seconds, 0, 0, 0, state == "capped")])

    peers = [result("duckdb", 1, "wrong"), result("polars", 6), result("dlt", 20, "capped")]
    comparison = Comparison(Workload("example"), "usual", 0, result("ingest", 2), peers)
    assert [report.speedup(comparison, peer) for peer in (None, "duckdb", "dlt")] == [(3, False), None, (10, True)]
    assert "wrong (1.00)" in report.markdown([comparison])
