"""Evaluates the config's Spark SQL expressions without Spark: rules, `columns` and `where`.

sqlglot parses an expression, and `translation` rewrites it in DuckDB's SQL. DuckDB then evaluates it on each Arrow
batch, inside the task that reads the rows.

The result must be the same as Spark's. So we translate only the functions and types that
tests/sql/test_against_spark.py compares with Spark. Spark itself evaluates all other expressions.
"""
