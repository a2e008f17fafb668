"""The interface between file formats and jobs. A job gives a Request, and a Source answers with batches."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from sketchlake.engine.seam import Workload
from sketchlake.errors import UserError
from sketchlake.sources.columns import fold, match_name
from sketchlake.sql.conditions import Condition

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from sketchlake.config import SourceConfig
    from sketchlake.sources.columns import Column
    from sketchlake.sources.files import InputFile
    from sketchlake.sources.lookups import LookupTable
    from sketchlake.sources.steps import Plan
    from sketchlake.sources.window import Window

Found = TypeVar("Found")

_OPENED_AT_ONCE = 16  # Opening a file on an object store is mostly waiting, so this can be more than the cores.


class Derivation(Protocol):
    """Computes a column from other columns without SQL. A lookup is an example."""

    def columns(self) -> list[str]: ...

    def result_type(self, types: Mapping[str, pa.DataType]) -> pa.DataType: ...

    def __call__(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array: ...


class DayOf(NamedTuple):
    """Says that a job uses only the day of a time. A reader may then give any time of the same day."""

    column: str
    zone: str


@dataclass(frozen=True)
class Request:
    """The columns and conditions that a job needs. Columns have the names that the config uses."""

    required: list[str]  # every file must have these
    labels: list[str] = field(default_factory=list)  # columns with few distinct values; null if a file lacks them
    # columns of any type, passed on unchanged; null if a file lacks them
    carried: list[str] = field(default_factory=list)
    has_prose: bool = False
    lists: list[str] = field(default_factory=list)  # the required columns that contain lists
    conditions: dict[str, Condition] = field(default_factory=dict)
    window: Window | None = None
    day_of: DayOf | None = None
    allows_label_lists: bool = False  # whether a label column may be an array, unless it is also required
    # `open_source` fills in these two from the config.
    computed: dict[str, Condition | Derivation] = field(default_factory=dict)
    where: Condition | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.required + self.labels + self.carried))

    @property
    def used_columns(self) -> list[str]:
        """The stored and computed columns that the job, its conditions and `where` use."""
        expressions = filter(None, [*self.conditions.values(), self.where])
        return [*self.columns, *(name for each in expressions for name in each.columns())]

    @functools.cached_property
    def stored_columns(self) -> list[str]:
        """The columns that a reader must supply."""
        inputs = (name for own in self.computed_for(self.used_columns) for name in self.computed[own].columns())
        names = dict.fromkeys([*self.used_columns, *inputs])
        return [name for name in names if self.spelling(name) not in self.computed]

    def spelling(self, name: str) -> str:
        """Return a computed column's name as it was declared. Any other name is returned unchanged."""
        return match_name(name, self.computed) or name

    def computed_for(self, names: Iterable[str], waiting: tuple[str, ...] = ()) -> list[str]:
        """Return the computed columns that these names need. Each comes after the columns that it uses."""
        ordered: list[str] = []
        for name in map(self.spelling, names):
            if name in waiting:
                raise UserError(f"the column {name!r} is made of itself. Give the computed one another name.")
            if name in self.computed and name not in ordered:
                ordered += [*self.computed_for(self.computed[name].columns(), (*waiting, name)), name]
        return list(dict.fromkeys(ordered))

    def may_be_list(self, name: str) -> bool:
        return self.allows_label_lists and name not in self.required


@dataclass
class Batch:
    columns: dict[str, pa.Array]
    file: str
    conditions: dict[str, pa.Array] = field(default_factory=dict)  # null counts as false

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, wanted: Any) -> Batch:
        columns = {name: column.filter(wanted) for name, column in self.columns.items()}
        conditions = {name: flags.filter(wanted) for name, flags in self.conditions.items()}
        return Batch(columns, self.file, conditions)


@dataclass
class Malformed:
    """Lines that did not parse into columns."""

    lines: list[str]
    file: str
    reason: str


@dataclass
class Filtered:
    """The number of rows that the source's `where` removed."""

    rows: int


Supplied = Batch | Malformed | Filtered


@dataclass(frozen=True)
class Piece:
    """A part of a file that one task reads."""

    file: InputFile
    size: int
    parts: Any = None  # what the format's reader needs to know
    start: int | None = None  # the byte at which it starts, in a text file that several tasks share


