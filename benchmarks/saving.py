"""Saves generated rows as one source file, in each of the forms that a `Dataset` can name."""

from __future__ import annotations

import gzip
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow.parquet as pq
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

Frames = Iterator[pl.DataFrame]
_MEMBER_ROWS = 10


def write_csv(frames: Iterable[pl.DataFrame], file: BinaryIO, separator: str = ",") -> None:
    for index, frame in enumerate(frames):
        file.write(frame.write_csv(include_header=not index, separator=separator, datetime_format="%F %T").encode())


def _csv(frames: Frames, folder: Path, separator: str = ",") -> None:
    with (folder / "export.csv").open("wb") as file:
        write_csv(frames, file, separator)


def _european(frame: pl.DataFrame) -> pl.DataFrame:
    cost = pl.col("cost").cast(pl.Decimal(10, 2)).cast(pl.String).str.replace(r"\.", ",")
    return frame.with_columns(
        pl.col("day").dt.to_string("%d.%m.%Y"),
        pl.col("seen").dt.to_string("%d.%m.%Y %T"),
        pl.col("rate").cast(pl.String).str.replace(r"\.", ","),
        cost.str.replace(r"(\d)(\d{3},)", "${1}.${2}"),
    )


def _gzip(frames: Frames, folder: Path) -> None:
    with gzip.GzipFile(folder / "export.csv.gz", "wb", 6, mtime=0) as file:
        write_csv(frames, file)


def _zip(frames: Frames, folder: Path) -> None:
    with _archive(folder / "export.zip") as archive, archive.open("export.csv", "w") as file:
        write_csv(frames, file)


def _zip_of_members(frames: Frames, folder: Path) -> None:
    with _archive(folder / "export.zip") as archive:
        for index, frame in enumerate(pl.concat(frames).iter_slices(_MEMBER_ROWS)):
            with archive.open(f"part_{index:05}.csv", "w") as file:
                write_csv([frame], file)


def _archive(path: Path, level: int | None = None) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=level)


def _json_lines(frames: Frames, folder: Path) -> None:
    with (folder / "export.jsonl").open("wb") as file:
        for frame in frames:
            frame.with_columns(pl.col(pl.Datetime).dt.to_string("%FT%T")).write_ndjson(file)


def _json_of_many_keys(frames: Frames, folder: Path) -> None:
    """Every two records share a key that no other has."""
    rows = pl.concat(frames).select("day", "id").iter_rows()
    lines = (f'{{"day": "{day}", "id": {key}, "key_{index // 2}": 1}}\n' for index, (day, key) in enumerate(rows))
    (folder / "export.jsonl").write_text("".join(lines))


def _parquet(frames: Frames, folder: Path) -> None:
    pq.write_table(pl.concat(frames).to_arrow(), folder / "export.parquet")  # in one row group, as pandas writes


def _large_xlsx(frames: Frames, folder: Path) -> None:
    """XlsxWriter would take many minutes, so it writes only the frame of the workbook, and the cells are put in."""
    rows = pl.concat(frames).with_columns(pl.col("day").cast(pl.String))
    texts = rows.select(pl.col(pl.String)).columns
    used = pl.concat([pl.Series(rows.columns), rows.select(pl.concat_list(texts)).to_series().explode()])
    shared = used.to_arrow().dictionary_encode()  # in the order of first use, as Excel has them
    strings, places = pl.Series(shared.dictionary), shared.indices.to_numpy()[rows.width :].reshape(len(rows), -1)
    rows, line = rows.with_columns(pl.DataFrame(places, texts, orient="row")), pl.int_range(2, pl.len() + 2)
    cells = [
        pl.format(f'<c r="{xl_col_to_name(index)}{{}}" t="{"s" if name in texts else "n"}"><v>{{}}</v></c>', line, name)
        for index, name in enumerate(rows.columns)
    ]
    header = "".join(f'<c r="{xl_col_to_name(index)}1" t="s"><v>{index}</v></c>' for index in range(rows.width))
    lines = rows.select(pl.concat_str(pl.format('<row r="{}">', line), *cells, pl.lit("</row>")))
    parts = {
        "xl/sharedStrings.xml": (
            "<sst {}>",
            strings.to_frame("s").select(pl.format("<si><t>{}</t></si>", "s")),
            "</sst>",
        ),
        "xl/worksheets/sheet1.xml": (
            f'<worksheet {{}}><sheetData><row r="1">{header}</row>',
            lines,
            "</sheetData></worksheet>",
        ),
    }
    with xlsxwriter.Workbook(empty := io.BytesIO()) as workbook:
        workbook.add_worksheet().write(0, 0, "so that there are shared strings")
    with zipfile.ZipFile(empty) as frame, _archive(folder / "export.xlsx", 3) as archive:
        for name in frame.namelist():
            with archive.open(name, "w", force_zip64=name in parts) as file:
                if name not in parts:
                    file.write(frame.read(name))
                    continue
                start, elements, end = parts[name]
                file.write(start.format('xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"').encode())
                file.writelines(part.to_series().str.join().item().encode() for part in elements.iter_slices())
                file.write(end.encode())


FORMS: dict[str, Callable[[Frames, Path], object]] = {
    "csv": _csv,
    "european": lambda frames, folder: _csv(map(_european, frames), folder, ";"),
    "csv.gz": _gzip,
    "zip": _zip,
    "members": _zip_of_members,
    "jsonl": _json_lines,
    "keys": _json_of_many_keys,
    "parquet": _parquet,
    "xlsx": lambda frames, folder: pl.concat(frames).write_excel(folder / "export.xlsx"),
    "large.xlsx": _large_xlsx,
}
