"""The `[articles]` source: its rows as ids and texts, read whole or again for chosen articles."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, offsets_of, pack
from sketchlake.arrays.keys import hash_texts, numbers, owners
from sketchlake.articles.comparison import TOKEN_SEPARATOR
from sketchlake.config import ArticlesConfig
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.errors import UserError
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import as_text, id_text, plain
from sketchlake.sources.scan import read_again
from sketchlake.sources.source import Batch, Source
from sketchlake.text.markup import without_markup

MOST_BYTES = 64 << 20  # of one article

Send = Callable[[Batch, pa.RecordBatch], Outbox]


@dataclass(frozen=True)
class ArticleParser:
    config: ArticlesConfig
    untyped: bool

    def parse(self, batch: Batch, account: RowAccount) -> pa.RecordBatch:
        """The usable rows: the columns of `article_texts`, `preference`, `length`, and their `row` in the batch."""
        config = self.config
        ids, usable = account.usable_ids(batch, config.id, self.untyped)
        texts = _joined_tokens(batch.columns[config.tokens]) if config.tokens else self._joined_texts(batch)
        lengths = numbers(pc.binary_length(texts))
        usable = account.reject_each(
            batch, usable, [(f"text is over {MOST_BYTES >> 20} MB: split it", lengths > MOST_BYTES)]
        )
        digests = hash_texts(texts, hash_texts(ids))
        preferences = pa.nulls(len(ids), pa.string())
        if config.prefer:
            preferences = as_text(plain(batch.columns[config.prefer])).cast(pa.string())
            digests = hash_texts(preferences, digests)
        embeddings = pa.repeat(b"", len(ids))
        if config.embedding:
            embeddings = _unit_vectors(config.embedding, batch.columns[config.embedding])
            digests = hash_texts(embeddings, digests)
        columns = {"id": ids, "digest": digests, "text": texts, "embedding": embeddings, "preference": preferences}
        articles = pa.record_batch(columns | {"length": lengths, "row": np.arange(len(ids))})
        return articles if usable.all() else articles.filter(usable)

    def _joined_texts(self, batch: Batch) -> pa.Array:
        texts = [
            without_markup(as_text(plain(batch.columns[name])).cast(pa.large_string()).fill_null(""))
            for name in self.config.text or []
        ]
        return pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string())) if len(texts) > 1 else texts[0]


def _offsets(lists: pa.Array) -> Array:
    return offsets_of(numbers(pc.list_value_length(lists).fill_null(0)))


def _joined_tokens(lists: pa.Array) -> pa.Array:
    items = as_text(plain(lists.flatten())).cast(pa.string()).fill_null("")
    return pc.binary_join(pa.LargeListArray.from_arrays(_offsets(lists), items), TOKEN_SEPARATOR)


def _unit_vectors(name: str, lists: pa.Array) -> pa.Array:
    """Each vector scaled to length 1, as bytes. A vector of zeros, or with a missing number, becomes empty."""
    try:
        values = lists.flatten().cast(pa.float64()).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise UserError(f"articles.embedding: the column {name!r} holds more than numbers. Name another.") from None
    offsets = _offsets(lists)
    rows = owners(offsets)
    lengths = np.sqrt(np.bincount(rows, values**2, len(lists)))
    is_usable = (np.isfinite(lengths) & (lengths > 0))[rows]
    return pack(offsets_of(is_usable)[offsets], (values[is_usable] / lengths[rows[is_usable]]).astype(np.float32))


@dataclass(frozen=True)
class Corpus:
    engine: Engine
    source: Source
    parser: ArticleParser
    parts: int

    def read(self, send: Send, only: BloomFilter | None = None, unread: frozenset[str] = frozenset()) -> Messages:
        """`only` holds hashes of ids. So it passes every row with such an id, including those that were rejected."""
        task = functools.partial(_send_articles, self.parser, send, only)
        return read_again(self.engine, self.source, task, unread)


def _send_articles(
    parser: ArticleParser, send: Send, only: BloomFilter | None, batches: Iterator[Batch], account: RowAccount
) -> Outbox:
    for batch in batches:
        if only:
            ids = id_text([batch.columns[parser.config.id]], parser.untyped)
            batch = batch.where(only.passes(hash_texts(ids)))
        if batch.rows:
            yield from send(batch, parser.parse(batch, account))
