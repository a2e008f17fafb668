"""The `export` job: an audience's ids, from the log."""

import functools
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake import storage
from sketchlake.arrays.text_order import text_order
from sketchlake.audiences.jobs.exact import membership
from sketchlake.audiences.jobs.export_target import EXPORT, FILE_SUFFIXES, check_target
from sketchlake.audiences.jobs.export_writing import write_users
from sketchlake.audiences.jobs.flagged_users import MEMBERS
from sketchlake.days import DayRange
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.sources.files import InputFile
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.writer import TableWriter

_SAMPLE = Channel.of("sample", MEMBERS.schema)
_PART_USERS = 1_000_000
_SAMPLED = 500


def export(run: Run, expression: str, out: str, days: DayRange) -> dict[str, int]:
    target = InputFile(storage.absolute(out, Path.cwd()), 0)
    check_target(run.config, target, EXPORT)
    run.will_write()
    found = membership(run, [expression], days, listed=True)
    with run.step("write", f"Writing {out}"):
        members = found.messages.keep()
        counts = found.tally.counts() | {"users": members.totals()["0"]}
        if target.suffix in FILE_SUFFIXES:
            write_users(target, EXPORT, functools.partial(_write_in_order, members, counts["users"]), run.id)
        else:
            write_users(target, EXPORT, lambda writer: members.stream(MEMBERS).map(writer.write), run.id)
    run.finish(counts, days)
    return counts


def _write_in_order(members: Messages, users: int, writer: TableWriter) -> Messages:
    """Write the members as files that are sorted by id. A sample of the ids shows where to cut equal ranges."""
    parts = parts_for(users, _PART_USERS, members.engine.cores)
    step = users // (_SAMPLED * parts) + 1
    sample = members.map(MEMBERS, lambda rows: _SAMPLE.to(0, rows[::step])).collect(_SAMPLE)[0]["user"].sort()
    cuts = sample.take(np.arange(1, parts) * len(sample) // parts)

    def send(rows: pa.RecordBatch) -> Outbox:
        return MEMBERS.split(pc.search_sorted(cuts, rows["user"]).to_numpy(), parts, rows)

    def write(inbox: Inbox) -> Outbox:
        rows = inbox[MEMBERS]
        return writer.write([rows.take(text_order(rows["user"]))])

    return members.map(MEMBERS, send).gather(parts, write)
