"""The work that a peer's script is given, as JSON in its one argument. Light, since its import is timed."""

import json
import os
import resource
import sys
from types import SimpleNamespace

CANNOT = 3


def read_job():
    """The fields are those of `Job` in workloads.py."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000) if hard > 0 else 10_000, hard))  # one a partition
    return SimpleNamespace(**json.loads(sys.argv[1]))


def cannot(reason):
    print(reason, file=sys.stderr)
    sys.exit(CANNOT)


def azure_account():
    """Name, key and endpoint. Peers are given all three, so that none goes looking for a credential."""
    parts = dict(part.split("=", 1) for part in os.environ["AzureWebJobsStorage"].split(";"))  # noqa: SIM112
    return parts["AccountName"], parts["AccountKey"], parts["BlobEndpoint"]


def storage_options(job):
    """For the object_store crate, which Polars and delta-rs both use."""
    if not job.source.startswith("az://"):
        return None
    name, key, endpoint = azure_account()
    return {"account_name": name, "account_key": key, "endpoint": endpoint, "allow_http": "true"}


def source_paths(job):
    return sorted(entry.path for entry in os.scandir(job.source))


def output_path(job, folder="", name="data"):
    os.makedirs(os.path.join(job.dest, folder), exist_ok=True)
    return os.path.join(job.dest, folder, f"{name}.{job.output.replace('+gzip', '.gz')}")
