"""What an upload under some name would mean, going by the name alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from ingest.service.files import record_of
from ingest.service.views.browsing import FileRow
from ingest.service.views.explain import saved_options
from ingest.streams.discovery.deliveries import folder_of
from ingest.streams.discovery.names import original_name
from ingest.streams.stream import Stream

_SHOWN_RIVALS = 3
_EFFECTS = {
    "replace_partition": "It replaces the rows of older files on the days that it covers.",
    "replace_all": "If it is the newest, it replaces the rows of the other files.",
    "upsert": "Its rows are added, or replace those with the same key.",
}


class Prospect(Struct):
    name: str
    effect: str
    is_refused: bool = False
    is_in_source: bool = False
    rivals: list[str] = field(default_factory=list)  # the files that it may be a correction of, its own name first


def prospects(stream: Stream, files: list[FileRow], names: Iterable[str]) -> list[Prospect]:
    """`files` are the stream's matched rows."""
    by_name = defaultdict(list)
    for row in files:
        if row.in_source or row.state != "unloaded":
            by_name[_plain(row.name)].append(row)
    return [_prospect(stream, name, by_name[_plain(name)]) for name in names]


def _plain(path: str) -> str:
    return original_name(path).rpartition("/")[2].casefold()


def _prospect(stream: Stream, name: str, namesakes: list[FileRow]) -> Prospect:
    if stream.matcher.is_marker(name):
        return Prospect(name, "It is a marker, which lets its files load.")
    refusal, match = stream.intake.why_not(name), stream.matcher.match(name)

    def is_rival(row: FileRow) -> bool:
        """The folder of another account or day holds other rows."""
        other = stream.matcher.match(row.name)
        return not (match and other) or (match.labels, match.date) == (other.labels, other.date)

    rivals = sorted(filter(is_rival, namesakes), key=lambda row: row.name != name)[:_SHOWN_RIVALS]
    if stream.intake.takes_folders and not refusal:
        is_there = stream.source.stat(name) is not None
        file = record_of(stream, whole := stream.intake.whole_name(name))
        members = file.load.members if file and file.load and not file.load.unloaded else ()
        was_there = any(folder_of(whole) + member.name == name for member in members)
        verb = "is" if is_there else "was" if was_there else "becomes"
        effect = f"A file of this name {verb} a part of {whole}, which loads as a whole."
        return Prospect(name, effect, is_in_source=is_there, rivals=[name] * (is_there or was_there))
    result = Prospect(name, refusal or "", bool(refusal), rivals=[row.name for row in rivals])
    if refusal:
        return result
    result.effect = _EFFECTS.get(stream.mode or "", "Its rows are added to the table.")
    if rivals:
        first = rivals[0]
        result.is_in_source = first.name == name and first.in_source
        held = f"has {first.rows:,} row{'s' * (first.rows != 1)} in the table" if first.rows else f"is {first.state}"
        where = "is in the source, and" if first.in_source else "has left the source, and"
        result.effect = f"{first.name} {where} {held}."
        result.effect += "" if result.is_in_source else " If this corrects it, replace it, or rows may count twice."
    if options := saved_options(stream, [name])[0]:
        result.effect += f" The options saved for this name apply: {', '.join(options)}."
    return result
