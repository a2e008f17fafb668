"""Cleaning and parsing, against known answers and against the libraries that they stand in for."""

import random

import jieba
import numpy as np
import opencc
import phonenumbers
import pyarrow as pa
import pytest

from merchanting import records_of
from sketchlake.merchants.matching import blocks
from sketchlake.merchants.parsing import lexicon
from sketchlake.merchants.parsing.cleaning import clean, readable
from sketchlake.merchants.parsing.lexicon import OwnWords
from sketchlake.merchants.parsing.parser import Parser
from sketchlake.merchants.parsing.phones import HOTLINE, KIND_SHIFT, LANDLINE, MOBILE, parse_phones, phone_numbers
from sketchlake.merchants.parsing.regions import level_of_conflict, regions
from sketchlake.merchants.questions.explanation import parses
from sketchlake.merchants.reading import text_of
from sketchlake.merchants.samples import sample_merchants
from sketchlake.text.words import TOTAL_FREQUENCY, cut, room_for_words


def parse(words=None, **fields):
    return parses(Parser(words or OwnWords()), records_of([{"name": "某店", **fields}]))[0]


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("張亮麻辣燙", "张亮麻辣烫"),
        ("\uff2b\uff26\uff23　\uff11\uff12", "kfc 12"),
        ("★老王·面馆★™", "老王 面馆"),
        ("二十一号 十八楼 一〇一室 壹品", "21号 18楼 101室 1品"),
        ("甲【乙】丙《丁》戊（己）[庚]", "甲(乙)丙(丁)戊(己)(庚)"),
        ("Joe's Café - Saint Mary Street", "joes cafe ,st mary st"),
        ("Ёлка すし", "elka スシ"),
        ("", ""),
    ],
)
def test_cleaning(text, cleaned):
    assert readable(clean(pa.array([text])).symbols) == cleaned


def test_any_text_is_parsed_within_its_bounds():
    rng = random.Random(1)
    pieces = [*"()（）店路街号 -,#0十ﷺß😀\0\u0301", "av ", "北京市", "烤肉", "正宗", "kfc", "9" * 30, "镇", "街道"]
    texts = ["".join(rng.choices(pieces, k=rng.choice([1, 3, 8, 400]))) for _ in range(1500)]
    parsed = Parser().parse(records_of([{"name": text, "address": text, "phone": text} for text in texts]))
    assert np.diff(parsed.names.offsets).max() <= 200 >= np.diff(parsed.addresses.offsets).max()
    assert (parsed.addresses.road_spans[:, 1] <= np.diff(parsed.addresses.offsets)).all()
    assert (parsed.names.weights > 0).all()


def test_simplifying_agrees_with_opencc():
    text = "".join(
        opencc.OpenCC("s2t").convert(word) for word in ("兰州拉面", "烧腊", "汉堡", "点心", "鸡公煲", "银记肠粉")
    )
    assert readable(clean(pa.array([text])).symbols) == opencc.OpenCC("t2s").convert(text)


def test_placeholders_are_missing_values():
    given = ["[]", "null", "NULL", "暂无", " - ", "N/A", "无", "", None, "无锡", "7"]
    assert text_of(pa.array(given), len(given)).to_pylist() == [None] * 9 + ["无锡", "7"]


def test_words_are_cut_as_jieba_cuts_them_on_the_same_dictionary():
    words, segmenter = lexicon.dictionary(OwnWords()), jieba.Tokenizer()
    segmenter.initialized, segmenter.total = True, TOTAL_FREQUENCY
    cleaned = clean(words["word"].combine_chunks()).strings()
    for word, frequency in zip(cleaned, words["frequency"].to_pylist(), strict=True):
        segmenter.FREQ[word] = max(frequency, segmenter.FREQ.get(word, 0))
        for end in range(1, len(word)):
            segmenter.FREQ.setdefault(word[:end], 0)
    names = [
        name for name in clean(sample_merchants(1500)["guide"]["name"].combine_chunks()).strings() if name.isalpha()
    ]
    room, agreeing = room_for_words(200), 0
    for name in names:
        cut(lexicon.lexicon(OwnWords()), np.array(list(map(ord, name)), np.int32), room)
        ends = [0]
        while ends[-1] < len(name):
            ends.append(room.ends[ends[-1]])
        agreeing += ends[1:] == np.cumsum(list(map(len, segmenter.cut(name, HMM=False)))).tolist()
    assert agreeing >= 0.995 * len(names) > 300


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("北京品尚烤肉城", ("北京", "品尚", "烤肉 城", None)),
        ("品尚正宗烤肉披萨自助（西二旗店）", (None, "品尚", "烤肉 披萨 自助", "西2旗")),
        ("新疆买买提烧烤", ("新疆", "买买提", "烧烤", None)),
        ("杨铭宇黄焖鸡米饭(北京上地店)", (None, "杨铭宇", "黄焖鸡 米饭", "上地")),
        ("海底捞火锅西二旗店", (None, "海底捞", "火锅", "西2旗")),
        ("兰州拉面", (None, "兰州拉面", None, None)),
        ("正宗", (None, "正宗", None, None)),
        ("【今日推荐】福源记饺子(鼓楼店)", (None, "福源记", "饺子", "鼓楼")),
        ("【全场8折】兰州拉面", (None, "兰州拉面", None, None)),
        ("福源记饺子(满减优惠)", (None, "福源记", "饺子", None)),
        ("Rossi S.r.l.", (None, "rossi", None, None)),
        ("(老张)面馆", (None, "老张", "面馆", None)),
        ("小肥羊(南京路店)", (None, "小肥羊", None, "南京路")),
        ("The Olive Tree Restaurant - Leith Walk", (None, "olive tree", "restaurant", "leith walk")),
    ],
)
def test_names(name, parts):
    found = parse(name=name)
    assert tuple(found[part] for part in ("region", "brand", "dishes", "branch")) == parts


