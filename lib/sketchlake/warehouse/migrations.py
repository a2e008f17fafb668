"""Creates a table, or brings it from an older format to its contract's. The first run that writes it does so.

A format only adds columns, which are null in the files from before. So readers open every format, and no data file is
written again. Each step is one commit, and is skipped if it has been made, so an interrupted migration is completed by
the next writer.
"""

from collections.abc import Mapping
from contextlib import suppress

from deltalake import DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError, DeltaError

from sketchlake.errors import UserError
from sketchlake.warehouse.contract import FORMAT_PROPERTY, Contract
from sketchlake.warehouse.features import check_alterable
from sketchlake.warehouse.reader import Snapshot, open_table

# Delta would drop a month-old version at any commit, even the one that `runs` names. `maintain` drops them instead.
_LOG_CLEANUP = {"delta.enableExpiredLogCleanup": "false"}
KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
_ATTEMPTS = 10  # another process may be making the same step


def migrated_table(warehouse: str, contract: Contract, properties: Mapping[str, str] = {}) -> Snapshot:
    """The table in the contract's format, with these properties."""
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
    """False if none was left. The format's number is set last, so that it never promises a column that is missing."""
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
