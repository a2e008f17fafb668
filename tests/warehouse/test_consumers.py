"""Other programs read every table."""

import re

import polars

from servers import ROOT
from sketchlake.contracts import CONTRACTS

EMPTY = ("rejects", "article_furniture")  # the input of the demo is clean


def test_delta_rs_polars_and_spark_read_every_table_and_run_its_pages_query(spark, demo):
    for contract in CONTRACTS:
        table, path = demo.delta(contract.name), str(demo.folder / "warehouse" / contract.name)
        assert table.protocol().min_reader_version == 1
        assert table.metadata().configuration["sketchlake.format"] == str(contract.format)
        rows, frame = len(demo.table(contract.name)), spark.read.format("delta").load(path)
        assert rows or contract.name in EMPTY
        assert polars.read_delta(path).shape == frame.toArrow().shape == (rows, len(frame.columns))
        assert frame.columns[: len(contract.columns)] == contract.schema.names
        frame.createOrReplaceTempView(contract.name)
    for contract in CONTRACTS:
        (query,) = re.findall(
            r"```sql\n(.+?)```", (ROOT / f"docs/reference/tables/{contract.name}.md").read_text(), re.DOTALL
        )
        assert spark.sql(query).take(1) or contract.name in EMPTY, query
