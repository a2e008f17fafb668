"""Signs the articles, chooses one row for each id, and merges the articles that have the same shingle set.

A digest is a hash of a row's id and content. A row whose digest is stored already is not signed again.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import as_mask, offsets_of, pack
from sketchlake.arrays.keys import dense_ids, distinct_rows, find, group, hash_texts, is_among, numbers, positions
from sketchlake.arrays.text_order import text_order
from sketchlake.articles.comparison import Comparison, anchors_of
from sketchlake.articles.jobs.reading import ArticleParser, Corpus
from sketchlake.articles.jobs.texts import StoredTexts, in_pieces
from sketchlake.articles.tables import ARTICLE_SIGNATURES
from sketchlake.engine.channels import Channel, Inbox, Message, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.similarity.bloom_filter import FILTER_KEYS, BloomFilter
from sketchlake.similarity.survey import SIGNATURES
from sketchlake.sketches.estimate import contains
from sketchlake.sources.accounting import REPEATED_ID, RowAccount, batch_lines
from sketchlake.sources.deduplication import deduplicate
from sketchlake.sources.source import Batch
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.rejects import REJECTED
from sketchlake.warehouse.writer import TableWriter

_COLUMNS = {name: kind for name, kind, _ in ARTICLE_SIGNATURES.columns}
STORED = Channel("stored", **_COLUMNS)  # This and the next two go by id.
_RECOGNISED = Channel("recognised", id=pa.string(), digest=pa.int64(), length=pa.int64())
_SIGNED = Channel("signed", **_RECOGNISED.columns, whole_key=pa.int64(), size=pa.int32())
CURRENT = Channel("current", **_COLUMNS, unchanged=pa.bool_())  # by `whole_key`, until the furniture is left out
_WITHOUT_ANCHORS = Channel.of("without anchors", CURRENT.schema.remove(CURRENT.schema.get_field_index("anchors")))
_WITHDRAWN = Channel("withdrawn", digest=pa.int64())  # by `whole_key`
_TO_SIGN = Channel("due", **CURRENT.columns)
_SIGNED_AGAIN = Channel(
    "signed again", **{name: _COLUMNS[name] for name in ("digest", "key", "size", "audit", "bands")}
)
# The articles of each set, by its key. `place` numbers them in order of id.
# A set is fresh if it has no unchanged article. The stored pairs then say nothing about it.
MEMBERS = Channel(
    "members",
    key=pa.int64(),
    id=pa.string(),
    digest=pa.int64(),
    place=pa.int32(),
    copies=pa.int32(),
    fresh=pa.bool_(),
    is_empty=pa.bool_(),
    **{name: _COLUMNS[name] for name in ("size", "text_bytes", "preference")},
)
_LOSERS = Channel("losers", digest=pa.int64())
_SUSPECTS = Channel("suspects", digest=pa.int64(), **REJECTED.columns)

# Each task holds the stored digests, at 8 bytes each. If there are more, it is cheaper to sign every article again.
_MOST_RECOGNISED = 30_000_000
_SENT_ROWS = 1 << 14  # Signatures are sent in batches of so many, because each message costs some time in Python.


def sign_batches(
    parser: ArticleParser,
    comparison: Comparison,
    stored: list[DataFile],
    writer: TableWriter,
    parts: int,
    batches: Iterator[Batch],
    account: RowAccount,
) -> Outbox:
    """It also writes the texts, from which the later stages read them.

    Few rows share an id. So a signature goes straight to the part of its set, and only a few bytes go to the part of
    its id, which withdraws the signature if the row loses.
    """
    files = stored if sum(file.rows for file in stored) <= _MOST_RECOGNISED else []
    known = np.sort(np.concatenate([np.empty(0, np.int64), *(file.read(["digest"])[0] for file in files)]))
    signed: list[pa.RecordBatch] = []
    waiting: list[Message] = []

    def send_signed() -> None:
        rows = pa.concat_batches(signed)
        signed.clear()
        waiting.extend(_SIGNED.by(hash_texts(rows["id"]), parts, rows))
        waiting.extend(CURRENT.by("whole_key", parts, rows))
        waiting.extend(count(anchors=len(anchors_of(rows)[1])))

    def texts() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            articles = parser.parse(batch, account)
            is_known = contains([known], numbers(articles["digest"]))
            if is_known.any():
                recognised = _RECOGNISED.batch(articles).filter(is_known)
                waiting.extend(_RECOGNISED.by(hash_texts(recognised["id"]), parts, recognised))
            if not is_known.all():
                signed.append(_sign(comparison, articles.filter(~is_known) if is_known.any() else articles))
            if sum(map(len, signed)) >= _SENT_ROWS:
                send_signed()
            yield articles
        if signed:
            send_signed()

    for file in writer.write(texts()):
        yield file
        yield from waiting
        waiting.clear()
    yield from waiting


def _sign(comparison: Comparison, articles: pa.RecordBatch) -> pa.RecordBatch:
    def sign_piece(texts: pa.Array) -> pa.RecordBatch:
        tokens = comparison.whole_tokens(texts)
        signature = comparison.signature(comparison.sets(tokens))
        return pa.record_batch(signature | {"anchors": pack(*comparison.anchors(tokens))})

    signed = pa.concat_batches(list(map(sign_piece, in_pieces(articles["text"]))))
    own = {
        "whole_key": signed["key"],
        "text_bytes": articles["length"].cast(pa.int32()),
        "unchanged": pa.repeat(False, len(articles)),
    }
    return pa.record_batch(
        columns_of(articles.select(["id", "digest", "length", "preference"])) | columns_of(signed) | own
    )


def sign_without_furniture(texts: StoredTexts, current: Messages, is_furniture_new: bool) -> Messages:
    """Returns CURRENT by `key`. The articles that have furniture, or had any, are signed again."""
    comparison = texts.comparison
    parts = texts.parts

    def choose(rows: pa.RecordBatch) -> Outbox:
        offsets, anchors = anchors_of(rows)
        has_furniture = np.diff(offsets_of(comparison.is_furniture(anchors))[offsets]) > 0
        is_due = has_furniture | (numbers(rows["key"]) != numbers(rows["whole_key"]))
        is_due &= is_furniture_new | ~as_mask(rows["unchanged"])
        yield from FILTER_KEYS.to(0, {"key": numbers(rows["digest"])[is_due]})
        yield from _TO_SIGN.by("digest", parts, rows.filter(is_due))
        yield from CURRENT.by("key", parts, rows.filter(~is_due))

    def sign(articles: pa.RecordBatch) -> Outbox:
        signature = comparison.signature(comparison.sets(comparison.tokens(articles["text"])))
        return _SIGNED_AGAIN.by("digest", parts, signature | {"digest": articles["digest"]})

    def replace(inbox: Inbox) -> Outbox:
        rows = inbox[_TO_SIGN]
        signed = distinct_rows(inbox[_SIGNED_AGAIN], "digest")
        signed = signed.take(find(signed["digest"], rows["digest"]))
        was_unchanged = as_mask(rows["unchanged"])
        unchanged = was_unchanged & (numbers(signed["key"]) == numbers(rows["key"]))
        yield from count(outdated=was_unchanged.sum() - unchanged.sum())
        yield from CURRENT.by("key", parts, columns_of(rows) | columns_of(signed) | {"unchanged": unchanged})

    chosen = current.map(CURRENT, choose).keep()
    return (texts.read(sign, BloomFilter.of(chosen)) + chosen[_TO_SIGN]).gather(parts, replace).keep() + chosen[CURRENT]


def new_rows(batches: Iterator[pa.RecordBatch]) -> Outbox:
    for rows in batches:
        yield from STORED.to(0, rows.filter(~as_mask(rows["unchanged"])))


def deduplicate_ids(parts: int, only_additions: bool, inbox: Inbox) -> Outbox:
    """Chooses one row for each id. It sends the stored signatures of the unchanged rows as CURRENT.

    If only added files were read, every stored article stays. One that has the id of a new row is counted as a rival.
    """
    stored = inbox[STORED]
    signed = inbox[_SIGNED]
    recognised = inbox[_RECOGNISED]
    stored_ids = hash_texts(stored["id"])
    if only_additions:
        recognised = _RECOGNISED.batch(columns_of(stored) | {"length": np.zeros(len(stored), np.int64)})
        yield from count(rivals=is_among(stored_ids, hash_texts(signed["id"])).sum())
    rows, losers, repeats = deduplicate(pa.concat_batches([_RECOGNISED.batch(signed), recognised]), "digest", "length")
    yield from _LOSERS.by("digest", parts, losers)
    yield from FILTER_KEYS.to(0, {"key": hash_texts(losers["id"])})
    places = find(stored["digest"], rows["digest"])
    is_unchanged = places >= 0
    unchanged = stored.take(places[is_unchanged])
    yield from CURRENT.by("whole_key", parts, columns_of(unchanged) | {"unchanged": pa.repeat(True, len(unchanged))})
    distinct = distinct_rows(signed, "digest")
    is_current = find(numbers(rows["digest"])[~is_unchanged], distinct["digest"]) >= 0
    yield from _WITHDRAWN.by("whole_key", parts, distinct.filter(~is_current))
    was_there = find(stored_ids, hash_texts(rows["id"])) >= 0
    yield from count(
        articles=len(rows),
        new=(~was_there).sum(),
        changed=(was_there & ~is_unchanged).sum(),
        removed=len(stored) - was_there.sum(),
        empty=(numbers(unchanged["size"]) == 0).sum() + (numbers(distinct["size"])[is_current] == 0).sum(),
        anchors=len(anchors_of(unchanged)[1]),
        repeats=repeats,
        losers=len(losers),
        withdrawn=len(signed) - is_current.sum(),
    )
    yield from inbox.pass_on()


def current_signatures(scanned: Messages, deduplicated: Messages, parts: int) -> Messages:
    """CURRENT, kept, with one row for each article."""

    def withdraw(inbox: Inbox) -> Outbox:
        rows = distinct_rows(inbox[CURRENT], "digest")
        return CURRENT.to(inbox.part, rows.filter(~is_among(inbox[_WITHDRAWN]["digest"], rows["digest"])))

    signed = scanned[CURRENT]
    if deduplicated.totals()["withdrawn"]:
        signed = (signed + deduplicated[_WITHDRAWN]).gather(parts, withdraw).keep()
    return signed + deduplicated[CURRENT]


def collapse_sets(inbox: Inbox) -> Outbox:
    """However many articles share a set, the join sees it once."""
    rows = _WITHOUT_ANCHORS.whole(list(map(_WITHOUT_ANCHORS.batch, inbox.stream(CURRENT, rows=1))))
    sets, firsts = dense_ids(rows["key"])
    copies = np.bincount(sets).astype(np.int32)
    copied = np.flatnonzero(copies[sets] > 1)
    copied = copied[text_order(rows["id"].take(copied))]
    order, offsets = group(sets[copied], len(firsts))
    places = np.zeros(len(rows), np.int32)
    places[copied[order]] = positions(np.diff(offsets))
    fresh = np.bincount(sets, as_mask(rows["unchanged"])) == 0
    is_empty = numbers(rows["size"]) == 0
    own = {"place": places, "copies": copies[sets], "fresh": fresh[sets], "is_empty": is_empty}
    columns = pa.record_batch(columns_of(rows) | own)
    yield from MEMBERS.to(inbox.part, columns)
    yield from SIGNATURES.to(inbox.part, SIGNATURES.batch(columns).filter((places == 0) & ~is_empty))


def losing_rows(corpus: Corpus, unread: frozenset[str], deduplicated: Messages) -> Messages:
    """Reads again the rows that were dropped because another row has their id, and returns them as REJECTED."""
    parts = corpus.parts

    def send(batch: Batch, articles: pa.RecordBatch) -> Outbox:
        chosen = np.zeros(batch.rows, bool)
        chosen[numbers(articles["row"])] = True
        lines, file = batch_lines(batch, chosen)
        columns = {"source": ["articles"] * len(lines), "reason": [REPEATED_ID] * len(lines), "row": lines}
        return _SUSPECTS.by(
            "digest", parts, columns | {"file": pa.repeat(file, len(lines)), "digest": articles["digest"]}
        )

    def choose(inbox: Inbox) -> Outbox:
        rows = distinct_rows(inbox[_SUSPECTS].sort_by("file"), "digest")
        return REJECTED.to(0, rows.filter(is_among(inbox[_LOSERS]["digest"], rows["digest"])))

    return (corpus.read(send, BloomFilter.of(deduplicated), unread) + deduplicated[_LOSERS]).gather(parts, choose)
