"""Holds arrays until they are asked for: the first in memory, and the rest compressed in an encrypted scratch file."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from ingest.errors import RefusedError
from ingest.formats.workbook import limits

if TYPE_CHECKING:
    from ingest.core.scratch import ScratchFile

Held = Callable[[], list[pa.Array]]
"""Gives the arrays back, as often as it is called and in any thread."""

_PACKED = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -1), use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class ArrayKeeper:
    def __init__(self, memory_bytes: int) -> None:
        self._room, self._spare_room = memory_bytes, limits.DISKLESS_BYTES

    def hold(self, arrays: list[pa.Array], size: int) -> Held:
        """They have one length, and take about so many bytes."""
        self._room -= size
        if self._room >= 0:
            return lambda: arrays
        batch, sink = pa.record_batch(arrays, [""] * len(arrays)), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema, options=_PACKED) as writer:
            writer.write_batch(batch)
        packed = self._store(memoryview(sink.getvalue()).cast("B"))
        return lambda: list(pa.ipc.open_stream(packed(), options=_ONE_THREAD).read_next_batch().columns)

    def _store(self, data: memoryview) -> Callable[[], bytes]:
        try:
            place = self._scratch.put(data)
        except OSError as error:
            self._spare_room -= len(data)
            if self._spare_room < 0:
                problem = f"The workbook is too large for memory, and the temporary folder cannot take it: {error}."
                raise RefusedError(f"{problem} Make room there, or set TMPDIR.") from error
            kept = bytes(data)
            return lambda: kept
        return lambda: self._scratch.get(*place)

    @cached_property
    def _scratch(self) -> ScratchFile:
        from ingest.core.scratch import ScratchFile

        scratch = ScratchFile()
        weakref.finalize(self, scratch.close)
        return scratch
