"""The labelled merchant sets as configs and labels files, and the model that they train."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchlake.config_file import load_config
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching.features import by_name
from sketchlake.merchants.matching.fitting import UNLABELLED, fit
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.matching.rules import NEVER_A_MATCH, field_scores, reason_bits
from sketchlake.merchants.questions import labels, local, training
from sketchlake.merchants.samples import PLATFORMS, sample_merchants
from sketchlake.merchants.settings import Settings

# The small sets weigh more, and made-up records only enough to teach chains and wrong coordinates.
WEIGHTS = {"hangzhou": 2, "nanjing": 2, "fodors-zagat": 2, "singapore": 0.7, "edinburgh": 0.7, "made-up": 0.05}
WEIGHTS |= {"singapore-relations": 1, "seattle-relations": 1, "beijing-medical": 1, "south-china-places": 1.5}
LISTS = {"beijing-medical": "gcj02", "south-china-places": "bd09"}
FIELDS = {name: name for name in ("id", "name", "address", "phone", "lat", "lon")}


def write_config(folder, sources, **keys):
    def lines(table):
        return "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n" for key, value in table.items()
        )

    sections = "".join(f"[merchants.sources.{name}]\n{lines(source)}" for name, source in sources.items())
    (folder / "sketchlake.toml").write_text(f'warehouse = "warehouse"\n[merchants]\n{lines(keys)}{sections}')
    return folder / "sketchlake.toml"


def write_labels(folder, source_a, id_a, source_b, id_b, match=1, file="labels.csv"):
    columns = {"source_a": source_a, "id_a": id_a, "source_b": source_b, "id_b": id_b, "match": match}
    pd.DataFrame(columns).to_csv(folder / file, index=False)


def made_up(folder, records, seed):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{platform}.parquet" for platform in PLATFORMS]
    if not paths[-1].exists():
        for path, table in zip(paths, sample_merchants(records, seed).values(), strict=True):
            pq.write_table(table, path, row_group_size=1 << 17)
    both = pd.merge(*(pd.read_parquet(path, columns=["id", "shop"]) for path in paths), on="shop")
    write_labels(folder, PLATFORMS[0], both.id_x, PLATFORMS[1], both.id_y)
    return {platform: FIELDS | {"path": path, "unique": True} for platform, path in zip(PLATFORMS, paths, strict=True)}


def is_for_training(places):
    """The black squares of a chessboard, about 2 km wide. Merges are judged on the white ones."""
    return ((places.lat * 50).astype(int) + (places.lon * 50).astype(int)) % 2 == 0


def single_list(given, folder, name):
    """Its training half. merchant_labels/ has the model-labelled duplicates there, by their rows' numbers."""
    places = pd.read_csv(given / f"{name}.csv.gz", dtype={"phone": str})
    places = places.assign(id=places.index)[is_for_training(places) & ~places.duplicated()]
    places.to_csv(folder / "places.csv", index=False)
    matches = pd.read_csv(Path(__file__).with_name("merchant_labels") / f"{name}.csv")
    write_labels(folder, "places", matches.row_a, "places", matches.row_b)
    return {"places": {column: column for column in places.columns} | {"path": "places.csv", "datum": LISTS[name]}}


