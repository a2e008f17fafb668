"""Hashing, grouping and joining of NumPy and Arrow arrays, and the decorator of compiled kernels."""
