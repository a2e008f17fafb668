"""Delta tables, read by Spark, which honours deletion vectors and column mapping."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from sketchlake import storage
from sketchlake.errors import UserError
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, Source, pick_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@dataclass
class DeltaSource(Source):
    def __post_init__(self) -> None:
        try:
            table = DeltaTable(self.config.path)
            # Every pass reads this version, though the table may grow meanwhile.
            self._version, self._schema = table.version(), pa.schema(table.schema().to_arrow())
            files = table.get_add_actions()
            self._size = sum(files["size_bytes"].to_pylist())
            self._rows = sum(filter(None, files["num_records"].to_pylist()))
            self.searched_rows = self._rows if self.request.window else 0
        except (DeltaError, OSError) as error:
            raise UserError(f"Cannot open the Delta table {self.config.path}: {error}. Check `path`.") from None

    def schemas(self) -> dict[pa.Schema, str]:
        return {self._schema: self.config.path}

    @property
    def size(self) -> int:
        return 2 * self._size

    @property
    def most_rows(self) -> int:
        return self._rows or self.size  # a log need not have the counts

    def origins(self) -> list[str]:
        return [self.config.path]

    def local_batches(self) -> Iterator[Batch]:
        file, found = (
            InputFile(self.config.path, 0),
            {name: find_column(self._schema, name) for name in self.request.columns},
        )
        for batch in DeltaTable(file.location, self._version).scan():
            yield Batch(pick_columns(pa.record_batch(batch), file, found), file.location)

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        reader = spark.read.format("delta").option("versionAsOf", self._version)
        frame = reader.load(storage.spark_path(self.config.path))
        window = self.request.window
        time = window and find_column(self._schema, window.column)
        if window and time and (unwanted := window.unwanted(time.value_type)):
            name = time.sql()
            outside = (f"({name} < {_literal(low)} OR {name} >= {_literal(high)})" for low, high in unwanted)
            frame = frame.where(f"{name} IS NULL OR {' AND '.join(outside)}")
        return [(frame, self._schema)]


def _literal(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat()}'"
    return f"DATE '{value}'" if isinstance(value, date) else repr(value)
