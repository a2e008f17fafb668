"""The log as users' histories: each user's items, in the order of their times and then of their rows."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sketchlake.arrays.buffers import Array, as_mask, offsets_of
from sketchlake.arrays.keys import dense_ids, distinct_rows, group, hash_texts, lists, numbers, owners, scramble, unlist
from sketchlake.audiences.events import EventParser
from sketchlake.engine.channels import Channel, Inbox, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import task_number
from sketchlake.recommendations.histories import Histories
from sketchlake.sources.accounting import RowAccount
from sketchlake.sources.ids import id_faults, id_text, plain
from sketchlake.sources.source import Batch
from sketchlake.sources.times import to_milliseconds

NAMES = Channel("names", key=pa.int64(), name=pa.string())
HISTORIES = Channel(
    "histories",
    user=pa.int64(),
    items=pa.large_list(pa.int64()),
    times=pa.large_list(pa.int64()),
    is_latest=pa.large_list(pa.uint8()),
)
_VISITS = Channel("visits", user=pa.int64(), item=pa.int64(), time=pa.int64(), place=pa.int64())

# In a log without times, each user gets one random time below this number, and the user's items get a random order.
# The end of a log is held out for tests. In such a log, the end is therefore a random sample of the users.
MADE_UP_TIMES = 1000


def send_visits(parser: EventParser, column: str, parts: int, batches: Iterator[Batch], account: RowAccount) -> Outbox:
    account.summary = set()
    place = task_number() << 40
    for batch in batches:
        stored = [plain(batch.columns[column])]
        items = id_text(stored, parser.untyped)
        events = parser.parse(batch, account)
        wanted = events.accepted()
        account.skip(wanted & ~as_mask(items.is_valid()), "no item")
        wanted &= as_mask(items.is_valid())
        for reason, is_faulty in id_faults(stored, parser.untyped):
            account.reject(batch, wanted & is_faulty, f"item {reason}")
            wanted &= ~is_faulty
        if parser.has_rules:
            wanted &= next(iter(events.rules.values()))
        account.summary.update(day for day, rows in events.rows_by_day.items() if wanted[rows].any())
        users = hash_texts(events.users)[wanted]
        keys = hash_texts(items)[wanted]
        if time := parser.config.time_column:
            times = to_milliseconds(batch.columns[time].filter(wanted), parser.zone, parser.config.date_order)
            order = {"time": times, "place": np.arange(place, place + len(keys))}
        else:
            order = {"time": users % MADE_UP_TIMES, "place": scramble(scramble(users) + keys)}
        place += len(keys)
        firsts = dense_ids(keys)[1]
        yield from _VISITS.by("user", parts, {"user": users, "item": keys, **order})
        yield from NAMES.by("key", parts, {"key": keys[firsts], "name": items.take(np.flatnonzero(wanted)[firsts])})


def gather_histories(visits: Messages, most_items: int, parts: int) -> Messages:
    """Returns HISTORIES without the bots, and NAMES by key. Both are kept."""
    return visits.gather(parts, functools.partial(_send_histories, most_items, parts)).keep()


def _send_histories(most_items: int, parts: int, inbox: Inbox) -> Outbox:
    yield from NAMES.by("key", parts, distinct_rows(inbox[NAMES], "key"))
    visits = inbox[_VISITS]
    users, firsts = dense_ids(visits["user"])
    order, offsets = group(users, len(firsts))
    order = _in_order_of_time(order, offsets, numbers(visits["time"]), numbers(visits["place"]))
    histories = Histories.of(offsets, numbers(visits["item"])[order], numbers(visits["time"])[order])
    is_bot = np.diff(offsets_of(histories.is_latest)[offsets]) > most_items
    yield from count(users=(~is_bot).sum(), users_left_out=is_bot.sum())
    rows = as_rows(histories, numbers(visits["user"])[firsts])
    yield from HISTORIES.to(inbox.part, rows.filter(~is_bot) if is_bot.any() else rows)


def _in_order_of_time(order: Array, offsets: Array, times: Array, places: Array) -> Array:
    """Most logs are in order of time already. So it sorts only the users whose events are not."""
    users = owners(offsets)
    steps = np.diff(times[order])
    is_back = (steps < 0) & (users[1:] == users[:-1])
    ties = np.flatnonzero((steps == 0) & (users[1:] == users[:-1]))
    is_back[ties] = places[order[ties + 1]] < places[order[ties]]
    is_unsorted = np.zeros(len(offsets), bool)
    is_unsorted[users[1:][is_back]] = True
    events = np.flatnonzero(is_unsorted[users])
    rows = order[events]
    order[events] = rows[np.lexsort((places[rows], times[rows], users[events]))]
    return order


def as_rows(histories: Histories, users: Array) -> pa.RecordBatch:
    columns = histories._asdict() | {"is_latest": histories.is_latest.view(np.uint8)}
    own = {name: lists(histories.offsets, columns[name]) for name in ("items", "times", "is_latest")}
    return HISTORIES.batch({"user": users, **own})


def of_rows(rows: pa.RecordBatch) -> Histories:
    """In the result, each item is its hash."""
    offsets, items = unlist(rows["items"])
    return Histories(offsets, items, unlist(rows["times"])[1], unlist(rows["is_latest"], np.uint8)[1].view(bool))
