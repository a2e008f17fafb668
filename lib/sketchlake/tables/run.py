"""One run of a job: it takes the warehouse's lock, replaces rows in tables, and ends with its row in `runs`."""

import functools
import logging
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.transaction import AddAction, RemoveAction
from filelock import FileLock, Timeout
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sketchlake import storage
from sketchlake.days import ALL_DAYS, DayRange
from sketchlake.errors import UserError
from sketchlake.spark.parcels import PARCEL_SCHEMA, Parcels
from sketchlake.spark.progress import Steps
from sketchlake.spark.tasks import Stream
from sketchlake.tables.contracts import FORMAT_PROPERTY, FORMAT_VERSION, REJECTS, RUNS, Contract
from sketchlake.tables.reader import Snapshot, open_table
from sketchlake.tables.writer import FILES, TableWriter

log = logging.getLogger(__name__)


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
        self._id = uuid.uuid4().hex
        self._started_at = datetime.now(UTC)
        self._tables: dict[str, Contract] = {}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Runs take turns, so that the tables that one writes agree. The lock dies with its process."""
        if storage.is_remote(self.warehouse):
            yield
            return
        try:
            Path(self.warehouse).mkdir(parents=True, exist_ok=True)
            lock = FileLock(Path(self.warehouse, ".lock"))
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Waiting for another run on %s to finish...", self.warehouse)
                lock.acquire()
        except OSError as error:
            raise UserError(f"Cannot write to {self.warehouse}: {error.strerror}. Check `warehouse`.") from None
        try:
            yield
        finally:
            lock.release()

    def table(self, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
        """The table as it stands, created with these properties if it is new."""
        self._tables[contract.name] = contract
        while not (snapshot := open_table(self.warehouse, contract)):
            DeltaTable.create(
                f"{self.warehouse}/{contract.name}",
                contract.schema,
                partition_by=contract.partition_by,
                description=contract.grain,
                configuration={FORMAT_PROPERTY: str(FORMAT_VERSION), **properties},
                raise_if_key_not_exists=False,
            )
        return snapshot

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
            earlier = frames[0].sparkSession.read.parquet(*(storage.spark_pattern(part.location) for part in stored))
            frames.append(earlier.where(F.col("file").isin(kept)).drop("job"))
        rows = functools.reduce(DataFrame.unionByName, frames).withColumn("job", F.lit(self.job))
        with self.step("rejects", "Writing rejects"):
            self.write(Write(REJECTS, rows, [self.job]))

    def previous(self) -> dict[str, Any] | None:
        """The job's last finished run."""
        runs = open_table(self.warehouse, RUNS)
        own = runs.select({"job": self.job}) if runs else []
        return max(own, key=lambda row: row["finished_at"], default=None)

    def finish(self, counts: Mapping[str, int], days: DayRange = ALL_DAYS, **more: object) -> None:
        row = more | {
            "run_id": self._id,
            "job": self.job,
            "from_day": days.first,
            "to_day": days.last,
            "started_at": self._started_at,
            "finished_at": datetime.now(UTC),
            "counts": list(counts.items()),
            "timings": list(self.step.seconds.items()),
            "versions": [(name, self.table(contract).version) for name, contract in self._tables.items()],
        }
        write_deltalake(self.table(RUNS).location, pa.Table.from_pylist([row], RUNS.schema), mode="append")
