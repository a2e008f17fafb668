"""The tables that every job writes."""

import pyarrow as pa

from sketchlake.warehouse.contract import INSTANT, Contract

REJECTS = Contract(
    "rejects",
    grain="One row for each input row that could not be used.",
    columns=[
        ("job", pa.string(), "The job that read it"),
        ("source", pa.string(), "The config section that names the input"),
        ("file", pa.string(), "Its file, or its Delta table"),
        ("reason", pa.string(), "Why it was rejected"),
        ("row", pa.string(), "The columns that the job reads, as JSON, or the line if it did not parse"),
        ("run_id", pa.string(), "The run that rejected it; null in rows from format 1"),
        ("run_failed", pa.bool_(), "Whether that run failed, so that no result lacks the row; null in those too"),
    ],
    partition_by=["job"],
    added_in_format={2: ("run_id", "run_failed")},
)

RUNS = Contract(
    "runs",
    grain="One row for each finished run.",
    columns=[
        ("run_id", pa.string(), "From `--run-id` or else random, and the `userMetadata` of its commits"),
        ("job", pa.string(), "The job's name"),
        ("from_day", pa.date32(), "The first day asked for, or else found"),
        ("to_day", pa.date32(), "The last day asked for, or else found"),
        ("started_at", INSTANT, "When it began"),
        ("finished_at", INSTANT, "When it ended"),
        ("counts", pa.map_(pa.string(), pa.int64()), "Rows read, accepted, skipped and rejected, and the job's own"),
        ("timings", pa.map_(pa.string(), pa.float64()), "Seconds in each step"),
        ("method", pa.string(), "For a threshold join: `lsh` or `exact`"),
        ("recall", pa.float64(), "The share of a sample's pairs, found by brute force, that the join found too"),
        ("settings", pa.string(), "A hash of what must be equal for the next run to build on this one"),
        ("versions", pa.map_(pa.string(), pa.int64()), "The version at which it left each of its tables"),
        ("engine", pa.string(), "`spark` or `embedded`; null for `maintain`, and in rows from format 1"),
    ],
    is_append_only=True,
    added_in_format={2: ("engine",)},
)

FAILED_RUNS = Contract(
    "failed_runs",
    grain="One row for each run that stopped with an error.",
    columns=[
        ("run_id", pa.string(), "As in `runs`"),
        ("job", pa.string(), "The job's name"),
        ("started_at", INSTANT, "When it began"),
        ("failed_at", INSTANT, "When it stopped"),
        ("message", pa.string(), "The error, up to 2,000 characters"),
        ("engine", pa.string(), "As in `runs`, or null if none had started"),
    ],
    is_append_only=True,
)

WAREHOUSE_CONTRACTS = [REJECTS, RUNS, FAILED_RUNS]
