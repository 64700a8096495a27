"""A lazy scan into a streaming sink, wherever Polars has both."""

import polars as pl
from job import output_path, read_job, source_paths, storage_options

job = read_job()
remote = storage_options(job)
access = {"storage_options": remote, "credential_provider": None}
paths = [f"{job.source}/{'*' if job.files > 1 else 'export.csv'}"] if remote else source_paths(job)
times = {"day": pl.Date, **dict.fromkeys(job.timestamps, pl.Datetime)}


def scan(source):
    if job.saved_as == "xlsx":
        return pl.read_excel(source[0]).lazy()
    if job.saved_as == "jsonl":
        return pl.scan_ndjson(source, schema_overrides=times)
    if job.saved_as == "european":
        texts = dict.fromkeys(["cost", *times], pl.String)
        return pl.scan_csv(source, separator=";", decimal_comma=True, schema_overrides=texts).with_columns(
            pl.col("day").str.to_date("%d.%m.%Y"),
            pl.col(job.timestamps).str.to_datetime("%d.%m.%Y %H:%M:%S"),
            pl.col("cost").str.replace_many([".", ","], ["", "."]).cast(pl.Float64),
        )
    if job.saved_as == "zip":
        import zipfile

        source = zipfile.ZipFile(source[0]).read("export.csv")
    return pl.scan_csv(source, schema_overrides=times, **access)


def sink(rows, target, **options):
    if job.output == "parquet":
        return rows.sink_parquet(target, compression="snappy", maintain_order=False, **access, **options)
    if job.output.endswith("+gzip"):
        options |= {"compression": "gzip", "check_extension": False}
    write = rows.sink_csv if job.output.startswith("csv") else rows.sink_ndjson
    return write(target, maintain_order=False, **options)


if job.output == "avro":
    for (day,), rows in scan(paths).collect().partition_by("day", as_dict=True).items():
        rows.write_avro(output_path(job, f"partition_day={day}"), name="row")
elif job.output == "delta":
    rows = scan(paths).with_columns(partition_day=pl.col("day"))
    rows.sink_delta(job.dest, delta_write_options={"partition_by": "partition_day"}, **access)
elif job.by_day:
    sink(scan(paths), pl.PartitionBy(job.dest, key={"partition_day": pl.col("day")}, include_key=False), mkdir=True)
else:
    schema = scan(f"{job.source}/part_00000.csv").collect_schema()  # the files are alike
    if job.separate:  # faster than a query for each file
        rows = pl.scan_csv(paths, schema=schema, include_file_paths="file", **access)
        name = pl.col("file").str.strip_prefix(job.source + "/")
        sink(rows, pl.PartitionBy(job.dest, key={"file": name}, include_key=False), mkdir=True)
    else:
        sink(pl.scan_csv(paths, schema=schema), output_path(job))
