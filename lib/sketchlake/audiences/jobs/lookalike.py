"""The `lookalike` job: finds the users outside an audience who are most similar to its members.

The driver fits a model on a sample of the users, and tasks score every user with it. The model must not learn the
definition of the audience, so it ignores the events that match a term of the expression. For some audiences, such as
a region, few members have any other event. The model then uses all events, and ignores the dimensions of those terms.
"""

import functools
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sketchlake import storage
from sketchlake.arrays.buffers import Mask, as_mask
from sketchlake.arrays.keys import find, hash_texts, is_among, numbers, scramble
from sketchlake.audiences import hints
from sketchlake.audiences.events import open_events
from sketchlake.audiences.expression import ALL, During, Like, OnDays, Term, Then, parts
from sketchlake.audiences.jobs import lookalike_model
from sketchlake.audiences.jobs.exact import membership
from sketchlake.audiences.jobs.export_target import LOOKALIKES, check_target
from sketchlake.audiences.jobs.export_writing import write_users
from sketchlake.audiences.jobs.flagged_users import MEMBERS
from sketchlake.audiences.jobs.flags import is_cluster
from sketchlake.audiences.jobs.lookalike_model import Evidence, Model
from sketchlake.audiences.jobs.lookalike_visits import (
    NAMES,
    SEEDS,
    USERS,
    VisitSender,
    evidence,
    gather_users,
    segment_name,
)
from sketchlake.audiences.jobs.visits import VISITS, Visits
from sketchlake.config import required
from sketchlake.days import DayRange
from sketchlake.engine.channels import Channel, Inbox, Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.tasks import parts_for
from sketchlake.errors import UserError
from sketchlake.sources.files import InputFile
from sketchlake.sources.scan import read_again
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.writer import TableWriter

log = logging.getLogger(__name__)

MOST_USERS = 20_000_000  # One task sorts all the users that are written.
_LEAST_USERS = 10  # This many users are needed inside the audience, and also outside it.
_PART_VISITS = 8_000_000
# These two limits apply separately to the members and to the other users.
_SAMPLED_USERS = 400_000
_SAMPLED_VISITS = 5_000_000
_SHARE_WITH_OTHER_EVENTS = 0.25
_FOLDS = 5  # One user in this many is held out to measure the lift.
_LEAST_JUDGED_SHARE = 0.01
_DRIVERS = 10
_SCORED = Channel.of("scored", LOOKALIKES.schema)


def lookalike(run: Run, expression: str, wanted: int, out: str, days: DayRange) -> dict[str, Any]:
    if not (isinstance(wanted, int) and 1 <= wanted <= MOST_USERS):
        raise UserError(f"--users is {wanted!r}. Give a whole number from 1 to {MOST_USERS:,}.")
    target = InputFile(storage.absolute(out, Path.cwd()), 0)
    check_target(run.config, target, LOOKALIKES)
    run.will_write()
    gathered, part_count, counts = _gather(run, expression, days)
    totals = gathered.totals()
    has_other_events = totals["members_with_other_events"] >= _SHARE_WITH_OTHER_EVENTS * totals["members"]
    member_rate = _rate(totals["members"], totals["visits_of_members"])
    other_rate = _rate(totals["others"], totals["visits"] - totals["visits_of_members"])
    with run.step("fit", "Learning how the audience differs from other users"):
        sampling = functools.partial(_sample, member_rate, other_rate)
        members, sampled = gathered[USERS, VISITS].gather(part_count, sampling).collect(SEEDS, VISITS)
        visits = Visits.received(sampled)
        visits = visits.by_user(np.argsort(visits.users))
        sample = evidence(visits, has_other_events)
        is_member = is_among(members["user"], visits.users)
        has_evidence = sample.sizes > 0
        _refuse_too_few(is_member[has_evidence])
        judged_share = min(max(wanted / totals["others"], _LEAST_JUDGED_SHARE), 1)
        is_held_out = _held_out(is_member, has_evidence)
        shift = math.log(other_rate / member_rate)
        model, held_out_scores = lookalike_model.fit(sample, is_member, is_held_out, shift)
        lift = lookalike_model.lift(held_out_scores, is_member[is_held_out], judged_share)
        drivers = _drivers(gathered, model, sample, is_member)
    with run.step("write", f"Scoring every user, and writing {out}"):
        scoring = functools.partial(_score, model, has_other_events, wanted)
        scored = gathered[USERS, VISITS].gather(part_count, scoring)
        write_users(target, LOOKALIKES, functools.partial(_write_best, scored, wanted), run.id)
    if totals["others"] < wanted:
        log.warning("Only %s user(s) are outside the audience, and all were written.", f"{totals['others']:,}")
    counts |= {"members": totals["members"], "users": min(wanted, totals["others"])}
    run.finish(counts, days)
    return counts | {"lift": lift, "drivers": drivers}


