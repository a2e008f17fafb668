"""The users that `erase` has removed. Jobs skip these users, even if the log still has their events.

The warehouse must not contain their ids. It stores a key for each user instead, which is a scrambled form of the hash
that the sketches use.
"""

import functools
import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, Mask, as_mask
from sketchlake.arrays.keys import hash_texts, numbers, scramble
from sketchlake.audiences.spelling import normalised_ids
from sketchlake.audiences.tables import ERASED_USERS
from sketchlake.sketches.estimate import contains
from sketchlake.sources.ids import id_text
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.reader import Snapshot
from sketchlake.warehouse.run import Run

MOST_ERASED = 20_000_000  # Every task holds all the keys in memory.
# In a line of text, an id can be a whole field or a part of one, as in a URL. Each pattern is one way to split it.
_BETWEEN_FIELDS = (r'[,;|\t"]', r"[\s,;|\"'`{}\[\]]")
_WITHIN_FIELDS = (r"[^\pL\pN_.@+-]", r"[^\pL\pN_-]", r"[^\pL\pN]")
SHORT_NUMBER = r"^\d{1,6}$"  # Inside a field, such a number is usually part of a date or a price, and not an id.
_MOST_COMBINATIONS = 20_000  # For an id of several columns, this many combinations of a line's fields are tried.


def theta_hashes(ids: pa.Array) -> Array:
    return as_theta_hashes(hash_texts(ids))


def as_theta_hashes(id_hashes: Array) -> Array:
    """A theta sketch keeps the top 63 bits of an id's hash."""
    return (id_hashes.view(np.uint64) >> np.uint64(1)).view(np.int64)


def keys_of(ids: pa.Array) -> Array:
    return scramble(theta_hashes(ids))


@functools.lru_cache(1)
def _stored_keys(files: tuple[DataFile, ...]) -> Array:
    return np.sort(np.concatenate([np.empty(0, np.int64), *(numbers(file.read(["key"])["key"]) for file in files)]))


@dataclass(frozen=True)
class ErasedUsers:
    """This object is small enough to send to tasks. Each task reads the keys from the files itself."""

    files: tuple[DataFile, ...]
    id_columns: int  # The number of columns that make one user id.

    @classmethod
    def of(cls, table: Snapshot | None, id_columns: int) -> "ErasedUsers":
        return cls(tuple(table.files) if table else (), id_columns)

    def __bool__(self) -> bool:
        return bool(self.files)

    def have_hashes(self, hashes: Array) -> Mask:
        """Mark the theta hashes that belong to erased users."""
        return contains([_stored_keys(self.files)], scramble(hashes))

    def have_ids(self, ids: pa.Array) -> Mask:
        """Mark the ids that belong to erased users. The ids do not need to be normalised."""
        return self.have_hashes(theta_hashes(normalised_ids(ids)))

    def are_named_in(self, texts: pa.Array) -> Mask:
        """Mark the texts, such as rejected rows, that contain the id of an erased user."""
        texts = texts.cast(pa.string()).fill_null("")
        is_named = self.have_ids(texts)
        for separator in (*_BETWEEN_FIELDS, *_WITHIN_FIELDS):
            parts = pc.split_pattern_regex(texts, separator)
            is_id = self.have_ids(parts.flatten())
            if separator in _WITHIN_FIELDS and is_id.any():
                is_id &= ~as_mask(pc.match_substring_regex(parts.flatten(), SHORT_NUMBER))
            is_named[numbers(pc.list_parent_indices(parts))[is_id]] = True
        needs_parsing = as_mask(pc.match_substring_regex(texts, r"\\|^\{")) | (self.id_columns > 1)
        rows = np.flatnonzero(needs_parsing & ~is_named)
        found = [
            (row, each)
            for row, text in zip(rows, texts.take(rows).to_pylist(), strict=True)
            for each in self._ids_in(text)
        ]
        if found:
            owners, ids = zip(*found, strict=True)
            parts = [pa.array(column, pa.string()) for column in zip(*ids, strict=True)]
            is_named[np.array(owners)[self.have_ids(id_text(parts, untyped=True))]] = True
        return is_named

    def _ids_in(self, text: str) -> Iterator[tuple[str, ...]]:
        """Yield each combination of the text's fields that could be an id. JSON is parsed, to undo its escapes."""
        fields = text.translate(str.maketrans(";|\t", ",,,", '"')).split(",")
        with suppress(ValueError, RecursionError):
            fields = list(
                _texts_in(json.loads(text[text.find("{") : text.rfind("}") + 1], parse_int=str, parse_float=str))
            )
        usable = [field.encode(errors="replace").decode().strip() for field in fields]
        return itertools.islice(itertools.permutations(filter(None, usable), self.id_columns), _MOST_COMBINATIONS)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def keep_erased_out(run: Run) -> ErasedUsers:
    """Prepare a run that reads the log.

    The run will store no rejected row that contains an erased id. It will not commit if `erase` runs in the meantime.
    """
    erased = ErasedUsers.of(run.base(ERASED_USERS), len(run.config.events.user) if run.config.events else 1)
    run.redactor = erased.are_named_in if erased else None
    return erased
