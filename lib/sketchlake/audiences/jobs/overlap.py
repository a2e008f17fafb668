"""The `overlap` job: finds the pairs of segments that share users. It reads only the stored sketches.

The job unites the days of each segment into one sample of users, and runs the threshold join on these samples.
"""

import functools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.arrays.keys import dense_ids, group, hash_texts, numbers
from sketchlake.audiences import definitions
from sketchlake.audiences.algebra import union_size
from sketchlake.audiences.collapse import refuse_fewer_users
from sketchlake.audiences.erased_users import keep_erased_out
from sketchlake.audiences.expression import ALL
from sketchlake.audiences.questions.queries import Audiences
from sketchlake.audiences.store import Sketch
from sketchlake.audiences.tables import AUDIENCE_OVERLAP
from sketchlake.config import OverlapConfig
from sketchlake.days import DayRange
from sketchlake.engine.channels import Channel, Inbox, Outbox, columns_of
from sketchlake.engine.seam import Workload
from sketchlake.engine.tasks import parts_for
from sketchlake.similarity.compare import Criterion, as_tokens
from sketchlake.similarity.survey import SIGNATURES, Survey
from sketchlake.similarity.threshold import Layout, ThresholdJoin
from sketchlake.sketches import estimate, minhash
from sketchlake.sketches.estimate import FULL_THETA, Sample
from sketchlake.sketches.formats import MINHASH_BINS, read_samples
from sketchlake.sketches.minhash import Banding
from sketchlake.sketches.samples import unite_samples
from sketchlake.warehouse.contract import range_columns
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.task_reading import read_files

log = logging.getLogger(__name__)

_PART_BYTES = 128 << 20
_NAMES = {"dimension": pa.string(), "value": pa.string()}
_STORED = {**_NAMES, "hll": pa.binary(), "theta": pa.binary(), "minhash": pa.binary()}
_ORDER = [("dimension_a", "ascending"), ("value_a", "ascending")]
_DAYS = Channel("days", key=pa.int64(), **_STORED)
_LAYOUT = Layout.carrying(("jaccard", "shared", "size_a", "size_b"), **_NAMES, users=pa.int64(), bound=pa.int64())
_RESULT = Channel.of("result", AUDIENCE_OVERLAP.schema)


def overlap(run: Run, asked: DayRange) -> dict[str, int]:
    keep_erased_out(run)
    run.will_write(AUDIENCE_OVERLAP)
    written = write_overlaps(run, asked, lambda users: refuse_fewer_users(run, users, asked))
    run.finish(written.counts | written.join_counts, written.days, method=written.method, recall=written.recall)
    return written.counts


class Written(NamedTuple):
    counts: dict[str, int]
    join_counts: dict[str, int]
    days: DayRange
    method: str
    recall: float


