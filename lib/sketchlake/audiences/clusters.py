"""Reads the stored clusters, so that `cluster:N` can be used in an expression."""

from collections.abc import Sequence
from dataclasses import dataclass

from sketchlake.audiences.expression import CLUSTERS, Term
from sketchlake.audiences.store import Sketch, SketchStore
from sketchlake.audiences.table_settings import normalises_ids
from sketchlake.audiences.tables import CLUSTER_PROFILES, CLUSTER_SKETCHES
from sketchlake.config import Config
from sketchlake.errors import UserError
from sketchlake.sketches import estimate
from sketchlake.sketches.estimate import Sample
from sketchlake.warehouse.reader import Snapshot, Watched


@dataclass(frozen=True)
class Cluster:
    segment: str  # The term that selects this cluster, such as `cluster:3`.
    cluster: int
    users: int
    name: str


def _samples(table: Snapshot | None) -> tuple[dict[str, Sample], bool]:
    """Return the sample of each cluster, and whether the ids were normalised before they were hashed."""
    rows = table.read(["cluster", "theta"]).to_pylist() if table else []
    samples = {str(row["cluster"]): Sample.read(row["theta"]) for row in rows}
    return samples, normalises_ids(table.properties if table else None)


def _listed(table: Snapshot | None) -> list[Cluster]:
    rows = table.read(["cluster", "users", "name"]).to_pylist() if table else []
    found = {Cluster(f"{CLUSTERS}:{row['cluster']}", **row) for row in rows}
    return sorted(found, key=lambda cluster: (-cluster.users, cluster.cluster))


class Clusters:
    def __init__(self, config: Config) -> None:
        self._command = config.command("cluster")
        self._samples = Watched(config.warehouse, CLUSTER_SKETCHES, _samples)
        self.listed = Watched(config.warehouse, CLUSTER_PROFILES, _listed)

    def check(self, used: Sequence[Term], store: SketchStore | None) -> None:
        for term in used:
            known, is_normalised = self._samples()
            if term.value not in known:
                choice = f"Choose from: {', '.join(sorted(known, key=int))}." if known else f"Run `{self._command}`."
                raise UserError(f"There is no cluster {term.value}. {choice}")
            if is_normalised != normalises_ids(store.properties if store else None):
                raise UserError(
                    f"The clusters and the sketches normalise ids differently. Cluster again ({self._command})."
                )

    def sketch(self, term: Term, everyone: Sequence[Sketch]) -> Sketch:
        """Return the cluster's users who had an event on some days. `everyone` has the `all` sketch of each day."""
        own = self._samples()[0][term.value]
        theta = min(own.theta, *(day.sample.theta for day in everyone))
        hashes = own.under(theta)
        return Sketch(
            b"", Sample(hashes[estimate.contains([day.sample.under(theta) for day in everyone], hashes)], theta)
        )
