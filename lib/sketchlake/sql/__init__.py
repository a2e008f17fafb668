"""Spark SQL expressions on one row: rules, `columns` and `where`.

sqlglot parses an expression, `translation` writes it in DuckDB's SQL, and DuckDB evaluates that over each Arrow batch,
inside the task that reads the rows. Spark defines the right answer. So only the functions and types that
tests/sql/test_against_spark.py holds equal to Spark are translated, and Spark itself evaluates all the others.
"""
