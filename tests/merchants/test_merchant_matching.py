"""Recall, scores and groups, without Spark."""

import difflib
import itertools
import random

import lightgbm
import numpy as np
import pytest

from merchanting import Matched, records_of
from oracles import haversine
from sketchlake.errors import UserError
from sketchlake.geo import cover, geohash
from sketchlake.merchants.jobs import pairing
from sketchlake.merchants.matching import blocks, grouping, recall, trees
from sketchlake.merchants.matching.comparing import Comparer
from sketchlake.merchants.matching.features import by_name
from sketchlake.merchants.matching.grouping import Links, group_records
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.samples import sample_merchants

HERE, NEXT_DOOR, ACROSS_TOWN = ({"lat": 40.05 + north, "lon": 116.3} for north in (0, 0.0002, 0.015))
ADDRESS, PHONE = {"address": "海淀区西二旗大街39号"}, {"phone": "010-62981234"}
ONE, OTHER = {"name": "北京品尚烤肉城"}, {"name": "品尚正宗烤肉披萨自助（西二旗店）"}
SHOP = {"name": "福源记饺子馆"}
CHAIN = [
    {"name": f"张亮麻辣烫({road}店)", "address": f"{road}{number}号"}
    for road, number in (("上地路", 5), ("安宁街", 62))
]

SAME = {
    "the example": (ONE | HERE | ADDRESS, OTHER | NEXT_DOOR | ADDRESS),
    "the example, with coordinates alone": (ONE | HERE, OTHER | NEXT_DOOR),
    "name and coordinates": (SHOP | HERE, SHOP | NEXT_DOOR),
    "name and address": (SHOP | ADDRESS, SHOP | {"address": "北京市海淀区西二旗大街三十九号一层"}),
    "name and phone": (SHOP | PHONE, SHOP | {"phone": "13800138001/62981234"}),
    "wrong coordinates": (SHOP | HERE | ADDRESS | PHONE, SHOP | {"lat": 31.2, "lon": 121.4} | ADDRESS | PHONE),
    "traditional": ({"name": "點都德(花城店)"} | HERE, {"name": "点都德【花城店】"} | NEXT_DOOR),
    "latin": (
        {"name": "The Olive Tree", "address": "Leith Walk, 12"} | HERE,
        {"name": "Olive Tree Café", "address": "12 Leith Walk"} | NEXT_DOOR,
    ),
}
DIFFERENT = {
    "two branches": (CHAIN[0] | HERE, CHAIN[1] | ACROSS_TOWN),
    "two branches, near": (CHAIN[0] | HERE, CHAIN[1] | {"lat": 40.053, "lon": 116.3}),
    "two branches and a hotline": (CHAIN[0] | {"phone": "4008231234"}, CHAIN[1] | {"phone": "4008231234"}),
    "one name across town": ({"name": "沙县小吃"} | HERE, {"name": "沙县小吃"} | ACROSS_TOWN),
    "neighbours": ({"name": "张亮麻辣烫"} | HERE | ADDRESS, {"name": "杨国福麻辣烫"} | HERE | ADDRESS),
    "names alone": (SHOP, SHOP),
    "no field in common": (SHOP | HERE, SHOP | PHONE),
    "regions of names": ({"name": "新疆买买提烧烤"} | HERE, {"name": "四川买买提烧烤"} | NEXT_DOOR),
    "cities of addresses": (SHOP | {"address": "南京市中山路1号"}, SHOP | {"address": "广州市中山路1号"}),
    "latin": (
        {"name": "Rose Bakery", "address": "12 Leith Walk"} | HERE,
        {"name": "Leith Bakery", "address": "88 Leith Walk"} | NEXT_DOOR,
    ),
}


@pytest.fixture(scope="module")
def town():
    return [
        row | {"source": name} for name, table in sample_merchants(6000, seed=3).items() for row in table.to_pylist()
    ]


@pytest.mark.parametrize("scorer", ["model", "rules"])
@pytest.mark.parametrize("case", [*SAME, *(f"not {name}" for name in DIFFERENT)])
def test_plain_cases(case, scorer):
    one, other = SAME.get(case) or DIFFERENT[case.removeprefix("not ")]
    assert Matched([one, other | {"source": "b"}], scorer=scorer).groups == [0, int(case not in SAME)]


def test_a_pair_scores_alike_alone_and_among_thousands(town):
    for one, other in SAME.values():
        rows = [row | {"lat": row["lat"] + 3} if "lat" in row else row for row in (one, other | {"source": "b"})]
        assert Matched([*rows, *town[:3000]]).groups[:2] == [0, 0]


