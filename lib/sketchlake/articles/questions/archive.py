"""An index of the stored articles in memory, in which a new text finds its near-duplicates and excerpts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array
from sketchlake.arrays.keys import dense_ids, find, numbers, owners, positions
from sketchlake.articles.comparison import Comparison, Sets, anchors_of
from sketchlake.articles.questions.quoting import Quoter
from sketchlake.articles.questions.stored import as_stored_text, stored_comparison
from sketchlake.articles.tables import ARTICLE_SIGNATURES, ARTICLE_TEXTS
from sketchlake.config import Config
from sketchlake.similarity.buckets import band_buckets
from sketchlake.text.passages import least_shared_anchors
from sketchlake.warehouse.reader import Snapshot, result_table
from sketchlake.warehouse.row_groups import count_rows, read_groups

_ROW_BITS = np.uint64(0xFFFFFFFF)


@dataclass(frozen=True)
class TextMatch:
    id: str
    # Whether the text is a near-duplicate of the article, is inside the article, or contains it.
    relation: Literal["duplicate", "within", "holds"]
    jaccard: float
    containment: float  # the share of the shorter one's shingles that the other has
    passages: list[str]  # of the text, which the article has too


class _Index:
    """Finds the rows that have a key. An entry has a row and only half of the key, so a few other rows match too."""

    def __init__(self, entries: list[Array]) -> None:
        self._entries = np.concatenate([np.empty(0, np.uint64), *entries])
        self._entries.sort()

    @staticmethod
    def entries(keys: Array, rows: Array) -> Array:
        return keys.view(np.uint64) & ~_ROW_BITS | rows.astype(np.uint64)

    def rows(self, keys: Array) -> Array:
        """A row comes once for each key that it has."""
        keys = np.unique(keys).view(np.uint64)
        starts = self._entries.searchsorted(keys & ~_ROW_BITS)
        sizes = self._entries.searchsorted(keys | _ROW_BITS, "right") - starts
        return (self._entries[np.repeat(starts, sizes) + positions(sizes)] & _ROW_BITS).astype(np.int64)


class _Texts:
    """Finds a text by its digest, in whichever row group it is."""

    def __init__(self, table: Snapshot) -> None:
        self._groups = [(file, number) for file in table.files for number in range(len(count_rows(file)))]
        self._starts = np.cumsum([0, *(rows for file in table.files for rows in count_rows(file))])
        self.digests = np.concatenate([np.empty(0, np.int64), *(file.read(["digest"])[0] for file in table.files)])

    def read(self, places: Array) -> pa.Array:
        """The places among `digests` must be in order."""
        groups = self._starts.searchsorted(places, "right") - 1
        texts = []
        for group in np.unique(groups).tolist():
            file, number = self._groups[group]
            (rows,) = read_groups(file, [number], ["text"])
            texts += rows["text"].take(places[groups == group] - self._starts[group]).chunks
        return pa.chunked_array(texts, pa.string()).combine_chunks()


class Archive:
    def __init__(self, config: Config) -> None:
        self._tables = [result_table(config.warehouse, ARTICLE_SIGNATURES, "articles")]
        self._comparison: Comparison = stored_comparison(config)
        self._tables.append(result_table(config.warehouse, ARTICLE_TEXTS, "articles"))
        signatures, texts = self._tables
        self._texts = _Texts(texts)
        described = [signatures.schema.empty_table().select(["id", "digest", "size"])]
        bands = []
        anchors = []
        first = 0
        for batch in (
            batch
            for file in signatures.files
            for batch in file.batches([*described[0].schema.names, "bands", "anchors"])
        ):
            described.append(pa.table(batch.select(described[0].schema.names)))
            rows, buckets = band_buckets(batch["bands"])
            bands.append(_Index.entries(buckets, first + rows))
            offsets, hashes = anchors_of(batch)
            is_own = ~self._comparison.is_furniture(hashes)
            anchors.append(_Index.entries(hashes, first + owners(offsets))[is_own])
            first += len(batch)
        articles = pa.concat_tables(described)
        self._ids = articles["id"].combine_chunks()
        self._sizes = numbers(articles["size"])
        firsts = dense_ids(self._texts.digests)[1]
        self._places = np.append(firsts, -1)[find(self._texts.digests[firsts], articles["digest"])]
        self._bands = _Index(bands)
        self._anchors = _Index(anchors)

    def is_current(self) -> bool:
        return all(table.is_current() for table in self._tables)

    def matches(self, text: str) -> list[TextMatch]:
        """Closest first."""
        comparison = self._comparison
        settings = comparison.settings
        texts = as_stored_text(comparison, text)
        own = comparison.sets(comparison.tokens(texts))
        if not len(own.hashes):
            return []
        rows = self._candidates(texts, own)
        others = self._texts.read(self._places[rows])
        sets = comparison.sets(comparison.tokens(others))
        sizes = np.diff(sets.offsets)
        shared = np.bincount(owners(sets.offsets)[find(own.hashes, sets.hashes) >= 0], minlength=len(rows))
        jaccard = shared / (len(own.hashes) + sizes - shared)
        containment = shared / np.minimum(len(own.hashes), sizes)
        is_duplicate = jaccard >= settings.threshold
        is_excerpt = (containment >= settings.min_containment) & settings.excerpts
        quote = Quoter(comparison, texts[0].as_py())
        found = [
            TextMatch(
                self._ids[rows[place]].as_py(),
                "duplicate" if is_duplicate[place] else "within" if sizes[place] > len(own.hashes) else "holds",
                float(jaccard[place]),
                float(containment[place]),
                quote.found_in(sets.hashes[sets.offsets[place] : sets.offsets[place + 1]]),
            )
            for place in np.flatnonzero(is_duplicate | is_excerpt)
        ]
        return sorted(found, key=lambda match: (-match.jaccard, match.id))

    def _candidates(self, texts: pa.Array, own: Sets) -> Array:
        """The rows that share a band or enough anchors with the text, in the order of their stored texts."""
        comparison = self._comparison
        size = len(own.hashes)
        banded = self._bands.rows(band_buckets(comparison.signature(own)["bands"])[1])
        anchored, shared = np.unique(
            self._anchors.rows(comparison.anchors(comparison.whole_tokens(texts))[1]), return_counts=True
        )
        needed = least_shared_anchors(np.minimum(size, self._sizes[anchored]), comparison.settings.min_containment)
        ratios = np.minimum(size, self._sizes[banded]) / np.maximum(size, self._sizes[banded])
        rows = np.union1d(banded[ratios >= comparison.settings.threshold], anchored[shared >= needed])
        rows = rows[(self._places[rows] >= 0) & (self._sizes[rows] > 0)]
        return rows[np.argsort(self._places[rows])]
