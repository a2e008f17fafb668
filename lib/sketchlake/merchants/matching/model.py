"""The scorer, which has two steps.

The first step scores a pair by its own features. The second step compares that score with the scores of the *rivals*,
which are the other plausible matches of the two records. A separate model tells whether one record is a part of the
other.
"""

import hashlib
import json
from dataclasses import dataclass
from importlib import resources

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, numbers
from sketchlake.errors import UserError
from sketchlake.merchants.matching.features import FEATURES, by_name
from sketchlake.merchants.matching.rules import (
    FIELD_SCORES,
    brand_logits,
    field_scores,
    is_plainly_a_part,
    may_be_a_part,
    reason_bits,
    weighted_logits,
)
from sketchlake.merchants.matching.trees import Trees

FORMAT = 2
PLAUSIBLE = -4.0  # a pair with a lower first logit is dropped
LIKELY_PART = 0.5
_PLAIN_PART = 0.95
# Two nearby records with similar names are usually one shop if they come from two sources. Within one list they are
# usually two shops. So each of these settings has trees of its own.
SETTINGS = ("one list", "one list in letters", "two sources", "two sources in letters")
# The inputs of the second step. The numbers have the same meaning as in `OF_MATCHES`.
CONTEXT = {"logit": 1, "rival_lead_more": -1, "rival_lead_less": -1, "best_rival": -1, "one_to_one": 0}
CONTEXT |= {"distance_m": 0, "brand_score": 0, "letters": 0, "two_sources": 0}
TWO_SOURCES = list(CONTEXT).index("two_sources")

_STEPS = ("first", "second", "parts", *SETTINGS)

# The columns of a pair after the first step.
SCORED = {"a": pa.int64(), "b": pa.int64(), "logit": pa.float32()}
SCORED |= {f"{name}_score": pa.float32() for name in FIELD_SCORES}
SCORED |= {"distance_m": pa.float32(), "letters": pa.bool_(), "reason_bits": pa.int32(), "part_score": pa.float32()}


def settings_of(features: Array) -> Array:
    """The index of each pair's setting in SETTINGS."""
    of = by_name(features)
    return 2 * (of["two_sources"] > 0) + (of["letters"] > 0)


class OutdatedModelError(UserError):
    """An earlier release trained the model, with other features."""


