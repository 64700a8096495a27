"""Results as Markdown, which also reads well at a terminal."""

from __future__ import annotations

import statistics

from benchmarks.runner import Comparison, Result
from benchmarks.workloads import PEERS


def speedup(comparison: Comparison, peer: str | None = None) -> tuple[float, bool] | None:
    """How many times faster `ingest` was than that peer, or the fastest, and whether that is only a lower bound."""
    rivals = [rival for rival in comparison.peers if rival.state in ("ok", "capped") and peer in (None, rival.tool)]
    if not rivals or not comparison.ingest or comparison.ingest.state != "ok":
        return None
    fastest = min(rivals, key=lambda rival: rival.seconds)
    return fastest.seconds / comparison.ingest.seconds, fastest.state == "capped"


def progress(comparison: Comparison) -> str:
    times = ", ".join(f"{result.tool} {_time(result)}" for result in _results(comparison))
    return f"{_title(comparison)}: {times}  {_ratio(speedup(comparison))}"


def markdown(comparisons: list[Comparison]) -> str:
    tools = [tool for tool in ("ingest", *PEERS) if any(_find(comparison, tool) for comparison in comparisons)]
    times = [
        [
            _title(comparison),
            _megabytes(comparison.input_bytes) if comparison.input_bytes else "",
            *(_time(_find(comparison, tool)) for tool in tools),
            _ratio(speedup(comparison)),
        ]
        for comparison in comparisons
    ]
    resources = [
        [_title(comparison), *(_resources(_find(comparison, tool)) for tool in tools)] for comparison in comparisons
    ]
    traffic = [
        [
            _title(comparison),
            result.tool,
            f"{result.traffic.requests:,}",
            *(f"{size / result.output_bytes:.2f}" for size in (result.traffic.bytes_up, result.traffic.bytes_down)),
            f"{result.traffic.bytes_down / comparison.input_bytes:.2f}",
        ]
        for comparison in comparisons
        for result in _results(comparison)
        if result.traffic and result.output_bytes
    ]
    scored = [comparison for comparison in comparisons if comparison.workload.scored]
    large_local = [item for item in scored if item.size == "large" and not item.workload.azurite]
    problems = [
        f"- {_title(comparison)}, {result.tool}, {result.state}: {result.reason}"
        for comparison in comparisons
        for result in _results(comparison)
        if result.state != "ok"
    ]
    sections = {
        "Wall time in seconds": _table(["Workload", "Input MB", *tools, "Fastest peer ÷ ingest"], times),
        "Geometric means, all workloads": _means(scored),
        "Geometric means, large local workloads": _means(large_local),
        "CPU seconds / peak memory / peak temporary disk / output, in MB": _table(["Workload", *tools], resources),
        "Storage traffic": _table(
            ["Workload", "Tool", "Requests", "Up ÷ stored", "Down ÷ stored", "Down ÷ input"], traffic
        ),
        "Runs without a result": "\n".join(problems),
    }
    return "\n".join(f"### {title}\n\n{body}\n" for title, body in sections.items() if body)


def _means(scored: list[Comparison]) -> str:
    rows = []
    for peer in (None, *PEERS):
        entered = [item for item in scored if any(peer in (None, rival.tool) for rival in item.peers)]
        if ratios := [ratio for item in entered if (ratio := speedup(item, peer))]:
            mean = statistics.geometric_mean(value for value, _ in ratios), any(bound for _, bound in ratios)
            rows.append(
                [peer or "fastest of each", _ratio(mean), _ratio(min(ratios)), f"{len(ratios)} of {len(entered)}"]
            )
    return _table(["Peer", "Peer ÷ ingest", "Lowest", "Workloads with a ratio"], rows)


def _results(comparison: Comparison) -> list[Result]:
    return [result for result in (comparison.ingest, *comparison.peers) if result]


def _find(comparison: Comparison, tool: str) -> Result | None:
    return next((result for result in _results(comparison) if result.tool == tool), None)


def _title(comparison: Comparison) -> str:
    return comparison.workload.name + (f" ({comparison.size})" if comparison.workload.scales else "")


def _time(result: Result | None) -> str:
    if not result:
        return ""
    if result.state in ("cannot", "crashed"):
        return result.state
    return {"ok": "{:.2f}", "capped": "> {:.0f}", "wrong": "wrong ({:.2f})"}[result.state].format(result.seconds)


def _resources(result: Result | None) -> str:
    if not result or result.state != "ok":
        return result.state if result else ""
    memory, disk = max(run.memory_bytes for run in result.runs), max(run.disk_bytes for run in result.runs)
    output = "–" if result.output_bytes is None else _megabytes(result.output_bytes)
    cpu_seconds = statistics.median(run.cpu_seconds for run in result.runs)
    return f"{cpu_seconds:.2f} / {memory / 1e6:.0f} / {disk / 1e6:.0f} / {output}"


def _ratio(ratio: tuple[float, bool] | None) -> str:
    return f"{'> ' if ratio[1] else ''}{ratio[0]:.2f}×" if ratio else ""


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:.1f}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    first, *widths = (max(4, *map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    return "\n".join(
        f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |"
        for name, *cells in [header, rule, *rows]
    )