def test_users_add_their_own_words():
    assert parse(name="阿婆螺蛳鸭脚煲")["dishes"] != "螺蛳鸭脚煲"
    found = parse(
        OwnWords(brands=("烤肉先生",), dishes=("螺蛳鸭脚煲",), noise=("爆款",)), name="烤肉先生爆款螺蛳鸭脚煲"
    )
    assert (found["brand"], found["noise"], found["dishes"]) == ("烤肉先生", "爆款", "螺蛳鸭脚煲")


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("上海市徐汇区陕西南路100号环贸广场", ("徐汇区", "陕西南路", "100", "环贸广场")),
        ("陕西南路5号", (None, "陕西南路", "5", None)),
        ("朝阳区建国路", (None, "建国路", None, None)),
        ("北京市朝阳区建国路八号", ("北京市", "建国路", "8", None)),
        ("浙江杭州萧山区宁围街道飞虹路12号", ("萧山区", "飞虹路", "12", None)),
        ("彩虹大厦对面", (None, None, None, "彩虹大厦对面")),
        ("#01-37 Harbour House, 30 Raffles Place", (None, "raffles pl", "30", "1 37 harbour house")),
        ("Easter Road, 139", (None, "easter rd", "139", None)),
        ("Lindenstraße 7, Bonn", (None, "linden str", "7", "bonn")),
        ("12 Rue de Verdun, Marseille", (None, "verdun", "12", "rue de marseille")),
        ("305省道西80米", (None, "305省道", None, "西80米")),
        ("21 W. 52nd St.", (None, "52 nd st", "21", "w")),
    ],
)
def test_addresses(address, parts):
    found = parse(address=address)
    assert tuple(found[part] for part in ("address_region", "road", "number", "landmark")) == parts


def test_regions_conflict_only_where_both_are_known():
    code = regions()[0].get
    pairs = {("江苏省", "南京市"): 0, ("南京市", "苏州市"): 2, ("徐汇区", "静安区"): 1, ("朝阳区", "南京市"): 0}
    assert {pair: level_of_conflict(*map(code, pair)) for pair in pairs} == pairs


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("0757-83332018/83332197", {"+8675783332018": LANDLINE, "83332197": LANDLINE}),
        ("+86 138 0013 8001 13900139001", {"+8613800138001": MOBILE, "+8613900139001": MOBILE}),
        ("（0571）8888 8881 转 12", {"+8657188888881 x12": LANDLINE}),
        ("400-823-1234；800 810 1234", {"+864008231234": HOTLINE, "+868008101234": HOTLINE}),
        ("4008231234-9626", {"+864008231234 x9626": LANDLINE}),
        ("57188888881", {"+8657188888881": LANDLINE}),
        ("13800000000, 12345678, 无", {}),
    ],
)
def test_phones(field, expected):
    assert {text: line >> KIND_SHIFT for line, text in phone_numbers(field, "CN").items()} == expected


@pytest.mark.parametrize("country", ["CN", "US", "GB", "SG", "DE", "JP"])
def test_phones_agree_with_phonenumbers_in_every_format(country):
    rng, formats = random.Random(2), phonenumbers.PhoneNumberFormat
    for kind in (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE):
        for _ in range(40):
            number = phonenumbers.example_number_for_type(country, kind)
            number.national_number = number.national_number // 10**4 * 10**4 + rng.randrange(10**4)
            texts = [
                phonenumbers.format_number(number, each)
                for each in (formats.E164, formats.NATIONAL, formats.INTERNATIONAL)
            ]
            assert [list(phone_numbers(text, country).values()) for text in texts] == [texts[:1]] * 3


@pytest.mark.parametrize("country", ["CN", "US", "IT", "DE"])
def test_a_column_of_phones_is_parsed_as_each_field_is(country):
    rng = random.Random(6)
    starts = ["", "0", "010-", "0571", "138", "400-", "02", "030-", "212", "0086", "+86", "1111"]
    fields = [rng.choice(starts) + "".join(rng.choices("0123456789", k=rng.randint(3, 10))) for _ in range(3000)]
    fields += [rng.choice(";,/").join(rng.choices(fields, k=rng.choice([2, 2, 3, 10]))) for _ in range(3000)]
    fields += ["13800138001;13800138001", "13800000000;13800138001", "12345678", "13800138001;", "-62981234", ""]
    parsed = parse_phones(pa.array([*fields, None]), country)
    found = [dict(zip(*row, strict=True)) for row in zip(*(parsed[name].to_pylist() for name in parsed), strict=True)]
    assert found == [*(phone_numbers(field, country) for field in fields), {}]


def test_compiled_keys_equal_the_plain_arithmetic():
    def extend(key, symbol):
        mixed = (key + symbol) * 0x9E3779B97F4A7C15 % 2**64
        return mixed ^ mixed >> 29

    lines = np.array([4008238230, 13800138001])
    assert blocks.phone_keys(lines).view(np.uint64).tolist() == [
        extend(extend(4, line), 4) >> 5 << 5 for line in lines.tolist()
    ]
