"""An item's stored recommendations."""

from dataclasses import dataclass

from sketchlake.recommendations.tables import RECOMMENDATIONS
from sketchlake.warehouse.reader import result_table


@dataclass(frozen=True)
class Recommendation:
    rank: int
    recommended: str
    jaccard: float
    users_both: int


def recommendations(warehouse: str, item: str) -> list[Recommendation]:
    rows = result_table(warehouse, RECOMMENDATIONS, "recommend").select({"item": item})
    found = [Recommendation(**{name: row[name] for name in Recommendation.__annotations__}) for row in rows]
    return sorted(found, key=lambda recommendation: recommendation.rank)
