"""Makes local files and folders survive a power cut."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from contextlib import suppress

# Flushing a whole file system costs about as much as flushing this many paths, unless others are writing to it.
_MOST_ONE_BY_ONE = 100
_WORTH_BEGINNING_BYTES = 256 << 10


def begin_flushing(descriptor: int, start: int, length: int) -> None:
    """Have Linux write these new bytes in the background, so that `flush` need not wait for them."""
    if length >= _WORTH_BEGINNING_BYTES and sys.platform == "linux":
        os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)


def flush(paths: Collection[str]) -> None:
    """The paths are on one file system. Those that have gone need no flushing."""
    is_whole = len(paths) > _MOST_ONE_BY_ONE and sys.platform == "linux"
    for path in paths:
        with suppress(FileNotFoundError):
            descriptor = os.open(path or "/", os.O_RDONLY)
            try:
                if is_whole:
                    return _flush_file_system(descriptor)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return None


def _flush_file_system(descriptor: int) -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
