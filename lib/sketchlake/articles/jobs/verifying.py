"""Compares the two articles of each candidate pair exactly, in the task that reads the first one's text.

A shingle set is larger than its text, so sets are the most expensive thing to move. The first set of a pair is made
where it is compared, and is never sent. The second set is sent only if its text is in another file. To arrange this,
both keys of each pair are first joined with their locations: the file of `article_texts`, and the row in that file.
"""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import distinct_rows, find, is_among, numbers
from sketchlake.articles.comparison import Comparison
from sketchlake.articles.jobs.signing import MEMBERS
from sketchlake.articles.jobs.texts import StoredTexts, digests_of, read_rows
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError
from sketchlake.similarity import compare
from sketchlake.similarity.buckets import CROWDED, PARTNERS, WANTED
from sketchlake.similarity.threshold import ThresholdJoin
from sketchlake.sketches.estimate import FULL_THETA
from sketchlake.warehouse.files import DataFile

_LOCATION = {"file": pa.int32(), "row": pa.int32()}
_SOUGHT = Channel("sought texts", digest=pa.int64(), key=pa.int64())  # This and the next go by digest.
_STORED = Channel("stored texts", digest=pa.int64(), **_LOCATION)
_LOCATED = Channel("located sets", key=pa.int64(), **_LOCATION)  # by key
# By `a`, with the location of `b`, and whether `b` is crowded.
_HALF_LOCATED = Channel("half located", **PARTNERS.columns, **_LOCATION, is_crowded=pa.bool_())
# These go to the task of a file. `home` is the file whose task needs the set.
_PAIRS = Channel("located pairs", **PARTNERS.columns)
_OWN_ROWS = Channel("own rows", row=pa.int32())
_MOVES = Channel("moves", row=pa.int32(), home=pa.int32())
_SETS = Channel("compared sets", key=pa.int64(), tokens=compare.TOKENS, bound=pa.int64())


def verify_candidates(texts: StoredTexts, members: Messages, join: ThresholdJoin, candidates: Messages) -> Messages:
    """Returns the join's pairs, kept. `candidates` must be kept, with PARTNERS, the WANTED keys and any CROWDED."""
    if candidates[PARTNERS].is_empty:
        return Messages(texts.engine)
    parts = texts.parts
    files = texts.files
    located = _locate(texts, members, candidates[WANTED]) + candidates[CROWDED]
    half = (located + candidates[PARTNERS]).gather(parts, functools.partial(_locate_second, parts))
    planned = (located + half).gather(parts, functools.partial(_plan, len(files))).keep()
    moved = Messages(texts.engine)
    if not planned[_MOVES].is_empty:
        moved = planned[_MOVES].gather(len(files), functools.partial(_move, texts.comparison, files))
    compare_file = functools.partial(_compare, texts.comparison, files, join)
    return (planned[_PAIRS, _OWN_ROWS] + moved).gather(len(files), compare_file).keep()


def _locate(texts: StoredTexts, members: Messages, wanted: Messages) -> Messages:
    """Returns _LOCATED, kept, for the first article of each wanted set."""
    parts = texts.parts
    file_numbers = {file: number for number, file in enumerate(texts.files)}

    def seek(inbox: Inbox) -> Outbox:
        rows = inbox[MEMBERS]
        is_sought = (numbers(rows["place"]) == 0) & is_among(inbox[WANTED]["key"], rows["key"])
        return _SOUGHT.by("digest", parts, _SOUGHT.batch(rows).filter(is_sought))

    def list_rows(files: list[DataFile]) -> Outbox:
        for file in files:
            rows = np.arange(file.rows, dtype=np.int32)
            stored = {"digest": digests_of(file), "file": np.full_like(rows, file_numbers[file]), "row": rows}
            yield from _STORED.by("digest", parts, stored)

    def match(inbox: Inbox) -> Outbox:
        sought = inbox[_SOUGHT]
        stored = inbox[_STORED]
        stored = distinct_rows(stored.filter(find(sought["digest"], stored["digest"]) >= 0), "digest")
        keys = sought["key"].take(find(sought["digest"], stored["digest"]))
        return _LOCATED.by("key", parts, columns_of(stored) | {"key": keys})

    sought = (members[MEMBERS] + wanted).gather(parts, seek)
    return (sought + Messages.of_pieces(texts.engine, texts.files, list_rows)).gather(parts, match).keep()


