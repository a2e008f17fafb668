"""The `erase` job: removes some users from the warehouse, and keeps them out.

Every step works from the list in `erased_users`, which is written first. So a run that is interrupted is completed by
the next one, and a job that began before it cannot commit.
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
# Those that can hold an id, a user's hash, or a value that only that user has.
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
_OUT_OF_REACH = [
    "the log itself, the file of ids, and the config",
    "earlier exports, published tables, backups, and the old versions that an object store keeps",
    "totals that name no one: `events`, HLL registers, and what `recommend` and `cluster` learnt until they run again",
]


def erase(run: Run, path: str) -> dict[str, Any]:
    ids = read_ids(run.config, path, MOST_ERASED)
    run.will_write(tables.ERASED_USERS)
    run.will_write(*_CLEANED, removes_rows=True)
    run.lock()
    run.held.enter_context(locked(run.warehouse, "people", quietly=True))
    run.engine(Workload(sum(file.size for each in _CLEANED if (table := run.base(each)) for file in table.files)))
    _add_to_the_list(run, ids)
    erased = keep_erased_out(run)
    counts = {"ids": len(ids)}
    for contract, edit in _edits(run, erased):
        counts[f"files of {contract.name}"] = _rewrite(run, contract, edit)
    remaining = [*_OUT_OF_REACH, *_find_overlaps_again(run)]
    with run.step("purge", "Deleting the old versions"):
        for contract in filter(run.base, _CLEANED):
            # The newest commit stays in the log, so it must be an empty one.
            run.commit([Write(contract, partitions=[])], [])
            purge(run.table(contract))
        remove_scratch_before(run.warehouse, run.started_at)
    run.finish(counts)
    log.info(
        "Erased %s id(s). The jobs keep them out from now on, and the old versions of their tables are gone.",
        f"{len(ids):,}",
    )
    log.info("Out of sketchlake's reach:%s", "".join(f"\n  - {each}" for each in remaining))
    return counts | {"remaining": remaining}


def _add_to_the_list(run: Run, ids: pa.Array) -> None:
    """In every spelling that a table which hashes ids as they are written may have."""
    usual = normalised_ids(pa.concat_arrays([ids, pc.replace_substring_regex(ids, r"^'([-+=@])", r"\1")]))
    uuids = usual.filter(pc.match_substring_regex(usual, "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"))
    keys = np.unique(keys_of(pa.concat_arrays([ids, usual, pc.ascii_upper(uuids)])))
    table = run.table(tables.ERASED_USERS)
    keys = np.setdiff1d(keys, table.read(["key"])["key"])
    if table.rows + len(keys) > MOST_ERASED:
        raise UserError(
            f"A warehouse keeps up to {MOST_ERASED:,} users out. Remove them from the log, and use a new one."
        )
    if len(keys):
        rows = pa.record_batch({"key": keys, "erased_at": pa.repeat(pa.scalar(run.started_at, INSTANT), len(keys))})
        run.commit([Write(tables.ERASED_USERS, partitions=[])], list(run.writer(tables.ERASED_USERS).files([rows])))


def _edits(run: Run, erased: ErasedUsers) -> Iterator[tuple[Contract, Edit]]:
    """Each is made before the next is asked for."""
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
    """Write again the files that the edit changes. Returns how many there were."""
    if not run.base(contract):
        return 0
    table = run.table(contract)
    with run.step(contract.name, f"Erasing them from {contract.name}"):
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
    """Their counts of users come from the sketches alone. If that cannot be done, it says what remains."""
    table = run.base(tables.AUDIENCE_OVERLAP)
    if not (table and table.rows):
        return []
    (days,) = next(next(file for file in table.files if file.rows).batches(["from_day", "to_day"]))[:1].to_pylist()
    try:
        write_overlaps(run, DayRange(days["from_day"], days["to_day"]))
    except UserError as error:
        return [f"the totals of `audience_overlap`, which cannot be made again: {error}"]
    return []
