"""The ledger's stored format. A released field keeps its name and meaning; anything else needs a new format."""

import datetime as dt
from typing import Any, Literal

from msgspec import Struct

from ingest.formats import Form
from ingest.schema.accounts import Part, SetAside
from ingest.schema.model import Schema
from ingest.table.delta.actions import Metadata, Requirements

NewsKind = Literal["error", "failed", "late", "columns", "recovered"]
REJECTS, SKIPPED = SET_ASIDE = "rejects", "skipped"  # stand in the place of a partition, and name folders
ERASURE_KEY = "erasure"  # claimed by `ingest erase`, so that runs leave its work to it

SUPERSEDED, DELETIONS = "superseded", "deletions"  # an upsert table's reserves, and their folders
TOMBSTONES = "tombstones"  # another, for what is left of its expired and erased rows


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class Extent(Struct, frozen=True, array_like=True, gc=False):
    path: str
    start: int
    length: int


class LoadedPart(Struct, frozen=True, array_like=True, gc=False):
    """One file of a delivery."""

    name: str  # in its folder
    size: int
    digest: str


class Unfinished(Record, frozen=True):
    """What has been read of a delivery that has not loaded yet."""

    stream: str
    context: str  # the version and the config for which it holds
    owners: tuple[str, ...] = ()  # of the staging that must be kept
    receipts: tuple[tuple[Extent, ...], ...] = ()


class Load(Record, frozen=True):
    """One version of one source file, as it went into the lake."""

    id: str
    digest: str  # of the source's bytes
    size: int
    modified: float
    started: float
    run: str
    delivery: int = 0  # counts the unrelated files that have come under this name
    date: dt.datetime | None = None  # from the name
    family: str | None = None  # the name less its date
    labels: dict[str, str] = {}
    days: dict[str, int] = {}  # for each month with rows, a bit for each day: bit 0 is the 1st
    rows_written: int = 0
    rows_rejected: int = 0
    rows_skipped: int = 0
    parts: tuple[Part, ...] = ()
    members: tuple[LoadedPart, ...] = ()  # if it is a delivery
    skipped: tuple[SetAside, ...] = ()  # only from format 1; since then they have a file
    notices: tuple[str, ...] = ()
    taken: bool = False  # `after` has moved or deleted its source, or is about to
    takers: int = 0  # workers that set out to take it, less those that failed to
    moved_to: tuple[str, str] | None = None  # the folder, and the name that was tried first
    redo: bool = False  # it is to be read again
    unloaded: bool = False
    expired: bool = False  # retention has taken all its rows, and its details
    accepted: bool = False  # no guard or check applies to it
    copy_of: str | None = None  # the name of the file that brought the same bytes, so that this one has no rows
    replaced: tuple[tuple[str, int], ...] = ()  # the files whose rows it replaced, and how many of each
    replaced_by: tuple[str, ...] = ()  # the last few files that replaced rows of its own
    rows_lost: int = 0  # to those and earlier ones
    rows_ousted: int = 0  # of other loads, when it was merged into an upsert table
    recipe: str = ""  # a fingerprint of `transform` and `columns.` as it was read
    columns: str | None = None  # in hex, a bit for each of `Facts.columns` that it brought

    @property
    def short_id(self) -> str:
        return self.id[:8]

    @property
    def rows_kept(self) -> int:
        """Those that the table still has."""
        return 0 if self.unloaded else self.rows_written - self.rows_lost


class File(Record, frozen=True):
    """A source location: how its last version fared, and every load that still counts, oldest first."""

    name: str
    state: Literal["pending", "loaded", "skipped", "failed"] = "pending"
    version: str = ""
    modified: float = 0
    at: float = 0
    run: str = ""
    loads: tuple[Load, ...] = ()
    current: str | None = None  # the load of the last version that loaded
    error: str | None = None
    loggable_error: str | None = None
    context: str | None = None  # a skip or failure stands for as long as this does
    deaths: int = 0  # workers of the function app that stopped while they held it
    overrides: dict[str, object] = {}  # `parse.` keys for this file alone
    accepted: str | None = None  # a version that is to load whatever guards and checks say
    correction: tuple[str, str] | None = None  # the digest of bytes that replace this load, whatever the mode
    original: str | None = None  # the name less its copy mark, if it has one
    came: dict[str, int] = {}  # under an undated name, the days of its earlier versions, packed as `Load.days` are
    told: str | None = None  # a fingerprint of the failure that was announced, until it loads
    marker: str = ""  # a stamp of the marker with which the last version came
    spent: tuple[str, ...] = ()  # stamps of the delivery's parts that `after` has set out to take
    unfinished: Unfinished | None = None
    kept: int = 0  # only in the log: this many loads of the previous record come before `loads`

    @property
    def load(self) -> Load | None:
        return next((load for load in reversed(self.loads) if load.id == self.current), None)

    def corrected_by(self, digest: str) -> Load | None:
        """The load that someone has asked these bytes to replace."""
        return self.load if self.correction == (digest, self.current) else None


