"""Seeded source files, made once and kept in a cache folder together with their checksums."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import polars as pl

from benchmarks.checksums import Expected
from benchmarks.saving import FORMS, write_csv

REVISION = 1  # raise it when the data changes, so that caches are made again
Columns = dict[str, object]


def _labels(random: np.random.Generator, template: str, distinct: int, rows: int) -> pl.Series:
    return pl.Series([template.format(index) for index in range(distinct)]).gather(random.integers(0, distinct, rows))


def _campaigns(random: np.random.Generator, days: np.ndarray) -> Columns:
    rows = len(days)
    return {
        "account": _labels(random, "Account name {:05}", 50, rows),
        "campaign": _labels(random, "Frühjahr campaign for brand {:05}", 2000, rows),
        "keyword": _labels(random, "running shoes women {:05}", 50_000, rows),
        "country": random.choice(["DE", "US", "FR", "GB"], rows),
        "device": random.choice(["mobile", "desktop", "tablet"], rows),
        "impressions": random.integers(0, 100_000, rows),
        "clicks": random.integers(0, 1000, rows),
        "cost": random.integers(0, 300_000, rows) / 100,
        "rate": random.integers(1000, 1_000_000, rows) / 1_000_000,
        "seen": days.astype("datetime64[us]") + random.integers(0, 86_400, rows).astype("timedelta64[s]"),
    }


def _narrow(random: np.random.Generator, days: np.ndarray) -> Columns:
    return {"cost": random.integers(0, 100_000, len(days)) / 100}


def _wide(random: np.random.Generator, days: np.ndarray, columns: int = 500) -> Columns:
    kinds = [
        lambda: random.integers(0, 10_000, len(days)),
        lambda: random.integers(0, 10_000, len(days)) / 100,
        lambda: _labels(random, "tag {}", 20, len(days)),
    ]
    return {f"field_{index}": kinds[index % 3]() for index in range(columns - 2)}


def _quoted(random: np.random.Generator, days: np.ndarray) -> Columns:
    return {
        "name": _labels(random, "Miller, Anne {}", 5000, len(days)),
        "product": _labels(random, '27" monitor, model "{}"', 300, len(days)),
        "address": _labels(random, "{} High Street,\nLeeds", 50_000, len(days)),
        "comment": _labels(random, 'Said "fine, thanks",\nthen left, ticket {}', 50_000, len(days)),
        "stars": random.integers(1, 6, len(days)),
    }


def _floats(random: np.random.Generator, days: np.ndarray) -> Columns:
    return {f"field_{index}": random.random(len(days)) for index in range(1000)}


def _long_texts_last(random: np.random.Generator, days: np.ndarray) -> Columns:
    repeats = np.where(days == days.max(), 3000, 1)
    return {"text": [f"{index:08} " * count for index, count in enumerate(repeats)]}


def _huge_rows(random: np.random.Generator, days: np.ndarray) -> Columns:
    return {"text": [random.bytes(30 << 20).hex() for _ in days]}


def _texts(random: np.random.Generator, days: np.ndarray, columns: int, distinct: int) -> Columns:
    numbers = pl.DataFrame(random.integers(0, distinct, (len(days), columns)))
    return numbers.select(pl.format("Order {}", name).alias(name) for name in numbers.columns).to_dict()


SHAPES: dict[str, Callable[[np.random.Generator, np.ndarray], Columns]] = {
    "campaigns": _campaigns,
    "narrow": _narrow,
    "wide": _wide,
    "wider": partial(_wide, columns=2000),
    "quoted": _quoted,
    "floats": _floats,
    "long-texts-last": _long_texts_last,
    "huge-rows": _huge_rows,
    "repeated-texts": partial(_texts, columns=31, distinct=50_000),
    "distinct-texts": partial(_texts, columns=17, distinct=10**15),
    "bare": lambda random, days: {},
}
_FIRST_ID = 10**9


@dataclass(frozen=True)
class Dataset:
    """The defaults make a CSV of about 30 MB."""

    shape: str = "campaigns"
    saved_as: str = "csv"  # one of FORMS
    rows: int = 190_000
    days: int = 30
    shuffled: bool = False
    files: int = 1

    def prepare(self, cache: Path) -> tuple[Path, Expected]:
        """The folder that holds the files, and what a right output holds."""
        return self._cached(cache, (), self._save, self._frames())

    def prepare_changes(self, cache: Path, keys: str) -> tuple[Path, Expected]:
        """The same for a later file that changes one row in a thousand, among the "recent" ones or "scattered"."""
        age = _FIRST_ID + self.rows - 1 - pl.col("id")
        chosen = (age < self.rows / 100) & (age % 10 == 0) if keys == "recent" else age % 1000 == 0
        change = pl.when(chosen).then(-1).otherwise("clicks").alias("clicks")

        def save(folder: Path) -> None:
            with (folder / "later.csv").open("wb") as file:
                write_csv((frame.with_columns(change).filter(chosen) for frame in self._frames()), file)

        return self._cached(cache, (keys,), save, (frame.with_columns(change) for frame in self._frames()))

    def _cached(
        self, cache: Path, variant: tuple[str, ...], save: Callable[[Path], None], rows: Iterator[pl.DataFrame]
    ) -> tuple[Path, Expected]:
        folder = cache / "-".join(map(str, (*astuple(self), *variant, REVISION)))
        record = folder / f"expected-{duckdb.__version__}.json"  # the checksums use DuckDB's hash
        if not record.exists():
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "files").mkdir(parents=True)
            save(folder / "files")
            record.write_bytes(msgspec.json.encode(Expected.of(rows)))
        return folder / "files", msgspec.json.decode(record.read_bytes(), type=Expected)

    def _frames(self) -> Iterator[pl.DataFrame]:
        step = 20_000 if self.shape in ("wide", "wider", "floats") else 400_000
        for start in range(0, self.rows, step):
            random = np.random.default_rng(start)
            ids = np.arange(start, min(start + step, self.rows))
            offsets = random.integers(0, self.days, len(ids)) if self.shuffled else ids * self.days // self.rows
            days = np.datetime64("2018-03-01") + offsets.astype("timedelta64[D]")
            yield pl.DataFrame({"day": days, "id": ids + _FIRST_ID, **SHAPES[self.shape](random, days)})

    def _save(self, folder: Path) -> None:
        if self.files == 1:
            FORMS[self.saved_as](self._frames(), folder)
            return
        for index, frame in enumerate(pl.concat(self._frames()).iter_slices(self.rows // self.files)):
            with (folder / f"part_{index:05}.csv").open("wb") as file:
                write_csv([frame], file)
