"""The stored overlaps of a segment."""

from dataclasses import dataclass

from sketchlake.audiences.expression import Term, parse
from sketchlake.audiences.tables import AUDIENCE_OVERLAP
from sketchlake.errors import UserError
from sketchlake.warehouse.reader import result_table


@dataclass(frozen=True)
class Overlap:
    """With the segment asked for."""

    segment: str
    users: int
    users_both: int
    users_both_low: int
    users_both_high: int
    jaccard: float
    containment: float
    lift: float
    exact: bool


def overlaps(warehouse: str, segment: str) -> list[Overlap]:
    term = parse(segment)
    if not isinstance(term, Term):
        raise UserError(f"{segment!r} is not one segment. Name one, such as site:news.example.")
    sides = [{f"dimension_{side}": term.dimension, f"value_{side}": term.value} for side in "ab"]
    found = []
    for row in result_table(warehouse, AUDIENCE_OVERLAP, "overlap").select(*sides):
        other = "b" if (row["dimension_a"], row["value_a"]) == term else "a"
        row |= {"segment": str(Term(row[f"dimension_{other}"], row[f"value_{other}"])), "users": row[f"users_{other}"]}
        found.append(Overlap(**{name: row[name] for name in Overlap.__annotations__}))
    return sorted(found, key=lambda overlap: (-overlap.jaccard, overlap.segment))
