"""The seam between formats and jobs: what a job asks of a source, and the batches that it gets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sketchlake.engine.seam import Workload
from sketchlake.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from sketchlake.config import SourceConfig
    from sketchlake.sources.columns import Column
    from sketchlake.sources.files import InputFile
    from sketchlake.sources.window import Window
    from sketchlake.sql.conditions import Condition

# Columns that a Spark frame may add to the source's own.
FILE, MALFORMED = "_sketchlake_file", "_sketchlake_malformed"


@dataclass(frozen=True)
class Request:
    """What a job reads. Columns go by the names that the config gives them."""

    required: list[str]  # every file must have these
    labels: list[str] = field(default_factory=list)  # few distinct values; null in a file without them
    has_prose: bool = False
    lists: list[str] = field(default_factory=list)  # those of the required that hold lists
    conditions: dict[str, Condition] = field(default_factory=dict)
    window: Window | None = None
    computed: dict[str, Condition] = field(default_factory=dict)  # columns that SQL makes of the stored ones
    where: Condition | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.required + self.labels))

    @property
    def stored_columns(self) -> list[str]:
        """All that must be read: for the job, its conditions, and the computed columns."""
        expressions = filter(None, [*self.conditions.values(), *self.computed.values(), self.where])
        names = dict.fromkeys([*self.columns, *(name for each in expressions for name in each.columns())])
        return [name for name in names if name not in self.computed]

    @property
    def needs_sql(self) -> bool:
        """For every row, so that PyArrow cannot supply any."""
        return bool(self.computed or self.where)


@dataclass
class Batch:
    columns: dict[str, pa.Array]
    file: str | pa.Array
    conditions: dict[str, pa.Array] = field(default_factory=dict)
    is_repeat: bool = False  # rows that another pass accounts for, read again for their conditions

    def where(self, wanted: Any) -> Batch:
        columns, conditions = (
            {name: own.filter(wanted) for name, own in each.items()} for each in (self.columns, self.conditions)
        )
        return Batch(
            columns, self.file if isinstance(self.file, str) else self.file.filter(wanted), conditions, self.is_repeat
        )


@dataclass
class Malformed:
    """Lines that did not parse into columns."""

    lines: list[str]
    file: str | pa.Array
    reason: str


@dataclass
class Filtered:
    """Rows that the source's `where` has left out."""

    rows: int


@dataclass(frozen=True)
class Piece:
    """A part of a file that one task reads."""

    file: InputFile
    size: int
    parts: Any = None


@dataclass
class Source(ABC):
    config: SourceConfig
    request: Request
    files: list[InputFile]  # those that the request's window needs

    searched_rows = 0  # if a dated reading finds the bad times of more rows than it reads: how many
    malformed = ""  # the reason for a frame's MALFORMED
    untyped = False  # whether every value comes as text

    @abstractmethod
    def schemas(self) -> dict[pa.Schema, str]:
        """Each schema among the files, with a file that has it."""

    @abstractmethod
    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        """The rows through Spark, which alone evaluates conditions."""

    @abstractmethod
    def local_batches(self) -> Iterator[Batch | Malformed]:
        """The rows in this process, for small inputs of the commands that start no JVM."""

    @property
    def size(self) -> int:
        """Roughly its bytes, uncompressed."""
        return sum(file.size * (4 if file.codec else 1) for file in self.files)

    @property
    def most_rows(self) -> int:
        """Rows are sent on before they are counted, so to as many parts as there could be, which then share tasks."""
        return self.size // 4

    @property
    def workload(self) -> Workload:
        needs_sql = self.request.needs_sql or self.request.conditions
        is_direct = isinstance(self, DirectSource) and self.is_direct and not needs_sql
        return Workload(self.size, None if is_direct else "evaluating rules, `columns` and `where` on this input")

    def may_have(self, column: str) -> bool:
        """Whether a column that no schema shows may turn up later."""
        return False

    def origins(self) -> list[str]:
        """What this reading's rejects can have as their file."""
        return [file.location for file in self.files]


class DirectReader(ABC):
    """Reads pieces with PyArrow inside the tasks, which spares the costly trip through Spark's rows."""

    @abstractmethod
    def read(self, piece: Piece) -> Iterator[Batch | Malformed]: ...


class DirectSource(Source):
    @property
    def is_direct(self) -> bool:
        """Whether PyArrow can supply the rows."""
        return not self.request.needs_sql

    @abstractmethod
    def pieces(self) -> list[Piece]: ...

    @abstractmethod
    def reader(self) -> DirectReader:
        """It is sent to every task, so it holds no list of files."""

    def local_batches(self) -> Iterator[Batch | Malformed]:
        for piece in self.pieces():
            yield from self.reader().read(piece)


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(
            f"Cannot decode {location}: {error}. Set `encoding` to the file's own. Windows saves Shift_JIS as cp932."
        ) from None
    except FileNotFoundError:
        raise UserError(
            f"{location} is missing. If the input has just changed, run again. Otherwise restore the file."
        ) from None
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError):
            raise
        if "straddl" in str(error):  # Arrow's word for a row that is longer than a block
            raise UserError(
                f"{location} has a row of over 8 MB, or a quote that is never closed. Mend it, or use Parquet."
            ) from None
        raise UserError(
            f"Cannot read {location}: {' '.join(str(error).split()).rstrip('.')}. "
            "Repair or remove the file, or check `format` and `encoding`."
        ) from None


def with_partitions(schema: pa.Schema, file: InputFile) -> pa.Schema:
    """A file's own column wins over a folder of the same name."""
    own = {name.casefold() for name in schema.names}
    folders = [pa.field(key, pa.string()) for key in file.partitions if key.casefold() not in own]
    return pa.schema([*schema, *folders], schema.metadata)


def pick_columns(batch: pa.RecordBatch, file: InputFile, found: dict[str, Column | None]) -> dict[str, pa.Array]:
    """Each named column from the batch, else from the file's folders, else as nulls."""
    picked = {}
    for name, column in found.items():
        if column and column.path[0] in batch.schema.names:
            picked[name] = column.read(batch)
        else:
            value = file.partitions[column.path[0]] if column else None
            picked[name] = pa.repeat(pa.scalar(value, pa.string()), batch.num_rows)
    return picked