def relations(given, folder, name, is_one_list):
    """Beside labels.csv it writes parts.csv, which says whether the first record is a part of the second."""
    pairs, columns = (
        pd.read_csv(given / f"{name}.csv.gz", dtype=str),
        ["id", "name", "address", "lat", "lon", "category"],
    )
    sides = [pairs[[f"{column}_{side}" for column in columns]].set_axis(columns, axis=1) for side in "ab"]
    places = pd.concat(sides).drop_duplicates("id")
    pairs = pairs.sort_values("relation", key=lambda kinds: kinds == "same_as").drop_duplicates(
        ["id_a", "id_b"], keep="last"
    )
    pairs = pairs[
        ~pairs.assign(low=pairs[["id_a", "id_b"]].min(axis=1), high=pairs[["id_a", "id_b"]].max(axis=1)).duplicated(
            ["low", "high"], keep="last"
        )
    ]

    def source_of(ids):
        return pd.Series("places", ids.index) if is_one_list else ids.str.partition("-")[0].str.lower()

    ends = source_of(pairs.id_a), pairs.id_a, source_of(pairs.id_b), pairs.id_b
    write_labels(folder, *ends, (pairs.relation == "part_of").astype(int), "parts.csv")
    write_labels(folder, *ends, (pairs.relation == "same_as").astype(int))
    sources = {}
    for source, own in places.groupby(source_of(places.id).to_numpy()):
        own.to_csv(folder / f"{source}.csv", index=False)
        sources[source] = {column: column for column in columns} | {"path": f"{source}.csv"}
    return sources


def prepare(name, data, work, is_one_list=False, **keys):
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
    if name in LISTS:
        return write_config(folder, single_list(given, folder, name), **keys)
    if name.endswith("-relations"):
        country = "SG" if name.startswith("singapore") else "US"
        return write_config(folder, relations(given, folder, name, is_one_list), country=country, **keys)
    if (given / name).is_dir():
        pairs = pd.read_csv(given / name / "labels.csv", dtype=str)
        pairs.to_csv(folder / "labels.csv", index=False)
        for source in (pairs.source_a[0], pairs.source_b[0]):
            sources[source] = FIELDS | {"path": given / name / f"{source}.csv", "datum": "gcj02", "unique": True}
        return write_config(folder, sources, **keys)
    pairs = pd.read_csv(given / f"{name}-pairs.csv.gz", dtype=str, keep_default_na=False)
    for side in ("left", "right"):
        given_as = {
            "name": "name",
            "address": "address",
            "lat": "latitude",
            "lon": "longitude",
            "postcode": "postalCode",
        }
        columns = {key: f"{side}_{own}" for key, own in given_as.items()}
        pairs[side] = pairs.groupby(list(columns.values())).ngroup()
        pairs[[side, *columns.values()]].drop_duplicates().to_csv(folder / f"{side}.csv", index=False)
        sources[side] = columns | {"path": f"{side}.csv", "id": side}
    pairs = pairs.sort_values("label").drop_duplicates(["left", "right"], keep="last")  # a few have both labels
    write_labels(folder, "left", pairs.left, "right", pairs.right, pairs.label)
    return write_config(folder, sources, country={"singapore": "SG", "edinburgh": "GB"}[name], **keys)


def damaged(rows, rng, unlocated, has_category):
    """With fields left out and a few coordinates wrong, as other people's lists have them."""
    lat, luck = rows["lat"].to_numpy(zero_copy_only=False), rng.random((3, len(rows)))
    is_unlocated = np.isnan(lat) | ((luck[0] < unlocated) & rows["address"].is_valid().to_numpy(zero_copy_only=False))
    lat = lat + (luck[0] > 0.98) * rng.choice([-1, 1], len(lat)) * 10 ** rng.uniform(-2.5, -0.5, len(lat))
    losses = {
        "lat": is_unlocated,
        "lon": is_unlocated,
        "address": (luck[1] < 0.3) & ~is_unlocated,
        "phone": luck[2] < 0.3,
        "category": np.full(len(rows), not has_category),
        "postcode": is_unlocated | (luck[1] < 0.6),
    }
    rows = changed(rows, lat=pa.array(lat))
    return changed(rows, **{name: pc.if_else(lost, None, rows[name]) for name, lost in losses.items()})


