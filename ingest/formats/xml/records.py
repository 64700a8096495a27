"""Takes the finished records out of a growing document, and lists the values that stand outside them."""

from __future__ import annotations

from itertools import groupby
from operator import attrgetter
from xml.sax.saxutils import escape, quoteattr

from msgspec import Struct, field

from ingest.formats.xml.columns import PARSER_HINTS
from ingest.formats.xml.document import Document, Element, line_of, local_name
from ingest.formats.xml.outline import Branch, Outline


class _Visit(Struct):
    """To an element outside the records. It lasts until the element is closed."""

    element: Element
    branch: Branch
    seen: set[Branch] = field(default_factory=set)  # among its finished children
    is_listed: bool = False
    last: _Visit | None = None


class RecordFinder:
    def __init__(self, document: Document, outline: Outline, path: str | None) -> None:
        self._document, self._outline, self._path = document, outline, path
        self._root = _Visit(document.root, outline.root)
        self._named: dict[Branch, bool] = {}
        self._records: list[Element] = []
        self.found: Branch | None = None
        self.outside: list[tuple[int, str, str]] = []  # line, text and reason

    def finished(self) -> list[Element]:
        """Drop them before `prune`, which is slow for elements that are still referred to."""
        if not self._holds_records(self._root.branch):
            self._visit(self._root, self._document.is_complete)
        elif self._document.is_complete:
            return [self._document.root]
        records, self._records = self._records, []
        return records

    def prune(self) -> None:
        visit, has_taken, line = self._root if self._root.branch is not self.found else None, False, 0
        while visit and len(visit.element):
            has_taken, line = has_taken or len(visit.element) > 1, line_of(visit.element[-1])
            del visit.element[:-1]
            visit = visit.last
        self._document.note_progress(has_taken, line)

    def _holds_records(self, branch: Branch) -> bool:
        if branch not in self._named:
            self._named[branch] = self._path is not None and branch.is_named_by(self._path)
            if self._named[branch]:
                if self.found:
                    raise self._outline.refusal("parse.records fits several XML elements", [self.found, branch])
                self.found = branch
        return self._named[branch]

    def _visit(self, visit: _Visit, is_closed: bool) -> None:
        children = visit.element[:]
        if not visit.is_listed and (children or is_closed):
            visit.is_listed = True
            self._list(visit)
        unfinished = None if is_closed or not children else children.pop()
        for tag, run in groupby(children, attrgetter("tag")):
            branch, elements = self._outline.child(visit.branch, tag), list(run)
            branch.repeats |= len(elements) > 1 or branch in visit.seen
            visit.seen.add(branch)
            if self._holds_records(branch):
                self._records += elements
            else:
                for element in elements:
                    self._visit(self._visit_to(element, branch, visit), True)
            for element in elements:
                if (tail := element.tail) and not tail.isspace():
                    self.outside.append((line_of(element), escape(tail.strip()), _reason(visit.branch)))
        if unfinished is None or self._holds_records(branch := self._outline.child(visit.branch, unfinished.tag)):
            visit.last = None
        else:
            visit.last = self._visit_to(unfinished, branch, visit)
            self._visit(visit.last, False)

    def _visit_to(self, element: Element, branch: Branch, parent: _Visit) -> _Visit:
        return parent.last if parent.last and parent.last.element is element else _Visit(element, branch)

    def _list(self, visit: _Visit) -> None:
        element, name = visit.element, visit.branch.path[-1]
        attributes = [(local_name(str(key)), str(value)) for key, value in element.items() if key not in PARSER_HINTS]
        visit.branch.attributes.update(key for key, _ in attributes)
        if (text := (element.text or "").strip()) or attributes:
            start = "".join([name, *(f" {key}={quoteattr(value)}" for key, value in attributes)])
            self.outside.append((line_of(element), f"<{start}>{escape(text)}</{name}>", _reason(visit.branch)))


def _reason(branch: Branch) -> str:
    return f"outside the records, at {branch.dotted}"
