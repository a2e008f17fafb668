"""Groups records into merchants, from the scored pairs and the decisions of people. It also finds parts of places."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers
from sketchlake.merchants.matching import grouping
from sketchlake.merchants.matching.grouping import Links, group_records
from sketchlake.merchants.matching.identity import best_of_each
from sketchlake.merchants.matching.model import LIKELY_PART, PLAUSIBLE, Model, context_of
from sketchlake.merchants.matching.moves import Moves
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.matching.rules import NEVER_A_MATCH, NOT_ONE_PLACE, REASON

_ALIKE = -2.5  # Any two records of a merchant need at least this logit in the first step.
_OVERRULED = 0.6  # If a reason prevents a match, the pair scores at most this share of the threshold.
# A merchant needs review if a pair is more than _WIDE metres apart, or if it has _LARGE records of one source. It also
# needs review if a pair's score is in the lowest _WEAK share of the range from the threshold to 1.
_WIDE = 400
_LARGE = 4
_WEAK = 0.3


class Decided(NamedTuple):
    """The decisions that apply now. A *team* is a set of lineages that people have bound together."""

    lineages: Array
    teams: Array
    apart: tuple[Array, Array]  # the pairs of teams that people have kept apart

    def team_of(self, lineages: Array) -> tuple[Array, Array]:
        """The team of each lineage, and whether any decision is about the lineage."""
        places = find(self.lineages, lineages)
        return np.where(places >= 0, np.append(self.teams, 0)[places], lineages), places >= 0


class Parts(NamedTuple):
    """The groups that are parts, each with the group that it is most likely a part of."""

    parts: Array
    hosts: Array
    scores: Array


class Resolved(NamedTuple):
    groups: Array  # the group of each record, counted from 0
    pairs: pa.RecordBatch  # those that match or need review, with `row_a`, `row_b`, `score`, `is_match`, `is_doubtful`
    parts: Parts


@dataclass(frozen=True)
class Resolver:
    model: Model
    is_unique: Array  # whether each source is `unique`
    match: float
    review: float

    def scores(self, pairs: pa.RecordBatch, source_a: Array, source_b: Array) -> Array:
        scores = self.model.scores(context_of(pairs, source_a, source_b, self.is_unique))
        is_overruled = _has(pairs, NEVER_A_MATCH) | _is_listed_twice(pairs, source_a, source_b)
        return np.where(is_overruled, scores * _OVERRULED * self.match, scores)

    def may_match(self, pairs: pa.RecordBatch, source_a: Array, source_b: Array) -> Array:
        """Which pairs may be one merchant. The other pairs were kept only because they may be a place and its part."""
        return (numbers(pairs["logit"], np.float32) > PLAUSIBLE) & ~((source_a == source_b) & self.is_unique[source_a])

    def resolve(
        self,
        records: pa.RecordBatch,
        sources: Array,
        lineages: Array,
        scored: pa.RecordBatch,
        decided: Decided,
        moves: Moves | None = None,
    ) -> Resolved:
        """Groups the records. `scored` must have all scored pairs of these records."""
        keys = numbers(records["key"])
        ends = find(keys, np.append(numbers(scored["a"]), numbers(scored["b"]))).reshape(2, -1).astype(np.int64)
        may_match = self.may_match(scored, *sources[ends])
        pairs, (a, b) = scored.filter(may_match), ends[:, may_match]
        scores = self.scores(pairs, sources[a], sources[b])
        matches = np.flatnonzero(scores >= self.match)
        matches = matches[np.lexsort((pair_keys(keys[a], keys[b])[matches], -scores[matches]))]
        held = moves.held(np.append(a[matches], b[matches])) if moves else np.empty((2, 0), np.int64)

        team_numbers, bound_to, apart = _teams(decided, keys, lineages)
        is_alike = (numbers(pairs["logit"], np.float32) >= _ALIKE) & ~_has(
            pairs, NOT_ONE_PLACE | REASON["their source tells them apart"]
        )
        is_alike = is_alike & ~_is_listed_twice(pairs, sources[a], sources[b]) | (scores >= self.match)
        roots, outcomes = group_records(
            np.append(a[matches], held[0]),
            np.append(b[matches], held[1]),
            np.arange(len(matches) + held.shape[1]) >= len(matches),
            numbers(records["fields"]),
            np.where(self.is_unique[sources], 1 << sources.astype(np.int64), 0),
            bound_to,
            Links.of(apart[0], apart[1], len(keys)),
            Links.of(a[is_alike], b[is_alike], len(keys)),
        )
        groups = dense_ids(roots)[0]

        is_match = groups[a] == groups[b]
        is_bound = team_numbers[a] == team_numbers[b]
        is_indirect = is_match & ~is_bound & (scores < self.match)
        is_held = is_among(pair_keys(*held), pair_keys(a, b))
        reasons = numbers(pairs["reason_bits"]) | is_bound * REASON["bound by a person"]
        reasons |= is_indirect * np.where(
            is_held, REASON["one of them has moved"], REASON["one merchant through other records"]
        )
        for outcome, text in (
            (grouping.TAKEN, "one of them has a better match"),
            (grouping.CONFLICT, "their merchants conflict"),
        ):
            reasons[matches] |= ((outcomes[: len(matches)] == outcome) & ~is_match[matches]) * REASON[text]
        merges = np.flatnonzero(is_match & ~is_bound)
        doubts = np.zeros(len(pairs), np.int64)
        doubts[merges] = self._doubts(pairs.take(merges), scores[merges], groups[a[merges]], groups, sources)
        is_unbound = is_among(pair_keys(*roots[apart]), pair_keys(roots[a], roots[b]))
        columns = {name: pairs[name] for name in pairs.schema.names}
        columns |= {"row_a": a, "row_b": b, "score": scores, "is_match": is_match, "reason_bits": reasons | doubts}
        columns["is_doubtful"] = ~is_match | (doubts > 0)
        shown = pa.record_batch(columns).filter(is_match | ((scores >= self.review) & ~is_unbound))
        return Resolved(groups, shown, _parts(scored, groups[ends]))

    def _doubts(self, merges: pa.RecordBatch, scores: Array, owners: Array, groups: Array, sources: Array) -> Array:
        """The reasons to review each merchant. They are put on the merchant's pair with the lowest score."""
        listings, firsts = dense_ids(groups.astype(np.int64) << 6 | sources)
        doubts = np.zeros(len(groups), np.int64)
        doubts[groups[firsts[np.bincount(listings) >= _LARGE]]] |= REASON["their merchant is large"]
        doubts[owners[numbers(merges["distance_m"], np.float32) > _WIDE]] |= REASON["their merchant is wide"]
        doubts[owners[scores < self.match + _WEAK * (1 - self.match)]] |= REASON["their merchant is weakly joined"]
        rows = np.flatnonzero(doubts[owners])
        ties = pair_keys(numbers(merges["a"]), numbers(merges["b"]))
        weakest = rows[best_of_each(owners[rows], scores[rows], ties[rows])]
        found = np.zeros(len(merges), np.int64)
        found[weakest] = doubts[owners[weakest]]
        return found


