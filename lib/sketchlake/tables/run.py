"""One run of a job: it takes the warehouse's lock, replaces rows in tables, and ends with its row in `runs`."""

import functools
import os
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable
from deltalake.transaction import AddAction, RemoveAction
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sketchlake import storage
from sketchlake.days import ALL_DAYS, DayRange
from sketchlake.spark.parcels import PARCEL_SCHEMA, Parcels
from sketchlake.spark.progress import Steps
from sketchlake.spark.tasks import Stream
from sketchlake.tables.appending import append, table_of
from sketchlake.tables.contract import Contract
from sketchlake.tables.contracts import REJECTS, RUNS
from sketchlake.tables.locks import locked
from sketchlake.tables.parcels import frame_of
from sketchlake.tables.reader import Snapshot
from sketchlake.tables.runs import latest_runs
from sketchlake.tables.writer import FILES, TableWriter


class Write(NamedTuple):
    """One commit. The rows replace all the table's, or those of some partitions, unless they are appended."""

    contract: Contract
    rows: DataFrame | Stream | None = None  # none if tasks have written them already
    partitions: Sequence[object] | None = None
    appends: bool = False


class Run:
    def __init__(self, warehouse: str, job: str) -> None:
        self.warehouse, self.job = warehouse, job
        self.step = Steps()
        self._id = os.environ.get("SKETCHLAKE_RUN_ID") or uuid.uuid4().hex
        self.started_at = datetime.now(UTC)
        self._tables: dict[str, Contract] = {}

    def lock(self) -> AbstractContextManager[None]:
        """Runs take turns to commit, so that the tables that one writes agree."""
        return locked(self.warehouse)

    def table(self, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
        """The table as it stands, created with these properties if it is new. The run's row will name its version."""
        self._tables[contract.name] = contract
        return table_of(self.warehouse, contract, properties)

    def writer(self, contract: Contract) -> TableWriter:
        return TableWriter(f"{self.warehouse}/{contract.name}", contract)

    def write(self, *writes: Write, written: Parcels | None = None) -> None:
        """One Spark job writes every file, so the commits follow each other within milliseconds."""
        frames = [written[FILES].frame] if written else []
        for write in writes:
            self.table(write.contract)
            if write.rows is not None:
                stream = write.rows if isinstance(write.rows, Stream) else Stream(write.rows, iter)
                frames.append(stream.map(self.writer(write.contract).write, PARCEL_SCHEMA))
        parcels = functools.reduce(DataFrame.union, frames).collect() if frames else []
        files = [file for parcel in parcels for file in FILES.open(bytes(parcel["data"])).to_pylist()]
        for write in writes:
            self._commit(write, [file for file in files if file["table"] == write.contract.name])

    def _commit(self, write: Write, files: list[dict[str, Any]]) -> None:
        keys, now = write.contract.partition_by, time.time_ns() // 10**6
        added: list[AddAction | RemoveAction] = [
            AddAction(path, size, dict(re.findall("(.+)=(.+)/", path)), now, True, stats)
            for _, path, size, stats in (file.values() for file in files)
        ]
        DeltaTable(self.writer(write.contract).location).create_write_transaction(
            added,
            "append" if write.appends else "overwrite",
            write.contract.schema,
            keys,
            [(keys[0], "in", list(map(str, write.partitions)))] if write.partitions is not None else None,
            commit_properties=CommitProperties({"userMetadata": self._id}),
        )

    def discard(self, files: pa.RecordBatch) -> None:
        """Delete FILES that will not be committed."""
        for file in files.to_pylist():
            system, path = storage.filesystem(f"{self.warehouse}/{file['table']}/{file['path']}")
            system.delete_file(path)

    def replace_rejects(self, rejects: Mapping[str, DataFrame], count: int, files: Sequence[str] | None = None) -> None:
        """Replace the job's rejects, or only those from these files. They are given by source."""
        stored = [part for part in self.table(REJECTS).files if part.partition["job"] == self.job]
        origins: set[str] = set()
        for part in stored:
            for batch in part.open().iter_batches(columns=["file"]):
                origins.update(batch["file"].unique().to_pylist())
        if not count and not (origins if files is None else origins.intersection(files)):
            return
        frames = [frame.withColumn("source", F.lit(source)) for source, frame in rejects.items()]
        if files is not None and (kept := origins.difference(files)):
            earlier = frame_of(frames[0].sparkSession, stored, REJECTS.schema)
            frames.append(earlier.where(F.col("file").isin(kept)).drop("job"))
        rows = functools.reduce(DataFrame.unionByName, frames).withColumn("job", F.lit(self.job))
        with self.step("rejects", "Writing rejects"):
            self.write(Write(REJECTS, rows, [self.job]))

    def previous(self) -> dict[str, Any] | None:
        """The job's last finished run."""
        return next((row for row in latest_runs(self.warehouse) if row["job"] == self.job), None)

    def finish(self, counts: Mapping[str, int], days: DayRange = ALL_DAYS, **more: object) -> None:
        row = more | {
            "run_id": self._id,
            "job": self.job,
            "from_day": days.first,
            "to_day": days.last,
            "started_at": self.started_at,
            "finished_at": datetime.now(UTC),
            "counts": list(counts.items()),
            "timings": list(self.step.seconds.items()),
            "versions": [(name, self.table(contract).version) for name, contract in self._tables.items()],
        }
        append(self.warehouse, RUNS, pa.Table.from_pylist([row], RUNS.schema))
