"""The `[articles]` source: its rows as ids and tokens, read whole or again for chosen articles."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, offsets_of
from sketchlake.arrays.keys import find, hash_texts, numbers
from sketchlake.config import ArticlesConfig
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine
from sketchlake.similarity.bloom_filter import BloomFilter
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import as_text, id_text, plain
from sketchlake.sources.scan import read_again
from sketchlake.sources.source import Batch, Source
from sketchlake.text.shingles import shingles
from sketchlake.text.tokens import Tokens, given_tokens, tokenize

MOST_BYTES = 64 << 20  # of one article
_BATCH_BYTES = 2 << 20  # so that a batch's tokens stay in the processor's cache


@dataclass(frozen=True)
class Articles:
    """Some rows of a batch."""

    batch: Batch
    rows: Array
    ids: pa.Array
    digests: Array  # of id and content
    texts: pa.Array  # token lists too are joined into a text, which tells their length and digest
    token_lists: pa.Array | None

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, wanted: Array) -> "Articles":
        if wanted.all():
            return self
        token_lists = None if self.token_lists is None else self.token_lists.filter(wanted)
        ids, texts = self.ids.filter(wanted), self.texts.filter(wanted)
        return Articles(self.batch, self.rows[wanted], ids, self.digests[wanted], texts, token_lists)

    def pieces(self) -> Iterator["Articles"]:
        ends = np.cumsum(numbers(pc.binary_length(self.texts))) // _BATCH_BYTES
        starts = np.unique(ends, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], len(self)], strict=False):
            run = slice(start, stop)
            token_lists = None if self.token_lists is None else self.token_lists[run]
            yield Articles(self.batch, self.rows[run], self.ids[run], self.digests[run], self.texts[run], token_lists)

    def tokens(self) -> Tokens:
        return tokenize(self.texts) if self.token_lists is None else given_tokens(self.token_lists)


@dataclass(frozen=True)
class ArticleParser:
    config: ArticlesConfig
    untyped: bool
    common: Array = field(default_factory=lambda: np.empty(0, np.int64))  # shingles to leave out

    def parse(self, batch: Batch, account: RowAccount) -> Articles:
        ids, usable = account.usable_ids(batch, self.config.id, self.untyped)
        texts, token_lists = self._content(batch)
        is_huge = numbers(pc.binary_length(texts)) > MOST_BYTES
        usable = account.reject_each(batch, usable, [(f"text is over {MOST_BYTES >> 20} MB: split it", is_huge)])
        digests = hash_texts(texts, hash_texts(ids))
        return Articles(batch, np.arange(len(ids)), ids, digests, texts, token_lists).where(usable)

    def _content(self, batch: Batch) -> tuple[pa.Array, pa.Array | None]:
        if self.config.tokens:
            given = batch.columns[self.config.tokens]
            items = as_text(plain(given.flatten())).cast(pa.string()).fill_null("")
            token_lists = pa.LargeListArray.from_arrays(offsets_of(numbers(given.value_lengths().fill_null(0))), items)
            return pc.binary_join(token_lists, "\x1f"), token_lists
        texts = [as_text(plain(batch.columns[name])).cast(pa.large_string()) for name in self.config.text or []]
        if len(texts) > 1:
            joined = pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string()), null_handling="replace")
            return pc.ascii_trim(joined, "\n"), None
        return texts[0].fill_null(""), None

    def sets(self, articles: Articles) -> tuple[Array, Array, Array]:
        """Each article's distinct shingles as offsets and hashes, and a key that equal sets share."""
        offsets, hashes, _ = shingles(articles.tokens(), self.config.shingle)
        if len(self.common):
            is_kept = find(self.common, hashes) < 0
            offsets, hashes = offsets_of(is_kept)[offsets], hashes[is_kept]
        return offsets, hashes, np.diff(offsets_of(hashes)[offsets])


@dataclass(frozen=True)
class Corpus:
    """Reading the text again costs less than keeping or shuffling what is made from it."""

    engine: Engine
    source: Source
    parser: ArticleParser
    parts: int

    def read(
        self, send: Callable[[Articles], Outbox], only: BloomFilter | None = None, unread: frozenset[str] = frozenset()
    ) -> Messages:
        """`only` holds the hashes of ids, and so lets through the rows that lost theirs to another."""
        task = functools.partial(_send_articles, self.parser, send, only)
        return read_again(self.engine, self.source, task, unread)


def _send_articles(
    parser: ArticleParser,
    send: Callable[[Articles], Outbox],
    only: BloomFilter | None,
    batches: Iterator[Batch],
    account: RowAccount,
) -> Outbox:
    for batch in batches:
        if only:
            ids = id_text([batch.columns[parser.config.id]], parser.untyped)
            batch = batch.where(only.passes(hash_texts(ids)))
        for piece in parser.parse(batch, account).pieces():
            yield from send(piece)