def _has(pairs: pa.RecordBatch, reasons: int) -> Array:
    return numbers(pairs["reason_bits"]) & reasons > 0


def _is_listed_twice(pairs: pa.RecordBatch, source_a: Array, source_b: Array) -> Array:
    """Two sources may give one branch two names. Within one source, two branch names nearly always mean two shops."""
    return (source_a == source_b) & _has(pairs, REASON["branches differ"]) & ~_has(pairs, REASON["same phone"])


def _teams(decided: Decided, keys: Array, lineages: Array) -> tuple[Array, Array, Array]:
    """Each record's team and that team's first row, and the pairs of rows that people have kept apart."""
    teams, is_decided = decided.team_of(lineages)
    teams = np.where(is_decided, teams, ~keys)
    team_numbers, firsts = dense_ids(teams)
    apart = np.append(firsts, -1)[find(teams[firsts], np.append(*decided.apart))].reshape(2, -1)
    return team_numbers, firsts[team_numbers], apart[:, (apart >= 0).all(0)]


def _parts(scored: pa.RecordBatch, groups: Array) -> Parts:
    """Finds the host of each part. `groups` has a row for each side of the pairs.

    If each of two groups seems to be a part of the other, only the more likely direction is kept.
    """
    signed = numbers(scored["part_score"], np.float32)
    rows = np.flatnonzero((np.abs(signed) >= LIKELY_PART) & (groups[0] != groups[1]))
    parts, hosts = np.where(signed[rows] > 0, groups[:, rows], groups[::-1, rows]).astype(np.int64)
    scores = np.abs(signed[rows])
    metres = np.nan_to_num(numbers(scored["distance_m"], np.float32)[rows])
    ties = pair_keys(numbers(scored["a"]), numbers(scored["b"]))[rows]
    one_way = best_of_each(dense_ids(pair_keys(parts, hosts))[0], -scores, ties)
    best = one_way[best_of_each(parts[one_way], -scores[one_way], metres[one_way], ties[one_way])]
    return Parts(parts[best], hosts[best], scores[best].astype(np.float64))
