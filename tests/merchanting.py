"""Merchant records and configs for the tests."""

import json

import numpy as np
import pyarrow as pa

from sketchlake.arrays.keys import find
from sketchlake.config import MerchantsConfig
from sketchlake.merchants.matching import recall
from sketchlake.merchants.matching.model import Model
from sketchlake.merchants.matching.resolving import Decided
from sketchlake.merchants.questions import local
from sketchlake.merchants.reading import GIVEN, READ
from sketchlake.merchants.records import new_records
from sketchlake.merchants.settings import Settings, record_keys

SCHEMA = pa.schema(
    dict.fromkeys(("id", "name", "address", "phone", "hours"), pa.string())
    | dict.fromkeys(("lat", "lon"), pa.float64())
)
NO_DECISIONS = Decided(*np.empty((2, 0), np.int64), tuple(np.empty((2, 0), np.int64)))


def rows_of(rows):
    rows = [{"source": "a", "id": str(number), "digest": 0} | row for number, row in enumerate(rows)]
    keys = record_keys(*(pa.array([row[name] for row in rows], pa.string()) for name in ("source", "id")))
    return pa.RecordBatch.from_pylist(
        [row | {"key": key} for row, key in zip(rows, keys.tolist(), strict=True)], READ.schema
    ).select(GIVEN)


def records_of(rows):
    return new_records(rows_of(rows), "CN")


class Matched:
    """The job's steps in this process."""

    def __init__(self, rows, unique=(), scorer="model", country="CN"):
        sources = {
            name: {"path": "x", "name": "name", "unique": name in unique} for name in ("a", "b", "guide", "delivery")
        }
        section = MerchantsConfig.model_validate({"sources": sources, "country": country})
        settings = Settings(section, Model.shipped() if scorer == "model" else Model())
        self.records, self.parser = local.learn_and_describe(settings, rows_of(rows))
        self.candidates = recall.candidates(self.records, settings.sides(self.records))
        pairs, self.features, _ = local.compare(settings, self.parser, self.records, self.candidates)
        keys, sources = np.asarray(self.records["key"]), settings.source_numbers(self.records["source"])
        self.compared = {
            tuple(sorted(pair)) for pair in zip(*(find(keys, side).tolist() for side in pairs[:2]), strict=True)
        }
        resolved = settings.resolver.resolve(
            self.records, sources, keys, settings.model.scored(self.features, pairs.a, pairs.b), NO_DECISIONS
        )
        self.groups, self.pairs = resolved.groups.tolist(), resolved.pairs
        self.parts = dict(zip(resolved.parts.parts.tolist(), resolved.parts.hosts.tolist(), strict=True))


def configure(project, top="", **sources):
    """Each source is NAME.parquet with all the fields, unless its keys say otherwise."""
    text = f'warehouse = "warehouse"\n[merchants]\n{top}\n'
    for name, own in sources.items():
        keys = {"path": f"{name}.parquet"} | {key: key for key in SCHEMA.names if key != "hours"} | own
        text += f"[merchants.sources.{name}]\n" + "".join(
            f"{k} = {json.dumps(v)}\n" for k, v in keys.items() if v is not None
        )
    project.config.write_text(text)


def write(project, **sources):
    for name, rows in sources.items():
        project.write(f"{name}.parquet", pa.Table.from_pylist(list(rows), SCHEMA))


def links(project):
    return {f"{row['source']}:{row['id']}": row["merchant_id"] for row in project.table("merchant_links")}


def grouping(merchants):
    groups = {}
    for record, merchant in merchants.items():
        groups.setdefault(merchant, set()).add(record)
    return set(map(frozenset, groups.values()))
