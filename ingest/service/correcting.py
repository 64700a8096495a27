"""Loads one file by hand, in two steps: a review of what would change, and then that change."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ingest.errors import ConflictError, ContentError, NotFoundError
from ingest.service.files import find_file, record_of
from ingest.service.opening import require_taken
from ingest.service.substituting import Substitution
from ingest.storage import Entry, Store
from ingest.storage.digests import digest_of, fingerprint
from ingest.streams import uploading
from ingest.streams.changing import reloading
from ingest.streams.discovery import listing
from ingest.streams.discovery.readiness import why_waiting
from ingest.streams.discovery.relocating import locate
from ingest.streams.discovery.selection import Found
from ingest.streams.loading.planning import Job
from ingest.streams.loading.rehearsing import Rehearsal, rehearse
from ingest.streams.stream import Stream
from ingest.table.ledger.records import File
from ingest.table.ledger.state import State


class Candidate(NamedTuple):
    name: str  # in the source
    raw: str | None = None  # the file kept raw that is to have this name; None for the one that has it
    options: Mapping[str, object] | None = None  # None keeps those that were saved for the name


class Review(Struct):
    is_replacement: bool  # another file has, or had, this name
    basis: str  # changes whenever either file does, or the loads of this name
    change: Rehearsal


def review(stream: Stream, candidate: Candidate) -> Review:
    return _Correction(stream, candidate).review()


def apply(stream: Stream, candidate: Candidate, *, overwrite: bool, accept: bool, basis: str | None) -> None:
    """Make it pending. If it would fail, or differs from the review with this `basis`, nothing is changed."""
    correction = _Correction(stream, candidate)
    if basis not in (None, correction.basis):
        raise ConflictError(f"{candidate.name} has changed since you saw it. Reload the page.")
    if correction.is_replacement and not overwrite:
        raise ConflictError(f"The stream has another file named {candidate.name}. Ask to replace it.")
    change = correction.review().change
    if change.problem and not (accept and change.can_accept):
        raise ContentError(f"Nothing was changed, as it would fail. {change.problem.removesuffix('.')}")
    correction.carry_out(accept=accept)


class _Correction:
    def __init__(self, stream: Stream, candidate: Candidate) -> None:
        self._stream, (self._name, self._raw, self._options) = stream, candidate
        require_taken([stream], [self._name])
        if self._options is not None:
            reloading.check_overrides(stream, self._options)
        stream.refresh_for_loading()
        self._holder, entry = find_file(stream, self._raw or self._name, raw=self._raw is not None)
        self._whole = stream.intake.whole_name(self._name)
        self._file = file = record_of(stream, self._whole)
        load = file.load if file else None
        self._new = new = Substitution(stream, self._name, file, self._holder, entry) if self._raw else None
        self._is_reread = new is None or bool(load and load.digest == new.digest)
        self.is_replacement = bool(new and new.is_replacement)
        self._stored = self._find_stored() if self._is_reread and not (new and new.version) else None
        version = self._stored[1].entry.version if self._stored else new and new.version
        self.basis = fingerprint(entry.version, version, load and load.id)

    def _find_stored(self) -> tuple[Store, Found] | None:
        """In the source, or where `after` has moved it."""
        stream, load = self._stream, self._file and self._file.load
        listed = ((stream.source, found) for found in listing.look_up(stream, [self._name]) if not found.is_remnant)
        return next(listed, None) or (locate(stream, self._whole, load) if load else None)

    def review(self) -> Review:
        stream, new = self._stream, self._new
        if self._stored:
            holder, found = self._stored
            waits = why_waiting(self._file, found.entry.version, found.company)
        elif new:
            holder, found, waits = stream.source if new.is_in_place else self._holder, new.found(), new.why_it_waits()
        else:
            raise NotFoundError(f"Stream {stream.name!r} has no file {self._name}.")
        with stream.ledger.view() as state:
            key = stream.intake.key(state, self._whole)
        job = Job(key, self._whole, found.entry, found.match, stream.source, company=found.company)
        change = rehearse(stream, job, holder, self._prepare)
        if waits:
            change.notices.append(f"It will not load yet. {waits}")
        if new and new.lost and not change.problem:
            change.can_accept, change.problem = (
                True,
                f"The delivery's other parts, such as {new.lost[0]}, are no longer there, so this one would stand for "
                "it all. To keep their rows, unload the delivery and upload all of its parts again.",
            )
        return Review(self.is_replacement, self.basis, change)

    def _prepare(self, state: State) -> None:
        if self._is_reread or not self._new:
            return reloading.make_pending(self._stream, state, [self._whole], self._options)
        self._stream.fit.adopt(state)
        file = state.files.get(key := self._stream.intake.key(state, self._whole)) or File(self._whole)
        overrides = file.overrides if self._options is None else dict(self._options)
        correction = (self._new.digest, self._new.corrects.id) if self._new.corrects else None
        return state.files.put(key, replace(file, overrides=overrides, correction=correction, context=None, deaths=0))

    def carry_out(self, *, accept: bool) -> None:
        stream = self._stream
        stream.fit.prove_encryption()
        stream.ledger.commit(self._prepare)  # first, as the file's arrival may start a load
        if self._new and not self._stored:
            self._new.carry_out()
        if accept:
            reloading.accept_files(stream, [self._whole], listing.look_up(stream, [self._name]))
        if self._raw and self._raw.startswith(uploading.FOR_REVIEW):
            stream.table.store.delete(uploading.raw_path(stream, self._raw))


def remove(stream: Stream, name: str, *, raw: bool = False) -> None:
    """Delete a file that was kept raw, or one in the source whose rows the table does not hold."""
    store, path = (stream.table.store, uploading.raw_path(stream, name)) if raw else (stream.source, name)
    if not raw:
        require_taken([stream], [name])
    if (entry := store.stat(path)) is None:
        raise NotFoundError(f"Stream {stream.name!r} has no file {name}.")
    for other in () if raw else stream.config.streams.values():
        if other.source.url == stream.settings.source.url:
            _require_unused(stream.sibling(other.name), entry)
    store.delete(path, version=entry.version)


def _require_unused(stream: Stream, entry: Entry) -> None:
    stream.refresh()
    whole = stream.intake.whole_name(entry.path)
    with stream.ledger.view() as state:
        file = state.files.get(key := stream.intake.key(state, whole))
        if state.is_claimed(key):
            raise ConflictError(f"{entry.path} is being loaded. Try again once that has ended.")
    if file and file.load and not file.load.unloaded and not file.load.copy_of:
        is_its_load = file.load.size == entry.size and file.load.digest == digest_of(stream.source, entry)
        if is_its_load or any(member.name == entry.path.rpartition("/")[2] for member in file.load.members):
            raise ConflictError(f"Stream {stream.name!r} has loaded {entry.path}. Unload it first.")
