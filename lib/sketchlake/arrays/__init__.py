"""Hashing, grouping and joining of NumPy and Arrow arrays, the decorator of compiled kernels, and quick start-up."""
