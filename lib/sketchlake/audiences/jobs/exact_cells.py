"""The tasks of `count --exact --by`. Each user's values are sent to the task that evaluates that user."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.arrays.keys import distinct_rows, hash_texts, numbers
from sketchlake.audiences.events import Events
from sketchlake.audiences.jobs.sketch_task import labels_of
from sketchlake.audiences.questions.breakdowns import MOST_CELLS
from sketchlake.days import DayRange, day_number
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of, count
from sketchlake.engine.messages import Messages
from sketchlake.errors import UserError

# `side` is the dimension's place among those asked for.
VALUES = Channel("values", key=pa.int64(), check=pa.int64(), day=pa.int64(), side=pa.int64(), value=pa.string())
_CELLS = Channel("cells", question=pa.int64(), first=pa.string(), second=pa.string(), users=pa.int64())
_CELL = ["question", "first", "second"]


@dataclass(frozen=True)
class Cells:
    dimensions: tuple[str, ...]

    def send_values(self, events: Events) -> Outbox:
        asked = (
            [labels for labels in labels_of(events) if labels.dimension in self.dimensions] if self.dimensions else []
        )
        for labels in asked:
            values = labels.values.cast(pa.string())
            is_filled = np.append(as_mask(pc.not_equal(values, "")), False)
            for day, rows in events.rows_by_day.items():
                places, entries = labels.entries(rows)
                codes = labels.codes[entries]
                filled = rows[places][is_filled[codes]]
                keys = events.hashes.keys[filled]
                own = values.take(codes[is_filled[codes]])
                found = {
                    "key": keys,
                    "check": events.hashes.checks[filled],
                    "value": own,
                    "pair": hash_texts(own, keys),
                }
                found["day"] = np.full(len(keys), day)
                found["side"] = np.full(len(keys), self.dimensions.index(labels.dimension))
                distinct = distinct_rows(pa.record_batch(found), "key", "pair")
                yield from count(values=len(distinct))
                yield from VALUES.to(0, distinct)

    def count(self, question: int, within: DayRange, values: pa.RecordBatch, is_member: Mask) -> Outbox:
        """Count the members for each cell. `values` has a column `user`, and `is_member` has an entry for each row."""
        days = numbers(values["day"])
        rows = pa.table(
            values.filter(is_member & (days >= day_number(within.start)) & (days <= day_number(within.end)))
        )
        first, second = (
            rows.filter(pc.equal(rows["side"], side)).group_by(["user", "value"], use_threads=False).aggregate([])
            for side in range(2)
        )
        pairs = first.rename_columns({"value": "first"})
        if len(self.dimensions) == 2:
            pairs = pairs.join(second.rename_columns({"value": "second"}), "user", join_type="inner", use_threads=False)
        else:
            pairs = pairs.append_column("second", pa.repeat("", len(pairs)))
        counted = pairs.group_by(["first", "second"], use_threads=False).aggregate([([], "count_all")])
        for cells in counted.rename_columns({"count_all": "users"}).to_batches():
            yield from _CELLS.to(0, columns_of(cells) | {"question": np.full(len(cells), question)})

    def collected(self, counted: Messages) -> list[tuple[int, dict[str, str], int]]:
        """Each cell's question, values and users, largest first."""
        added = counted[_CELLS].gather(1, _add_up).keep()
        if (cells := added.totals()["cells"]) > MOST_CELLS:
            raise UserError(f"--by would give {cells:,} rows, and the limit is {MOST_CELLS:,}. Choose fewer values.")
        order = [("users", "descending"), ("first", "ascending"), ("second", "ascending")]
        return [
            (row["question"], dict(zip(self.dimensions, (row["first"], row["second"]), strict=False)), row["users"])
            for row in added.collect(_CELLS)[0].sort_by(order).to_pylist()
        ]


def _add_up(inbox: Inbox) -> Outbox:
    added = pa.table(inbox[_CELLS]).group_by(_CELL, use_threads=False).aggregate([("users", "sum")])
    yield from count(cells=len(added))
    for cells in added.rename_columns({"users_sum": "users"}).to_batches():
        yield from _CELLS.to(0, cells)
