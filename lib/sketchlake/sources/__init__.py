"""Reads a job's input as Arrow batches inside tasks, and counts every row as accepted, skipped or rejected."""
