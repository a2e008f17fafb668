"""The stored clusters, as segments."""

from collections.abc import Sequence
from dataclasses import dataclass

from sketchlake.audiences.expression import CLUSTERS, Term
from sketchlake.audiences.store import Sketch
from sketchlake.audiences.tables import CLUSTER_PROFILES, CLUSTER_SKETCHES
from sketchlake.errors import UserError
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import Sample
from sketchlake.warehouse.reader import Snapshot, Watched


@dataclass(frozen=True)
class Cluster:
    segment: str  # as a term of an expression
    cluster: int
    users: int
    name: str


def _samples(table: Snapshot | None) -> dict[str, Sample]:
    rows = table.read(["cluster", "theta"]).to_pylist() if table else []
    return {str(row["cluster"]): Sample.read(row["theta"]) for row in rows}


def _listed(table: Snapshot | None) -> list[Cluster]:
    rows = table.read(["cluster", "users", "name"]).to_pylist() if table else []
    found = {Cluster(f"{CLUSTERS}:{row['cluster']}", **row) for row in rows}
    return sorted(found, key=lambda cluster: (-cluster.users, cluster.cluster))


class Clusters:
    def __init__(self, warehouse: str) -> None:
        self._samples = Watched(warehouse, CLUSTER_SKETCHES, _samples)
        self.listed = Watched(warehouse, CLUSTER_PROFILES, _listed)

    def check(self, used: Sequence[Term]) -> None:
        for term in used:
            if term.value not in (known := self._samples()):
                choice = f"Choose from: {', '.join(sorted(known, key=int))}." if known else "Run `sketchlake cluster`."
                raise UserError(f"There is no cluster {term.value}. {choice}")

    def sketch(self, term: Term, everyone: Sequence[Sketch]) -> Sketch:
        """Its users who were there on some days, whose `all` sketches these are."""
        own = self._samples()[term.value]
        theta = min(own.theta, *(day.sample.theta for day in everyone))
        hashes = own.under(theta)
        return Sketch(
            b"", Sample(hashes[estimate.contains([day.sample.under(theta) for day in everyone], hashes)], theta)
        )
