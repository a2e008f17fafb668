"""Event columns that are computed without SQL: columns from a lookup table, and a time made of two columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array
from sketchlake.config import LookupConfig
from sketchlake.errors import UserError
from sketchlake.sources.ids import as_text, id_text, is_single_value, is_text, plain
from sketchlake.sources.source import Batch, Malformed
from sketchlake.sql.values import NeedsSpark

# Every task holds the whole table.
MOST_ROWS = 2_000_000
MOST_BYTES = 256 << 20
_MOST_DICTIONARY_VALUES = 1 << 16


@dataclass
class LookupTable:
    name: str
    config: LookupConfig
    are_events_untyped: bool = False
    _hashes: Array | None = None  # of the keys, sorted
    _kept: pa.Table | None = None  # in the same order

    @property
    def kept(self) -> pa.Table:
        if self._kept is None:
            raise NeedsSpark(f"reading the lookup {self.name}")
        return self._kept

    def check_size(self, rows: int, size: int = 0) -> None:
        if rows > MOST_ROWS or size > MOST_BYTES:
            raise UserError(
                f"The lookup {self.name} is over the limit of {MOST_ROWS:,} rows or {MOST_BYTES >> 20} MB. "
                "Narrow it with `where` and `keep`, or join it to the log beforehand."
            )

    def fill(self, batches: Iterable[Batch | Malformed], untyped: bool) -> None:
        """Load the table. Rows without a key are dropped, because they can match no event."""
        keys = [pa.array([], pa.string())]
        tables = []
        rows = size = 0
        for batch in batches:
            if isinstance(batch, Malformed):
                raise UserError(f"In {batch.file}, a {batch.reason}: {batch.lines[0][:200]}. Fix it.")
            key = id_text([batch.columns[name] for name in self.config.on.values()], untyped).cast(pa.string())
            table = pa.table({name: plain(batch.columns[column]) for name, column in self.config.keep.items()})
            keys.append(key.drop_null())
            tables.append(table.filter(key.is_valid()))
            rows += len(table)
            size += table.nbytes
            self.check_size(rows, size)
        texts = pa.concat_arrays(keys)
        if not len(texts):
            raise UserError(f"The lookup {self.name} has no row with a key. Check its `path`, `on` and `where`.")
        hashes = _hashes_of(texts)
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        if len(repeats := np.flatnonzero(self._hashes[1:] == self._hashes[:-1])):
            raise UserError(
                f"The lookup {self.name} has the key {texts[order[repeats].min()].as_py()!r} in more than one row of "
                f"{self.config.origin}. Keep one row for each {' and '.join(self.config.on.values())}."
            )
        joined = {name: _joined([table[name] for table in tables]).take(order) for name in self.config.keep}
        self._kept = pa.table({name: _compact(column) for name, column in joined.items()})

    def places(self, keys: list[pa.Array]) -> pa.Array:
        """Return the index of each event's row in the table, or null if there is no match."""
        assert self._hashes is not None
        sought = id_text(keys, self.are_events_untyped).cast(pa.string()).dictionary_encode()
        hashes = _hashes_of(sought.dictionary)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        return pa.array(places, mask=self._hashes[places] != hashes).take(sought.indices)


def _hashes_of(texts: pa.Array) -> Array:
    # This loads Numba, which reading a small file of stops does not need.
    from sketchlake.arrays.keys import hash_texts

    return hash_texts(texts)


def _joined(columns: list[pa.ChunkedArray]) -> pa.Array:
    """Join the chunks into one array. Files may differ in the column's type, or lack the column and give nulls."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    kinds = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    kind = kinds.pop() if len(kinds) == 1 else pa.string()

    def fitted(chunk: pa.Array) -> pa.Array:
        if chunk.null_count == len(chunk):
            return pa.nulls(len(chunk), kind)
        return chunk if chunk.type == kind else as_text(chunk).cast(kind)

    return pa.concat_arrays(list(map(fitted, chunks)))


def _compact(column: pa.Array) -> pa.Array:
    is_label = is_text(column.type) and pc.count_distinct(column).as_py() <= _MOST_DICTIONARY_VALUES
    return column.dictionary_encode() if is_label else column


@dataclass(frozen=True)
class LookedUp:
    table: LookupTable
    name: str

    def columns(self) -> list[str]:
        return list(self.table.config.on)

    def result_type(self, types: Mapping[str, pa.DataType]) -> pa.DataType:
        _check_single_values(types, f"The lookup {self.table.name}")
        return self.table.kept[self.name].type

    def __call__(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        return self.table.kept[self.name].chunk(0).take(self.table.places(list(columns.values())))


@dataclass
class JoinedTime:
    date: str
    clock: str
    is_utc: bool = False  # true if the file format specifies UTC

    def columns(self) -> list[str]:
        return [self.date, self.clock]

    def result_type(self, types: Mapping[str, pa.DataType]) -> pa.DataType:
        _check_single_values(types, "`time`")
        return pa.string()

    def __call__(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """Join the date and the time of day. If the time of day is missing, the date alone is used."""
        date = as_text(plain(columns[self.date])).cast(pa.string())
        clock = as_text(plain(columns[self.clock])).cast(pa.string())
        # Spreadsheets and pandas add 00:00 to a date, and add a dummy date to a time of day. Remove both.
        date = _without(date, ":", r"[T ]0?0:00(:00(\.0+)?)?Z?$")
        clock = _without(clock, "-", r"^\d{4}-\d\d-\d\d[T ]")
        is_clock = pc.match_substring(clock, ":")
        moment = pc.binary_join_element_wise(date, " ", clock, "Z" if self.is_utc else "", "")
        return pc.if_else(is_clock.fill_null(False), moment, date)


def _without(text: pa.Array, sign: str, pattern: str) -> pa.Array:
    return pc.replace_substring_regex(text, pattern, "") if pc.match_substring(text, sign).true_count else text


def _check_single_values(types: Mapping[str, pa.DataType], what: str) -> None:
    for name, kind in types.items():
        if not is_single_value(kind):
            raise UserError(f"{what} uses the column {name!r}, which is a {kind}. Name a column of single values.")
