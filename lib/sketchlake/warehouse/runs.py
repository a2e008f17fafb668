"""Reads the tables `runs`, `failed_runs` and `rejects`."""

from typing import Any

import pyarrow as pa

from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.tables import FAILED_RUNS, REJECTS, RUNS


def finished_runs(warehouse: str) -> list[dict[str, Any]]:
    """Newest first."""
    runs = _newest_first(warehouse, RUNS, "finished_at")
    return [run | {name: dict(run[name]) for name in ("counts", "timings", "versions")} for run in runs]


def failed_runs(warehouse: str) -> list[dict[str, Any]]:
    """Newest first."""
    return _newest_first(warehouse, FAILED_RUNS, "failed_at")


def _newest_first(warehouse: str, contract: Contract, end: str) -> list[dict[str, Any]]:
    table = open_table(warehouse, contract)
    runs = sorted(table.read().to_pylist() if table else [], key=lambda run: run[end], reverse=True)
    return [run | {"seconds": (run[end] - run["started_at"]).total_seconds()} for run in runs]


def latest_runs(warehouse: str) -> dict[str, dict[str, Any]]:
    """Each job's last finished run."""
    return {run["job"]: run for run in reversed(finished_runs(warehouse))}


def rejects_by_reason(warehouse: str) -> list[dict[str, Any]]:
    """Count the rejects by reason, most common first, each with an example. Failed runs are counted separately."""
    table = open_table(warehouse, REJECTS)
    keys = ["job", "source", "reason", "run_failed"]
    found: dict[tuple[object, ...], dict[str, Any]] = {}
    for batch in (batch for file in (table.files if table else []) for batch in file.batches([*keys, "row"])):
        for group in pa.table(batch).group_by(keys).aggregate([("row", "count"), ("row", "min")]).to_pylist():
            kind = {name: group[name] for name in keys} | {"run_failed": bool(group["run_failed"])}
            total = found.setdefault(tuple(kind.values()), kind | {"rows": 0, "example": group["row_min"]})
            total["rows"] += group["row_count"]
            total["example"] = min(total["example"], group["row_min"])
    return [found[key] for key in sorted(found, key=lambda key: (-found[key]["rows"], key))]