@dataclass
class Source(ABC):
    config: SourceConfig
    request: Request
    files: list[InputFile]  # those that the request's window needs
    # `open_source` sets these three.
    plan: Plan = field(init=False)
    sql_for_spark: str | None = field(init=False, default=None)  # describes the first step that needs Spark
    lookups_for_spark: list[tuple[LookupTable, Source]] = field(init=False, default_factory=list)  # not read yet

    # The number of rows in which a dated run finds bad times, if that is more than the rows that it reads.
    searched_rows = 0
    untyped = False  # whether every value comes as text
    has_utc_times = False  # whether the format says that its times of day are in UTC

    @abstractmethod
    def schemas(self) -> dict[pa.Schema, str]:
        """Return each distinct schema of the files, with the name of one file that has it."""

    def frames(self, spark: SparkSession) -> list[tuple[DataFrame, pa.Schema]]:
        """The stored rows of a source that only Spark can read."""
        return []

    def stored_batches(self) -> Iterator[Batch | Malformed]:
        raise UserError(f"Only Spark reads {self.config.origin}. Run the job first.")

    def local_batches(self) -> Iterator[Batch | Malformed]:
        """Read the rows in this process. This is for the small inputs of commands that start no engine."""
        if self.sql_for_spark:
            raise UserError(f"{self.config.origin} needs Spark for {self.sql_for_spark}. Run the job first.")
        return (batch for batch in self.plan.run(self.stored_batches()) if not isinstance(batch, Filtered))

    @property
    def field_names(self) -> frozenset[str] | None:
        """The names of all nested fields that may be needed. None means all fields, as when Spark evaluates SQL."""
        if self.sql_for_spark or self.request.carried:
            return None
        request = self.request
        expressions = [*request.computed.values(), *request.conditions.values(), request.where]
        words = [word for each in expressions if isinstance(each, Condition) for word in each.words()]
        names = [*words, *request.stored_columns]
        return frozenset(fold(part) for name in names for part in [name, *name.split(".")])

    @property
    def size(self) -> int:
        """The approximate size in bytes, uncompressed."""
        return sum(file.size * (4 if file.codec else 1) for file in self.files)

    @property
    def most_rows(self) -> int:
        """An upper bound on the number of rows.

        Tasks must choose a part for each row before the rows are counted. So jobs plan enough parts for this number. If
        there are fewer rows, several parts share a task.
        """
        return self.size // 4

    @property
    def workload(self) -> Workload:
        lookups = [source.workload for _, source in self.lookups_for_spark]
        return Workload.merged([Workload(self.size, self.sql_for_spark), *lookups])

    def may_have(self, column: str) -> bool:
        """Whether a column that is in no schema may still appear in rows that have not been read yet."""
        return False

    def origins(self) -> list[str]:
        """The values that the rejects of this source can have in their column `file`."""
        return [file.location for file in self.files]


class DirectReader(ABC):
    """Reads pieces with PyArrow inside the tasks. This avoids the slow conversion from Spark's rows to Arrow."""

    @abstractmethod
    def read(self, piece: Piece) -> Iterator[Batch | Malformed]: ...


class DirectSource(Source):
    @property
    def is_direct(self) -> bool:
        """Whether PyArrow can supply the rows."""
        return True

    @abstractmethod
    def pieces(self) -> list[Piece]: ...

    @abstractmethod
    def reader(self) -> DirectReader:
        """The reader is sent to every task, so it must not hold the list of files."""

    def of_each_file(self, read: Callable[[InputFile], Found]) -> list[Found]:
        """Reads a little of every file, such as its header."""
        with ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
            return list(pool.map(read, self.files))

    def stored_batches(self) -> Iterator[Batch | Malformed]:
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
    except (pa.ArrowException, OSError, EOFError) as error:
        if isinstance(error, MemoryError):
            raise
        if "straddl" in str(error):  # Arrow's message for a row that is longer than a block.
            raise UserError(
                f"{location} has a row of over 8 MB, or a quote that is never closed. Fix it, or use Parquet."
            ) from None
        raise UserError(
            f"Cannot read {location}: {' '.join(str(error).split()).rstrip('.')}. "
            "Repair or remove the file, or check `format` and `encoding`."
        ) from None


def with_partitions(schema: pa.Schema, file: InputFile) -> pa.Schema:
    """Add the columns from the file's folders. A column in the file has priority over a folder of the same name."""
    own = {name.casefold() for name in schema.names}
    folders = [pa.field(key, pa.string()) for key in file.partitions if key.casefold() not in own]
    return pa.schema([*schema, *folders], schema.metadata)


def pick_columns(batch: pa.RecordBatch, file: InputFile, found: dict[str, Column | None]) -> dict[str, pa.Array]:
    """Take each column from the batch, or else from the file's folder names, or else fill it with nulls."""
    picked = {}
    for name, column in found.items():
        if column and column.path[0] in batch.schema.names:
            picked[name] = column.read(batch)
        else:
            value = file.partitions[column.path[0]] if column else None
            picked[name] = pa.repeat(pa.scalar(value, pa.string()), batch.num_rows)
    return picked
