"""Sources that are not files: a frame from the caller, and a table or view of Spark's catalog."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sketchlake.config import LocatedConfig
from sketchlake.engine.seam import Workload
from sketchlake.errors import UserError
from sketchlake.formats import geometries
from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Piece, Source, pick_columns
from sketchlake.sources.through_spark import arrow_schema, within_window

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 8 << 20
_ROW_BYTES = 150
_PROSE_BYTES = 4000


def is_spark_frame(frame: object) -> bool:
    return hasattr(frame, "sparkSession") and _library(frame) == "pyspark"


def _library(frame: object) -> str:
    """Return the frame's library. A subclass belongs to its parent's library, so a GeoDataFrame is pandas."""
    libraries = [kind.__module__.partition(".")[0] for kind in type(frame).__mro__]
    return next((name for name in libraries if name in ("pyspark", "pandas", "polars")), libraries[0])


@dataclass
class LocalFrameSource(DirectSource):
    """pandas, Polars, or anything else that has Arrow's stream interface."""

    def __post_init__(self) -> None:
        given = self.config.given
        if _library(given.frame) == "pandas":
            self._table = self._from_pandas(given.frame)
            return
        if _library(given.frame) == "polars" and hasattr(given.frame, "collect"):
            given.frame = given.frame.collect()
        if not (hasattr(given.frame, "__arrow_c_stream__") or isinstance(given.frame, pa.RecordBatch)):
            raise UserError(f"a {type(given.frame).__name__} is no frame. Give one of Spark, pandas, Polars or Arrow.")
        if not isinstance(given.frame, pa.Table):  # a stream can be read only once, and a job opens a source again
            given.frame = pa.table(given.frame.to_arrow() if _library(given.frame) == "polars" else given.frame)
        self._table = given.frame

    def _from_pandas(self, frame: Any) -> pa.Table:
        """Convert only the columns that are used, so that an unsupported type in another column causes no error."""
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        names = [str(name) for name in frame.columns]
        # With maps as stand-ins, any nested name such as `geo.country` is found.
        headings = pa.schema([(name, pa.map_(pa.string(), pa.null())) for name in names])
        used = {column.path[0] for name in self.request.stored_columns if (column := find_column(headings, name))}
        if repeated := [name for name in used if names.count(name) > 1]:
            raise UserError(f"the frame has two columns named {repeated[0]!r}. Rename one.")
        shapes = getattr(frame, "active_geometry_name", None) if isinstance(self.config, LocatedConfig) else None
        columns = {
            name: _from_series(frame.iloc[:, place]) if name in used else pa.nulls(len(frame))
            for place, name in enumerate(names)
            if name != shapes
        }
        if shapes and isinstance(self.config, LocatedConfig):
            columns = geometries.with_points(columns, frame.geometry, frame.crs, self.config, self.config.origin)
        return pa.table(columns)

    def schemas(self) -> dict[pa.Schema, str]:
        return {self._table.schema: self.config.origin}

    @property
    def size(self) -> int:
        return self._used.nbytes

    @property
    def most_rows(self) -> int:
        return len(self._table)

    def origins(self) -> list[str]:
        return [self.config.origin]

    @functools.cached_property
    def _used(self) -> pa.Table:
        found = (find_column(self._table.schema, name) for name in self.request.stored_columns)
        return self._table.select(list(dict.fromkeys(column.path[0] for column in found if column)))

    def pieces(self) -> list[Piece]:
        file = InputFile(self.config.origin, self.size)
        rows = max(1, min(_BATCH_ROWS, len(self._used) * _BATCH_BYTES // max(self.size, 1)))
        slices = (self._used.slice(start, rows) for start in range(0, len(self._used), rows))
        return [Piece(file, self.size * len(each) // len(self._used), _Slice(each)) for each in slices]

    def reader(self) -> DirectReader:
        return _SliceReader(self.request.stored_columns)


def _from_series(series: Any) -> pa.ChunkedArray | pa.Array:
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(series, from_pandas=True)
    # A column of objects may mix numbers and text, as ids from a spreadsheet do.
    texts = series.map(lambda value: f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value))
    return pa.array(texts.astype(object), pa.string(), mask=series.isna().to_numpy())


@dataclass(frozen=True)
class _Slice:
    rows: pa.Table

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would send the whole frame's buffers with each slice."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.rows.schema) as writer:
            writer.write_table(self.rows)
        return _unpickled_slice, (sink.getvalue(),)


def _unpickled_slice(data: pa.Buffer) -> _Slice:
    return _Slice(pa.ipc.open_stream(data).read_all())


@dataclass
class _SliceReader(DirectReader):
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch]:
        rows = piece.parts.rows
        viewless = [
            field.with_type(pa.large_string()) if field.type == pa.string_view() else field for field in rows.schema
        ]
        found = {name: find_column(viewless, name) for name in self.columns}
        for batch in rows.cast(pa.schema(viewless)).combine_chunks().to_batches():
            yield Batch(pick_columns(batch, piece.file, found), piece.file.location)


@dataclass
class SparkSource(Source):
    """A Spark DataFrame, or a table of Spark's catalog. The columns of a table are unknown until a session exists."""

    def __post_init__(self) -> None:
        self._frame: DataFrame | None = self.config.given.frame
        if self._frame is None and (session := _active_session()):
            self._frame = self._table(session)

    def _table(self, spark: SparkSession) -> DataFrame:
        from pyspark.errors import AnalysisException

        try:
            frame = spark.table(str(self.config.table))
            arrow_schema(frame)  # Spark Connect looks the table up only when it is asked for the schema.
        except AnalysisException as error:
            cause = str(error).partition("\n")[0].split("SQLSTATE")[0].strip()
            raise UserError(f"Spark cannot read the table {self.config.table}: {cause}") from None
        return frame

    def schemas(self) -> dict[pa.Schema, str]:
        return {} if self._frame is None else {arrow_schema(self._frame): self.config.origin}

    @property
    def workload(self) -> Workload:
        # The session has not started yet, and the table may be a Delta table.
        return Workload(0, f"reading {self.config.origin}", reads_delta=self._frame is None)

    @functools.cached_property
    def most_rows(self) -> int:
        from pyspark.sql import SparkSession

        [(frame, _)] = self.frames(SparkSession.active() if self._frame is None else self._frame.sparkSession)
        return frame.count()

    @property
    def size(self) -> int:
        return self.most_rows * (_PROSE_BYTES if self.request.has_prose else _ROW_BYTES)

    def origins(self) -> list[str]:
        return [self.config.origin]

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        frame = self._table(spark) if self._frame is None else self._frame
        if frame.isStreaming:
            raise UserError(f"{self.config.origin} is a stream. Run the job on each of its batches with foreachBatch.")
        schema = arrow_schema(frame)
        return [(within_window(frame, schema, self.request.window), schema)]


def _active_session() -> SparkSession | None:
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.sql import SparkSession

    return SparkSession.getActiveSession()
