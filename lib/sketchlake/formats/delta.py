"""Delta tables. PyArrow reads their files, unless the table uses a feature that only Spark supports."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sketchlake import storage
from sketchlake.engine.seam import Workload
from sketchlake.errors import UserError
from sketchlake.formats.delta_files import AddedFile, DeltaReader, Share
from sketchlake.sources.columns import column_names, find_column, fold
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Malformed, Piece, pick_columns
from sketchlake.sources.through_spark import within_window
from sketchlake.sources.window import TimeStatistics

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_PIECE_BYTES = 64 << 20
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


@dataclass
class DeltaSource(DirectSource):
    def __post_init__(self) -> None:
        try:
            self._uri = _uri(self.config.path)
            table = DeltaTable(self._uri)
            # Every pass reads this version, though the table may grow meanwhile.
            self._version = table.version()
            self._schema = pa.schema(table.schema().to_arrow())
            actions = pa.table(table.get_add_actions())
        except (DeltaError, OSError) as error:
            raise UserError(f"Cannot open the Delta table {self.config.path}: {error}. Check `path`.") from None
        read = {column.path[0] for name in self.request.stored_columns if (column := find_column(self._schema, name))}
        keys = [self._schema.field(key) for key in table.metadata().partition_columns if key in read]
        self._added = _added_files(actions, keys)
        self._is_plain = _has_plain_files(table, self._added) and _has_plain_columns(self._schema, keys)
        if window := self.request.window:
            self.searched_rows = sum(file.rows or 0 for file in self._added)
            if self._is_plain and (time := find_column(self._schema, window.column)):
                unwanted = window.unwanted(time.value_type)
                known = _time_statistics(actions, time.path)
                self._added = list(compress(self._added, (own.must_be_searched(unwanted) for own in known)))

    @property
    def is_direct(self) -> bool:
        return self._is_plain

    @property
    def workload(self) -> Workload:
        if self.is_direct:
            return super().workload
        return Workload(self.size, "reading a Delta table with column mapping or other features", reads_delta=True)

    def pieces(self) -> list[Piece]:
        pieces = []
        for added in self._added:
            file = InputFile(f"{self.config.path}/{unquote(added.path)}", added.size)
            count = file.size // _PIECE_BYTES + 1
            pieces += [Piece(file, file.size // count, Share(added, number, count)) for number in range(count)]
        return pieces

    def reader(self) -> DirectReader:
        return DeltaReader(self.config.path, self._schema, self.request, self.field_names)

    def schemas(self) -> dict[pa.Schema, str]:
        return {self._schema: self.config.path}

    @property
    def size(self) -> int:
        return 2 * sum(file.size for file in self._added)

    @property
    def most_rows(self) -> int:
        return sum(file.rows or file.size for file in self._added)  # The log may lack the row counts.

    def origins(self) -> list[str]:
        return [self.config.path]

    def stored_batches(self) -> Iterator[Batch | Malformed]:
        if self.is_direct:
            yield from super().stored_batches()
            return
        file = InputFile(self.config.path, 0)
        found = {name: find_column(self._schema, name) for name in self.request.stored_columns}
        try:
            for batch in DeltaTable(self._uri, self._version).scan():
                yield Batch(pick_columns(pa.record_batch(batch), file, found), file.location)
        except DeltaError as error:
            raise UserError(
                f"Only Spark reads the Delta table {file.location}, and this command starts none: {error} "
                "Run the job first, or export the table as Parquet."
            ) from None

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        reader = spark.read.format("delta").option("versionAsOf", self._version)
        frame = reader.load(storage.spark_path(self.config.path))
        return [(within_window(frame, self._schema, self.request.window), self._schema)]


def _uri(location: str) -> str:
    """delta-rs URL-decodes a local folder's name twice. For a name such as `a%41`, give it a folder of links."""
    if storage.is_remote(location) or unquote(location) == location:
        return location
    links = tempfile.mkdtemp(prefix="sketchlake-")
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    for entry in Path(location).iterdir():
        Path(links, entry.name).symlink_to(entry)
    return links


def _added_files(actions: pa.Table, keys: list[pa.Field]) -> list[AddedFile]:
    values = {key.name: pc.struct_field(actions["partition"], [key.name]).combine_chunks() for key in keys}
    listed = (_logged(actions, name) for name in ("path", "size_bytes", "num_records", "deletion_vector"))
    return [
        AddedFile(path, size, rows, vector, {key: own.take([place]) for key, own in values.items()})
        for place, (path, size, rows, vector) in enumerate(zip(*listed, strict=True))
    ]


def _has_plain_files(table: DeltaTable, added: list[AddedFile]) -> bool:
    """Whether the files use the real column names, and are in the table's folder with their deletion vectors.

    The files of a shallow clone are in another folder.
    """
    return (
        set(table.protocol().reader_features or []) <= _KNOWN_FEATURES
        and table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() == "none"
        and not any(":/" in file.path or file.path.startswith("/") for file in added)
        and all(file.vector["storageType"] == "u" for file in added if file.vector)
    )


def _has_plain_columns(schema: pa.Schema, keys: list[pa.Field]) -> bool:
    """Whether we can read the columns correctly without Spark.

    A timestamp in a partition may lack its time zone, and delta-rs then assumes UTC. Also, we match column names
    loosely, so no two names may differ only in letter case, spaces or underscores.
    """
    names = list(map(fold, column_names(schema)))
    return len(set(names)) == len(names) and not any(pa.types.is_timestamp(key.type) and key.type.tz for key in keys)


def _time_statistics(actions: pa.Table, path: tuple[str, ...]) -> list[TimeStatistics]:
    while any(map(pa.types.is_struct, actions.schema.types)):
        actions = actions.flatten()
    logged = (_logged(actions, ".".join([kind, *path])) for kind in ("partition", "min", "max", "null_count"))
    return [
        TimeStatistics(least, most, nulls) if value is None else TimeStatistics(value, value, 0)
        for value, least, most, nulls in zip(*logged, strict=True)
    ]


def _logged(actions: pa.Table, name: str) -> list[Any]:
    """Return the log's value for each file. It is None if it is missing, or is a date that Python cannot represent."""
    values = [None] * len(actions)
    for place, value in enumerate(actions[name] if name in actions.schema.names else []):
        with suppress(OverflowError, ValueError):
            values[place] = value.as_py()
    return values
