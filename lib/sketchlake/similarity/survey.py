"""A first look at the signatures: how many there are, a sample to audit, and whether banding would prune."""

import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, numbers, scramble
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity import buckets
from sketchlake.similarity.buckets import WANTED
from sketchlake.sketches.minhash import Banding

log = logging.getLogger(__name__)

# One row for each distinct set. The sets with the least `audit` are audited, so similar sets should often share it.
SIGNATURES = Channel(
    "signatures", key=pa.int64(), size=pa.int32(), audit=pa.int64(), bands=pa.binary(), fresh=pa.bool_()
)
_FOR_AUDIT, _FOR_COST = (Channel(name, **SIGNATURES.columns) for name in ("for audit", "for cost"))

_SAMPLE_SETS = 2000
_AUDIT_STEPS = 5 * 10**8  # brute force takes sets x tokens / 2
_CANDIDATE_TOKENS = 10  # One candidate costs about as much as this many tokens do in the exact method.


@dataclass(frozen=True)
class Survey:
    sets: int
    fresh: int
    banding: Banding
    cost_ratio: float  # the cost of banding, divided by that of the exact method
    sample: Messages  # WANTED
    sample_keys: Array

    @classmethod
    def of(cls, signatures: Messages, banding: Banding) -> "Survey":
        looked = signatures.map(SIGNATURES, _nominate).keep()
        totals = looked.totals()
        sets = totals["sets"]
        sample = looked[_FOR_AUDIT, _FOR_COST].gather(1, _choose).keep()
        audited, fair = sample.collect(WANTED, _FOR_COST)
        return cls(sets, totals["fresh"], banding, _cost_ratio(fair, sets), sample, numbers(audited["key"]))

    @property
    def bands(self) -> int:
        return self.banding.bands

    def chooses_banding(self, method: str) -> bool:
        is_banded = method == "lsh" or (method == "auto" and self.cost_ratio < 0.5)
        if is_banded:
            log.info("Method: LSH banding of MinHash signatures, %s, with every candidate verified.", self.banding)
        else:
            log.info("Method: exact%s.", ", because banding would prune too little" if method == "auto" else "")
        return is_banded


def _least(signatures: pa.RecordBatch, order: Array) -> pa.RecordBatch:
    near = (
        np.flatnonzero(order <= np.partition(order, _SAMPLE_SETS)[_SAMPLE_SETS]) if len(order) > _SAMPLE_SETS else None
    )
    if near is not None:
        signatures = signatures.take(near)
        order = order[near]
    return signatures.take(np.lexsort((numbers(signatures["key"]), order))[:_SAMPLE_SETS])


def _nominate(signatures: pa.RecordBatch) -> Outbox:
    yield from count(sets=len(signatures), fresh=signatures["fresh"].true_count)
    yield from _FOR_AUDIT.to(0, _least(signatures, numbers(signatures["audit"])))
    yield from _FOR_COST.to(0, _least(signatures, scramble(numbers(signatures["key"]))))


def _choose(inbox: Inbox) -> Outbox:
    audited = inbox[_FOR_AUDIT]
    fair = inbox[_FOR_COST]
    audited = _least(audited, numbers(audited["audit"]))
    steps = np.cumsum(numbers(audited["size"])) * np.arange(len(audited)) // 2
    yield from WANTED.to(0, audited.filter(steps <= _AUDIT_STEPS))
    yield from _FOR_COST.to(0, _least(fair, scramble(numbers(fair["key"]))))


def _cost_ratio(sample: pa.RecordBatch, sets: int) -> float:
    """Banding lists the candidates of small buckets, and still needs the exact method for the sets in crowded ones."""
    if len(sample) < 2:
        return 0.0
    entries = buckets.band_entries(sample)
    ids = dense_ids(entries["bucket"])[0]
    mates = (np.bincount(ids)[ids] - 1) * (sets - 1) / (len(sample) - 1)
    is_crowded = mates >= buckets.LARGEST_LISTED
    sizes = numbers(sample["size"])
    crowded_tokens = sizes[np.isin(sample["key"], entries["key"][is_crowded])].sum()
    return float((crowded_tokens + _CANDIDATE_TOKENS * mates[~is_crowded].sum() / 2) / sizes.sum())
