"""Describes each cluster by its most typical segments, and uses them to recognise the cluster in the next run."""

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment

from sketchlake.arrays.buffers import Array

_SEGMENTS = 100
_SEGMENTS_IN_A_NAME = 3
LONGEST_VALUE_IN_A_NAME = 40
_SAME_AUDIENCE = 0.5  # Two profiles with at least this cosine similarity describe the same audience.


def describe(users: Array, sizes: Array, names: pa.RecordBatch) -> pa.RecordBatch:
    """Make the rows of `cluster_profiles`. `users` has a row for each segment and a column for each cluster.

    A segment is typical if it is common in the cluster, and more common there than among all users.
    """
    base = users.sum(1) / sizes.sum()
    rows = []
    dimensions = names["dimension"].to_pylist()
    values = names["value"].to_pylist()
    for cluster in np.flatnonzero(sizes).tolist():
        share = users[:, cluster] / sizes[cluster]
        lift = share / np.maximum(base, 1e-12)
        typicality = share * np.log(np.maximum(lift, 1e-12))
        best = np.lexsort((-share, -typicality, share == 0))[: max(1, min(_SEGMENTS, np.count_nonzero(share)))]
        named = [item for item in best[:_SEGMENTS_IN_A_NAME] if typicality[item] >= 0.1 * typicality[best[0]]] or best[
            :1
        ]
        name = ", ".join(values[item][:LONGEST_VALUE_IN_A_NAME] for item in named)
        rows += [
            {"cluster": cluster, "name": name, "rank": rank, "dimension": dimensions[item], "value": values[item]}
            | {"share": share[item], "lift": lift[item]}
            for rank, item in enumerate(best, 1)
        ]
    return pa.RecordBatch.from_pylist([row | {"users": int(sizes[row["cluster"]])} for row in rows])


def lasting_numbers(profiles: pa.RecordBatch, count: int, before: pa.Table | None, highest: int) -> Array:
    """Give each cluster the number of the previous cluster with the same audience, or else a new number."""
    new = profiles.to_pylist()
    old = before.to_pylist() if before else []
    earlier = sorted({row["cluster"] for row in old})
    numbers = np.zeros(count, np.int32)
    places = {key: place for place, key in enumerate({(row["dimension"], row["value"]) for row in new + old})}

    def vectors(rows: list[dict[str, float]], clusters: list[int]) -> Array:
        found = np.zeros((len(clusters), len(places)))
        for row in rows:
            found[clusters.index(int(row["cluster"])), places[row["dimension"], row["value"]]] = (
                row["share"] * row["lift"] ** 0.5
            )
        return found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)

    similarity = vectors(new, list(range(count))) @ vectors(old, earlier).T
    for one, other in zip(
        *linear_sum_assignment(similarity * (similarity >= _SAME_AUDIENCE), maximize=True), strict=True
    ):
        numbers[one] = earlier[other] * (similarity[one, other] >= _SAME_AUDIENCE)
    by_size = dict.fromkeys(row["cluster"] for row in sorted(new, key=lambda row: -row["users"]))
    fresh = [cluster for cluster in by_size if not numbers[cluster]]
    numbers[fresh] = max([highest, *earlier]) + 1 + np.arange(len(fresh))
    return numbers
