"""A scorer has two steps. The first weighs a pair on its own. The second weighs it against each record's rivals."""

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
from sketchlake.merchants.matching.rules import FIELD_SCORES, field_scores, reason_bits, weighted_logits
from sketchlake.merchants.matching.trees import Trees

FORMAT = 1
PLAUSIBLE = -4.0  # a pair with a lower first logit is dropped
# The inputs of the second step, each with the way that it may move a score.
CONTEXT = {"logit": 1, "rival_lead_more": -1, "rival_lead_less": -1, "best_rival": -1, "one_to_one": 0}
CONTEXT |= {"distance_m": 0, "brand_score": 0, "letters": 0}

# A pair of keys after the first step.
SCORED = {"a": pa.int64(), "b": pa.int64(), "logit": pa.float32()}
SCORED |= {f"{name}_score": pa.float32() for name in FIELD_SCORES}
SCORED |= {"distance_m": pa.float32(), "letters": pa.bool_(), "reason_bits": pa.int32()}


@dataclass(frozen=True)
class Model:
    """Without trees it is the weighted rules."""

    first: Trees | None = None
    second: Trees | None = None

    @classmethod
    def parse(cls, text: str | bytes, origin: str) -> "Model":
        try:
            data = json.loads(text)
            if (data["format"], data["features"], data["context"]) == (FORMAT, list(FEATURES), list(CONTEXT)):
                first, second = Trees.of(data["first"]), Trees.of(data["second"])
                if (first.columns < 2 * len(FEATURES)).all() and (second.columns < 2 * len(CONTEXT)).all():
                    return cls(first, second)
        except (ValueError, KeyError, TypeError, IndexError, OverflowError):
            pass
        raise UserError(f"{origin} is not a model of this version of sketchlake. Run `sketchlake train` again.")

    @classmethod
    def shipped(cls) -> "Model":
        return cls.parse((resources.files(__package__) / "model.json").read_bytes(), "The shipped model")

    def text(self) -> str:
        steps = {name: (trees or Trees.of([])).rows() for name, trees in vars(self).items()}
        data = {"format": FORMAT, "features": list(FEATURES), "context": list(CONTEXT), **steps}
        return json.dumps(data, separators=(",", ":")).replace("]],", "]],\n") + "\n"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text().encode()).hexdigest()

    def logits(self, features: Array) -> Array:
        return self.first.logits(features) if self.first else weighted_logits(features)

    def scored(self, features: Array, a: Array, b: Array, least: float = PLAUSIBLE) -> pa.RecordBatch:
        """SCORED, for the pairs of these keys that are plausible."""
        logits = self.logits(features)
        kept = np.flatnonzero(logits > least)
        features = features[kept]
        scores = field_scores(features)
        columns = [a[kept], b[kept], logits[kept], *scores.values(), by_name(features)["distance"]]
        columns += [by_name(features)["letters"] > 0, reason_bits(features, scores)]
        return pa.record_batch(columns, schema=pa.schema(SCORED))

    def scores(self, context: Array) -> Array:
        """From 0 to 1."""
        logits = context[:, 0] + (self.second.logits(context) if self.second else 0)
        return 1 / (1 + np.exp(-logits.astype(np.float64)))


def context_of(pairs: pa.RecordBatch, source_a: Array, source_b: Array, is_unique: Array) -> Array:
    """CONTEXT, from all the plausible pairs of their records. A rival is another match in the same source."""
    logits = numbers(pairs["logit"], np.float32)
    seats = dense_ids(np.concatenate([numbers(pairs["a"]) + source_b, numbers(pairs["b"]) + source_a]))[0]
    both = np.tile(logits, 2)
    best, second = np.full((2, len(seats)), PLAUSIBLE, np.float32)
    np.maximum.at(best, seats, both)
    is_best = both == best[seats]
    np.maximum.at(second, seats[~is_best], both[~is_best])
    is_alone_at_top = is_best & (np.bincount(seats, is_best)[seats] == 1)
    rivals = np.where(is_alone_at_top, second[seats], best[seats]).reshape(2, -1)
    more, less = np.maximum(*rivals), np.minimum(*rivals)
    own = [numbers(pairs[name].to_numpy(zero_copy_only=False), np.float32) for name in list(CONTEXT)[5:]]
    columns = [logits, more - logits, less - logits, more, is_unique[source_a] & is_unique[source_b], *own]
    return np.stack(columns, axis=1, dtype=np.float32)
