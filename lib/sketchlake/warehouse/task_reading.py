"""Reads a warehouse table inside Spark tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.engine.tasks import map_pieces
from sketchlake.warehouse.files import DataFile

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _batches(files: list[DataFile], columns: list[str]) -> Iterator[pa.RecordBatch]:
    return chain.from_iterable(file.batches(columns) for file in files)


def read_files(
    engine: Engine, files: list[DataFile], columns: list[str], send: Callable[[pa.RecordBatch], Outbox]
) -> Messages:
    if not files:
        return Messages(engine)
    return Messages.of_pieces(engine, files, lambda own: chain.from_iterable(map(send, _batches(own, columns))))


def frame_of(engine: Engine, files: list[DataFile], schema: pa.Schema) -> DataFrame:
    """Without Spark's own readers, which on an object store would need jars of their own."""
    schema = pa.schema([field.remove_metadata() for field in schema])

    def read(own: list[DataFile]) -> Iterator[pa.RecordBatch]:
        return (batch.select(schema.names).cast(schema) for batch in _batches(own, schema.names))

    return map_pieces(engine.sql, files, read, schema)
