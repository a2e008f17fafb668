"""Subclasses of list and dict that a notebook shows as HTML tables. They behave like plain lists and dicts."""

import functools
import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

_MOST_ROWS = 100


class Rows(list[Any]):
    def _repr_html_(self) -> str:
        return as_html(self)

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(list(map(_cells, self)))


class Row(dict[str, Any]):
    """A result row whose column names come from the data. Columns can be read as attributes, as in other results."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Record(dict[Any, Any]):
    def _repr_html_(self) -> str:
        """Show one row. If the values are rows themselves, show one row for each key."""
        if self and all(is_dataclass(value) or isinstance(value, Mapping) for value in self.values()):
            return as_html([{"": key, **_cells(value)} for key, value in self.items()])
        return as_html([self])


class OneRow:
    """A base class for a dataclass that is returned alone, and not in a list."""

    def _repr_html_(self) -> str:
        return as_html([self])


def shows_tables(cls: Class) -> Class:
    """Wrap the public methods of a class, so that they return `Rows` for a list and `Record` for a dict."""

    def showing(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            return Rows(result) if type(result) is list else Record(result) if type(result) is dict else result

        return call

    for name, member in list(vars(cls).items()):
        if callable(member) and not name.startswith("_"):
            setattr(cls, name, showing(member))
    return cls


def as_html(rows: Sequence[Any]) -> str:
    shown = [_cells(row) for row in rows[:_MOST_ROWS]]
    names = list(dict.fromkeys(name for row in shown for name in row))
    head = "".join(f"<th>{html.escape(str(name))}</th>" for name in names)
    body = "".join("<tr>" + "".join(f"<td>{_text(row.get(name))}</td>" for name in names) + "</tr>" for row in shown)
    rest = f"<p>The first {len(shown)} of {len(rows):,} rows.</p>" if len(shown) < len(rows) else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{rest}" if rows else "<p>No rows.</p>"


def _cells(row: Any) -> Mapping[Any, Any]:
    return row if isinstance(row, Mapping) else vars(row) if is_dataclass(row) else {"value": row}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_text, value))
    if type(value) is int:
        return f"{value:,}"
    return html.escape(f"{value:,.3f}" if isinstance(value, float) else "" if value is None else str(value))
