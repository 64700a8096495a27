"""Which elements a document has, and which of them are its records."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct, field

from ingest.errors import ContentError
from ingest.formats.limits import check_columns, check_depth
from ingest.formats.xml.document import Element, local_name

_CHOICES_SHOWN = 8
_TRAILER_FIELDS = 5
_BANK_STATEMENT = re.compile(r"\{[^}]*camt\.05[234]")


class Branch(Struct, eq=False):
    """All elements with one path."""

    path: tuple[str, ...]  # without namespaces, from the root
    repeats: bool = False  # within one parent
    attributes: set[str] = field(default_factory=set)
    children: dict[str, Branch] = field(default_factory=dict)

    @property
    def dotted(self) -> str:
        return ".".join(self.path)

    @property
    def fields(self) -> set[str]:
        return self.attributes | self.children.keys()

    @property
    def size(self) -> int:
        return sum(len(branch.fields) for branch in self.walk())

    def is_named_by(self, records: str) -> bool:
        return f".{self.dotted}".endswith(f".{records}")

    def walk(self, *, into_repeated: bool = True) -> Iterator[Branch]:
        yield self
        for child in self.children.values() if into_repeated or not self.repeats else ():
            yield from child.walk(into_repeated=into_repeated)


class Outline:
    def __init__(self, root: Element) -> None:
        self.root, self._count = Branch((local_name(root.tag),)), 0
        self._is_statement = bool(_BANK_STATEMENT.match(root.tag))

    def child(self, parent: Branch, tag: str) -> Branch:
        if (name := local_name(tag)) not in parent.children:
            self._count += 1
            check_columns(self._count)
            check_depth(len(parent.path))
            parent.children[name] = Branch((*parent.path, name))
        return parent.children[name]

    def survey(self, element: Element, branch: Branch) -> None:
        branch.attributes.update(map(local_name, element.keys()))
        seen = set()
        for child in element:
            inner = self.child(branch, child.tag)
            inner.repeats |= inner in seen
            seen.add(inner)
            self.survey(child, inner)

    def candidates(self) -> list[Branch]:
        """What could be the records. A file with a single one should get the same verdict as one with many."""
        outer = list(self.root.walk(into_repeated=False))
        lone = [child for branch in outer if not branch.repeats for child in _lone_record(branch)]
        if repeated := [branch for branch in outer if branch.repeats and branch.fields]:
            first = repeated[0]
            around = [one for one in lone if _is_listed(one) and first.path[: len(one.path)] == one.path]
            # What stands before the records is a heading. What follows, and holds more, could be a lone record.
            size, later = first.size, outer[outer.index(first) + 1 :]
            larger = [
                one for one in later if one.path[:-1] == first.path[:-1] and one.size > max(size, _TRAILER_FIELDS)
            ]
            return list(dict.fromkeys(around + repeated + larger + [one for one in outer if _is_alike(one, first)]))
        paths = {one.path for one in lone}
        outermost = [one for one in lone if not any(one.path[:end] in paths for end in range(len(one.path)))]
        return outermost or [branch for branch in outer if branch.repeats]

    def detect(self) -> str:
        found = self.candidates()
        if self._is_statement and [one.path[-1] for one in found] != ["Ntry"]:
            # On a quiet day only the balances repeat, and they must not pass for entries.
            advice = ' For the entries, on days with none too, it is "Ntry?".'
            raise self.refusal("a bank statement has several kinds of record", found, advice)
        if len(found) == 1 or not self.root.children:
            return (found or [self.root])[0].dotted
        if found:
            raise self.refusal("several XML elements could be the records", found)
        raise self.refusal("no XML element repeats, so the records are unknown")

    def refusal(self, problem: str, first: list[Branch] | None = None, advice: str = "") -> ContentError:
        every = list(self.root.walk())
        choices = [*(first or self.candidates()), *(one for one in every if one.repeats and one.fields)]
        choices = list(dict.fromkeys(choices)) or [one for one in every if one.fields] or every
        named = [f'"{one.dotted}"' for one in choices[:_CHOICES_SHOWN]] + ["…"] * (len(choices) > _CHOICES_SHOWN)
        return ContentError(problem, remedy=f"Set parse.records to the one that is a row: {', '.join(named)}.{advice}")


def _lone_record(parent: Branch) -> list[Branch]:
    """Its only child, if that holds values and does not merely wrap other elements."""
    if len(parent.children) != 1:
        return []
    [child] = parent.children.values()
    is_wrapper = len(child.fields) == 1 and any(one.fields or one.repeats for one in child.children.values())
    return [child] if child.fields and not child.repeats and not is_wrapper else []


def _is_listed(branch: Branch) -> bool:
    """As `order` is in `orders` or `OrderList`, and `entry` in `entries`."""
    parent, name = (part.lower().replace("_", "") for part in branch.path[-2:])
    return parent in (f"{name}s", f"{name}es", f"{name[:-1]}ies", f"{name}list", f"arrayof{name}")


def _is_alike(branch: Branch, records: Branch) -> bool:
    if records.path[: len(branch.path)] == branch.path or not (shared := len(branch.fields & records.fields)):
        return False
    return branch.path[-1] == records.path[-1] or (shared > 1 and shared * 3 > len(records.fields) * 2)
