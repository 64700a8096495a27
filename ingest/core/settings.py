"""Every key of `streams.toml`, with its type, default and meaning. The config reference is generated from here."""

import datetime as dt
from typing import Annotated, Literal

from msgspec import Meta, Struct

Mode = Literal["replace_file", "append", "replace_partition", "replace_all", "upsert"]
OutputFormat = Literal["parquet", "delta", "avro", "csv", "csv+gzip", "json", "json+gzip"]
Compression = Literal["snappy", "zstd"]
Separator = Literal["comma", "semicolon", "tab"]
Quoting = Literal["minimal", "all", "nonnumeric", "none"]
Partitioning = Literal["day", "month", "none"]
Count = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Character = Annotated[str, Meta(min_length=1, max_length=1)]

SECRET_KEYS = frozenset(
    {
        "sas_token",
        "secret_access_key",
        "access_key_id",
        "archive_password",
        "encryption_key",
        "hash_key",
        "pgp_key",
        "pgp_passphrase",
        "notify",
    }
)


def about(text: str) -> Meta:
    return Meta(description=text)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__} settings>"  # the fields hold secrets


class Access(Section, frozen=True, kw_only=True):
    url: Annotated[str, about("A local folder, or an `az://`, `abfss://`, `https://` or, for sources, `s3://` URL.")]
    connection: Annotated[
        str | None,
        about(
            "The environment setting that holds a connection string, or the prefix of Azure Functions' identity "
            "settings. Unset: `AzureWebJobsStorage`."
        ),
    ] = None
    sas_token: Annotated[str | None, about("A shared access signature, for a URL that names the account.")] = None


class SourceSettings(Access, frozen=True, kw_only=True):
    region: Annotated[str | None, about("S3 region.")] = None
    endpoint: Annotated[str | None, about("URL of an S3-compatible server.")] = None
    access_key_id: Annotated[str | None, about("S3 key. Unset: the AWS default chain.")] = None
    secret_access_key: Annotated[str | None, about("The secret of `access_key_id`.")] = None
    pattern: Annotated[
        str | None,
        about(
            "Regular expression for the whole file name, or the whole relative path if it holds a `/`. "
            "`%Y %m %d %H %M %S` stand for the file's date, and named groups become labels. Unset: every file."
        ),
    ] = None
    glob: Annotated[str | None, about("Instead of `pattern`: `*`, `**`, `?` and `{a,b}`; `glob:` may lead.")] = None
    recursive: Annotated[bool | None, about("Look in subfolders. Unset: if the pattern or glob spans folders.")] = None
    date_match: Annotated[str | None, about("Regular expression that finds the date in the name.")] = None
    date_pattern: Annotated[str | None, about("The `strptime` format of that date. Unset: ISO.")] = None
    ignore_file_time: Annotated[
        bool | None, about("`--from`, `--to` and `since` go by the date in the name. Unset: if names carry dates.")
    ] = None
    since: Annotated[dt.date | None, about("Leave earlier files alone, unless `--from` or `--file` asks.")] = None
    wait_for: Annotated[
        str | None,
        about("A file waits until this one is in its folder: `{name}.done`, `{stem}.ok`, `_SUCCESS`, `manifest.json`."),
    ] = None
    delivery: Annotated[
        Literal["file", "folder"], about("`folder`: the matching files of a folder load as one, whole or not at all.")
    ] = "file"
    process_all: Annotated[bool, about("Load every version not loaded yet. False: only the newest file.")] = True
    sort: Annotated[Literal["filename", "modified", "date"], about("The order in which files load.")] = "modified"
    reverse: Annotated[bool, about("Reverse that order.")] = False
    concatenate: Annotated[bool, about("The files of one run share outputs.")] = False
    archive_pattern: Annotated[
        str | None, about("Regular expression for the archive members to take, matched like `pattern`. Unset: all.")
    ] = None
    archive_password: Annotated[str | None, about("Password of ZipCrypto or AES zips.")] = None
    pgp_key: Annotated[str | None, about("The armoured text of one or more OpenPGP private keys.")] = None
    pgp_passphrase: Annotated[str | None, about("Passphrase of `pgp_key`, or of files encrypted without a key.")] = None
    after: Annotated[Literal["keep", "delete", "move"], about("What becomes of a file once it has loaded.")] = "keep"
    move_to: Annotated[
        str | None, about("Folder for moved files. It starts at the container or bucket, or at a local source folder.")
    ] = None
    move_hierarchy: Annotated[bool, about("Keep subfolders when moving.")] = False
    threads: Annotated[int, Meta(ge=1, le=64, description="Parallel downloads, of which one file gets up to 8.")] = 32


