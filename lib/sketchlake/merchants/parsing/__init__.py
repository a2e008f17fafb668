"""Names, addresses and phones taken apart. Pure functions over Arrow and NumPy."""
