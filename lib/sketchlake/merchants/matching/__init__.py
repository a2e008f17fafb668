"""Decides which records to compare, how similar they are, and which are one merchant. Nothing here needs Spark."""
