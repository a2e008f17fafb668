"""The `maintain` job: compacts the tables that grow by appending, and deletes the files that no one needs."""

from collections import defaultdict
from typing import Any

from deltalake import DeltaTable

from sketchlake.articles.tables import ARTICLE_SIGNATURES
from sketchlake.audiences.tables import SAVED_SEGMENTS
from sketchlake.config import Config
from sketchlake.contracts import CONTRACTS
from sketchlake.merchants.tables import MERCHANT_DECISIONS
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.runs import latest_runs
from sketchlake.warehouse.tables import RUNS

# Every other table is written whole or by partition, in the order and the row groups that its readers count on.
_APPENDED = [each.name for each in (RUNS, MERCHANT_DECISIONS, SAVED_SEGMENTS, ARTICLE_SIGNATURES)]


def maintain(config: Config, keep_days: int) -> list[dict[str, Any]]:
    """What was current within so many days stays readable, and so does each job's last finished result."""
    warehouse, run, done = config.warehouse, Run(config.warehouse, "maintain"), list[dict[str, Any]]()
    # Under these locks no job has files that it is yet to commit.
    with (
        locked(warehouse, "merchants"),
        locked(warehouse, "articles"),
        run.lock(),
        locked(warehouse, "people", quietly=True),
    ):
        needed = defaultdict(list)
        for row in latest_runs(warehouse):
            for name, version in row["versions"].items():
                needed[name].append(version)
        for contract in CONTRACTS:
            if snapshot := open_table(warehouse, contract):
                with run.step(contract.name, f"Maintaining {contract.name}"):
                    table, compacted = DeltaTable(snapshot.location), 0
                    if contract.name in _APPENDED:
                        compacted = table.optimize.compact()["numFilesRemoved"]
                    # A version from before compacting has the rows of the current one, and `rejects` is shared.
                    is_result = contract.name != "rejects"
                    behind = [each for each in needed[contract.name] if is_result and not snapshot.is_as_of(each)]
                    deleted = table.vacuum(24 * keep_days, False, False, full=True, keep_versions=behind or None)
                    if compacted or deleted:
                        table.create_checkpoint()
                done.append({"table": contract.name, "files_compacted": compacted, "files_deleted": len(deleted)})
        run.finish({name: sum(row[name] for row in done) for name in ("files_compacted", "files_deleted")})
    return done
