"""Spark SQL expressions on one row: rules, computed columns and filters."""
