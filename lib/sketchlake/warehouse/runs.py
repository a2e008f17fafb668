"""Reads the `runs` and `rejects` tables."""

from typing import Any

import pyarrow as pa

from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.tables import REJECTS, RUNS


def finished_runs(warehouse: str) -> list[dict[str, Any]]:
    """Newest first."""
    table = open_table(warehouse, RUNS)
    runs = sorted(table.read().to_pylist() if table else [], key=lambda run: run["finished_at"], reverse=True)
    for run in runs:
        run |= {name: dict(run[name]) for name in ("counts", "timings", "versions")}
        run["seconds"] = (run["finished_at"] - run["started_at"]).total_seconds()
    return runs


def latest_runs(warehouse: str) -> list[dict[str, Any]]:
    """Each job's last."""
    return list({row["job"]: row for row in reversed(finished_runs(warehouse))}.values())


def rejects_by_reason(warehouse: str) -> list[dict[str, Any]]:
    """Commonest first, each with one of its rows."""
    table, found = open_table(warehouse, REJECTS), dict[tuple[str, ...], dict[str, Any]]()
    for file in table.files if table else []:
        for batch in file.open().iter_batches(columns=["source", "reason", "row"]):
            groups = pa.table(batch).group_by(["source", "reason"], use_threads=False)
            for source, reason, rows, example in zip(
                *groups.aggregate([("row", "count"), ("row", "first")]).to_pydict().values(), strict=True
            ):
                kind = {"job": file.partition["job"], "source": source, "reason": reason}
                found.setdefault(tuple(kind.values()), kind | {"rows": 0, "example": example})["rows"] += rows
    return sorted(found.values(), key=lambda kind: -kind["rows"])
