"""Makes a load's drafts outputs of the table, in such a way that readers of the folder are never misled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from ingest.streams.loading.attempts import Staged
from ingest.streams.stream import Stream
from ingest.table.edit import Edit
from ingest.table.ledger.records import REJECTS, TOMBSTONES, Load, Output
from ingest.table.staging import Draft
from ingest.table.templates import Origin, split_extensions


def paths_of(stream: Stream, origin: Origin, partitions: Collection[str], raw_extension: str = "") -> dict[str, str]:
    """What the templates call each partition's output. Raises `ContentError` for a name that cannot be."""
    extension = stream.form.extension if stream.form else raw_extension
    stems = {partition: stream.templates.path(origin, partition) for partition in partitions}
    uses = Counter(stems.values())  # a template need not tell partitions apart
    return {at: f"{stem}-{at}{extension}" if uses[stem] > 1 else stem + extension for at, stem in stems.items()}


class Outputs:
    """For one transaction."""

    def __init__(self, stream: Stream, edit: Edit) -> None:
        self._stream, self._edit, self._state = stream, edit, edit.state
        self._leaving: dict[str, dict[str, None]] = {}  # by partition, the paths from which rows were just replaced

    def evict(self, loads: Iterable[Load], shares: Iterable[tuple[str, str]] = ()) -> None:
        """Take out all rows of these loads, and these loads' rows in these paths, to make room for `put`."""
        for load in loads:
            for path in self._state.outputs.having("load", load.id):
                self._note_leaving(path)
            self._edit.evict_load(load.id)
        beaten = [(path, load_id, self._state.outputs[path]) for path, load_id in shares]
        rows: Counter[tuple[str, str]] = Counter()
        for _, load_id, output in beaten:
            rows[load_id, output.partition] += output.rows_of(load_id)
        for path, load_id, output in beaten:
            self._note_leaving(path)
            if output.is_delta:
                self._edit.note_beaten(path, load_id, rows[load_id, output.partition])
            self._edit.evict(path, load_id)

    def put(
        self,
        paths: Mapping[str, str],
        short_id: str,
        staged: Mapping[str, Staged],
        shares: Mapping[str, Sequence[tuple[str, int]]],
        revision: int,
    ) -> dict[str, list[str]]:
        """Enter outputs for each partition of `paths`, and say where they went. Other `shares` have been beaten."""
        self._edit.evict_shared()
        form, lineage, placed = self._stream.form, self._stream.settings.destination.lineage, dict[str, list[str]]()
        for partition, owners in shares.items():
            draft, details = staged[partition].draft, (form, revision, self._state.facts.epoch, lineage)
            output = Output(draft.digest, draft.size, partition, tuple(owners), *details)
            if (wanted := paths.get(partition)) and staged[partition].pieces:
                for piece, rows, _ in staged[partition].pieces:
                    own = replace(output, digest=piece.digest, size=piece.size, shares=((owners[0][0], rows),))
                    path = self._taken_over(partition, wanted) or self._free(wanted, short_id)
                    placed.setdefault(partition, []).extend(self._edit.add(path, own, piece))
            elif wanted:
                path = self._taken_over(partition, wanted) or self._free(wanted, short_id)
                placed[partition] = self._edit.add(path, output, draft)
            elif output.is_delta:
                self._edit.add_beaten(output, draft)
        self._leaving = {}
        return placed

    def put_set_aside(self, load: Load, kind: str, draft: Draft) -> None:
        rows = load.rows_rejected if kind == REJECTS else load.rows_skipped
        output = Output(draft.digest, draft.size, kind, ((load.id, rows),))
        extension = "parquet" if kind.startswith(TOMBSTONES) else "jsonl"
        self._edit.put(f"{self._stream.table.folder}/{kind}/{load.id}.{extension}", output, draft.extents)

    def _note_leaving(self, path: str) -> None:
        output = self._state.outputs[path]
        if output.epoch >= self._state.facts.laid_out:
            self._leaving.setdefault(output.partition, {})[path] = None

    def _taken_over(self, partition: str, wanted: str) -> str | None:
        """The path of an output that this one replaces. One write then swaps them, and nobody sees a day twice."""

        def place_of(path: str) -> tuple[str, str]:
            return path.rpartition("/")[0], "" if self._stream.form else split_extensions(path)[1]

        leaving = self._leaving.get(partition, ())
        free = [path for path in leaving if path not in self._state.outputs and place_of(path) == place_of(wanted)]
        return wanted if wanted in free else min(free, default=None)

    def _free(self, path: str, short_id: str) -> str:
        if path in self._stream.foreign_outputs:
            stem, extensions = split_extensions(path)
            path = f"{stem}-{short_id}{extensions}"
        return self._edit.free_path(path, short_id)
