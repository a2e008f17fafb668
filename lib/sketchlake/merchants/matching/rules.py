"""A score for each field and the reasons that a person reads, and the weighted rules as a scorer."""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.merchants.matching.features import by_name

FIELD_SCORES = ("name", "brand", "dish", "branch", "address", "phone", "distance")
REASONS = (
    "same name",
    "same brand",
    "brands differ",
    "dishes differ",
    "same branch",
    "branches differ",
    "regions conflict",
    "same address",
    "addresses differ",
    "same phone",
    "phones differ",
    "within 50 m",
    "over 500 m apart",
    "may be two branches of a chain",
    "nothing puts them at one place",
    "their branches are two",
    "one of them has a better match",
    "their merchants conflict",
    "one merchant through other records",
    "bound by a person",
)
REASON = {text: 1 << place for place, text in enumerate(REASONS)}
# With any of these a pair needs a person, whatever it scores.
NEVER_A_MATCH = REASON["regions conflict"] | REASON["nothing puts them at one place"] | REASON["their branches are two"]

_NAME_WEIGHTS = {"brand": 0.6, "dish": 0.25, "branch": 0.15}
_SAME_SPOT, _ELSEWHERE = 40, 1000  # metres at which the distance's score is 1, and 0
_EVEN_ODDS, _STEEPNESS = 0.76, 20  # of the weighted sum, as a logit


def _weighted(*scores_and_weights: tuple[Array, Array | float]) -> Array:
    """The weight of a missing score goes to the others."""
    total = sum(np.nan_to_num(score) * weight for score, weight in scores_and_weights)
    return np.asarray(total / sum(~np.isnan(score) * weight for score, weight in scores_and_weights))


def field_scores(features: Array) -> dict[str, Array]:
    """From 0 to 1, or NaN if a record lacks the field."""
    of = by_name(features)
    scores = {name: np.fmax(of[f"{name}_edit"], of[f"{name}_substring"]) for name in ("brand", "branch", "address")}
    scores["brand"] = np.fmax(scores["brand"], of["brand_covered_less"])
    scores["dish"] = of["dish_edit"]
    name = _weighted(*((scores[part], weight) for part, weight in _NAME_WEIGHTS.items()))
    scores["name"] = np.where(of["name_region_conflict"] > 0, 0, name)
    address = np.fmax(scores["address"], 0.8 * of["address_covered_more"])
    address = np.where((of["same_road"] == 1) & (of["house_number_gap"] == 0), np.maximum(address, 0.9), address)
    address = np.where(of["house_number_gap"] > 10, np.minimum(address, 0.4), address)
    scores["address"] = np.where(of["address_region_conflict"] == 2, 0, address)
    scores["phone"] = np.where(of["phone"] < 0, (1 + of["phone"]) * 0.8, of["phone"])
    scores["distance"] = 1 - np.log(np.clip(of["distance"], _SAME_SPOT, _ELSEWHERE) / _SAME_SPOT) / np.log(
        _ELSEWHERE / _SAME_SPOT
    )
    return {name: scores[name].astype(np.float32) for name in FIELD_SCORES}


def _place(scores: dict[str, Array]) -> Array:
    """Either an address or coordinates may be wrong, so the better counts. A branch's name tells of the address."""
    address = np.clip(scores["address"] + 0.2 * np.nan_to_num(scores["branch"] - 0.5), 0, 1)
    return np.fmax(address, scores["distance"])


def _is_chain(scores: dict[str, Array]) -> Array:
    return (scores["brand"] >= 0.9) & (_place(scores) < 0.45)


def weighted_logits(features: Array) -> Array:
    scores = field_scores(features)
    is_chain, is_same_phone = _is_chain(scores), scores["phone"] > 0.4
    total = _weighted(
        (scores["name"], np.where(is_chain, 0.25, 0.55)),
        (_place(scores), 0.35),
        (scores["phone"], np.where(is_same_phone, 0.3 * np.nan_to_num(scores["phone"]), 0.05)),
    )
    return ((np.where(scores["name"] > 0, total, 0) - _EVEN_ODDS) * _STEEPNESS).astype(np.float32)


def reason_bits(features: Array, scores: dict[str, Array]) -> Array:
    of = by_name(features)
    region_conflict = of["name_region_conflict"] + (of["address_region_conflict"] == 2)
    is_at_one_address = (scores["address"] >= 0.6) & ~((of["same_road"] == 0) & (scores["address"] < 0.8))
    is_at_one_address |= (of["same_road"] == 1) & np.isnan(of["house_number_gap"]) & (scores["branch"] >= 0.8)
    is_other_branch = (
        (of["branch_covered_less"] < 0.75)
        & (scores["branch"] < 0.75)
        & ((of["house_number_gap"] > 0) | (of["same_road"] == 0))
    )
    is_vouched_for = (scores["address"] >= 0.9) & (of["phone"] > 0)
    tests = {
        "same name": of["name_edit"] == 1,
        "same brand": (scores["brand"] >= 0.9) & (of["name_edit"] < 1),
        "brands differ": scores["brand"] < 0.4,
        "dishes differ": scores["dish"] < 0.3,
        "same branch": scores["branch"] >= 0.8,
        "branches differ": scores["branch"] < 0.4,
        "regions conflict": region_conflict > 0,
        "same address": scores["address"] >= 0.9,
        "addresses differ": scores["address"] <= 0.4,
        "same phone": of["phone"] > 0,
        "phones differ": of["phone"] < 0,
        "within 50 m": of["distance"] <= 50,
        "over 500 m apart": of["distance"] > 500,
        "may be two branches of a chain": _is_chain(scores),
        "nothing puts them at one place": ~((of["distance"] <= _ELSEWHERE) | is_at_one_address | (of["phone"] > 0)),
        "their branches are two": ((of["sibling_branches"] > 0) | is_other_branch) & ~is_vouched_for,
    }
    return np.array([REASON[text] for text in tests], np.int32) @ np.stack(list(tests.values()))


def reason_lists(bits: Array) -> pa.Array:
    distinct = pa.array(bits).dictionary_encode()
    lists = [[text for text in REASONS if each & REASON[text]] for each in distinct.dictionary.to_pylist()]
    return pa.array(lists, pa.list_(pa.string())).take(distinct.indices)
