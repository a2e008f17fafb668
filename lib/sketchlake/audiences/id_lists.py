"""Reads a file of user ids for `save` and `erase`. It has one id on each line, or is a table with an id column."""

from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from sketchlake import storage
from sketchlake.audiences.saved_ids import Ids
from sketchlake.config import Config, SourceConfig
from sketchlake.errors import UserError
from sketchlake.sources.columns import column_names
from sketchlake.sources.ids import id_faults, id_text, plain
from sketchlake.sources.opening import open_source, present_columns
from sketchlake.sources.source import Malformed, Request

_USUAL_NAMES = ("user", "user_id", "uid", "id")
_LINES = {"format": "csv", "delimiter": "\x01"}  # No id contains this delimiter, so each line is one field.
_LINE_FILES = ("", ".txt", ".list", ".ids")
_TEXT_TABLES = (".csv", ".tsv", ".tab")


def read_ids(config: Config, path: str, most: int) -> pa.Array:
    """Return the distinct ids, not normalised. An unreadable row is an error, because its user would be missed."""
    location = storage.absolute(path, Path.cwd())
    if not storage.exists(location):
        raise UserError(f"There is no file {location}. Give --ids a file with one id on each line.")
    settings, columns = _layout(config, location)
    source = open_source("ids", settings, Request(columns))
    found: list[pa.Array] = []
    for batch in source.local_batches():
        if isinstance(batch, Malformed):
            raise UserError(f"In {location}, a {batch.reason}. Correct that line.")
        parts = [plain(batch.columns[name]) for name in columns]
        for reason, is_faulty in id_faults(parts, source.untyped):
            if is_faulty.any():
                raise UserError(f"In {location}, an {reason}.")
        found.append(id_text(parts, source.untyped).drop_null().cast(pa.string()))
        if sum(map(len, found)) > most:
            raise UserError(f"{location} has over {most:,} ids, which is the limit. Give fewer.")
    ids = pa.chunked_array(found, pa.string()).unique()
    if not len(ids):
        raise UserError(f"{location} has no ids. Write one id on each line, or in a column `user`.")
    return ids


def given_ids(config: Config, ids: Ids, most: int) -> pa.Array:
    """Return the distinct ids. `ids` is the path of a file, or a collection of ids."""
    if isinstance(ids, str | PathLike):
        return read_ids(config, str(ids), most)
    listed = ids.to_pylist() if isinstance(ids, pa.Array | pa.ChunkedArray) else list(ids)
    if wrong := [each for each in listed if not isinstance(each, str | Integral) or isinstance(each, bool)]:
        raise UserError(f"{wrong[0]!r} is not an id. Give texts or whole numbers.")
    if not 0 < len(listed) <= most:
        raise UserError(f"The list has {len(listed):,} ids. Give from 1 to {most:,}.")
    return pa.array(map(str, listed), pa.string()).unique()


def _layout(config: Config, location: str) -> tuple[SourceConfig, list[str]]:
    """Find the file's id columns: the log's id columns, or else one with a usual name, or else the only column."""
    suffix = Path(location).suffix.lower()
    is_lines = suffix in _LINE_FILES and storage.file_info(location).is_file
    keys: dict[str, Any] = {"path": location, **(_LINES if is_lines else {})}
    settings = SourceConfig.model_validate(keys)
    for columns in [*([config.events.user] if config.events else []), *([name] for name in _USUAL_NAMES)]:
        if set(columns) <= present_columns(settings, columns):
            return settings, columns
    if is_lines or suffix in _TEXT_TABLES:
        settings = SourceConfig.model_validate(keys | {"header": False})
    names = sorted(
        {name for schema in open_source("ids", settings, Request([])).schemas() for name in column_names(schema)}
    )
    if len(names) != 1:
        raise UserError(f"Cannot tell which column of {location} has the ids. Give it the header `user`.")
    return settings, names
