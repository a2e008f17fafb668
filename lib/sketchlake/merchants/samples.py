"""Generates merchants on two platforms, with the true matches. The demo, tests, benchmarks and training use them.

The shops are along roads and in malls, in cities of very different sizes. A third of them belong to chains, which share
a name and often a hotline. Each platform writes a shop in its own way, with some missing or wrong fields.
"""

import itertools
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import opencc
import pyarrow as pa

from sketchlake.merchants.parsing.cleaning import word_list

PLATFORMS = ("guide", "delivery")

CITIES = [
    ("北京市", "海淀区", "010", 39.96, 116.33),
    ("上海市", "徐汇区", "021", 31.19, 121.44),
    ("广州市", "天河区", "020", 23.13, 113.33),
    ("成都市", "武侯区", "028", 30.63, 104.05),
    ("武汉市", "武昌区", "027", 30.55, 114.33),
    ("西安市", "雁塔区", "029", 34.22, 108.94),
    ("长沙市", "岳麓区", "0731", 28.21, 112.93),
    ("郑州市", "金水区", "0371", 34.78, 113.68),
    ("合肥市", "蜀山区", "0551", 31.85, 117.24),
    ("昆明市", "五华区", "0871", 25.05, 102.70),
]
_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁任沈姚卢姜崔钟谭"
)
_CHARACTERS = (
    "福禄寿喜财旺兴隆盛昌泰和顺安康乐悦欣怡佳美丽香鲜味品尚雅轩阁居苑源泉湖海江河山峰云雨雪星月阳光春夏秋冬金银玉宝珠翠红绿蓝紫"
    "青白龙凤麟虎鹤燕鹿松竹梅兰荷桂柳桃杏枫谷麦禾丰富贵荣华德仁义礼信诚善恒永久长新天地同聚合众万千百惠利达通祥瑞吉庆嘉益优真纯"
    "清润甜蜜暖爱心缘情思忆梦恋朋友邻乡村田野渔牧川湘粤徽鲁闽滇黔蜀楚秦晋唐汉胖憨巧妙奇趣萌豆米果叶花木石火水风飞翔腾跃鸿鹏宏伟"
)
_ROADS_ENDS = ["路", "路", "路", "街", "大道", "东路", "西路", "南路", "北路"]
_MALL_ENDS = ["广场", "大厦", "购物中心", "商城"]
_DECORATIONS = ["正宗", "特色", "秘制", "精品"]
_NAMESAKES = [("兰州", "拉面"), ("沙县", "小吃"), ("东北", "饺子"), ("重庆", "小面"), ("大众", "快餐")]
_SHOPS_A_ROAD = 80
_METRE = 1 / 111_000


class _Road(NamedTuple):
    city: tuple[str, str, str, float, float]
    name: str
    mall: str
    lat: float
    lon: float
    north: float  # degrees for each house number
    east: float


class _Brand(NamedTuple):
    name: str
    dishes: list[str]
    hotline: str | None


@dataclass
class _Shop:
    brand: _Brand
    is_chain: bool
    road: _Road
    number: int
    unit: str  # the shop's unit, if the shop is in the road's mall
    phones: list[str]


def sample_merchants(records: int, seed: int = 1) -> dict[str, pa.Table]:
    """About this many records in total, in WGS84. `shop` is the true shop, which each platform lists at most once."""
    maker = _Maker(random.Random(seed), shops=int(records / 1.5) + 1)
    rows: dict[str, list[dict[str, Any]]] = {platform: [] for platform in PLATFORMS}
    tables: dict[str, list[pa.Table]] = {platform: [] for platform in PLATFORMS}
    for number in range(maker.shops):
        shop = maker.shop()
        for platform in maker.random.choice([PLATFORMS, PLATFORMS, PLATFORMS[:1], PLATFORMS[1:]]):
            own_id = f"{platform[0]}{number * (7919 if platform == PLATFORMS[0] else 104_729) % 99_999_989}"
            rows[platform].append({"id": own_id, **maker.record(shop, platform), "shop": number})
        for platform in PLATFORMS if number % 50_000 == 0 or number == maker.shops - 1 else ():
            tables[platform].append(pa.Table.from_pylist(rows[platform], _SCHEMA))
            rows[platform] = []
    return {platform: pa.concat_tables(tables[platform]).sort_by("id") for platform in PLATFORMS}


_SCHEMA = pa.schema(
    dict.fromkeys(("id", "name", "address", "phone", "hours"), pa.string())
    | {"lat": pa.float64(), "lon": pa.float64(), "shop": pa.int64()}
)


