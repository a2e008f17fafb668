"""ORC files, read by stripe with PyArrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import orc

from sketchlake.sources.columns import find_column
from sketchlake.sources.files import InputFile
from sketchlake.sources.source import Batch, DirectReader, DirectSource, Piece, pick_columns, reading, with_partitions

_BATCH_ROWS = 1 << 17
_COMPRESSION = 4


@contextmanager
def _opened(file: InputFile) -> Iterator[orc.ORCFile]:
    with reading(file.location), file.open_seekable() as stream:
        yield orc.ORCFile(stream)


def _schema(stored: orc.ORCFile) -> pa.Schema:
    """Spark writes instants without a time zone. We assume UTC, which is the JVM's zone on nearly every cluster."""
    if b"org.apache.spark.version" not in stored.metadata:
        return stored.schema
    instant = pa.timestamp("ns", "UTC")
    return pa.schema(
        [field.with_type(instant) if field.type == pa.timestamp("ns") else field for field in stored.schema]
    )


@dataclass
class OrcSource(DirectSource):
    def __post_init__(self) -> None:
        self._footers = self.of_each_file(_read_footer)

    @property
    def size(self) -> int:
        return _COMPRESSION * super().size

    @property
    def most_rows(self) -> int:
        return sum(rows for _, rows, _ in self._footers)

    def schemas(self) -> dict[pa.Schema, str]:
        return {schema: pieces[0].file.location for schema, _, pieces in self._footers if pieces}

    def pieces(self) -> list[Piece]:
        return [piece for _, _, pieces in self._footers for piece in pieces]

    def reader(self) -> DirectReader:
        return _Reader(self.request.stored_columns)


def _read_footer(file: InputFile) -> tuple[pa.Schema, int, list[Piece]]:
    with _opened(file) as stored:
        pieces = [Piece(file, file.size // stored.nstripes, stripe) for stripe in range(stored.nstripes)]
        return with_partitions(_schema(stored), file), stored.nrows, pieces


@dataclass
class _Reader(DirectReader):
    columns: list[str]

    def read(self, piece: Piece) -> Iterator[Batch]:
        file = piece.file
        with _opened(file) as stored:
            schema = _schema(stored)
            found = {name: find_column(with_partitions(schema, file), name) for name in self.columns}
            used = {column.path[0] for column in found.values() if column} & set(schema.names)
            stripe = stored.read_stripe(piece.parts, list(used) or schema.names[:1])
        stripe = stripe.cast(pa.schema(map(schema.field, stripe.schema.names)))
        for start in range(0, len(stripe), _BATCH_ROWS):
            yield Batch(pick_columns(stripe.slice(start, _BATCH_ROWS), file, found), file.location)