class ParseSettings(Section, frozen=True, kw_only=True):
    format: Annotated[
        Literal["auto", "csv", "excel", "json", "xml", "fixed", "parquet", "avro", "raw"],
        about("`auto` goes by content. `raw` copies the file through, byte for byte."),
    ] = "auto"
    encoding: Annotated[str | None, about("Text encoding. Unset: detected.")] = None
    delimiter: Annotated[Character | None, about("Field separator. Unset: detected.")] = None
    quote_char: Annotated[
        Annotated[str, Meta(max_length=1)] | None, about("Quote character, or empty for none. Unset: detected.")
    ] = None
    escape_char: Annotated[
        Annotated[str, Meta(max_length=1)] | None, about("Escape character, or empty for none. Unset: detected.")
    ] = None
    skip_initial_space: Annotated[bool | None, about("Drop spaces after separators. Unset: detected.")] = None
    widths: Annotated[
        Annotated[tuple[Annotated[int, Meta(ge=1, le=1 << 20)], ...], Meta(min_length=1, max_length=16_384)] | None,
        about("The characters in each field of a fixed-width file."),
    ] = None
    row_offset: Annotated[
        Count | None, about("Lines, sheet rows or records to leave out at the top. Unset: detected.")
    ] = None
    column_offset: Annotated[Count | None, about("Columns to leave out on the left. Unset: detected.")] = None
    footer_rows: Annotated[Count | None, about("Rows to leave out at the end. Unset: detected.")] = None
    header: Annotated[bool | None, about("Whether the table has a header row. Unset: detected.")] = None
    column_names: Annotated[tuple[str, ...] | None, about("Names to use for the columns, in order.")] = None
    sheet: Annotated[
        str | None, about("Name or regular expression; every match loads. Unset: the one visible sheet with data.")
    ] = None
    records: Annotated[
        str | None, about("Dotted path to the list of records in JSON, or to the repeated element in XML.")
    ] = None
    payload: Annotated[
        str | None, about("A column that holds JSON. Its records become the rows, beside the other columns.")
    ] = None
    flatten: Annotated[bool, about("Objects become columns: `user.id` is `user_id`.")] = False
    types: Annotated[Literal["auto", "text"], about("`text` keeps every value as it was written.")] = "auto"
    decimal: Annotated[Literal[".", ","] | None, about("The decimal mark, where files cannot settle it.")] = None
    date_format: Annotated[str | None, about("A `strptime` format, where files cannot settle day and month.")] = None
    null_values: Annotated[tuple[str, ...], about("More texts that mean null, in every column.")] = ()
    bad_rows: Annotated[
        Literal["fail", "reject"], about("`fail`: a file loads whole or not at all. `reject`: bad rows are set aside.")
    ] = "fail"
    short_rows: Annotated[Literal["bad", "pad"], about("`pad` fills rows that lack fields with nulls.")] = "bad"


class ColumnRule(Section, frozen=True, kw_only=True, rename={"spellings": "from"}):
    type: Annotated[
        str | None, about("`text`, `integer`, `float`, `decimal(p,s)`, `boolean`, `date` or `timestamp`.")
    ] = None
    spellings: Annotated[tuple[str, ...], about("Other names that the column has in the files.")] = ()
    format: Annotated[str | None, about("The `strptime` format of its dates or times, or `epoch_s` or `epoch_ms`.")] = (
        None
    )
    binary: Annotated[
        Literal["text", "base64"] | None, about("How its bytes are stored. Unset: as text if they are all printable.")
    ] = None
    required: Annotated[bool, about("A row without a value here is a bad row.")] = False
    drop: Annotated[bool, about("Leave the column out.")] = False
    hash: Annotated[bool, about("Store each value's HMAC-SHA-256 under `destination.hash_key`, in hex.")] = False
    value: Annotated[str | int | float | bool | None, about("A constant for every row; `{label}` is filled in.")] = None
    description: Annotated[str | None, about("Shown in the data dictionary.")] = None