@pytest.mark.parametrize(("scorer", "least"), [("model", 0.95), ("rules", 0.9)])
def test_a_made_up_town_is_matched_well(town, scorer, least):
    matched = Matched(town, unique=("guide", "delivery"), scorer=scorer)

    def pairs(labels):
        order = sorted(range(len(town)), key=labels.__getitem__)
        return {
            pair for _, rows in itertools.groupby(order, labels.__getitem__) for pair in itertools.combinations(rows, 2)
        }

    true, found = pairs([row["shop"] for row in town]), pairs(matched.groups)
    assert len(true & matched.compared) >= 0.99 * len(true)
    assert 2 * len(true & found) / (len(true) + len(found)) >= least


def test_the_geohash_route_finds_what_brute_force_does_across_cells_and_the_date_line():
    rng = np.random.default_rng(1)
    lat, lon = np.concatenate([rng.normal(centre, 0.004, (150, 2)) for centre in ((0, 180), (45, 90), (89.97, 0))]).T
    lon = (lon + 180) % 360 - 180
    matched = Matched([{"name": "福源记", "lat": y, "lon": x} for y, x in zip(lat, lon, strict=True)])
    reach, found = np.asarray(matched.records["reach"]), matched.candidates
    is_near = np.triu(haversine(lat[:, None], lon[:, None], lat, lon) <= np.minimum(reach[:, None], reach), 1)
    keys = np.asarray(matched.records["key"])
    expected = recall.pair_keys(*(keys[side] for side in np.nonzero(is_near)))
    assert sorted(recall.pair_keys(found.a, found.b)[found.routes & blocks.BY_GEOHASH > 0]) == sorted(expected) != []


def hot_rows(kind, count):
    rng = random.Random(2)

    def word(length):
        return "".join(chr(rng.randrange(0x5000, 0x8000)) for _ in range(length))

    makers = {
        "chain": lambda: {
            "name": f"肯德基({word(3)}店)",
            "address": f"{word(2)}路{rng.randrange(99)}号",
            "phone": "4008231234",
        },
        "one point": lambda: {"name": f"{word(3)}小吃", "address": "中山路1号", "phone": "010-62981234"} | HERE,
        "copies": lambda: SHOP | HERE | ADDRESS | PHONE,
    }
    return [row | {"source": source} for row in (makers[kind]() for _ in range(count)) for source in "ab"]


@pytest.mark.parametrize("kind", ["chain", "one point", "copies"])
def test_no_block_goes_quadratic(kind):
    rows = hot_rows(kind, 2500)
    matched = Matched(rows, unique="ab")
    assert len(matched.candidates.a) < 60 * len(rows)
    if kind != "copies":
        assert np.mean(np.equal(matched.groups[::2], matched.groups[1::2])) > 0.99


