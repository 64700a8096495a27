"""How values read on a page."""

from __future__ import annotations

import datetime as dt
import re
import time
from itertools import groupby

from markupsafe import Markup, escape

from ingest.core.toml_keys import toml_key
from ingest.service.views.extracts import cell_text
from ingest.service.views.preview import Preview
from ingest.web.buttons import with_buttons

_CELL_CHARACTERS = 300


def number(value: int) -> str:
    return f"{value:,}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


def size(value: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if value < 999.5 or unit == "GB":
            break
        value /= 1000
    return f"{value:,.{int(value < 10 and unit != 'B')}f} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def ago(moment: dt.datetime | float) -> str:
    seconds = time.time() - (moment.timestamp() if isinstance(moment, dt.datetime) else moment)
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def moment(value: dt.datetime) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S} UTC"


def share(part: int, whole: int) -> str:
    percent = 100 * part / whole if whole else 0
    return "<0.1%" if 0 < percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%".replace(".0%", "%")


def cell(value: object) -> str:
    text = cell_text(value)
    return text if len(text) <= _CELL_CHARACTERS else text[:_CELL_CHARACTERS] + "…"


def prose(message: str) -> Markup:
    """Messages put keys and commands between backticks, and lines of config four spaces in, below their reading."""
    lines = []
    for is_config, group in groupby(with_buttons(message).split("\n"), key=lambda line: line.startswith(" " * 4)):
        if is_config:
            lines.append(Markup('<code class="config">{}</code>').format("\n".join(line[4:] for line in group)))
            continue
        for line in group:
            text = Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(line.strip()))))
            lines.append(Markup('<span class="reading">{}</span>').format(text) if lines else text)
    return Markup("").join(lines)


def preview_rows(preview: Preview) -> list[list[object]]:
    return [[row.get(column.name) for column in preview.columns] for row in preview.rows]


def is_figure(type_name: str) -> bool:
    return type_name.startswith(("integer", "float", "decimal"))


_ALL = (number, counted, size, duration, ago, moment, share, cell, prose, preview_rows, is_figure, toml_key)
FILTERS = {function.__name__: function for function in _ALL}