class KeyBound(Struct, frozen=True, array_like=True, gc=False):
    """Of one key column: as a whole number, or as the start of a text."""

    type: str
    least: Any
    greatest: Any


KeyBounds = tuple[KeyBound, ...]  # empty if they are not known


class Output(Record, frozen=True):
    """A file that the lake should hold."""

    digest: str
    size: int
    partition: str
    shares: tuple[tuple[str | None, int], ...]  # whose rows it holds, in order; None for rows awaiting removal
    form: Form | None = None  # None for rows that were set aside, tombstones and raw copies
    revision: int = 0
    epoch: int = 0
    lineage: bool = True
    reserve: str = ""  # `SUPERSEDED`, `DELETIONS` or `TOMBSTONES`, which an upsert table keeps out of readers' sight
    is_unmerged: bool = False
    is_held_back: bool = False  # it is unmerged, and the table is whole without it
    key_bounds: KeyBounds = ()
    greatest_order: str | None = None  # among its tombstones, if that is known

    @property
    def is_in_table(self) -> bool:
        return self.form is not None and not self.reserve

    @property
    def rows(self) -> int:
        return sum(rows for load, rows in self.shares if load)

    @property
    def is_delta(self) -> bool:
        return self.form is not None and self.form.is_delta

    def rows_of(self, load_id: str) -> int:
        return sum(rows for load, rows in self.shares if load == load_id)


class DeltaFile(Record, frozen=True):
    """A data file that the Delta log has yet to add or remove, or that is kept for history. Other outputs need none."""

    output: Output | None = None  # as it was written, from when any of its rows leave
    is_logged: bool = False  # whether the last version that the ledger knows has it
    is_pending: bool = True
    is_rearranged: bool = False  # compaction brought it or took it away
    statistics: str | None = None  # until they are published
    beaten: dict[str, int] = {}  # loads whose rows in it lost to another file's, with their rows in the partition
    left_in: int | None = None  # the first version without it


class DeltaState(Record, frozen=True):
    """What the ledger knows of the table's Delta log."""

    version: int = -1
    oldest: int = 0  # the first version that is kept
    sequence: int = 0  # of the ledger, as that version has it
    earlier_sequences: int = 0  # those of the ledgers that this one was copied from
    metadata: Metadata | None = None
    protocol: Requirements | None = None
    files_added: int = 0  # by loads, in all versions
    is_abandoned: bool = False  # the table has become a plain folder, and its log is being deleted


class Maintained(Record, frozen=True):
    """When the table's last whole maintenance began."""

    at: float = 0
    files_added: int = 0  # as `DeltaState` had it then
    outputs: int = 0


class Intent(Record, frozen=True):
    """A committed change to one path of the lake that storage may not show yet."""

    digest: str | None = None  # None to delete
    staged: tuple[Extent, ...] = ()
    owned: bool = False  # an output was published there, so whatever is there may go
    replaces: tuple[str, ...] = ()  # digests of ours that may be there


class ClaimRecord(Record, frozen=True):
    """The files that a worker has claimed, and the staging folders that it answers for."""

    until: float  # by the lake's clock
    keys: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    unattended: bool = False
    has_placed: bool = False  # it has committed Delta outputs, which leave no intent


class Stray(Record, frozen=True):
    """What a worker that was given up for dead could still publish, if it is only stalled."""

    digests: tuple[str, ...]
    until: float


class Revision(Record, frozen=True):
    """One shape of the table's columns, and the file that brought it."""

    schema: Schema
    file: str = ""
    at: float = 0
    changes: tuple[str, ...] = ()


class Run(Record, frozen=True):
    trigger: str
    started: float
    updated: float
    loaded: int = 0
    failed: int = 0
    skipped: int = 0
    rows: int = 0
    batches: int = 0  # queue messages in all
    done: tuple[int, ...] = ()
    error: str | None = None
    unloaded: int = 0
    failures: dict[str, str] = {}  # the first files that failed, and why, without cell values
    unloaded_names: tuple[str, ...] = ()  # the first ones
    notices: tuple[str, ...] = ()
    left: int = 0  # files that a run outside the function app has yet to get to
    worker: str = ""  # the process of such a run, until it ends
    claim: str = ""  # its latest


class RunUpdate(Run, frozen=True):
    """Its counts and `done` add to the run's, so the workers of one run never conflict over it."""

    batches: int | None = None  # type: ignore[assignment]
    left: int | None = None  # type: ignore[assignment]
    worker: str | None = None  # type: ignore[assignment]
    recovered: tuple[str, ...] = ()  # files that had failed in this run, and then did not


