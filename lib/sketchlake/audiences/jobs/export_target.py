"""Checks where an export may be written. It must not go into an input or a table, and may replace only an export."""

import re
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyarrow import fs

from sketchlake import storage
from sketchlake.config import Config
from sketchlake.contracts import CONTRACTS
from sketchlake.errors import UserError
from sketchlake.sources.files import InputFile, is_delta_table
from sketchlake.sources.output_paths import check_apart
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.runs import failed_runs, finished_runs

EXPORT = Contract("export", "One row for each user.", [("user", pa.string(), "The id")], distinct=("user",))
LOOKALIKES = Contract(
    "lookalike",
    "One row for each user.",
    [*EXPORT.columns, ("score", pa.float64(), "The chance that such a user is in the audience")],
    distinct=("user", "score"),
)
FILE_SUFFIXES = (".csv", ".parquet")
_OTHER_FILES = re.compile(
    r"\.(xls[xmb]?|ods|jsonl?|ndjson|tsv|tab|txt|xml|avro|orc|pq|parq|zip|gz|bz2|zst)$|\.parquet\.\w+$"
)
_STORE_CLOCK = timedelta(minutes=1)  # how far an object store's clock may be from ours


def check_target(config: Config, target: InputFile, contract: Contract) -> None:
    """Refuse a target that must not be written. The contract's name is the name of the job."""
    is_file = target.suffix in FILE_SUFFIXES
    if target.suffix != ".csv" and _OTHER_FILES.search(target.location.lower()):
        raise UserError(
            f"An export cannot be written as {target.location}. End --out in .csv, which a spreadsheet opens, or in "
            ".parquet, or leave the ending off for a Delta table."
        )
    tables = [f"{config.warehouse}/{table.name}" for table in CONTRACTS]
    check_apart(target.location, is_file, [*config.input_paths(), *tables])
    if not _is_replaceable(config.warehouse, target, is_file, contract):
        raise UserError(
            f"{target.location} exists and is not an earlier {contract.name}. Choose another --out, or delete it."
        )


def _is_replaceable(warehouse: str, target: InputFile, is_file: bool, contract: Contract) -> bool:
    system, path = storage.filesystem(target.location)
    info = system.get_file_info(path)
    if info.type == fs.FileType.NotFound or info.is_file != is_file:
        return info.type == fs.FileType.NotFound
    if is_file:
        written_at = datetime.fromtimestamp(info.mtime_ns / 1e9, UTC)
        return not info.size or _was_exported(warehouse, contract.name, target, written_at, _users_in(target, contract))
    if not is_delta_table(target.location):
        return not system.get_file_info(fs.FileSelector(path))
    delta = DeltaTable(target.location)
    if [column.name for column in delta.schema().fields] != contract.schema.names:
        return False
    table = Snapshot(target.location, delta, contract)
    return not table.files or _was_exported(warehouse, contract.name, target, table.last_write.at, table.rows)


def _users_in(file: InputFile, contract: Contract) -> int | None:
    """The number of rows in a file that has the columns of an export, and otherwise None."""
    system, path = storage.filesystem(file.location)
    try:
        if file.suffix == ".parquet":
            footer = pq.read_metadata(path, filesystem=system)
            return footer.num_rows if footer.schema.names == contract.schema.names else None
        parsing = arrow_csv.ParseOptions(newlines_in_values=True)
        with arrow_csv.open_csv(
            file.open(), None, parsing, arrow_csv.ConvertOptions(column_types=contract.schema)
        ) as rows:
            return sum(map(len, rows)) if rows.schema.names == contract.schema.names else None
    except (pa.ArrowException, OSError):
        return None


def _was_exported(warehouse: str, job: str, target: InputFile, written_at: datetime, users: int | None) -> bool:
    """Whether an earlier run wrote this file.

    A user's own list can look exactly like an export. So the file must have been written during a run of the job, and
    must have as many users as that run reported.
    """
    margin = _STORE_CLOCK if storage.is_remote(target.location) else timedelta()
    finished = [(run, run["finished_at"]) for run in finished_runs(warehouse) if run["counts"].get("users") == users]
    failed = [(run, run["failed_at"]) for run in failed_runs(warehouse)]
    return users is not None and any(
        run["job"] == job and run["started_at"] - margin <= written_at <= end + margin for run, end in finished + failed
    )