def _with_locations(inbox: Inbox, pairs: pa.RecordBatch, side: str) -> tuple[pa.RecordBatch, Array]:
    """The locations of one side of the pairs, and which of those sets are crowded."""
    located = inbox[_LOCATED]
    places = find(located["key"], pairs[side])
    if (places < 0).any():
        raise UserError("The table article_texts lacks an article. Run `sketchlake articles --full` to write it again.")
    return located.take(places), is_among(inbox[CROWDED]["key"], pairs[side])


def _locate_second(parts: int, inbox: Inbox) -> Outbox:
    pairs = distinct_rows(inbox[PARTNERS], "a", "b")
    second, is_crowded = _with_locations(inbox, pairs, "b")
    return _HALF_LOCATED.by("a", parts, columns_of(pairs) | columns_of(second) | {"is_crowded": is_crowded})


def _plan(files: int, inbox: Inbox) -> Outbox:
    """Tells the task of each file which pairs to compare, which rows to read for them, and which sets to send."""
    pairs = inbox[_HALF_LOCATED]
    first, is_crowded = _with_locations(inbox, pairs, "a")
    is_due = ~(is_crowded & as_mask(pairs["is_crowded"]))  # The join compares two crowded sets in a tile.
    first = first.filter(is_due)
    pairs = pairs.filter(is_due).append_column("home", first["file"])
    homes = numbers(pairs["home"])
    yield from _PAIRS.split(homes, files, pairs)
    yield from _OWN_ROWS.split(homes, files, first)
    is_local = numbers(pairs["file"]) == homes
    yield from _OWN_ROWS.split(homes[is_local], files, pairs.filter(is_local))
    moves = distinct_rows(pairs.filter(~is_local), "b", "home")
    yield from _MOVES.split(numbers(moves["file"]), files, moves)


def _read_sets(comparison: Comparison, file: DataFile, rows: Array) -> Iterator[pa.RecordBatch]:
    for articles in read_rows(file, rows, ["text"]):
        sets = comparison.sets(comparison.tokens(articles["text"]))
        tokens = compare.as_tokens(sets.offsets, sets.hashes)
        yield _SETS.batch({"key": sets.keys, "tokens": tokens, "bound": np.full(len(articles), FULL_THETA)})


def _move(comparison: Comparison, files: list[DataFile], inbox: Inbox) -> Outbox:
    moves = inbox[_MOVES]
    moves = np.unique(numbers(moves["row"]) * len(files) + numbers(moves["home"]))
    rows, places = np.unique(moves // len(files), return_inverse=True)
    start = 0
    for sets in _read_sets(comparison, files[inbox.part], rows):
        own = slice(*places.searchsorted([start, start + len(sets)]))
        yield from _SETS.split(moves[own] % len(files), len(files), sets.take(places[own] - start))
        start += len(sets)


def _compare(comparison: Comparison, files: list[DataFile], join: ThresholdJoin, inbox: Inbox) -> Outbox:
    own = _read_sets(comparison, files[inbox.part], np.unique(numbers(inbox[_OWN_ROWS]["row"])))
    sets = _SETS.whole([*own, *inbox.stream(_SETS, rows=1)])
    pairs = inbox[_PAIRS]
    a = find(sets["key"], pairs["a"])
    b = find(sets["key"], pairs["b"])
    if (a < 0).any() or (b < 0).any():
        raise UserError("The stored texts changed while the job was reading them. Nothing was replaced. Run it again.")
    yield from join.send_pairs(sets, compare.verify(sets, a, b, join.criterion))
