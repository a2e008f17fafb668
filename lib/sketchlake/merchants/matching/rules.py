"""The score of each field, the reasons that are shown to people, and the scorer that uses weighted rules."""

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.merchants.matching.features import by_name
from sketchlake.merchants.parsing.trades import HOLDS_OTHERS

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
    "too far apart",
    "their names have different numbers",
    "one is a part of the other",
    "they are different kinds of place",
    "they are two parts of one place",
    "their source tells them apart",
    "same website",
    "one of them has moved",
    "their merchant is wide",
    "their merchant is large",
    "their merchant is weakly joined",
)
REASON = {text: 1 << place for place, text in enumerate(REASONS)}
# A pair with any of these reasons needs a review, even if its score is high.
NOT_ONE_PLACE = sum(
    REASON[text]
    for text in (
        "regions conflict",
        "their branches are two",
        "too far apart",
        "their names have different numbers",
        "one is a part of the other",
        "they are different kinds of place",
        "they are two parts of one place",
    )
)
NEVER_A_MATCH = NOT_ONE_PLACE | REASON["nothing puts them at one place"] | REASON["their source tells them apart"]

_NAME_WEIGHTS = {"brand": 0.6, "dish": 0.25, "branch": 0.15}
_SAME_SPOT, _ELSEWHERE = 40, 1000  # The distance score is 1 up to the first distance, and 0 from the second.
_NEXT_DOOR, _SAME_STREET, _GROUNDS = 50, 200, 500  # metres; a part is within _GROUNDS of its host
_TWO_IDEOGRAPHS = 1.3  # a weight that about two ideographs reach
_EVEN_ODDS, _STEEPNESS = 0.76, 20  # They turn the weighted sum into a logit, which is 0 at _EVEN_ODDS.


def _weighted(*scores_and_weights: tuple[Array, Array | float]) -> Array:
    """A weighted average that ignores missing scores."""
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
    """The higher of the address score and the distance score, because either field may be wrong.

    A branch name often names the location, so it raises or lowers the address score.
    """
    address = np.clip(scores["address"] + 0.2 * np.nan_to_num(scores["branch"] - 0.5), 0, 1)
    return np.fmax(address, scores["distance"])


def _is_chain(scores: dict[str, Array]) -> Array:
    return (scores["brand"] >= 0.9) & (_place(scores) < 0.45)


def weighted_logits(features: Array) -> Array:
    scores = field_scores(features)
    of = by_name(features)
    is_chain = _is_chain(scores)
    is_same_phone = scores["phone"] > 0.4
    # One list rarely writes a name in two ways. So within one list, a word that only one name has lowers the score.
    total_against = (of["two_sources"] == 0) * 0.15 * np.minimum(of["name_left_more"], 2)
    total = _weighted(
        (scores["name"], np.where(is_chain, 0.25, 0.55)),
        (_place(scores), 0.35),
        (scores["phone"], np.where(is_same_phone, 0.3 * np.nan_to_num(scores["phone"]), 0.05)),
    )
    return ((np.where(scores["name"] > 0, total - total_against, 0) - _EVEN_ODDS) * _STEEPNESS).astype(np.float32)


def brand_logits(features: Array) -> Array:
    """What the sources' own `brand` fields add to the logit of either scorer.

    No labelled data set has this field, so the weights are fixed constants.
    """
    of = by_name(features)
    if np.isnan(of["same_brand_field"]).all():
        return np.zeros(len(features), np.float32)
    is_same = (of["same_brand_field"] >= 0.9) & (of["name_covered_less"] < 0.9) & (of["two_sources"] > 0)
    return (1.0 * is_same - 3.0 * (of["same_brand_field"] < 0.4)).astype(np.float32)


def _is_at_one_address(of: Array, scores: dict[str, Array]) -> Array:
    is_alike = (scores["address"] >= 0.6) & ~((of["same_road"] == 0) & (scores["address"] < 0.8))
    is_alike &= of["vague_addresses"] == 0
    is_alike |= (of["same_road"] == 1) & np.isnan(of["house_number_gap"]) & (scores["branch"] >= 0.8)
    return is_alike & ~(of["towns_differ"] > 0) & ~(of["address_region_conflict"] > 0) & ~(of["same_postcode"] < 0.7)


def _is_named_as_part(of: Array) -> Array:
    """Whether one name is the other name with more words.

    The added words are a facility, another trade, or anything after a word such as 医院 ("hospital").
    """
    is_in_ideographs = of["letters"] == 0
    has_parts = of["host_size"] > 0
    has_other_category = ~np.isnan(of["one_amenity"]) & ~(of["same_category"] > 0)
    goes_on = (of["inside_left_more"] > 0.6) & is_in_ideographs
    goes_on |= (of["facility_left_more"] > 0.3) & (has_parts | is_in_ideographs | has_other_category)
    goes_on |= (
        (of["trade_left_more"] > 0)
        & (of["host_has_trade"] > 0)
        & (has_parts | ~is_in_ideographs)
        & (of["same_category"] != 1)
    )
    is_in_brackets = (of["facility_left_more"] > 0.3) & (of["name_edit"] == 1)
    is_in_brackets &= is_in_ideographs & (of["two_sources"] == 0)
    is_tenant = (of["host_size"] >= HOLDS_OTHERS) & (of["same_category"] == 0) & (of["head_left_more"] > 0.5)
    return (
        (of["host_in_name"] >= 0.9)
        & (of["generic_names"] == 0)
        & (goes_on & (of["tail_left_more"] > 0.3) | is_in_brackets | is_tenant)
    )


def _have_other_trades(of: Array) -> Array:
    return (of["trade_left_less"] > 0) & (of["same_trade"] == 0) & ~(of["phone"] > 0) & ~(of["same_category"] > 0)


