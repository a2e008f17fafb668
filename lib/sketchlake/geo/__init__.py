"""Geohashes, distances and datums, as pure functions over NumPy. Coordinates are degrees, and lengths are metres."""
