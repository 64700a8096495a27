"""The HTTP function, on Microsoft's runtime."""

import json
import threading
from contextlib import suppress

import pytest

from ingest.errors import StorageError
from ingest.functions import triggers
from ingest.service.queue import tasks, worker
from ingest.streams.config import load_config
from ingest.streams.loading.batch_reading import BatchReader
from ingest.web import api, pages
from ingest.web import console as consoles
from tests.support.functions_host import FunctionApp, needs_runtime
from tests.support.streams import DATED, days
from tests.web.claims import hold
from tests.web.hosted import HostedConsole, drain

pytestmark = pytest.mark.parametrize("place", ["azure"], indirect=True)
SITE = "https://app.example"
JSON = {"Content-Type": "application/json", "Origin": SITE}
SIGNED_IN = {"X-MS-CLIENT-PRINCIPAL-ID": "1"}


def trigger_of(app):
    binding = app.functions["console"][0]
    return binding["route"], binding["authLevel"].lower()


@needs_runtime
def test_it_needs_a_key_costs_the_triggers_nothing_and_queues_its_work(bench, queue):
    bench.configure(DATED)
    for day in (1, 2, 3):
        bench.put(f"ads_2026-03-0{day}.csv", days((day, day)))
    with FunctionApp({"INGEST_CONFIG": str(bench.path), "INGEST_CONSOLE_AUTH": "none"}) as app:
        assert trigger_of(app) == ("{*path}", "function")
        assert not {"flask", "jinja2", "waitress", "ingest.web", "polars"} & set(app.modules())
        status, headers, _ = app.http("POST", f"{SITE}/api/streams/data/fetch?code=k", JSON, b'{"from": "2026-03-02"}')
        location = SITE + {name.lower(): value for name, value in headers.items()}["location"]
        assert status == 202 and json.loads(app.http("GET", location)[2])["state"] == "queued"
        assert bench.outputs() == []
        app.drain(queue)
        run = json.loads(app.http("GET", location)[2])
        assert (run["state"], run["loaded"]) == ("succeeded", 2) and bench.values() == [2, 3]
        assert b"<h1>Streams</h1>" in app.http("GET", SITE + "/")[2]
        assert app.http("GET", SITE + "/static/console.css")[0] == 200


@needs_runtime
def test_with_entra_it_is_anonymous_to_the_host_and_closed_by_itself(bench):
    with FunctionApp({"INGEST_CONFIG": str(bench.path), "INGEST_CONSOLE_AUTH": "entra"}) as app:
        assert trigger_of(app) == ("{*path}", "anonymous")
        assert app.http("GET", SITE + "/", SIGNED_IN)[0] == 403


@pytest.mark.parametrize(
    ("enabled", "headers", "status"),
    [
        ("", SIGNED_IN, 403),
        ("False", SIGNED_IN, 403),
        ("True", {}, 401),
        ("True", SIGNED_IN | {"Origin": "https://other.example"}, 403),
        ("True", SIGNED_IN, 200),
    ],
)
def test_entra_admits_only_whom_the_platform_signed_in(bench, monkeypatch, enabled, headers, status):
    monkeypatch.setenv("WEBSITE_AUTH_ENABLED", enabled)
    bench.configure({}, **{'"données 1"': {}})
    console = HostedConsole(load_config(bench.path), uses_entra=True)
    for path in ("/api/streams/donn%C3%A9es%201/schema", "/static/console.js", "/reference?code=k"):
        assert console.answer("GET", SITE + path, headers, b"").status == status


def follow(bench, queue, path, **body):
    config = load_config(bench.path)
    console = HostedConsole(config, uses_entra=False)
    reply = console.answer("POST", f"{SITE}/api/streams/data/{path}", JSON, json.dumps(body).encode())
    assert reply.status == 202, reply.body

    def handle(text):
        with suppress(triggers.IngestError):
            triggers.on_message(config, text)

    drain(queue, handle)
    return json.loads(console.answer("GET", SITE + reply.headers["Location"], {}, b"").body)


def test_a_queued_run_reports_old_failures_errors_and_unloads(bench, queue):
    bench.put("bad.csv", "id,n\n1,1\n2,2,2\n3,3\n")
    bench.put("good.csv", "id,n\n7,7\n")
    bench.run(ok=False)
    assert follow(bench, queue, "fetch")["state"] == "failed"
    assert follow(bench, queue, "fetch", files=["good.csv"])["state"] == "succeeded"
    assert "There is no absent.csv" in follow(bench, queue, "fetch", files=["absent.csv"])["error"]
    assert follow(bench, queue, "unload", files=["good.csv"])["state"] == "succeeded"
    assert bench.values() == []


def test_a_queued_run_is_running_once_a_worker_has_claimed_its_file(bench, queue, monkeypatch):
    bench.put("a.csv", "id\n1\n")
    ask, extract, seen = instance(bench), BatchReader.extract, []
    monkeypatch.setattr(
        BatchReader, "extract", lambda *given: seen.append(ask("/api/streams/data/runs")) or extract(*given)
    )
    assert follow(bench, queue, "fetch")["state"] == "succeeded"
    assert [run["state"] for run in json.loads(seen[0])] == ["running"]