def _gather(run: Run, text: str, days: DayRange) -> tuple[Messages, int, dict[str, int]]:
    """Return the users with their visits, the number of parts that they are split into, and the log's row counts."""
    found = membership(run, [text], days, listed=True)
    inner = list(parts(found.expressions[0]))
    own = [part for part in inner if isinstance(part, Term | Like) and part != ALL and not is_cluster(part)]
    is_about_days = any(isinstance(part, During | OnDays | Then) for part in inner)
    source, parser = open_events(run.config, found.within)
    engine = run.engine()
    most_visits = found.tally.accepted * (len(parser.dimensions) + 1)
    part_count = parts_for(most_visits, _PART_VISITS, engine.cores)
    uses_days = bool(required(run.config.events, "events").time) and not is_about_days
    sender = VisitSender(parser, list(hints.all_as_stored(run.config, own).values()), uses_days, part_count)
    with run.step("visits", "Reading each user's segments"):
        seeds = found.messages.map(MEMBERS, functools.partial(_send_seeds, part_count))
        gathered = (seeds + read_again(engine, source, sender.send, frozenset())).gather(part_count, gather_users)
        return gathered.keep(), part_count, found.tally.counts()


def _send_seeds(part_count: int, members: pa.RecordBatch) -> Outbox:
    return SEEDS.by("user", part_count, {"user": hash_texts(members["user"])})


def _rate(users: int, visits: int) -> float:
    return min(1, _SAMPLED_USERS / max(users, 1), _SAMPLED_VISITS / max(visits, 1))


def _sample(member_rate: float, other_rate: float, inbox: Inbox) -> Outbox:
    visits = Visits.received(inbox[VISITS])
    is_member = as_mask(inbox[USERS]["is_member"])
    chances = scramble(visits.users) / 2.0**64 + 0.5
    is_sampled = chances <= np.where(is_member, member_rate, other_rate)
    yield from SEEDS.to(0, {"user": visits.users[is_sampled & is_member]})
    yield from visits.by_user(np.flatnonzero(is_sampled)).to(0)


def _refuse_too_few(is_member: Mask) -> None:
    members = int(is_member.sum())
    if min(members, len(is_member) - members) < _LEAST_USERS:
        raise UserError(
            f"There are too few users to learn from: {members:,} user(s) in the audience and "
            f"{len(is_member) - members:,} outside it have a segment that the expression does not name. "
            f"At least {_LEAST_USERS} on each side are needed. "
            "Choose another audience or more days, or add more `dimensions` to [events]."
        )


def _held_out(is_member: Mask, has_evidence: Mask) -> Mask:
    is_held_out = np.zeros(len(is_member), bool)
    for side in (is_member, ~is_member):
        # The users are sorted by hash, so this is a random choice.
        is_held_out[np.flatnonzero(side & has_evidence)[::_FOLDS]] = True
    return is_held_out


def _drivers(gathered: Messages, model: Model, sample: Evidence, is_member: Mask) -> list[dict[str, Any]]:
    """Return the segments that contribute most to the difference in score between members and other users."""
    columns = find(sample.segments, model.segments)
    is_used = sample.sizes > 0

    def shares(is_counted: Mask) -> Any:
        return sample.totals(is_counted)[columns] / is_counted.sum()

    weights = model.weights[: len(model.segments)]
    inside = shares(is_member & is_used)
    outside = shares(~is_member & is_used)
    contribution = np.maximum(weights, 0) * (inside - outside)
    best = [row for row in np.argsort(-contribution, kind="stable")[:_DRIVERS] if contribution[row] > 0]
    keys = model.segments[best]
    selected = gathered.map(NAMES, lambda rows: NAMES.to(0, rows.filter(is_among(keys, rows["segment"]))))
    (found,) = selected.collect(NAMES)
    names = {row["segment"]: segment_name(row["dimension"], row["value"]) for row in found.to_pylist()}
    return [
        {
            "segment": names[key],
            "weight": float(weights[row]),
            "share": float(inside[row]),
            "share_outside": float(outside[row]),
        }
        for row, key in zip(best, keys.tolist(), strict=True)
    ]


def _score(model: Model, has_other_events: bool, wanted: int, inbox: Inbox) -> Outbox:
    users = inbox[USERS]
    scores = model.scores(evidence(Visits.received(inbox[VISITS]), has_other_events))
    scored = _SCORED.batch({"user": users["id"], "score": scores}).filter(~as_mask(users["is_member"]))
    return _SCORED.to(0, _best(scored, wanted))


def _best(scored: pa.RecordBatch, wanted: int) -> pa.RecordBatch:
    scores = numbers(scored["score"], np.float64)
    if len(scored) > wanted:
        scored = scored.filter(scores >= np.partition(scores, -wanted)[-wanted])
    return scored.sort_by([("score", "descending"), ("user", "ascending")])[:wanted]


def _write_best(scored: Messages, wanted: int, writer: TableWriter) -> Messages:
    def write(inbox: Inbox) -> Outbox:
        best = _SCORED.whole([])
        for rows in inbox.stream(_SCORED, max(wanted, 1 << 20)):
            best = _best(_SCORED.whole([best, rows]), wanted)
        return writer.write([best])

    return scored.stream(_SCORED).gather(1, write)
