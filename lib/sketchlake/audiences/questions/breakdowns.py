"""An audience by the values of one or two dimensions. A value has the users of `EXPRESSION AND dimension:value`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.audiences.algebra import union_size
from sketchlake.audiences.evaluation import Question
from sketchlake.audiences.expression import ALL
from sketchlake.audiences.questions.resolving import Resolved
from sketchlake.audiences.store import Sketch
from sketchlake.errors import UserError
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Estimate
from sketchlake.sketches.hash_index import HashIndex

MOST_CELLS = 1_000_000


class Cell(NamedTuple):
    values: tuple[str, ...]
    size: Estimate
    share: float  # of the audience


class _Value(NamedTuple):
    name: str
    members: Array  # places among the audience's sampled users
    theta: int
    exact_users: int | None  # all the value's users, if its sketches hold every one of them


def break_down(resolved: Resolved, question: Question, dimensions: Sequence[str]) -> list[Cell]:
    """Largest first. A value that no sampled member has is left out."""
    days = resolved.leaves.store.days(question.within)
    values = [resolved.leaves.values(dimension, days) for dimension in dimensions]
    whole = resolved.size(question)
    if question.expression == ALL and len(values) == 1:
        sizes = {value: union_size(own).capped(whole) for value, own in values[0].items()}
        cells = [Cell((value,), size, size.users / whole.users) for value, size in sizes.items() if size.seen]
    else:
        cells = list(_sampled_cells(resolved, question, values, whole))
    return sorted(cells, key=lambda cell: (-round(cell.size.users), cell.values))


def _sampled_cells(
    resolved: Resolved, question: Question, values: list[dict[str, list[Sketch]]], whole: Estimate
) -> Iterator[Cell]:
    audience = resolved.sampling([question]).members(question)
    index = HashIndex(audience.hashes)
    sides = [[_among(index, audience.theta, name, own) for name, own in each.items()] for each in values]
    found = _crossed(*sides, users=len(index)) if sides[1:] else (((own,), len(own.members)) for own in sides[0])
    for cell, seen in found:
        if not seen:
            continue
        theta = min(value.theta for value in cell)
        size = estimate.from_sample(seen, theta)
        if not size.is_exact:
            known = [value.exact_users for value in cell if value.exact_users is not None]
            size = (size.capped(estimate.from_sample(min(known), FULL_THETA)) if known else size).capped(whole)
        yield Cell(tuple(value.name for value in cell), size, seen / len(audience.under(theta)))


def _among(audience: HashIndex, audience_theta: int, name: str, sketches: list[Sketch]) -> _Value:
    own_theta = min((sketch.sample.theta for sketch in sketches), default=FULL_THETA)
    theta = min(own_theta, audience_theta)
    hashes = estimate.unite(
        [sketch.sample.under(own_theta if own_theta == FULL_THETA else theta) for sketch in sketches]
    )
    return _Value(name, audience.places(hashes), theta, len(hashes) if own_theta == FULL_THETA else None)


def _crossed(*sides: list[_Value], users: int) -> Iterator[tuple[tuple[_Value, ...], int]]:
    from scipy import sparse  # slow to import

    def matrix(values: list[_Value]) -> Any:
        members = np.concatenate([np.empty(0, np.int64), *(value.members for value in values)])
        offsets = offsets_of(np.array([len(value.members) for value in values], np.int64))
        return sparse.csr_array((np.ones(len(members), np.int32), members, offsets), shape=(len(values), users))

    rows, columns = ([value for value in side if len(value.members)] for side in sides)
    if len(rows) * len(columns) > MOST_CELLS:
        raise UserError(
            f"The cross table would have {len(rows):,} by {len(columns):,} cells, and the limit is {MOST_CELLS:,}. "
            "Choose a dimension with fewer values, or a smaller audience."
        )
    shared = (matrix(rows) @ matrix(columns).T).tocoo()
    for row, column, seen in zip(shared.row.tolist(), shared.col.tolist(), shared.data.tolist(), strict=True):
        yield (rows[row], columns[column]), seen
