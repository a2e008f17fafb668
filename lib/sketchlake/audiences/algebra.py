"""The size of an expression's audience, from its terms' sketches."""

from collections.abc import Mapping, Sequence

import numpy as np

from sketchlake.audiences.expression import ALL, And, Expression, Not, Or, Term, evaluate, terms
from sketchlake.audiences.store import Sketch
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import FULL_THETA, Estimate

Sketches = Mapping[Term, Sequence[Sketch]]  # each term's days

# Samples can hold millions of hashes. The smallest of them are enough once they show this many members,
# which gives a standard error of 0.7%.
_ENOUGH_MEMBERS = 20_000


def needed_terms(expression: Expression) -> list[Term]:
    """With `all` where it has members that are in no term."""
    of_nobody = evaluate(expression, lambda term: np.bool_(term == ALL))
    return list(dict.fromkeys(terms(expression) + ([ALL] if of_nobody else [])))


def audience_size(expression: Expression, sketches: Sketches) -> Estimate:
    if united := _united_terms(expression):
        return union_size([sketch for term in united for sketch in sketches[term]])
    cover = _cover(expression, sketches) or [ALL]
    covering = [sketch for term in cover for sketch in sketches[term]]
    # Every user is in `all`, so its sample sets no limit unless the members are drawn from it.
    others = [sketch for term in terms(expression) if term != ALL for sketch in sketches[term]]
    theta = min((sketch.sample.theta for sketch in covering + others), default=FULL_THETA)

    def members_under(limit: int) -> int:
        candidates = estimate.unite([sketch.sample.under(limit) for sketch in covering])

        def is_member(term: Term) -> np.ndarray:
            if term == ALL or [term] == cover:
                return np.ones(len(candidates), bool)
            return estimate.contains([sketch.sample.under(limit) for sketch in sketches[term]], candidates)

        return int(evaluate(expression, is_member).sum())

    limit = _first_limit(covering, theta)
    while (members := members_under(limit)) < _ENOUGH_MEMBERS and limit < theta:
        limit = min(theta, limit * _ENOUGH_MEMBERS * 5 // (4 * members + 1))
    sampled = estimate.from_sample(members, limit)
    return sampled if sampled.is_exact else sampled.capped(union_size(covering))


def union_size(sketches: Sequence[Sketch]) -> Estimate:
    limit = min((sketch.sample.theta for sketch in sketches), default=FULL_THETA)
    if len(sketches) > 1:
        limit = _first_limit(sketches, limit)
    seen = len(estimate.unite([sketch.sample.under(limit) for sketch in sketches]))
    sampled = estimate.from_sample(seen, limit)
    is_final = sampled.is_exact or not all(sketch.hll for sketch in sketches)
    return sampled if is_final else estimate.sharpen(sampled, (sketch.hll for sketch in sketches))


def _first_limit(sketches: Sequence[Sketch], theta: int) -> int:
    """Sketches that hold every user are never cut, so that their answer stays exact."""
    largest = max((len(sketch.sample.under(theta)) for sketch in sketches), default=0)
    return theta if theta == FULL_THETA else theta * _ENOUGH_MEMBERS // max(largest, _ENOUGH_MEMBERS)


def _united_terms(expression: Expression) -> list[Term] | None:
    """The terms, if the expression is nothing but their union."""
    if isinstance(expression, Term):
        return [expression]
    if isinstance(expression, Or) and all(map(_united_terms, expression.operands)):
        return terms(expression)
    return None


def _cover(expression: Expression, sketches: Sketches, negated: bool = False) -> list[Term] | None:
    """Small terms whose union holds the whole audience; None if only `all` does."""
    match expression:
        case Term():
            return None if negated else [expression]
        case Not(operand):
            return _cover(operand, sketches, not negated)
    covers = [_cover(operand, sketches, negated) for operand in expression.operands]
    found = [cover for cover in covers if cover is not None]
    if isinstance(expression, And) != negated:
        return min(found, key=lambda cover: _weight(cover, sketches), default=None)
    return list(dict.fromkeys(term for cover in found for term in cover)) if len(found) == len(covers) else None


def _weight(cover: list[Term], sketches: Sketches) -> float:
    return sum(len(sketch.sample.hashes) / sketch.sample.theta for term in cover for sketch in sketches[term])
