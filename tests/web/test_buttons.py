"""Whatever a message of the package says, the console names buttons where it has them."""

import ast
import re

import pytest

from ingest.errors import ContentError
from ingest.streams.rules import advice
from ingest.web.buttons import with_buttons
from tests.support.functions_host import ROOT

SHOWN = "schema", "formats", "reading", "table", "streams"  # the layers whose messages reach a page


def messages():
    for path in (path for layer in SHOWN for path in (ROOT / "ingest" / layer).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        aside = {node.value for node in nodes if isinstance(node, ast.Expr)}  # docstrings
        aside |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in set(nodes) - aside:
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_no_message_is_left_with_a_flag_that_has_a_button():
    flag = re.compile(r"--(reload|accept|file|from|to)\b|ingest (unload|preview)")
    with_flags = [text for text in messages() if flag.search(text) and not text.startswith("ingest ")]
    assert len(with_flags) > 20
    assert [text for text in with_flags if flag.search(with_buttons(text))] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Mend it. Run with --reload.", "Mend it. Press “Reload all” under Files."),
        ("Choose others by --file, --from or --to.", "Choose others by name or date."),
        ("Use `ingest convert ads`.", "Use `ingest convert ads`."),
        (
            advice.choices(("If it is whole", advice.accepting("ads", "my --reload.csv"))),
            "The lake keeps what it had.\n  If it is whole: “Accept” in its review.",
        ),
        (str(ContentError("Not a date", value="use --file")), "Not a date: 'use --file'."),
    ],
)
def test_only_commands_and_flags_change(message, shown):
    assert with_buttons(message) == shown
