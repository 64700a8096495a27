"""Stores that pass every operation through a gate, at which a test can stop or stall the worker."""

import io
import itertools
import threading
import time
from functools import wraps

from ingest.errors import ConflictError, NotFoundError
from ingest.storage import ABSENT, ANYTHING, Entry
from ingest.storage.base import BlobStore, GoneError
from ingest.storage.local import LocalStore
from ingest.storage.remote import RemoteStore


class Crash(BaseException):
    """The worker's process is gone. Code that runs while this unwinds gets it again from every gate."""


class Gate:
    """Counts one worker's steps: there is one before each storage operation, and one after it."""

    def __init__(self):
        self.steps, self.is_dead, self._actions = [], False, {}
        self.stagings = set()  # whose locks the operating system would release

    def at(self, step, action):
        """`step` is a number from now, or a text such as `after write data/` that the step starts with."""
        self._actions[step if isinstance(step, str) else len(self.steps) + step] = action

    def crash(self):
        self.is_dead = True

    def disarm(self):
        self._actions.clear()

    def step(self, label):
        if not self.is_dead:
            self.steps.append(label)
            for key in [key for key in self._actions if key == len(self.steps) - 1 or label.startswith(str(key))]:
                self._actions.pop(key)()
        if self.is_dead:
            raise Crash(self.steps[-1])


def gated(method, gate_of=lambda store: store.gate):
    name = method.__name__.strip("_")

    @wraps(method)
    def operation(self, *arguments, **options):
        gate = gate_of(self)
        if gate is None or threading.current_thread().name == "ingest-claim":
            return method(self, *arguments, **options)
        path = getattr(arguments[0], "path", arguments[0]) if arguments else ""
        label = f"{name} {path if isinstance(path, str) else ''}"
        gate.step(f"before {label}")
        try:
            result = method(self, *arguments, **options)
            return iter(list(result)) if name in ("list", "folders") else result
        finally:
            gate.step(f"after {label}")

    return operation


def with_gate(store_class, operations):
    members = {name: gated(getattr(store_class, name)) for name in operations.split()}

    def beside(self, folder):
        return behind(self.gate, store_class.beside(self, folder))

    def now(self):
        return time.time()  # the world's time, on Azurite too

    return type(f"Gated{store_class.__name__}", (store_class,), members | {"beside": beside, "now": now})


class MemoryStore(RemoteStore, BlobStore):
    """A flat blob container. `blobs` maps each full name to its bytes, modified time and version."""

    _lock, _versions, _parts = threading.RLock(), itertools.count(1), {}

    def __init__(self, blobs, folder):
        super().__init__("az://account/container", folder, 1)
        self._blobs = blobs

    def _entry(self, path):
        blob = self._blobs.get(self._name(path))
        return blob and Entry(path, len(blob[0]), *blob[1:])

    def _paths(self, prefix):
        return [name[len(self._prefix) :] for name in list(self._blobs) if name.startswith(self._prefix + prefix)]

    def list(self, prefix="", *, recursive=True):
        with self._lock:
            return iter(
                [self._entry(path) for path in self._paths(prefix) if recursive or "/" not in path[len(prefix) :]]
            )

    def folders(self, prefix=""):
        below = (path[len(prefix) :] for path in self._paths(prefix))
        return iter({prefix + path.partition("/")[0] for path in below if "/" in path})

    def stat(self, path):
        return self._entry(path)

    def _bytes(self, path, version):
        blob = self._blobs.get(self._name(path))
        if blob is None:
            raise NotFoundError(f"{path} does not exist.")
        if version not in (None, blob[2]):
            raise ConflictError(f"{path} has changed.")
        return blob[0]

    def _download(self, path, start, length, version):
        return self._bytes(path, version)[start:][:length]

    def _upload(self, path, data, size, expect):
        if isinstance(data, io.IOBase):
            data.seek(0)
            data = data.read()
        with self._lock:
            entry = self._entry(path)
            if expect not in (ANYTHING, entry.version if entry else ABSENT):
                raise ConflictError(f"{path} is not as expected.")
            self._blobs[self._name(path)] = blob = bytes(data), time.time(), hex(next(self._versions))
        return blob[2]

    def write_part(self, path, number, data):
        with self._lock:
            self._parts.setdefault((id(self._blobs), self._name(path)), {})[number] = data

    def join_parts(self, path, count):
        with self._lock:
            parts = self._parts.pop((id(self._blobs), self._name(path)), {})
            if len(parts) < count:
                raise GoneError(f"{path} lacks a part.")
            MemoryStore.write(self, path, b"".join(parts[number] for number in range(count)), expect=ANYTHING)

    def copy(self, source, path, *, expect):
        with self._lock:
            if found := self._entry(source):
                MemoryStore.write(self, path, self._bytes(source, None), expect=expect)
        return bool(found)

    def begin_log(self, path):
        MemoryStore.write(self, path, b"", expect=ANYTHING)

    def append(self, path, line):
        with self._lock:
            before = self._bytes(path, None)
            MemoryStore.write(self, path, before + line, expect=ANYTHING)
        return len(before)

    def read_log(self, path, start):
        return self._bytes(path, None)[start:]

    def delete(self, path, *, version=None):
        with self._lock:
            if self._entry(path):
                self._bytes(path, version)
                del self._blobs[self._name(path)]
                self._parts.pop((id(self._blobs), self._name(path)), None)

    def _copy(self, entry, target, path):
        with self._lock:
            MemoryStore.write(target, path, self._bytes(entry.path, entry.version), expect=ABSENT)

    def prune(self, folder):
        pass

    def beside(self, folder):
        return MemoryStore(self._blobs, folder)


_GATED = {}


def behind(gate, store):
    """Put a store, which must be the worker's own, behind the worker's gate."""
    kind = type(store)
    if kind not in _GATED:
        local = "list folders stat read open write rename delete prune move append read_log"
        remote = "list stat _download write write_part join_parts copy delete _copy begin_log append"
        remote += " read_log" * (kind is MemoryStore)
        _GATED[kind] = with_gate(kind, local if kind is LocalStore else remote)
    store.__class__, store.gate = _GATED[kind], gate
    return store
