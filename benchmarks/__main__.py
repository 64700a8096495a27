"""Runs `ingest` and its peers side by side on generated data, checks their outputs, and prints the results."""

from __future__ import annotations

import argparse
import os
import platform
import subprocess
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import report
from benchmarks.places import Link
from benchmarks.runner import Runner, compile_modules
from benchmarks.workloads import CACHE, INGEST, ONE_ROW, PEERS, SIZES, WORKLOADS, Workload
from ingest.core.threads import CORES


def _parser() -> argparse.ArgumentParser:
    names = ", ".join(workload.name for workload in WORKLOADS)
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"Workloads: {names}.")
    add = parser.add_argument
    add("workloads", nargs="*", default=["*"], help="names, or patterns such as 'csv-*' (default: all)")
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="leave these workloads out")
    add("--size", nargs="+", choices=SIZES, default=["usual", "large"], help="tiny only tries out the scripts")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="with no names, ingest runs alone")
    add("--peers-only", action="store_true", help="leave ingest out")
    add("--repeats", type=int, default=1, help="report the median of this many runs; dlt runs once")
    add("--cap", type=float, default=20, metavar="SECONDS", help="stop a run after this long (default: 20)")
    add("--delay", type=float, default=20, metavar="MS", help="of each round trip to Azurite (default: 20)")
    add("--bandwidth", type=float, default=100, metavar="MB", help="a second, each way, to Azurite (default: 100)")
    add("--peer-python", default=sys.executable, metavar="PATH", help="the Python that has the peers (default: this)")
    add("--cache", type=Path, default=CACHE, metavar="FOLDER", help=f"for data and outputs (default: {CACHE})")
    add("--markdown", type=Path, metavar="FILE", help="also write the tables to this file")
    return parser


def _versions(python: str, peers: list[str]) -> list[str] | None:
    script = "import sys, importlib.metadata as m; [print(name, m.version(name)) for name in sys.argv[1:]]"
    done = subprocess.run([python, "-c", script, *peers], capture_output=True, text=True)
    return None if done.returncode else done.stdout.splitlines()


def _matches(workload: Workload, patterns: list[str]) -> bool:
    return any(fnmatch(workload.name, pattern) for pattern in patterns)


def main(arguments: list[str] | None = None) -> int:
    """Exits with 1 if `ingest` itself failed a workload."""
    parser = _parser()
    options = parser.parse_args(arguments)
    for pattern in options.workloads:
        if not any(fnmatch(workload.name, pattern) for workload in WORKLOADS):
            parser.error(f"no workload matches {pattern!r}; --help lists them")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not options.peers_only and not Path(INGEST).exists():
        parser.error(f"{INGEST} is missing: install the project into this environment")
    peer_python = os.path.abspath(options.peer_python)
    if (versions := _versions(peer_python, options.peers)) is None:
        parser.error("a peer is missing: install benchmarks/requirements.txt, or use --peers or --peer-python")

    chosen = [item for item in WORKLOADS if _matches(item, options.workloads) and not _matches(item, options.skip)]
    tools = [*([] if options.peers_only else ["ingest"]), *options.peers]
    options.cache.mkdir(parents=True, exist_ok=True)
    for python in {sys.executable, peer_python}:
        compile_modules(python)
    link = Link(options.delay / 1000, options.bandwidth * 1e6)
    runner = Runner(options.cache.resolve(), tools, peer_python, options.repeats, options.cap, link)
    replace(runner, repeats=1).compare(ONE_ROW, "usual")  # untimed: brings each tool's code into the page cache
    comparisons = []
    for workload in chosen:
        for size in options.size if workload.scales else ["tiny" if options.size == ["tiny"] else "usual"]:
            comparisons.append(runner.compare(workload, size))
            print(report.progress(comparisons[-1]), file=sys.stderr)

    machine = [f"{CORES} cores", f"{platform.system()} {platform.machine()}", f"Python {platform.python_version()}"]
    text = f"{', '.join([*machine, *versions])}. Runs of each: {options.repeats}.\n\n{report.markdown(comparisons)}"
    print(text)
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")
    return any(comparison.ingest and comparison.ingest.state != "ok" for comparison in comparisons)


if __name__ == "__main__":
    sys.exit(main())
