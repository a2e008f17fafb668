"""`lookup`: the known merchants that a new shop may be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import as_mask, whole
from sketchlake.arrays.keys import find, numbers, scramble
from sketchlake.engine.channels import columns_of
from sketchlake.merchant_fields import TEXTS
from sketchlake.merchants.batches import changed
from sketchlake.merchants.matching import blocks, recall
from sketchlake.merchants.matching.identity import id_texts
from sketchlake.merchants.matching.model import PLAUSIBLE
from sketchlake.merchants.matching.rules import reason_lists
from sketchlake.merchants.questions.catalog import Catalog
from sketchlake.merchants.questions.local import compare
from sketchlake.merchants.questions.record_search import RecordSearch
from sketchlake.merchants.reading import text_of
from sketchlake.merchants.records import PARSED_FROM, new_records

_SHOPS_AT_ONCE = 2000


@dataclass(frozen=True)
class Candidate:
    """A known merchant, shown by its record that is most similar to the new shop."""

    merchant_id: str
    score: float
    decision: str  # match or review
    source: str
    id: str
    name: str
    address: str | None
    distance_m: float | None
    reasons: list[str]


class Lookup:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._search = RecordSearch(catalog.records)

    def find_each(self, shops: pa.Table) -> Iterator[list[Candidate]]:
        """The candidates of each shop, best first. A shop is scored as the only record of a new source would be.

        The table has `lat` and `lon` in WGS84, and any of a record's text fields.
        """
        for start in range(0, len(shops), _SHOPS_AT_ONCE):
            run = whole(shops[start : start + _SHOPS_AT_ONCE])
            found: list[dict[str, Candidate]] = [{} for _ in range(len(run))]
            for row, candidate in self._candidates(self._records(run)):
                found[row].setdefault(candidate.merchant_id, candidate)
            yield from (list(own.values()) for own in found)

    def _candidates(self, new: pa.RecordBatch) -> Iterator[tuple[int, Candidate]]:
        """Each candidate comes with the row of its shop, best first."""
        catalog = self.catalog
        settings = catalog.settings
        near = changed(self._search.near(new), fresh=False)
        near = near.filter(~as_mask(near["is_gone"]))
        near = pa.concat_batches([near, new.select(near.schema.names).cast(near.schema)])
        pairs = recall.candidates(near, (numbers(near["key"]) < 0).astype(np.int8))
        pairs = pairs.where(pairs.b >= 0)
        records = catalog.read(pairs.b, [*PARSED_FROM, "id"])
        both = pa.concat_batches([records, new.select(records.schema.names)])
        pairs, features, _ = compare(settings, catalog.parser, both, pairs)
        scored = settings.model.scored(features, pairs.a, pairs.b)
        scored = scored.filter(numbers(scored["logit"], np.float32) > PLAUSIBLE)
        shops = numbers(scored["a"])
        keys = numbers(scored["b"])
        known = records.take(find(records["key"], keys))
        # The new shops must not compete for a known record, so that record gets a different key in each pair.
        alone = changed(scored, a=scramble(shops), b=scramble(keys + scramble(shops)))
        sources = np.full(len(keys), len(settings.sources)), settings.source_numbers(known["source"])
        scores = settings.resolver.scores(alone, *sources)
        merchants = id_texts(catalog.registered(keys, "merchant", self._search.has_index)).to_pylist()
        shown = known.select(["source", "id", "name", "address"]).to_pylist()
        metres = [None if math.isnan(each) else each for each in scored["distance_m"].to_pylist()]
        reasons = reason_lists(numbers(scored["reason_bits"])).to_pylist()
        for row in np.lexsort((keys, -scores)):
            if merchants[row] and scores[row] >= settings.section.review_threshold:
                decision = "match" if scores[row] >= settings.section.match_threshold else "review"
                more = {"distance_m": metres[row], "reasons": reasons[row]}
                yield ~shops[row], Candidate(merchants[row], float(scores[row]), decision, **shown[row], **more)

    def _records(self, shops: pa.RecordBatch) -> pa.RecordBatch:
        """The shops that have a name, as records. A key is `~row`, so it is less than the key of any known record."""
        count = len(shops)
        given = columns_of(shops)
        columns = {name: text_of(given.get(name), count) for name in TEXTS}
        columns |= {"key": ~np.arange(count), "lat": given["lat"], "lon": given["lon"], "digest": np.zeros(count, int)}
        columns |= dict.fromkeys(("source", "id"), pa.repeat("", count))
        columns |= dict.fromkeys(("compare", "kept"), pa.nulls(count))
        rows = pa.record_batch(columns).filter(columns["name"].is_valid())
        records = new_records(rows, self.catalog.settings.section.country)
        parser = self.catalog.parser
        return changed(records, **blocks.describe(records, parser.parse(records), parser.common, even_alone=True))
