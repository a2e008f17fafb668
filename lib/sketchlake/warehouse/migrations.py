"""Creates a table, or migrates it from an older format. The first run that writes the table does this.

A new format only adds columns, which are null in older files. So readers can open every format, and no data file is
rewritten. Each step of a migration is one commit, and is skipped if it is already done. So the next writer completes a
migration that was interrupted.
"""

from collections.abc import Mapping
from contextlib import suppress

from deltalake import DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError, DeltaError

from sketchlake.errors import UserError
from sketchlake.warehouse.contract import FORMAT_PROPERTY, Contract
from sketchlake.warehouse.features import check_alterable
from sketchlake.warehouse.reader import Snapshot, open_table

# By default, any commit may delete versions that are a month old, even a version that `runs` refers to. We turn this
# off, and `maintain` deletes old versions instead.
_LOG_CLEANUP = {"delta.enableExpiredLogCleanup": "false"}
KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
_ATTEMPTS = 10  # another process may be making the same step


def migrated_table(warehouse: str, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
    """Return the table in the contract's format and with these properties. Create or migrate it if necessary."""
    wanted = {FORMAT_PROPERTY: str(contract.format), **_LOG_CLEANUP, **properties}
    for _ in range(_ATTEMPTS):
        table = open_table(warehouse, contract)
        with suppress(CommitFailedError):
            if table is None:
                _create(f"{warehouse}/{contract.name}", contract, wanted)
            elif not _take_step(table, contract, wanted):
                return table
    raise UserError(
        f"Cannot bring {warehouse}/{contract.name} to format {contract.format}, as it keeps changing. Run again."
    )


def _create(location: str, contract: Contract, properties: Mapping[str, str]) -> None:
    try:
        DeltaTable.create(
            location,
            contract.schema,
            mode="ignore",
            partition_by=contract.partition_by,
            description=contract.grain,
            configuration=properties,
            raise_if_key_not_exists=False,
        )
    except (DeltaError, OSError) as error:
        if not DeltaTable.is_deltatable(location):
            raise UserError(f"Cannot create the table {location}: {error}. Check `warehouse`.") from None


def _take_step(table: Snapshot, contract: Contract, properties: Mapping[str, str]) -> bool:
    """Do the next step of the migration, and return False if there was none.

    The format number is set last, so that a table with the new number always has the new columns.
    """
    lacking = {name for name, _, _ in contract.columns} - set(table.stored_schema.names)
    changed = {key: value for key, value in properties.items() if table.properties.get(key) != value}
    if not (lacking or changed):
        return False
    check_alterable(table.location, table.delta)
    if lacking:
        columns = [column for column in Schema.from_arrow(contract.schema).fields if column.name in lacking]
        table.delta.alter.add_columns(columns, post_commithook_properties=KEEP_LOG)
    else:
        table.delta.alter.set_table_properties(changed, raise_if_not_exists=False, post_commithook_properties=KEEP_LOG)
    return True
