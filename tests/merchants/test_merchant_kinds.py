"""Branches, siblings, parts and other spellings, within one list and across two, without the job."""

import itertools

import pytest

from merchanting import Matched
from sketchlake.merchants.compared_values import amount


def pair(one, other, metres=None, address=None, other_address=None, **both):
    rows = [{"name": one, "address": address}, {"name": other, "address": other_address or address}]
    for row, north in zip(rows, () if metres is None else (0, metres), strict=False):
        row |= {"lat": 30 + north / 111_195, "lon": 110.0}
    return [row | {key: values[side] for key, values in both.items()} for side, row in enumerate(rows)]


APART = {
    "a vague address far apart": pair("顺发摩托修理", "顺发摩托修理", 40_000, "207国道西100米"),
    "one door far apart, without a phone": pair("福源记饺子馆", "福源记饺子馆", 5000, "中山路8号"),
    "a generic name down the road": pair("停车场", "停车场", 280, "江滨路附近"),
    "a vague address alone": pair("顺发摩托修理", "顺发摩托修理", None, "汽车站附近"),
    "numbered buildings": pair("翠湖雅苑3栋", "翠湖雅苑12栋", 40, "翠湖路"),
    "lettered blocks": pair("Maple Court Block A", "Maple Court Block C", 30, "4 Elm Road"),
    "two gates": pair("临江公园(东门)", "临江公园(西门)", 120, "临江路2号"),
    "two departments": pair("永宁医院-检验科", "永宁医院-放射科", 5, "永宁路20号", phone=["010-62981234"] * 2),
    "departments without a dash": pair("永宁中医院骨伤科", "永宁中医院针灸科", 10, "永宁路20号"),
    "two offices": pair("青山镇林业站", "青山镇水利站", 3, "青山镇"),
    "two trades of one brand": pair("Northgate Opticians", "Northgate Car Wash", 40, "3 Mill Lane"),
    "a stop named after a mall": pair("Kings Arcade", "Kings Arcade", 40, category=["bus_stop", "Shopping Centers"]),
    "two towns": pair("Golden Fry", "Golden Fry", None, "4 Church Road, Dover", "4 Church Road, Exeter"),
    "two Chinese towns": pair("福源记饺子馆", "福源记饺子馆", None, "石门镇人民路8号", "双河镇人民路8号"),
    "two Japanese wards": pair("まるや", "まるや", None, "東京都渋谷区本町1-2-3", "大阪府豊中市本町1-2-3"),
    "two postcodes": pair("Golden Fry", "Golden Fry", None, "4 Church Road", postcode=["CT16 1AA", "EX1 2BB"]),
}
PARTS = {
    "a ward": pair("永宁医院急诊楼", "永宁医院", 60, "永宁路20号"),
    "after a dash": pair("青山县税务局-办事窗口", "青山县税务局", 0, "青山路3号"),
    "a tenant": pair("万悦广场欣欣药店", "万悦广场", 40, "解放路35号"),
    "a gym": pair("Regent Hotel Gym", "Regent Hotel", 20, "9 Park Lane"),
    "a shop by its address": pair("Tick Tock", "Kings Arcade", 15, "2 King Street", category=["jewelry", "mall"]),
}
SAME = {
    "swapped letters": pair("Barclays", "Barlcays", 10),
    "a short name with swapped letters": pair("Boots", "Botos", 10),
    "a missing letter": pair("Peregrine Cycles", "Pergrine Cycles", 15),
    "German": pair("Metzgerei Köhler", "Metzgerei Koehler GmbH", None, "Lindenstraße 7", "Linden Str. 7"),
    "French": pair("Boulangerie Lefèvre SARL", "Boulangerie Lefevre", None, "8 avenue Foch", "8 av. Foch, Lyon"),
    "Italian": pair("Trattoria Bianchi S.r.l.", "Trattoria Bianchi", None, "Via Garibaldi, 14", "Via Garibaldi 14"),
    "Japanese": pair("株式会社まるや", "マルヤ", None, "東京都渋谷区本町1丁目2番3号", "渋谷区本町1-2-3"),
    "Korean": pair("(주)한빛상회", "한빛상회", None, "서울특별시 강남구 테헤란로 152", "서울 강남구 테헤란로152"),
    "Cyrillic": pair("Пекарня Ёлочка", "Pekarnya Yolochka", 10),
    "Greek": pair("Ταβέρνα Νίκος", "Taverna Nikos", 10),
    "pinyin": pair("福源记", "Fuyuanji", 10),
    "kana and Latin": pair("さくらや", "Sakuraya", 10),
    "Hangul and Latin": pair("한마루", "Hanmaru", 10),
    "a second name": pair("金龙饭店", "Golden Dragon", 20, other_names=["Golden Dragon", None]),
    "an offer in front": pair("福源记饺子(鼓楼店)", "【开业大酬宾】福源记饺子(鼓楼店)", 15, "鼓楼街8号"),
    "a website": pair("Hatch", "Hatch", 250, website=["https://www.hatch.example/", "hatch.example?utm_source=x"]),
}


def matched(rows, sources):
    return Matched([row | {"source": source} for row, source in zip(rows, itertools.cycle(sources))])


@pytest.mark.parametrize("sources", ["aa", "ab"])
@pytest.mark.parametrize("case", [*APART, *PARTS, *SAME])
def test_pairs(case, sources):
    found = matched((APART | PARTS | SAME)[case], sources)
    assert found.groups == [0, int(case not in SAME)]
    if case not in APART:
        assert found.parts == ({0: 1} if case in PARTS else {})


def test_in_one_list_a_gate_in_brackets_is_a_part_and_a_branch_named_after_one_is_not():
    assert matched(pair("翠湖雅苑(东南门)", "翠湖雅苑", 40), "aa").parts == {0: 1}
    assert matched(pair("福源记饺子(南门店)", "福源记饺子", 10, "南门街8号"), "aa").groups == [0, 0]


def test_a_unique_source_has_parts_and_no_merges():
    rows = [*PARTS["a ward"], PARTS["a ward"][1]]
    found = Matched(rows, unique="a")
    assert found.groups == [0, 1, 2]
    assert found.parts[0] in (1, 2)


@pytest.mark.parametrize("sources", ["a", "ab"])
def test_records_without_an_address_chain_no_branches(sources):
    streets = ["Pine Street", None, "Union Street", None, "Spring Street", None, "Marion Street"]
    rows = [
        {"name": "Tidewater Coffee", "address": street and f"{100 + 7 * step} {street}", "lon": 10.0}
        | {"lat": 50 + step * 70 / 111_195}
        for step, street in enumerate(streets)
    ]
    assert len(set(matched(rows, sources * 2 if sources == "a" else "aabb").groups[::2])) == 4


def test_different_brand_fields_count_against_a_pair():
    rows = pair("Riverside Service Station", "Riverside Service Station", 180)
    assert matched(rows, "ab").groups == [0, 0]
    assert matched([rows[0] | {"brand": "Nordoil"}, rows[1] | {"brand": "Fuelmax"}], "ab").groups == [0, 1]


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [("月售700+", 700, 800), ("1.2万+", 12_000, 13_000), ("人均 ¥20", 20, 20), ("2,248 orders", 2248, 2248)],
)
def test_amounts(text, least, most):
    assert amount(text) == pytest.approx((least, most), rel=1e-5)
