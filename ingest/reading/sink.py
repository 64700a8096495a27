"""Where rows go."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

    from ingest.schema.accounts import SetAside
    from ingest.schema.model import Schema


class RowSink(Protocol):
    def begin(self, schema: Schema) -> None:
        """Start an attempt, and discard everything that was given before."""

    def prepare(self, rows: pa.Table, origin: str | pa.DictionaryArray) -> object:
        """Do the work that needs no order. Called from any thread, with rows that have the attempt's schema.

        Members that were joined come with an origin for each row. They never go into a transform.
        """

    def write(self, prepared: Any) -> None:
        """Called in source order, from the thread that reads."""

    def reject(self, rows: list[SetAside]) -> None:
        """Called in source order, from the thread that reads."""

    def skip(self, rows: list[SetAside]) -> None:
        """Takes every skipped row, whole. Called in source order, from the thread that reads, after the last write."""
