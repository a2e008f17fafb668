"""Files as a frame of Spark SQL: through one of its readers, or through ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake import storage
from sketchlake.engine.tasks import map_pieces
from sketchlake.sources.columns import match_name
from sketchlake.sources.files import InputFile, base_folder
from sketchlake.sources.source import FILE, MALFORMED, Batch, Malformed, Piece, Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, DataFrameReader, SparkSession


def load_files(reader: DataFrameReader, files: list[InputFile], source: Source) -> DataFrame:
    keys = {key for file in files for key in file.partitions}
    if any(match_name(name, keys) for name in source.request.stored_columns):
        reader = reader.option("basePath", storage.spark_path(base_folder(source.config.path)))
    frame = reader.load([storage.spark_pattern(file.location) for file in files])
    return frame.selectExpr("*", f"_metadata.file_path AS {FILE}")


def frame_of_batches(
    spark: SparkSession, pieces: list[Piece], read: Callable[[Piece], Iterator[Batch | Malformed]], schema: pa.Schema
) -> DataFrame:
    """With FILE and MALFORMED."""
    whole = pa.schema([*schema, pa.field(FILE, pa.string()), pa.field(MALFORMED, pa.string())])

    def widened(own: list[Piece]) -> Iterator[pa.RecordBatch]:
        for batch in (batch for piece in own for batch in read(piece)):
            columns = batch.columns if isinstance(batch, Batch) else {MALFORMED: pa.array(batch.lines, pa.string())}
            rows = len(next(iter(columns.values())))
            columns = columns | {FILE: pa.repeat(batch.file, rows)}
            yield pa.record_batch([columns.get(each.name, pa.nulls(rows, each.type)) for each in whole], schema=whole)

    return map_pieces(spark, pieces, widened, whole)