def thinned(found):
    """Most pairs are a large place and a neighbour of another name. A tenth of those teach as much.

    The trees need few of the pairs that a rule keeps apart anyway, and many would make them shy of true duplicates.
    """
    of = by_name(found.features)
    rows = (of["name_covered_more"] >= 0.3) | (of["contact"] > 0) | (found.labels == 1) | (found.keys[0] % 10 == 0)
    is_ruled_out = reason_bits(found.features, field_scores(found.features)) & NEVER_A_MATCH > 0
    rows &= ~(of["one_amenity"] > 0) & (~is_ruled_out | (of["two_sources"] > 0) | (found.keys[1] % 4 == 0))
    if found.part_labels is not None:
        rows |= found.part_labels != UNLABELLED
    return found.where(rows)


def examples_of(config, rows_of=lambda rows: rows, unique=True):
    section = load_config(config).merchants
    if not unique:
        sources = {name: source.model_copy(update={"unique": False}) for name, source in section.sources.items()}
        section = section.model_copy(update={"sources": sources})
    settings = Settings(section, Model())
    records, parser = local.learn_and_describe(settings, rows_of(local.read_sources(settings)))
    found = training.examples(settings, parser, records, labels.read_labels(settings, config.parent / "labels.csv"))
    if not (config.parent / "parts.csv").exists():
        return thinned(found)
    parts, (a, b) = labels.read_labels(settings, config.parent / "parts.csv"), found.keys
    is_part = parts.of(a, b)
    hosts = np.where(by_name(found.features)["host_has_lesser_key"] > 0, a, b)
    is_right_way = np.isin(hosts, parts.b[parts.is_match])
    return thinned(replace(found, part_labels=np.where(is_part == UNLABELLED, UNLABELLED, is_part * is_right_way)))


def as_one_list(found):
    features = found.features.copy()
    by_name(features)["two_sources"] = 0
    return replace(found, features=features, sources=(found.sources[0] * 0,) * 2, is_unique=found.is_unique & False)


def across_sources(found):
    """A platform has duplicates of its own, which no one has labelled."""
    return replace(found, labels=np.where(by_name(found.features)["two_sources"] > 0, found.labels, UNLABELLED))


def with_phones(found, rng):
    """No set in Latin letters but the smallest has phones, so these pairs get them at about the Chinese sets' rates."""
    features, luck = found.features.copy(), rng.random((2, len(found.labels)))
    of = by_name(features)
    odds_of_same = np.where(found.labels == 1, 0.8, np.where(of["name_covered_more"] > 0.8, 0.04, 0.002))
    of["phone"] = of["contact"] = np.where(luck[0] < 0.3, np.nan, np.where(luck[1] < odds_of_same, 1, -1))
    return replace(found, features=features)


def training_forms(name, data, work):
    """The set as it is, with fields missing or wrong, and in the other settings that users have."""
    rng, config, has_relations = np.random.default_rng(1), prepare(name, data, work), name.endswith("-relations")
    given = examples_of(config)
    lacking = examples_of(config, lambda rows: damaged(rows, rng, 0.3, has_category=True))
    if has_relations or name in ("singapore", "edinburgh"):
        lacking = with_phones(lacking, rng)
    bare = examples_of(config, lambda rows: damaged(rows, rng, 1 if name == "made-up" else 0.3, has_category=False))
    # Only its category tells a bus stop from the mall whose name it bears, so without one those labels mislead.
    forms = [(given, 1), (lacking, 0.25), (bare, 0.025 if has_relations else 0.25)]
    if name in ("hangzhou", "nanjing", "made-up", "edinburgh", "singapore"):  # as if both had come in one file
        forms += [(as_one_list(found), share * 0.1) for found, share in forms]
    if name in ("hangzhou", "nanjing", "made-up"):
        forms.append((across_sources(examples_of(config, unique=False)), 0.2))
    if has_relations:
        forms.append((examples_of(prepare(name, data, work, is_one_list=True)), 0.5))
    return [replace(found, weight=WEIGHTS[name] * share) for found, share in forms]


def training_sets(data, work):
    return {name: training_forms(name, data, work) for name in WEIGHTS}


def trained(sets, without=None):
    return fit([each for name, own in sets.items() if name != without for each in own])
