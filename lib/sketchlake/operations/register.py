"""The `register` job. It adds the warehouse's tables to Spark's catalog, so that SQL can use them by name."""

import logging
import re
from typing import Any
from urllib.parse import unquote

from sketchlake import storage
from sketchlake.contracts import CONTRACTS
from sketchlake.engine.seam import Workload
from sketchlake.errors import Mistakes, UserError
from sketchlake.sources.columns import quote_name
from sketchlake.warehouse.reader import open_table
from sketchlake.warehouse.run import Run

log = logging.getLogger(__name__)


def register(run: Run, schema: str) -> dict[str, int]:
    """The entries are external tables, so dropping one deletes no data."""
    from pyspark.errors import PySparkException

    if not re.fullmatch(r"[\w-]+(\.[\w-]+)?", schema):
        raise UserError(f"{schema!r} cannot name a schema. Write it as NAME or CATALOG.NAME, in letters, digits and _.")
    locations = {each.name: table.location for each in CONTRACTS if (table := open_table(run.warehouse, each))}
    if not locations:
        raise UserError(f"There are no tables in {run.warehouse} yet. Run `{run.config.command('run')}`.")
    run.will_write()
    spark = run.engine(Workload(0, "using its catalog", reads_delta=True)).sql
    prefix = ".".join(map(quote_name, schema.split(".")))
    try:
        with run.step("register", f"Adding the tables to {schema}"):
            spark.sql(f"CREATE SCHEMA IF NOT EXISTS {prefix}")
            present = {
                row["tableName"] for row in spark.sql(f"SHOW TABLES IN {prefix}").collect() if not row["isTemporary"]
            }
            _refuse_other_tables(spark, schema, prefix, {name: locations[name] for name in present & locations.keys()})
            for name in sorted(locations.keys() - present):
                spark.sql(
                    f"CREATE TABLE {prefix}.{name} USING delta LOCATION {_literal(storage.spark_path(locations[name]))}"
                )
    except PySparkException as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"Cannot add the tables to {schema}: {cause} The session needs Delta, and the right to create tables."
        ) from None
    is_in_memory = spark.conf.get("spark.sql.catalogImplementation") == "in-memory" and "." not in schema
    if is_in_memory and run.options.engine.session is None:
        log.warning(
            "This Spark's catalog ends with its session. For one that lasts, set spark.sql.catalogImplementation=hive."
        )
    counts = {"tables": len(locations), "new": len(locations.keys() - present)}
    run.finish(counts)
    return counts


def _refuse_other_tables(spark: Any, schema: str, prefix: str, locations: dict[str, str]) -> None:
    problems = []
    for name, location in sorted(locations.items()):
        described = {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {prefix}.{name}").collect()}
        entered = described.get("Location", "")
        own = storage.spark_path(location)
        if re.sub("^file:/+", "file:/", unquote(entered)) not in (own, unquote(own)):
            problems.append(f"{schema}.{name} exists, and is not {location}. Drop it, or choose another --schema.")
    if problems:
        raise Mistakes(problems)


def _literal(text: str) -> str:
    """Return a Spark SQL string literal. `$` is escaped, because Spark substitutes `${name}` even inside a literal."""
    return "'" + re.sub(r"['\\$]", lambda special: f"\\u{ord(special.group()):04x}", text) + "'"
