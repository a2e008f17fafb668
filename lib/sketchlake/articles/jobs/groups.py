"""Makes the groups of near-duplicates, and chooses which articles are kept when duplicates are dropped."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Array, as_mask
from sketchlake.arrays.keys import dense_ids, find, group, hash_texts, numbers
from sketchlake.arrays.processor import compiled
from sketchlake.articles.jobs.duplicates import LINKS
from sketchlake.articles.jobs.signing import MEMBERS
from sketchlake.articles.tables import ARTICLE_GROUPS
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError
from sketchlake.similarity.components import LABELS, labels_of
from sketchlake.sources import times

GROUPS = Channel.of("groups", ARTICLE_GROUPS.schema)
# Every article with its group, for the related lists. It goes by `first`, which is the hash of the id of the first
# article with the same set. `group` is the hash of the `group_id`.
PLACED = Channel("placed", first=pa.int64(), id=pa.string(), digest=pa.int64(), group=pa.int64(), is_first=pa.bool_())
_GROUPED = Channel(
    "grouped", **PLACED.columns, **{name: MEMBERS.columns[name] for name in ("key", "text_bytes", "preference")}
)
_GROUP_LINKS = Channel("links of groups", **LINKS.columns)


def article_groups(members: Messages, pairs: Messages, labels: Messages, parts: int, with_places: bool) -> Messages:
    """Returns GROUPS, and also PLACED if `with_places` is true. Both are kept."""
    label = functools.partial(_label, parts, with_places)
    labelled = (members[MEMBERS] + labels).gather(parts, label, pairs.stream(LINKS)).keep()
    name = functools.partial(_name_groups, parts, with_places)
    return labelled[_GROUPED].gather(parts, name, labelled.stream(_GROUP_LINKS)).keep() + labelled[PLACED]


def _label(parts: int, with_places: bool, inbox: Inbox) -> Outbox:
    rows = inbox[MEMBERS]
    labels = inbox[LABELS]
    is_filled = ~as_mask(rows["is_empty"])
    is_first = numbers(rows["place"]) == 0
    is_grouped = is_filled & ((numbers(rows["copies"]) > 1) | (find(labels["key"], rows["key"]) >= 0))
    own = {
        "first": hash_texts(rows["id"])[is_first][find(numbers(rows["key"])[is_first], rows["key"])],
        "is_first": is_first & is_filled,
        "group": labels_of(rows["key"], labels),
    }
    rows = _GROUPED.batch(columns_of(rows) | own)
    yield from _GROUPED.by("group", parts, rows.filter(is_grouped))
    if with_places:
        alone = rows.filter(~is_grouped)
        yield from PLACED.by("first", parts, columns_of(alone) | {"group": hash_texts(alone["id"])})
    for links in inbox.stream(LINKS):
        yield from _GROUP_LINKS.by(labels_of(links["b"], labels), parts, links)


def _name_groups(parts: int, with_places: bool, inbox: Inbox) -> Outbox:
    rows = inbox[_GROUPED].sort_by("id")
    groups, firsts = dense_ids(rows["group"])
    group_ids = rows["id"].take(firsts[groups])
    order = _best_first(rows)
    ranks, best = dense_ids(numbers(rows["key"])[order])  # sets are numbered in the order of their best articles
    keys = numbers(rows["key"])[order[best]]
    better = [np.empty(0, np.int32)]
    worse = [np.empty(0, np.int32)]
    for links in inbox.stream(_GROUP_LINKS, max(len(keys), 1 << 20)):
        ends = find(keys, links["a"]), find(keys, links["b"])
        better.append(np.minimum(*ends))
        worse.append(np.maximum(*ends))
    by_worse, offsets = group(np.concatenate(worse), len(keys))
    survivors = np.arange(len(keys))
    _choose_survivors(offsets, np.concatenate(better)[by_worse], survivors)
    kept = np.empty(len(rows), np.int64)
    kept[order] = order[best[survivors[ranks]]]
    is_kept = kept == np.arange(len(rows))
    yield from count(duplicates=(~is_kept).sum())
    columns = {"id": rows["id"], "group_id": group_ids, "is_kept": is_kept, "kept_id": rows["id"].take(kept)}
    yield from GROUPS.to(inbox.part, columns)
    if with_places:
        yield from PLACED.by("first", parts, columns_of(rows) | {"group": hash_texts(group_ids)})


@compiled(_nrt=False)
def _choose_survivors(offsets: Array, better: Array, survivors: Array) -> None:
    """Goes from the best set to the worst. If a set is paired with kept sets, the best of those replaces it."""
    for rank in range(len(survivors)):
        for link in range(offsets[rank], offsets[rank + 1]):
            if survivors[better[link]] == better[link]:
                survivors[rank] = min(survivors[rank], better[link])


def _best_first(rows: pa.RecordBatch) -> Array:
    """Sorts by the `prefer` column, and then by the length of the text. Equal rows keep their order."""
    preferences = pc.utf8_trim_whitespace(rows["preference"])
    merits = pa.table({"number": _as_numbers(preferences), "text": preferences, "text_bytes": rows["text_bytes"]})
    return numbers(pc.sort_indices(merits, [(name, "descending") for name in merits.column_names]))


def _as_numbers(values: pa.Array) -> pa.Array:
    """So that 10 is greater than 9, and a time is greater than an earlier one in any spelling. Other text is null."""
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.float64())
    is_number = pc.match_substring_regex(values, r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$")
    written = pc.if_else(is_number, "", values).fill_null("")
    if (is_ambiguous := times.to_days(written, "UTC") == times.AMBIGUOUS).any():
        raise UserError(
            f"articles.prefer: the date {written.filter(is_ambiguous)[0].as_py()!r} has day and month in an unknown "
            "order. Compute a column, such as columns = { day = \"to_date(published, 'd/M/yyyy')\" }, and prefer that."
        )
    seconds = pc.divide(times.to_instants(written, "UTC").cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    return pc.coalesce(pc.if_else(is_number, values, None).cast(pa.float64()), seconds)
