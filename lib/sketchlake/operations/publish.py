"""The `publish` job. It copies result tables to MySQL, MariaDB or PostgreSQL, and replaces them there in one step.

Tasks insert the rows into staging tables. Each batch is inserted in one transaction with its key, which goes into a
small table called the ledger. A task skips any batch whose key is already in the ledger. So no batch is inserted twice,
even if a task is retried or runs twice at the same time.

At the end, the job counts the rows of the staging tables. It replaces the real tables only if the counts are right.
"""

import functools
import logging
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sketchlake.config import PublishConfig, required
from sketchlake.contracts import CONTRACTS
from sketchlake.databases.connection import PUBLISHED, Connection
from sketchlake.databases.server import Server, has_python_driver
from sketchlake.databases.values import stored_rows
from sketchlake.engine.channels import Outbox
from sketchlake.engine.messages import Messages
from sketchlake.engine.seam import Engine, Workload
from sketchlake.errors import UserError, suggestion
from sketchlake.warehouse.files import DataFile
from sketchlake.warehouse.locks import locked
from sketchlake.warehouse.reader import Snapshot, result_table
from sketchlake.warehouse.run import Run

log = logging.getLogger(__name__)

_WORKING_TABLE = re.compile(r"_(new|old)_[0-9a-f]{8}_")
_MOST_CONNECTIONS = 4
_BATCH_ROWS = 20_000
_SECONDS_BETWEEN_TRIES = 0.5


class _Copy(NamedTuple):
    """One data file, and the staging table that receives its rows."""

    number: int  # among all the files of the run
    file: DataFile
    staging: str


class _Share(NamedTuple):
    """The files that one connection copies."""

    copies: list[_Copy]
    size: int


def publish(run: Run, tables: Sequence[str] = ()) -> dict[str, int]:
    """Return the number of rows of each published table."""
    settings = required(run.config.publish, "publish")
    server = _server(settings)
    contracts = {contract.name: contract for contract in CONTRACTS}
    if not (names := list(dict.fromkeys(tables or settings.tables))):
        raise UserError("Name the tables to publish, here or as `tables` in [publish].")
    for name in set(names) - contracts.keys():
        raise UserError(f"There is no table {name!r}. {suggestion(name, contracts)}")
    run.will_write()
    with _publishing_lock(
        server
    ):  # This lock comes first, so that a run that had to wait publishes the newest versions.
        with locked(run.warehouse):  # No run is between two of its commits while this lock is held.
            snapshots = {name: result_table(run.warehouse, contracts[name], "run") for name in names}
        engine = run.engine(Workload(0))  # Rows are streamed, so their size does not affect the choice of engine.
        with run.step("publish", "Copying the tables"):
            _replace(engine, server, {settings.prefix + name: table for name, table in snapshots.items()})
    counts = {name: table.rows for name, table in snapshots.items()}
    run.finish(counts)
    return counts


def _server(settings: PublishConfig) -> Server:
    if not has_python_driver(settings.url):
        raise UserError("publish.url: begin it with jdbc:mysql://, jdbc:mariadb:// or jdbc:postgresql://.")
    return Server.of(settings.url, settings)


@contextmanager
def _publishing_lock(server: Server) -> Iterator[None]:
    """Hold the database's lock for publishing, and drop the working tables before and after the block.

    Only one run holds the lock. So any working table that exists at the start was left by a run that died.
    """
    with server.connect() as holder:
        if not holder.try_lock():
            log.info("Waiting for another run that is publishing to this database.")
            while not holder.try_lock():
                time.sleep(_SECONDS_BETWEEN_TRIES)
        _drop_working_tables(server)
        try:
            yield
        finally:
            with suppress(UserError):  # An error here must not hide the run's own result. The next run tries again.
                _drop_working_tables(server)


def _drop_working_tables(server: Server) -> None:
    with server.connect() as database:
        for name in filter(_WORKING_TABLE.match, database.published_tables()):
            database.execute(f"DROP TABLE IF EXISTS {database.quoted(name)}")


def _replace(engine: Engine, server: Server, tables: dict[str, Snapshot]) -> None:
    tag = f"_new_{uuid.uuid4().hex[:8]}"
    ledger = f"{tag}_ledger"
    stagings = {name: f"{tag}_{number}" for number, name in enumerate(tables)}
    with server.connect() as database:
        for name, table in tables.items():
            _check_replaceable(database, name)
            database.create_staging(stagings[name], name, table.schema)
        database.create_ledger(ledger)
    Messages.of_pieces(engine, _shares(tables, stagings), functools.partial(_copy, server, ledger)).totals()
    with server.connect() as database:
        for name, table in tables.items():
            if (copied := database.count(database.quoted(stagings[name]))) != table.rows:
                raise UserError(
                    f"The database holds {copied:,} new rows for {name}, and not {table.rows:,}. "
                    "No table was replaced. Run `publish` again."
                )
        database.swap(stagings)


def _check_replaceable(database: Connection, name: str) -> None:
    if database.comment(name) not in (None, PUBLISHED):
        raise UserError(f"The database has a table {name} that sketchlake did not publish. Set `prefix` in [publish].")
    if database.is_referenced(name):
        raise UserError(f"A foreign key points at {name}, so its rows cannot be replaced. Drop that key.")


def _shares(tables: dict[str, Snapshot], stagings: dict[str, str]) -> list[_Share]:
    files = [(file, stagings[name]) for name, table in tables.items() for file in table.files]
    files.sort(key=lambda each: each[0].size)
    copies = [_Copy(number, *each) for number, each in enumerate(files)]
    dealt = (copies[first::_MOST_CONNECTIONS] for first in range(_MOST_CONNECTIONS))
    return [_Share(own, sum(copy.file.size for copy in own)) for own in dealt if own]


def _copy(server: Server, ledger: str, shares: list[_Share]) -> Outbox:
    with server.connect() as database:
        for copy in (copy for share in shares for copy in share.copies):
            first_row = 0
            for batch in copy.file.batches():
                for start in range(0, len(batch), _BATCH_ROWS):
                    with database.transaction():
                        if database.claim(ledger, f"{copy.number}:{first_row + start}"):
                            rows = stored_rows(batch.slice(start, _BATCH_ROWS))
                            database.insert(copy.staging, batch.schema.names, rows)
                first_row += len(batch)
    return iter(())
