"""Keeps rows that do not fit in memory: on local disk while that has room, and otherwise in staging."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from ingest.table.staging import Staging

if TYPE_CHECKING:
    from ingest.core.scratch import ScratchFile

_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class Slot(NamedTuple):
    start: int
    length: int
    is_staged: bool


class Spill:
    def __init__(self, staging: Staging) -> None:
        self._staging, self._draft = staging, staging.draft()
        self._lock = threading.Lock()
        self._scratch: ScratchFile | None = None
        if not staging.store.is_local:
            from ingest.core.scratch import ScratchFile

            with suppress(OSError):
                self._scratch = ScratchFile()

    def put(self, table: pa.Table) -> Slot:
        """Safe to call from several threads."""
        out = pa.BufferOutputStream()
        with pa.ipc.new_stream(out, table.schema, options=_PACKED) as writer:
            writer.write_table(table.combine_chunks())
        data = memoryview(out.getvalue()).cast("B")
        if self._scratch:
            with suppress(OSError):
                return Slot(*self._scratch.put(data), is_staged=False)
        with self._lock:
            self._draft.write(data)
            return Slot(self._draft.size - len(data), len(data), is_staged=True)

    def finish(self) -> None:
        """Call between the last `put` and the first `get`."""
        self._staging.seal([self._draft])

    def get(self, slot: Slot) -> pa.Table:
        return pa.ipc.open_stream(self._read(slot), options=_ONE_THREAD).read_all()

    def _read(self, slot: Slot) -> bytes:
        if self._scratch and not slot.is_staged:
            return self._scratch.get(slot.start, slot.length)
        with self._staging.open(self._draft.extents) as stream:
            stream.seek(slot.start)
            return stream.read(slot.length)

    def discard(self) -> None:
        self._staging.discard(self._draft)
        if self._scratch:
            self._scratch.close()