@dataclass(frozen=True)
class Model:
    """A scorer. A model without trees uses the weighted rules."""

    first: Trees | None = None
    second: Trees | None = None
    parts: Trees | None = None
    by_setting: tuple[Trees, ...] = ()  # what each of the SETTINGS adds to the first step

    @classmethod
    def parse(cls, text: str | bytes, origin: str) -> "Model":
        try:
            data = json.loads(text)
            if data["format"] < FORMAT:
                raise OutdatedModelError(f"{origin} was trained by an earlier release. Run `sketchlake train` again.")
            if (data["format"], data["features"], data["context"]) == (FORMAT, FEATURES, list(CONTEXT)):
                first, second, parts, *by_setting = (Trees.of(data[name]) for name in _STEPS)
                is_valid = all((trees.columns < 2 * len(FEATURES)).all() for trees in (first, parts, *by_setting))
                if is_valid and (second.columns < 2 * len(CONTEXT)).all():
                    return cls(first, second, parts, tuple(by_setting))
        except (ValueError, KeyError, TypeError, IndexError, OverflowError):
            pass
        raise UserError(f"{origin} is not a model of this version of sketchlake. Run `sketchlake train` again.")

    @classmethod
    def shipped(cls) -> "Model":
        return cls.parse((resources.files(__package__) / "model.json").read_bytes(), "The shipped model")

    def text(self) -> str:
        all_trees = (self.first, self.second, self.parts, *self.by_setting)
        steps = {name: trees.rows() if trees else [] for name, trees in zip(_STEPS, all_trees, strict=False)}
        data = {"format": FORMAT, "features": FEATURES, "context": list(CONTEXT), **steps}
        return json.dumps(data, separators=(",", ":")).replace("]],", "]],\n") + "\n"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text().encode()).hexdigest()

    def logits(self, features: Array) -> Array:
        logits = self.first.logits(features) if self.first else weighted_logits(features)
        settings = settings_of(features)
        for setting, trees in enumerate(self.by_setting):
            if (rows := settings == setting).any():
                logits[rows] += trees.logits(features if rows.all() else features[rows])
        return logits + brand_logits(features)

    def part_scores(self, features: Array) -> Array:
        """How likely one record is a part of the other, from 0 to 1. It is negative if the host has the smaller key."""
        of = by_name(features)
        scores = np.zeros(len(features), np.float32)
        if self.parts:
            rows = np.flatnonzero(may_be_a_part(features))
            scores[rows] = 1 / (1 + np.exp(-self.parts.logits(features[rows])))
        # If a part has several clear hosts, the host that shares most of its name is the one directly above it.
        plain = _PLAIN_PART + (1 - _PLAIN_PART) * of["part_in_name"]
        scores = np.where(is_plainly_a_part(features), np.fmax(scores, plain), scores)
        return np.where(of["host_has_lesser_key"] > 0, -scores, scores)

    def scored(self, features: Array, a: Array, b: Array, least: float = PLAUSIBLE) -> pa.RecordBatch:
        """The columns of SCORED for the pairs that may match, or that are probably a place and its part."""
        logits = self.logits(features)
        parts = self.part_scores(features)
        kept = np.flatnonzero((logits > least) | (np.abs(parts) >= LIKELY_PART))
        features = features.take(kept, axis=0)
        scores = field_scores(features)
        columns = [a[kept], b[kept], logits[kept], *scores.values(), by_name(features)["distance"]]
        columns += [by_name(features)["letters"] > 0, reason_bits(features, scores), parts[kept]]
        return pa.record_batch(columns, schema=pa.schema(SCORED))

    def rival_logits(self, context: Array) -> Array:
        """The second step. It does not apply within one list, where a rival may be a third copy of the same shop."""
        return self.second.logits(context) * context[:, TWO_SOURCES] if self.second else np.zeros(len(context))

    def scores(self, context: Array) -> Array:
        """The final score of each pair, from 0 to 1."""
        logits = context[:, 0] + self.rival_logits(context)
        return 1 / (1 + np.exp(-logits.astype(np.float64)))


def context_of(pairs: pa.RecordBatch, source_a: Array, source_b: Array, is_unique: Array) -> Array:
    """The CONTEXT of each pair. `pairs` must include all plausible pairs of these records.

    A rival of the pair (a, b) is another plausible match of `a` in the source of `b`, or of `b` in the source of `a`.
    """
    logits = numbers(pairs["logit"], np.float32)
    seats = dense_ids(np.concatenate([numbers(pairs["a"]) + source_b, numbers(pairs["b"]) + source_a]))[0]
    both = np.tile(logits, 2)
    best, second = np.full((2, len(seats)), PLAUSIBLE, np.float32)
    np.maximum.at(best, seats, both)
    is_best = both == best[seats]
    np.maximum.at(second, seats[~is_best], both[~is_best])
    is_alone_at_top = is_best & (np.bincount(seats, is_best)[seats] == 1)
    rivals = np.where(is_alone_at_top, second[seats], best[seats]).reshape(2, -1)
    more = np.maximum(*rivals)
    less = np.minimum(*rivals)
    own = [
        numbers(pairs[name].to_numpy(zero_copy_only=False), np.float32)
        for name in ("distance_m", "brand_score", "letters")
    ]
    columns = [logits, more - logits, less - logits, more, is_unique[source_a] & is_unique[source_b], *own]
    columns.append(source_a != source_b)
    return np.stack(columns, axis=1, dtype=np.float32)
