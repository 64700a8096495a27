"""What a process knows of a table, and lends to its merges, since the lake must not hold it."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec import Struct, field

if TYPE_CHECKING:
    import pyarrow as pa

    from ingest.table.ledger.ledger import Ledger
    from ingest.table.table import Table

MOST_KEY_BYTES = 16 << 20


class Lent(Struct):
    hash_keys: set[str] = field(default_factory=set)
    # By the digest of a file of tombstones that awaits its merge: their keys, under the types of those.
    clear_keys: dict[str, tuple[list[str], pa.Table]] = field(default_factory=dict)

    @property
    def room(self) -> int:
        """For more of `clear_keys`, in bytes."""
        return MOST_KEY_BYTES - sum(keys.nbytes for _, keys in list(self.clear_keys.values()))


_LENT: WeakKeyDictionary[Ledger, Lent] = WeakKeyDictionary()


def lent_to(table: Table) -> Lent:
    return _LENT.setdefault(table.ledger, Lent())
