"""Prepares a process that `ingest` owns, before Arrow and numpy are imported."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of glibc's mallopt
_REUSED_BYTES = 7 << 20
_is_owned = False


class _PandasGate:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is deferred: call ingest.core.startup.pandas()", name=name)


def tune_libraries() -> None:
    global _is_owned
    _is_owned = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's threads would only spin
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")  # as fast as the default, in a quarter less


def tune_reading() -> None:
    """Does nothing in a process that only imports `ingest`, as these settings hold for all of it."""
    if not _is_owned:
        return
    import pyarrow as pa

    pa.enable_signal_handlers(False)  # or each call starts a thread, to interrupt work that takes milliseconds
    # The memory of one block serves the next, instead of going back to the kernel and being faulted in again.
    _tune_malloc(_M_MMAP_THRESHOLD, _REUSED_BYTES)
    _tune_malloc(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def tune_transfers(cores: int) -> None:
    """Each of the many threads that make requests would keep a heap of its own, as large as its largest body."""
    if _is_owned:
        _tune_malloc(_M_ARENA_MAX, max(cores // 2, 1))


def _tune_malloc(setting: int, value: int) -> None:
    import ctypes

    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(setting, value)


def defer_pandas() -> None:
    """pyarrow imports pandas the first time it converts any Python value, which takes longer than a small load."""
    sys.meta_path.insert(0, _PandasGate)


def pandas() -> Any:
    """Import pandas. Call this before importing users' code or converting a table to a DataFrame."""
    if _PandasGate in sys.meta_path:
        sys.meta_path.remove(_PandasGate)
    return importlib.import_module("pandas")
