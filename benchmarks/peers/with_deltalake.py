"""delta-rs, fed by Arrow's reader. Where plain Parquet is asked for, its table's files count as that."""

import os
import sys

from deltalake import DeltaTable, write_deltalake
from job import azure_account, read_job, storage_options

job = read_job()
if job.task == "compact":
    DeltaTable(f"{job.dest}/data").optimize.compact()
    sys.exit()


class NoPandas:
    """Arrow would import it for nothing. `ingest` hides it too."""

    def find_spec(self, name, *_):
        if name == "pandas":
            raise ImportError(name)


sys.meta_path.insert(0, NoPandas())

import pyarrow as pa  # noqa: E402
from pyarrow import csv, fs  # noqa: E402

BLOCK_BYTES = 8 << 20
TRANSFERS = 32
types = csv.ConvertOptions(column_types={"day": pa.date32(), **dict.fromkeys(job.timestamps, pa.timestamp("us"))})
store, folder = fs.LocalFileSystem(), job.source.removeprefix("az://")
if remote := storage_options(job):
    name, key, endpoint = azure_account()
    host = endpoint.split("/")[2]
    places = {"blob_storage_authority": host, "dfs_storage_authority": host}
    store = fs.AzureFileSystem(name, account_key=key, blob_storage_scheme="http", dfs_storage_scheme="http", **places)


def with_day(rows):
    return rows.append_column("partition_day", rows["day"])


def read_whole(path):
    rows = csv.read_csv(store.open_input_stream(path), convert_options=types)
    return rows.append_column("file", pa.repeat(os.path.basename(path), len(rows)))


if job.separate:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(TRANSFERS) as pool:
        tables = pool.map(read_whole, [info.path for info in store.get_file_info(fs.FileSelector(folder))])
    write_deltalake(job.dest, pa.concat_tables(tables), partition_by="file", storage_options=remote)
elif os.path.exists(later := f"{job.source}/later.csv"):
    rows = with_day(csv.read_csv(later, convert_options=types))
    # Only a source that is not streamed lets it skip files by their statistics.
    merge = DeltaTable(job.dest).merge(rows, "t.id = s.id", source_alias="s", target_alias="t", streamed_exec=False)
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
else:
    stream = store.open_input_stream(f"{folder}/export.csv")
    reader = csv.open_csv(stream, csv.ReadOptions(block_size=BLOCK_BYTES), None, types)
    batches = pa.RecordBatchReader.from_batches(with_day(reader.schema.empty_table()).schema, map(with_day, reader))
    write_deltalake(job.dest, batches, partition_by="partition_day", storage_options=remote)
