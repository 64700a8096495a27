"""Bytes on this machine's disk, which only this process can read and which vanish with it."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

RESERVED_BYTES = 200 << 20  # of the disk, for everything else
_TAG_BYTES = 16


class ScratchFile:
    """Has no name, and is encrypted under a key that is never stored. Safe to share between threads."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._lock, self._size = threading.Lock(), 0

    def put(self, data: memoryview) -> tuple[int, int]:
        """Where the bytes start, and their stored length. Raises `OSError` if the disk has no room to spare."""
        if shutil.disk_usage(tempfile.gettempdir()).free - len(data) < RESERVED_BYTES:
            raise OSError("the disk is nearly full")
        with self._lock:
            start, self._size = self._size, self._size + len(data) + _TAG_BYTES
        sealed = self._cipher.encrypt(_nonce(start), data, None)
        if os.pwrite(self._file.fileno(), sealed, start) < len(sealed):
            raise OSError("the disk is full")
        return start, len(sealed)

    def get(self, start: int, length: int) -> bytes:
        return self._cipher.decrypt(_nonce(start), os.pread(self._file.fileno(), length, start), None)

    def close(self) -> None:
        self._file.close()


def _nonce(start: int) -> bytes:
    return start.to_bytes(12)
