"""The ways in which tombstones hash their keys. A scheme's name stands in the place of a partition, and is a folder.

- Open: under the table's id, for want of a `destination.hash_key`. Whoever has the lake can test a guess.
- Keyed: under that key, and the same whether or not the key's columns are hashed.
- Sealed: open hashes that an erasure has hashed again, under that key.
"""

from __future__ import annotations

from ingest.table.ledger.records import TOMBSTONES, Output
from ingest.table.ledger.state import State

OPEN = f"{TOMBSTONES}/open"
KEYED, SEALED = f"{TOMBSTONES}/keyed-", f"{TOMBSTONES}/sealed-"  # the key's mark follows


def scheme_under(hash_key: str | None) -> str:
    """For new tombstones."""
    from ingest.schema.hashing import key_mark

    return KEYED + key_mark(hash_key) if hash_key else OPEN


def key_mark_of(scheme: str) -> str:
    return scheme.partition("-")[2]


def tombstones_of(state: State) -> dict[str, Output]:
    return {path: state.outputs[path] for path in state.outputs.having(TOMBSTONES)}
