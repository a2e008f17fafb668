"""The stored vectors of the articles, from which a new text gets its related list as a new article would."""

import numpy as np

from sketchlake.arrays.buffers import Array, items_of
from sketchlake.arrays.keys import dense_ids, find, hash_texts, numbers
from sketchlake.articles.questions.neighbours import RelatedArticle
from sketchlake.articles.questions.stored import as_stored_text, stored_comparison
from sketchlake.articles.tables import ARTICLE_TERMS, ARTICLE_VECTORS
from sketchlake.articles.vectors import NEIGHBOURS, UNIT, neighbour_weights, term_weights
from sketchlake.config import Config
from sketchlake.errors import UserError
from sketchlake.warehouse.reader import result_table

_FILTER_SIZE = 1 << 16


class Subjects:
    def __init__(self, config: Config) -> None:
        self._comparison = stored_comparison(config)
        self._tables = [result_table(config.warehouse, each, "articles") for each in (ARTICLE_VECTORS, ARTICLE_TERMS)]
        vectors, terms = (table.read() for table in self._tables)
        if not len(vectors):
            raise UserError(
                f"No related lists are stored. Set `related` above 0, and run `{config.command('articles')}`."
            )
        self._batches = vectors.to_batches()
        self._ids = vectors["id"]
        self._groups = numbers(vectors["group"])
        terms = terms.sort_by("term")
        self._terms = np.append(numbers(terms["term"]), np.iinfo(np.int64).max)
        self._frequencies = np.append(numbers(terms["articles"]), 0)

    def is_current(self) -> bool:
        return all(table.is_current() for table in self._tables)

    def related(self, text: str) -> list[RelatedArticle]:
        length = self._comparison.settings.related
        scores = self._cosines(*self._vector(text), "terms", "weights")
        if not self._comparison.settings.embedding:  # with embeddings, the job finds no neighbours by words
            nearest = self._best(scores, max(length, NEIGHBOURS))
            weights = neighbour_weights(np.zeros(len(nearest), np.int64), scores[nearest])
            scores = self._cosines(self._groups[nearest], weights, "neighbours", "neighbour_weights")
        best = enumerate(self._best(scores, length).tolist(), 1)
        return [RelatedArticle(rank, self._ids[row].as_py(), float(scores[row])) for rank, row in best]

    def _vector(self, text: str) -> tuple[Array, Array]:
        ((_, (offsets, hashes, counts)),) = self._comparison.terms(as_stored_text(self._comparison, text))
        places = self._terms.searchsorted(hashes)
        frequencies = np.where(self._terms[places] == hashes, self._frequencies[places], 0)
        counts = numbers(np.minimum(counts, 255), np.uint8)
        weights = term_weights(
            numbers(offsets), np.arange(len(hashes), dtype=np.int32), counts, frequencies, len(self._ids)
        )
        return hashes[weights > 0], weights[weights > 0]

    def _cosines(self, features: Array, weights: Array, feature_column: str, weight_column: str) -> Array:
        """The cosine with every stored vector. A table of the lowest 16 bits first rules out most stored features."""
        may_match = np.zeros(_FILTER_SIZE, bool)
        may_match[features.astype(np.uint16)] = True
        dots = []
        for batch in self._batches:
            offsets, stored = items_of(batch[feature_column], np.int64)
            entries = np.flatnonzero(may_match[stored.astype(np.uint16)])
            own_weights = np.append(weights, 0).astype(np.int64)[find(features, stored[entries])]
            products = own_weights * items_of(batch[weight_column], np.int16)[1][entries]
            dots.append(np.bincount(offsets.searchsorted(entries, "right") - 1, products, len(batch)))
        return np.concatenate(dots) / UNIT**2

    def _best(self, scores: Array, length: int) -> Array:
        """The best row of each of the best groups. As in the job, the lower hash of the id wins a tie."""
        rows = np.flatnonzero(scores)
        rows = rows[np.argsort(-scores[rows])]
        firsts = dense_ids(self._groups[rows])[1][:length]
        rows = rows[scores[rows] >= scores[rows[firsts]].min(initial=np.inf)]
        rows = rows[np.lexsort((hash_texts(self._ids.take(rows).combine_chunks()), -scores[rows]))]
        return rows[dense_ids(self._groups[rows])[1][:length]]