class News(Record, frozen=True):
    """What one transaction has to tell, of one kind and cause, until it is put into a message."""

    stream: str
    kind: NewsKind
    cause: str  # equal for news that are alike
    text: str
    at: float
    run: str = ""
    names: tuple[str, ...] = ()  # the first few files or accounts
    count: int = 0  # of them all


class Notification(Record, frozen=True):
    kind: NewsKind
    title: str
    body: str
    reached: tuple[int, ...] = ()  # places in `notify`, as its URLs are secrets


class Outbox(Record, frozen=True):
    """A stream's notifications that have yet to reach every URL. No load reads it."""

    messages: tuple[Notification, ...] = ()
    recent: dict[str, float] = {}  # when each cause was last in a message
    holder: str = ""  # the worker that is sending
    held_until: float = 0
    problem: str | None = None  # of the last attempt
    pause: float = 0
    retry_at: float = 0


class Watchlist(Record, frozen=True):
    """What has been announced of a stream's errors and late deliveries."""

    errors: tuple[str, ...] = ()  # the causes of those that last
    since: str = ""  # the first period that is announced if late
    late: dict[str, str] = {}  # for each account, the last one that was
    silent: tuple[str, ...] = ()  # the accounts that have not recovered


class Erased(Record, frozen=True):
    """Values that no load may bring again."""

    names: tuple[str, ...]  # each that the column or field has been known by
    key: str  # `hashing.key_mark` of the key that the marks were made under
    marks: tuple[str, ...]
    lengths: tuple[int, ...]  # of the values, by which they are looked for in text


class Erasure(Record, frozen=True):
    """How far the values of one `Erased` have been taken out of what was stored."""

    asked: str = ""  # tells one time that it was asked for from the next
    is_pending: bool = False
    reached: str = ""  # the outputs of the loads up to this id are clean
    loads: tuple[str, ...] = ()  # that had such rows


class Conversion(Record, frozen=True):
    """The revisions between which the outputs of earlier epochs are being converted."""

    source: int
    target: int
    was_snake_case: bool = False


class Facts(Record, frozen=True):
    layout: dict[str, str] = {}  # the keys that cannot change without a reload
    key: str | None = None  # a fingerprint of the customer key
    home: str = ""  # where the lake was when the table began
    moved_to: str | None = None  # the lake that it is being copied to, from when on it takes no load
    revision: int = 0
    epoch: int = 0  # counts the reloads that began the table afresh
    laid_out: int = 0  # the epoch in which `layout` last changed
    retries: int = 0  # counts the events after which failed files deserve another try
    rules: dict[str, dict[str, object]] = {}  # for each stream, the keys by which its rows were placed
    recipes: dict[str, tuple[str, ...]] = {}  # for each stream, those that its loads may have
    former_sources: tuple[str, ...] = ()  # folders whose files have turned up in another
    columns: tuple[str, ...] = ()  # the key of each column that a load has brought; they keep their places
    to_forget: str = ""  # set until what was removed from the state is gone from storage too
    delta_id: str = ""  # the Delta table's, by which its own commits are known
    history_days: int = 0
    conversion: Conversion | None = None  # no file loads while there is one
    concealed: tuple[str, ...] = ()  # the keys of dropped and hashed columns whose clear values are stored nowhere
    hidden_fields: dict[str, str] = {}  # as `conflicts.hidden_fields` gave them, since JSON text has no schema to tell
    erasures: int = 0  # counts them, so that a file which was read before one is read again
    tombstone_key: str = ""  # `hashing.key_mark` of the key that tombstones were last made under
    kept_from: str = ""  # the day before which retention last took everything out
    has_deliveries: bool = False  # folders have loaded as one, or begun to

    @property
    def is_delta(self) -> bool:
        return self.layout.get("destination.format") == "delta"


class Change(Struct, omit_defaults=True):
    """What one transaction does. None removes a record."""

    facts: dict[str, Facts | None] = {}
    files: dict[str, File | None] = {}
    outputs: dict[str, Output | None] = {}
    delta: dict[str, DeltaState | None] = {}
    delta_files: dict[str, DeltaFile | None] = {}
    maintained: dict[str, Maintained | None] = {}
    claims: dict[str, ClaimRecord | None] = {}
    intents: dict[str, Intent | None] = {}
    strays: dict[str, Stray | None] = {}
    revisions: dict[int, Revision | None] = {}
    deliveries: dict[str, bool | None] = {}
    news: dict[str, News | None] = {}
    outboxes: dict[str, Outbox | None] = {}
    watchlists: dict[str, Watchlist | None] = {}
    erased: dict[str, Erased | None] = {}
    erasures: dict[str, Erasure | None] = {}
    runs: list[tuple[str, RunUpdate]] = []