class DestinationSettings(Access, frozen=True, kw_only=True):
    format: Annotated[
        OutputFormat, about("Output format. `delta` makes a Delta Lake table. JSON is one object a line.")
    ] = "parquet"
    compression: Annotated[Compression, about("Of Parquet and Delta outputs. A change applies to new files.")] = (
        "snappy"
    )
    separator: Annotated[Separator, about("Separator of CSV outputs.")] = "comma"
    quoting: Annotated[Quoting, about("Quoting of CSV outputs. Under `none` a value that needs quotes fails.")] = (
        "minimal"
    )
    partition_by: Annotated[
        Partitioning, about("The period that one output covers. Under `upsert` with no `date_column`: `none`.")
    ] = "day"
    date_column: Annotated[
        str | None, about("The column that dates each row. Unset: the date in the file's name, else its modified time.")
    ] = None
    names: Annotated[
        Literal["as_written", "snake_case"] | None,
        about("How columns are spelt in the lake. Unset: `snake_case` for Delta, else `as_written`."),
    ] = None
    hash_key: Annotated[str | None, about("The secret text under which columns are hashed.")] = None
    folder: Annotated[str | None, about("Folder template. It replaces the whole default, partition included.")] = None
    filename: Annotated[str | None, about("File name template, without the extension.")] = None
    keep_filename: Annotated[bool, about("Name outputs after the source file, less its extensions.")] = False
    mode: Annotated[Mode | None, about("What a changed or overlapping file replaces. Unset: see Loading again.")] = None
    order_by: Annotated[
        str | None, about("Under `upsert`, the column whose greatest value wins. Unset: the newest file's last line.")
    ] = None
    delete_when: Annotated[
        dict[str, str | int | bool | tuple[str | int | bool, ...]],
        about('Under `upsert`, a winning row with these values removes its key, as with `{ op = "D" }`.'),
    ] = {}
    history_days: Annotated[
        int, Meta(ge=0, le=36_500, description="How long a Delta table keeps replaced files and earlier versions.")
    ] = 7
    scope: Annotated[
        tuple[str, ...] | None,
        about(
            "Labels within which files compete under `replace_partition` and `replace_all`; `[]` for all files. "
            "Unset: only files that differ in nothing but their date."
        ),
    ] = None
    retention_days: Annotated[
        Annotated[int, Meta(ge=1, le=36_500)] | None,
        about("Partitions that are older leave the table, and late rows for them are skipped. Unset: all stay."),
    ] = None
    encryption_key: Annotated[str | None, about("Customer-provided AES-256 key, in Base64.")] = None
    encryption_scope: Annotated[str | None, about("Instead of a key: an encryption scope of the account.")] = None
    lineage: Annotated[bool, about("Add `_source_file`, which names the file and its member or sheet.")] = True

    def __hash__(self) -> int:
        return hash(self.url)  # `delete_when` has none

    @property
    def is_snake_case(self) -> bool:
        return self.names == "snake_case" if self.names else self.format == "delta"


class CheckSettings(Section, frozen=True, kw_only=True):
    row_count: Annotated[
        str | None,
        about(
            "Regular expression whose group, in a line outside the table or in the marker, gives the number of rows. "
            "A mismatch or no match fails the file."
        ),
    ] = None
    min_rows: Annotated[Count, about("A file with fewer rows fails.")] = 0
    max_shrink: Annotated[
        Share, about("A file fails if it would replace rows by fewer, losing more than this share and at least 100.")
    ] = 0.5
    max_rejected: Annotated[Share, about('The share of a file\'s rows that `bad_rows = "reject"` may set aside.')] = 1.0
    new_columns: Annotated[
        Literal["add", "ignore", "fail"],
        about(
            "For a column that is neither in the table nor under `columns.`. With none there, the first load sets them."
        ),
    ] = "add"


class StreamSettings(Section, frozen=True, kw_only=True):
    name: str  # from the TOML table's header; not a key
    source: SourceSettings
    destination: DestinationSettings
    parse: ParseSettings = ParseSettings()
    columns: dict[str, ColumnRule] = {}
    checks: CheckSettings = CheckSettings()
    description: Annotated[str | None, about("Shown in `status` and the console.")] = None
    table: Annotated[
        str | None, about("Keys the ledger and stands for `{stream}`. Set it when renaming a stream. Unset: its name.")
    ] = None
    labels: Annotated[dict[str, str], about("Values for templates, `scope` and constants.")] = {}
    schedule: Annotated[
        str | None, about("Cron of five fields, or six with seconds first. Unset: a sweep every 15 minutes.")
    ] = None
    timezone: Annotated[str, about("For the schedule, file times, and partitions of times with an offset.")] = "UTC"
    listen: Annotated[
        bool | None, about("Load on upload. Unset: yes, unless scheduled, concatenating or taking the newest only.")
    ] = None
    polling_delay_ms: Annotated[int, Meta(ge=10, description="How often `watch` polls a listening stream.")] = 500
    expect: Annotated[
        Literal["day", "weekday", "month"] | None, about("Report each such period for which no file came.")
    ] = None
    expect_by: Annotated[
        str | None,
        about(
            "The time by which a period's file is late: `09:00` on its last day, `09:00+1` a day on. Unset: its end."
        ),
    ] = None
    expect_per: Annotated[tuple[str, ...], about("Labels, so that each account is expected on its own.")] = ()
    notify: Annotated[
        tuple[str, ...], about("Apprise URLs that are told of failures, recoveries, late files and changed columns.")
    ] = ()
    primary_key: Annotated[
        tuple[str, ...], about("Columns that identify a row. `upsert` merges by them, and `profile` checks them.")
    ] = ()
    foreign_keys: Annotated[
        dict[str, str], about('Maps a column to `"stream.column"`, where its values must exist. Checked by `profile`.')
    ] = {}
    transform: Annotated[
        str | None, about("`module:function` that maps a pandas DataFrame to another, batch by batch.")
    ] = None

    @property
    def table_name(self) -> str:
        return self.table or self.name

    @property
    def withholds_values(self) -> bool:
        """Whether files hold values that must be stored nowhere."""
        return self.checks.new_columns == "ignore" or any(rule.drop or rule.hash for rule in self.columns.values())

    @property
    def listens(self) -> bool:
        if self.listen is not None:
            return self.listen
        return not (self.schedule or self.source.concatenate) and self.source.process_all
