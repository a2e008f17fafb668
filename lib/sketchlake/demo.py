"""Sample data and a config for `sketchlake demo`."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchlake.errors import UserError
from sketchlake.merchants.samples import PLATFORMS, sample_merchants

EXPRESSIONS = [
    "all",
    "site:news.example AND (region:tokyo OR region:osaka)",
    "site:recipes.example AND site:kitchen.example",
    "site:shop.example AND NOT segment:buyers",
]

_CONFIG = """\
# Written by `sketchlake demo`.
warehouse = "warehouse"
timezone = "Asia/Tokyo"

[events]
path = "logs"
user = "uid"
time = "ts"
dimensions = ["site", "region", "device"]

[events.segments]
buyers = "event = 'purchase' AND amount > 0"

[overlap]
dimensions = ["site", "segment"]

[recommend]
item = "sku"

[cluster]
features = ["site"]

[articles]
path = "articles.parquet"
id = "id"
text = ["title", "body"]

[places]
path = "places.parquet"
id = "id"
lat = "lat"
lon = "lon"
keep = ["name", "kind"]

[merchants]
""" + "".join(
    f"""
[merchants.sources.{platform}]
path = "merchants/{platform}.parquet"
id = "id"
name = "name"
address = "address"
phone = "phone"
lat = "lat"
lon = "lon"
unique = true
compare = ["hours"]
"""
    for platform in PLATFORMS
)
ONE_SHOP = "guide:1", "delivery:1"
_ONE_SHOP = [
    {"id": "1", "name": "北京品尚烤肉城", "address": "海淀区西二旗大街39号", "lat": 40.0531, "lon": 116.3062},
    {
        "id": "1",
        "name": "品尚正宗烤肉披萨自助（西二旗店）",
        "address": "西二旗大街39号2层",
        "lat": 40.0533,
        "lon": 116.3064,
    },
]
_INTERESTS = [
    ["news", "weather", "finance"],
    ["shop", "recipes", "kitchen"],
    ["travel", "hotels", "maps"],
    ["games", "anime", "video"],
]
_BASKETS = [
    ["teapot", "green-tea", "teacup", "kettle"],
    ["tent", "lantern", "stove", "sleeping-bag"],
    ["notebook", "pen", "ink", "ruler"],
]
_SUBJECTS = {
    "weather": "rain typhoon forecast cloud wind coast warning snow pressure front sunny flood humid storm",
    "baseball": "pitcher inning homer league batter stadium coach strike season mound catcher pennant bunt run",
    "markets": "yen shares index bank rates bond exporters profit investors inflation rally dividend fund tax",
    "cooking": "broth miso simmer noodles ginger rice knife soy grill sesame vinegar tofu pickle oven",
}
_FILLERS = "the a of in and to with for today said more new after this city people week"
_REGIONS = {"tokyo": 0.4, "osaka": 0.22, "aichi": 0.15, "fukuoka": 0.12, "hokkaido": 0.11}
_DEVICES = {"mobile": 0.65, "desktop": 0.28, "tablet": 0.07}
_USERS = 60_000
_EVENTS = 400_000


def write_demo(folder: Path) -> Path:
    """Write the data and the config, and return the config's path.

    The folder must be new, empty, or an earlier demo. No existing file is replaced.
    """
    config = folder / "sketchlake.toml"
    is_demo = config.is_file() and config.read_bytes().startswith(_CONFIG.splitlines()[0].encode())
    if folder.exists() and not is_demo and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Name a new folder: sketchlake demo DIR")
    try:
        for name in ("logs", "merchants"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if not is_demo:
            config.write_text(_CONFIG)
        makers = {"logs/events.parquet": _events, "articles.parquet": _articles, "places.parquet": _places}
        for seed, (name, make) in enumerate(makers.items(), 1):
            if not (folder / name).exists():
                pq.write_table(make(np.random.default_rng(seed)), folder / name)
        for (platform, table), row in zip(sample_merchants(3000, seed=2).items(), _ONE_SHOP, strict=True):
            if not (path := folder / "merchants" / f"{platform}.parquet").exists():
                pq.write_table(pa.concat_tables([pa.Table.from_pylist([row], table.schema), table]).drop("shop"), path)
    except OSError as error:
        raise UserError(f"Cannot write the demo: {error}. Name another folder: sketchlake demo DIR") from None
    return config


@contextmanager
def compiling_ahead(config: Path) -> Iterator[None]:
    """Compile the kernels of `merchants` in a second process, while the block runs the other jobs.

    Numba compiles on one core, and `merchants` has half of all kernels. The second process runs that job on a copy of
    the data, which fills Numba's cache.
    """
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(config.parent / "merchants", Path(copy, "merchants"))
        Path(copy, config.name).write_text(_CONFIG)
        command = [
            sys.executable,
            "-m",
            "sketchlake",
            "merchants",
            "--engine",
            "embedded",
            "-c",
            f"{copy}/{config.name}",
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            yield


def _events(rng: np.random.Generator) -> pa.Table:
    """A week of visits by users who each have a home region, a device and a main interest."""

    def trait(shares: dict[str, float]) -> pa.Array:
        return pa.array(list(shares)).take(rng.choice(len(shares), _USERS, p=list(shares.values()))[users])

    users = (_USERS * rng.random(_EVENTS) ** 1.5).astype(np.int64)
    is_off_interest = rng.random(_EVENTS) < 0.2
    interest = np.where(is_off_interest, rng.integers(len(_INTERESTS), size=_EVENTS), users % len(_INTERESTS))
    sites = np.array(_INTERESTS)[interest, rng.choice(3, _EVENTS, p=[0.55, 0.3, 0.15])]
    is_purchase = (sites == "shop") & (rng.random(_EVENTS) < 0.1)
    basket = np.where(is_off_interest, rng.integers(len(_BASKETS), size=_EVENTS), users // 4 % len(_BASKETS))
    first = np.datetime64("2026-03-01T15:00", "s")  # midnight in Tokyo
    return pa.table(
        {
            "uid": pa.array(np.char.mod("u%06d", users), mask=rng.random(_EVENTS) < 0.03),
            "ts": pa.array(first + np.sort(rng.integers(7 * 86_400, size=_EVENTS)), pa.timestamp("s", "UTC")),
            "site": np.char.add(sites, ".example"),
            "region": trait(_REGIONS),
            "device": trait(_DEVICES),
            "sku": pa.array(np.array(_BASKETS)[basket, rng.integers(4, size=_EVENTS)], mask=sites != "shop"),
            "event": np.where(is_purchase, "purchase", "view"),
            "amount": is_purchase * rng.integers(300, 20_000, _EVENTS),
        }
    )


def _articles(rng: np.random.Generator) -> pa.Table:
    """Random words on a few subjects. Every tenth article has a reprint with one more line, and a few have a teaser."""
    rows = []
    for subject, vocabulary in _SUBJECTS.items():
        for number in range(1, 101):
            words = [*rng.choice(vocabulary.split(), 6), *rng.choice(_FILLERS.split(), 6)]
            article = {"title": " ".join(words[:3]).title(), "body": " ".join(rng.choice(words, 120))}
            rows.append(article | {"id": f"{subject}-{number}"})
            if number % 10 == 1:
                rows.append(article | {"id": f"{subject}-{number}-reprint", "body": f"{article['body']}. (Wire copy.)"})
            if number == 50:
                rows.append(
                    article | {"id": f"{subject}-{number}-teaser", "body": " ".join(article["body"].split()[:36])}
                )
    return pa.Table.from_pylist(rows)


def _places(rng: np.random.Generator) -> pa.Table:
    """Random places around Oslo, Moss and Bergen."""
    count = 5000
    towns = np.array([[59.9139, 10.7522], [59.4340, 10.6577], [60.3913, 5.3221]])
    lat, lon = (towns[rng.choice(3, count, p=[0.6, 0.1, 0.3])] + rng.laplace(0, [0.01, 0.02], (count, 2))).T
    kinds = rng.choice(["café", "bakery", "pizzeria", "kiosk"], count)
    owners = rng.choice(["Harbour", "Birch", "Corner", "Fjord", "Station", "Park"], count)
    return pa.table({"id": np.arange(count), "lat": lat, "lon": lon, "name": owners + " " + kinds, "kind": kinds})