def test_a_run_that_gives_up_on_a_held_file_does_not_read_succeeded(bench, queue, monkeypatch):
    for name in ("a.csv", "b.csv"):
        bench.put(name, "id\n1\n")
    hold(bench, "a.csv")
    monkeypatch.setattr(worker, "MOST_DEFERRALS", 0)
    run = follow(bench, queue, "fetch", files=["a.csv"])
    assert run["state"] == "failed" and "stopped waiting for 1 file" in run["error"]
    bench.run()
    run = json.loads(instance(bench)("/api/streams/data/runs"))[0]
    assert (run["state"], run["loaded"], run["left"]) == ("interrupted", 1, 1)


def test_more_names_than_a_message_holds_are_spread_over_several(bench, queue, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_BYTES", 1900)
    for number in range(12):
        bench.put(f"{'x' * 180}{number}.csv", f"id\n{number}\n")
    bench.put("other.csv", "id\n99\n")
    run = follow(bench, queue, "fetch", wildcard="x*")
    assert (run["state"], run["loaded"]) == ("succeeded", 12) and bench.values() == list(range(12))


def test_a_download_too_large_for_the_host_is_refused(bench, monkeypatch):
    bench.put("a.csv", "id\n1\n")
    bench.run()
    console, [path] = HostedConsole(load_config(bench.path), uses_entra=False), bench.outputs()
    url = f"{SITE}/api/streams/data/download?path={path}"
    assert console.answer("GET", url, {}, b"").body == bench.place.destination_store.read(path)
    monkeypatch.setattr(api, "MAX_HOSTED_DOWNLOAD_BYTES", 10)
    assert console.answer("GET", url, {}, b"").status == 413


def test_a_failure_of_storage_reaches_the_caller_as_the_console_words_it(bench, monkeypatch):
    def refuse(stream):
        raise StorageError("The lake is busy.")

    monkeypatch.setattr(api, "dictionary", refuse)
    console = HostedConsole(load_config(bench.path), uses_entra=False)
    reply = console.answer("GET", f"{SITE}/api/streams/data/schema", {}, b"")
    assert (reply.status, json.loads(reply.body)) == (503, {"error": "The lake is busy."})


@needs_runtime
def test_only_the_workers_script_needs_no_key_and_its_route_is_tried_first(bench):
    with FunctionApp({"INGEST_CONFIG": str(bench.path)}) as app:
        routes = [(name, one["route"], one["authLevel"]) for name, (one, *_) in app.functions.items() if "route" in one]
        assert [(route, level.lower()) for _, route, level in sorted(routes)] == [
            ("static/key-worker.js", "anonymous"),
            ("{*path}", "function"),
        ]
        status, headers, body = app.http("GET", f"{SITE}/static/key-worker.js", function=min(routes)[0])
    headers = {name.lower(): value for name, value in headers.items()}
    assert (status, headers["service-worker-allowed"]) == (200, "/") and b"x-functions-key" in body
    assert headers["content-type"].startswith("text/javascript")


def instance(bench):
    """Asks one more process of the same app."""
    console = HostedConsole(load_config(bench.path), uses_entra=False)
    return lambda path, headers=None: console.answer("GET", SITE + path, headers or {}, b"").body.decode()


def test_no_instance_shows_an_old_listing_or_asks_the_page_to_come_back(bench, monkeypatch):
    for module in (consoles, pages):
        monkeypatch.setattr(module, "PAGE_WAIT", 0)  # every listing is too slow for a local page
    ask = instance(bench)
    for name in ("a.csv", "b.csv"):
        bench.put(name, "id\n1\n")  # as through another instance
        shown = {path: ask(path) for path in ("/", "/storage", "/streams/data", "/api/streams/data/files")}
        assert name in shown["/streams/data"] and name in shown["/api/streams/data/files"]
        assert not any("data-poll" in page for page in shown.values())


def test_one_poll_to_any_instance_gives_a_current_profile(bench, monkeypatch):
    first, second, path = instance(bench), instance(bench), "/streams/data/profile"
    for rows in (2, 4):
        bench.put(f"{rows}.csv", f"id\n{rows}\n{rows + 1}\n")
        bench.run()
        assert "data-poll" in first(path)
        page = second(path, {"X-Poll": "1"})
        assert f"{rows} rows in" in page and "data-poll" not in page


def test_a_profile_that_outlasts_a_request_ends_the_polls_with_a_remedy(bench, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(consoles, "profile", lambda *_: release.wait(30))
    monkeypatch.setattr(pages, "API_WAIT", 0)
    page = instance(bench)("/streams/data/profile", {"X-Poll": "1"})
    release.set()
    assert "Choose fewer dates" in page and 'id="live"' in page and "data-poll" not in page
