"""Any other database, which Spark reads with the user's JDBC driver. The columns are unknown until Spark starts."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.databases.server import password_of, refusal
from sketchlake.engine.seam import Workload
from sketchlake.formats.databases import required_table
from sketchlake.sources.source import Source
from sketchlake.sources.through_spark import arrow_schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_ROW_BYTES = 150
_ROWS_A_FETCH = 10_000


@dataclass
class JdbcSource(Source):
    def __post_init__(self) -> None:
        self._table = required_table(self.config)
        password_of(self.config)  # so that `check` reports a missing variable
        self._rows: int | None = None

    def schemas(self) -> dict[pa.Schema, str]:
        return {}

    @property
    def workload(self) -> Workload:
        return Workload(0, "reading a database over JDBC")

    def origins(self) -> list[str]:
        return [self.config.origin]

    @property
    def size(self) -> int:
        from pyspark.sql import SparkSession

        if self._rows is None:
            counted = self._load(SparkSession.active(), f"(SELECT COUNT(*) AS n FROM {self._table}) counted")
            self._rows = int(counted.collect()[0][0])
        return _ROW_BYTES * self._rows

    def _load(self, spark: SparkSession, table: str) -> DataFrame:
        password = password_of(self.config)
        given = {"user": self.config.login, "password": password}
        reader = spark.read.format("jdbc").options(**{key: value for key, value in given.items() if value})
        reader = reader.options(url=self.config.path, dbtable=table, fetchsize=_ROWS_A_FETCH, preferTimestampNTZ=True)
        try:
            frame = reader.load()
            frame.schema  # noqa: B018  # over Spark Connect, this is what makes it connect
        except Exception as error:  # Catch every class, because any of them may contain the URL or the password.
            cause = _first_cause(error)
            remedy = "Pass its jar with --jars." if "No suitable driver" in cause else None
            raise refusal(self.config.path, password, cause, remedy) from None
        return frame

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        frame = self._load(spark, self._table)
        return [(frame, arrow_schema(frame))]


def _first_cause(error: Exception) -> str:
    """Return the JDBC driver's own message, without the exceptions that Spark wraps around it."""
    trace = error.getStackTrace() if hasattr(error, "getStackTrace") else getattr(error, "_stackTrace", "")
    causes = re.findall(r"^(?:Caused by)?: [\w.$]*(?:SQL|JDBC)\w*Exception: (.+)", f"{error}\n{trace}", re.MULTILINE)
    return causes[-1] if causes else str(error).partition("\n\tat ")[0]
