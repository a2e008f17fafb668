"""The `erase` job: removes users from the warehouse, and makes later jobs skip them.

The job first adds the users to the table `erased_users`, and every later step reads that table. So the next run
completes an interrupted run. The change to the table also stops any job that began earlier from committing.
"""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchlake.audiences import tables
from sketchlake.audiences.erased_users import MOST_ERASED, ErasedUsers, keep_erased_out, keys_of
from sketchlake.audiences.id_lists import read_ids
from sketchlake.audiences.jobs import erase_rows
from sketchlake.audiences.jobs.overlap import write_overlaps
from sketchlake.audiences.spelling import normalised_ids
from sketchlake.days import DayRange
from sketchlake.engine.channels import Channel, Outbox, count
from sketchlake.engine.messages import Messages
from sketchlake.engine.scratch import remove_scratch_before
from sketchlake.engine.seam import Workload
from sketchlake.errors import UserError
from sketchlake.recommendations.tables import RECOMMENDATION_CONTRACTS
from sketchlake.sources.columns import fold
from sketchlake.warehouse.contract import INSTANT, Contract
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.retention import purge
from sketchlake.warehouse.run import Run, Write
from sketchlake.warehouse.tables import FAILED_RUNS, REJECTS
from sketchlake.warehouse.task_reading import read_files
from sketchlake.warehouse.writer import FILES, TableWriter

log = logging.getLogger(__name__)

Edit = Callable[[pa.RecordBatch], pa.RecordBatch]

_REPLACED = Channel("replaced files", location=pa.string())
# These tables can contain an id, a user's hash, or a value that only one user has.
_CLEANED = [
    tables.SEGMENT_SKETCHES,
    tables.SAMPLED_EVENTS,
    tables.SAVED_IDS,
    tables.USER_CLUSTERS,
    tables.CLUSTER_SKETCHES,
    tables.CLUSTER_PROFILES,
    tables.AUDIENCE_OVERLAP,
    tables.SAVED_SEGMENTS,
    *RECOMMENDATION_CONTRACTS,
    REJECTS,
    FAILED_RUNS,
]
_NOT_REMOVED = [
    "the log itself, the file of ids, and the config",
    "earlier exports, published tables, backups, and the old versions that an object store keeps",
    "totals that identify no one: `events` and HLL registers",
    "what `recommend` and `cluster` have learned, until they run again",
]


def erase(run: Run, path: str) -> dict[str, Any]:
    ids = read_ids(run.config, path, MOST_ERASED)
    run.will_write(tables.ERASED_USERS)
    run.will_write(*_CLEANED, removes_rows=True)
    run.lock()
    run.held.enter_context(locked(run.warehouse, "people", quietly=True))
    run.engine(Workload(sum(file.size for each in _CLEANED if (table := run.base(each)) for file in table.files)))
    _record_erased_users(run, ids)
    erased = keep_erased_out(run)
    counts = {"ids": len(ids)}
    for contract, edit in _edits(run, erased):
        counts[f"files of {contract.name}"] = _rewrite(run, contract, edit)
    remaining = [*_NOT_REMOVED, *_find_overlaps_again(run)]
    with run.step("purge", "Deleting the old versions"):
        for contract in filter(run.base, _CLEANED):
            # The newest commit stays in the Delta log. It must be empty, so that it contains nothing about the users.
            run.commit([Write(contract, partitions=[])], [])
            purge(run.table(contract))
        remove_scratch_before(run.warehouse, run.started_at)
    run.finish(counts)
    log.info(
        "Erased %s id(s). Later jobs skip these users, and the old versions of the tables are deleted.", f"{len(ids):,}"
    )
    log.info("sketchlake cannot remove these users from:%s", "".join(f"\n  - {each}" for each in remaining))
    return counts | {"remaining": remaining}


