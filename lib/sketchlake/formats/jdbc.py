"""A database's table or view, read by Spark over JDBC. Its columns are known only once Spark has started."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.engine.seam import Workload
from sketchlake.errors import Mistakes, UserError, suggestion
from sketchlake.sources.columns import find_column
from sketchlake.sources.source import Batch, Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_ROW_BYTES, _ROWS_A_FETCH = 150, 10_000


@dataclass
class JdbcSource(Source):
    def __post_init__(self) -> None:
        if not self.config.table:
            raise UserError("A database needs `table`: a table, a view, or a query in brackets with an alias.")
        if self.config.password_env and self.config.password_env not in os.environ:
            raise UserError(f"The environment has no {self.config.password_env}. Set it to the database's password.")

    def schemas(self) -> dict[pa.Schema, str]:
        return {}

    @property
    def workload(self) -> Workload:
        return Workload(0, "reading a database")

    def origins(self) -> list[str]:
        return [self.config.path]

    @functools.cached_property
    def size(self) -> int:
        from pyspark.sql import SparkSession

        counted = f"(SELECT COUNT(*) AS n FROM {self.config.table}) counted"
        return _ROW_BYTES * self._load(SparkSession.builder.getOrCreate(), counted).collect()[0][0]

    def _load(self, spark: SparkSession, table: str | None) -> DataFrame:
        from sketchlake.formats.databases import jdbc_options, talking_to

        with talking_to(self.config.path):
            options = jdbc_options(spark, self.config.path, self.config) | {"dbtable": str(table)}
            return spark.read.format("jdbc").options(fetchsize=_ROWS_A_FETCH, preferTimestampNTZ=True, **options).load()

    def local_batches(self) -> Iterator[Batch]:
        raise UserError("Only Spark reads a database. Run the job first.")

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        from pyspark.sql.pandas.types import to_arrow_schema

        frame = self._load(spark, self.config.table)
        schema = to_arrow_schema(frame.schema, timezone="UTC")
        if lacking := [name for name in self.request.stored_columns if not find_column(schema, name)]:
            raise Mistakes(
                [f"{self.config.table} has no column {name!r}. {suggestion(name, schema.names)}" for name in lacking]
            )
        return [(frame, schema)]
