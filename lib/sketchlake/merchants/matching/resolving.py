"""From plausible pairs and people's decisions to groups of records, and the pairs that users see."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, is_among, numbers
from sketchlake.merchants.matching import grouping
from sketchlake.merchants.matching.grouping import Links, group_records
from sketchlake.merchants.matching.model import Model, context_of
from sketchlake.merchants.matching.recall import pair_keys
from sketchlake.merchants.matching.rules import NEVER_A_MATCH, REASON

_ALIKE = -2.5  # the least first logit between any two records of a merchant


class Decided(NamedTuple):
    """Decisions in force, on lineages. Those that are bound together have one `team`."""

    lineages: Array
    teams: Array
    apart: tuple[Array, Array]  # teams

    def team_of(self, lineages: Array) -> tuple[Array, Array]:
        """And whether any decision concerns it."""
        places = find(self.lineages, lineages)
        return np.where(places >= 0, np.append(self.teams, 0)[places], lineages), places >= 0


class Resolved(NamedTuple):
    groups: Array  # each record's, counted from 0
    pairs: pa.RecordBatch  # those that match or need review, with `row_a`, `row_b`, `score` and `is_match`


@dataclass(frozen=True)
class Resolver:
    model: Model
    is_unique: Array  # of each source
    match: float
    review: float

    def scores(self, pairs: pa.RecordBatch, source_a: Array, source_b: Array) -> Array:
        scores = self.model.scores(context_of(pairs, source_a, source_b, self.is_unique))
        reasons = numbers(pairs["reason_bits"])
        # Two sources may name one branch in two ways, but one source hardly does.
        is_listed_twice = (source_a == source_b) & (
            reasons & (REASON["branches differ"] | REASON["same phone"]) == REASON["branches differ"]
        )
        return np.where((reasons & NEVER_A_MATCH > 0) | is_listed_twice, np.minimum(scores, 0.99 * self.match), scores)

    def resolve(
        self, records: pa.RecordBatch, sources: Array, lineages: Array, pairs: pa.RecordBatch, decided: Decided
    ) -> Resolved:
        """The pairs must be all the plausible ones of these records."""
        keys = numbers(records["key"])
        a, b = find(keys, np.concatenate([numbers(pairs["a"]), numbers(pairs["b"])])).reshape(2, -1).astype(np.int64)
        scores = self.scores(pairs, sources[a], sources[b])
        matches = np.flatnonzero(scores >= self.match)
        matches = matches[np.lexsort((pair_keys(keys[a], keys[b])[matches], -scores[matches]))]
        teams, is_decided = decided.team_of(lineages)
        teams = np.where(is_decided, teams, ~keys)
        team_numbers, firsts = dense_ids(teams)
        apart_a, apart_b = np.append(firsts, -1)[find(teams[firsts], np.append(*decided.apart))].reshape(2, -1)
        is_present, is_alike = (
            (apart_a >= 0) & (apart_b >= 0),
            (numbers(pairs["logit"], np.float32) >= _ALIKE) | (scores >= self.match),
        )
        apart = Links.of(apart_a[is_present], apart_b[is_present], len(keys))
        bits = np.where(self.is_unique[sources], 1 << sources.astype(np.int64), 0)
        alike, fields = Links.of(a[is_alike], b[is_alike], len(keys)), numbers(records["fields"])
        roots, outcomes = group_records(a[matches], b[matches], fields, bits, firsts[team_numbers], apart, alike)

        is_match, is_bound = roots[a] == roots[b], team_numbers[a] == team_numbers[b]
        is_unbound = is_among(
            pair_keys(roots[apart_a[is_present]], roots[apart_b[is_present]]), pair_keys(roots[a], roots[b])
        )
        reasons = numbers(pairs["reason_bits"]) | is_bound * REASON["bound by a person"]
        reasons |= (is_match & ~is_bound & (scores < self.match)) * REASON["one merchant through other records"]
        for outcome, text in (
            (grouping.TAKEN, "one of them has a better match"),
            (grouping.CONFLICT, "their merchants conflict"),
        ):
            reasons[matches] |= ((outcomes == outcome) & ~is_match[matches]) * REASON[text]
        columns = {name: pairs[name] for name in pairs.schema.names}
        columns |= {"row_a": a, "row_b": b, "score": scores, "is_match": is_match, "reason_bits": reasons}
        return Resolved(
            dense_ids(roots)[0], pa.record_batch(columns).filter(is_match | ((scores >= self.review) & ~is_unbound))
        )
