"""Puts the console's buttons in the place of the commands and flags that a message names, whatever else it says."""

from __future__ import annotations

import re

from ingest.streams.loading.planning import UNLOADED

_RELOAD = "“Reload all” under Files"
# By a command's name and a flag that it has. One that is not here has no button, and is shown as it is.
_COMMANDS = {
    ("run", "--accept"): "“Accept” in its review",
    ("run", "--reload"): _RELOAD,
    ("unload", ""): "“Unload”",
    ("preview", ""): "“Review”",
}
_FLAGS = {"--reload": _RELOAD, "--file": "name", "--from": "date", "--to": "date", "--set": "“Parse options”"}
_FLAG = rf"`?(?:{'|'.join(_FLAGS)})\b`?"
_TOKENS = re.compile(
    r"""(?P<value>(?<=:\ )(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))"""  # a cell, which stays as it is
    r"|`ingest (?P<inline>[^`]+)`"
    r"|\n {4}ingest (?P<line>.+)"
    rf"|(?P<verb>[Rr]un with )?(?<!\S)(?P<flags>{_FLAG}(?:(?:,| or| and) {_FLAG})*)"
)


def with_buttons(message: str) -> str:
    return _TOKENS.sub(_button, message.replace(UNLOADED, "It was unloaded. “Load again” or a change brings it back."))


def _button(found: re.Match[str]) -> str:
    if found["flags"]:
        verb = "Press " if found[0].startswith("R") else "press " if found["verb"] else ""
        return verb + " or ".join(dict.fromkeys(_FLAGS[flag] for flag in re.findall(r"--\w+", found["flags"])))
    name, *words = (found["inline"] or found["line"] or "").split(" ")
    for (command, flag), button in _COMMANDS.items():
        if name == command and flag in ("", *words):
            return f" {button}." if found["line"] else button
    return found[0]
