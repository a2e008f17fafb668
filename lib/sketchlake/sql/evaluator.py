"""Evaluates an expression over Arrow arrays, in this process, with DuckDB."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.errors import UserError
from sketchlake.sources.columns import match_name
from sketchlake.sources.ids import as_text, is_text, plain
from sketchlake.sources.times import to_instants
from sketchlake.sql.conditions import Condition
from sketchlake.sql.types import BOOLEAN, TEXT, sql_type
from sketchlake.sql.values import Value, cast_text, converted

if TYPE_CHECKING:
    import duckdb

    from sketchlake.sql.inputs import Input

# The translation never calls a function that opens a file. These settings would prevent it even after a bug.
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_local = threading.local()


def connection(zone: str = "UTC") -> duckdb.DuckDBPyConnection:
    """Return this thread's DuckDB connection. A forked process does not reuse the connection of its parent."""
    import duckdb

    opened = vars(_local).setdefault("connections", {})
    key = (os.getpid(), zone)
    if key not in opened:
        own = duckdb.connect(config=_SETTINGS)
        own.execute("SET TimeZone = ?", [zone])
        own.execute("SET Calendar = 'gregorian'")  # Otherwise the machine's locale chooses it.
        own.create_function("full_lower", lambda text: text.lower(), ["VARCHAR"], "VARCHAR")
        own.create_function("full_upper", lambda text: text.upper(), ["VARCHAR"], "VARCHAR")
        own.execute("SET lock_configuration = true")
        opened[key] = own
    return opened[key]


@dataclass(frozen=True)
class Clock:
    """The settings for reading text as a time."""

    zone: str = "UTC"
    date_order: str | None = None
    # A bad value in one of these columns does not stop the run, because the job rejects its row.
    time_columns: tuple[str, ...] = ()


@dataclass
class Evaluator:
    what: str  # such as "the rule buyers"
    condition: Condition
    clock: Clock
    is_test: bool  # whether it must give true or false
    _translated: dict[tuple[pa.DataType, ...], tuple[list[Input], Value]] = field(default_factory=dict)

    def translated(self, types: Mapping[str, pa.DataType]) -> tuple[list[Input], Value]:
        """Return the inputs and the translation for columns of these SQL types. It may raise NeedsSpark."""
        from sketchlake.sql.inputs import TypedExpression  # these import sqlglot
        from sketchlake.sql.translation import translate

        key = tuple(types.values())
        if key not in self._translated:
            expression = TypedExpression(self.condition, types)
            value = translate(expression, self.clock.zone)
            if self.is_test:
                self.check_test(value.type)
                value = cast_text(value, BOOLEAN, is_lenient=True) if value.type == TEXT else converted(value, BOOLEAN)
            self._translated[key] = expression.inputs, converted(value, TEXT) if value.type == pa.null() else value
        return self._translated[key]

    def check_test(self, kind: pa.DataType) -> None:
        if kind not in (BOOLEAN, TEXT, pa.null()):  # In a CSV file, a true/false column is text.
            raise UserError(f"{self.what} gives a {kind}, not true or false. Add a comparison.")

    def __call__(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        """`columns` must have exactly the columns that the expression uses."""
        if len(columns) == 1:
            [(name, column)] = columns.items()
            if pa.types.is_dictionary(column.type) and len(column.dictionary) < rows:
                # The dictionary may contain a bad value that no row uses. After an error, evaluate the rows themselves.
                with suppress(UserError):
                    return self._for_distinct_values(name, column)
        return self._for_each_row(columns, rows)

    def _for_distinct_values(self, name: str, column: pa.DictionaryArray) -> pa.Array:
        distinct = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
        results = self._for_each_row({name: distinct}, len(distinct))
        results = results.dictionary_encode() if is_text(results.type) else results
        places = column.indices
        return results.take(places.cast(pa.int64()).fill_null(len(distinct) - 1) if places.null_count else places)

    def _for_each_row(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        import duckdb

        inputs, value = self.translated({name: sql_type(column.type) for name, column in columns.items()})
        given = {f"c{place}": self.supplied(each, columns[each.column]) for place, each in enumerate(inputs)}
        table = pa.table(given or {"unused": pa.nulls(rows, BOOLEAN)})
        try:
            results = connection(self.clock.zone).from_arrow(table).project(value.sql).to_arrow_table()[0]
        except (duckdb.DataError, duckdb.InvalidInputException) as error:
            cause = re.sub(r"^[\w ]+ Error: ", "", str(error)).split("\n\nLINE")[0]
            raise UserError(f"Cannot evaluate {self.what}: {cause}") from None
        results = results.combine_chunks()
        return results if pa.types.is_nested(value.type) else results.cast(value.type)

    def supplied(self, wanted: Input, column: pa.Array) -> pa.Array:
        """Convert a column to the form that the expression needs."""
        from sketchlake.sql.inputs import Reading

        if wanted.reading == Reading.USUAL_HOSTS:
            from sketchlake.sql.usual_hosts import usual_hosts  # imports Numba

            return usual_hosts(as_text(plain(column)))
        if wanted.reading in (Reading.TIMES, Reading.TRIED_TIMES):
            return self._times(wanted, as_text(plain(column)))
        if pa.types.is_nested(wanted.type):
            return column
        if wanted.type == TEXT:
            return as_text(column)
        return plain(column).cast(wanted.type, safe=False)

    def _times(self, wanted: Input, text: pa.Array) -> pa.Array:
        """Read text as times. Text without a digit is null, as for numbers. So is a placeholder such as 0000-00-00."""
        from sketchlake.sql.inputs import Reading

        instants = to_instants(text, self.clock.zone, self.clock.date_order)
        if (
            instants.null_count > text.null_count
            and wanted.reading == Reading.TIMES
            and not match_name(wanted.column, self.clock.time_columns)
        ):
            unread = text.filter(instants.is_null())
            if len(unread := unread.filter(pc.match_substring_regex(unread, "[1-9]"))):
                raise UserError(
                    f"Cannot evaluate {self.what}: the value {unread[0].as_py()!r} of {wanted.column} is not a time. "
                    "Fix the input, set `date_order`, or convert the column with try_cast(... AS TIMESTAMP)."
                )
        return instants