def test_edit_and_substring_similarities_are_the_textbooks_and_features_are_symmetric():
    rng = random.Random(3)
    texts = ["".join(rng.choices("bcdfg", k=rng.randint(4, rng.choice([12, 70])))) for _ in range(200)]
    records = records_of([{"name": text, "address": text[::-1]} | HERE for text in texts])
    a, b, sources = np.arange(0, 200, 2), np.arange(1, 200, 2), np.zeros(200)
    features, swapped = (Comparer(Parser(), records, sources, *ends).features(a // 2) for ends in ((a, b), (b, a)))
    np.testing.assert_array_equal(features, swapped)
    for row, one, other in zip(by_name(features), texts[::2], texts[1::2], strict=True):
        costs = list(range(len(other) + 1))
        for letter in one:
            last, costs = costs, [costs[0] + 1]
            for place, own in enumerate(other):
                costs.append(min(costs[-1] + 1, last[place + 1] + 1, last[place] + 2 * (own != letter)))
        longest = difflib.SequenceMatcher(None, one, other, autojunk=False).find_longest_match().size
        assert row["brand_edit"] == pytest.approx(1 - costs[-1] / len(one + other))
        assert row["brand_substring"] == pytest.approx(2 * longest / len(one + other))


@pytest.mark.parametrize(("sharers", "expected"), [(2, 1), (6, 0.5), (40, np.nan)])
def test_a_phone_counts_less_as_more_records_share_it(sharers, expected):
    rows = [SHOP | HERE | PHONE] * 2 + [
        {"name": f"{chr(0x6000 + 7 * n)}{chr(0x7000 + 9 * n)}"} | PHONE for n in range(sharers - 2)
    ]
    matched = Matched(rows)
    comparer = Comparer(matched.parser, matched.records, np.zeros(len(rows)), np.array([0]), np.array([1]))
    features = comparer.features(np.array([0]))
    assert by_name(features)["phone"][0] == pytest.approx(expected, nan_ok=True)


def test_trees_give_what_lightgbm_does(monkeypatch):
    rng, boosters, train = np.random.default_rng(4), [], lightgbm.train
    features = rng.integers(-5, 5, (3000, 4)).astype(np.float32)
    labels = features[:, 0] * features[:, 1] + features[:, 2] + rng.normal(size=3000) > 0
    features[rng.random(3000) < 0.2, 1] = np.nan
    monkeypatch.setattr(lightgbm, "train", lambda *arguments: boosters.append(train(*arguments)) or boosters[0])
    fitted = trees.fit_trees(features, labels, np.ones(3000), [0] * 4, np.zeros(3000), 30)
    features[::7, 2] = np.nan
    assert trees.Trees.of(fitted.rows()).logits(features) == pytest.approx(
        boosters[0].predict(features, raw_score=True), abs=2e-3
    )


def test_a_model_file_is_checked():
    text = Model.shipped().text()
    assert Model.parse(text, "m").digest == Model.shipped().digest
    for wrong in (
        "[]",
        "{",
        text.replace("phone", "fax"),
        text.replace('"first":[[[', '"first":[[[250,').replace("],[", ",[", 1),
    ):
        with pytest.raises(UserError, match="not a model"):
            Model.parse(wrong, "m")


def test_a_vague_record_does_not_chain_two_branches():
    groups = Matched(
        [
            CHAIN[0] | HERE,
            CHAIN[1] | {"lat": 40.0511, "lon": 116.3},
            {"name": "张亮麻辣烫", "lat": 40.0505, "lon": 116.3},
        ]
    ).groups
    assert groups[0] != groups[1]
    assert groups[2] in groups[:2]


def test_a_unique_source_gives_each_record_its_best_match():
    rows = [
        SHOP | HERE | ADDRESS | PHONE,
        SHOP | NEXT_DOOR | {"source": "b"},
        SHOP | HERE | ADDRESS | PHONE | {"source": "b"},
    ]
    assert Matched(rows, unique="ab").groups == [0, 1, 0]
    assert Matched(rows).groups == [0, 0, 0]


@pytest.mark.parametrize("seed", range(30))
def test_groups_equal_a_plain_greedy_merge(seed):
    rng, size = random.Random(seed), 14
    pairs = rng.sample(list(itertools.combinations(range(size), 2)), 45)
    matches, apart, bound = pairs[:22], pairs[42:], pairs[41] if seed % 2 else (0, 0)
    fields, bits = ([rng.choice(values) for _ in range(size)] for values in ([1, 2, 3, 4], [0, 0, 1, 2]))
    scored, whole = (
        [{row} for row in range(size)],
        [{row} | (set(bound) if row in bound else set()) for row in range(size)],
    )
    for one, other in matches:
        across = [tuple(sorted(pair)) for pair in itertools.product(whole[one], whole[other])]
        is_barred = whole[one] != whole[other] and any(
            pair in apart or bits[pair[0]] & bits[pair[1]] for pair in across
        )
        cross = [tuple(sorted(pair)) for pair in itertools.product(scored[one], scored[other])]
        if not is_barred and all(pair in pairs[:40] or not fields[pair[0]] & fields[pair[1]] & 3 for pair in cross):
            for groups in (scored, whole):
                for row in (united := groups[one] | groups[other]):
                    groups[row] = united
    bound_to = np.where(np.arange(size) == bound[1], bound[0], np.arange(size))
    links = (Links.of(*np.array(each).T, size) for each in (apart, pairs[:40]))
    roots, outcomes = group_records(
        *np.array(matches).T.copy(), np.zeros(22, bool), np.array(fields), np.array(bits), bound_to, *links
    )
    assert [set(np.flatnonzero(roots == root)) for root in roots] == whole
    assert all(
        roots[a] == roots[b] for (a, b), outcome in zip(matches, outcomes, strict=True) if outcome == grouping.JOINED
    )


def test_a_record_counts_as_far_from_borders_only_if_all_its_cells_are_in_its_area():
    rng = np.random.default_rng(5)
    lat, lon = rng.uniform(-90, 90, 20_000), rng.uniform(-180, 180, 20_000)
    reach = rng.choice([metres for metres, _ in blocks.REACHES], len(lat))
    is_far = pairing._is_far_from_borders(lat, lon, reach)
    cells = cover.box_cells(lat[is_far], lon[is_far], reach[is_far]).ranges()
    shift = 2 * (geohash.LEVELS - pairing._AREA_LEVEL)
    assert (cells.low >> shift == geohash.encode(lat, lon)[is_far][cells.owner] >> shift).all()
    assert 0.5 < is_far.mean() < 0.9