def write_overlaps(run: Run, asked: DayRange, check_users: Callable[[int], None] = lambda users: None) -> Written:
    settings = run.config.overlap or OverlapConfig()
    store, found, names = Audiences(run.config).select(settings.dimensions, asked)
    days = asked.or_found(found)
    files = store.files(found)
    everyone = union_size([store.sketches(day, [ALL])[ALL] for day in found]).users
    check_users(round(everyone))
    rows = Banding.for_threshold(settings.min_jaccard).rows
    banding = Banding(MINHASH_BINS // rows, rows)  # Use all bins, because a small segment fills few of them.
    is_banded = settings.method == "lsh"
    criterion = Criterion(settings.min_jaccard, np.inf if is_banded else settings.min_containment, settings.min_users)
    engine = run.engine(Workload(sum(file.size for file in files)))
    parts = parts_for(sum(file.size for file in files), _PART_BYTES, engine.cores)
    with run.step("read", f"Reading the sketches of {days}"):
        stored = read_files(engine, files, list(_STORED), functools.partial(_send_days, names, parts))
        segments = stored.gather(parts, functools.partial(_unite_days, banding, settings.min_users)).keep()
        survey = Survey.of(segments, banding)
    if is_banded:
        survey.chooses_banding("lsh")
    else:
        log.info("Method: exact, on the sampled users.")
    with run.step("join", "Finding overlaps"):
        join = ThresholdJoin(_LAYOUT, criterion, parts, is_banded, is_sampled=True)
        joined = join.run(segments, survey, lambda wanted: segments[_LAYOUT.sets])
    result = joined.pairs.map(_LAYOUT.pairs, functools.partial(_measure, settings, everyone, days)).keep()
    with run.step("write", "Writing audience_overlap"):
        run.write(Write(AUDIENCE_OVERLAP, result.stream(_RESULT, most_tasks=engine.cores)))
    counts = {"segments": survey.sets, "pairs": run.table(AUDIENCE_OVERLAP).rows}
    return Written(
        counts, joined.counts | {"users": round(everyone)}, days, "lsh" if is_banded else "exact", joined.recall
    )


def _send_days(names: set[str], parts: int, rows: pa.RecordBatch) -> Outbox:
    rows = definitions.defined_by(rows, names)
    return _DAYS.by("key", parts, columns_of(rows) | {"key": hash_texts(rows["value"], hash_texts(rows["dimension"]))})


def _unite_days(banding: Banding, min_users: int, inbox: Inbox) -> Outbox:
    days = inbox[_DAYS]
    ids, firsts = dense_ids(days["key"])
    order, starts = group(ids, len(firsts))
    offsets, hashes, thetas = read_samples(days["theta"].take(order))
    bounds = np.minimum.reduceat(thetas, starts[:-1])
    united, tokens = unite_samples(offsets[starts], hashes, bounds)
    sizes = np.diff(united).astype(np.int32)
    hll = days["hll"].take(order)
    users = sizes.astype(np.int64)
    for segment in np.flatnonzero(bounds < FULL_THETA):  # Estimate the size in the same way as `count`.
        own = range(starts[segment], starts[segment + 1])
        samples = (Sample(hashes[offsets[row] : offsets[row + 1]], int(thetas[row])) for row in own)
        users[segment] = (
            union_size([Sketch(hll[row].as_py(), each) for row, each in zip(own, samples, strict=True)]).rounded().users
        )
    columns = columns_of(days.select(["key", *_NAMES]).take(firsts)) | {
        "users": users,
        "bound": bounds,
        "tokens": as_tokens(united, tokens),
        "bands": minhash.band_keys(minhash.merge_stored(days["minhash"], ids, len(firsts)), banding),
        "size": sizes,
        "audit": days["key"].take(firsts),
        "fresh": np.ones(len(firsts), bool),
    }
    segments = pa.record_batch(columns).filter(users >= min_users)
    yield from _LAYOUT.sets.to(inbox.part, segments)
    yield from SIGNATURES.to(inbox.part, segments)


def _measure(settings: OverlapConfig, everyone: float, days: DayRange, pairs: pa.RecordBatch) -> Outbox:
    shared, size_a, size_b, users_a, users_b, bound_a, bound_b = (
        numbers(pairs[name]) for name in ("shared", "size_a", "size_b", "users_a", "users_b", "bound_a", "bound_b")
    )
    bound = np.minimum(bound_a, bound_b)
    jaccard = pairs["jaccard"].to_numpy()
    chance = bound / FULL_THETA
    is_exact = bound == FULL_THETA
    smaller = np.minimum(users_a, users_b)
    sampled = np.where(users_a <= users_b, size_a, size_b)
    # The size of the smaller segment is known more accurately than the common sample shows. So the sample gives only
    # the containment, and `users_both` is the containment multiplied by that size.
    containment = shared / sampled
    containment_low, containment_high = estimate.share_interval(shared, sampled, chance)
    jaccard_low, jaccard_high = estimate.share_interval(shared, size_a + size_b - shared, chance)
    is_size_exact = np.where(users_a <= users_b, bound_a, bound_b) == FULL_THETA
    # If that size is an estimate, its error widens the interval. The error of the sample is an upper limit for it.
    size_error = np.where(is_size_exact, 0, estimate.relative_margin(sampled, chance))
    both = np.rint(containment * smaller)
    below = np.hypot(containment - containment_low, containment * size_error) * smaller
    above = np.hypot(containment_high - containment, containment * size_error) * smaller
    lift = both * everyone / (1.0 * users_a * users_b)
    is_contained = (containment_low >= settings.min_containment) & (lift >= settings.min_lift)
    columns = _in_order(pairs) | {
        "users_both": both.astype(np.int64),
        "jaccard": jaccard,
        "containment": containment,
        "lift": lift,
        "exact": is_exact,
        "users_both_low": np.floor(np.maximum(both - below, np.minimum(shared, both))).astype(np.int64),
        "users_both_high": np.ceil(both + above).astype(np.int64),
        "jaccard_low": jaccard_low,
        "jaccard_high": jaccard_high,
        "containment_low": containment_low,
        "containment_high": containment_high,
    }
    is_kept = (both >= settings.min_users) & ((jaccard >= settings.min_jaccard) | is_contained)
    return _RESULT.to(0, _RESULT.batch(columns | range_columns(days, len(pairs))).filter(is_kept).sort_by(_ORDER))


def _in_order(pairs: pa.RecordBatch) -> dict[str, pa.Array]:
    """Swap the two sides of a pair where needed, so that the name of segment `a` sorts first."""
    dimensions, values = ([pairs[f"{name}_{side}"] for side in "ab"] for name in _NAMES)
    is_swapped = pc.if_else(pc.equal(*dimensions), pc.greater(*values), pc.greater(*dimensions))
    return {
        f"{name}_{side}": pc.if_else(is_swapped, pairs[f"{name}_{other}"], pairs[f"{name}_{side}"])
        for name in (*_NAMES, "users")
        for side, other in ("ab", "ba")
    }
