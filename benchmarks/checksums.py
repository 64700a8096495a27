"""Holds each tool's output against the generated rows: their number, each column's values, types and partitions."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import duckdb
import polars as pl
from msgspec import Struct

_FAMILIES = {"INT": "number", "DOUBLE": "number", "DECIMAL": "number", "DATE": "time", "TIMESTAMP": "time"}


class Expected(Struct):
    types: dict[str, str]
    sums: list[int]  # the row count, then a sum of hashes for each column, so that the order of rows does not matter

    @classmethod
    def of(cls, frames: Iterable[pl.DataFrame]) -> Expected:
        parts = []
        with _connect() as connection:
            for frame in frames:
                rows = connection.from_arrow(frame.to_arrow())
                types = _types(rows)
                parts.append(_sums(rows, types))
        return cls(types, [sum(column) for column in zip(*parts, strict=True)])

    def fault(self, files: list[Path], output: str, by_day: bool) -> str | None:
        """What is wrong with these outputs, if anything."""
        if not files:
            return "no output"
        with _connect() as connection:
            try:
                rows = self._read(connection, list(map(str, files)), output)
                count, *sums = _sums(rows, self.types)
                misplaced = by_day and rows.filter("partition_day::date is distinct from day::date").limit(1).fetchall()
            except (duckdb.Error, pl.exceptions.PolarsError) as error:
                return f"unreadable output: {str(error).splitlines()[0]}"
            found = _types(rows)
        if count != self.sums[0]:
            return f"{count:,} rows instead of {self.sums[0]:,}"
        if differing := [
            name for name, *pair in zip(self.types, sums, self.sums[1:], strict=True) if pair[0] != pair[1]
        ]:
            return f"other values in {', '.join(differing[:3])}"
        if untyped := [name for name, kind in self.types.items() if _family(found[name]) != _family(kind)]:
            return f"another type for {', '.join(untyped[:3])}"
        return "rows in the wrong partition" if misplaced else None

    def _read(self, connection: duckdb.DuckDBPyConnection, paths: list[str], output: str) -> duckdb.DuckDBPyRelation:
        if output in ("parquet", "delta"):
            return connection.read_parquet(paths, hive_partitioning=True)
        if output == "avro":
            folders = (pl.lit(Path(path).parent.name.removeprefix("partition_day=")) for path in paths)
            frames = (
                pl.read_avro(path).with_columns(partition_day=day) for path, day in zip(paths, folders, strict=True)
            )
            return connection.from_arrow(pl.concat(frames).to_arrow())
        compression = "gzip" if output.endswith("+gzip") else "uncompressed"
        if output.startswith("csv"):
            return connection.read_csv(paths, dtype=self.types, compression=compression)
        return connection.read_json(paths, columns=self.types, compression=compression, format="newline_delimited")


def _connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")


def _types(rows: duckdb.DuckDBPyRelation) -> dict[str, str]:
    return dict(zip(rows.columns, map(str, rows.types), strict=True))


def _sums(rows: duckdb.DuckDBPyRelation, types: dict[str, str]) -> list[int]:
    # Hashing each value with its row's id also catches values that changed rows.
    hashes = ", ".join(f'sum(hash(id::bigint, "{name}"::{kind}))' for name, kind in types.items())
    return list(rows.aggregate(f"count(*), {hashes}").fetchall()[0])


def _family(kind: str) -> str:
    return next((family for part, family in _FAMILIES.items() if part in kind), kind)
