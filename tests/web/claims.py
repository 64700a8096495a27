"""Workers that stop while they hold files."""

import time

from msgspec.structs import replace

from ingest.table.ledger.records import ClaimRecord

TRANSFORM = """import pathlib, time

def hold(rows):
    if not (sign := pathlib.Path({sign!r})).exists():
        sign.touch()
        time.sleep(120)
    return rows
"""


class Gate:
    """A transform that holds up the first load, so that its worker can be killed."""

    def __init__(self, folder):
        self._sign, module = folder / "held", f"gate_{folder.name}"
        (folder / f"{module}.py").write_text(TRANSFORM.format(sign=str(self._sign)))
        self.settings = {"transform": f"{module}:hold"}

    def await_load(self):
        while not self._sign.exists():
            time.sleep(0.02)


def hold(bench, name):
    """Leave the claim of a worker that nothing is known of."""
    stream = bench.stream()
    stream.refresh()

    def claim(state):
        stream.fit.adopt(state)
        state.claims.put("gone", ClaimRecord(time.time() + 600, (stream.intake.key(state, name),), ("gone",)))

    stream.ledger.commit(claim)


def lapse_claims(bench):
    """As 45 seconds would."""
    stream = bench.stream()
    stream.refresh()

    def lapse(state):
        for owner, claim in list(state.claims.items()):
            state.claims.put(owner, replace(claim, until=0))

    stream.ledger.commit(lapse)
