"""The contracts of the tables that every job writes."""

import pyarrow as pa

from sketchlake.warehouse.contract import INSTANT, Contract

REJECTS = Contract(
    "rejects",
    grain="One row for each input row that could not be used.",
    columns=[
        ("job", pa.string(), "The job that read the row"),
        ("source", pa.string(), "The config section that names the input"),
        ("file", pa.string(), "The file or Delta table that the row came from"),
        ("reason", pa.string(), "Why the row was rejected"),
        ("row", pa.string(), "The columns that the job reads, as JSON. The raw line if it could not be parsed."),
        ("run_id", pa.string(), "The run that rejected the row. Null in rows from format 1."),
        ("run_failed", pa.bool_(), "Whether that run failed, and so replaced no result. Null in rows from format 1."),
    ],
    partition_by=["job"],
    added_in_format={2: ("run_id", "run_failed")},
)

RUNS = Contract(
    "runs",
    grain="One row for each finished run.",
    columns=[
        ("run_id", pa.string(), "The value of `--run-id`, or a random id. Also the `userMetadata` of its commits."),
        ("job", pa.string(), "The job's name"),
        ("from_day", pa.date32(), "The first day that was asked for, or else the first day in the input"),
        ("to_day", pa.date32(), "The last day that was asked for, or else the last day in the input"),
        ("started_at", INSTANT, "When the run started"),
        ("finished_at", INSTANT, "When the run finished"),
        ("counts", pa.map_(pa.string(), pa.int64()), "Rows read, accepted, skipped and rejected, and other counts"),
        ("timings", pa.map_(pa.string(), pa.float64()), "The seconds that each step took"),
        ("method", pa.string(), "`lsh` or `exact` for `overlap` and `articles`. The ranking for `recommend`."),
        ("recall", pa.float64(), "The share of the true pairs in a sample that the method found"),
        ("settings", pa.string(), "A hash of the settings. It shows whether the next run can reuse the results."),
        ("versions", pa.map_(pa.string(), pa.int64()), "The Delta version of each of its tables at the end of the run"),
        ("engine", pa.string(), "`spark` or `embedded`. Null for `maintain`, and in rows from format 1."),
    ],
    is_append_only=True,
    added_in_format={2: ("engine",)},
)

FAILED_RUNS = Contract(
    "failed_runs",
    grain="One row for each run that stopped with an error.",
    columns=[
        ("run_id", pa.string(), "The value of `--run-id`, or a random id"),
        ("job", pa.string(), "The job's name"),
        ("started_at", INSTANT, "When the run started"),
        ("failed_at", INSTANT, "When the run stopped"),
        ("message", pa.string(), "The error message, up to 2,000 characters"),
        ("engine", pa.string(), "`spark` or `embedded`. Null if no engine had started."),
    ],
    is_append_only=True,
)

WAREHOUSE_CONTRACTS = [REJECTS, RUNS, FAILED_RUNS]
