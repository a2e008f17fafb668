"""The segments that share users with an audience: as the `overlap` job has stored them, or computed on demand."""

from dataclasses import dataclass

import numpy as np

from sketchlake.audiences.evaluation import Question
from sketchlake.audiences.expression import Term
from sketchlake.audiences.questions.profiles import Panel
from sketchlake.audiences.questions.resolving import Resolved
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import Sample
from sketchlake.warehouse.reader import Snapshot


@dataclass(frozen=True)
class Overlap:
    """How a segment overlaps with the audience that was asked about."""

    segment: str
    users: int
    users_both: int
    users_both_low: int
    users_both_high: int
    jaccard: float
    containment: float
    lift: float
    exact: bool


def stored(table: Snapshot, term: Term) -> list[Overlap]:
    sides = [{f"dimension_{side}": term.dimension, f"value_{side}": term.value} for side in "ab"]
    found = []
    for row in table.select(*sides):
        other = "b" if (row["dimension_a"], row["value_a"]) == term else "a"
        row |= {"segment": str(Term(row[f"dimension_{other}"], row[f"value_{other}"])), "users": row[f"users_{other}"]}
        found.append(Overlap(**{name: row[name] for name in Overlap.__annotations__}))
    return sorted(found, key=lambda overlap: (-overlap.jaccard, overlap.segment))


def found(resolved: Resolved, question: Question, members: Sample, panel: Panel, limit: int) -> list[Overlap]:
    """The panel's segments that overlap most, by Jaccard."""
    theta, everyone, _, in_each, both = panel.shared(members)
    size = len(members.under(theta))  # a list may have users who are not in the panel
    jaccard = both / np.maximum(in_each + size - both, 1)
    rows = [row for row in np.argsort(-jaccard, kind="stable")[: limit + 1].tolist() if both[row]]
    overlaps = []
    for row in [row for row in rows if panel.segments[row] != question.expression][:limit]:
        shared = int(both[row])
        own = int(in_each[row])
        count = resolved.rounded(estimate.from_sample(shared, theta).widened(panel.missed_events(row)))
        overlaps.append(
            Overlap(
                segment=str(panel.segments[row]),
                users=estimate.from_sample(own, theta).rounded().users,
                users_both=count.users,
                users_both_low=count.low,
                users_both_high=count.high,
                jaccard=float(jaccard[row]),
                containment=shared / min(size, own),
                lift=shared * everyone / (size * own),
                exact=count.exact,
            )
        )
    return sorted(overlaps, key=lambda overlap: (-overlap.jaccard, overlap.segment))
