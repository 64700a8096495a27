"""The filesystem source into the filesystem destination, in Arrow batches, which skip dlt's row-by-row normaliser.

That destination cannot partition plain files by a column, so dlt is spared the partitioning.
"""

import os

from job import azure_account, cannot, read_job

job = read_job()
if job.output == "avro":
    cannot("it has no Avro writer")

os.environ |= {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "DLT_DATA_DIR": os.getcwd(),
    "DATA_WRITER__DISABLE_COMPRESSION": str(not job.output.endswith("+gzip")),
    "LOAD__DELETE_COMPLETED_JOBS": "true",
}
if job.separate and job.task == "load":
    os.environ |= {"DATA_WRITER__BUFFER_MAX_ITEMS": "1", "DATA_WRITER__FILE_MAX_ITEMS": "1"}  # an output for each file

import dlt  # noqa: E402
from dlt.common.configuration.specs import AzureCredentialsWithoutDefaults  # noqa: E402
from dlt.sources.filesystem import filesystem, read_csv_duckdb  # noqa: E402

BATCH_ROWS = 100_000


def read_table(file):
    if job.saved_as == "xlsx":
        import fastexcel

        return fastexcel.read_excel(file.read_bytes()).load_sheet(0).to_arrow()
    import pyarrow.csv
    import pyarrow.json

    with file.open() as stream:
        if job.saved_as == "zip":
            import zipfile

            return pyarrow.csv.read_csv(zipfile.ZipFile(stream).open("export.csv"))
        return (pyarrow.json.read_json if job.saved_as == "jsonl" else pyarrow.csv.read_csv)(stream)


@dlt.transformer
def read_whole(page):
    yield from map(dlt.defer(read_table), page)  # on dlt's threads


access = {}
if job.source.startswith("az://"):
    connection_string = os.environ["AzureWebJobsStorage"]  # noqa: SIM112
    name, key, endpoint = azure_account()
    credentials = AzureCredentialsWithoutDefaults(
        azure_storage_account_name=name, azure_storage_account_key=key, azure_account_host=endpoint.partition("//")[2]
    )
    access = {"credentials": credentials, "kwargs": {"connection_string": connection_string}}

files = filesystem(job.source, file_glob="*", **access)
if job.task == "again":
    files.apply_hints(incremental=dlt.sources.incremental("modification_date"))

if job.files > 1 or job.saved_as in ("xlsx", "jsonl", "zip"):
    reader = read_whole
else:
    european = {"decimal": ",", "thousands": ".", "date_format": "%d.%m.%Y", "timestamp_format": "%d.%m.%Y %H:%M:%S"}
    european["dtype"] = {"cost": "double"}  # the sniffer takes thousands marks for text
    reader = read_csv_duckdb(chunk_size=BATCH_ROWS, use_pyarrow=True, **european if job.saved_as == "european" else {})

pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.filesystem(job.dest, **access), dataset_name="lake")
file_format = job.output.removesuffix("+gzip").replace("json", "jsonl")
pipeline.run((files | reader).with_name("data"), loader_file_format=file_format)
