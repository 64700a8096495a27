"""Runs, raw files and downloads of the hosted console: on Microsoft's runtime, over the queue, under a customer key."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pyarrow.parquet as pq
import pytest
from azure.core.exceptions import HttpResponseError

from ingest.service.queue import tasks
from tests.support.functions_host import FunctionApp, WorkerDiedError, needs_runtime
from tests.web.claims import lapse_claims

API = "https://app.example/api/streams/data"
RAGGED = b"id,n\n1,1\n2,2,2\n3,3\n"
pytestmark = [needs_runtime, pytest.mark.parametrize("place", ["proxied"], indirect=True)]


def ask(app, method, path, body=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    status, _, reply = app.http(method, API + path, {"Content-Type": "application/json"}, data)
    assert status < 300, reply
    return reply if path.startswith("/download") else json.loads(reply)


def test_no_run_succeeds_while_a_killed_instance_holds_its_file(bench, queue, gate):
    bench.configure(gate.settings)
    bench.put("a.csv", "id\n1\n")
    settings = {"INGEST_CONFIG": str(bench.path)}
    with FunctionApp(settings) as doomed, FunctionApp(settings) as app, ThreadPoolExecutor(1) as host:

        def standing(run_id):
            run = ask(app, "GET", f"/runs/{run_id}")
            return run["state"], run["batches_waiting"], run["notices"]

        first = ask(app, "POST", "/fetch", {})["id"]
        [lost] = queue.receive(1, hide_seconds=60)
        invocation = host.submit(doomed.message, lost.text)
        gate.await_load()
        assert standing(first) == ("running", 1, [])
        doomed.process.kill()
        assert isinstance(invocation.exception(), WorkerDiedError)

        second = ask(app, "POST", "/fetch", {})["id"]
        [put_off] = queue.receive(1, hide_seconds=60)
        app.message(put_off.text)
        assert [standing(first), standing(second)] == [("running", 1, []), ("queued", 1, [])] and not bench.values()

        lapse_claims(bench)
        app.message(put_off.text)  # as its copy does, a minute later
        assert standing(second) == ("succeeded", 0, []) and bench.values() == [1]
        app.message(lost.text, dequeue_count=2)
        assert standing(first) == ("succeeded", 0, ["1 file had loaded before."]) and bench.values() == [1]


def test_runs_stay_true_across_overlaps_and_instances(bench, queue):
    for name, content in (("bad.csv", RAGGED), ("a.csv", "id,n\n7,7\n"), ("b.csv", "id,n\n8,8\n")):
        bench.put(name, content)
    settings = {"INGEST_CONFIG": str(bench.path)}
    with FunctionApp(settings) as app:
        idle = ask(app, "POST", "/fetch", {"to": "2001-01-01"})["id"]
        app.drain(queue)
        first, second = (ask(app, "POST", "/fetch", {})["id"] for _ in range(2))
        for _ in range(3):  # both runs are planned, and the first one's files are loaded
            [message] = queue.receive(1, hide_seconds=60)
            app.message(message.text)
            queue.delete(message)
        [held] = queue.receive(1, hide_seconds=60)
    unfinished = tasks.decode(held.text).run

    with FunctionApp(settings) as app:  # the instance that took the last message has stopped
        assert ask(app, "GET", f"/runs/{idle}")["state"] == "succeeded"
        run = ask(app, "GET", f"/runs/{unfinished}")
        assert run["state"] in ("queued", "running") and run["batches_waiting"] == 1
        app.message(held.text, dequeue_count=2)
        app.message(held.text, dequeue_count=3)
        queue.delete(held)
        late = ask(app, "POST", "/fetch", {"files": ["a.csv"]})["id"]
        ask(app, "PUT", "/file?name=fixed.csv&raw=true", b"id,n\n1,1\n")
        assert ask(app, "POST", "/preview", {"name": "fixed.csv", "raw": True})["rows"] == [{"id": 1, "n": 1}]
        ask(app, "POST", "/correct", {"name": "bad.csv", "raw": "fixed.csv", "overwrite": True})
        app.drain(queue)
        for run_id in (first, second):
            run, [file, *_] = ask(app, "GET", f"/runs/{run_id}"), ask(app, "GET", f"/runs/{run_id}/files")
            assert (run["state"], run["failed"]) == ("failed", 1)
            assert (file["name"], file["now"]) == ("bad.csv", "loaded") and "line 3" in file["message"]
        assert ask(app, "GET", f"/runs/{late}")["notices"] == ["1 file had loaded before."]
        path = ask(app, "GET", "/file?name=bad.csv")["loads"][0]["outputs"][0]["path"]
        assert pq.read_table(io.BytesIO(ask(app, "GET", f"/download?path={path}")))["id"].to_pylist() == [1]
        book = openpyxl.load_workbook(io.BytesIO(ask(app, "GET", f"/download?path={path}&format=xlsx")))
        assert list(book.active.values)[1] == (1, 1, "bad.csv")
    assert bench.values() == [1, 7, 8]
    container, folder = bench.place.destination["url"].split("/")[2:]
    for stored in (path, "_ingest/data/raw/fixed.csv"):
        with pytest.raises(HttpResponseError, match="Customer"):  # without the key
            bench.place.proxy.blobs.get_blob_client(container, f"{folder}/{stored}").download_blob()
