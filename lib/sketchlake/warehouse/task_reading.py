"""Reads the files of a warehouse table inside an engine's tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain

import pyarrow as pa

from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.warehouse.files import DataFile


def _batches(files: list[DataFile], columns: list[str]) -> Iterator[pa.RecordBatch]:
    return chain.from_iterable(file.batches(columns) for file in files)


def read_files(
    engine: Engine, files: list[DataFile], columns: list[str], send: Callable[[pa.RecordBatch], Outbox]
) -> Messages:
    if not files:
        return Messages(engine)
    return Messages.of_pieces(engine, files, lambda own: chain.from_iterable(map(send, _batches(own, columns))))