def _record_erased_users(run: Run, ids: pa.Array) -> None:
    """Add the ids to `erased_users` in each likely spelling, because a format 1 table does not normalise ids."""
    # An export to CSV puts an apostrophe before an id that looks like a formula.
    normalised = normalised_ids(pa.concat_arrays([ids, pc.replace_substring_regex(ids, r"^'([-+=@])", r"\1")]))
    uuids = normalised.filter(pc.match_substring_regex(normalised, "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"))
    keys = np.unique(keys_of(pa.concat_arrays([ids, normalised, pc.ascii_upper(uuids)])))
    table = run.table(tables.ERASED_USERS)
    keys = np.setdiff1d(keys, table.read(["key"])["key"])
    if table.rows + len(keys) > MOST_ERASED:
        raise UserError(
            f"A warehouse can have up to {MOST_ERASED:,} erased users. "
            "Remove the users from the log, and use a new warehouse."
        )
    if len(keys):
        rows = pa.record_batch({"key": keys, "erased_at": pa.repeat(pa.scalar(run.started_at, INSTANT), len(keys))})
        run.commit([Write(tables.ERASED_USERS, partitions=[])], list(run.writer(tables.ERASED_USERS).files([rows])))


def _edits(run: Run, erased: ErasedUsers) -> Iterator[tuple[Contract, Edit]]:
    """Yield each table with its edit. Apply each edit before taking the next, which may depend on its result."""
    yield tables.SEGMENT_SKETCHES, functools.partial(erase_rows.from_sketches, erased)
    yield tables.SAMPLED_EVENTS, functools.partial(erase_rows.from_hashed_rows, erased)
    yield tables.SAVED_IDS, functools.partial(erase_rows.from_hashed_rows, erased)
    yield tables.USER_CLUSTERS, functools.partial(erase_rows.from_user_clusters, erased)
    sizes = _cluster_sizes(run)
    yield tables.CLUSTER_SKETCHES, functools.partial(erase_rows.from_cluster_sketches, erased, sizes)
    yield tables.CLUSTER_PROFILES, functools.partial(erase_rows.from_cluster_profiles, erased, sizes)
    events = run.config.events
    id_dimensions = (
        {name for name, own in events.dimensions.items() if [fold(own)] == list(map(fold, events.user))}
        if events
        else set()
    )
    yield tables.SAVED_SEGMENTS, functools.partial(erase_rows.from_saved_segments, erased, id_dimensions)
    for contract in RECOMMENDATION_CONTRACTS:
        yield contract, functools.partial(erase_rows.from_item_lists, erased)
    yield REJECTS, functools.partial(erase_rows.from_rejects, erased)
    yield FAILED_RUNS, functools.partial(erase_rows.from_failed_runs, erased)


def _cluster_sizes(run: Run) -> dict[int, int]:
    def send(rows: pa.RecordBatch) -> Outbox:
        return count(**Counter(rows["cluster"].cast(pa.string()).to_pylist()))

    table = run.base(tables.USER_CLUSTERS)
    totals = read_files(run.engine(), table.files if table else [], ["cluster"], send).totals()
    return {int(cluster): users for cluster, users in totals.items()}


def _rewrite(run: Run, contract: Contract, edit: Edit) -> int:
    """Rewrite the files that the edit changes, and return their number."""
    if not run.base(contract):
        return 0
    table = run.table(contract)
    with run.step(contract.name, f"Erasing the users from {contract.name}"):
        task = functools.partial(_rewrite_files, edit, run.writer(contract))
        files, replaced = Messages.of_pieces(run.engine(), table.files, task).collect(FILES, _REPLACED)
    if locations := set(replaced["location"].to_pylist()):
        removed = [file for file in table.files if file.location in locations]
        run.commit([Write(contract, partitions=[], removed=removed)], files.to_pylist())
    return len(locations)


def _rewrite_files(edit: Edit, writer: TableWriter, files: list[DataFile]) -> Outbox:
    for file in files:
        if any(edit(rows) is not rows for rows in file.batches()):
            yield from writer.write(map(edit, file.batches()))
            yield from _REPLACED.to(0, {"location": [file.location]})


def _find_overlaps_again(run: Run) -> list[str]:
    """Compute `audience_overlap` again from the cleaned sketches. If that fails, return a note about what remains."""
    table = run.base(tables.AUDIENCE_OVERLAP)
    if not (table and table.rows):
        return []
    (days,) = next(next(file for file in table.files if file.rows).batches(["from_day", "to_day"]))[:1].to_pylist()
    try:
        write_overlaps(run, DayRange(days["from_day"], days["to_day"]))
    except UserError as error:
        return [f"the totals of `audience_overlap`, which cannot be computed again: {error}"]
    return []
