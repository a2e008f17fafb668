"""`lookup`: the known merchants that a new shop may be."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import find, group, numbers, owners, unlist
from sketchlake.errors import UserError
from sketchlake.geo import cover
from sketchlake.geo.datums import Datum, to_wgs84
from sketchlake.merchants.fields import TEXTS
from sketchlake.merchants.matching import blocks, recall
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.matching.rules import reason_lists
from sketchlake.merchants.parsing.parser import degrees
from sketchlake.merchants.questions.catalog import Catalog, whole
from sketchlake.merchants.questions.local import compare
from sketchlake.merchants.reading import text_of
from sketchlake.merchants.records import PARSED_FROM, changed, new_records

_INDEXED = ["key", "lat", "lon", *blocks.COLUMNS, "is_gone"]
_SHELVES = 1024  # to deal the blocks onto so many takes a fifth of the time of sorting them
_NEW = -1  # the new shop's key, which is less than any other


@dataclass(frozen=True)
class Candidate:
    """A known merchant, by its most alike record."""

    merchant_id: str
    score: float
    decision: str  # match or review
    source: str
    id: str
    name: str
    address: str | None
    distance_m: float | None
    reasons: list[str]


def _shelf(block_keys: Array) -> Array:
    return block_keys >> 8 & _SHELVES - 1


class Lookup:
    """It holds each record's blocks and signatures, about 200 bytes, and reads the text of the few that it compares."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._rows = catalog, whole(catalog.records.read(_INDEXED))
        offsets, keys = unlist(self._rows["blocks"])
        codes, (by_shelf, self._shelves) = blocks.codes_of(self._rows), group(_shelf(keys), _SHELVES)
        self._blocks, self._in_block = keys[by_shelf] & ~blocks.ROUTE_MASK, owners(offsets)[by_shelf]
        self._in_cell = np.argsort(codes).astype(np.int32)
        self._codes = codes[self._in_cell]

    def find(self, texts: Mapping[str, str | None], at: tuple[float, float] | None, datum: Datum) -> list[Candidate]:
        """As the job would score it if it came in a source of its own. Best first."""
        catalog, settings, new = self.catalog, self.catalog.settings, self._record(texts, at, datum)
        near = changed(self._near(new), fresh=False)
        near = pa.concat_batches(
            [near.filter(~as_mask(near["is_gone"])), new.select(near.schema.names).cast(near.schema)]
        )
        pairs = recall.candidates(near, np.zeros(len(near), np.int8))
        records = catalog.files.take(pairs.b, [*PARSED_FROM, "id"])
        pairs, features, sources = compare(
            settings, catalog.parser, pa.concat_batches([records, new.select(records.schema.names)]), pairs
        )
        scored = settings.model.scored(features, pairs.a, pairs.b)
        kept = find(pairs.b, scored["b"])
        scores = settings.resolver.scores(scored, sources[0][kept], sources[1][kept])
        merchants = id_texts(catalog.registered(numbers(scored["b"]), "merchant")).to_pylist()
        shown = records.select(["source", "id", "name", "address"]).take(find(records["key"], scored["b"])).to_pylist()
        metres = pa.array(scored["distance_m"].to_numpy(), from_pandas=True).to_pylist()
        reasons, found = reason_lists(numbers(scored["reason_bits"])).to_pylist(), dict[str, Candidate]()
        for row in np.lexsort((numbers(scored["b"]), -scores)):
            if merchants[row] and scores[row] >= settings.section.review_threshold:
                decision = "match" if scores[row] >= settings.section.match_threshold else "review"
                own = Candidate(
                    merchants[row],
                    float(scores[row]),
                    decision,
                    **shown[row],
                    distance_m=metres[row],
                    reasons=reasons[row],
                )
                found.setdefault(own.merchant_id, own)
        return list(found.values())

    def _record(self, texts: Mapping[str, str | None], at: tuple[float, float] | None, datum: Datum) -> pa.RecordBatch:
        given = {name: text_of(pa.array([texts.get(name)], pa.string()), 1) for name in TEXTS}
        if given["name"].null_count:
            raise UserError(f"{texts['name']!r} is not a name. Give the shop's with --name.")
        point = np.array([at if at and any(at) else (np.nan, np.nan)], float)
        lat, lon = to_wgs84(point[:, 0], point[:, 1], datum)
        given |= {"key": [_NEW], "source": [""], "id": [""]}
        rows = pa.record_batch(given | {"lat": lat, "lon": lon, "compare": pa.nulls(1), "digest": [0]})
        record, parser = new_records(rows, self.catalog.settings.section.country), self.catalog.parser
        return changed(record, **blocks.describe(record, parser.parse(record), parser.common, even_alone=True))

    def _near(self, new: pa.RecordBatch) -> pa.RecordBatch:
        keys = unlist(new["blocks"])[1] & ~blocks.ROUTE_MASK
        rows = [np.empty(0, np.int32)]
        for key, shelf in zip(keys, _shelf(keys), strict=True):
            own = slice(self._shelves[shelf], self._shelves[shelf + 1])
            rows.append(self._in_block[own][self._blocks[own] == key])
        if reach := new["reach"][0].as_py():
            _, *bounds = cover.box_cells(*degrees(new), reach).ranges()
            rows += [
                self._in_cell[first:end] for first, end in zip(*map(self._codes.searchsorted, bounds), strict=True)
            ]
        return self._rows.take(np.unique(np.concatenate(rows)))
