"""Removes erased users from a batch of rows, with one function for each kind of table.

If nothing changes, a function returns the same batch object. The caller uses this to skip unchanged files.
"""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import as_mask, offsets_of
from sketchlake.arrays.keys import numbers, owners
from sketchlake.audiences.erased_users import SHORT_NUMBER, ErasedUsers
from sketchlake.audiences.expression import Like, Term, parts
from sketchlake.audiences.jobs.cluster_profiles import LONGEST_VALUE_IN_A_NAME
from sketchlake.audiences.parsing import parse, renamed
from sketchlake.engine.channels import columns_of
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.sketches.formats import read_samples, without_coupons
from sketchlake.sketches.merge import stored_columns
from sketchlake.warehouse.run import REDACTED_MESSAGE

_ERASED_VALUE = "erased"


def from_sketches(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    """A segment with no users left is removed, because its name could identify an erased user."""
    offsets, hashes, thetas = read_samples(rows["theta"])
    is_erased = erased.have_hashes(hashes)
    # The theta of a sample can be the hash of the first user outside the sample, so it must be replaced too.
    has_erased_bound = erased.have_hashes(thetas) & (thetas < FULL_THETA)
    changed = np.union1d(owners(offsets)[is_erased], np.flatnonzero(has_erased_bound))
    if not len(changed):
        return rows
    hll = rows["hll"].to_pylist()
    for row in changed:
        own = slice(offsets[row], offsets[row + 1])
        hll[row] = without_coupons(hll[row], hashes[own][is_erased[own]])
    offsets = offsets_of(~is_erased)[offsets]
    hashes = hashes[~is_erased]
    has_users = np.diff(offsets) > 0
    bounded = np.flatnonzero(has_erased_bound & has_users)
    thetas[bounded] = hashes[offsets[bounded + 1] - 1] + 1
    columns = stored_columns(
        np.unique(offsets), hashes, thetas[has_users], pa.array(hll, pa.binary()).filter(has_users)
    )
    return pa.record_batch(columns_of(rows.filter(has_users)) | columns).select(rows.schema.names)


def from_user_clusters(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    return _without(rows, erased.have_ids(rows["user"]))


def from_hashed_rows(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    return _without(rows, erased.have_hashes(numbers(rows["hash"])))


def from_cluster_sketches(erased: ErasedUsers, sizes: Mapping[int, int], rows: pa.RecordBatch) -> pa.RecordBatch:
    return _with_sizes(from_sketches(erased, rows), sizes)


def from_cluster_profiles(erased: ErasedUsers, sizes: Mapping[int, int], rows: pa.RecordBatch) -> pa.RecordBatch:
    """Remove each value that contains an erased id and has only one user. Remove it from the cluster's name too."""
    has_one_user = np.round(numbers(rows["share"], np.float64) * numbers(rows["users"])) <= 1
    is_erased = erased.are_named_in(rows["value"]) & has_one_user
    names = rows["name"]
    for value in rows["value"].filter(is_erased).to_pylist():
        names = pc.replace_substring(names, value[:LONGEST_VALUE_IN_A_NAME], _ERASED_VALUE)
    rows = pa.record_batch(columns_of(rows) | {"name": names}) if is_erased.any() else rows
    return _with_sizes(_without(rows, is_erased), sizes)


def _with_sizes(rows: pa.RecordBatch, sizes: Mapping[int, int]) -> pa.RecordBatch:
    users = np.array([sizes.get(cluster, 0) for cluster in rows["cluster"].to_pylist()], np.int64)
    if (users == numbers(rows["users"])).all():
        return rows
    return pa.record_batch(columns_of(rows) | {"users": users}).filter(users > 0)


def from_item_lists(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Remove items that contain an erased id, such as profile pages. Short numbers match by chance, so they stay."""
    is_erased = np.zeros(len(rows), bool)
    for items in (rows[name] for name in ("item", "recommended") if name in rows.schema.names):
        distinct = items.unique()
        named = distinct.filter(
            erased.are_named_in(distinct) & ~as_mask(pc.match_substring_regex(distinct, SHORT_NUMBER))
        )
        is_erased |= as_mask(pc.is_in(items, named))
    return _without(rows, is_erased)


def from_rejects(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    return _without(rows, as_mask(pc.equal(rows["source"], "events")) & erased.are_named_in(rows["row"]))


def from_failed_runs(erased: ErasedUsers, rows: pa.RecordBatch) -> pa.RecordBatch:
    if not (is_named := erased.are_named_in(rows["message"])).any():
        return rows
    return pa.record_batch(columns_of(rows) | {"message": pc.if_else(is_named, REDACTED_MESSAGE, rows["message"])})


def from_saved_segments(erased: ErasedUsers, id_dimensions: set[str], rows: pa.RecordBatch) -> pa.RecordBatch:
    """If the id column is also a dimension, a saved expression can contain an id."""
    before = rows["expression"].to_pylist()
    after = [text and _without_users(erased, id_dimensions, text) for text in before]
    return rows if after == before else pa.record_batch(columns_of(rows) | {"expression": pa.array(after, pa.string())})


def _without_users(erased: ErasedUsers, id_dimensions: set[str], text: str) -> str:
    named = [part for part in parts(parse(text)) if isinstance(part, Term | Like) and part.dimension in id_dimensions]
    values = [part.value if isinstance(part, Term) else part.pattern.strip("*") for part in named]
    is_erased = erased.have_ids(pa.array(values, pa.string()))
    return renamed(text, {part: Term(part.dimension, _ERASED_VALUE) for part in compress(named, is_erased)})


def _without(rows: pa.RecordBatch, is_removed: np.ndarray) -> pa.RecordBatch:
    return rows.filter(~is_removed) if is_removed.any() else rows
