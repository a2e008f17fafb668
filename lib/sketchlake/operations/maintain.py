"""The `maintain` job. It compacts the tables that grow by appending, and deletes files that are no longer needed."""

from typing import Any

from sketchlake.articles.tables import ARTICLE_SIGNATURES
from sketchlake.contracts import CONTRACTS
from sketchlake.errors import UserError
from sketchlake.warehouse import retention
from sketchlake.warehouse.contract import Contract
from sketchlake.warehouse.features import check_alterable
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.migrations import KEEP_LOG, migrated_table
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.run import Run
from sketchlake.warehouse.runs import finished_runs

MOST_KEEP_DAYS = 36_500


def maintain(run: Run, keep_days: int = 7) -> dict[str, Any]:
    """Every version of the last `keep_days` days stays readable. So does the last finished result of each table."""
    if not 0 <= keep_days <= MOST_KEEP_DAYS:
        raise UserError(f"keep_days is {keep_days}. Give from 0 to {MOST_KEEP_DAYS:,}.")
    warehouse = run.warehouse
    run.will_write()
    # While these locks are held, no other job has written files that it has not committed yet.
    run.held.enter_context(locked(warehouse, "merchants"))
    run.held.enter_context(locked(warehouse, "articles"))
    run.lock()
    run.held.enter_context(locked(warehouse, "people", quietly=True))
    stored = [table for contract in CONTRACTS if (table := open_table(warehouse, contract))]
    for table in stored:
        check_alterable(table.location, table.delta)
    results = {name: version for row in reversed(finished_runs(warehouse)) for name, version in row["versions"].items()}
    done = []
    for contract in (table.contract for table in stored):
        with run.step(contract.name, f"Maintaining {contract.name}"):
            done.append(_maintain_table(warehouse, contract, keep_days, results.get(contract.name)))
    counts = {name: sum(row[name] for row in done) for name in ("files_compacted", "files_deleted")}
    run.finish(counts)
    return counts | {"tables": done}


def _maintain_table(warehouse: str, contract: Contract, keep_days: int, result: int | None) -> dict[str, Any]:
    table = migrated_table(warehouse, contract, retention.retention_properties(keep_days))
    compacted = 0
    # Other tables are rewritten by their jobs, in a row order that makes look-ups fast. Compaction would lose that
    # order.
    if contract.is_append_only or contract.name == ARTICLE_SIGNATURES.name:
        compacted = table.delta.optimize.compact(post_commithook_properties=KEEP_LOG)["numFilesRemoved"]
        table = migrated_table(warehouse, contract)
    deleted = retention.expire(table, keep_days, [] if result is None else [result])
    return {"table": contract.name, "files_compacted": compacted, "files_deleted": deleted}
