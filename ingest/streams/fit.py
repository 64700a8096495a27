"""Whether a stream's config still fits what its table holds."""

from __future__ import annotations

from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from ingest.core.settings import SECRET_KEYS, StreamSettings
from ingest.errors import ConfigError
from ingest.schema.conflicts import changed_fields, declared_conflicts, hidden_fields, text_around
from ingest.schema.fields import FieldRules
from ingest.schema.hashing import key_mark
from ingest.schema.model import Schema
from ingest.schema.names import column_key, dotted_key, meaning
from ingest.storage import ANYTHING
from ingest.storage.digests import fingerprint
from ingest.table.ledger.records import Revision
from ingest.table.ledger.state import State
from ingest.table.table import Table
from ingest.table.templates import Templates
from ingest.table.upsert import rule as upsert_rule
from ingest.table.upsert.schemes import key_mark_of, tombstones_of

READER_VERSION = 2  # raise it when files that used to fail may now load


class Fit:
    def __init__(self, settings: StreamSettings, templates: Templates, table: Table) -> None:
        self._settings, self._templates, self._table = settings, templates, table
        self._name = settings.name

    @cached_property
    def layout(self) -> dict[str, str]:
        destination, is_parsed = self._settings.destination, self._settings.parse.format != "raw"
        return {
            "destination.format": destination.format if is_parsed else "raw",
            "destination.separator": destination.separator,
            "destination.quoting": destination.quoting,
            "destination.partition_by": destination.partition_by,
            "destination.date_column": dotted_key(destination.date_column or ""),
            "destination.folder": self._templates.folder,
            "destination.filename": self._templates.filename,
            "destination.lineage": str(destination.lineage),
            "destination.names": "snake_case" if destination.is_snake_case else "as_written",
            **upsert_rule.layout_of(self._settings),
        }

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """The keys of the columns that are dropped or hashed."""
        rules = self._settings.columns.items()
        return tuple(sorted({column_key(name) for name, rule in rules if rule.drop or rule.hash}))

    @cached_property
    def _hidden_fields(self) -> dict[str, str]:
        return hidden_fields(self._settings)

    def changed_fields(self, state: State) -> list[str]:
        """The dotted names that are hidden otherwise than when the stored rows loaded."""
        return changed_fields(state.facts.hidden_fields, self._hidden_fields)

    def changed_keys(self, state: State) -> list[str]:
        stored = {"destination.names": "as_written"} | state.facts.layout if state.facts.layout else {}
        changed = [key for key, value in stored.items() if self.layout.get(key) != value]
        changed = [key for key in changed if key not in upsert_rule.RULE_KEYS]
        changed += upsert_rule.changed_keys(stored, self.layout, state.known)
        if (key := "destination.date_column") in changed:
            before, now = stored[key], self._settings.destination.date_column or ""
            if before == column_key(now) or state.known.path(before) == state.known.path(now) != ():
                changed.remove(key)  # another spelling of the same column
        return changed

    def conversions(self, state: State) -> list[str]:
        """How the config has come to differ from the data in the lake."""
        changed = [f"`{key}`" for key in self.changed_keys(state)]
        changed += ["an unfinished conversion"] if state.facts.conversion else []
        changed += ["`destination.hash_key`, by which it knows expired keys"] * bool(self.foreign_tombstones(state))
        in_text = (name for name in self.changed_fields(state) if text_around(state.known, name))
        changed += [f"whether or how {name} is hidden, which may lie in stored JSON text" for name in in_text]
        return changed + declared_conflicts(state.known, self._settings)

    def require(self, state: State) -> None:
        self.require_here(state)
        self.require_erasures(state)
        if state.facts.conversion and state.outputs:
            raise ConfigError(f"Stream {self._name!r} is stopped until `ingest convert {self._name}` has finished.")
        if (changed := self.conversions(state)) and state.outputs:
            needs_sources = upsert_rule.needs_sources(state.facts.layout, self.layout, state.known)
            needs_sources += self.foreign_tombstones(state)
            stored = "" if needs_sources else f"from its stored rows with `ingest convert {self._name}`, or "
            raise ConfigError(
                f"Stream {self._name!r} is stopped, as it holds data and its config has changed: {'; '.join(changed)}. "
                f"Undo the change, or convert the table: {stored}"
                f"from the source files with `ingest run {self._name} --reload`."
            )

    def adopt(self, state: State, *, afresh: bool = False) -> None:
        """In a transaction: record the layout, and begin with no columns if the table is converted or empty."""
        self.require_here(state)
        if not afresh:
            self.require(state)
        facts, is_laid_out = state.facts, state.facts.layout and not self.changed_keys(state)
        if afresh or self.conversions(state):
            revision = max(state.revisions, default=0) + 1
            state.revisions.put(revision, Revision(Schema()))
            facts = replace(facts, revision=revision, epoch=facts.epoch + 1, conversion=None)
        if not is_laid_out:
            facts = replace(facts, laid_out=facts.epoch)
        if self.layout["destination.format"] == "delta":
            days = self._settings.destination.history_days
            facts = replace(facts, delta_id=facts.delta_id or _new_uuid(), history_days=days)
        concealed = tuple(key for key in self.hidden if key in facts.concealed or not facts.layout)
        facts = replace(facts, concealed=concealed, hidden_fields=self._hidden_fields)
        home = facts.home or self._table.store.identity
        state.facts = replace(facts, layout=self.layout, key=self._key_fingerprint, home=home)

    def require_here(self, state: State) -> None:
        if state.facts.moved_to:
            raise ConfigError(
                f"Stream {self._name!r} is stopped, as its table has moved to {state.facts.moved_to}. "
                "Change its `destination.url`."
            )

    def require_erasures(self, state: State) -> None:
        """Refuse a config under which erased rows would load again."""
        if not state.facts.erasures:
            return
        key = self._settings.destination.hash_key
        for erased in state.erased.values():
            if not key or erased.key != key_mark(key):
                raise ConfigError(
                    f"Stream {self._name!r} is stopped: it knows erased values only under the `destination.hash_key` "
                    "that they were erased with. Restore that."
                )
            if any(map(self.drops, erased.names)):
                raise ConfigError(
                    f"Stream {self._name!r} is stopped: it knows erased rows by {erased.names[0]!r}, which is now "
                    "dropped. Hash the column instead."
                )
            if any(map(self.only_orders, erased.names)):
                raise ConfigError(
                    f"Stream {self._name!r} is stopped: values were erased from {erased.names[0]!r}, so it cannot be "
                    "`destination.order_by`, which is kept of every erased row."
                )

    def is_key(self, name: str) -> bool:
        return meaning(name) in map(meaning, self._settings.primary_key)

    def only_orders(self, name: str) -> bool:
        """Whether this column is `destination.order_by`, and no part of the key."""
        order_by = self._settings.destination.order_by
        return bool(order_by and meaning(name) == meaning(order_by) and not self.is_key(name))

    def foreign_tombstones(self, state: State) -> list[str]:
        """The paths of those that were made under another `destination.hash_key`."""
        key = self._settings.destination.hash_key
        if state.facts.tombstone_key in (own := ("", key_mark(key) if key else "")):
            return []
        return [path for path, output in tombstones_of(state).items() if key_mark_of(output.partition) not in own]

    def drops(self, name: str) -> bool:
        """Whether the config drops this column or field, or an object that it lies in."""
        fields, parts = FieldRules(self._settings), name.split(".")
        dropped = (one for key, rule in self._settings.columns.items() if rule.drop for one in fields.spellings(key))
        form = meaning if self._settings.destination.is_snake_case else column_key
        return not {form(".".join(parts[:end])) for end in range(1, len(parts) + 1)}.isdisjoint(map(form, dropped))

    def require_key(self, state: State) -> None:
        if state.facts.layout and state.facts.key != self._key_fingerprint:
            raise self.wrong_key()

    def wrong_key(self) -> ConfigError:
        return ConfigError(
            f"Stream {self._name!r} is stopped: `destination.encryption_key` was added, removed or changed since its "
            "table began. Restore it, or give the stream a new `destination.url` to move to a new key."
        )

    @cached_property
    def _key_fingerprint(self) -> str | None:
        key = self._settings.destination.encryption_key
        return _one_way(key, 1) if key else None

    def prove_encryption(self) -> None:
        """Before the first row is stored, make sure that the account really withholds what has a customer key."""
        with self._table.ledger.view() as state:
            if self._settings.destination.encryption_key is None or state.facts.layout:
                return
        probe = f"{self._table.folder}/probe"
        self._table.store.write(probe, b"ingest", expect=ANYTHING)
        self._table.store.prove_encryption(probe)

    def context(self, state: State, *, with_schema: bool = False) -> str:
        """Changes whenever a file that failed on its content, or was empty, could fare better."""
        schema = msgspec.json.encode(state.known) if with_schema else ""
        return fingerprint(self._config_fingerprint, state.facts.retries, schema)

    @cached_property
    def _config_fingerprint(self) -> str:
        settings, source = msgspec.to_builtins(replace(self._settings, notify=())), self._settings.source
        openers = (source.archive_password, source.pgp_key, source.pgp_passphrase)
        for side in ("source", "destination"):
            settings[side] = {key: value for key, value in settings[side].items() if key not in SECRET_KEYS}
        return fingerprint(READER_VERSION, settings, *(secret and _one_way(secret, 100_000) for secret in openers))


def _new_uuid() -> str:
    import uuid

    return str(uuid.uuid4())


@lru_cache(maxsize=64)
def _one_way(secret: str, rounds: int) -> str:
    """Tells whether a secret has changed. A password takes many rounds, as it could be guessed."""
    import hashlib

    return hashlib.pbkdf2_hmac("sha256", secret.encode(), b"ingest", rounds).hex()[:16]
