"""The features of a pair, which are the inputs of the scorers.

They are the same in either order of the two records. A feature is NaN if a record lacks its field. The names of the
features use these words:

"Covered" is the share of a text that the other record has too. "Left" is the weight of the text that is left over,
because the other record lacks it. Each record has its own value, and "less" and "more" are the smaller and the larger
of the two. The "host" is the record that is more likely to contain the other record, which is the "part".
"""

import numpy as np

from sketchlake.arrays.buffers import Array

# The features of the trees that match records. With 1, a higher value can only raise the score. With -1, it can only
# lower the score. With 0, it can do both.
OF_MATCHES = {
    "two_sources": 1,
    "name_shared": 1,
    "name_covered_less": 1,
    "name_covered_more": 1,
    "name_left_less": -1,
    "name_left_more": -1,
    "brand_covered_less": 1,
    "brand_covered_more": 1,
    "brand_left_less": -1,
    "brand_left_more": -1,
    "dish_left_less": -1,
    "dish_left_more": -1,
    "head_left_less": -1,  # before the first shared symbol
    "head_left_more": -1,
    "tail_left_less": -1,  # after the last shared symbol
    "tail_left_more": -1,
    "marks_left_less": -1,  # numbers, single letters and directions
    "marks_left_more": -1,
    "trade_left_less": -1,  # words for a trade that the other record's name and category do not have
    "trade_left_more": -1,
    "words_left": -1,  # words of both names after the first shared symbol, except words for a trade
    "inside_left_less": -1,  # after a shared word for a place that has parts
    "inside_left_more": -1,
    "facility_left_less": -1,
    "facility_left_more": -1,
    "branch_covered_less": 1,
    "branch_covered_more": 1,
    "sibling_branches": -1,
    "generic_names": -1,
    "same_start": 1,
    "same_end": 1,
    "name_substring": 1,
    "name_in_address": 0,
    "name_region_conflict": -1,
    "letters": 0,
    "name_edit": 1,
    "brand_edit": 1,
    "brand_substring": 1,
    "branch_edit": 1,
    "branch_substring": 1,
    "dish_edit": 1,
    "same_trade": 1,  # judged by the names only
    "same_category": 1,  # 1 for the same text, 0.5 for the same trade, and 0 for different trades
    "one_amenity": -1,  # whether only one of the two categories is an amenity, such as a bus stop or a car park
    "size_gap": -1,
    "address_covered_less": 1,
    "address_covered_more": 1,
    "address_substring": 1,
    "address_edit": 1,
    "same_road": 1,
    "house_number_gap": -1,
    "other_numbers_shared": 1,
    "other_numbers_left": -1,
    "vague_addresses": 0,
    "address_region_conflict": -1,
    "same_postcode": 1,
    "contact": 1,  # the better of `phone` and `website`
    "distance": -1,
}
# The same for the trees that find parts of places.
OF_PARTS = {
    "host_size": 1,
    "part_size": -1,
    "host_in_name": 1,
    "host_in_address": 1,
    "part_in_name": -1,
    "part_is_stop": -1,
    "address_covered_more": 1,
    "same_road": 1,
    "house_number_gap": -1,
    "distance": -1,
}
_OF_RULES = (
    "phone",
    "website",
    "same_brand_field",
    "towns_differ",
    "host_has_trade",
    "host_is_listed_as_one",
    "host_has_lesser_key",
)

FEATURES = list(dict.fromkeys([*OF_MATCHES, *OF_PARTS, *_OF_RULES]))
_PAIR = np.dtype([(name, np.float32) for name in FEATURES])


def by_name(features: Array) -> Array:
    """A view of a feature matrix with named columns: `view["distance"]`, or `pair.distance` inside a kernel."""
    return features.view(_PAIR)[:, 0]