def _are_siblings(of: Array) -> Array:
    """Whether the records are two parts of one place: different facilities, or offices with different names."""
    are_offices = (of["part_size"] == 1) & (of["brand_left_less"] > _TWO_IDEOGRAPHS) & (of["letters"] == 0)
    return ((of["facility_left_less"] > 0.3) & (of["host_size"] > 0)) | (are_offices & ~(of["phone"] > 0))


def _are_told_apart(of: Array, scores: dict[str, Array]) -> Array:
    """Whether one list gives the two records different words or different house numbers.

    This applies only within one list. Two lists often differ in this way for the same place.
    """
    has_other_phone = ~(of["phone"] > 0)
    are_siblings = (of["inside_left_less"] > 0.3) & (of["letters"] == 0)
    is_organisation = of["host_size"] + of["part_size"] > 0  # Its offices are named after it.
    end_otherwise = (of["tail_left_less"] > 0.6) & (of["same_trade"] != 1) | (of["same_trade"] == 0)
    are_worded_otherwise = (end_otherwise | (of["words_left"] > _TWO_IDEOGRAPHS * np.where(is_organisation, 1, 2))) & (
        of["letters"] == 0
    )
    is_other_door = (scores["address"] <= 0.4) & (of["house_number_gap"] > 0) & ~(of["distance"] <= 2 * _NEXT_DOOR)
    return (of["two_sources"] == 0) & (are_siblings | ((are_worded_otherwise | is_other_door) & has_other_phone))


def may_be_a_part(features: Array) -> Array:
    """Whether one record may be a part of the other.

    Being near is enough only if the host's category shows that it is large. Otherwise the part must contain the host's
    name, or have the same road and house number.
    """
    of = by_name(features)
    is_named = (of["host_in_name"] >= 0.95) | ((of["host_in_address"] >= 0.8) & ~(of["vague_addresses"] > 0))
    is_at_its_door = (of["same_road"] == 1) & (of["house_number_gap"] == 0) & (of["part_size"] < HOLDS_OTHERS)
    is_at_its_door &= ~(of["distance"] > 2 * _NEXT_DOOR)
    is_larger = (of["host_size"] >= HOLDS_OTHERS) & (of["host_size"] >= of["part_size"])
    return is_larger & (is_named | is_at_its_door | (of["host_is_listed_as_one"] > 0))


def is_plainly_a_part(features: Array) -> Array:
    of = by_name(features)
    is_near = np.where(np.isnan(of["distance"]), of["address_covered_more"] >= 0.7, of["distance"] <= _GROUNDS)
    is_in_it = (of["host_in_address"] >= 0.9) & (of["host_size"] > of["part_size"]) & (of["host_size"] >= HOLDS_OTHERS)
    is_in_it &= (of["part_in_name"] < 0.9) & (of["vague_addresses"] == 0) & (of["letters"] == 0)
    return is_near & (of["part_is_stop"] == 0) & (_is_named_as_part(of) | is_in_it) & ~(of["branch_edit"] < 0.5)


def reason_bits(features: Array, scores: dict[str, Array]) -> Array:
    of = by_name(features)
    region_conflict = of["name_region_conflict"] + (of["address_region_conflict"] == 2)
    is_at_one_address = _is_at_one_address(of, scores)
    is_other_branch = (
        (of["branch_covered_less"] < 0.75)
        & (scores["branch"] < 0.75)
        & ((of["house_number_gap"] > 0) | (of["same_road"] == 0))
    )
    is_on_another_road = (of["same_road"] == 0) & (of["house_number_gap"] > 0) & (of["distance"] > 2 * _NEXT_DOOR)
    # This applies only to names in letters. Chinese platforms often give one shop addresses on two different roads.
    is_other_branch |= (
        is_on_another_road
        & (of["letters"] > 0)
        & (scores["address"] <= 0.4)
        & ~(of["phone"] > 0)
        & (of["same_postcode"] != 1)
        & (of["other_numbers_shared"] == 0)
    )
    has_same_address_and_phone = (scores["address"] >= 0.9) & (of["phone"] > 0)
    # Only an unshared phone number together with the same house number outweighs the coordinates.
    is_at_one_door = (of["phone"] >= 1) & (of["house_number_gap"] == 0) & (scores["address"] >= 0.8)
    # A generic name such as "public toilet" is no evidence, so two such records must be very close.
    is_near = of["distance"] <= np.where(
        of["generic_names"] < 2, np.inf, np.where(of["two_sources"], _SAME_STREET, _NEXT_DOOR)
    )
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
        "nothing puts them at one place": ~(is_near | is_at_one_address | (of["phone"] > 0)),
        "too far apart": (of["distance"] > _ELSEWHERE) & ~is_at_one_door,
        "their names have different numbers": (of["marks_left_less"] > 0)
        & (of["name_left_less"] <= of["marks_left_less"] + 0.5),
        "one is a part of the other": _is_named_as_part(of),
        "they are different kinds of place": (of["one_amenity"] > 0) | _have_other_trades(of),
        "they are two parts of one place": _are_siblings(of),
        "their source tells them apart": _are_told_apart(of, scores),
        "same website": of["website"] > 0,
        "their branches are two": ((of["sibling_branches"] > 0) | is_other_branch) & ~has_same_address_and_phone,
    }
    return np.array([REASON[text] for text in tests], np.int32) @ np.stack(list(tests.values()))


def reason_lists(bits: Array) -> pa.Array:
    distinct = pa.array(bits).dictionary_encode()
    lists = [[text for text in REASONS if each & REASON[text]] for each in distinct.dictionary.to_pylist()]
    return pa.array(lists, pa.list_(pa.string())).take(distinct.indices)