class _Maker:
    def __init__(self, source: random.Random, shops: int) -> None:
        self.random = source
        self.shops = shops
        listed = word_list("dishes")
        self._dishes = [word for word in listed[listed.index("火锅") : listed.index("餐厅")] if "一" not in word]
        self._dish_odds = list(
            itertools.accumulate(1 / (5 + rank * 37 % len(self._dishes)) for rank in range(len(self._dishes)))
        )
        self._chains = [self._brand(has_hotline=rank % 2 == 0) for rank in range(max(30, shops // 200))]
        self._chain_odds = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(self._chains))))
        self._namesakes = [_Brand(name, [dish] * 3, None) for name, dish in _NAMESAKES]
        self._namesakes += [self._brand() for _ in range(shops // 100)]
        self._roads = [self._road() for _ in range(shops // _SHOPS_A_ROAD + 2)]
        self._traditional = opencc.OpenCC("s2t").convert

    def _word(self, length: int) -> str:
        return "".join(self.random.choices(_CHARACTERS, k=length))

    def _brand(self, has_hotline: bool = False) -> _Brand:
        surname = self.random.choice(_SURNAMES)
        style = self.random.random()
        name = (
            self.random.choice([f"{surname}记", f"老{surname}", f"{surname}家"])
            if style < 0.12
            else self._word(2 + (style > 0.6))
        )
        dishes = self.random.choices(self._dishes, cum_weights=self._dish_odds, k=3)
        return _Brand(name, dishes, f"400{self.random.randrange(10**6, 10**7)}" if has_hotline else None)

    def _road(self) -> _Road:
        pick = self.random
        city = pick.choices(CITIES, [1 / rank for rank in range(1, len(CITIES) + 1)])[0]
        spread = (300 + 9 * self.shops**0.5) * _METRE * pick.choice([0.3, 1, 1])
        north, east = (pick.gauss(0, 2.5) * _METRE for _ in range(2))
        name = self._word(2) + pick.choice(_ROADS_ENDS)
        mall = self._word(2) + pick.choice(_MALL_ENDS)
        return _Road(city, name, mall, pick.gauss(city[3], spread), pick.gauss(city[4], spread), north, east)

    def shop(self) -> _Shop:
        pick = self.random
        is_chain = pick.random() < 0.33
        road = pick.choice(self._roads)
        brand = pick.choices(self._chains, cum_weights=self._chain_odds)[0] if is_chain else self._brand()
        if not is_chain and pick.random() < 0.06:  # unrelated shops with the same name
            brand = self._namesakes[int(len(self._namesakes) * pick.random() ** 2)]
        phones = [f"1{pick.choice(['35', '38', '39', '50', '58', '86'])}{pick.randrange(10**8):08}"]
        phones.append(f"{road.city[2]}-{pick.choice('68')}{pick.randrange(10**7):07}")
        pick.shuffle(phones)
        is_in_mall = pick.random() < 0.2
        unit = f"{pick.randint(1, 5)}层{pick.randint(101, 180)}号" if is_in_mall else ""
        return _Shop(brand, is_chain, road, 88 if is_in_mall else pick.randint(1, 400), unit, phones)

    def record(self, shop: _Shop, platform: str) -> dict[str, Any]:
        pick = self.random
        road = shop.road
        luck = self.random.random()
        error = 3000 if luck < 0.004 else 500 if luck < 0.015 else 80 if luck < 0.15 else 15
        lat, lon = road.lat + shop.number * road.north, road.lon + shop.number * road.east
        is_located = pick.random() > 0.04
        phone = self._phone(shop)
        return {
            "name": self._name(shop, platform),
            "address": self._address(shop, platform) if pick.random() > 0.05 or not is_located else None,
            "phone": phone,
            "hours": f"{9 + shop.number % 3}:00-{21 + (pick.random() < 0.1)}:00",
            "lat": round(pick.gauss(lat, error * _METRE), 6) if is_located else None,
            "lon": round(pick.gauss(lon, error * _METRE), 6) if is_located else None,
        }

    def _name(self, shop: _Shop, platform: str) -> str:
        pick = self.random
        brand = shop.brand.name
        luck = self.random.random()
        dishes = shop.brand.dishes
        if luck < 0.03:
            brand = brand[:-1] + self._word(1) if len(brand) > 2 else brand
        elif luck < 0.08:
            brand = shop.road.city[0][:2] + brand
        elif luck < 0.14:
            brand += pick.choice(_DECORATIONS)
        more = "·".join(dishes[: pick.randint(2, 3)]) if platform == PLATFORMS[1] else dishes[0] + pick.choice("店馆")
        name = brand + pick.choices([dishes[0], more, "", dishes[1]], [65, 24, 8, 3])[0]
        if pick.random() < (0.8 if shop.is_chain else 0.25):
            branch = shop.road.mall if shop.unit or pick.random() < 0.1 else shop.road.name
            name += pick.choice(["({}店)", "\uff08{}店\uff09", "({}店)", "【{}店】", "{}店"]).format(branch)
        return self._traditional(name) if pick.random() < 0.02 else name

    def _address(self, shop: _Shop, platform: str) -> str:
        pick = self.random
        road = shop.road
        regions = pick.choice(["", road.city[1], road.city[0] + road.city[1] if platform == PLATFORMS[1] else ""])
        street = f"{road.name}{shop.number}号"
        luck = pick.random()
        if shop.unit:
            return (
                regions
                + (street if luck < 0.7 else "")
                + road.mall
                + (shop.unit if pick.random() < 0.7 else shop.unit[:2])
            )
        if luck < 0.1:
            return f"{regions}{road.name}{road.mall}{pick.choice(['附近', '对面', '旁'])}"
        return (
            regions
            + (f"{road.name}{shop.number + 2}号" if luck < 0.14 else street)
            + (f"(近{road.mall})" if luck > 0.85 else "")
        )

    def _phone(self, shop: _Shop) -> str | None:
        first, second = shop.phones
        if shop.brand.hotline and self.random.random() < 0.5:
            return shop.brand.hotline
        forms = [first, first.rpartition("-")[2], f"{first};{second}", second, None]
        return self.random.choices(forms, [40, 12, 10, 13, 25])[0]
