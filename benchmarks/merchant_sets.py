"""The labelled merchant sets as configs and labels files, and the model that they train."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchlake.config_file import load_config
from sketchlake.merchants.matching.fitting import Examples, fit
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.questions import labels, local
from sketchlake.merchants.records import changed
from sketchlake.merchants.samples import PLATFORMS, sample_merchants
from sketchlake.merchants.settings import Settings

# The small sets weigh more, and made-up records only enough to teach chains and wrong coordinates.
WEIGHTS = {"hangzhou": 2, "nanjing": 2, "fodors-zagat": 2, "singapore": 0.7, "edinburgh": 0.7, "made-up": 0.07}
FIELDS = {name: name for name in ("id", "name", "address", "phone", "lat", "lon")}


def write_config(folder, sources, **keys):
    def lines(table):
        return "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n" for key, value in table.items()
        )

    sections = "".join(f"[merchants.sources.{name}]\n{lines(source)}" for name, source in sources.items())
    (folder / "sketchlake.toml").write_text(f'warehouse = "warehouse"\n[merchants]\n{lines(keys)}{sections}')
    return folder / "sketchlake.toml"


def write_labels(folder, source_a, id_a, source_b, id_b, match=1):
    columns = {"source_a": source_a, "id_a": id_a, "source_b": source_b, "id_b": id_b, "match": match}
    pd.DataFrame(columns).to_csv(folder / "labels.csv", index=False)


def made_up(folder, records, seed):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{platform}.parquet" for platform in PLATFORMS]
    if not paths[-1].exists():
        for path, table in zip(paths, sample_merchants(records, seed).values(), strict=True):
            pq.write_table(table, path, row_group_size=1 << 17)
    both = pd.merge(*(pd.read_parquet(path, columns=["id", "shop"]) for path in paths), on="shop")
    write_labels(folder, PLATFORMS[0], both.id_x, PLATFORMS[1], both.id_y)
    return {platform: FIELDS | {"path": path, "unique": True} for platform, path in zip(PLATFORMS, paths, strict=True)}


def prepare(name, data, work, **keys):
    """Its config, beside which stands labels.csv."""
    folder, given, sources = work / name, data.absolute() / "merchants", {}
    folder.mkdir(exist_ok=True)
    if name == "made-up":
        return write_config(folder, made_up(folder, 20_000, seed=1), **keys)
    if name == "fodors-zagat":
        matches = pd.read_csv(given / name / "matches.csv")
        write_labels(folder, "guides", matches.id_1, "guides", matches.id_2)
        source = {
            "path": given / name / "restaurants.csv",
            "id": "id",
            "name": "name",
            "address": "addr",
            "phone": "phone",
        }
        return write_config(folder, {"guides": source}, country="US", **keys)
    if (given / name).is_dir():
        pairs = pd.read_csv(given / name / "labels.csv", dtype=str)
        pairs.to_csv(folder / "labels.csv", index=False)
        for source in (pairs.source_a[0], pairs.source_b[0]):
            sources[source] = FIELDS | {"path": given / name / f"{source}.csv", "datum": "gcj02", "unique": True}
        return write_config(folder, sources, **keys)
    pairs = pd.read_csv(given / f"{name}-pairs.csv.gz", dtype=str, keep_default_na=False)
    for side in ("left", "right"):
        columns = {
            key: f"{side}_{own}"
            for key, own in zip(list(FIELDS)[1:], ("name", "address", "", "latitude", "longitude"), strict=True)
            if own
        }
        pairs[side] = pairs.groupby(list(columns.values())).ngroup()
        pairs[[side, *columns.values()]].drop_duplicates().to_csv(folder / f"{side}.csv", index=False)
        sources[side] = columns | {"path": f"{side}.csv", "id": side}
    pairs = pairs.sort_values("label").drop_duplicates(["left", "right"], keep="last")  # a few have both labels
    write_labels(folder, "left", pairs.left, "right", pairs.right, pairs.label)
    return write_config(folder, sources, country={"singapore": "SG", "edinburgh": "GB"}[name], **keys)


def damaged(rows, rng, unlocated):
    """With fields left out and a few coordinates wrong, as other people's lists have them."""
    lat, luck = rows["lat"].to_numpy(zero_copy_only=False), rng.random((3, len(rows)))
    is_unlocated = np.isnan(lat) | ((luck[0] < unlocated) & rows["address"].is_valid().to_numpy(zero_copy_only=False))
    lat = lat + (luck[0] > 0.98) * rng.choice([-1, 1], len(lat)) * 10 ** rng.uniform(-2.5, -0.5, len(lat))
    losses = {
        "lat": is_unlocated,
        "lon": is_unlocated,
        "address": (luck[1] < 0.3) & ~is_unlocated,
        "phone": luck[2] < 0.3,
    }
    rows = changed(rows, lat=pa.array(lat))
    return changed(rows, **{name: pc.if_else(lost, None, rows[name]) for name, lost in losses.items()})


def training_sets(data, work):
    sets = {}
    for name, weight in WEIGHTS.items():
        config, rng = prepare(name, data, work), np.random.default_rng(1)
        settings = Settings(load_config(config).merchants, Model())
        rows, truth = local.read_sources(settings), labels.read_labels(settings, config.parent / "labels.csv")
        forms = [
            (rows, 1),
            (damaged(rows, rng, 0.3), 0.25),
            (damaged(rows, rng, 1 if name == "made-up" else 0.3), 0.25),
        ]
        sets[name] = []
        for form, share in forms:
            records, parser = local.learn_and_describe(settings, form)
            sets[name].append(
                Examples(**vars(labels.examples(settings, parser, records, truth)) | {"weight": weight * share})
            )
    return sets


def trained(sets, without=None):
    return fit([each for name, own in sets.items() if name != without for each in own])
