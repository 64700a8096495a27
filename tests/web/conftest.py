import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from azure.storage.queue import QueueClient
from jinja2 import BytecodeCache

from ingest.service.queue.topology import HOST_CONNECTION, WORK_QUEUE
from ingest.service.views.status import change_token
from ingest.storage.queues import open_queue
from ingest.streams.config import load_config
from ingest.web import console as consoles
from ingest.web import pages
from ingest.web.app import create_app
from tests.support.streams import Bench
from tests.web.claims import Gate
from tests.web.hosted import serving

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # This takes the place of Playwright's own list. The first line's features would ask other hosts; the second's
    # start processes for each window and page, which is a third of a test's time.
    "--disable-features=AimEnabled,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch,"
    "RenderDocument,SpareRendererForSitePerProcess,WebUIOmniboxAimPopup,WebUIOmniboxPopup,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,HttpsUpgrades,LensOverlay,PaintHolding,ThirdPartyStoragePartitioning",
]


class CompiledTemplates(BytecodeCache, dict):
    """Shared by all consoles, as compiling costs more than most tests do."""

    def load_bytecode(self, bucket):
        bucket.code = self.get(bucket.key)

    def dump_bytecode(self, bucket):
        self[bucket.key] = bucket.code


TEMPLATES = CompiledTemplates()


class Visitor:
    """Uses the console of the stream `data` without a browser."""

    def __init__(self, bench):
        self.console = consoles.Console(load_config(bench.path), "local")
        self.client = create_app(self.console).test_client()
        self.client.application.jinja_env.bytecode_cache = TEMPLATES

    def get(self, path="", /, **query):
        return self.client.get(f"/api/streams/data{path}", query_string=query)

    def post(self, path, **body):
        return self.client.post(f"/api/streams/data{path}", json=body)

    def put(self, name, content, **query):
        return self.client.put("/api/streams/data/file", query_string={"name": name, **query}, data=content)

    def page(self, path="", status=200, /, **query):
        reply = self.client.get(
            path if path.startswith("/") else f"/streams/data/{path}".rstrip("/"), query_string=query
        )
        assert reply.status_code == status, reply.text
        return reply.text

    def run(self, path, **body):
        """Start a run, and follow it to its end."""
        started = self.post(path, **body)
        assert started.status_code == 202, started.text
        while (run := self.client.get(started.location).json)["state"] in ("queued", "running"):
            time.sleep(0.01)
        return run

    def token(self):
        """It changes with each entry in the ledger."""
        return change_token(self.console.stream("data"))

    def states(self, **query):
        return {row["name"]: row["state"] for row in self.get("/files", **query).json}

    def outputs(self, name):
        return [output["path"] for output in self.get("/file", name=name).json["loads"][-1]["outputs"]]


@pytest.fixture
def bench(place, tmp_path):
    return Bench(place, tmp_path)


@pytest.fixture
def visit(bench, monkeypatch):
    """Opens a console on these settings. Its pages wait for slow answers, however busy the machine is."""
    for module in (consoles, pages):
        monkeypatch.setattr(module, "PAGE_WAIT", 30)
    monkeypatch.setattr(pages, "LAKE_WAIT", 30)
    visitors = []

    def open_console(settings=None, **other_streams):
        bench.configure(settings or {}, **other_streams)
        visitors.append(Visitor(bench))
        return visitors[-1]

    yield open_console
    for visitor in visitors:
        visitor.console.launcher.close()


@pytest.fixture
def queue(azurite, monkeypatch):
    monkeypatch.setenv(HOST_CONNECTION, azurite.connection_string())
    queue = open_queue(WORK_QUEUE, HOST_CONNECTION)
    queue.create()
    client = QueueClient.from_connection_string(azurite.connection_string(), WORK_QUEUE)
    client.clear_messages()
    yield queue
    client.clear_messages()  # those that were put off too


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def serve(bench):
    """Starts `ingest serve`, whose processes are in `serve.processes`."""

    def start(settings):
        bench.configure(settings)
        command = [sys.executable, "-m", "ingest", "serve", "--config", bench.path, "--port", "0", "--json"]
        start.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        return json.loads(start.processes[-1].stdout.readline())["url"]

    start.processes = []
    yield start
    for server in start.processes:
        with server:
            server.terminate()
        assert server.returncode == 0


@pytest.fixture
def site(visit):
    """Serves a console from this process, which costs less than `serve`, and gives the address of the stream `data`."""
    with ExitStack() as servers:

        def start(settings=None, **other_streams):
            app = visit(settings, **other_streams).client.application
            return servers.enter_context(serving(app)) + "/streams/data"

        yield start


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("The browser tests need chromium on PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a breach of the content security policy or a request to another host."""
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or problems.append(sent.url))
        yield page
    assert not problems
