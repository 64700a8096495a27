"""What the source will hold once a file that was kept raw has taken its place there, and how it gets there."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import cast

from ingest.errors import ConflictError
from ingest.storage import ABSENT, ANYTHING, Entry, Source, Store
from ingest.storage.digests import digest_of
from ingest.streams.discovery import listing
from ingest.streams.discovery.deliveries import folder_of, joined_digest
from ingest.streams.discovery.readiness import why_waiting
from ingest.streams.discovery.relocating import locate
from ingest.streams.discovery.selection import Company, DeliveryPart, Found
from ingest.streams.stream import Stream
from ingest.table.ledger.records import File


class Substitution:
    """Of a single file, or of one part of a delivery, whose other parts come back if `after` has moved them."""

    def __init__(self, stream: Stream, name: str, file: File | None, holder: Store, entry: Entry) -> None:
        """`file` is the record of `name`, or of its delivery. `holder` has the new bytes."""
        self._stream, self._name, self._file, self._holder, self._entry = stream, name, file, holder, entry
        self._own_digest, self._whole = digest_of(holder, entry), stream.intake.whole_name(name)
        self._listed = next(iter(listing.look_up(stream, [name])), None)
        if self._listed and self._listed.company.spent:
            raise ConflictError(f"`after` has yet to take all of {self._whole} away. Process pending files first.")
        self.version = self._listed.entry.version if self._listed else None
        self._present = stream.source.stat(name)
        self.is_in_place = self._is_like(self._present)
        load = file.load if file else None
        self._members = {folder_of(self._whole) + one.name: one for one in load.members} if load else {}
        had_name = bool(load and not load.unloaded and (name == self._whole or name in self._members))
        self._is_recalled = had_name and not self._listed
        self.is_replacement = not self.is_in_place and bool(self._present or self._is_recalled)
        # Once a delivery has been taken away, what comes into its folder is the next one.
        self.corrects = load if load and (name == self._whole or self._is_recalled or not load.taken) else None
        self._others = self._other_parts()
        self.lost = sorted(self._members.keys() - {name, *self._others}) if self._is_recalled else []
        self.digest = self._own_digest if name == self._whole else self._joined_digest()

    def _is_like(self, entry: Entry | None) -> bool:
        if entry is None or entry.size != self._entry.size:
            return False
        return digest_of(self._stream.source, entry) == self._own_digest

    def _other_parts(self) -> dict[str, DeliveryPart]:
        found = self._listed
        if self._is_recalled and self._members and self.corrects:
            found = (locate(self._stream, self._whole, self.corrects) or (None, None))[1]
        return {part.name: part for part in (found.company.parts if found else ()) if part.name != self._name}

    def _joined_digest(self) -> str:
        file = self._file
        are_members = self._is_recalled or (file and (file.state, file.version) == ("loaded", self.version))
        digests = {
            name: self._members[name].digest if are_members else digest_of(part.store, part.entry)
            for name, part in self._others.items()
        }
        digests[self._name] = self._own_digest
        return joined_digest({part.name: digests[part.name] for part in self.found().company.parts})

    def found(self) -> Found:
        """As it will be listed, but with entries that say where the bytes are now."""
        stream, now = self._stream, time.time()
        if self.is_in_place and self._listed:
            return self._listed
        own = self._entry._replace(path=self._name, modified=now)
        if self._name == self._whole:
            [found] = listing.complete(stream, [own])
            return found._replace(entry=own._replace(path=self._entry.path))
        others = [Entry(x.name, x.entry.size, now, "") if self._is_recalled else x.entry for x in self._others.values()]
        listed = stream.source.list(folder_of(self._whole), recursive=False)
        markers = [entry for entry in listed if stream.matcher.is_marker(entry.path)]
        [found] = listing.gather(stream, [own, *others, *markers])
        holder = cast(Source, self._holder)  # it is only read
        parts = (self._others.get(x.name) or x._replace(entry=self._entry, store=holder) for x in found.company.parts)
        return found._replace(company=found.company._replace(parts=tuple(parts)))

    def why_it_waits(self) -> str | None:
        found = self.found()
        return None if self._markers(found.company) else why_waiting(self._file, found.entry.version, found.company)

    def _markers(self, company: Company) -> list[str]:
        """Those to write again, as whoever corrects a file vouches for it. One that others wait for is left alone."""
        names, file = self._stream.matcher.markers, self._file
        if not (names and file and file.version) or (names.is_shared and self._name == self._whole):
            return []
        if self._is_recalled:
            return list(dict.fromkeys(names.of(name)[0] for name in (self._name, *self._others)))
        return [marker.path for marker in company.markers if marker.path in names.of(self._name)]

    def carry_out(self) -> None:
        source, markers = self._stream.source, self._markers(self.found().company)
        with ExitStack() as undo:  # some of the parts would pass for a delivery of their own
            for name, part in self._others.items() if self._is_recalled else ():
                with part.store.open(part.entry) as data:
                    undo.callback(source.delete, name, version=source.write(name, data, expect=ABSENT))
            if not self.is_in_place:
                self._overwrite()
            undo.pop_all()
        for path in markers:
            source.write(path, source.read(path) if source.stat(path) else b"", expect=ANYTHING)

    def _overwrite(self) -> None:
        source = self._stream.source
        with self._holder.open(self._entry) as data:
            try:
                source.write(self._name, data, expect=self._present.version if self._present else ABSENT)
            except ConflictError:
                if not self._is_like(source.stat(self._name)):
                    raise ConflictError(f"{self._name} has just changed. Reload the page.") from None
